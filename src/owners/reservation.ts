import type { Holder, Ticket } from '../routing/tickets.js';
import { hashId, shortHash } from '../sessions/ids.js';
import type { Ending, Intent, Outcome, ReplyPart } from '../sessions/intent.js';
import { isLive, type LossCause } from '../sessions/lifecycle.js';
import { type FailureKind, noWholeReply, type Refusal, refusal, refusalFor } from '../sessions/refusals.js';
import type { Worker } from '../sessions/worker.js';
import { messageOf } from '../system/log.js';
import { admit } from './admit.js';
import type { Entry, Running, Waiter } from './entry.js';
import type { Queued } from './queue.js';
import type { SessionRegistry } from './registry.js';
import { settle } from './settle.js';

const MAX_TRIES = 8;
/** A session with more broken calls than this is lost, since the next could not be remembered. */
const MAX_BROKEN_CALLS = 64;

/** The session is over already, or the request could have changed nothing of it. */
const HARMLESS_REFUSALS: FailureKind[] = ['session_lost', 'session_expired', 'needs_one_worker'];

const INTERRUPTIONS: Partial<Record<Ending, LossCause>> = {
  worker_dropped: 'worker_dropped_call',
  front_killed: 'front_killed',
  gateway_stopped: 'gateway_killed',
  link_broke: 'link_broke',
};

/** What one request holds: a place in a queue, a lock, a reservation, a slot. Every way out gives it all back. */
export class RegistryReservation implements Ticket, Waiter, Running, Queued {
  readonly ledger: SessionRegistry;
  readonly intent: Intent;
  readonly arrivedAtMs: number;
  hash: string | undefined;
  /** The session that it was admitted to, or that its reply started. */
  entry: Entry | undefined = undefined;
  worker: Worker | undefined = undefined;
  sentAtMs = 0;
  /** This request brought the session into being. */
  first = false;
  /** In the queue, for a seed that only one worker can take: whether it can go on. */
  waitsFor: (() => boolean) | undefined = undefined;
  isEndless = false;
  readonly #holder: Holder;
  #waitingOn: Entry | undefined = undefined;
  #locked = false;
  #reserved = false;
  #tunnel = false;
  #slot = -1;
  /** A call that looks like this one has been admitted while this one ran. */
  #hasLookalike = false;
  /** Set once it has been told to stop, or has lost its own session and must not be. */
  #cutWith: Refusal | 'spared' | undefined = undefined;
  #hasWrittenParts = false;
  #hasReply = false;
  #tries = 0;
  #unreachable: { id: string; refusal: Refusal } | undefined = undefined;
  #finished = false;

  constructor(ledger: SessionRegistry, intent: Intent, holder: Holder) {
    this.ledger = ledger;
    this.intent = intent;
    this.#holder = holder;
    this.arrivedAtMs = ledger.context.now();
    this.hash = intent.id === undefined ? undefined : hashId(intent.id);
  }

  admit(): void {
    if (this.#finished) return;
    this.#stopWaiting();
    const admission = this.#guard(
      () => admit(this),
      (problem) => ({ refusal: problem }),
    );
    if (admission && 'refusal' in admission) this.refuse(admission.refusal);
    else if (admission && 'to' in admission && !this.ledger.context.workers.confirm(admission.to.id, true)) {
      // That worker is gone now, so the next admission differs.
      this.#undo();
      this.admit();
    } else if (admission) this.#holder.onAdmission(admission);
    this.ledger.wake();
  }

  refuse(problem: Refusal): void {
    this.#refused(problem);
    this.#holder.onAdmission({ refusal: this.#withWorker(problem) });
  }

  retry(reason: string, wasSent = false): void {
    const { worker } = this;
    if (this.#finished || !worker) return;
    if (wasSent) {
      this.ledger.context.workers.verify(worker.id, () => this.#rerunIfDead(worker, reason));
      return;
    }
    const problem = refusal(
      'unavailable',
      `${worker.name} cannot be reached (${reason}). Nothing was sent; try again.`,
    );
    this.#unreachable = { id: worker.id, refusal: problem };
    this.#undo();
    this.ledger.context.workers.verify(worker.id, () => {
      if (++this.#tries < MAX_TRIES) this.admit();
      else if (!this.#finished) this.refuse(problem);
    });
    this.ledger.wake();
  }

  withdraw(problem?: Refusal): void {
    if (this.#finished) return;
    this.#stopWaiting();
    this.#undo();
    if (problem) this.refuse(problem);
    this.ledger.wake();
  }

  settle(outcome: Outcome, done: (refusal: Refusal | undefined) => void): void {
    const { worker } = this;
    if (!worker) {
      done(refusal('worker_failed', 'The reply came after the gateway had given up on it.'));
      return;
    }
    const { entry } = this;
    if (entry?.lock === 'close' && !this.#locked && !this.#cutWith) {
      // The close may have freed the state under this request. Only its outcome tells.
      entry.waiters ??= new Set();
      entry.waiters.add({ mustWait: ({ lock }) => lock === 'close', admit: () => this.settle(outcome, done) });
      return;
    }
    const problem =
      typeof this.#cutWith === 'object'
        ? this.#cutWith
        : this.#guard(
            () => settle(this, worker, outcome),
            (failure) => failure,
          );
    if (problem) this.#seedFailed();
    if (problem || outcome.turnedAway) this.#refused(problem);
    this.#unlock();
    this.#hasReply = true;
    done(problem && this.#withWorker(problem));
    this.ledger.wake();
  }

  transfer(part: ReplyPart, done: (base64: string | null) => void): void {
    done(
      this.#guard(
        () => ('append' in part ? this.#appendPart(part.append) : this.#readPart(part.readAt)),
        () => null,
      ),
    );
  }

  markEndless(): void {
    const { entry } = this;
    this.isEndless = true;
    if (!entry) return;
    if (entry.session?.state === 'expired') this.cut(refusalFor('session_expired', entry.session));
    this.ledger.stir(entry);
    this.ledger.wake();
  }

  sawCall(call: number): void {
    this.#hasLookalike ||= call === this.intent.call;
  }

  cut(problem: Refusal): void {
    // A seed or close runs on to its reply, so that the record and the worker agree on its outcome.
    if (this.#finished || this.#cutWith || this.sentAtMs !== 0 || this.intent.role === 'close') return;
    this.#cutWith = problem;
    if (this.intent.call !== undefined && isLive(this.entry?.session?.state)) this.#lose('call_refused');
    this.#holder.onCut(this.#withWorker(problem));
  }

  touch(): void {
    const { entry } = this;
    if (!entry) return;
    this.#use(entry);
    if (this.#tunnel) return;
    this.#tunnel = true;
    entry.busy--;
  }

  finish(ending: Ending, done?: () => void): void {
    if (!this.#finished) this.#end(ending);
    done?.();
  }

  #end(ending: Ending): void {
    this.#finished = true;
    this.#stopWaiting();
    this.ledger.queue.delete(this);
    const { entry } = this;
    if (entry && (ending !== 'done' || this.#locked || this.intent.lastsAsStream)) {
      this.#guard(
        () => this.#conclude(entry, ending),
        () => {},
      );
    }
    this.#giveBack();
    this.ledger.wake();
  }

  timeOut(): void {
    this.#lose('lock_timeout');
    this.finish('done');
    this.#holder.onCut(
      refusal('worker_failed', 'The worker did not reply within sessions.lock_timeout. It may have run.'),
    );
  }

  mustWait(entry: Entry): boolean {
    const { role } = this.intent;
    if (entry.lock && (entry.lock === 'close' || role === 'seed' || role === 'close')) return true;
    return this.ledger.context.policy.serialize && entry.hasFiniteRequest && isLive(entry.session?.state);
  }

  waitOn(entry: Entry): void {
    this.#waitingOn = entry;
    entry.waiters ??= new Set();
    entry.waiters.add(this);
    this.ledger.waiting.set(this, this.ledger.context.now());
  }

  /** The refusal to give rather than trying again a worker that has just been out of reach. */
  refusalToTry(worker: Worker): Refusal | undefined {
    return this.#unreachable?.id === worker.id ? this.#unreachable.refusal : undefined;
  }

  /** Takes all that the request needs before it leaves. `reserve` holds a seat that no open session holds yet. */
  take(worker: Worker, entry: Entry | undefined, reserve: boolean): void {
    const { role, key, call } = this.intent;
    const { context, keys, underWay } = this.ledger;
    // First, as it alone can fail.
    if (entry && call !== undefined) this.#slot = context.slots.mark(entry.hash);
    this.worker = worker;
    worker.load.inFlight++;
    if (reserve) this.reserve();
    if (key !== undefined && role !== 'follow') keys.hold(key, worker.id);
    if (entry) this.join(entry);
    if (role !== 'seed' && role !== 'close') return;
    this.sentAtMs = context.now();
    underWay.add(this);
    if (entry) entry.lock = role;
    this.#locked = entry !== undefined;
  }

  reserve(): void {
    if (!this.#reserved && this.worker) this.worker.load.reserved++;
    this.#reserved = true;
  }

  join(entry: Entry): void {
    this.entry = entry;
    entry.busy++;
    entry.requests++;
    const { call } = this.intent;
    if (!entry.running) entry.running = new Set();
    else if (call !== undefined) for (const other of entry.running) other.sawCall(call);
    entry.running.add(this);
    this.#use(entry);
  }

  /** A worker that lives may still be running the request. Of a dead one nothing is left, so a second run counts once. */
  #rerunIfDead(worker: Worker, reason: string): void {
    if (this.#finished || this.worker !== worker) return;
    if (this.ledger.context.workers.get(worker.id)) {
      this.#cutWith ??= 'spared';
      if (this.intent.call !== undefined) this.#lose('worker_dropped_call');
      this.#holder.onAdmission({ refusal: this.#withWorker(noWholeReply(reason)) });
      return;
    }
    this.#undo();
    this.admit();
  }

  #withWorker(problem: Refusal): Refusal {
    const { table, context } = this.ledger;
    const id = this.worker?.id ?? (this.hash === undefined ? undefined : table.peek(this.hash)?.session?.owner);
    if (id === undefined) return problem;
    return { ...problem, worker: { id, name: context.workers.get(id)?.name ?? context.nameOf?.(id) } };
  }

  #stopWaiting(): void {
    const entry = this.#waitingOn;
    if (!entry) return;
    this.#waitingOn = undefined;
    this.ledger.waiting.delete(this);
    if (entry.waiters?.delete(this)) this.ledger.stir(entry);
  }

  /** A client carries on after a refused call, whoever refused it, and the session's state then lacks that call. */
  #refused(problem: Refusal | undefined): void {
    const { call, maybeIds = [], otherId } = this.intent;
    if (call === undefined || (problem && HARMLESS_REFUSALS.includes(problem.kind))) return;
    this.#cutWith ??= 'spared';
    for (const hash of [this.hash, ...[...maybeIds, ...(otherId === undefined ? [] : [otherId])].map(hashId)]) {
      const entry = hash === undefined ? undefined : this.ledger.table.peek(hash);
      if (entry) this.ledger.lose(entry, 'call_refused');
    }
  }

  #appendPart(base64: string): string | null {
    const { entry } = this;
    // Only the first close's reply is saved.
    if (!entry || !this.#locked || entry.session?.state === 'fenced') return null;
    const isFirst = !this.#hasWrittenParts;
    this.#hasWrittenParts = true;
    this.ledger.context.savedBodies.write(entry.hash, Buffer.from(base64, 'base64'), isFirst);
    return '';
  }

  #readPart(at: number): string | null {
    const entry = this.ledger.table.peek(this.hash ?? '');
    return entry?.hasSavedBody ? this.ledger.context.savedBodies.read(entry.hash, at).toString('base64') : null;
  }

  #conclude(entry: Entry, ending: Ending): void {
    const { table } = this.ledger;
    const { call, lastsAsStream, role } = this.intent;
    const interruption = INTERRUPTIONS[ending];
    if (lastsAsStream && entry.stream && this.first) {
      if (ending === 'worker_dropped') this.#lose('worker_dropped_call');
      else if (isLive(entry.session?.state)) table.apply(entry, { type: 'release' });
      return;
    }
    if (lastsAsStream && role === 'end') table.apply(entry, { type: 'end' });
    this.#seedFailed();
    if (ending === 'unseen' && this.first && this.hash === undefined) {
      table.apply(entry, { type: 'expire', cause: 'abandoned_seed' });
    }
    if (call === undefined || ending === 'done') return;
    if (entry.group) {
      if (!this.#hasReply) this.#lose(interruption ?? 'member_left');
      return;
    }
    const broken = entry.brokenCalls ?? [];
    if (interruption) this.#lose(interruption);
    // The resend can overtake the news that the first connection broke.
    else if (this.#hasLookalike || broken.length >= MAX_BROKEN_CALLS) this.#lose('call_resent');
    else if (isLive(entry.session?.state) && !broken.includes(call)) {
      entry.brokenCalls = [...broken, call];
      table.rewrite(entry);
    }
  }

  /** A first seed that still holds the lock has not succeeded. */
  #seedFailed(): void {
    const { entry, worker } = this;
    if (entry && worker && this.#locked && this.first && this.intent.role === 'seed') {
      this.ledger.table.apply(entry, { type: 'seed_failed', owner: worker.id });
    }
  }

  /** Nothing was sent, so an ID acquired for this request alone is free again. */
  #undo(): void {
    const { entry } = this;
    if (entry && this.first && entry.requests === 1) this.#release(entry);
    this.first = false;
    this.#giveBack();
  }

  #release(entry: Entry): void {
    this.#guard(
      () => this.ledger.table.apply(entry, { type: 'release' }),
      () => {},
    );
  }

  #giveBack(): void {
    const { entry, worker, intent, ledger } = this;
    if (!worker) return;
    this.#unlock();
    worker.load.inFlight--;
    if (intent.key !== undefined && intent.role !== 'follow') ledger.keys.drop(intent.key, worker.id);
    if (entry?.group && entry.running?.size === 1 && isLive(entry.session?.state)) this.#release(entry);
    if (this.#slot >= 0) ledger.context.slots.clear(this.#slot);
    this.#slot = -1;
    this.worker = this.entry = undefined;
    if (!entry) return;
    if (!this.#tunnel) entry.busy--;
    if (entry.running?.size === 1) entry.running = undefined;
    else entry.running?.delete(this);
    this.#use(entry, worker);
    ledger.stir(entry);
  }

  #unlock(): void {
    if (this.#reserved && this.worker) this.worker.load.reserved--;
    this.#reserved = false;
    if (this.sentAtMs === 0) return;
    this.sentAtMs = 0;
    this.ledger.underWay.delete(this);
    if (!this.#locked || !this.entry) return;
    this.#locked = false;
    this.entry.lock = undefined;
    if (this.#hasWrittenParts && !this.entry.hasSavedBody) this.ledger.context.savedBodies.remove(this.entry.hash);
    this.ledger.table.dropIfBlank(this.entry);
    this.ledger.stir(this.entry);
  }

  #use(entry: Entry, worker = this.worker): void {
    entry.activeAtMs = this.ledger.context.now();
    const state = entry.session?.state;
    if (worker && (state === 'ended' || state === 'unseeded')) worker.load.lingeringActiveAtMs = entry.activeAtMs;
  }

  #lose(cause: LossCause): void {
    if (this.entry) this.ledger.lose(this.entry, cause);
  }

  /** A failing disk refuses one request; it does not stop the gateway. */
  #guard<Result>(work: () => Result, failed: (problem: Refusal) => Result): Result {
    try {
      return work();
    } catch (error) {
      const session = this.hash === undefined ? undefined : shortHash(this.hash);
      this.ledger.context.log.error({ session }, `cannot record a session: ${messageOf(error)}`);
      // What follows the comma in a system error is a path, which is not for clients.
      const cause = messageOf(error).split(',')[0];
      return failed(refusal('unavailable', `The gateway cannot record this session on disk (${cause}).`));
    }
  }
}
