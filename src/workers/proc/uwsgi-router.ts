// Looks past uWSGI's router. With `--http`, one child of the master accepts the connections and only passes the requests
// on, over another of the master's sockets, to the children that run the app. Those are the ones that hold sessions.
import { basename } from 'node:path';
import { childrenOf, openFiles, statOf, targetOf } from './process-table.js';
import { listeningSockets } from './socket-tables.js';

export interface Relayed {
  /** The sockets over which requests are passed on. */
  readonly listeners: string[];
  /** A process that listens there, unless the master has yet to replace the last one. */
  readonly server: number | undefined;
}

/**
 * Undefined unless `acceptor`, which listens on `outer`, is such a router. `known` are the sockets that it was seen to
 * use before: while no child holds them, nothing else tells them from one that the master uses itself.
 */
export function relayedBy(acceptor: number, outer: readonly string[], known: readonly string[]): Relayed | undefined {
  const master = statOf(acceptor)?.parent;
  if (!master || !basename(targetOf(`/proc/${master}/exe`) ?? '').startsWith('uwsgi')) return undefined;
  const [masterFiles, ownFiles] = [openFiles(master), openFiles(acceptor)];
  const inner = listeningSockets().filter((name) => masterFiles.has(name) && !ownFiles.has(name));
  for (const server of childrenOf(master)) {
    const files = openFiles(server);
    const listeners = inner.filter((name) => files.has(name));
    if (listeners.length > 0 && !outer.some((name) => files.has(name))) return { listeners, server };
  }
  const listeners = inner.filter((name) => known.includes(name));
  return listeners.length > 0 ? { listeners, server: undefined } : undefined;
}
