// Reads as much of a reply's body as its rules need, before the client may see that much.
import zlib from 'node:zlib';
import type { ReplyHead, WorkerSide } from '../proxy/exchange.js';
import type { ReplyKind } from '../rules/classify.js';
import { EventReader } from '../rules/events.js';
import { decodeText, decompress } from '../rules/json.js';
import type { ReplyMatch } from '../rules/read-reply.js';
import { RefusalError } from '../sessions/refusals.js';
import { messageOf } from '../system/log.js';
import { sleep } from '../system/wait.js';
import type { BudgetShare } from './body-budget.js';

const TOO_LARGE =
  "The worker's reply was withheld: the rules read it, and it passes limits.body or limits.body_budget.";

const LONG_WAIT_MS = 500;
const STREAM_AFTER_MS = 1000;

/** Where the body comes from, and where an event stream's early events go. */
export interface ReplyStream {
  readonly worker: WorkerSide;
  relayPart(pieces: Buffer[], flushed: () => void): void;
  /** False once the request has moved on, and may take no more of the budget. */
  isWanted(): boolean;
  /** The event that the rules look for has not come in time, and no other event is incomplete. Says whether the head has passed. */
  onLongWait(): boolean;
}

function unreadable(error: unknown): RefusalError {
  return new RefusalError(
    'worker_failed',
    `The worker's reply was withheld, as it cannot be unpacked: ${messageOf(error)}.`,
  );
}

export class ReplyBody {
  /** What has been read, and is still to be relayed. */
  pieces: Buffer[] = [];
  /** Whether the reply's last piece has been read. */
  hasEnded = false;
  hasRelayed = false;
  /** A read that has outlasted its caller's patience. */
  #pending: Promise<Buffer | undefined> | undefined = undefined;
  #onRelayed: (() => void) | undefined = undefined;

  constructor(
    private readonly reply: { readonly head: ReplyHead; readonly kind: ReplyKind; readonly found: ReplyMatch },
    private readonly stream: ReplyStream,
    private readonly share: BudgetShare,
    private readonly limitBytes: number,
  ) {}

  /** Says whether all of the body fitted. With `mustFit`, a body that is too large throws instead. */
  async holdWhole(mustFit: boolean): Promise<boolean> {
    for (let piece = await this.#next(); piece; piece = await this.#next()) {
      this.pieces.push(piece);
      if (this.#pay(piece.length)) continue;
      if (mustFit) throw new RefusalError('worker_failed', TOO_LARGE);
      return false;
    }
    return true;
  }

  /** Like `holdWhole`, for a body of unknown length that may be a slow stream. Follow a failure with `pump`. */
  async holdIfQuick(): Promise<boolean> {
    const overdue = sleep(STREAM_AFTER_MS, null, { ref: false });
    for (;;) {
      const next = this.#next();
      const piece = await Promise.race([next, overdue]);
      if (piece === null) this.#pending = next;
      if (piece) this.pieces.push(piece);
      if (!piece || !this.#pay(piece.length)) return piece === undefined;
    }
  }

  /** Waits until the worker has sent something of the body, since a call can be sent again until the client has too. */
  async holdFirstPiece(): Promise<void> {
    const piece = await this.#next();
    if (piece) this.pieces.push(piece);
  }

  /** Passes the rest on, each piece once `mayPass` allows it. That also hears of the end. Says whether all has passed. */
  async pump(mayPass: (piece: Buffer | undefined) => Promise<boolean> | boolean): Promise<boolean> {
    while (!this.hasEnded) {
      await this.#relayPieces();
      const piece = await this.#next();
      if (!this.stream.isWanted() || !(await mayPass(piece))) return false;
      if (piece) this.pieces.push(piece);
    }
    return this.stream.isWanted();
  }

  /** Gives the body that `holdWhole` has held to the rules. */
  readHeld(): void {
    let text: string;
    try {
      const packed = Buffer.concat(this.pieces);
      text = decodeText(decompress(packed, this.reply.head.header('content-encoding'), this.limitBytes));
    } catch (error) {
      throw unreadable(error);
    }
    if (this.reply.kind.isEventStream)
      new EventReader((data, event) => this.reply.found.readText(data, event)).push(text);
    else this.reply.found.readText(text);
  }

  /** Reads events until `isKnown`. Earlier events pass at once, as the worker may await the client's answer to them. */
  async readEvents(isKnown: () => boolean): Promise<void> {
    const check = () => {
      if (this.pieces.length > 0 && this.stream.isWanted()) timer.refresh();
      else this.hasRelayed ||= this.stream.onLongWait();
    };
    const timer = setTimeout(check, LONG_WAIT_MS);
    await this.#readEventsUntil(isKnown).finally(() => clearTimeout(timer));
  }

  async #readEventsUntil(isKnown: () => boolean): Promise<void> {
    const events = new EventReader((data, event) => isKnown() || this.reply.found.readText(data, event));
    const text = new TextDecoder();
    const unpack = unpacker(this.reply.head.header('content-encoding'), (bytes) => this.#pay(bytes));
    let readAny = false;
    for (let piece = await this.#next(); piece; piece = await this.#next()) {
      this.pieces.push(piece);
      if (!this.#pay(piece.length)) throw new RefusalError('worker_failed', TOO_LARGE);
      const plain = await unpack(piece);
      readAny ||= plain.length > 0;
      events.push(text.decode(plain, { stream: true }));
      if (isKnown()) break;
      if (events.atBoundary && readAny) await this.#relayPieces();
    }
  }

  /** A client that has left will never take the events that wait for it, and reading must go on without it. */
  onClientLeft(): void {
    this.#onRelayed?.();
  }

  #next(): Promise<Buffer | undefined> {
    const pending = this.#pending;
    this.#pending = undefined;
    return (
      pending ??
      new Promise((resolve) =>
        this.stream.worker.readReply((piece) => {
          this.hasEnded = piece === undefined;
          resolve(piece);
        }),
      )
    );
  }

  #pay(bytes: number): boolean {
    return this.stream.isWanted() && this.share.hold(bytes, this.limitBytes) === undefined;
  }

  async #relayPieces(): Promise<void> {
    this.hasRelayed = true;
    await new Promise<void>((resolve) => {
      this.#onRelayed = resolve;
      if (this.stream.isWanted()) this.stream.relayPart(this.pieces, resolve);
    });
    this.share.releaseHeld();
    this.pieces = [];
  }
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
