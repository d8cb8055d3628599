// Chooses the worker for a request that `decide` has let through. A worker's seats are its open sessions, the seeds
// that are on their way to it and the sessions that the app has yet to free, and `workers.max_sessions` caps them.
import type { Known, ToOwner, ToPlace } from './decide.js';
import { hashId } from './ids.js';
import type { Intent } from './intent.js';
import { isLive } from './lifecycle.js';
import {
  NO_SUCH_KEY,
  NO_SUCH_WORKER,
  NO_WORKER,
  NOT_ITS_WORKER,
  type Refusal,
  refusal,
  refusalFor,
} from './refusals.js';
import type { Load, Worker, WorkerList } from './worker.js';

/** What earlier sessions of an ID have left on the workers (owners/leftovers.ts). */
export interface Leftover {
  /** The IDs of the workers that hold such state. */
  readonly holders: string[];
  /** The ID of the worker on which the latest of those sessions ended, if that is known. */
  readonly lastOwner: string | undefined;
}

export interface PlacementView<Found extends Known = Known> {
  readonly policy: { readonly maxSessions: number };
  readonly workers: WorkerList;
  /** The ID of the worker that got the last pinned request. */
  readonly lastPinned: string;
  find(id: string): Found | undefined;
  leftoverOf?(id: string): Leftover | undefined;
  keyOwner(key: string): string | undefined;
  /** Why this request cannot wait for a worker, if it cannot. */
  queueRefusal(intent: Intent): Refusal | undefined;
}

/** A request that waits with no `until` can go on once any worker has a free seat. With `needsNewWorker`, no present one will do. */
export type Choice =
  { worker: Worker } | { refusal: Refusal } | { until: (() => boolean) | undefined; needsNewWorker?: boolean };

// What a worker's state adds to its cost. Each is more than any count of requests.
const IS_FULL = 1e9;
const HOLDS_OLD_STATE = 1e9;
const IS_NOT_READY = 1e12;
export const MAX_TURNED_AWAY = 3;

export function seats(load: Load): number {
  return load.sessions.open + load.reserved + load.copies + load.hung;
}

/** Whatever the gateway's own count says, the app acts as if it had no room. */
export function turnsSessionsAway(load: Load): boolean {
  return load.turnedAway >= MAX_TURNED_AWAY;
}

export function takesSessions(worker: Worker, maxSessions: number): boolean {
  if (worker.use !== undefined) return worker.state === 'ready' && worker.use === 'unused';
  return worker.state === 'ready' && seats(worker.load) < maxSessions && !turnsSessionsAway(worker.load);
}

export function chooseWorker(view: PlacementView, intent: Intent, decision: ToOwner<Known> | ToPlace): Choice {
  const { workers } = view;
  if (decision.action === 'owner') {
    // `decide` has seen that the owner lives.
    const owner = workers.get(decision.known.session?.owner ?? '') as Worker;
    if (!decision.needsSeat || hasSeat(view, owner)) return { worker: owner };
    return wait(view, intent, () => hasSeat(view, owner) || !workers.get(owner.id));
  }
  const { by, startsSession } = decision;
  if (by === 'key') {
    const worker = keyHolder(view, intent);
    return worker ? { worker } : { refusal: NO_SUCH_KEY };
  }
  if (by === 'browser') {
    const session = view.find(intent.placement.browserCookie ?? '')?.session;
    const worker = session && isLive(session.state) ? workers.get(session.owner) : undefined;
    return worker ? { worker } : { refusal: refusalFor('session_lost', session) };
  }
  if (workers.perSession) return chooseOwnOrShared(view, intent, decision);
  if (by === 'asked') return chooseAsked(view, intent, startsSession);
  const leftover = by === 'load' && startsSession && intent.id !== undefined && view.leftoverOf?.(intent.id);
  if (leftover) return chooseForReturningId(view, intent, leftover);
  let worker: Worker | undefined;
  if (by === 'pinned') worker = pinned(view, intent, startsSession);
  else worker = startsSession ? emptiest(view, intent) : leastBusy(view, intent);
  if (worker) return { worker };
  if (startsSession) {
    return intent.placement.reruns || intent.group || [...workers.all()].length > 0
      ? wait(view, intent)
      : { refusal: NO_WORKER };
  }
  // Sent straight to a master such as gunicorn, the request would wait for the master's next child too.
  const mayWait = () =>
    intent.placement.reruns || [...workers.all()].some(({ state, isSuccessor }) => state === 'starting' && isSuccessor);
  return mayWait()
    ? wait(view, intent, () => !mayWait() || [...workers.all()].some(isRunning))
    : { refusal: NO_WORKER };
}

export function usesSharedWorker({ placement }: Intent, { by, startsSession }: ToPlace): boolean {
  return by === 'pinned' || (!startsSession && placement.startsNone === true);
}

/** Where each session has a worker of its own, that worker gets no request but the session's, whatever a client asks for. */
function chooseOwnOrShared(view: PlacementView, intent: Intent, decision: ToPlace): Choice {
  const { workers } = view;
  const isShared = usesSharedWorker(intent, decision);
  const fits = (worker: Worker) => (isShared ? worker.use === 'shared' && isRunning(worker) : takesSessions(worker, 0));
  if (decision.by === 'asked') {
    const asked = workers.get(intent.placement.worker ?? '');
    return asked && fits(asked) ? { worker: asked } : { refusal: asked ? NOT_ITS_WORKER : NO_SUCH_WORKER };
  }
  const find = () => least(workers, (worker) => (fits(worker) ? Number(worker.state !== 'ready') : Infinity));
  const worker = find();
  const problem = workers.perSession?.problem;
  if (worker) return { worker };
  if (problem)
    return { refusal: refusal('no_capacity', `No worker can be started: ${problem}. Nothing was sent; try again.`) };
  return wait(
    view,
    intent,
    isShared ? () => find() !== undefined || workers.perSession?.problem !== undefined : undefined,
  );
}

/**
 * A worker that holds nothing under the ID, or else the one on which its last session ended, which answers as a lone worker
 * would. Any other holder's state is out of date.
 */
function chooseForReturningId(view: PlacementView, intent: Intent, { holders, lastOwner }: Leftover): Choice {
  const { workers, policy } = view;
  const mayServe = ({ id }: Worker) => !holders.includes(id) || id === lastOwner;
  const cost = ({ id, load }: Worker) => seats(load) + (holders.includes(id) ? HOLDS_OLD_STATE : 0);
  const find = () =>
    least(workers, (worker) =>
      mayServe(worker) && takesSessions(worker, policy.maxSessions) ? cost(worker) : Infinity,
    );
  const worker = find();
  if (worker) return { worker };
  const isAnyDue = [...workers.all()].some(
    (each) => mayServe(each) && each.state !== 'draining' && each.state !== 'stopping',
  );
  return { ...wait(view, intent, () => find() !== undefined), needsNewWorker: !isAnyDue };
}

function chooseAsked(view: PlacementView, intent: Intent, startsSession: boolean): Choice {
  const worker = view.workers.get(intent.placement.worker ?? '');
  if (!worker || !isRunning(worker)) return { refusal: NO_SUCH_WORKER };
  if (!startsSession) return { worker };
  if (worker.state !== 'ready') {
    return { refusal: refusal('no_capacity', `${worker.name} is ${worker.state}, and takes no new sessions.`) };
  }
  if (hasSeat(view, worker)) return { worker };
  return wait(view, intent, () => worker.state !== 'ready' || !view.workers.get(worker.id) || hasSeat(view, worker));
}

function wait(view: PlacementView, intent: Intent, until?: () => boolean): Choice {
  const problem = view.queueRefusal(intent);
  return problem ? { refusal: problem } : { until };
}

function hasSeat({ policy }: PlacementView, { load }: Worker): boolean {
  return seats(load) < policy.maxSessions;
}

function isRunning({ state }: Worker): boolean {
  return state !== 'starting' && state !== 'stopping';
}

function keyHolder(view: PlacementView, { key }: Intent): Worker | undefined {
  return key === undefined ? undefined : view.workers.get(view.keyOwner(key) ?? '');
}

/** The ready worker with the fewest seats taken. Work that shares a key stays together, so that one stop reaches it. */
function emptiest(view: PlacementView, intent: Intent): Worker | undefined {
  const { maxSessions } = view.policy;
  const holder = keyHolder(view, intent);
  if (holder && takesSessions(holder, maxSessions)) return holder;
  return least(view.workers, (worker) => (takesSessions(worker, maxSessions) ? seats(worker.load) : Infinity));
}

/**
 * The worker with the fewest requests in flight. A new visitor goes where there is room, and a worker that is not ready
 * is better than none. Several tabs of one browser may replace its lost session at once, and only the last cookie
 * stays, so the lost session's hash sends them all to one worker.
 */
function leastBusy(view: PlacementView, { placement: { visitor, replaces } }: Intent): Worker | undefined {
  return least(view.workers, (worker) => {
    if (!isRunning(worker)) return Infinity;
    const { inFlight, endlessStreams } = worker.load;
    const cost = replaces ? Number.parseInt(hashId(worker.id + replaces).slice(0, 6), 16) : inFlight - endlessStreams;
    return cost + (visitor && !hasSeat(view, worker) ? IS_FULL : 0) + (worker.state === 'ready' ? 0 : IS_NOT_READY);
  });
}

/** The last pinned worker while it stays in the pool or still runs a pinned request, and otherwise the first by name. */
function pinned(view: PlacementView, intent: Intent, startsSession: boolean): Worker | undefined {
  const stays = ({ state }: Worker) => state === 'ready' || state === 'unhealthy';
  const last = view.workers.get(view.lastPinned);
  if (last && (stays(last) || (last.state === 'draining' && last === keyHolder(view, intent)))) return last;
  const all = [...view.workers.all()].sort((a, b) => a.name.localeCompare(b.name, 'en', { numeric: true }));
  // A worker may be draining because it holds the remains of a lost group, so a new group waits for its replacement.
  return all.find(stays) ?? all.find(({ state }) => state === 'draining' && !startsSession);
}

/** Among workers of equal cost, the one whose turn lies furthest back wins. */
function least(workers: WorkerList, cost: (worker: Worker) => number): Worker | undefined {
  let best: Worker | undefined;
  let bestCost = Infinity;
  for (const worker of workers.all()) {
    const own = cost(worker);
    if (own < bestCost || (best && own === bestCost && worker.load.turn < best.load.turn)) {
      best = worker;
      bestCost = own;
    }
  }
  return best;
}

/** Whether a draining worker can stop without taking anything from anyone. */
export function isDrained(load: Load, nowMs: number, closeRetryWindowMs: number): boolean {
  if (load.sessions.open + load.reserved + load.inFlight - load.endlessStreams > 0) return false;
  const lingering = load.sessions.ended + load.sessions.unseeded;
  return lingering === 0 || nowMs - load.lingeringActiveAtMs >= closeRetryWindowMs;
}
