import type { Desk, Holder, Ticket } from '../routing/tickets.js';
import type { Intent } from '../sessions/intent.js';
import { isLive, type LossCause, type Session } from '../sessions/lifecycle.js';
import { takesSessions } from '../sessions/placement.js';
import { QUEUE_TIMED_OUT, refusalFor, WAITED_TOO_LONG } from '../sessions/refusals.js';
import type { Context } from './context.js';
import type { Entry } from './entry.js';
import { Keys } from './keys.js';
import { Queue } from './queue.js';
import { Reaper } from './reaper.js';
import { RegistryReservation } from './reservation.js';
import { Table } from './table.js';

const SESSIONS_PER_TICK = 100;

/** The one keeper of a gateway's sessions. It has no timer of its own: its owner calls `tick`. */
export class SessionRegistry implements Desk {
  readonly context: Context;
  readonly table: Table;
  readonly reaper: Reaper;
  readonly keys = new Keys();
  readonly queue = new Queue<RegistryReservation>();
  /** Seeds and closes that a worker has yet to answer, oldest first. */
  readonly underWay = new Set<RegistryReservation>();
  /** Requests that wait for others of their session, oldest first, each with the time when it began to. */
  readonly waiting = new Map<RegistryReservation, number>();
  /** The worker that got the last pinned request. */
  pinnedTo = '';
  /** Sessions whose waiters may be able to go on. */
  readonly #stirred = new Set<Entry>();
  #waking = false;
  #wakeAgain = false;

  constructor(context: Context) {
    this.context = context;
    this.table = new Table(context);
    this.reaper = new Reaper(context, this.table, (entry) => {
      entry.lock = undefined;
      this.stir(entry);
      this.wake();
    });
    this.table.onChange((entry, before) => this.#changed(entry, before));
  }

  /** Takes over what an earlier gateway left. The workers that outlived it must be known by now. */
  adopt(): void {
    const { table } = this;
    const { slots } = this.context;
    table.load();
    for (const hash of slots.leftOver()) {
      const entry = table.peek(hash);
      if (entry) table.apply(entry, { type: 'lose', cause: 'gateway_killed' });
    }
    slots.forgetLeftOver();
    for (const entry of table.entries()) {
      if (entry.stream && isLive(entry.session?.state)) table.apply(entry, { type: 'release' });
    }
    this.reaper.sweepAll();
  }

  ticket(intent: Intent, holder: Holder): Ticket {
    return new RegistryReservation(this, intent, holder);
  }

  /** The session that goes by this name right now. */
  lookup(hash: string): Entry | undefined {
    const entry = this.table.find(hash);
    if (!entry) return undefined;
    const before = entry.session;
    this.reaper.judge(entry);
    return entry.session === before || entry.session ? entry : undefined;
  }

  /** The session's state cannot be trusted from now on, and so neither can the replies of its running calls. */
  lose(entry: Entry, cause: LossCause): void {
    const { session } = entry;
    this.table.apply(entry, { type: 'lose', cause });
    // An expired session stays expired, but it still has the calls that were running when it did.
    if (session?.state === 'expired')
      entry.cutRunning(refusalFor('session_lost', { ...session, state: 'lost', cause }));
  }

  /** Call it several times a second, and again at once while it returns true. */
  tick(): boolean {
    const { now, policy } = this.context;
    const nowMs = now();
    for (const ticket of this.underWay) {
      if (nowMs - ticket.sentAtMs < policy.lockTimeoutMs) break;
      ticket.timeOut();
    }
    for (const [ticket, sinceMs] of this.waiting) {
      if (nowMs - sinceMs < policy.lockTimeoutMs) break;
      ticket.withdraw(WAITED_TOO_LONG);
    }
    for (const seed of this.queue) {
      if (nowMs - seed.arrivedAtMs < policy.queueTimeoutMs) break;
      this.queue.delete(seed);
      seed.refuse(QUEUE_TIMED_OUT);
    }
    this.table.flush(SESSIONS_PER_TICK);
    const more = this.reaper.tick(SESSIONS_PER_TICK);
    this.wake();
    return more;
  }

  stir(entry: Entry): void {
    if (entry.waiters) this.#stirred.add(entry);
  }

  /** Lets on whoever can go on. A loop, since a woken request may finish at once and wake the next. */
  wake(): void {
    if (this.#stirred.size === 0 && this.queue.size === 0) return;
    this.#wakeAgain = true;
    if (this.#waking) return;
    this.#waking = true;
    try {
      while (this.#wakeAgain) {
        this.#wakeAgain = false;
        for (const entry of this.#stirred) this.#wakeWaiters(entry);
        this.#wakeQueue();
      }
    } finally {
      this.#waking = false;
    }
  }

  hasRoom(): boolean {
    for (const worker of this.context.workers.all()) {
      if (takesSessions(worker, this.context.policy.maxSessions)) return true;
    }
    return false;
  }

  #wakeWaiters(entry: Entry): void {
    this.#stirred.delete(entry);
    for (const waiter of entry.waiters ?? []) {
      if (waiter.mustWait(entry)) return;
      entry.waiters?.delete(waiter);
      waiter.admit();
    }
    if (entry.waiters?.size === 0) entry.waiters = undefined;
  }

  #wakeQueue(): void {
    for (const seed of this.queue) {
      // A seed that only one worker can take does not hold up those behind it.
      if (seed.waitsFor ? !seed.waitsFor() : !this.hasRoom()) {
        if (seed.waitsFor) continue;
        return;
      }
      this.queue.delete(seed);
      seed.admit();
    }
  }

  #changed(entry: Entry, before: Session | undefined): void {
    const { key, session } = entry;
    if (key !== undefined && isLive(before?.state) !== isLive(session?.state)) {
      if (session && isLive(session.state)) this.keys.hold(key, session.owner);
      else if (before) this.keys.drop(key, before.owner);
    }
    if (before?.state === 'open' && session?.cause === 'worker_dropped_call') {
      this.context.workers.get(session.owner)?.load.countDropped(this.context.now());
    }
    // A repeated seed that is under way may open it again, so its seat is not free yet.
    if (entry.lock === 'seed' && before?.state === 'open' && session?.state === 'ended') {
      for (const ticket of this.underWay) if (ticket.entry === entry) ticket.reserve();
    }
    // Once an ID has an owner or a fence, its other seeds in the queue need no room.
    if (this.queue.size > 0) {
      for (const seed of [...this.queue.seedsOf(entry.hash)]) {
        this.queue.delete(seed);
        seed.waitOn(entry);
      }
    }
    // A worker's exit ends its connections anyway, and what it wrote before that is good.
    if (entry.running && session?.state === 'lost' && session.cause !== 'owner_exited') {
      entry.cutRunning(refusalFor('session_lost', session));
    }
    this.stir(entry);
  }
}
