import { createHmac, randomInt } from 'node:crypto';
import { join } from 'node:path';
import { readIfPresent } from '../system/files.js';
import { KeptFile } from '../system/kept-file.js';

const LARGEST = 2 ** 32 - 1;

/**
 * The PYTHONHASHSEED of a gateway's workers. Each Python process would otherwise order a set of strings in its own way, so two
 * workers would answer one call differently. It stays secret, since it also guards dictionaries against chosen collisions.
 */
export class HashSeed {
  readonly #file: KeptFile;
  #value: string | undefined;

  /** The hosts of a fleet derive the same seed from their secret. */
  constructor(runtimeDir: string, fleetSecret: string | undefined) {
    this.#file = new KeptFile(join(runtimeDir, 'hash-seed'));
    const digest = fleetSecret && createHmac('sha256', fleetSecret).update('PYTHONHASHSEED').digest();
    this.#value = digest ? String(digest.readUInt32BE(0) || LARGEST) : undefined;
  }

  /** Ask only once the gateway has its directory. */
  get value(): string {
    if (this.#value !== undefined) return this.#value;
    const stored = readIfPresent(this.#file.path)?.trim() ?? '';
    this.#value = /^\d{1,10}$/.test(stored) && Number(stored) <= LARGEST ? stored : String(randomInt(1, LARGEST));
    this.#file.set(this.#value);
    return this.#value;
  }

  restore(): void {
    this.#file.restore();
  }
}
