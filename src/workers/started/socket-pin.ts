// Keeps a worker reachable after its socket's file is removed, as by a cleaner of /tmp.
//
// Only the worker could bind the path again. But on Linux a descriptor that merely points at the file (O_PATH) keeps
// it alive, and can be connected to through /proc. A symbolic link to there takes the file's place, so the address
// stays the same. The link means nothing once this gateway is gone, so no later gateway may follow it.
import fs from 'node:fs';
import { removeQuietly } from '../../system/files.js';
import { HAS_PROC } from '../../system/process-identity.js';

const O_PATH = 0o10000000;

export function isPinLink(path: string): boolean {
  try {
    return /^\/proc\/\d+\/fd\/\d+$/.test(fs.readlinkSync(path));
  } catch {
    return false;
  }
}

export class SocketPin {
  #fd: number | undefined;

  constructor(private readonly path: string) {}

  /** Takes hold of the file if it is there, and puts it back if not. False if the worker can never be reached again. */
  keep(): boolean {
    if (fs.lstatSync(this.path, { throwIfNoEntry: false })) {
      if (HAS_PROC) this.#fd ??= fs.openSync(this.path, O_PATH);
      return true;
    }
    if (this.#fd !== undefined) fs.symlinkSync(`/proc/${process.pid}/fd/${this.#fd}`, this.path);
    return this.#fd !== undefined;
  }

  release(): void {
    if (this.#fd === undefined) return;
    if (isPinLink(this.path)) removeQuietly(this.path);
    fs.closeSync(this.#fd);
    this.#fd = undefined;
  }
}
