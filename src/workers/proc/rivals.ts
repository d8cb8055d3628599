// Tells a rival, which answers at a worker's address beside the worker's own process, from a helper, which only
// inherited the listening socket.
//
// A rival has to be known before it answers anything, even while it is still importing the app, so this goes by how a
// process came to be. What the answering process forks is a helper. Another child of its master is a rival if it holds
// the listening socket and is the kind of child that the master makes to serve. gunicorn also forks children that do
// not serve, and tells them apart itself: each serving child has a heartbeat file of its own, which the master holds too.
import { openFiles, statOf } from './process-table.js';

/** `undecided` is a fork that holds the socket. It becomes a rival if it runs another program and keeps the socket. */
export type Sibling = 'rival' | 'helper' | 'undecided';

export interface Family {
  readonly master: number;
  /** The master's child that answers, or from which the answering process descends. */
  readonly child: number;
  readonly listeners: readonly string[];
}

export const isHeartbeat = (file: string) => file.includes('/wgunicorn-');

/** Whether `master` can put another process behind the address without the address ever closing. */
export function isMaster({ master, listeners }: Family): boolean {
  return [...openFiles(master)].some((file) => listeners.includes(file) || isHeartbeat(file));
}

export function judgeSibling(pid: number, { master, child, listeners }: Family): Sibling {
  const listens = (files: Set<string>) => listeners.some((listener) => files.has(listener));
  // In this order: a process that is seen to have run another program has closed what it will not keep.
  const image = statOf(pid)?.image;
  const files = openFiles(pid);
  if (image === undefined) return 'helper';
  const masterFiles = openFiles(master);
  const heartbeats = [...masterFiles].filter(isHeartbeat);
  const childFiles = heartbeats.length > 0 ? openFiles(child) : undefined;
  const hasOwnHeartbeat = heartbeats.some((file) => files.has(file) && !childFiles?.has(file));
  // With --reuse-port the master has no socket, and each child opens its own.
  if (hasOwnHeartbeat && (listens(files) || !listens(masterFiles))) return 'rival';
  if (!listens(files)) return 'helper';
  const masterImage = statOf(master)?.image;
  if (image !== masterImage) return 'rival';
  return heartbeats.length === 0 && statOf(child)?.image === masterImage ? 'rival' : 'undecided';
}
