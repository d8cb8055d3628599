// Requests that cannot be admitted yet. Some wait for a worker with room, first come first served. Others wait for an
// earlier request of their own session. Nobody is woken in the middle of a change: a change only notes its session, and
// `wake` runs when the change is complete.
import { takesSessions } from '../sessions/placement.js';
import { QUEUE_TIMED_OUT, type Refusal, WAITED_TOO_LONG } from '../sessions/refusals.js';
import type { Context } from './context.js';
import type { Entry, Waiter } from './entry.js';

export interface WaitingRequest extends Waiter {
  readonly hash: string | undefined;
  readonly arrivedAtMs: number;
  refuse(problem: Refusal): void;
}

export class WaitingRoom {
  /** Lets rebuilds take the room that has come free, before the seeds in the queue do. */
  beforeSeeds: () => void = () => {};
  /** Oldest first. A request that only one worker can take has its own test of whether it can go on. */
  readonly #forRoom = new Map<WaitingRequest, { hash: string | undefined; until: (() => boolean) | undefined }>();
  readonly #forRoomByHash = new Map<string | undefined, Set<WaitingRequest>>();
  /** Oldest first. */
  readonly #forSession = new Map<WaitingRequest, { entry: Entry; sinceMs: number }>();
  /** Sessions whose waiters may be able to go on. */
  readonly #toRecheck = new Set<Entry>();

  constructor(private readonly context: Context) {}

  /** How many requests wait for room. */
  get queued(): number {
    return this.#forRoom.size;
  }

  get isEmpty(): boolean {
    return this.#forRoom.size + this.#forSession.size === 0;
  }

  waitForRoom(request: WaitingRequest, until: (() => boolean) | undefined): void {
    const { hash } = request;
    this.#forRoom.set(request, { hash, until });
    this.#forRoomByHash.set(hash, (this.#forRoomByHash.get(hash) ?? new Set()).add(request));
  }

  waitForSession(request: WaitingRequest, entry: Entry): void {
    entry.addWaiter(request);
    this.#forSession.set(request, { entry, sinceMs: this.context.now() });
  }

  leave(request: WaitingRequest): void {
    if (this.isEmpty) return;
    const entry = this.#forSession.get(request)?.entry;
    this.#forSession.delete(request);
    if (entry?.waiters?.delete(request)) this.recheck(entry);
    const hash = this.#forRoom.get(request)?.hash;
    if (!this.#forRoom.delete(request)) return;
    const same = this.#forRoomByHash.get(hash);
    same?.delete(request);
    if (same?.size === 0) this.#forRoomByHash.delete(hash);
  }

  /** The next `wake` will look at this session's waiters. */
  recheck(entry: Entry): void {
    if (entry.waiters) this.#toRecheck.add(entry);
  }

  /** Once an ID has an owner or a fence, its other seeds no longer need room, and only wait for the session. */
  sessionChanged(entry: Entry): void {
    for (const seed of this.#forRoomByHash.get(entry.hash) ?? []) {
      this.leave(seed);
      this.waitForSession(seed, entry);
    }
    this.recheck(entry);
  }

  refuseOverdue(): void {
    const { now, policy } = this.context;
    for (const [request, { sinceMs }] of this.#forSession) {
      if (now() - sinceMs < policy.lockTimeoutMs) break;
      request.refuse(WAITED_TOO_LONG);
    }
    for (const request of this.#forRoom.keys()) {
      if (now() - request.arrivedAtMs < policy.queueTimeoutMs) break;
      request.refuse(QUEUE_TIMED_OUT);
    }
  }

  /** Admits every request that can go on. */
  wake(): void {
    while (this.#toRecheck.size > 0 || this.#forRoom.size > 0) {
      for (const entry of this.#toRecheck) this.#wakeWaiters(entry);
      this.#wakeQueue();
      if (this.#toRecheck.size === 0) return;
    }
  }

  #wakeWaiters(entry: Entry): void {
    this.#toRecheck.delete(entry);
    for (const waiter of entry.waiters ?? []) {
      if (waiter.mustWait(entry)) return;
      entry.waiters?.delete(waiter);
      waiter.admit();
    }
    if (entry.waiters?.size === 0) entry.waiters = undefined;
  }

  /** Whether a worker has room, or none can be started and the seeds are to be refused. */
  #hasAnswerForSeeds(): boolean {
    const { workers, policy } = this.context;
    for (const worker of workers.all()) if (takesSessions(worker, policy.maxSessions)) return true;
    return workers.perSession?.problem !== undefined;
  }

  #wakeQueue(): void {
    if (this.#forRoom.size > 0) this.beforeSeeds();
    for (const [request, { until }] of this.#forRoom) {
      if (!until && !this.#hasAnswerForSeeds()) return;
      // A request that only one worker can take does not hold up those behind it.
      if (until?.() !== false) request.admit();
    }
  }
}
