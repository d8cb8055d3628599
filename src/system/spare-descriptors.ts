import fs from 'node:fs';

const SPARE = 8;

/** A few descriptors held back, and let go when the process runs out, so that it can still answer `status`. */
export class SpareDescriptors {
  readonly #held: number[] = [];

  /** Throws, and lets the spare ones go, unless the process can hold them all and open a file besides. */
  check(): void {
    // Opened anew they get the lowest numbers that are free, and only a number below the limit is of any use.
    this.release();
    try {
      while (this.#held.length < SPARE) this.#held.push(fs.openSync('/dev/null', 'r'));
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
