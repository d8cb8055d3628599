// Ends a connection without losing what was last written to it, and within a bounded time.
import type { Socket } from 'node:net';
import { cutUnread } from './unread.js';

const LINGER_SILENCE_MS = 2000;
const LINGER_MS = 30_000;
/** For what a closing connection still has to send. */
export const CLOSING_MS = 60_000;

const lingering = new Set<Socket>();
cutUnread(() => lingering, CLOSING_MS);

/**
 * Ends a connection whose peer may still be sending. Closing it outright would reset it, and the peer could lose what
 * was just written. So its bytes are read and dropped until it closes too, falls silent, or has had long enough.
 */
export function linger(socket: Socket): void {
  if (socket.destroyed || lingering.has(socket)) return;
  let flushedAtMs = performance.now();
  let bytesRead = socket.bytesRead;
  lingering.add(socket.end().resume());
  const timer = setInterval(() => {
    if (socket.writableLength > 0) flushedAtMs = performance.now();
    else if (socket.bytesRead === bytesRead || performance.now() - flushedAtMs >= LINGER_MS) socket.destroy();
    bytesRead = socket.bytesRead;
  }, LINGER_SILENCE_MS).unref();
  socket.once('close', () => {
    clearInterval(timer);
    lingering.delete(socket);
  });
}
