// The kernel's tables of this host's sockets. Each socket is named as a descriptor's link names it: `socket:[inode]`.
import fs from 'node:fs';
import { endianness } from 'node:os';
import { basename } from 'node:path';
import type { Address } from '../../sessions/worker.js';
import { unlessAbsent } from './process-table.js';

export interface TcpSocket {
  readonly name: string;
  readonly inode: string;
  /** The local IP address, in the table's own spelling. */
  readonly host: string;
  readonly port: number;
  readonly peerPort: number;
  readonly listening: boolean;
}

/** Listening sockets come first in each table, which can go on for megabytes after them. */
export function tcpSockets(which: 'listening' | 'all'): TcpSocket[] {
  const sockets: TcpSocket[] = [];
  for (const table of ['/proc/net/tcp', '/proc/net/tcp6']) {
    for (const line of linesOf(table)) {
      const [, local = '', peer = '', state, , , , , , inode = ''] = line.trim().split(/\s+/);
      const [host = '', port] = local.split(':');
      if (port === undefined) continue;
      const listening = state === '0A';
      if (!listening && which === 'listening') break;
      const peerPort = Number.parseInt(peer.slice(-4), 16);
      // A connection has no inode until a process accepts it.
      if (inode !== '0')
        sockets.push({ name: `socket:[${inode}]`, inode, host, port: Number.parseInt(port, 16), peerPort, listening });
    }
  }
  return sockets;
}

export function tcpListeners(port: number): TcpSocket[] {
  return tcpSockets('listening').filter((socket) => socket.port === port);
}

/** Whether a socket that listens on the table's `host` takes connections that are made to `connection`'s. */
export function listensFor({ host }: TcpSocket, connection: TcpSocket): boolean {
  const mappedIpv4 = `0000000000000000${endianness() === 'LE' ? 'FFFF0000' : '0000FFFF'}`;
  return /^0+$/.test(host) || host.replace(mappedIpv4, '') === connection.host.replace(mappedIpv4, '');
}

export interface UnixSocket {
  readonly name: string;
  /** As its process spelled it, so it may be relative, or pass through a symbolic link. */
  readonly path: string;
  readonly listening: boolean;
}

/** Listeners, and the connections accepted from them. `fileName` selects those of that name, in any directory. */
export function unixSockets(fileName?: string): UnixSocket[] {
  const text = unlessAbsent(() => fs.readFileSync('/proc/net/unix', 'utf8')) ?? '';
  return text.split('\n').flatMap((line) => {
    if (!line.endsWith(fileName ?? '')) return [];
    const [, flags, inode, path] = /^\S+ \S+ \S+ (\S+) \S+ \S+ +(\d+) (.+)$/.exec(line) ?? [];
    if (!path || (fileName !== undefined && basename(path) !== fileName) || inode === '0') return [];
    return [{ name: `socket:[${inode}]`, path, listening: flags === '00010000' }];
  });
}

export function listeningSockets(): string[] {
  return [...unixSockets(), ...tcpSockets('listening')].flatMap(({ name, listening }) => (listening ? [name] : []));
}

export function listenersAt(address: Address): string[] {
  const sockets = 'path' in address ? unixSockets(basename(address.path)) : tcpListeners(address.port);
  return sockets.flatMap(({ name, listening }) => (listening ? [name] : []));
}

function* linesOf(path: string): Generator<string> {
  const fd = unlessAbsent(() => fs.openSync(path, 'r'));
  if (fd === undefined) return;
  try {
    const buffer = Buffer.allocUnsafe(4096);
    let unfinished = '';
    for (let read = fs.readSync(fd, buffer); read > 0; read = fs.readSync(fd, buffer)) {
      const lines = (unfinished + buffer.toString('latin1', 0, read)).split('\n');
      unfinished = lines.pop() ?? '';
      yield* lines;
    }
  } finally {
    fs.closeSync(fd);
  }
}
