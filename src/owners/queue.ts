export interface Queued {
  readonly hash: string | undefined;
  readonly arrivedAtMs: number;
}

/** Seeds that wait for room, first come first served. */
export class Queue<Seed extends Queued> {
  readonly #seeds = new Set<Seed>();
  readonly #byHash = new Map<string, Set<Seed>>();

  get size(): number {
    return this.#seeds.size;
  }

  [Symbol.iterator](): Iterator<Seed> {
    return this.#seeds.values();
  }

  add(seed: Seed): void {
    this.#seeds.add(seed);
    if (seed.hash === undefined) return;
    this.#byHash.set(seed.hash, (this.#byHash.get(seed.hash) ?? new Set<Seed>()).add(seed));
  }

  delete(seed: Seed): boolean {
    if (!this.#seeds.delete(seed)) return false;
    if (seed.hash === undefined) return true;
    const same = this.#byHash.get(seed.hash);
    same?.delete(seed);
    if (same?.size === 0) this.#byHash.delete(seed.hash);
    return true;
  }

  seedsOf(hash: string): Iterable<Seed> {
    return this.#byHash.get(hash) ?? [];
  }
}
