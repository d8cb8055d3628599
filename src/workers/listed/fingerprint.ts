import fs from 'node:fs';
import { type Address, isLoopback } from '../../sessions/worker.js';
import { BOOT_ID } from '../../system/process-identity.js';
import { tcpListeners } from '../proc/socket-tables.js';

/**
 * Tells a listening socket on this host from a later one at the same address. Returns null where nothing can.
 * Throws if the gateway is out of descriptors.
 */
export function fingerprint(address: Address): string | null {
  if ('path' in address) {
    try {
      const { ino, mtimeNs } = fs.statSync(address.path, { bigint: true });
      return `${BOOT_ID} ${ino} ${mtimeNs}`;
    } catch {
      return null;
    }
  }
  if (!isLoopback(address)) return null;
  const inodes = tcpListeners(address.port).map(({ inode }) => inode);
  return inodes.length > 0 ? `${BOOT_ID} ${inodes.sort().join(' ')}` : null;
}
