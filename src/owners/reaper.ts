import { shortHash } from '../sessions/ids.js';
import { deadlineMs, type Event, isLive, lapse, type Session } from '../sessions/lifecycle.js';
import { refusalFor } from '../sessions/refusals.js';
import type { Worker } from '../sessions/worker.js';
import { messageOf } from '../system/log.js';
import type { Context } from './context.js';
import { Deadlines } from './deadlines.js';
import type { Entry } from './entry.js';
import type { Table } from './table.js';

const LOOK_AGAIN_MS = 100;
const AFTER_DISK_FAILURE_MS = 5000;

/** Ends sessions by the clock, by their owner's exit or by hand, and sees that no state outlives its record. */
export class Reaper {
  readonly #context: Context;
  readonly #table: Table;
  readonly #unlock: (entry: Entry) => void;
  readonly #deadlines = new Deadlines<Entry>();
  readonly #unseeded = new Set<Entry>();
  #nextToGiveWay: Iterator<Entry> | undefined;
  #sweep: Iterator<Entry> | undefined;

  constructor(context: Context, table: Table, unlock: (entry: Entry) => void) {
    this.#context = context;
    this.#table = table;
    this.#unlock = unlock;
    table.onChange((entry, before) => this.#changed(entry, before));
  }

  /** Brings one session up to date, so that no answer depends on when `tick` last ran. */
  judge(entry: Entry): void {
    const { policy, workers, now } = this.#context;
    if (entry.session && isLive(entry.session.state) && !workers.get(entry.session.owner)) {
      this.#table.apply(entry, { type: 'lose', cause: 'owner_exited' });
    }
    const { session } = entry;
    if (!session || entry.lock || entry.closingApp) return;
    const nowMs = now();
    if (nowMs >= deadlineMs(session, entry.busy > 0 ? Infinity : entry.activeAtMs, policy)) {
      const event = lapse(session, nowMs, policy);
      if (event.type === 'release') this.#drop(entry, session);
      else this.#table.apply(entry, event);
    }
  }

  /** A worker is gone or the policy has changed: `tick` will look at every session. */
  sweepAll(): void {
    this.#sweep = this.#table.entries();
  }

  /** Does up to `budget` sessions' work, and says whether more is waiting. */
  tick(budget: number): boolean {
    const nowMs = this.#context.now();
    let left = budget;
    while (left > 0) {
      const due = this.#deadlines.first();
      const entry: Entry | undefined = due && due.dueAtMs <= nowMs ? due : this.#sweep?.next().value;
      if (!entry) {
        this.#sweep = undefined;
        return false;
      }
      const before = entry.session;
      try {
        this.judge(entry);
        this.#closeIfExpired(entry);
        this.#schedule(entry, nowMs + LOOK_AGAIN_MS);
      } catch (error) {
        this.#failed(entry, error);
      }
      left -= entry.session === before ? 0.02 : 1;
    }
    return true;
  }

  /** Whether the table can take one more session, if need be in place of an unseeded one. */
  makeRoom(underWay: number): boolean {
    if (this.#table.size + underWay < this.#context.policy.sessionLimit) return true;
    for (let tries = Math.min(this.#unseeded.size + 1, 64); tries > 0; tries--) {
      // A fresh iterator would walk over all the deleted places at the front each time.
      this.#nextToGiveWay ??= this.#unseeded.values();
      const entry: Entry | undefined = this.#nextToGiveWay.next().value;
      if (!entry) this.#nextToGiveWay = undefined;
      else if (entry.session && entry.busy === 0 && !entry.lock && !entry.tunnels) {
        const owner = this.#ownerToClose(entry, entry.session);
        const carried = owner && this.#table.carried(entry);
        this.#table.apply(entry, { type: 'release' });
        if (owner) this.#closeApp(entry, owner, carried, () => {});
        return true;
      }
    }
    return false;
  }

  /** Closes a session on its worker, then fences or forgets it. Calls back with the reason if it cannot. */
  releaseByHand(entry: Entry, fence: boolean, done: (failure?: string) => void): void {
    const { session } = entry;
    if (!session || entry.lock || entry.closingApp) {
      done('a seed or close of it is in progress; try again when that is over');
      return;
    }
    const event: Event = fence ? { type: 'close', owner: session.owner } : { type: 'release' };
    this.#closeThen(
      entry,
      session,
      (failure) => {
        if (failure === undefined) this.#table.apply(entry, event);
      },
      done,
    );
  }

  #drop(entry: Entry, session: Session): void {
    // A close that fails for good has been reported, and keeping the record would not free anything.
    this.#closeThen(
      entry,
      session,
      () => this.#table.apply(entry, { type: 'release' }),
      () => {},
    );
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
    const { slots } = this.#context;
    const carried = this.#table.carried(entry);
    // If the gateway dies now, the file would go on promising state that the worker has freed.
    const slot = slots.mark(entry.hash);
    entry.lock = 'close';
    this.#closeApp(entry, owner, carried, (failure) => {
      let problem = failure;
      try {
        record(failure);
      } catch (error) {
        problem = messageOf(error);
        this.#table.apply(entry, { type: 'expire', cause: 'idle_timeout' });
        this.#failed(entry, error);
      }
      slots.clear(slot);
      this.#unlock(entry);
      done(problem);
    });
  }

  #closeIfExpired(entry: Entry): void {
    const { session } = entry;
    if (session?.state !== 'expired' || entry.closingApp || entry.lock) return;
    const owner = this.#ownerToClose(entry, session);
    if (!owner) return;
    const carried = this.#table.carried(entry);
    entry.closingApp = true;
    this.#closeApp(entry, owner, carried, () => {
      entry.closingApp = false;
      entry.appClosed = true;
      entry.carried = undefined;
      this.#table.rewrite(entry);
    });
  }

  #ownerToClose(entry: Entry, session: Session): Worker | undefined {
    const { closer, workers } = this.#context;
    const nothingToFree = session.state === 'fenced' || entry.appClosed || entry.stream || entry.id === null;
    return closer.available && !nothingToFree ? workers.get(session.owner) : undefined;
  }

  #closeApp(entry: Entry, owner: Worker, carried: string | undefined, done: (failure?: string) => void): void {
    this.#context.closer.close(owner, entry.id ?? '', carried, done);
  }

  #changed(entry: Entry, before: Session | undefined): void {
    const { session } = entry;
    if (before?.state === 'unseeded') this.#unseeded.delete(entry);
    if (session?.state === 'unseeded') this.#unseeded.add(entry);
    // An iterator that stands still keeps every table that the set has outgrown.
    if (this.#table.size * 2 < this.#context.policy.sessionLimit) this.#nextToGiveWay = undefined;
    if (session?.state === 'expired') {
      // The next tick sends the app's close, which must come after the record.
      this.#deadlines.set(entry, 0);
    } else this.#schedule(entry, 0);
    if (entry.tunnels && session?.state === 'expired') {
      for (const tunnel of [...entry.tunnels]) tunnel.onCut(refusalFor('session_expired', session));
    }
  }

  /** Requests do not move a deadline in the heap: it is worked out anew when it comes up. */
  #schedule(entry: Entry, earliestMs: number): void {
    if (!entry.session) {
      this.#deadlines.delete(entry);
      return;
    }
    const idleSinceMs = entry.busy > 0 ? this.#context.now() : entry.activeAtMs;
    const closeIsDue = entry.session.state === 'expired' && entry.lock !== undefined;
    const dueAtMs = closeIsDue ? 0 : deadlineMs(entry.session, idleSinceMs, this.#context.policy);
    this.#deadlines.set(entry, Math.max(dueAtMs, earliestMs));
  }

  #failed(entry: Entry, error: unknown): void {
    this.#context.log.error({ session: shortHash(entry.hash) }, `cannot release a session: ${messageOf(error)}`);
    this.#schedule(entry, this.#context.now() + AFTER_DISK_FAILURE_MS);
  }
}
