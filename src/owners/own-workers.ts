// What the session registry does where each session has a worker of its own: that worker ends with its session, after
// the app's close, and sessions that are only lingering make way for new ones.
import { isLive, type Session } from '../sessions/lifecycle.js';
import { refusalFor } from '../sessions/refusals.js';
import type { Worker } from '../sessions/worker.js';
import type { Context } from './context.js';
import type { Entry } from './entry.js';
import type { Reaper } from './reaper.js';
import type { Table } from './table.js';

/** How long a worker has for the replies that are on their way out, and for the app's close. */
const LAST_REPLIES_MS = 1000;
const APP_CLOSE_MS = 10_000;
/** A client may be about to return its new cookie, or to close the session that it has just ended. */
const QUIET_BEFORE_GIVING_WAY_MS = 1000;

export class OwnWorkers {
  /** The ended and unseeded sessions, oldest first. */
  readonly #lingering = new Set<Entry>();

  constructor(
    private readonly context: Context,
    private readonly table: Table,
    private readonly reaper: Reaper,
  ) {
    if (context.workers.perSession) table.onChange((entry, before) => this.#changed(entry, before));
  }

  /** Frees up to `count` workers. */
  giveWay(count: number): void {
    const { workers, now } = this.context;
    let left = count;
    for (const entry of this.#lingering) {
      if (left <= 0) return;
      const worker = workers.get(entry.session?.owner ?? '');
      if (!worker || worker.load.sessions.open + worker.load.inFlight + worker.load.reserved > 0) continue;
      if (entry.isRebuilding || now() - entry.activeAtMs < QUIET_BEFORE_GIVING_WAY_MS) continue;
      // A forgotten ID that any request may acquire would start an empty session.
      this.table.apply(entry, entry.session?.firstSight ? { type: 'lose', cause: 'gave_way' } : { type: 'release' });
      if (!worker.load.holdsSession) left--;
    }
  }

  #changed(entry: Entry, before: Session | undefined): void {
    const { workers } = this.context;
    const { session } = entry;
    if (session?.state === 'ended' || session?.state === 'unseeded') this.#lingering.add(entry);
    else this.#lingering.delete(entry);
    const worker = before && isLive(before.state) ? workers.get(before.owner) : undefined;
    if (!before || worker?.use !== 'taken' || (isLive(session?.state) && session?.owner === worker.id)) return;
    // The copy that a move leaves is closed by recovery.
    const isClosing = isLive(session?.state) || this.#close(entry, session ?? before, worker);
    if (!worker.load.holdsSession) workers.perSession?.discard(worker, isClosing ? APP_CLOSE_MS : LAST_REPLIES_MS);
  }

  /** Says whether a close is on its way. */
  #close(entry: Entry, session: Session, worker: Worker): boolean {
    if (entry.lock === 'close') return session.state !== 'fenced';
    // Whatever a running call answered from now on could come from state that the close has freed.
    if (session.state === 'expired') entry.cutRunning(refusalFor('session_expired', session));
    return !worker.isExiting && this.reaper.sendAppClose(entry, session);
  }
}
