import fs from 'node:fs';

const RESERVED = 8;

/**
 * A few descriptors held back and released when the process runs out, so that the gateway can still answer `status`.
 */
export class ReservedDescriptors {
  readonly #held: number[] = [];

  /** Throws, and releases the reserved descriptors, unless the process can hold them all and open a file besides. */
  check(): void {
    // The limit may have been lowered, and only a descriptor below it is of use. Reopening gives the lowest free
    // numbers.
    this.release();
    try {
      while (this.#held.length < RESERVED) this.#held.push(fs.openSync('/dev/null', 'r'));
      fs.closeSync(fs.openSync('/dev/null', 'r'));
    } catch (error) {
      this.release();
      throw error;
    }
  }

  release(): void {
    for (const fd of this.#held.splice(0)) fs.closeSync(fd);
  }
}
