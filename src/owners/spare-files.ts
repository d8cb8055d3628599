// Keeps the owner files that have been replaced or removed, to write later ones into.
//
// When a new file is renamed over an old one, ext4 starts writing the new one to disk at once, and frees the old one's
// inode and block. A file that is used again needs none of that, which saves a seventh of a short episode's CPU.
//
// A program may still have the old file open, and must not find another session in it. So a file rests for ten seconds
// before it is written again, and is never written while it has another name, as in a backup made of hard links.
import fs from 'node:fs';
import { join } from 'node:path';
import { randomId } from '../sessions/ids.js';
import { ensureSubdirectory, removeQuietly } from '../system/files.js';

const REST_MS = 10_000;
/** A spare holds its last session's ID, so one that nothing needs is removed. */
const UNUSED_MS = 30_000;
const MAX_SPARES = 16_384;
const REMOVED_PER_TRIM = 500;

/** None of this throws, since a new file can always take a spare's place. */
export class SpareFiles {
  readonly #directory: string;
  readonly #prefix = randomId().slice(0, 8);
  /** Oldest first. */
  readonly #resting: { path: string; sinceMs: number }[] = [];
  #count = 0;

  constructor(
    runtimeDir: string,
    private readonly now = () => performance.now(),
  ) {
    this.#directory = join(runtimeDir, 'spare-files');
  }

  /** Takes over the spares of a gateway that was killed. */
  adopt(): void {
    try {
      for (const name of fs.readdirSync(this.#directory)) this.#add(`${this.#directory}/${name}`);
    } catch {
      // There are none.
    }
  }

  /** Makes the file at this path a spare, by a second name or by its only one. Says whether it did. */
  keep(path: string, how: 'link' | 'rename'): boolean {
    if (this.#resting.length >= MAX_SPARES) return false;
    const spare = `${this.#directory}/${this.#prefix}-${this.#count++}`;
    try {
      if (this.#resting.length === 0) ensureSubdirectory(this.#directory);
      fs[`${how}Sync`](path, spare);
      this.#add(spare);
      return true;
    } catch {
      return false;
    }
  }

  /** Writes the text into a spare, and gives its path. Undefined if none has rested for long enough. */
  fill(text: string): string | undefined {
    const path = this.#takeOlderThan(REST_MS);
    if (path === undefined || overwrite(path, text)) return path;
    removeQuietly(path);
    return undefined;
  }

  /** Removes some of the spares that nothing has needed. Call it once a second. */
  trim(): void {
    this.#remove(REMOVED_PER_TRIM, UNUSED_MS);
  }

  clear(): void {
    this.#remove(Infinity, 0);
  }

  #add(path: string): void {
    this.#resting.push({ path, sinceMs: this.now() });
  }

  #takeOlderThan(ageMs: number): string | undefined {
    const [oldest] = this.#resting;
    return oldest && this.now() - oldest.sinceMs >= ageMs ? this.#resting.shift()?.path : undefined;
  }

  #remove(limit: number, ageMs: number): void {
    for (let left = limit; left > 0; left--) {
      const path = this.#takeOlderThan(ageMs);
      if (path === undefined) return;
      removeQuietly(path);
    }
  }
}

/** Says whether the file now holds just this text. */
function overwrite(path: string, text: string): boolean {
  let fd: number | undefined;
  try {
    fd = fs.openSync(path, fs.constants.O_WRONLY | fs.constants.O_NOFOLLOW);
    const { nlink, size } = fs.fstatSync(fd);
    const bytes = Buffer.byteLength(text);
    if (nlink !== 1 || fs.writeSync(fd, text) !== bytes) return false;
    if (size > bytes) fs.ftruncateSync(fd, bytes);
    return true;
  } catch {
    return false;
  } finally {
    if (fd !== undefined) fs.closeSync(fd);
  }
}
