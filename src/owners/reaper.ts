import { shortHash } from '../sessions/ids.js';
import { deadlineMs, type Event, isLive, lapse, type Session } from '../sessions/lifecycle.js';
import { refusal, refusalFor } from '../sessions/refusals.js';
import type { Worker } from '../sessions/worker.js';
import { messageOf } from '../system/log.js';
import type { Context } from './context.js';
import { Deadlines } from './deadlines.js';
import type { Entry } from './entry.js';
import type { Leftovers } from './leftovers.js';
import type { Recovery } from './recovery.js';
import type { Table } from './table.js';
import type { WaitingRoom } from './waiting-room.js';

const LOOK_AGAIN_MS = 100;
const AFTER_DISK_FAILURE_MS = 5000;
const WARN_AGAIN_MS = 60_000;
const RELEASED = refusal('session_lost', 'This session was released while the request ran. Start a new session.');

/**
 * Ends sessions by the clock, by their owner's exit or by an operator's command. Before a record goes, its worker is
 * sent the app's close, so that no state outlives its record. That close never runs under a call whose reply passes.
 */
export class Reaper {
  readonly #deadlines = new Deadlines<Entry>();
  readonly #unseeded = new Set<Entry>();
  /** Goes through the unseeded sessions, oldest first, to find one that a new session can replace. */
  #nextToGiveWay: Iterator<Entry> | undefined;
  #sweep: Iterator<Entry> | undefined;
  /** Sessions that are being forgotten early, and still count while the app's close runs. */
  #leaving = 0;
  #warnedAtMs = -Infinity;

  constructor(
    private readonly context: Context,
    private readonly table: Table,
    private readonly waiting: WaitingRoom,
    private readonly recovery: Recovery,
    private readonly leftovers: Leftovers,
  ) {
    table.onChange((entry, before) => this.#changed(entry, before));
  }

  /** The session that goes by this name, brought up to date so that no answer depends on when `tick` last ran. */
  lookup(hash: string): Entry | undefined {
    const entry = this.table.find(hash);
    if (!entry) return undefined;
    const before = entry.session;
    this.#applyDueChanges(entry);
    return entry.session === before || entry.session ? entry : undefined;
  }

  #applyDueChanges(entry: Entry): void {
    const { policy, workers, now } = this.context;
    if (entry.transit) return;
    // An ended session has served its client in full, and a seed under way may still be run on another worker.
    const canBeLost = isLive(entry.session?.state) && entry.session?.state !== 'ended' && entry.lock !== 'seed';
    if (entry.session && canBeLost && !workers.get(entry.session.owner)) {
      // Only an open session is rebuilt before a request names it.
      if (!this.recovery.needsRebuild(entry)) this.table.apply(entry, { type: 'lose', cause: 'owner_exited' });
      else if (entry.session.state === 'open') this.recovery.rebuild(entry, false);
    }
    const { session } = entry;
    if (!session || this.#isHeld(entry)) return;
    const nowMs = now();
    if (nowMs >= this.#deadlineMs(entry, session, entry.idleSinceMs)) {
      const event = lapse(session, nowMs, policy);
      if (event.type === 'release') this.#drop(entry, session);
      else this.table.apply(entry, event);
    }
  }

  /** A worker is gone or the policy has changed: `tick` will look at every session. */
  sweepAll(): void {
    this.#sweep = this.table.entries();
  }

  /** Does up to `budget` sessions' work, and says whether more is waiting. */
  tick(budget: number): boolean {
    const nowMs = this.context.now();
    let left = budget - this.#forgetPast(budget / 2);
    while (left > 0) {
      const due = this.#deadlines.first();
      const entry: Entry | undefined = due && due.dueAtMs <= nowMs ? due : this.#sweep?.next().value;
      if (!entry) {
        this.#sweep = undefined;
        return left <= budget / 2;
      }
      const before = entry.session;
      try {
        this.#applyDueChanges(entry);
        this.#closeIfExpired(entry);
        if (this.#archive(entry)) this.#deadlines.delete(entry);
        else this.#schedule(entry, nowMs + LOOK_AGAIN_MS);
      } catch (error) {
        this.#failed(entry, error);
      }
      // A session that needed no change costs little, and counts for a fraction of the budget.
      left -= entry.session === before ? 0.02 : 1;
    }
    return true;
  }

  /** Whether the table can take one more session, if need be in place of an unseeded one. */
  makeRoom(underWay: number): boolean {
    if (this.table.liveCount + underWay < this.context.policy.sessionLimit) return true;
    for (let tries = Math.min(this.#unseeded.size + 1, 64); tries > 0; tries--) {
      // A fresh iterator would walk over all the deleted places at the front each time.
      this.#nextToGiveWay ??= this.#unseeded.values();
      const entry: Entry | undefined = this.#nextToGiveWay.next().value;
      if (!entry) this.#nextToGiveWay = undefined;
      else if (entry.session && !entry.running && !this.#isHeld(entry)) {
        const owner = this.#ownerToClose(entry, entry.session);
        const closeValues = owner && this.table.closeValues(entry);
        this.table.apply(entry, { type: 'release' });
        if (owner) this.context.closer.close(owner, entry.idOnWorker(), closeValues, () => {});
        return true;
      }
    }
    return false;
  }

  /** Frees the ID of a lost or expired session, unless something under way needs its record. Says whether it does. */
  forget(entry: Entry): boolean {
    const { session } = entry;
    if ((session?.state !== 'lost' && session?.state !== 'expired') || this.#isHeld(entry)) return false;
    this.#drop(entry, session);
    return true;
  }

  /** Closes a session on its worker, then fences or forgets it. Calls back with the reason if it cannot. */
  releaseByHand(entry: Entry, fence: boolean, done: (failure?: string) => void): void {
    const { session } = entry;
    if (!session || entry.lock || entry.appClose === 'under way' || entry.isRebuilding || entry.closingCopies > 0) {
      done('a seed, close or rebuild of it is in progress; try again when that is over');
      return;
    }
    const event: Event = fence ? { type: 'close', owner: session.owner, cause: 'released' } : { type: 'release' };
    this.#closeThen(
      entry,
      session,
      (failure) => {
        if (failure !== undefined) return;
        this.table.apply(entry, event);
        entry.cutRunning(RELEASED);
      },
      done,
    );
  }

  /** An ended session whose worker has exited is remembered only for as long as a lost one would be. */
  #deadlineMs({ isHandedIn }: Entry, session: Session, idleSinceMs: number): number {
    const { policy, workers } = this.context;
    const isOwnerless = session.state === 'ended' && !session.firstSight && !isHandedIn && !workers.get(session.owner);
    const lapseAtMs = deadlineMs(session, idleSinceMs, policy);
    return isOwnerless ? Math.min(lapseAtMs, idleSinceMs + policy.closeRetryWindowMs) : lapseAtMs;
  }

  /** Whether something under way needs the record to stay as it is. */
  #isHeld(entry: Entry): boolean {
    return (
      entry.lock !== undefined ||
      entry.appClose === 'under way' ||
      entry.isRebuilding ||
      entry.closingCopies > 0 ||
      (entry.session?.state === 'expired' && entry.hasFiniteRequest)
    );
  }

  /** When a session that is remembered for long can leave memory. Infinity for any other. */
  #archiveAtMs(entry: Entry, session: Session): number {
    const isPast = session.state === 'lost' || session.state === 'expired';
    if (!isPast || !session.firstSight || entry.aliases || this.#ownerToClose(entry, session)) return Infinity;
    return Math.max(session.changedAtMs, entry.activeAtMs) + this.context.policy.closeRetryWindowMs;
  }

  #archive(entry: Entry): boolean {
    const { session } = entry;
    const { policy, now } = this.context;
    if (!session || this.#isHeld(entry) || now() < this.#archiveAtMs(entry, session)) return false;
    return this.table.archive(entry, deadlineMs(session, entry.activeAtMs, policy));
  }

  /** Forgets archived sessions whose time is over, and the oldest past ones beyond their limit. Gives how many of the latter. */
  #forgetPast(limit: number): number {
    const { policy, log, now } = this.context;
    const table = this.table;
    const isOverLimit = () => table.size - table.liveCount - this.#leaving > policy.pastSessionLimit;
    let forgotten = 0;
    try {
      table.forgetDue(limit);
      for (let tries = 0; tries < limit && isOverLimit(); tries++) {
        if (table.forgetOldest() || this.#dropOldest()) forgotten++;
      }
    } catch (error) {
      log.debug({}, `cannot forget a past session yet: ${messageOf(error)}`);
    }
    if (forgotten > 0 && now() - this.#warnedAtMs >= WARN_AGAIN_MS) {
      this.#warnedAtMs = now();
      log.warn(
        {},
        'forgetting the oldest closed, lost and expired sessions early (limits.past_sessions): ' +
          'a late request with such an ID may start an empty session',
      );
    }
    return forgotten;
  }

  #dropOldest(): boolean {
    for (const entry of this.table.nextPage()) {
      if (!entry.session || isLive(entry.session.state) || this.#isHeld(entry)) continue;
      let isClosing = false;
      this.#drop(entry, entry.session, () => isClosing && this.#leaving--);
      isClosing = entry.lock !== undefined;
      if (isClosing) this.#leaving++;
      return true;
    }
    return false;
  }

  #drop(entry: Entry, session: Session, done = () => {}): void {
    // A close that fails for good has been reported, and keeping the record would not free anything.
    this.#closeThen(entry, session, () => this.table.apply(entry, { type: 'release' }), done);
  }

  /** Sends the app's close under the lock, where there is state to free, and records the result. */
  #closeThen(
    entry: Entry,
    session: Session,
    record: (failure?: string) => void,
    done: (failure?: string) => void,
  ): void {
    const owner = this.#ownerToClose(entry, session);
    if (!owner) {
      record();
      done();
      return;
    }
    const { slots } = this.context;
    const closeValues = this.table.closeValues(entry);
    this.recovery.onClosing(entry);
    // If the gateway dies now, the file would go on promising state that the worker has freed.
    const slot = slots.mark(entry.hash);
    entry.lock = 'close';
    // Whatever they would answer from now on could come from state that the close has freed.
    entry.cutRunning(RELEASED);
    this.context.closer.close(owner, entry.idOnWorker(), closeValues, (failure) => {
      let problem = failure;
      if (failure === undefined) this.leftovers.onFreed(entry.hash, owner.id);
      try {
        record(failure);
      } catch (error) {
        problem = messageOf(error);
        this.table.apply(entry, { type: 'expire', cause: 'idle_timeout' });
        this.#failed(entry, error);
      }
      slots.clear(slot);
      entry.lock = undefined;
      this.waiting.recheck(entry);
      this.waiting.wake();
      done(problem);
    });
  }

  #closeIfExpired(entry: Entry): void {
    const { session } = entry;
    if (session?.state === 'expired' && !this.#isHeld(entry)) this.sendAppClose(entry, session);
  }

  /** Frees what the worker still holds of a session that is over. Says whether there was anything to send. */
  sendAppClose(entry: Entry, session: Session): boolean {
    const owner = this.#ownerToClose(entry, session);
    if (!owner) return false;
    const closeValues = this.table.closeValues(entry);
    entry.appClose = 'under way';
    this.context.closer.close(owner, entry.idOnWorker(), closeValues, (failure) => {
      if (failure === undefined) this.leftovers.onFreed(entry.hash, owner.id);
      entry.appClose = 'done';
      entry.closeValues = undefined;
      this.table.rewrite(entry);
    });
    return true;
  }

  #ownerToClose(entry: Entry, session: Session): Worker | undefined {
    const { closer, workers } = this.context;
    const nothingToFree =
      session.state === 'fenced' || entry.appClose === 'done' || entry.lasts === 'stream' || entry.id === null;
    return closer.available && !nothingToFree ? workers.get(session.owner) : undefined;
  }

  #changed(entry: Entry, before: Session | undefined): void {
    const { session } = entry;
    if (before?.state === 'unseeded') this.#unseeded.delete(entry);
    if (session?.state === 'unseeded') this.#unseeded.add(entry);
    // In V8, an unused iterator keeps alive all the storage that its set has outgrown.
    if (this.table.liveCount * 2 < this.context.policy.sessionLimit) this.#nextToGiveWay = undefined;
    if (session?.state === 'expired') {
      // The next tick sends the app's close, which must come after the record.
      this.#deadlines.set(entry, 0);
    } else this.#schedule(entry, 0);
    if (entry.running && session?.state === 'expired') {
      entry.cutRunning(refusalFor('session_expired', session), ({ kind }) => kind !== 'finite');
    }
  }

  /** Requests do not move a deadline in the heap: it is worked out anew when it comes up. */
  #schedule(entry: Entry, earliestMs: number): void {
    if (!entry.session) {
      this.#deadlines.delete(entry);
      return;
    }
    const idleSinceMs = Math.min(entry.idleSinceMs, this.context.now());
    const closeIsDue = entry.session.state === 'expired' && this.#isHeld(entry);
    const lapseAtMs = this.#deadlineMs(entry, entry.session, idleSinceMs);
    const dueAtMs = closeIsDue ? 0 : Math.min(lapseAtMs, this.#archiveAtMs(entry, entry.session));
    this.#deadlines.set(entry, Math.max(dueAtMs, earliestMs));
  }

  #failed(entry: Entry, error: unknown): void {
    this.context.log.error({ session: shortHash(entry.hash) }, `cannot release a session: ${messageOf(error)}`);
    this.#schedule(entry, this.context.now() + AFTER_DISK_FAILURE_MS);
  }
}
