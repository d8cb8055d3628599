// Follows one call through the states of sessions/call-states.ts, and keeps its session's journal equal to what the
// client has seen.
//
// A call that is interrupted would leave a gap in the journal, which is then given up. One kind of gap can be closed
// instead. If the call's worker or front dies before the client has seen any of the reply, the call is *taken over*: the
// session is rebuilt without it, and the call is sent again. When only the client can send it again, any other request
// loses the session, since that shows that the client has carried on.
import type { Entry } from '../owners/entry.js';
import type { CallFollower, SentRequest, WorkerFailure } from '../owners/recovery.js';
import { hashId } from '../sessions/ids.js';
import type { Ending, Outcome } from '../sessions/intent.js';
import { isLive, type LossCause } from '../sessions/lifecycle.js';
import type { Recorded, RecordedPart, RecordedReply, RecordedRequest, RecoveryOrders } from '../sessions/recorded.js';
import { type Address, formatAddress } from '../sessions/worker.js';
import { noteAuthorization } from './authorization.js';
import type { RecoveryContext } from './context.js';
import { bytesOf } from './journal/entries.js';
import { effectOf, isSuccess, Summary } from './journal/summary.js';
import type { Journals } from './journals.js';
import type { OpenCall, SessionJournal } from './session-journal.js';

/** A call that is in flight at the death of this many workers is given up. */
const MAX_DEATHS = 3;

const FRONT_DEATHS: Partial<Record<Ending, LossCause>> = {
  front_killed: 'front_killed',
  gateway_stopped: 'gateway_killed',
  link_broke: 'link_broke',
};

export class FollowedCall implements CallFollower {
  readonly orders: RecoveryOrders;
  readonly address: Address | undefined;
  /** Undefined if the call is in no journal. */
  #open: OpenCall | undefined;
  /** The request has got its session only with its reply, or has none. */
  readonly #joinsLate: boolean;
  /** A worker has died under an earlier sending of this call, so other sessions may be waiting for it to end. */
  readonly #isSuspect: boolean;
  /** The parts that came before the request had a session. */
  #earlyParts: RecordedPart[] | undefined = undefined;
  /** Whether anything of the reply's body has been recorded. */
  #hasContent = false;
  #wasUnsent = false;
  /** The reply is an open-ended stream. Nothing waits for its end, so the journal no longer counts the call as open. */
  #isOpenEnded = false;

  constructor(
    private readonly parts: RecoveryContext,
    private readonly journals: Journals,
    private readonly request: SentRequest,
    isNewSession: boolean,
  ) {
    const { entry, intent } = request;
    this.#joinsLate = !entry;
    const open = entry && this.#recordRequest(entry, isNewSession);
    this.#open = open;
    this.#isSuspect = (open?.deaths ?? 0) > 0;
    this.address = entry && open?.effect === 'messages' ? journals.peek(entry)?.relay : undefined;
    this.orders = {
      isRecorded: entry ? open !== undefined : typeof intent.recording === 'object',
      mayResend: journals.areReplayed && (entry ? journals.has(entry) : intent.role === 'seed'),
      deliveryMark:
        entry && open?.mayHavePassed === false
          ? {
              path: journals.files.pathOf(entry.hash),
              line: bytesOf({ type: 'passing', call: open.number }).toString(),
            }
          : undefined,
    };
  }

  onEarlySuccess(): void {
    const { entry, intent } = this.request;
    if (entry && noteAuthorization(this.parts.table, entry, intent) && this.#open)
      this.journals.append(entry, { type: 'accepted', call: this.#open.number });
  }

  onReply({ ids, reply }: Outcome, isNewSession: boolean): void {
    const { journals, parts } = this;
    const named = ids.map((id) => parts.table.peek(hashId(id))).filter((each) => each !== undefined);
    const entry = this.request.entry ?? named[0];
    const others = named.filter((each) => each !== entry);
    if (typeof reply === 'object' && reply.tools) parts.riskyTools.learn(reply.tools);
    if (!entry) return;
    if (typeof reply === 'object' && isSuccess(reply.status ?? 0))
      noteAuthorization(parts.table, entry, this.request.intent);
    // The calls of another session that this call has started or met would be missing from this session's journal.
    if (others.length > 0) journals.giveUp(entry, 'other_session');
    else if (this.#joinsLate) this.#open = this.#recordRequest(entry, isNewSession);
    for (const other of others)
      if (other.requests === 0 && !journals.has(other)) journals.report(other, 'other_session');
    for (const part of this.#earlyParts?.splice(0) ?? []) this.#recordPart(entry, part);
    this.#recordPart(entry, reply ?? 'interrupted');
    // A reply that starts an unseeded session leaves nothing for its request to hold.
    if (this.#open && !this.request.entry) this.#end(entry, this.#open, 'done');
  }

  onPart(part: RecordedPart): void {
    const { entry, call } = this.request;
    if (typeof part === 'object' && 'tools' in part && part.tools) this.parts.riskyTools.learn(part.tools);
    if (entry) this.#recordPart(entry, part);
    else if (call.state === 'sent') this.#earlyParts = [...(this.#earlyParts ?? []), part];
  }

  /** The call never left, so it is recorded again when it does. */
  onUnsent(): boolean {
    const { entry } = this.request;
    const journal = entry && this.journals.peek(entry);
    this.#wasUnsent = true;
    this.#wakeRebuilds();
    if (!journal || !this.#open || this.#open.isCancelled) return false;
    if (this.journals.areReplayed || this.#open.effect !== 'change') {
      if (this.#takeBack(entry, journal, this.#open)) return true;
    }
    this.journals.giveUp(entry, 'interrupted');
    return false;
  }

  onWorkerFailed(failure: WorkerFailure): boolean {
    const { entry, worker, call } = this.request;
    // A stream on which a client listens is renewed by a call of its own, and what it has heard stays in the journal.
    const isRenewed = this.#isOpenEnded && this.#listens;
    const open = this.#open?.isCancelled || isRenewed ? undefined : this.#open;
    if (open?.mayHaveAsked) return false;
    // A living worker's state is in doubt only after a call that changes it.
    if (failure === 'dropped' && open?.effect !== 'change' && open?.effect !== 'messages' && !this.#open?.isCancelled)
      return false;
    const journal = entry && this.journals.areReplayed ? this.journals.of(entry) : undefined;
    if (!entry || !journal || !isLive(entry.session?.state)) return false;
    this.#wakeRebuilds();
    if (!open) {
      // No journal has the call, so nothing is left in doubt while it waits.
      call.clearMark();
      return true;
    }
    if (failure !== 'recalled' && call.state === 'sent' && ++open.deaths >= MAX_DEATHS) {
      this.parts.table.lose(entry, 'call_kills_workers');
      this.parts.tally.countFailure('call_kills_workers');
      this.parts.tickSoon();
      return false;
    }
    // After a move, the session's new owner has never had this call.
    if (open.effect !== 'none' && worker.id === entry.session?.owner) journal.spoiledBy ??= 'worker_dropped_call';
    // A master's next child accepts the connections that were waiting for this child.
    const address = formatAddress(worker.address);
    journal.held.push(address);
    return this.journals.append(entry, { type: 'avoid', address }) && this.#takeBack(entry, journal, open);
  }

  onEnded(ending: Ending): boolean {
    const { entry } = this.request;
    const open = this.#open;
    this.#wakeRebuilds();
    if (!entry || !open || open.isCancelled) return false;
    if (open.effect !== 'messages' || !open.awaits) return this.#end(entry, open, ending);
    // The session was this WebSocket, whose client has left during the rebuild.
    if (isLive(entry.session?.state)) this.parts.table.apply(entry, { type: 'release' });
    return false;
  }

  get #listens(): boolean {
    const { recording } = this.request.intent;
    return typeof recording === 'object' && recording.request.rpc?.listens === true;
  }

  get #nowMs(): number {
    return this.parts.context.now();
  }

  /** A rebuild waits for its session's calls to leave their worker, and a suspect call's turn ends with that call. */
  #wakeRebuilds(): void {
    if (this.#isSuspect || this.request.entry?.isRebuilding) this.parts.tickSoon();
  }

  #recordRequest(entry: Entry, isNewSession: boolean): OpenCall | undefined {
    const { journals } = this;
    const { recording = 'interrupted' } = this.request.intent;
    if (!isLive(entry.session?.state) || entry.lasts === 'group') return undefined;
    const isFirst = isNewSession && !journals.has(entry);
    const isRisky = typeof recording === 'object' && this.parts.riskyTools.includesAny(recording.request.rpc?.tools);
    const told = isRisky ? 'risky_tool' : recording === 'host without recovery' ? 'other_host' : recording;
    if (typeof told === 'string' && told !== 'skip') return void journals[isFirst ? 'report' : 'giveUp'](entry, told);
    const journal = isFirst ? journals.start(entry) : journals.of(entry);
    // A cancellation has had its effect on the journal when it arrived.
    if (!journal || told === 'skip' || told.request.rpc?.cancels !== undefined) return undefined;
    const resent = journal.resentBy(told.request);
    if (resent?.effect === 'messages') return this.#resumeMessages(resent);
    return this.#appendCall(entry, journal, told.request, told.marksDelivery && !this.#joinsLate, resent);
  }

  #appendCall(
    entry: Entry,
    journal: SessionJournal,
    request: RecordedRequest,
    marksDelivery: boolean | undefined,
    resent: OpenCall | undefined,
  ): OpenCall | undefined {
    const { call, worker, intent } = this.request;
    const effect = effectOf(request, intent.role === 'seed' || intent.role === 'close');
    const expectsPassing = (marksDelivery && effect === 'change') || undefined;
    // A client that sends one call at a time has just shown that it got the last reply.
    const isOver = (open: OpenCall) => (resent ? open === resent : open.awaits === 'nobody' && !journal.hasOverlapped);
    const over = journal.open.filter(isOver);
    const unsettled = journal.open.filter((open) => !isOver(open)).map(({ number }) => number);
    const number = ++journal.calls;
    try {
      if (effect === 'change' && this.journals.areReplayed && this.request.entry) call.mark(entry.hash);
    } catch {
      return void this.journals.giveUp(entry, 'disk', 'a call cannot be marked as running');
    }
    const isWritten = this.journals.append(entry, {
      type: 'call',
      call: number,
      atMs: this.#nowMs,
      worker: worker.id,
      request,
      isSeed: effect === 'seed' || undefined,
      replaces: resent?.number,
      unsettled: unsettled.length > 0 ? unsettled : undefined,
      isMarked: expectsPassing,
    });
    if (!isWritten) return undefined;
    for (const open of over) journal.close(open);
    const deaths = resent?.deaths ?? 0;
    const open = {
      number,
      worker: worker.id,
      effect,
      request,
      call,
      awaits: undefined,
      mayHavePassed: !expectsPassing,
      letGo: () => this.request.markEndless(),
      deaths,
    };
    journal.hasOverlapped ||= unsettled.length > 0;
    journal.open.push(open);
    return open;
  }

  /** The replay has sent all of the WebSocket's messages already, so its call goes on where it was. */
  #resumeMessages(open: OpenCall): OpenCall {
    open.call.clearMark();
    open.call = this.request.call;
    open.awaits = undefined;
    if (open.wasAnswered) open.call.step('begin_reply');
    return open;
  }

  #recordPart(entry: Entry, part: RecordedPart): void {
    const { journals } = this;
    const open = this.#open;
    if (!open || open.isCancelled) return;
    if (typeof part === 'string' || !('message' in part || 'upload' in part)) this.#recordReply(entry, open, part);
    else if ('message' in part) {
      this.request.call.step('ask_again');
      journals.append(entry, { type: 'message', call: open.number, atMs: this.#nowMs, message: part.message });
    } else if (this.parts.riskyTools.includesAny(part.rpc?.tools)) journals.giveUp(entry, 'risky_tool');
    else journals.append(entry, { type: 'upload', call: open.number, ...part });
  }

  #recordReply(entry: Entry, open: OpenCall, reply: Recorded<RecordedReply>): void {
    const { call, intent } = this.request;
    if (typeof reply === 'string' && reply !== 'skip') return void this.journals.giveUp(entry, reply);
    if (reply === 'skip') {
      this.#open = undefined;
      this.journals.append(entry, { type: 'endless', call: open.number });
    } else {
      call.onReplyPart(!reply.goesOn);
      open.deaths = 0;
      if (this.#listens && reply.events?.some(([name]) => name !== ''))
        for (const other of this.journals.peek(entry)?.open ?? [])
          if (other.effect === 'change') other.mayHaveAsked = true;
      this.#hasContent ||= reply.events?.some(([name]) => name !== '') ?? reply.piece?.[0] !== 0;
      this.journals.append(entry, {
        type: 'reply',
        call: open.number,
        atMs: this.#nowMs,
        reply: reply.tools ? { ...reply, tools: undefined } : reply,
      });
      if (!reply.isOpenEnded || !reply.goesOn) return;
      this.#isOpenEnded = true;
    }
    this.journals.peek(entry)?.close(open);
    if (intent.signature === undefined) call.clearMark();
  }

  /** The call's front will send it again. */
  #takeBack(entry: Entry, journal: SessionJournal, open: OpenCall): boolean {
    // Its head was recorded, but has not passed.
    if (this.#isOpenEnded) journal.open.push(open);
    this.#isOpenEnded = false;
    if (open.effect === 'messages') open.wasAnswered = open.call.state !== 'sent';
    return journal.takeOver(open, 'front', entry.hash);
  }

  /** Says whether the call was interrupted, and has been taken over. */
  #end(entry: Entry, open: OpenCall, ending: Ending): boolean {
    const { session, hash } = entry;
    const journal = this.journals.peek(entry);
    if (!journal || !session) return false;
    const { state } = open.call;
    const isLeftStream = ending === 'client_left' && state === 'answering' && (this.#isOpenEnded || this.#hasContent);
    // Whether or not its client stayed for all of it, the journal then has the call as its worker ran it.
    const isWhole = isLeftStream || (state === 'answered' && !FRONT_DEATHS[ending]);
    if (isLeftStream && open.effect !== 'messages' && open.worker === session.owner) {
      if (!this.#listens) journal.leftStreams++;
      this.journals.append(entry, { type: 'left', call: open.number, atMs: this.#nowMs });
    }
    if (isWhole || this.#isOpenEnded || open.effect !== 'change' || !isLive(session.state)) {
      journal.close(open);
      return false;
    }
    const isAbandoned = open.awaits === 'front' && ending === 'client_left';
    // No worker that keeps the session has the call. Only the client of a tracked call that may have run is owed more.
    if (isAbandoned && (this.request.intent.signature === undefined || (this.#wasUnsent && open.deaths === 0))) {
      this.journals.append(entry, { type: 'endless', call: open.number });
      journal.close(open);
      return false;
    }
    const whileWaiting = isAbandoned ? 'call_not_resent' : undefined;
    const cause = this.journals.areReplayed ? (FRONT_DEATHS[ending] ?? whileWaiting) : undefined;
    if (cause && this.#learnIfPassed(hash, open) && journal.orphan(open, cause, { hash, owner: session.owner }))
      return true;
    this.journals.giveUp(entry, ending === 'client_left' || ending === 'unseen' ? 'client_left' : 'interrupted');
    return false;
  }

  /** Looks for the `passing` entry that a front may have appended. False if the journal cannot be read. */
  #learnIfPassed(hash: string, open: OpenCall): boolean {
    if (open.mayHavePassed || open.call.state === 'admitted' || open.call.state === 'sent') return true;
    try {
      const { unsettled } = new Summary(this.journals.files.read(hash, true));
      open.mayHavePassed = unsettled.get(open.number)?.mayHavePassed ?? true;
      return true;
    } catch {
      return false;
    }
  }
}
