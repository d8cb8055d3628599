import type { Load, Worker } from './worker.js';

export function seats(load: Load): number {
  return load.sessions.open + load.reserved;
}

export function takesSessions(worker: Worker, maxSessions: number): boolean {
  return worker.state === 'ready' && seats(worker.load) < maxSessions;
}

/** For a new session: the ready worker with the fewest open sessions, counting seeds under way. */
export function placeSession(workers: Iterable<Worker>, maxSessions: number): Worker | undefined {
  return least(workers, (worker) => (takesSessions(worker, maxSessions) ? seats(worker.load) : Infinity));
}

const LAST_RESORT = 1e9;

/** For a request without a session: the fewest in flight. A worker that is not ready beats having none. */
export function placeRequest(workers: Iterable<Worker>): Worker | undefined {
  return least(workers, ({ state, load }) => {
    if (state === 'ready') return load.inFlight;
    return state === 'starting' || state === 'stopping' ? Infinity : LAST_RESORT + load.inFlight;
  });
}

/**
 * For requests that must all reach one worker: the one that has had them, for as long as it stays in the pool or still
 * runs one of them, and otherwise the first by name.
 */
export function placePinned(
  workers: Iterable<Worker>,
  last: Worker | undefined,
  isRunning: boolean,
): Worker | undefined {
  const stays = ({ state }: Worker) => state === 'ready' || state === 'unhealthy';
  if (last && (stays(last) || (isRunning && last.state === 'draining'))) return last;
  const all = [...workers].sort((a, b) => a.name.localeCompare(b.name, 'en', { numeric: true }));
  return all.find(stays) ?? all.find(({ state }) => state === 'draining');
}

function least(workers: Iterable<Worker>, cost: (worker: Worker) => number): Worker | undefined {
  let best: Worker | undefined;
  let bestCost = Infinity;
  let lastTurn = 0;
  for (const worker of workers) {
    lastTurn = Math.max(lastTurn, worker.load.turn);
    const own = cost(worker);
    if (own < bestCost || (best && own === bestCost && worker.load.turn < best.load.turn)) {
      best = worker;
      bestCost = own;
    }
  }
  if (best) best.load.turn = lastTurn + 1;
  return best;
}

/** Whether a draining worker can stop without taking anything from anyone. */
export function isDrained(load: Load, nowMs: number, closeRetryWindowMs: number): boolean {
  if (seats(load) + load.inFlight > 0) return false;
  const lingering = load.sessions.ended + load.sessions.unseeded;
  return lingering === 0 || nowMs - load.lingeringActiveAtMs >= closeRetryWindowMs;
}
