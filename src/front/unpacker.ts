import zlib from 'node:zlib';

export function isPacked(contentEncoding: string | undefined): boolean {
  return (contentEncoding?.trim().toLowerCase() || 'identity') !== 'identity';
}

export function canUnpack(contentEncoding: string | undefined): boolean {
  return !isPacked(contentEncoding) || /^\s*(br|(x-)?gzip|deflate)\s*$/i.test(contentEncoding ?? '');
}

/** Unpacks a body that comes in pieces. It works only as fast as it is read, so a piece may stand for any number of bytes. */
export class Unpacker {
  readonly #stream: zlib.Unzip | zlib.BrotliDecompress | undefined;
  /** In place of the stream, if the body is not packed. */
  #plain: Buffer | undefined = undefined;
  #isWorking = false;
  #wake: () => void = () => {};

  constructor(contentEncoding: string | undefined) {
    if (!isPacked(contentEncoding)) return;
    this.#stream = /br/i.test(contentEncoding ?? '') ? zlib.createBrotliDecompress() : zlib.createUnzip();
    this.#stream.on('readable', () => this.#wake()).on('error', () => this.#wake());
  }

  /** Call it only once `read` has given undefined. */
  write(piece: Buffer): void {
    if (!this.#stream) this.#plain = piece;
    else {
      this.#isWorking = true;
      // Output can trail the write's callback by a tick.
      this.#stream.write(piece, () =>
        setImmediate(() => {
          this.#isWorking = false;
          this.#wake();
        }),
      );
    }
  }

  /** The next plain bytes. Undefined once all that has been written is used up. It rejects on damage. */
  async read(): Promise<Buffer | undefined> {
    const plain = this.#plain;
    this.#plain = undefined;
    while (this.#stream) {
      if (this.#stream.errored) throw this.#stream.errored;
      const bytes: Buffer | null = this.#stream.read();
      if (bytes || !this.#isWorking) return bytes ?? undefined;
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
      });
    }
    return plain;
  }
}
