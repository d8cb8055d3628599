// Small pieces of work on Node's streams that both engines need.
import type { IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';
import type { Readable } from 'node:stream';
import { CLOSING_MS, linger } from './closing.js';
import type { PieceSource, ReplyHead } from './exchange.js';
import { descriptorOf, whenFlushed, write } from './fast/raw-socket.js';
import { fieldValue } from './fields.js';

export function pairs(fields: string[]): [string, string][] {
  return Array.from(
    { length: fields.length / 2 },
    (_, index) => fields.slice(index * 2, index * 2 + 2) as [string, string],
  );
}

/**
 * Node throws on a message that announces trailers and is not chunked. And once it knows a message's length, it
 * garbles bytes above 127 in Content-Disposition, so the length goes last.
 */
export function forNode(fields: string[], chunked: boolean): string[] {
  if (fieldValue(fields, 'trailer') === undefined && fieldValue(fields, 'content-disposition') === undefined)
    return fields;
  const isLength = ([name]: [string, string]) => Number(name.toLowerCase() === 'content-length');
  return pairs(fields)
    .filter(([name]) => chunked || name.toLowerCase() !== 'trailer')
    .sort((a, b) => isLength(a) - isLength(b))
    .flat();
}

export function replyHead({ statusCode = 0, rawHeaders: fields }: IncomingMessage): ReplyHead {
  return { status: statusCode, fields, header: (name) => fieldValue(fields, name) };
}

/** Never calls back if the stream breaks. The stream's `error` event reports that. */
export function readPiece(stream: Readable, next: (piece: Buffer | undefined) => void): void {
  if (stream.readableEnded) {
    next(undefined);
    return;
  }
  const finish = (piece?: Buffer) => {
    stream.pause().off('data', finish).off('end', finish);
    next(piece);
  };
  stream.on('data', finish).on('end', finish).resume();
}

/** Writes `bytes` bytes from a source, a piece at a time. It stops for good if either side fails to call back. */
export function pullPieces(
  bytes: number,
  next: PieceSource,
  write: (piece: Buffer, flushed: () => void) => void,
  end: () => void,
): void {
  if (bytes <= 0) end();
  else next((piece) => write(piece.subarray(0, bytes), () => pullPieces(bytes - piece.length, next, write, end)));
}

/** Stands between a client and its worker. */
export interface Gate {
  /** Those of the client's bytes that may pass. */
  admit(bytes: Buffer): Buffer;
  /** The client has gone. Says whether the gate will close the worker's side itself, later. */
  holdsEnd(): boolean;
}

/** Like `pipe`, but a small message goes straight to the system, which took a WebSocket echo from 1.9 to 1.6 times HAProxy's CPU. */
function pass(from: Socket, to: Socket, gate?: Gate): void {
  const end = () => gate?.holdsEnd() || to.end();
  const descriptor = descriptorOf(to);
  from.on('data', (bytes: Buffer) => {
    if (write(to, descriptor, '', gate ? gate.admit(bytes) : bytes)) return;
    from.pause();
    whenFlushed(to, () => from.resume());
  });
  if (from.readableEnded) end();
  from.once('end', end).resume();
}

/** Joins two sockets until either closes. The other socket then sends what it still holds, and closes too. */
export function joinSockets(
  client: Socket,
  worker: Socket,
  onClientData: () => void,
  onOver: () => void,
  gate?: Gate,
): void {
  const over = (other: Socket) => {
    linger(other);
    onOver();
  };
  pass(client, worker, gate);
  pass(worker, client);
  client.on('data', onClientData).once('close', () => gate?.holdsEnd() || over(worker));
  // A client that has stopped sending has left, even if the worker never closes its side.
  client.once('end', () => {
    const timer = setTimeout(() => client.destroy(), CLOSING_MS).unref();
    client.once('close', () => clearTimeout(timer));
  });
  worker.once('close', () => over(client));
  if (worker.destroyed) over(client);
}
