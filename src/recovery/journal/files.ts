// The journals on disk: `journals/<name of the session's owner file>`. They hold bodies and credentials.
import fs from 'node:fs';
import { join } from 'node:path';
import { isIdHash } from '../../sessions/ids.js';
import { ensureSubdirectory } from '../../system/files.js';
import { entriesIn, type JournalEntry } from './entries.js';

const READ_BYTES = 256 * 1024;
const APPEND = fs.constants.O_WRONLY | fs.constants.O_APPEND;

export interface JournalStore {
  /** Each journal's name and size, oldest first. */
  list(): [hash: string, bytes: number][];
  /** Replaces any journal of that name. Both writes throw if any byte is missing. */
  create(hash: string, bytes: Buffer): void;
  append(hash: string, bytes: Buffer): void;
  /** The whole entries. With `mend`, a torn last one is cut off, so that more can be appended. Throws BrokenJournal. */
  read(hash: string, mend?: boolean): Iterable<JournalEntry>;
  remove(hash: string): void;
  pathOf(hash: string): string;
}

/** Throws if the file is gone, rather than start a journal in the middle of its session. */
export function appendLine(path: string, line: string): void {
  fs.writeFileSync(path, line, { flag: APPEND as unknown as string });
}

export class JournalFiles implements JournalStore {
  readonly #directory: string;
  /** Descriptors by hash, the longest open first. */
  readonly #open = new Map<string, number>();

  constructor(
    runtimeDir: string,
    private readonly keptOpen = 1,
  ) {
    this.#directory = join(runtimeDir, 'journals');
  }

  list(): [string, number][] {
    const names = fs.statSync(this.#directory, { throwIfNoEntry: false }) ? fs.readdirSync(this.#directory) : [];
    return names
      .filter(isIdHash)
      .flatMap((name) => {
        const stats = fs.statSync(this.pathOf(name), { throwIfNoEntry: false });
        return stats ? [{ name, size: stats.size, atMs: stats.mtimeMs }] : [];
      })
      .sort((a, b) => a.atMs - b.atMs)
      .map(({ name, size }) => [name, size]);
  }

  create(hash: string, bytes: Buffer): void {
    this.#close(hash);
    ensureSubdirectory(this.#directory);
    this.#keepOpen(hash, APPEND | fs.constants.O_CREAT | fs.constants.O_TRUNC);
    this.append(hash, bytes);
  }

  append(hash: string, bytes: Buffer): void {
    const written = fs.writeSync(this.#open.get(hash) ?? this.#keepOpen(hash, APPEND), bytes);
    if (written < bytes.length) throw new Error('ENOSPC: no space left on device');
  }

  read(hash: string, mend = false): Iterable<JournalEntry> {
    return entriesIn(this.#pieces(hash), (wholeBytes) => mend && fs.truncateSync(this.pathOf(hash), wholeBytes));
  }

  remove(hash: string): void {
    this.#close(hash);
    fs.rmSync(this.pathOf(hash), { force: true });
  }

  pathOf(hash: string): string {
    return `${this.#directory}/${hash}`;
  }

  closeAll(): void {
    for (const hash of this.#open.keys()) this.#close(hash);
  }

  /** The file is open only during each read, since a replay may take its time over the entries. */
  *#pieces(hash: string): Generator<Buffer> {
    for (let at = 0, piece = this.#read(hash, at); piece.length > 0; piece = this.#read(hash, at)) {
      at += piece.length;
      yield piece;
    }
  }

  #read(hash: string, at: number): Buffer {
    const fd = fs.openSync(this.pathOf(hash), 'r');
    try {
      const piece = Buffer.allocUnsafe(Math.max(0, Math.min(READ_BYTES, fs.fstatSync(fd).size - at)));
      return piece.subarray(0, fs.readSync(fd, piece, 0, piece.length, at));
    } finally {
      fs.closeSync(fd);
    }
  }

  #keepOpen(hash: string, flags: number): number {
    if (this.#open.size >= this.keptOpen) this.#close(this.#open.keys().next().value ?? '');
    const fd = fs.openSync(this.pathOf(hash), flags, 0o600);
    this.#open.set(hash, fd);
    return fd;
  }

  #close(hash: string): void {
    const fd = this.#open.get(hash);
    if (fd !== undefined) fs.closeSync(fd);
    this.#open.delete(hash);
  }
}
