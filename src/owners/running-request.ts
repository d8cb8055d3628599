// What a request holds from its admission until its end, and what that end means for its session.
//
// Interrupted calls. A worker does not stop a call when the connection breaks, and some clients, such as NeMo Gym's,
// then send it again or carry on without it. Either way the session's state could count the call twice or not at all.
// Where the rules ask for it, a call that changes state therefore has a signature (`intent.call`), and:
//
// - while it runs, its session is marked in the file `in-flight`, so that the next gateway loses the session if this
//   one is killed;
// - if the worker, a front or a link drops it, nobody knows whether it ran, so the session is lost;
// - if its client leaves, it has most likely run. The session remembers the signature, and is lost only if a call with
//   the same signature follows (see `decide`).
import type { Ending, Intent } from '../sessions/intent.js';
import { isLive, type LossCause } from '../sessions/lifecycle.js';
import { type Refusal, refusal, refusalFor } from '../sessions/refusals.js';
import type { Worker } from '../sessions/worker.js';
import { diskRefusal } from './context.js';
import type { Entry, Running } from './entry.js';
import type { RegistryParts } from './parts.js';
import type { OpenCall } from './session-journal.js';

/** A session with more broken calls than this is lost, since the next could not be remembered. */
const MAX_BROKEN_CALLS = 64;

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
  /** The session that the request was admitted to, or that its reply started. */
  entry: Entry | undefined = undefined;
  /** This request brought its session into being. */
  isFirst = false;
  stage: 'sent' | 'replied' | 'over' = 'sent';
  kind: 'finite' | 'stream' | 'websocket' = 'finite';
  /** A call with the same signature has been admitted while this one ran. */
  hasLookalike = false;
  /** Why it was told to stop. A `spared` request has lost its own session, and already has an answer on its way. */
  cutWith: Refusal | 'spared' | undefined = undefined;
  /** Set while a seed or close holds its session's lock. */
  lock: { readonly entry: Entry; hasWrittenParts: boolean } | undefined = undefined;
  /** Its place in its session's journal. */
  journaled: OpenCall | undefined = undefined;
  /** Its place in the file `in-flight`. */
  #slot: number | undefined;
  #hasSeat = false;
  #isSessionlessStream = false;

  /** Takes all that the request needs before it leaves. It throws, and takes nothing, if the disk fails. */
  constructor(
    private readonly parts: RegistryParts,
    readonly intent: Intent,
    readonly worker: Worker,
    entry: Entry | undefined,
    private readonly listener: CutListener,
  ) {
    const { role, key, call } = intent;
    const { journal } = intent;
    const isRecordedChange = typeof journal === 'object' && !journal.isSafe && role !== 'seed' && role !== 'close';
    const mayBeRebuilt = isRecordedChange && parts.context.policy.recovery?.rebuilds && entry?.journal !== undefined;
    this.#slot = entry && (call !== undefined || mayBeRebuilt) ? parts.context.slots.mark(entry.hash) : undefined;
    worker.load.inFlight++;
    if (key !== undefined && role !== 'follow') parts.assignments.holdKey(key, worker.id);
    if (entry) this.join(entry);
    if (role !== 'seed' && role !== 'close') return;
    parts.underWay.set(this, parts.context.now());
    if (entry) entry.lock = role;
    this.lock = entry && { entry, hasWrittenParts: false };
  }

  get isEndless(): boolean {
    return this.kind !== 'finite';
  }

  /** Holds a seat on the worker until the reply, for a session that does not count as open yet. */
  takeSeat(): void {
    if (!this.#hasSeat) this.worker.load.reserved++;
    this.#hasSeat = true;
  }

  join(entry: Entry): void {
    const { call } = this.intent;
    this.entry = entry;
    this.#countAsSessionless(false);
    entry.busy++;
    entry.requests++;
    if (!entry.running) entry.running = new Set();
    else if (call !== undefined) for (const other of entry.running) other.hasLookalike ||= other.intent.call === call;
    entry.running.add(this);
    this.#markActive(entry);
  }

  markEndless(): void {
    const { entry } = this;
    if (this.kind === 'finite') this.kind = 'stream';
    if (this.intent.call === undefined && this.journaled?.kind === 'safe') this.#clearSlot();
    if (entry?.session?.state === 'expired') this.cut(refusalFor('session_expired', entry.session));
    if (entry) this.parts.waiting.mark(entry);
    // A stream that has not named a session by now may never do so, and must not keep a seat or run into `lock_timeout`.
    else this.#unlock();
    this.#countAsSessionless(!entry && this.intent.endless === true);
  }

  /** An open WebSocket does not keep its session from idling. Only its client's messages do. */
  touch(): void {
    if (!this.entry) return;
    this.#markActive(this.entry);
    if (this.kind !== 'websocket') this.entry.busy--;
    this.kind = 'websocket';
  }

  cut(problem: Refusal): void {
    const { role, call } = this.intent;
    // A seed or close runs on to its reply, so that the record and the worker agree on its outcome.
    if (this.cutWith || this.stage === 'over' || role === 'close' || this.parts.underWay.has(this)) return;
    this.cutWith = problem;
    if (call !== undefined && isLive(this.entry?.session?.state)) this.loseSession('call_refused');
    this.listener.onCut(problem, this.worker);
  }

  get isRecordedWhole(): boolean {
    return this.journaled?.reply === 'whole';
  }

  interrupt(problem: Refusal): void {
    if (this.cutWith || this.stage === 'over') return;
    this.cutWith = problem;
    this.listener.onCut(problem, this.worker);
  }

  /** Gives back all that the request holds, and leaves its session as it is, to be rebuilt. */
  leaveWorker(): void {
    this.#giveBack();
  }

  /** The request had left its worker to be sent again, and has ended before that. */
  abandon(ending: Ending): void {
    const { entry, journaled } = this;
    if (!entry || journaled?.stage !== 'resending') return;
    if (journaled.kind === 'messages' && isLive(entry.session?.state)) this.#release(entry);
    else this.parts.journaling.onEnded(entry, journaled, ending);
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
    this.#unlock();
    this.stage = 'replied';
  }

  end(ending: Ending): void {
    const { entry, stage } = this;
    this.cutWith ??= 'spared';
    try {
      const goesOn = entry && this.journaled && this.parts.journaling.onEnded(entry, this.journaled, ending);
      // The front could not send the request again, so its client has been refused.
      if (!goesOn && typeof this.cutWith === 'object' && this.cutWith.sendAgain && this.intent.call !== undefined)
        this.loseSession('worker_dropped_call');
      if (entry && !goesOn && (ending !== 'done' || this.lock || this.intent.lastsAsStream))
        this.#record(entry, ending, stage);
    } catch (error) {
      diskRefusal(this.parts.context, entry?.hash, error);
    }
    this.#giveBack();
  }

  /** Nothing was sent, so an ID that was acquired for this request alone is free again. */
  undo(): void {
    if (this.entry && this.isFirst && this.entry.requests === 1) this.#release(this.entry);
    else if (this.entry && this.journaled) this.parts.journaling.onUnsent(this.entry, this.journaled);
    this.#giveBack();
  }

  #record(entry: Entry, ending: Ending, stage: RunningRequest['stage']): void {
    const { table } = this.parts;
    const { id, call, lastsAsStream, role } = this.intent;
    if (lastsAsStream && entry.stream && this.isFirst) {
      if (ending === 'worker_dropped') this.loseSession('worker_dropped_call');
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
    if (call === undefined || ending === 'done') return;
    const interruption = INTERRUPTIONS[ending];
    const broken = entry.brokenCalls ?? [];
    if (entry.group) {
      if (stage === 'sent') this.loseSession(interruption ?? 'member_left');
    } else if (interruption) this.loseSession(interruption);
    // The client's resend can arrive before the gateway learns that the first connection broke.
    else if (this.hasLookalike || broken.length >= MAX_BROKEN_CALLS) this.loseSession('call_resent');
    else if (isLive(entry.session?.state) && !broken.includes(call)) {
      entry.brokenCalls = [...broken, call];
      table.rewrite(entry);
    }
  }

  /** A first seed that still holds the lock has not succeeded. */
  #failSeed(): void {
    if (!this.lock || !this.isFirst || this.intent.role !== 'seed') return;
    this.parts.table.apply(this.lock.entry, { type: 'seed_failed', owner: this.worker.id });
  }

  #release(entry: Entry): void {
    try {
      this.parts.table.apply(entry, { type: 'release' });
    } catch (error) {
      diskRefusal(this.parts.context, entry.hash, error);
    }
  }

  #giveBack(): void {
    const { entry, worker, intent } = this;
    const { context, assignments, waiting } = this.parts;
    this.#unlock();
    this.stage = 'over';
    worker.load.inFlight--;
    this.#countAsSessionless(false);
    if (intent.key !== undefined && intent.role !== 'follow') assignments.dropKey(intent.key, worker.id);
    if (!entry) return;
    if (entry.group && entry.running?.size === 1 && isLive(entry.session?.state)) this.#release(entry);
    this.#clearSlot();
    if (this.kind !== 'websocket') entry.busy--;
    if (entry.running?.size === 1) entry.running = undefined;
    else entry.running?.delete(this);
    this.#markActive(entry);
    waiting.mark(entry);
    if (entry.isRebuilding || this.journaled?.wasSuspect) context.tickSoon?.();
  }

  #clearSlot(): void {
    if (this.#slot !== undefined) this.parts.context.slots.clear(this.#slot);
    this.#slot = undefined;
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
    waiting.mark(lock.entry);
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
