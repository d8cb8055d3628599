// Breaks connections whose peer has stopped reading. One sweep watches them all, so a request pays nothing for it.
//
// A peer that reads slowly must not be taken for one that has stopped. Node hears of progress only once the system has
// sent a third of its buffer, which can hold megabytes. So for a socket that shows Node no progress, the system's own
// count of unsent bytes is looked up, where there is one.
import fs from 'node:fs';
import type { Socket } from 'node:net';

const MAX_SWEEP_MS = 5000;

interface Handle {
  fd?: number;
  writeQueueSize?: number;
  _parent?: Handle;
}

interface Backlog {
  readonly progress: string;
  /** The system's count, once it has been looked up. */
  unsent?: string;
  /** Counted in sweeps, so that time in which this process stood still does not count against the peer. */
  stalledMs: number;
}

/** The handle under any TLS. */
function handleOf(socket: Socket): Handle | undefined {
  const handle = (socket as { _handle?: Handle })._handle;
  return handle?._parent ?? handle;
}

/** Changes whenever the system takes bytes. Only the handle shows progress within one large write. */
function progressOf(socket: Socket): string {
  return `${socket.bytesWritten - socket.writableLength} ${handleOf(socket)?.writeQueueSize}`;
}

/** Gives a function that tells how many bytes of a TCP socket its peer has yet to take. Only Linux shows that. */
async function readUnsent(): Promise<(socket: Socket) => string | undefined> {
  const byInode = new Map<number, string | undefined>();
  for (const table of ['/proc/net/tcp', '/proc/net/tcp6']) {
    const text = await fs.promises.readFile(table, 'latin1').catch(() => '');
    for (const [, unsent, inode] of text.matchAll(/^ *(?:\S+ +){4}(?!0+:)(\w+):(?:\S+ +){5}(\d+)/gm))
      byInode.set(Number(inode), unsent);
  }
  return (socket) => {
    const descriptor = handleOf(socket)?.fd ?? -1;
    return descriptor < 0 ? undefined : byInode.get(fs.fstatSync(descriptor).ino);
  };
}

/** A reset frees the system's buffer at once, and shows the cut even in a reply that has no framing. */
function cut(socket: Socket): void {
  if (socket.remoteAddress && !('encrypted' in socket)) socket.resetAndDestroy();
  else socket.destroy();
}

/** Breaks each of `sockets` in which bytes wait, and make no progress for `timeoutMs`. Returns the timer of the sweep. */
export function cutUnread(sockets: () => Iterable<Socket>, timeoutMs: number): NodeJS.Timeout {
  const backlogs = new WeakMap<Socket, Backlog>();
  const sweepMs = Math.min(MAX_SWEEP_MS, timeoutMs / 8);
  let isReading = false;
  const sweep = async () => {
    const stalled = new Map<Socket, Backlog>();
    for (const socket of sockets()) {
      if (socket.writableLength === 0) continue;
      const progress = progressOf(socket);
      const backlog = backlogs.get(socket);
      if (backlog?.progress === progress) stalled.set(socket, backlog);
      else backlogs.set(socket, { progress, stalledMs: 0 });
    }
    if (stalled.size === 0) return;
    isReading = true;
    const unsentOf = await readUnsent();
    isReading = false;
    for (const [socket, backlog] of stalled) {
      if (socket.destroyed || progressOf(socket) !== backlog.progress) continue;
      const unsent = unsentOf(socket);
      backlog.stalledMs = unsent === backlog.unsent ? backlog.stalledMs + sweepMs : 0;
      backlog.unsent = unsent;
      if (backlog.stalledMs >= timeoutMs) cut(socket);
    }
  };
  return setInterval(() => isReading || void sweep(), sweepMs).unref();
}
