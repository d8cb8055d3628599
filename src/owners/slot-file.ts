import fs from 'node:fs';
import { replaceFile } from '../system/files.js';
import type { SlotStorage } from './slots.js';

/** The file `in-flight`. Nothing is synced, since a write to the page cache survives SIGKILL. */
export class SlotFile implements SlotStorage {
  readonly pageBytes = 4096;
  #fd: number;

  constructor(private readonly path: string) {
    this.#fd = fs.openSync(path, fs.constants.O_RDWR | fs.constants.O_CREAT, 0o600);
  }

  read(): Buffer {
    const content = Buffer.alloc(fs.fstatSync(this.#fd).size);
    fs.readSync(this.#fd, content, 0, content.length, 0);
    return content;
  }

  write(bytes: Buffer, position: number): number {
    return fs.writeSync(this.#fd, bytes, 0, bytes.length, position);
  }

  get wasRemoved(): boolean {
    return fs.fstatSync(this.#fd).nlink === 0;
  }

  /** Writes the file again if it has been removed. */
  restore(): void {
    if (!this.wasRemoved) return;
    replaceFile(this.path, this.read().toString('latin1'));
    const fd = fs.openSync(this.path, 'r+');
    fs.closeSync(this.#fd);
    this.#fd = fd;
  }

  close(): void {
    fs.closeSync(this.#fd);
    // The number may soon be another file's.
    this.#fd = -1;
  }
}
