// What a request holds from its admission until its end, and what that end means for its session.
//
// Interrupted calls. A worker does not stop a call when the connection breaks, and some clients, such as NeMo Gym's,
// then send it again or carry on without it. Either way the session's state could count the call twice or not at all.
// Where the rules ask for it, a call that changes state therefore has a signature, and is a *tracked* call:
//
// - while it runs, its session is marked in the file `in-flight`, so that the next gateway loses the session if this
//   one is killed;
// - if the worker, a front or a link drops it, nobody knows whether it ran, so the session is lost;
// - if its client leaves, it has most likely run. The session remembers the signature, and is lost only if a call with
//   the same signature follows (see `decide`).
//
// With recovery on, the call's follower hears of an interruption first, and may take the call over instead.
import { isWithWorker } from '../sessions/call-states.js';
import type { Ending, Forwarding, Intent, SeedRefusal } from '../sessions/intent.js';
import { isLive, type LossCause } from '../sessions/lifecycle.js';
import { type Refusal, refusal, refusalFor, SEND_AGAIN } from '../sessions/refusals.js';
import type { Worker } from '../sessions/worker.js';
import { Call } from './call.js';
import { diskRefusal } from './context.js';
import type { Entry, Running } from './entry.js';
import type { RegistryParts } from './parts.js';
import { type CallFollower, NOT_FOLLOWED, type WorkerFailure } from './recovery.js';

/** A session with more broken calls than this is lost, since the next could not be remembered. */
const MAX_BROKEN_CALLS = 64;

/** A stop that cuts a call short leaves the same doubt as a kill, so both have one cause. */
const INTERRUPTIONS: Partial<Record<Ending, LossCause>> = {
  worker_dropped: 'worker_dropped_call',
  front_killed: 'front_killed',
  gateway_stopped: 'gateway_killed',
  link_broke: 'link_broke',
};

const NO_REPLY_IN_TIME = refusal(
  'worker_failed',
  'The worker did not reply within sessions.lock_timeout. It may have run.',
);

export interface CutListener {
  onCut(problem: Refusal, worker: Worker): void;
}

export class RunningRequest implements Running {
  readonly call: Call;
  follower: CallFollower = NOT_FOLLOWED;
  /** The session that the request was admitted to, or that its reply started. */
  entry: Entry | undefined = undefined;
  /** This request brought its session into being, in this sending or in an earlier one. */
  isFirst = false;
  kind: Running['kind'] = 'finite';
  hasLookalike = false;
  /** Its front has asked to send it again after it had left. That front may then withdraw it, but it may still have run. */
  wasSent = false;
  /** What its front was told when the request was cut or recalled. */
  cutWith: Refusal | undefined = undefined;
  /** The request is being refused or is ending, so the loss of its session need not cut it as well. */
  needsNoCut = false;
  /** Set while a seed or close holds its session's lock. `hasWrittenParts` is about the reply that a close saves. */
  lock: { readonly entry: Entry; hasWrittenParts: boolean } | undefined = undefined;
  /** Whether its reply began as a success, and how its worker has turned it away all the same. They matter for a seed. */
  isAccepted = false;
  seedRefusal: SeedRefusal | undefined = undefined;
  #hasSeat = false;
  #isHung = false;
  #isSessionlessStream = false;

  /** Takes all that the request needs before it leaves. It throws, and takes nothing, if the disk fails. */
  constructor(
    private readonly parts: RegistryParts,
    readonly intent: Intent,
    readonly worker: Worker,
    entry: Entry | undefined,
    private readonly listener: CutListener,
  ) {
    const { role, key, signature } = intent;
    this.call = new Call(parts.context.slots);
    if (entry && signature !== undefined) this.call.gatherMark(entry.hash);
    this.call.step('send');
    worker.load.inFlight++;
    if (key !== undefined && role !== 'follow') parts.assignments.holdKey(key, worker.id);
    if (entry) this.join(entry);
    if (role !== 'seed' && role !== 'close') return;
    parts.underWay.set(this, parts.context.now());
    if (entry) entry.lock = role;
    this.lock = entry && { entry, hasWrittenParts: false };
  }

  /** It has ended or been taken back, and holds nothing any more. */
  get hasLeftWorker(): boolean {
    return !isWithWorker(this.call.state);
  }

  get isStopping(): boolean {
    return this.cutWith !== undefined || this.needsNoCut;
  }

  /** Has recovery follow the call, and gives what the front needs to send it. `isNewSession`: its session began just now. */
  forwarding(isNewSession: boolean): Forwarding {
    const { worker, intent, entry } = this;
    this.follower = this.parts.recovery.follow(this, isNewSession);
    const { address, orders } = this.follower;
    const to = address ? { id: worker.id, name: worker.name, address } : worker;
    const takesWorker = (worker.use === 'taken' && !entry) || undefined;
    return {
      to,
      takesWorker,
      takesParts: intent.role === 'close' || undefined,
      recovered: entry?.recovered,
      recovery: orders,
    };
  }

  /** Holds a seat on the worker until the reply, for a session that does not count as open yet. */
  takeSeat(): void {
    if (!this.#hasSeat) this.worker.load.reserved++;
    this.#hasSeat = true;
  }

  join(entry: Entry): void {
    const { signature } = this.intent;
    this.entry = entry;
    this.#countAsSessionless(false);
    entry.requests++;
    if (!entry.running) entry.running = new Set();
    else if (signature !== undefined)
      for (const other of entry.running) other.hasLookalike ||= other.intent.signature === signature;
    entry.running.add(this);
    this.#markActive(entry);
  }

  markEndless(): void {
    const { entry } = this;
    if (this.kind === 'finite') this.kind = 'stream';
    this.follower.onEndless();
    if (entry?.session?.state === 'expired') this.cut(refusalFor('session_expired', entry.session));
    if (entry) this.parts.waiting.recheck(entry);
    // A stream that has not named a session by now may never do so, and must not keep a seat or run into `lock_timeout`.
    else this.#unlock();
    this.#countAsSessionless(!entry && this.intent.endless === true);
  }

  /** Only a WebSocket's front sends this, and at once. An open WebSocket does not keep its session from idling. Only its client's messages do. */
  touch(): void {
    if (!this.entry) return;
    this.#markActive(this.entry);
    this.kind = 'websocket';
  }

  markHung(): void {
    this.needsNoCut = true;
    this.#countAsHung(true);
    this.loseSession('call_hung');
  }

  cut(problem: Refusal): void {
    const { role, signature } = this.intent;
    // A seed or close runs on to its reply, so that the record and the worker agree on its outcome.
    if (this.isStopping || this.hasLeftWorker || role === 'close' || this.parts.underWay.has(this)) return;
    this.cutWith = problem;
    if (signature !== undefined && isLive(this.entry?.session?.state)) this.loseSession('call_refused');
    this.listener.onCut(problem, this.worker);
  }

  recall(): void {
    // A call whose whole reply is recorded needs nothing more of its worker.
    if (this.isStopping || this.hasLeftWorker || this.call.state === 'answered') return;
    this.cutWith = SEND_AGAIN;
    this.listener.onCut(SEND_AGAIN, this.worker);
  }

  /** Says whether the request can be sent again after a rebuild. If so, it gives back all that it holds. */
  leaveForRebuild(failure: WorkerFailure): boolean {
    const isTakenOver = this.follower.onWorkerFailed(failure);
    if (isTakenOver) this.#giveBack('take_back', true);
    return isTakenOver;
  }

  /** The request was taken back to be sent again, and has ended before that. */
  abandon(ending: Ending): void {
    if (this.call.state !== 'admitted') return;
    this.#guardingDisk(() => this.follower.onEnded(ending));
    this.call.step('break_off');
  }

  timeOut(): void {
    this.loseSession('lock_timeout');
    this.end('done');
    this.listener.onCut(NO_REPLY_IN_TIME, this.worker);
  }

  loseSession(cause: LossCause): void {
    if (this.entry) this.parts.table.lose(this.entry, cause);
  }

  /** The reply has been judged, so the lock and the seat are free. `isWithheld` says that the client will not see it. */
  replied(isWithheld: boolean): void {
    if (isWithheld) this.#failSeed();
    if (!this.intent.lastsAsStream) this.#noteSeed();
    this.#unlock();
  }

  end(ending: Ending): void {
    const { entry, intent } = this;
    let isTakenOver = false;
    this.needsNoCut = true;
    // A worker may turn a WebSocket away after it has accepted the handshake.
    if (intent.lastsAsStream) this.#noteSeed();
    this.#guardingDisk(() => {
      isTakenOver = this.follower.onEnded(ending);
      if (isTakenOver || !entry) return;
      // The front could not send the request again, so its client has been refused.
      if (this.cutWith?.sendAgain && intent.signature !== undefined) this.loseSession('worker_dropped_call');
      if (ending !== 'done' || this.lock || intent.lastsAsStream) this.#recordEnding(entry, ending);
    });
    this.#giveBack(ending === 'done' && this.call.state !== 'sent' ? 'deliver' : 'break_off', isTakenOver);
  }

  /** Nothing was sent, so an ID that was acquired for this request alone is free again. */
  undo(): void {
    if (this.entry && this.isFirst && this.entry.requests === 1) {
      this.parts.leftovers.onNeverSent(this.entry);
      this.#release(this.entry);
    }
    this.#giveBack('take_back', this.follower.onUnsent());
  }

  #recordEnding(entry: Entry, ending: Ending): void {
    const { table } = this.parts;
    const { id, signature, lastsAsStream, role } = this.intent;
    // A WebSocket that ends with its worker's process looks like one that was closed.
    if (lastsAsStream && (this.isFirst || role === 'end') && ending === 'done' && this.worker.isExiting)
      this.loseSession('owner_exited');
    if (lastsAsStream && entry.lasts === 'stream' && this.isFirst) {
      const cause = ending === 'worker_dropped' || entry.isNameless ? INTERRUPTIONS[ending] : undefined;
      if (cause) this.loseSession(cause);
      else if (isLive(entry.session?.state)) table.apply(entry, { type: 'release' });
      return;
    }
    if (lastsAsStream && role === 'end') {
      if (ending === 'worker_dropped') this.loseSession('worker_dropped_call');
      else table.apply(entry, { type: 'end' });
    }
    this.#failSeed();
    if (ending === 'unseen' && this.isFirst && id === undefined) {
      table.apply(entry, { type: 'expire', cause: 'abandoned_seed' });
    }
    if (signature === undefined || ending === 'done') return;
    const interruption = INTERRUPTIONS[ending];
    const broken = entry.brokenCalls ?? [];
    if (entry.lasts === 'group') {
      if (this.call.state === 'sent') this.loseSession(interruption ?? 'member_left');
    } else if (interruption) this.loseSession(interruption);
    // The client's resend can arrive before the gateway learns that the first connection broke.
    else if (this.hasLookalike || broken.length >= MAX_BROKEN_CALLS) this.loseSession('call_resent');
    else if (isLive(entry.session?.state) && !broken.includes(signature)) {
      entry.brokenCalls = [...broken, signature];
      table.rewrite(entry);
    }
  }

  #noteSeed(): void {
    if (this.intent.role === 'seed' && (this.isAccepted || this.seedRefusal))
      this.parts.assignments.noteSeed(this.worker, this.seedRefusal);
  }

  /** A first seed that still holds the lock has not succeeded. */
  #failSeed(): void {
    if (!this.lock || !this.isFirst || this.intent.role !== 'seed') return;
    this.parts.table.apply(this.lock.entry, { type: 'seed_failed', owner: this.worker.id });
  }

  #release(entry: Entry): void {
    this.#guardingDisk(() => this.parts.table.apply(entry, { type: 'release' }));
  }

  /** The request must give back what it holds even if the disk fails, so the failure is only logged. */
  #guardingDisk(record: () => unknown): void {
    try {
      record();
    } catch (error) {
      diskRefusal(this.parts.context, this.entry?.hash, error);
    }
  }

  /** With `isTakenOver`, the follower keeps the call's mark until the call has been sent again. */
  #giveBack(event: 'take_back' | 'deliver' | 'break_off', isTakenOver: boolean): void {
    const { entry, worker, intent, call } = this;
    const { assignments, waiting } = this.parts;
    this.#unlock();
    call.step(event);
    worker.load.inFlight--;
    this.#countAsHung(false);
    this.#countAsSessionless(false);
    if (intent.key !== undefined && intent.role !== 'follow') assignments.dropKey(intent.key, worker.id);
    if (!entry) return;
    if (entry.lasts === 'group' && entry.running?.size === 1 && isLive(entry.session?.state)) this.#release(entry);
    if (!isTakenOver) call.clearMark();
    if (entry.running?.size === 1) entry.running = undefined;
    else entry.running?.delete(this);
    this.#markActive(entry);
    waiting.recheck(entry);
  }

  #unlock(): void {
    const { context, table, waiting, underWay } = this.parts;
    const { lock } = this;
    if (this.#hasSeat) this.worker.load.reserved--;
    this.#hasSeat = false;
    if (underWay.size > 0) underWay.delete(this);
    if (!lock) return;
    this.lock = lock.entry.lock = undefined;
    if (lock.hasWrittenParts && !lock.entry.hasSavedBody) context.savedBodies.remove(lock.entry.hash);
    table.dropIfBlank(lock.entry);
    waiting.recheck(lock.entry);
  }

  #countAsHung(counts: boolean): void {
    const { load } = this.worker;
    const change = Number(counts) - Number(this.#isHung);
    load.hung += change;
    load.stranded += change;
    load.endlessStreams += change;
    this.#isHung = counts;
  }

  #countAsSessionless(counts: boolean): void {
    if (counts !== this.#isSessionlessStream) this.worker.load.endlessStreams += counts ? 1 : -1;
    this.#isSessionlessStream = counts;
  }

  #markActive(entry: Entry): void {
    const state = entry.session?.state;
    entry.activeAtMs = this.parts.context.now();
    if (state === 'ended' || state === 'unseeded') this.worker.load.lingeringActiveAtMs = entry.activeAtMs;
  }
}
