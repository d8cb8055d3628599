import type { ToPlace } from '../sessions/decide.js';
import type { Worker } from '../sessions/worker.js';

/** What placement remembers between requests: who holds each key, who gets pinned requests, and whose turn is next. */
export class Assignments {
  lastPinned = '';
  /** A worker stands in a key's list once for each session or request that holds the key. */
  readonly #owners = new Map<string, string[]>();
  #turns = 0;

  get keyCount(): number {
    return this.#owners.size;
  }

  notePlaced(worker: Worker, { by }: ToPlace): void {
    if (by === 'load') worker.load.turn = ++this.#turns;
    if (by === 'pinned') this.lastPinned = worker.id;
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
