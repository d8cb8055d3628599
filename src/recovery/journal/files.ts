// The journals on disk: `journals/<name of the session's owner file>`. They hold bodies and credentials.
import fs from 'node:fs';
import { join } from 'node:path';
import { isIdHash } from '../../sessions/ids.js';
import { ensureSubdirectory } from '../../system/files.js';

const READ_BYTES = 256 * 1024;
const LINE_FEED = 10;
const APPEND = fs.constants.O_WRONLY | fs.constants.O_APPEND;

export interface JournalStore {
  /** Each journal's name and size, oldest first. */
  list(): [hash: string, bytes: number][];
  /** Replaces any journal of that name. Both writes give the number of bytes written, and throw if any is missing. */
  create(hash: string, text: string): number;
  append(hash: string, text: string): number;
  /** The whole lines. With `mend`, a torn last line is cut off, so that more can be appended. */
  lines(hash: string, mend?: boolean): Iterable<string>;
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

  create(hash: string, text: string): number {
    this.#close(hash);
    ensureSubdirectory(this.#directory);
    this.#keepOpen(hash, APPEND | fs.constants.O_CREAT | fs.constants.O_TRUNC);
    return this.append(hash, text);
  }

  append(hash: string, text: string): number {
    const written = fs.writeSync(this.#open.get(hash) ?? this.#keepOpen(hash, APPEND), text);
    if (written < Buffer.byteLength(text)) throw new Error('ENOSPC: no space left on device');
    return written;
  }

  /** The file is open only during each read, since a replay may take its time over the lines. */
  *lines(hash: string, mend = false): Generator<string> {
    let unfinished: Buffer[] = [];
    let wholeBytes = 0;
    let at = 0;
    for (let piece = this.#read(hash, at); piece.length > 0; piece = this.#read(hash, at)) {
      let start = 0;
      for (let end = piece.indexOf(LINE_FEED); end >= 0; end = piece.indexOf(LINE_FEED, start)) {
        yield Buffer.concat([...unfinished, piece.subarray(start, end)]).toString();
        unfinished = [];
        start = end + 1;
        wholeBytes = at + start;
      }
      unfinished.push(piece.subarray(start));
      at += piece.length;
    }
    if (mend && at > wholeBytes) fs.truncateSync(this.pathOf(hash), wholeBytes);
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
