// Chooses a host for a request that has none yet, and keeps the seeds that wait for room on any host.

import { hashId } from '../sessions/ids.js';
import type { Intent } from '../sessions/intent.js';
import { seats } from '../sessions/placement.js';
import { NO_WORKER, QUEUE_TIMED_OUT, queueRefusal, type Refusal } from '../sessions/refusals.js';
import type { FleetContext } from './context.js';
import type { Membership } from './membership.js';
import type { OutboundLink } from './outbound-link.js';
import type { HostLoad } from './store.js';

const NO_CAP = 1e9;

export interface Seed {
  readonly arrivedAtMs: number;
  readonly intent: Intent;
  tryHost(host: string): void;
  refuse(problem: Refusal): void;
}

export class Placer {
  /** Oldest first. A seed keeps its place while it tries a host, since another host's seed may get there first. */
  readonly queue = new Map<Seed, 'waiting' | 'trying'>();
  isDraining = false;
  isStopping = false;
  /** Seeds on their way to this host's own registry. Each link counts those on their way to its host. */
  readonly #home = { placing: 0 };

  constructor(
    private readonly context: FleetContext,
    private readonly membership: Membership,
    private readonly links: Map<string, OutboundLink>,
  ) {}

  load(): HostLoad {
    const { workers, policy } = this.context.sessions;
    const load = { workers: 0, sessions: 0, room: 0, draining: this.isDraining };
    for (const worker of workers.all()) {
      if (worker.state !== 'ready') continue;
      load.workers++;
      load.sessions += seats(worker.load);
      load.room += Math.max(0, Math.min(policy.maxSessions, NO_CAP) - seats(worker.load));
    }
    if (workers.perSession) {
      // Such a host has as many workers as it needs, so it is weighed by how many it may have.
      load.room = workers.perSession.room;
      load.workers &&= Math.max(1, load.sessions + load.room);
    }
    if (this.isDraining || this.isStopping || !this.membership.isSure || !this.membership.isSettled) load.room = 0;
    return load;
  }

  countPlacing(host: string, by: 1 | -1): void {
    (this.links.get(host) ?? this.#home).placing += by;
  }

  /** For a request that needs no room. A new visitor goes where there is room all the same, if there is any. */
  anyHost({ placement: { visitor, replaces } }: Intent): string {
    const withRoom = visitor && (replaces || this.load().room === 0) ? this.#choose(replaces, true) : undefined;
    if (withRoom !== undefined) return withRoom;
    const hasWorker = [...this.context.sessions.workers.all()].some(({ state }) => state === 'ready');
    return (hasWorker && !this.isDraining ? undefined : this.#choose(undefined, false)) ?? this.membership.id;
  }

  place(seed: Seed): void {
    const { policy, workers } = this.context.sessions;
    if (this.queue.has(seed)) this.queue.set(seed, 'waiting');
    else {
      const host = this.queue.size === 0 ? this.#choose(seed.intent.key, true) : undefined;
      if (host !== undefined) {
        seed.tryHost(host);
        return;
      }
      const hasNoWorker = [...workers.all()].length === 0 && this.#choose(undefined, false) === undefined;
      const problem = hasNoWorker ? NO_WORKER : queueRefusal(policy, this.queue.size, seed.intent.placement.cannotWait);
      if (problem) seed.refuse(problem);
      else this.queue.set(seed, 'waiting');
    }
    this.wake();
  }

  wake(): void {
    for (const [seed, state] of this.queue) {
      if (state === 'trying') continue;
      const host = this.#choose(seed.intent.key, true);
      if (host === undefined) break;
      this.queue.set(seed, 'trying');
      seed.tryHost(host);
    }
  }

  tick(): void {
    const { now, sessions } = this.context;
    this.wake();
    for (const [seed, state] of this.queue) {
      if (now() - seed.arrivedAtMs < sessions.policy.queueTimeoutMs) break;
      if (state === 'waiting') seed.refuse(QUEUE_TIMED_OUT);
    }
  }

  /** The host with the fewest sessions for each worker. Seeds with one key go to one host, so that one stop reaches them. */
  #choose(key: string | undefined, needsRoom: boolean): string | undefined {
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
    consider(this.membership.id, this.load(), this.#home.placing);
    for (const [host, link] of this.links) if (link.isLively) consider(host, link.load, link.placing);
    return best;
  }
}
