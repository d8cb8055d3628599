import type { ToPlace } from '../sessions/decide.js';
import type { SeedRefusal } from '../sessions/intent.js';
import type { Worker } from '../sessions/worker.js';

/** What placement remembers between requests: who holds each key, who gets pinned requests, and whose turn is next. */
export class Assignments {
  lastPinned = '';
  /** A worker stands in a key's list once for each session or request that holds the key. */
  readonly #owners = new Map<string, string[]>();
  #turns = 0;
  #acceptedSeeds = 0;
  /** How many seeds all workers had accepted at this one's last seed, and whether it has ever accepted any. */
  readonly #lastSeed = new WeakMap<Worker, { seen: number; hasAccepted: boolean }>();

  get keyCount(): number {
    return this.#owners.size;
  }

  notePlaced(worker: Worker, { by }: ToPlace): void {
    if (by === 'load') worker.load.turn = ++this.#turns;
    if (by === 'pinned') this.lastPinned = worker.id;
  }

  /**
   * Counts the seeds that a worker turns away in a row. The fault may as well lie with the seeds, or with something that
   * all workers need. So a refusal counts only if another worker has accepted a seed since this one's last seed, or if
   * this one says that it is full and has once had room.
   */
  noteSeed(worker: Worker, refusal: SeedRefusal | undefined): void {
    const { seen = 0, hasAccepted = false } = this.#lastSeed.get(worker) ?? {};
    if (refusal === undefined) {
      this.#acceptedSeeds++;
      worker.load.turnedAway = 0;
    } else if (this.#acceptedSeeds > seen || (refusal === 'full' && hasAccepted)) worker.load.turnedAway++;
    this.#lastSeed.set(worker, { seen: this.#acceptedSeeds, hasAccepted: hasAccepted || refusal === undefined });
  }

  /** The worker that took the key last. */
  keyOwner(key: string): string | undefined {
    return this.#owners.get(key)?.at(-1);
  }

  holdKey(key: string, owner: string): void {
    const owners = this.#owners.get(key);
    if (owners) owners.push(owner);
    else this.#owners.set(key, [owner]);
  }

  dropKey(key: string, owner: string): void {
    const owners = this.#owners.get(key);
    const index = owners?.lastIndexOf(owner) ?? -1;
    if (index >= 0) owners?.splice(index, 1);
    if (owners?.length === 0) this.#owners.delete(key);
  }
}
