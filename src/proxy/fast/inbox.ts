/** The shared buffer, which every socket of the fast lane reads into. A read's bytes last until its callback returns. */
export const READ_BUFFER = Buffer.allocUnsafeSlow(256 * 1024);
const READ_MEMORY = READ_BUFFER.buffer;

/** Reading from a socket pauses once more than this waits to be taken. */
export const MAX_WAITING_BYTES = 64 * 1024;

const USUAL_HEAD_BYTES = 1024;
/** A head that comes in more pieces goes to Node's parser, so that it is not searched over and over. */
const MAX_HEAD_PIECES = 8;
const CANNOT_BE_PLAIN = /[^\t\r\n\x20-\x7e\x80-\xff]|\r[^\n]|(?:^|[^\r])\n|^[^A-Z]/;

export const INCOMPLETE = Symbol('incomplete');

/** The bytes themselves, or a copy if they are in the shared buffer. */
export function owned(bytes: Buffer): Buffer {
  return bytes.buffer === READ_MEMORY ? Buffer.from(bytes) : bytes;
}

/** Bytes that have arrived and not been taken yet. Usually all are taken at once, and none is copied. */
export class Inbox {
  size = 0;
  #first: Buffer | undefined = undefined;
  #start = 0;
  #end = 0;
  #rest: Buffer[] | undefined = undefined;
  #headPieces = 0;

  /** Call `keep` before the shared buffer is read into again. */
  add(bytes: Buffer, length: number): void {
    this.size += length;
    if (this.#first) {
      this.#rest ??= [];
      this.#rest.push(owned(bytes.subarray(0, length)));
    } else this.#setFirst(bytes, length);
  }

  /** Copies what is left out of the shared buffer. `isBrief` says that it is most likely taken within this turn or the next. */
  keep(isBrief = false): void {
    if (this.#first !== READ_BUFFER) return;
    const length = this.#end - this.#start;
    // Node's pool of buffers is quicker, but bytes that wait there keep a whole slab alive.
    const copy = isBrief ? Buffer.allocUnsafe(length) : Buffer.allocUnsafeSlow(length);
    READ_BUFFER.copy(copy, 0, this.#start, this.#end);
    this.#setFirst(copy, length);
  }

  /** Up to `limit` bytes, which may be in the shared buffer. */
  take(limit: number): Buffer | undefined {
    const piece = this.peek(limit);
    if (piece) this.skip(piece.length);
    return piece;
  }

  /** What `take` would give, which stays in place. */
  peek(limit: number): Buffer | undefined {
    const length = Math.min(limit, this.#end - this.#start);
    return length === 0 ? undefined : this.#first?.subarray(this.#start, this.#start + length);
  }

  /** `length` must not pass what one `take` would give. */
  skip(length: number): void {
    this.size -= length;
    this.#start += length;
    if (this.#start < this.#end) return;
    const next = this.#rest?.shift();
    this.#setFirst(next, next?.length ?? 0);
  }

  /** The head that the bytes start with, which stays in place. Undefined if it cannot be a plain one. */
  peekHead(limitBytes: number): string | typeof INCOMPLETE | undefined {
    if (this.#first && this.#rest?.length) {
      const whole = Buffer.concat([this.#first.subarray(this.#start, this.#end), ...this.#rest.splice(0)]);
      this.#setFirst(whole, whole.length);
    }
    const first = this.#first;
    if (!first) return INCOMPLETE;
    const most = Math.min(this.#end, this.#start + limitBytes - 1);
    let text = '';
    for (let length = USUAL_HEAD_BYTES; this.#start + text.length < most; length *= 8) {
      text = first.toString('latin1', this.#start, Math.min(most, this.#start + length));
      const end = text.indexOf('\r\n\r\n');
      if (end < 0) continue;
      this.#headPieces = 0;
      return text.slice(0, end + 2);
    }
    const mayGrow = most === this.#end && ++this.#headPieces < MAX_HEAD_PIECES && !CANNOT_BE_PLAIN.test(text);
    return mayGrow ? INCOMPLETE : undefined;
  }

  /** Takes all the bytes, as a copy. */
  drain(): Buffer {
    const pieces: Buffer[] = [];
    for (let piece = this.take(Infinity); piece; piece = this.take(Infinity)) pieces.push(piece);
    this.#headPieces = 0;
    return Buffer.concat(pieces);
  }

  #setFirst(bytes: Buffer | undefined, length: number): void {
    this.#first = bytes;
    this.#start = 0;
    this.#end = length;
  }
}
