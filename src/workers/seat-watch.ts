// The gateway counts a worker's seats, and so does the app. This file acts where the app has less room than that count
// says: it has not freed sessions that are over, or it turns new ones away. Such a worker is replaced if the gateway
// started it, and `status` says what is wrong in any case.
import { MAX_TURNED_AWAY, turnsSessionsAway } from '../sessions/placement.js';
import { plural } from '../system/text.js';
import type { PoolContext } from './context.js';
import type { PoolWorker } from './pool-worker.js';

/** Where `workers.max_sessions` does not say how many sessions a worker can hold. */
const MAX_STRANDED = 64;
const MAX_STRANDED_SHARE = 1 / 4;
const TRY_AGAIN_MS = 10_000;

export class SeatWatch {
  /** When each worker was found to turn sessions away, and how many it held then. */
  readonly #pauses = new WeakMap<PoolWorker, { sinceMs: number; open: number }>();

  constructor(private readonly context: PoolContext) {}

  check(worker: PoolWorker, nowMs: number): void {
    if (worker.state !== 'ready') return;
    const { log, policy, onRestart } = this.context;
    const { load } = worker;
    const limit = Math.min(MAX_STRANDED, Math.ceil(policy().maxSessions * MAX_STRANDED_SHARE));
    let notice: string | undefined;
    let isSpent = false;
    if (load.stranded >= limit || load.hung > 0) {
      notice =
        load.hung > 0
          ? `has not answered the last call of ${plural(load.hung, 'session')}, each of which keeps its seat`
          : "holds copies of sessions that the app's close has not freed, each of which keeps its seat";
      isSpent = load.stranded >= limit;
    } else if (turnsSessionsAway(load)) {
      notice = 'keeps turning new sessions away, and gets none for now';
      this.#offerAnotherInTime(worker, nowMs);
      // A worker that holds sessions may simply be full.
      isSpent = load.sessions.open === 0 && turnsSessionsAway(load);
    } else this.#pauses.delete(worker);
    const isReplaced = isSpent && worker.drainAndStop !== undefined;
    if (notice && isReplaced) notice += ', so it is replaced';
    if (notice && notice !== worker.notice) log.warn({ worker: worker.name }, notice);
    worker.notice = notice;
    if (!isReplaced) return;
    onRestart('unhealthy');
    worker.drainAndStop?.(Infinity);
  }

  /** One more refusal pauses the worker again. */
  #offerAnotherInTime(worker: PoolWorker, nowMs: number): void {
    const { load } = worker;
    const pause = this.#pauses.get(worker) ?? { sinceMs: nowMs, open: load.sessions.open };
    this.#pauses.set(worker, pause);
    if (load.sessions.open >= pause.open && nowMs - pause.sinceMs < TRY_AGAIN_MS) return;
    this.#pauses.delete(worker);
    load.turnedAway = MAX_TURNED_AWAY - 1;
  }
}
