// Reads as much of a reply's body as its rules need, before the client may see that much.
import zlib from 'node:zlib';
import type { Exchange, ReplyHead } from '../proxy/exchange.js';
import type { Ticket } from '../routing/tickets.js';
import { EventReader } from '../rules/events.js';
import { decodeText, decompress } from '../rules/json.js';
import type { ReplyMatch } from '../rules/read-reply.js';
import { RefusalError } from '../sessions/refusals.js';
import { messageOf } from '../system/log.js';

export interface ReplyReader {
  readonly exchange: Exchange;
  readonly reply: ReplyHead;
  readonly replyMatch: ReplyMatch;
  readonly limitBytes: number;
  /** Where a long saved reply goes, if the session's host takes one in parts. */
  readonly partsTo: Ticket | undefined;
  /** False if the bytes pass the limit or the budget. */
  hold(bytes: number): boolean;
  release(): void;
  /** Resolves once the client has taken the pieces, or has left. */
  relayPart(pieces: Buffer[]): Promise<void>;
}

const TOO_LARGE =
  "The worker's reply was withheld: the rules read it, and it passes limits.body or limits.body_budget.";

function nextPiece(exchange: Exchange): Promise<Buffer | undefined> {
  return new Promise((resolve) => exchange.readReply(resolve));
}

function unreadable(error: unknown): RefusalError {
  return new RefusalError(
    'worker_failed',
    `The worker's reply was withheld, as it cannot be unpacked: ${messageOf(error)}.`,
  );
}

export function isEventStream(reply: ReplyHead): boolean {
  return /^text\/event-stream/i.test(reply.header('content-type') ?? '');
}

/** Gives the pieces that were read, and whether they are all. Throws if a body that must be read is too large. */
export async function readWhole(
  reader: ReplyReader,
  need: 'must read' | 'read if it fits' | 'only hold',
): Promise<{ pieces: Buffer[]; whole: boolean }> {
  const { exchange, reply, replyMatch, limitBytes } = reader;
  const pieces: Buffer[] = [];
  for (let piece = await nextPiece(exchange); piece; piece = await nextPiece(exchange)) {
    pieces.push(piece);
    if (reader.hold(piece.length)) continue;
    if (need === 'must read') throw new RefusalError('worker_failed', TOO_LARGE);
    return { pieces, whole: false };
  }
  if (need === 'only hold') return { pieces, whole: true };
  let text: string;
  try {
    text = decodeText(decompress(Buffer.concat(pieces), reply.header('content-encoding'), limitBytes));
  } catch (error) {
    throw unreadable(error);
  }
  if (isEventStream(reply)) new EventReader((data, event) => replyMatch.readText(data, event)).push(text);
  else replyMatch.readText(text);
  return { pieces, whole: true };
}

/**
 * Reads events until `isKnown`, and gives the pieces that were not relayed. Earlier events pass at once: the worker
 * may be waiting for the client's answer to one of them.
 */
export async function readEvents(reader: ReplyReader, isKnown: () => boolean): Promise<Buffer[]> {
  const { exchange, reply, replyMatch } = reader;
  const events = new EventReader((data, event) => isKnown() || replyMatch.readText(data, event));
  const text = new TextDecoder();
  const unpack = unpacker(reply.header('content-encoding'), (bytes) => reader.hold(bytes));
  let pieces: Buffer[] = [];
  let readAny = false;
  for (let piece = await nextPiece(exchange); piece; piece = await nextPiece(exchange)) {
    pieces.push(piece);
    if (!reader.hold(piece.length)) throw new RefusalError('worker_failed', TOO_LARGE);
    const plain = await unpack(piece);
    readAny ||= plain.length > 0;
    events.push(text.decode(plain, { stream: true }));
    if (isKnown()) break;
    if (!events.atBoundary || !readAny) continue;
    await reader.relayPart(pieces);
    reader.release();
    pieces = [];
  }
  return pieces;
}

function unpacker(
  contentEncoding: string | undefined,
  hold: (bytes: number) => boolean,
): (piece: Buffer) => Promise<Buffer> {
  const coding = contentEncoding?.trim().toLowerCase() || 'identity';
  if (coding === 'identity') return async (piece) => piece;
  const stream = coding === 'br' ? zlib.createBrotliDecompress() : zlib.createUnzip();
  let output: Buffer[] = [];
  let fail: (error: unknown) => void;
  stream.on('error', (error) => fail(unreadable(error)));
  stream.on('data', (plain: Buffer) => {
    if (hold(plain.length)) output.push(plain);
    else stream.destroy(new Error('it passes limits.body'));
  });
  return (piece) =>
    new Promise((resolve, reject) => {
      fail = reject;
      // Output can trail the write's callback by a tick.
      stream.write(piece, (error) => {
        if (error) return;
        setImmediate(() => {
          resolve(Buffer.concat(output));
          output = [];
        });
      });
    });
}
