import fs from 'node:fs';
import { join } from 'node:path';
import { REPLY_PART_BYTES } from '../sessions/intent.js';
import { ensureSubdirectory, removeQuietly } from '../system/files.js';

/** The bodies of saved replies that are too long for an owner file. Each is named as its session's owner file is. */
export class SavedBodies {
  readonly #directory: string;

  constructor(runtimeDir: string) {
    this.#directory = join(runtimeDir, 'saved-replies');
  }

  write(hash: string, part: Buffer, isFirst: boolean): void {
    if (isFirst) ensureSubdirectory(this.#directory);
    fs.writeFileSync(this.#pathOf(hash), part, { mode: 0o600, flag: isFirst ? 'w' : 'a' });
  }

  /** Undefined if there is no such body. */
  sizeOf(hash: string): number | undefined {
    return fs.statSync(this.#pathOf(hash), { throwIfNoEntry: false })?.size;
  }

  read(hash: string, at: number): Buffer {
    const fd = fs.openSync(this.#pathOf(hash), 'r');
    try {
      const part = Buffer.allocUnsafe(REPLY_PART_BYTES);
      return part.subarray(0, fs.readSync(fd, part, 0, part.length, at));
    } finally {
      fs.closeSync(fd);
    }
  }

  remove(hash: string): void {
    removeQuietly(this.#pathOf(hash));
  }

  /** Removes what a killed gateway had begun to write. */
  keepOnly(isWanted: (hash: string) => boolean): void {
    const names = fs.existsSync(this.#directory) ? fs.readdirSync(this.#directory) : [];
    for (const name of names) if (!isWanted(name)) this.remove(name);
  }

  #pathOf(hash: string): string {
    return join(this.#directory, hash);
  }
}
