// Follows one call through the states of sessions/call-states.ts, and keeps its session's journal equal to what the
// client has seen.
//
// A call that is interrupted would leave a gap in the journal, which is then given up. One kind of gap can be closed
// instead. If the call's worker or front dies before the client has seen any of the reply, the call is *taken over*: the
// session is rebuilt without it, and the call is sent again. When only the client can send it again, any other request
// loses the session, since that shows that the client has carried on.
import type { Entry } from '../owners/entry.js';
import type { CallFollower, SentRequest, WorkerFailure } from '../owners/recovery.js';
import type { RecordedPart } from '../routing/router.js';
import { hashId } from '../sessions/ids.js';
import type { Ending, Outcome } from '../sessions/intent.js';
import { isLive, type LossCause } from '../sessions/lifecycle.js';
import type { Recorded, RecordedReply, RecordedRequest, RecoveryOrders } from '../sessions/recorded.js';
import { type Address, formatAddress } from '../sessions/worker.js';
import type { RecoveryContext } from './context.js';
import { lineOf } from './journal/entries.js';
import { effectOf, summarize } from './journal/summary.js';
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
          ? { path: journals.files.pathOf(entry.hash), line: lineOf({ type: 'passing', call: open.number }) }
          : undefined,
    };
  }

  onReply({ ids, reply }: Outcome, isNewSession: boolean): void {
    const named = ids.map((id) => this.parts.table.peek(hashId(id)));
    const entry = this.request.entry ?? named[0];
    if (!entry) return;
    // The calls of another session that this call has started or met would be missing from this session's journal.
    if (named.some((each) => each !== entry)) this.journals.giveUp(entry, 'one of its replies named another session');
    else if (this.#joinsLate) this.#open = this.#recordRequest(entry, isNewSession);
    if (this.#open) this.#recordReply(entry, this.#open, reply);
    // A reply that starts an unseeded session leaves nothing for its request to hold.
    if (this.#open && !this.request.entry) this.#end(entry, this.#open, 'done');
  }

  onPart(part: RecordedPart): void {
    const { entry, call } = this.request;
    const open = this.#open;
    if (!entry || !open) return;
    if (typeof part === 'string' || !('message' in part)) return void this.#recordReply(entry, open, part);
    call.step('ask_again');
    this.journals.append(entry, { type: 'message', call: open.number, atMs: this.#nowMs, message: part.message });
  }

  /** The call never left, so it is recorded again when it does. */
  onUnsent(): boolean {
    const { entry } = this.request;
    const journal = entry && this.journals.peek(entry);
    this.#wakeRebuilds();
    if (!journal || !this.#open) return false;
    if (this.journals.areReplayed || this.#open.effect !== 'change') {
      if (this.#takeBack(entry, journal, this.#open)) return true;
    }
    this.journals.giveUp(entry, 'one of its calls could not be sent');
    return false;
  }

  onWorkerFailed(failure: WorkerFailure): boolean {
    const { entry, worker, call } = this.request;
    const open = this.#open;
    // A living worker's state is in doubt only after a call that changes it.
    if (failure === 'dropped' && open?.effect !== 'change') return false;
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
    if (!entry || !open) return false;
    if (open.effect !== 'messages' || !open.awaits) return this.#end(entry, open, ending);
    // The session was this WebSocket, whose client has left during the rebuild.
    if (isLive(entry.session?.state)) this.parts.table.apply(entry, { type: 'release' });
    return false;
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
    const { recording } = this.request.intent;
    if (recording === 'skip' || !isLive(entry.session?.state)) return undefined;
    const canRecord = typeof recording === 'object';
    const journal = isNewSession && canRecord && !journals.has(entry) ? journals.start(entry) : journals.of(entry);
    if (!journal) return undefined;
    if (!canRecord) return void journals.giveUp(entry, 'it had a request that cannot be recorded or replayed');
    const resent = journal.resentBy(recording.request);
    if (resent?.effect === 'messages') return this.#resumeMessages(resent);
    return this.#appendCall(entry, journal, recording.request, recording.marksDelivery && !this.#joinsLate, resent);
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
      return void this.journals.giveUp(entry, 'one of its calls cannot be marked as running');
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

  #recordReply(entry: Entry, open: OpenCall, reply: Recorded<RecordedReply> = 'never'): void {
    const { call, intent } = this.request;
    const isRead = typeof open.request === 'object' && open.request.method === 'GET';
    if (typeof reply === 'object') {
      call.onReplyPart(!reply.goesOn);
      open.deaths = 0;
      this.journals.append(entry, { type: 'reply', call: open.number, atMs: this.#nowMs, reply });
    } else if (reply === 'skip' && (isRead || open.effect === 'none')) {
      this.#open = undefined;
      this.journals.peek(entry)?.close(open);
      this.journals.append(entry, { type: 'endless', call: open.number });
      if (intent.signature === undefined) call.clearMark();
    } else this.journals.giveUp(entry, 'it had a reply that cannot be recorded');
  }

  /** The call's front will send it again. */
  #takeBack(entry: Entry, journal: SessionJournal, open: OpenCall): boolean {
    if (open.effect === 'messages') open.wasAnswered = open.call.state !== 'sent';
    return journal.takeOver(open, 'front', entry.hash);
  }

  /** Says whether the call was interrupted, and has been taken over. */
  #end(entry: Entry, open: OpenCall, ending: Ending): boolean {
    const { session, hash } = entry;
    const journal = this.journals.peek(entry);
    if (!journal || !session) return false;
    const isDelivered = ending === 'done' && open.call.state === 'answered';
    if (isDelivered || open.effect !== 'change' || !isLive(session.state)) {
      journal.close(open);
      return false;
    }
    // A client that leaves while its call waits to be sent again may send the call itself.
    const whileWaiting = open.awaits === 'front' && ending === 'client_left' ? 'call_not_resent' : undefined;
    const cause = this.journals.areReplayed ? (FRONT_DEATHS[ending] ?? whileWaiting) : undefined;
    if (cause && this.#learnIfPassed(hash, open) && journal.orphan(open, cause, { hash, owner: session.owner }))
      return true;
    this.journals.giveUp(entry, 'the outcome of one of its calls is unknown');
    return false;
  }

  /** Looks for the `passing` entry that a front may have appended. False if the journal cannot be read. */
  #learnIfPassed(hash: string, open: OpenCall): boolean {
    if (open.mayHavePassed || open.call.state === 'admitted' || open.call.state === 'sent') return true;
    try {
      const { unsettled } = summarize(this.journals.files.lines(hash, true));
      open.mayHavePassed = unsettled.get(open.number)?.mayHavePassed ?? true;
      return true;
    } catch {
      return false;
    }
  }
}
