import { Shards } from './shards.js';

export type PastState = 'lost' | 'expired';

/**
 * Sessions that are long over, and whose IDs must still be refused. Memory holds one small number for each: its state,
 * and the second in which it may be forgotten. The rest stays in its owner file until a request names it.
 */
export class Archive {
  size = 0;
  readonly #shards = new Shards<number>();
  /** Counting from here keeps the numbers small enough for V8 to store each without an object of its own. */
  readonly #originMs: number;

  constructor(nowMs: number) {
    this.#originMs = nowMs;
  }

  add(hash: string, state: PastState, untilMs: number): void {
    const seconds = Math.max(0, Math.ceil((untilMs - this.#originMs) / 1000));
    this.#shards.of(hash).set(hash, seconds * 2 + Number(state === 'lost'));
    this.size++;
  }

  stateOf(hash: string): PastState | undefined {
    const packed = this.#shards.of(hash).get(hash);
    if (packed === undefined) return undefined;
    return packed % 2 === 1 ? 'lost' : 'expired';
  }

  delete(hash: string): void {
    if (this.#shards.of(hash).delete(hash)) this.size--;
  }

  *hashes(): Generator<string> {
    for (const shard of this.#shards.all) yield* shard.keys();
  }

  /** The hashes that have the same first two digits as this text. */
  page(digits: string): string[] {
    return [...this.#shards.of(digits).keys()];
  }

  /** The hashes whose time is over, in one shard. Each call takes the next shard that holds any hash. */
  *due(nowMs: number): Generator<string> {
    for (const [hash, packed] of this.size > 0 ? this.#shards.next() : []) {
      if (this.#originMs + Math.floor(packed / 2) * 1000 <= nowMs) yield hash;
    }
  }

  /** One of the oldest. Hashes are spread evenly, so the first of any shard is about as old as the first of all. */
  oldest(): string | undefined {
    return this.#shards.next().keys().next().value;
  }
}
