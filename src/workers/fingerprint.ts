import fs from 'node:fs';
import { type Address, isLoopback } from '../sessions/worker.js';
import { readIfPresent } from '../system/files.js';

/** Tells a listening socket on this host from a later one at the same address. Null where nothing can. */
export function fingerprint(address: Address): string | null {
  const boot = readIfPresent('/proc/sys/kernel/random/boot_id')?.trim() ?? '';
  if ('path' in address) {
    try {
      const { ino, mtimeNs } = fs.statSync(address.path, { bigint: true });
      return `${boot} ${ino} ${mtimeNs}`;
    } catch {
      return null;
    }
  }
  if (!isLoopback(address)) return null;
  const port = address.port.toString(16).toUpperCase().padStart(4, '0');
  const inodes = ['tcp', 'tcp6'].flatMap((table) => listeningInodes(`/proc/net/${table}`, port));
  return inodes.length > 0 ? `${boot} ${inodes.sort().join(' ')}` : null;
}

/** Listening sockets come first in the table, which can go on for megabytes after them. */
function listeningInodes(path: string, port: string): string[] {
  const inodes: string[] = [];
  if (!fs.existsSync(path)) return inodes;
  const fd = fs.openSync(path, 'r');
  try {
    const buffer = Buffer.allocUnsafe(4096);
    let unfinished = '';
    for (let read = fs.readSync(fd, buffer); read > 0; read = fs.readSync(fd, buffer)) {
      const lines = (unfinished + buffer.toString('latin1', 0, read)).split('\n');
      unfinished = lines.pop() ?? '';
      for (const line of lines) {
        const [number, local, , state, , , , , , inode] = line.trim().split(/\s+/);
        if (number === 'sl') continue;
        if (state !== '0A') return inodes;
        if (local?.endsWith(`:${port}`) && inode) inodes.push(inode);
      }
    }
    return inodes;
  } finally {
    fs.closeSync(fd);
  }
}
