// Sorts and looks up more items than memory holds.
//
// Each item is added with a number to sort it by. The items go to a temporary file as JSON, and memory keeps only each
// item's number and place: 20 bytes. A short list never reaches the file. The file is unlinked as soon as it is open,
// so nobody else can read it, and it disappears when the process exits.
import fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { randomId } from '../sessions/ids.js';
import { messageOf } from '../system/log.js';
import { note } from './output.js';

const BUFFER_BYTES = 1024 * 1024;

export class Spool<Item> {
  readonly #keys: number[] = [];
  /** Where each item ends, counting the file's bytes and then the buffer's. */
  readonly #ends: number[] = [];
  #order: Uint32Array | undefined;
  #file: number | undefined;
  #fileBytes = 0;
  #fileFailed = false;
  #buffer = Buffer.allocUnsafe(BUFFER_BYTES);
  #bufferBytes = 0;

  get size(): number {
    return this.#keys.length;
  }

  add(key: number, item: Item): void {
    const text = JSON.stringify(item);
    const bytes = Buffer.byteLength(text);
    if (this.#bufferBytes + bytes > this.#buffer.length) this.#makeRoom(bytes);
    this.#bufferBytes += this.#buffer.write(text, this.#bufferBytes);
    this.#keys.push(key);
    this.#ends.push(this.#fileBytes + this.#bufferBytes);
    this.#order = undefined;
  }

  /** The index counts items in the order in which they were added. */
  at(index: number): Item {
    const start = this.#ends[index - 1] ?? 0;
    const end = this.#ends[index] ?? start;
    if (this.#file === undefined || start >= this.#fileBytes) {
      return JSON.parse(this.#buffer.toString('utf8', start - this.#fileBytes, end - this.#fileBytes));
    }
    const bytes = Buffer.allocUnsafe(end - start);
    return JSON.parse(bytes.toString('utf8', 0, fs.readSync(this.#file, bytes, 0, bytes.length, start)));
  }

  /** Items with equal keys stay in the order in which they were added. */
  *sorted(): Generator<Item> {
    for (const index of this.#sort()) yield this.at(index);
  }

  /** The items with this key, each paired with its index. */
  *find(key: number): Generator<[number, Item]> {
    const order = this.#sort();
    const keyAt = (rank: number) => this.#keys[order[rank] as number] as number;
    let low = 0;
    for (let high = order.length; low < high; ) {
      const middle = (low + high) >>> 1;
      if (keyAt(middle) < key) low = middle + 1;
      else high = middle;
    }
    for (const index of order.subarray(low)) {
      if (this.#keys[index] !== key) return;
      yield [index, this.at(index)];
    }
  }

  close(): void {
    if (this.#file !== undefined) fs.closeSync(this.#file);
  }

  #sort(): Uint32Array {
    const keys = this.#keys;
    this.#order ??= new Uint32Array(keys.length)
      .map((_, index) => index)
      .sort((a, b) => (keys[a] as number) - (keys[b] as number) || a - b);
    return this.#order;
  }

  #makeRoom(bytes: number): void {
    if (!this.#fileFailed) this.#flush();
    const needed = this.#bufferBytes + bytes;
    if (needed > this.#buffer.length) this.#buffer = Buffer.concat([this.#buffer], 2 * needed);
  }

  /** An operator needs the list most when the disk is full, so after a failed write the items stay in memory. */
  #flush(): void {
    try {
      if (this.#file === undefined) {
        const path = join(tmpdir(), `session-gateway-${randomId()}`);
        this.#file = fs.openSync(path, 'wx+', 0o600);
        fs.unlinkSync(path);
      }
      fs.writeFileSync(this.#file, this.#buffer.subarray(0, this.#bufferBytes));
      this.#fileBytes += this.#bufferBytes;
      this.#bufferBytes = 0;
    } catch (error) {
      this.#fileFailed = true;
      note(`warning: cannot write to ${tmpdir()} (TMPDIR), so the list is sorted in memory: ${messageOf(error)}`);
    }
  }
}
