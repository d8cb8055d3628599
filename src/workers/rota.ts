import type { PoolWorker } from './pool-worker.js';
import type { WorkerRegistry } from './worker-registry.js';

const AT_A_TIME = 32;

/** Gives the workers a few at a time and in turn, so that a regular check of them costs the same however many there are. */
export class Rota {
  #rest: PoolWorker[] = [];

  constructor(private readonly registry: WorkerRegistry) {}

  next(): PoolWorker[] {
    if (this.#rest.length === 0) this.#rest = [...this.registry.all()];
    return this.#rest.splice(0, AT_A_TIME).filter((worker) => this.registry.has(worker));
  }
}
