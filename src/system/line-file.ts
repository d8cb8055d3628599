import fs from 'node:fs';
import { readIfPresent, replaceFile } from './files.js';

const RETRY_MS = 5000;

/** A file of lines whose contents are held in memory, so that it can be written anew if it vanishes or a write fails. */
export class LineFile {
  #failedAtMs: number | undefined;

  constructor(private readonly path: string) {}

  /** A last line that a crash or a full disk has cut short is left out. */
  read(): string[] {
    const lines = readIfPresent(this.path)?.split('\n') ?? [];
    if (lines.pop()) this.#failedAtMs = -Infinity;
    return lines;
  }

  /** Whether the file has vanished, or lacks lines since a failure. After a failure it says so only now and then. */
  get needsReplacing(): boolean {
    return this.#failedAtMs === undefined
      ? !fs.existsSync(this.path)
      : performance.now() - this.#failedAtMs >= RETRY_MS;
  }

  /** Never throws. Says no if the caller must `replace` the whole file instead. */
  append(line: string): boolean {
    if (this.needsReplacing) return false;
    try {
      if (this.#failedAtMs === undefined) fs.appendFileSync(this.path, `${line}\n`);
      return true;
    } catch {
      return false;
    }
  }

  /** Never throws. */
  replace(lines: string[]): void {
    try {
      replaceFile(this.path, lines.map((line) => `${line}\n`).join(''));
      this.#failedAtMs = undefined;
    } catch {
      this.#failedAtMs = performance.now();
    }
  }
}
