// Deadlines for connections whose other end has stopped taking part.
import type { Socket } from 'node:net';

const LINGER_SILENCE_MS = 2000;
const LINGER_MS = 30_000;
/** For what a closing connection still has to send. */
export const CLOSING_MS = 60_000;
/** A stream is passed on in pieces up to this size. More bytes at once can only be a body that the gateway has held. */
const STREAM_PIECE_BYTES = 256 * 1024;

interface Handle {
  writeQueueSize?: number;
  _parent?: Handle;
}

/** For each socket under `cutIfUnread`, how many bytes it must have sent for the watch to end. */
const watched = new WeakMap<Socket, number>();

/** Calls `check` at intervals until `check` gives false or the socket closes. */
function poll(socket: Socket, intervalMs: number, check: () => boolean): void {
  const stop = () => {
    clearInterval(timer);
    socket.off('close', stop);
  };
  const timer = setInterval(() => (check() && !socket.destroyed) || stop(), intervalMs).unref();
  socket.on('close', stop);
}

/** Changes whenever the system takes bytes. Only the handle, under any TLS, shows progress within one large write. */
function sendingProgress(socket: Socket): string {
  const handle = (socket as { _handle?: Handle })._handle;
  return `${socket.bytesWritten - socket.writableLength} ${(handle?._parent ?? handle)?.writeQueueSize}`;
}

/** Breaks the connection if the bytes that wait in it now make no progress for `timeoutMs`. */
export function cutIfUnread(socket: Socket, timeoutMs: number): void {
  if (socket.writableLength === 0 || socket.destroyed) return;
  const isWatched = watched.has(socket);
  watched.set(socket, socket.bytesWritten);
  if (isWatched) return;
  let progress = sendingProgress(socket);
  let progressAtMs = performance.now();
  poll(socket, Math.min(1000, timeoutMs / 4), () => {
    // What follows these bytes may be a worker's stream, which has no deadline.
    if (socket.bytesWritten - socket.writableLength >= (watched.get(socket) ?? 0)) {
      watched.delete(socket);
      return false;
    }
    const latest = sendingProgress(socket);
    if (latest !== progress) progressAtMs = performance.now();
    else if (performance.now() - progressAtMs >= timeoutMs) socket.destroy();
    progress = latest;
    return true;
  });
}

export function isHeldBody(pieces: Buffer[]): boolean {
  return pieces.reduce((bytes, piece) => bytes + piece.length, 0) > STREAM_PIECE_BYTES;
}

/**
 * Ends a connection whose peer may still be sending. Closing it outright would reset it, and the peer could lose what
 * was just written. So its bytes are read and dropped until it closes too, falls silent, or has had long enough.
 */
export function linger(socket: Socket): void {
  if (socket.destroyed) return;
  let flushedAtMs = performance.now();
  let bytesRead = socket.bytesRead;
  socket.end().resume();
  cutIfUnread(socket, CLOSING_MS);
  poll(socket, LINGER_SILENCE_MS, () => {
    if (socket.writableLength > 0) flushedAtMs = performance.now();
    else if (socket.bytesRead === bytesRead || performance.now() - flushedAtMs >= LINGER_MS) socket.destroy();
    bytesRead = socket.bytesRead;
    return true;
  });
}
