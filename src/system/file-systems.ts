import fs from 'node:fs';
import { codeOf } from './log.js';

/** The keys are the type numbers that Linux's statfs gives. */
const NETWORK_FILE_SYSTEMS = new Map([
  [0x6969, 'NFS'],
  [0x517b, 'SMB'],
  [0xfe534d42, 'SMB'],
  [0xff534d42, 'CIFS'],
  [0x00c36400, 'CephFS'],
  [0x0bd00bd0, 'Lustre'],
  [0x47504653, 'GPFS'],
  [0x19830326, 'BeeGFS'],
  [0x5346414f, 'AFS'],
  [0x6b414653, 'AFS'],
]);

/** The name of the network file system that holds a path. Undefined if the path is local. */
export function networkFileSystem(path: string): string | undefined {
  return NETWORK_FILE_SYSTEMS.get(fs.statfsSync(path).type >>> 0);
}

/** Whether the directory that is open as `fd` is no longer at `path`. An open directory's inode is never reused. */
export function isDirectoryGone(path: string, fd: number): boolean {
  try {
    const [named, held] = [fs.statSync(path, { bigint: true }), fs.fstatSync(fd, { bigint: true })];
    return named.ino !== held.ino || named.dev !== held.dev;
  } catch (error) {
    if (['ENOENT', 'ENOTDIR', 'ESTALE'].includes(codeOf(error) ?? '')) return true;
    throw error;
  }
}
