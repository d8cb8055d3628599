import fs from 'node:fs';
import { readIfPresent, replaceFile } from './files.js';

/** A small file whose contents are held in memory, so that it can be written again if it vanishes or a write fails. */
export class KeptFile {
  #text: string | undefined;
  #written = false;

  constructor(readonly path: string) {}

  /** Takes over what an earlier gateway has written. Undefined if there is no file. */
  read(): string | undefined {
    this.#text = readIfPresent(this.path);
    this.#written = true;
    return this.#text;
  }

  /** Never throws. If the write fails, `restore` tries again, and throws the reason. */
  set(text: string): void {
    this.#text = text;
    this.#written = false;
    try {
      this.restore();
    } catch {
      // The contents stay in memory for the next `restore`.
    }
  }

  restore(): void {
    if (this.#text === undefined || (this.#written && fs.existsSync(this.path))) return;
    if (readIfPresent(this.path) !== this.#text) replaceFile(this.path, this.#text);
    this.#written = true;
  }
}
