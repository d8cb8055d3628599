// The two places where the fast lane uses the handle under a net.Socket. Both fall back on the socket's own stream
// where there is no descriptor, as under TLS or if Node's internals should change.
import fs from 'node:fs';
import net from 'node:net';
import { owned, READ_BUFFER } from './inbox.js';

interface WithHandle {
  _handle?: { fd?: number } | null;
}

/** What fits in here is cheaper to copy together than to pass to the system in parts. */
const joined = Buffer.allocUnsafeSlow(16 * 1024);

/** -1 where bytes cannot go straight to the system. */
export function descriptorOf(socket: net.Socket): number {
  return 'encrypted' in socket ? -1 : ((socket as WithHandle)._handle?.fd ?? -1);
}

/**
 * Moves an accepted connection, which has not been read from, to a socket that reads into the shared buffer. Node
 * otherwise allocates 64 KiB for each read, and offers `onread` only for connections that it makes.
 */
export function readingShared(accepted: net.Socket, callback: (length: number) => boolean): net.Socket | undefined {
  if (descriptorOf(accepted) < 0) return undefined;
  const handle = (accepted as WithHandle)._handle;
  (accepted as WithHandle)._handle = null;
  accepted.destroy();
  const options = {
    handle,
    allowHalfOpen: true,
    readable: true,
    writable: true,
    onread: { buffer: READ_BUFFER, callback },
  };
  return new net.Socket(options as net.SocketConstructorOpts);
}

/**
 * Writes text, then bytes, which may be in the shared buffer, and then a short tail. Says whether the system took them
 * all. While the socket has nothing queued this is one system call, with no stream in between.
 */
export function write(socket: net.Socket, descriptor: number, text: string, bytes?: Buffer, tail = ''): boolean {
  if (socket.destroyed || socket.writableEnded) return true;
  const tailAt = text.length + (bytes?.length ?? 0);
  const total = tailAt + tail.length;
  let written = 0;
  if (descriptor >= 0 && socket.writableLength === 0) {
    try {
      if (!bytes) written = fs.writeSync(descriptor, text + tail, null, 'latin1');
      else if (total === bytes.length) written = fs.writeSync(descriptor, bytes, 0, total);
      else if (total <= joined.length) {
        joined.write(text, 0, 'latin1');
        joined.set(bytes, text.length);
        for (let at = tailAt; at < total; at++) joined[at] = tail.charCodeAt(at - tailAt);
        written = fs.writeSync(descriptor, joined, 0, total);
      } else written = fs.writevSync(descriptor, [Buffer.from(text, 'latin1'), bytes, Buffer.from(tail, 'latin1')]);
    } catch {
      // The socket is full or broken. The stream's write below waits in the first case, and reports the second.
    }
    if (written === total) return true;
  }
  socket.cork();
  if (written < text.length) socket.write(text.slice(written), 'latin1');
  if (bytes && written < tailAt) socket.write(owned(bytes.subarray(Math.max(0, written - text.length))));
  if (tail) socket.write(tail.slice(Math.max(0, written - tailAt)), 'latin1');
  socket.uncork();
  return socket.writableLength === 0;
}

/** Calls back once all that was written has been handed to the system, unless the socket breaks first. */
export function whenFlushed(socket: net.Socket, flushed: () => void): void {
  if (!socket.destroyed && !socket.writableEnded) socket.write('', (error) => error || flushed());
}
