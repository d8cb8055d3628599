import type { PortRange } from '../config/pool-settings.js';
import { codeOf } from '../system/log.js';
import { tryPort } from '../system/ports.js';

export const WORKER_HOST = '127.0.0.1';
const TRIES_WITHOUT_RANGES = 100;

/** Starts at a random place, so that two gateways with one range seldom pick the same port for workers that still boot. */
function* candidates(ranges: PortRange[] | undefined): Generator<number> {
  if (!ranges) {
    yield* Array(TRIES_WITHOUT_RANGES).fill(0);
    return;
  }
  const ports = ranges.flatMap(({ low, high }) => Array.from({ length: high - low + 1 }, (_, index) => low + index));
  const start = Math.floor(Math.random() * ports.length);
  yield* ports.slice(start);
  yield* ports.slice(0, start);
}

/** Ports for new workers. A worker that is still booting has not bound its port yet, so binding alone proves too little. */
export class FreePorts {
  readonly #isTaken: (port: number) => boolean;
  #last: Promise<unknown> = Promise.resolve();

  constructor(isTaken: (port: number) => boolean) {
    this.#isTaken = isTaken;
  }

  /** Searches run one at a time, so that each sees the port that the one before it found. Undefined if none is free. */
  find(ranges: PortRange[] | undefined): Promise<number | undefined> {
    const found = this.#last.then(() => this.#search(ranges));
    this.#last = found.catch(() => {}).then(() => new Promise(setImmediate));
    return found;
  }

  async #search(ranges: PortRange[] | undefined): Promise<number | undefined> {
    for (const candidate of candidates(ranges)) {
      if (this.#isTaken(candidate)) continue;
      try {
        const port = await tryPort(WORKER_HOST, candidate);
        if (!this.#isTaken(port)) return port;
      } catch (error) {
        if (codeOf(error) !== 'EADDRINUSE' && codeOf(error) !== 'EACCES') throw error;
      }
    }
    return undefined;
  }
}
