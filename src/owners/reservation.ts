// One request's dealings with the session registry. It asks `decide` where the request goes, carries that out, and then
// takes the front's steps in turn. What the request holds while a worker has it is in running-request.ts.
import { postAnswer } from '../routing/answers.js';
import { ELSEWHERE } from '../routing/hand-over.js';
import type { Answer, Requester, Reservation, Step } from '../routing/router.js';
import { decide, mustWait, type ToOwner, type ToPlace } from '../sessions/decide.js';
import { hashId } from '../sessions/ids.js';
import type { Forwarding, Intent, Outcome, ReplyPart } from '../sessions/intent.js';
import type { Session } from '../sessions/lifecycle.js';
import { chooseWorker } from '../sessions/placement.js';
import type { RecordedPart } from '../sessions/recorded.js';
import {
  CANCELLED,
  type FailureKind,
  IDS_NEED_SWAPPING,
  lastRefusalFor,
  noWholeReply,
  ONLY_OLD_STATE,
  type Refusal,
  refusal,
  TOO_MANY_SESSIONS,
  unreachable,
} from '../sessions/refusals.js';
import type { Worker } from '../sessions/worker.js';
import { diskRefusal } from './context.js';
import type { Entry } from './entry.js';
import type { RegistryParts } from './parts.js';
import { type CutListener, RunningRequest } from './running-request.js';
import { settle } from './settle.js';
import type { WriteListener } from './slots.js';
import type { WaitingRequest } from './waiting-room.js';

const MAX_TRIES = 8;
/** After these, the session is over already, or the request could have changed nothing of it. */
const HARMLESS_REFUSALS: FailureKind[] = ['session_lost', 'session_expired', 'needs_one_worker'];
const TOO_LATE = refusal('worker_failed', 'The reply came after the gateway had given up on it.');

export class RegistryReservation implements Reservation, WaitingRequest, CutListener, WriteListener {
  readonly arrivedAtMs: number;
  /** The session that the latest decision was about. */
  #known: Entry | undefined = undefined;
  /** The latest time that the request was given to a worker. */
  #lastSent: RunningRequest | undefined = undefined;
  /** The worker that the front has just failed to reach, and how many workers it has failed to reach so far. */
  #unreachable: { workerId: string; refusal: Refusal; count: number } | undefined = undefined;
  #isFinished = false;
  /** An admission that waits for its mark to be written, and the session as it was at that decision. */
  #held: { forwarding: Forwarding; session: Session | undefined } | undefined = undefined;

  constructor(
    private readonly parts: RegistryParts,
    private readonly intent: Intent,
    private readonly requester: Requester,
  ) {
    this.arrivedAtMs = parts.context.now();
  }

  get hash(): string | undefined {
    return this.intent.id === undefined ? undefined : hashId(this.intent.id);
  }

  get #running(): RunningRequest | undefined {
    return this.#lastSent?.hasLeftWorker ? undefined : this.#lastSent;
  }

  send(step: Step): void {
    const running = this.#running;
    switch (step[0]) {
      case 'retry':
        if (running?.entry?.hasLeft) this.#followToOtherHost(running);
        else if (running) this.#retry(running, step[1], step[2]);
        break;
      case 'withdraw':
        this.parts.waiting.leave(this);
        if (!running?.wasSent) running?.undo();
        if (step[1]) this.refuse(step[1]);
        else this.#isFinished = true;
        break;
      case 'settle':
        this.#settle(step[1]);
        break;
      case 'record':
        this.#record(step[1]);
        break;
      case 'transfer':
        this.#answer(['transferred', this.#transfer(step[1])]);
        break;
      case 'check exit':
        this.#answer(['exit checked', !running || this.parts.context.workers.hasExited(running.worker.id)]);
        break;
      case 'touch':
        running?.touch();
        break;
      case 'endless':
        running?.markEndless();
        break;
      case 'turned away':
        if (running) running.seedRefusal = step[1];
        break;
      case 'overdue':
        if (running?.worker.use === 'taken') running.loseSession('call_hung');
        break;
      case 'hung':
        running?.markHung();
        break;
      case 'finish':
        this.#isFinished = true;
        this.parts.waiting.leave(this);
        if (running) running.end(step[1]);
        else this.#lastSent?.abandon(step[1]);
        if (step[2]) this.#answer(['finished']);
    }
    this.parts.waiting.wake();
  }

  admit(): void {
    if (this.#isFinished) return;
    if (this.#known?.hasLeft) return void this.refuse(ELSEWHERE);
    this.parts.waiting.leave(this);
    try {
      this.#carryOutDecision();
    } catch (error) {
      this.refuse(diskRefusal(this.parts.context, this.hash, error));
    }
  }

  mustWait(entry: Entry): boolean {
    return mustWait(entry, this.intent.role, this.parts.context.policy);
  }

  refuse(problem: Refusal): void {
    this.parts.waiting.leave(this);
    if (this.#hasSessionLeft()) return void this.#answer(['admission', { refusal: ELSEWHERE }]);
    this.#loseSessionsOfRefusedCall(problem);
    this.#answer(['admission', { refusal: this.#withWorker(problem) }]);
  }

  onCut(problem: Refusal, worker: Worker): void {
    if (!this.#held) this.#answer(['cut', this.#withWorker(problem, worker.id)]);
  }

  /** Other requests have had their turn since the decision. If they have changed the session, the request is decided again. */
  onMarksWritten(failure: unknown): void {
    const held = this.#held;
    const running = this.#running;
    this.#held = undefined;
    if (!held || this.#isFinished) return;
    if (!failure && running && !running.cutWith && running.entry?.session === held.session)
      return void this.#answer(['admission', held.forwarding]);
    running?.undo();
    if (failure) this.refuse(diskRefusal(this.parts.context, this.hash, failure));
    else this.admit();
    this.parts.waiting.wake();
  }

  #carryOutDecision(): void {
    const { context, table, view, waiting } = this.parts;
    if (this.parts.recovery.isCancelled(this.intent)) return void this.refuse(CANCELLED);
    const decision = decide(view, this.intent);
    const { known } = decision;
    this.#known = known;
    // A lost session is remembered for as long as its client keeps calling.
    if (known?.session?.state === 'lost') known.activeAtMs = context.now();
    if (decision.action === 'refuse') {
      if (known && decision.loses) table.lose(known, decision.loses);
      if (known && this.intent.tellsLoss) this.#tellLoss(known, decision.refusal);
      else this.refuse(decision.refusal);
    } else if (decision.action === 'repeat') {
      this.#answer(['admission', { saved: decision.saved, owner: known?.session?.owner ?? '' }]);
    } else if (decision.action === 'wait') waiting.waitForSession(this, decision.known);
    else if (decision.action === 'rebuild') {
      this.parts.recovery.rebuild(decision.known, true);
      waiting.waitForSession(this, decision.known);
      waiting.recheck(decision.known);
    } else {
      const choice = chooseWorker(view, this.intent, decision);
      if ('worker' in choice) this.#sendTo(choice.worker, decision);
      else if ('refusal' in choice) this.refuse(choice.refusal);
      else if (choice.needsNewWorker && !this.parts.leftovers.askForNewWorker()) this.refuse(ONLY_OLD_STATE);
      else {
        waiting.waitForRoom(this, choice.until);
        context.workers.perSession?.onWaiting();
      }
    }
  }

  #tellLoss({ hash, session }: Entry, problem: Refusal): void {
    if (session?.state !== 'lost' && session?.state !== 'expired') return void this.refuse(problem);
    this.parts.lossNotices.hold(hash, {
      isAwaited: () => !this.#isFinished,
      tell: (isLast) =>
        this.refuse(isLast ? this.#withWorker(lastRefusalFor(problem.kind, session), session.owner) : problem),
    });
  }

  #sendTo(worker: Worker, decision: ToOwner<Entry> | ToPlace): void {
    const { context, reaper, assignments, underWay } = this.parts;
    const { id, recording } = this.intent;
    const isNew = decision.action === 'place' && decision.startsSession;
    if (decision.action === 'place') assignments.notePlaced(worker, decision);
    // If the worker turns out to be gone, it has left the pool, and the next decision will differ.
    if (!context.workers.confirm(worker.id, true)) this.#carryOutDecision();
    else if (this.#unreachable?.workerId === worker.id) this.refuse(this.#unreachable.refusal);
    else if (recording === 'host without recovery' && decision.known?.recovered?.ids.length)
      this.refuse(IDS_NEED_SWAPPING);
    else if (isNew && !reaper.makeRoom(id === undefined ? underWay.size : 0)) this.refuse(TOO_MANY_SESSIONS);
    else {
      if (worker.use === 'unused') context.workers.perSession?.take(worker);
      const entry = decision.known ?? this.#newEntry(worker, isNew);
      const running = new RunningRequest(this.parts, this.intent, worker, entry, this);
      running.isFirst = entry !== undefined && (isNew || (this.#lastSent?.entry === entry && this.#lastSent.isFirst));
      running.hasLookalike = this.#lastSent?.hasLookalike ?? false;
      if (decision.action === 'owner' ? decision.needsSeat : isNew && !entry) running.takeSeat();
      this.#lastSent = running;
      this.#noteReturn(entry);
      const forwarding = running.forwarding(isNew);
      if (!running.call.awaitsMark) return void this.#answer(['admission', forwarding]);
      this.#held = { forwarding, session: entry?.session };
      context.slots.afterWrite(this);
    }
  }

  #record(part: RecordedPart): void {
    const running = this.#running;
    if (running?.entry?.rebuild === 'move' && !running.isStopping) {
      // If the move succeeds, the request is recalled, and the part belongs to a worker that the session has left. Any other
      // rebuild begins its replay only once the session's requests have ended or been recalled.
      running.entry.addWaiter({ mustWait: ({ isRebuilding }) => isRebuilding, admit: () => this.#record(part) });
      return;
    }
    const counts = running !== undefined && !running.cutWith;
    if (counts) running.follower.onPart(part);
    this.#answer(['recorded', counts]);
  }

  /** The client has brought a cookie back, so it is no crawler, and its session is in use. */
  #noteReturn(own: Entry | undefined): void {
    const { context, reaper, table } = this.parts;
    const { visitor, browserCookie } = this.intent.placement;
    const entry = browserCookie === undefined ? visitor && own : reaper.lookup(hashId(browserCookie));
    if (!entry) return;
    entry.activeAtMs = context.now();
    table.apply(entry, { type: 'return' });
  }

  /** Writes the owner file of an ID that the request brings. The close of an unknown ID only gets an entry to lock. */
  #newEntry(worker: Worker, startsSession: boolean): Entry | undefined {
    const { context, table } = this.parts;
    const { id, role, group, firstSight, lastsAsStream, key, closeValues } = this.intent;
    // Otherwise the worker would start a session whose ID could not be recorded.
    if (id === undefined && startsSession) context.store.checkWritable();
    if (id === undefined) return undefined;
    if (!startsSession) return role === 'close' ? table.blank(hashId(id), id) : undefined;
    const lasts = group ? 'group' : role === 'seed' && lastsAsStream ? 'stream' : undefined;
    const details = { lasts, key: role === 'seed' ? key : undefined, closeValues } as const;
    // A group's ID comes back with the next group of its kind, so its loss is not remembered for long.
    const event = { type: 'seed', owner: worker.id, firstSight: firstSight && !group } as const;
    return table.start({ hash: hashId(id), id }, details, event);
  }

  #hasSessionLeft(): boolean {
    const { id, maybeIds = [] } = this.intent;
    const hasLeft = (name?: string) => name !== undefined && this.parts.table.peek(hashId(name))?.hasLeft;
    return this.#known?.hasLeft || [id, ...maybeIds].some(hasLeft);
  }

  /** Only a stream that changes nothing can still be running when its session leaves this host. */
  #followToOtherHost(running: RunningRequest): void {
    running.end('done');
    this.refuse(ELSEWHERE);
  }

  #retry(running: RunningRequest, reason: string, wasSent: boolean): void {
    const { context, waiting } = this.parts;
    const { worker } = running;
    running.wasSent = wasSent;
    const failure = { workerId: worker.id, refusal: unreachable(worker, reason), count: this.#unreachable?.count ?? 0 };
    if (!wasSent) {
      failure.count++;
      this.#unreachable = failure;
      running.undo();
    }
    context.workers.verify(worker.id, () => {
      if (this.#isFinished) return;
      if (wasSent) this.#resendIfSafe(running, reason);
      else if (failure.count < MAX_TRIES) this.admit();
      else this.refuse(failure.refusal);
      waiting.wake();
    });
  }

  /**
   * The request was sent, and no whole reply came. It may go again only where a second run would count once: after a
   * rebuild of its session, or if its worker is dead and so has kept nothing.
   */
  #resendIfSafe(running: RunningRequest, reason: string): void {
    if (running.hasLeftWorker) return;
    const { entry, worker, cutWith, kind } = running;
    const isDead = !this.parts.context.workers.get(worker.id);
    if (running.leaveForRebuild(isDead ? 'exited' : cutWith?.sendAgain ? 'recalled' : 'dropped')) this.admit();
    // Without a rebuild, a request can only start over where it has no session yet, or its session began with it.
    // Any other request of a route with `rerun` is admitted again only to learn that its session is lost.
    else if (isDead && (this.intent.placement.reruns || !entry) && kind !== 'websocket') {
      running.undo();
      this.admit();
    } else {
      if (isDead) running.loseSession('owner_exited');
      running.needsNoCut = true;
      if (this.intent.signature !== undefined) running.loseSession('worker_dropped_call');
      this.#answer(['admission', { refusal: this.#withWorker(noWholeReply(reason)) }]);
    }
  }

  #settle(outcome: Outcome): void {
    const running = this.#running;
    if (!running) this.#answer(['settled', TOO_LATE]);
    else if (running.entry?.lock === 'close' && !running.lock && !running.isStopping) {
      // A close is running, and may have freed the state under this request. Only the close's outcome tells.
      running.entry.addWaiter({ mustWait: ({ lock }) => lock === 'close', admit: () => this.#settle(outcome) });
    } else {
      const problem = running.cutWith ?? this.#recordReply(running, outcome);
      if (problem?.sendAgain) {
        running.cutWith = problem;
        this.#answer(['settled', problem]);
        return;
      }
      if (problem || outcome.turnedAway) this.#loseSessionsOfRefusedCall(problem);
      running.isAccepted = outcome.succeeded;
      running.replied(problem !== undefined);
      this.#answer(['settled', problem ? this.#withWorker(problem) : null]);
    }
  }

  /** Gives the refusal that must take the reply's place, if any. */
  #recordReply(running: RunningRequest, outcome: Outcome): Refusal | undefined {
    const { context, table } = this.parts;
    try {
      const isNewSession = !running.entry && outcome.ids.every((id) => !table.has(hashId(id)));
      const problem = settle(this.parts, running, outcome);
      if (!problem && outcome.isEarly && outcome.succeeded) running.follower.onEarlySuccess();
      if (problem || outcome.isEarly) return problem;
      running.follower.onReply(outcome, isNewSession);
      running.call.step('begin_reply');
      return undefined;
    } catch (error) {
      return diskRefusal(context, this.hash, error);
    }
  }

  #transfer(part: ReplyPart): string | null {
    const { context } = this.parts;
    const lock = this.#running?.lock;
    const known = this.#known;
    try {
      if ('readAt' in part) {
        const isSaved = known?.session && known.hasSavedBody;
        return isSaved ? context.savedBodies.read(known.hash, part.readAt).toString('base64') : null;
      }
      // Only the first close's reply is saved.
      if (!lock || lock.entry.session?.state === 'fenced') return null;
      const isFirst = !lock.hasWrittenParts;
      lock.hasWrittenParts = true;
      context.savedBodies.write(lock.entry.hash, Buffer.from(part.append, 'base64'), isFirst);
      return '';
    } catch (error) {
      diskRefusal(context, this.hash, error);
      return null;
    }
  }

  /** A client carries on after a refused call, whoever refused it, and the session's state then lacks that call. */
  #loseSessionsOfRefusedCall(problem: Refusal | undefined): void {
    const { table, recovery } = this.parts;
    const { signature, id, maybeIds = [], second } = this.intent;
    if (problem === CANCELLED || (problem && HARMLESS_REFUSALS.includes(problem.kind))) return;
    if (this.#lastSent) this.#lastSent.needsNoCut = true;
    for (const name of [id, ...maybeIds, second?.id]) {
      const entry = name === undefined ? undefined : table.peek(hashId(name));
      if (entry && signature !== undefined) table.lose(entry, 'call_refused');
      else if (entry) recovery.onRefused(entry, this.intent);
    }
  }

  /** Names the worker that has the request, or else the one that held its session. */
  #withWorker(problem: Refusal, workerId = this.#running?.worker.id): Refusal {
    const { table, context } = this.parts;
    const id = workerId ?? (this.#known ?? table.peek(this.hash ?? ''))?.session?.owner;
    if (id === undefined) return problem;
    return { ...problem, worker: { id, name: context.workers.get(id)?.name ?? context.nameOf?.(id) } };
  }

  #answer(answer: Answer): void {
    postAnswer(this.requester, answer);
  }
}
