import fs from 'node:fs';
import { codeOf } from './log.js';
import { until } from './wait.js';

const MAX_UNWRITTEN_BYTES = 16 * 1024 * 1024;
const RETRY_MS = 10;
const FLUSH_MS = 1000;

/**
 * Writes to standard output or error without ever waiting for the reader. Writes go through the thread pool, so even a
 * descriptor that blocks stalls no request. What the reader does not take is held up to a limit, and dropped past it.
 */
export class NonBlockingWriter {
  /** Whether a write call is in progress. Node cannot exit while such a call blocks. */
  isWriting = false;
  #queue: string[] = [];
  #unwrittenBytes = 0;
  #dropped = 0;
  #closed = false;

  /** `describeDrops` gives the text that takes the place of what was dropped. */
  constructor(
    private readonly fd: number,
    private readonly describeDrops: (count: number) => string = () => '',
  ) {}

  write(text: string): void {
    if (this.#unwrittenBytes > MAX_UNWRITTEN_BYTES) {
      this.#dropped++;
      return;
    }
    const wasIdle = this.#unwrittenBytes === 0;
    this.#unwrittenBytes += Buffer.byteLength(text);
    this.#queue.push(text);
    if (wasIdle) this.#sendQueue();
  }

  /** Gives the reader a moment to take what is left. */
  async flush(): Promise<void> {
    await until(() => this.#unwrittenBytes === 0, FLUSH_MS, 5);
  }

  /** Starts no further write. */
  close(): void {
    this.#closed = true;
  }

  #sendQueue(): void {
    const bytes = Buffer.from(this.#queue.splice(0).join(''));
    if (bytes.length > 0) this.#send(bytes);
    else {
      this.#unwrittenBytes = 0;
      const dropped = this.#dropped;
      this.#dropped = 0;
      if (dropped > 0) this.write(this.describeDrops(dropped));
    }
  }

  #send(bytes: Buffer): void {
    if (this.#closed) return;
    this.isWriting = true;
    fs.write(this.fd, bytes, (error, written) => {
      this.isWriting = false;
      // The timer does not hold the process open: a reader that has stalled may never come back.
      if (codeOf(error) === 'EAGAIN') return void setTimeout(() => this.#send(bytes), RETRY_MS).unref();
      // Any other failure, such as a closed pipe or a full disk, drops only this text.
      const done = error ? bytes.length : written;
      this.#unwrittenBytes -= done;
      if (done < bytes.length) this.#send(bytes.subarray(done));
      else this.#sendQueue();
    });
  }
}
