import fs from 'node:fs';
import { StringDecoder } from 'node:string_decoder';
import { readIfPresent } from '../system/files.js';
import { workerFile } from './records.js';

const MAX_FILE_BYTES = 4 * 1024 * 1024;
const MAX_LINE_LENGTH = 16 * 1024;
const TAIL_LINES = 30;
const buffer = Buffer.allocUnsafe(256 * 1024);

/** A worker writes to a file rather than a pipe, so that it can outlive the gateway. This relays and bounds it. */
export class Output {
  /** For the worker's stdout and stderr. It appends, so that the file can be emptied under the worker. */
  readonly fd: number;
  readonly tail: string[] = [];
  readonly #offsetPath: string;
  readonly #onLine: (line: string) => void;
  readonly #decoder = new StringDecoder();
  #offset: number;
  #unfinished = '';

  constructor(runtimeDir: string, id: string, onLine: (line: string) => void) {
    this.fd = fs.openSync(workerFile(runtimeDir, id, 'log'), 'a+', 0o600);
    this.#offsetPath = workerFile(runtimeDir, id, 'offset');
    this.#offset = Number(readIfPresent(this.#offsetPath)) || 0;
    this.#onLine = onLine;
  }

  /** Relays one buffer's worth, and says whether there was any. */
  relay(): boolean {
    try {
      const { size } = fs.fstatSync(this.fd);
      if (size === this.#offset) return false;
      if (size < this.#offset) this.#offset = 0;
      if (size - this.#offset > MAX_FILE_BYTES) {
        this.#emit(`(${size - buffer.length - this.#offset} bytes of output came too fast, and were skipped)`);
        this.#offset = size - buffer.length;
      }
      const read = fs.readSync(this.fd, buffer, 0, buffer.length, this.#offset);
      this.#offset += read;
      if (this.#offset >= MAX_FILE_BYTES && this.#offset >= size) {
        // What came since the size was taken is read too, to leave the least time in which a line could be lost.
        const late = Buffer.allocUnsafe(buffer.length);
        const lateBytes = fs.readSync(this.fd, late, 0, late.length, this.#offset);
        fs.ftruncateSync(this.fd, 0);
        this.#offset = 0;
        this.#split(Buffer.concat([buffer.subarray(0, read), late.subarray(0, lateBytes)]));
      } else this.#split(buffer.subarray(0, read));
      // Of one width, and written in place: a file that is emptied first would be flushed to the disk each time.
      fs.writeFileSync(this.#offsetPath, String(this.#offset).padEnd(16), { mode: 0o600, flag: this.#flag() });
      return read > 0;
    } catch {
      return false;
    }
  }

  close(): void {
    for (let rounds = 0; rounds < 20 && this.relay(); rounds++);
    this.#emit(this.#unfinished);
    fs.closeSync(this.fd);
  }

  #flag(): string {
    return fs.existsSync(this.#offsetPath) ? 'r+' : 'w';
  }

  #split(bytes: Buffer): void {
    const lines = (this.#unfinished + this.#decoder.write(bytes)).split(/\r\n?|\n/);
    this.#unfinished = (lines.at(-1) ?? '').length > MAX_LINE_LENGTH ? '' : (lines.pop() ?? '');
    for (const line of lines) this.#emit(line);
  }

  #emit(line: string): void {
    if (line === '') return;
    for (let at = 0; at < line.length; at += MAX_LINE_LENGTH) this.#onLine(line.slice(at, at + MAX_LINE_LENGTH));
    if (this.tail.push(line.slice(0, 500)) > TAIL_LINES) this.tail.shift();
  }
}
