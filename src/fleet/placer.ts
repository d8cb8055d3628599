// Chooses a host for what has none yet, and keeps the seeds that wait for room on any.
import { hashId } from '../sessions/ids.js';
import { seats } from '../sessions/placement.js';
import { NO_WORKER, QUEUE_TIMED_OUT, queueRefusal, type Refusal } from '../sessions/refusals.js';
import type { Fleet } from './fleet.js';
import type { HostLoad } from './store.js';

const NO_CAP = 1e9;

export interface Seed {
  readonly arrivedAtMs: number;
  readonly key: string | undefined;
  readonly cannotWait: boolean;
  /** A seed keeps its place in the queue while a host is tried, as another host's seed may get there first. */
  isTrying: boolean;
  tryHost(host: string): void;
  refuse(problem: Refusal): void;
}

export class Placer {
  readonly queue = new Set<Seed>();
  draining = false;
  readonly #fleet: Fleet;
  /** As a link's: seeds on their way to this host's own session registry. */
  readonly #home = { placing: 0 };
  #waking = false;

  constructor(fleet: Fleet) {
    this.#fleet = fleet;
  }

  load(): HostLoad {
    const { context, membership, stopping } = this.#fleet;
    const { workers, policy } = context.ledger.context;
    const load = { workers: 0, sessions: 0, room: 0, draining: this.draining };
    for (const worker of workers.all()) {
      if (worker.state !== 'ready') continue;
      load.workers++;
      load.sessions += seats(worker.load);
      load.room += Math.max(0, Math.min(policy.maxSessions, NO_CAP) - seats(worker.load));
    }
    if (this.draining || stopping || !membership.isSure || !membership.isSettled) load.room = 0;
    return load;
  }

  count(host: string, by: 1 | -1): void {
    (this.#fleet.links.get(host) ?? this.#home).placing += by;
  }

  /** For a request that needs no room. */
  anyHost(): string {
    const { context, membership } = this.#fleet;
    const hasWorker = [...context.ledger.context.workers.all()].some(({ state }) => state === 'ready');
    return (hasWorker && !this.draining ? undefined : this.#choose(undefined, false)) ?? membership.id;
  }

  place(seed: Seed): void {
    const { policy, workers } = this.#fleet.context.ledger.context;
    seed.isTrying = false;
    if (!this.queue.has(seed)) {
      const host = this.queue.size === 0 ? this.#choose(seed.key, true) : undefined;
      if (host !== undefined) {
        seed.tryHost(host);
        return;
      }
      const hasNoWorker = [...workers.all()].length === 0 && this.#choose(undefined, false) === undefined;
      const problem = hasNoWorker ? NO_WORKER : queueRefusal(policy, this.queue.size, seed.cannotWait);
      if (problem) seed.refuse(problem);
      else this.queue.add(seed);
    }
    this.wake();
  }

  wake(): void {
    if (this.#waking) return;
    this.#waking = true;
    for (const seed of this.queue) {
      if (seed.isTrying) continue;
      const host = this.#choose(seed.key, true);
      if (host === undefined) break;
      seed.isTrying = true;
      seed.tryHost(host);
    }
    this.#waking = false;
  }

  tick(): void {
    const { now, ledger } = this.#fleet.context;
    this.wake();
    for (const seed of this.queue) {
      if (now() - seed.arrivedAtMs < ledger.context.policy.queueTimeoutMs) break;
      if (!seed.isTrying) seed.refuse(QUEUE_TIMED_OUT);
    }
  }

  /** The host with the fewest sessions for each worker. Seeds that share a key agree on one, so that a stop reaches all. */
  #choose(key: string | undefined, needsRoom: boolean): string | undefined {
    const { membership, links } = this.#fleet;
    let best: string | undefined;
    let bestCost = Infinity;
    const consider = (host: string, { workers, sessions, room, draining }: HostLoad, placing: number) => {
      if (needsRoom ? room <= placing : workers === 0 || draining) return;
      const cost =
        key === undefined ? (sessions + placing) / workers : Number.parseInt(hashId(host + key).slice(0, 8), 16);
      if (cost >= bestCost) return;
      best = host;
      bestCost = cost;
    };
    consider(membership.id, this.load(), this.#home.placing);
    for (const [host, link] of links) if (link.isLively) consider(host, link.load, link.placing);
    return best;
  }
}
