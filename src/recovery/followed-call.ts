// Follows one call through the states of sessions/call-states.ts, and keeps its session's journal equal to what the
// client has seen.
//
// A call that is interrupted would leave a gap in the journal, which is then given up. One kind of gap can be closed
// instead. If the call's worker or front dies before the client has seen any of the reply, the call is *taken over*: the
// session is rebuilt without it, and the call is sent again. When only the client can send it again, any other request
// loses the session, since that shows that the client has carried on.
//
// A client whose front dies gets no word, and may send its call again. If that call cannot be taken over, as when the session
// has no journal, it would count twice. So the session is lost then, and the call has a mark in case the whole gateway dies.
import type { Entry } from '../owners/entry.js';
import type { CallFollower, SentRequest, WorkerFailure } from '../owners/recovery.js';
import { hashId } from '../sessions/ids.js';
import type { Ending, Intent, Outcome } from '../sessions/intent.js';
import { isLive, type LossCause } from '../sessions/lifecycle.js';
import { listens, mayChange, type RecordedPart, type RecoveryOrders } from '../sessions/recorded.js';
import { type Address, formatAddress } from '../sessions/worker.js';
import { noteAuthorization } from './authorization.js';
import { CallWriter } from './call-writer.js';
import type { RecoveryContext } from './context.js';
import { bytesOf } from './journal/entries.js';
import { isSuccess, Summary } from './journal/summary.js';
import type { Journals } from './journals.js';
import type { OpenCall, SessionJournal } from './session-journal.js';

/** A call that is in flight at the death of this many workers is given up. */
const MAX_DEATHS = 3;

const FRONT_DEATHS: Partial<Record<Ending, LossCause>> = {
  front_killed: 'front_killed',
  gateway_stopped: 'gateway_killed',
  link_broke: 'link_broke',
};

/** A seed or close is safe to send again, and a tracked call is guarded already. A read gets the benefit of the doubt. */
function isUnsafeToResend(intent: Intent): boolean {
  const { role, signature, recording } = intent;
  const isRead = typeof recording === 'object' && ['GET', 'HEAD'].includes(recording.request.method);
  return role !== 'seed' && role !== 'close' && signature === undefined && !isRead && mayChange(intent);
}

export class FollowedCall implements CallFollower {
  readonly orders: RecoveryOrders;
  readonly address: Address | undefined;
  readonly #writer: CallWriter;
  /** The session whose journal has the call. A request that names none may get one with its reply. */
  #entry: Entry | undefined;
  /** A worker has died under an earlier sending of this call, so other sessions may be waiting for it to end. */
  readonly #isSuspect: boolean;
  /** The parts that came before the request had a session. */
  #earlyParts: RecordedPart[] | undefined = undefined;
  #wasUnsent = false;
  /** The death of its front loses its session, unless the call can be taken over. */
  #isGuarded: boolean;

  constructor(
    private readonly parts: RecoveryContext,
    private readonly journals: Journals,
    private readonly request: SentRequest,
    isNewSession: boolean,
  ) {
    const { entry, intent } = request;
    this.#entry = entry;
    this.#writer = new CallWriter(parts, journals, request);
    if (entry) this.#writer.recordRequest(entry, isNewSession, true);
    const { open } = this.#writer;
    this.#isGuarded = entry !== undefined && journals.areReplayed && isUnsafeToResend(intent);
    // The call goes on even if the disk fails, since only a kill during it needs the mark.
    if (entry && this.#isGuarded && !open) request.call.mark(entry.hash);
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
    if (listens(this.request.intent)) this.#wakeRebuilds();
    if (typeof reply === 'object' && isSuccess(reply.status ?? 0))
      noteAuthorization(parts.table, entry, this.request.intent);
    // The calls of another session that this call has started or met would be missing from this session's journal.
    if (others.length > 0) journals.giveUp(entry, 'other_session');
    else if (!this.#entry) this.#writer.recordRequest(entry, isNewSession, false);
    this.#entry = entry;
    for (const other of others)
      if (other.requests === 0 && !journals.has(other)) journals.report(other, 'other_session');
    for (const part of this.#earlyParts?.splice(0) ?? []) this.#writer.recordPart(entry, part);
    this.#writer.recordPart(entry, reply ?? 'interrupted');
    // A request whose reply has started an unseeded session holds nothing of that session, so nothing waits for it.
    if (this.#open && !this.request.entry && this.request.call.state === 'answered')
      this.#end(entry, this.#open, 'done');
  }

  onPart(part: RecordedPart): void {
    const entry = this.#entry;
    if (typeof part === 'object' && 'tools' in part && part.tools) this.parts.riskyTools.learn(part.tools);
    if (entry) this.#writer.recordPart(entry, part);
    else if (this.request.call.state === 'sent') this.#earlyParts = [...(this.#earlyParts ?? []), part];
  }

  onEndless(): void {
    if (this.#isGuarded && !this.#open) this.request.call.clearMark();
    this.#isGuarded = false;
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
    const isRenewed = this.#writer.isOpenEnded && listens(this.request.intent);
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
    const { entry, call } = this.request;
    const cause = this.#isGuarded && call.state !== 'admitted' ? FRONT_DEATHS[ending] : undefined;
    const isTakenOver = this.#endOrTakeOver(ending);
    if (entry && cause && !isTakenOver) this.parts.table.lose(entry, cause);
    return isTakenOver;
  }

  #endOrTakeOver(ending: Ending): boolean {
    const entry = this.#entry;
    const open = this.#open;
    this.#wakeRebuilds();
    if (!entry || !open || open.isCancelled) return false;
    if (open.effect !== 'messages' || !open.awaits) return this.#end(entry, open, ending);
    // The session was this WebSocket, whose client has left during the rebuild.
    if (isLive(entry.session?.state)) this.parts.table.apply(entry, { type: 'release' });
    return false;
  }

  get #open(): OpenCall | undefined {
    return this.#writer.open;
  }

  get #nowMs(): number {
    return this.parts.context.now();
  }

  /** A rebuild waits for its session's calls to leave their worker, and a suspect call's turn ends with that call. */
  #wakeRebuilds(): void {
    if (this.#isSuspect || this.request.entry?.isRebuilding) this.parts.tickSoon();
  }

  /** The call's front will send it again. */
  #takeBack(entry: Entry, journal: SessionJournal, open: OpenCall): boolean {
    // Its head was recorded, but has not passed.
    if (this.#writer.isOpenEnded) journal.open.push(open);
    this.#writer.isOpenEnded = false;
    if (open.effect === 'messages') open.wasAnswered = open.call.state !== 'sent';
    return journal.takeOver(open, 'front', entry.hash);
  }

  /** Says whether the call was interrupted, and has been taken over. */
  #end(entry: Entry, open: OpenCall, ending: Ending): boolean {
    const { session, hash } = entry;
    const journal = this.journals.peek(entry);
    if (!journal || !session) return false;
    const { state } = open.call;
    const isLeftStream =
      ending === 'client_left' && state === 'answering' && (this.#writer.isOpenEnded || this.#writer.hasContent);
    // Whether or not its client stayed for all of it, the journal then has the call as its worker ran it.
    const isWhole = isLeftStream || (state === 'answered' && !FRONT_DEATHS[ending]);
    if (isLeftStream && open.effect !== 'messages' && open.worker === session.owner) {
      if (!listens(this.request.intent)) journal.leftStreams++;
      this.journals.append(entry, { type: 'left', call: open.number, atMs: this.#nowMs });
    }
    if (isWhole || this.#writer.isOpenEnded || open.effect !== 'change' || !isLive(session.state)) {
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
    if (
      cause &&
      this.request.entry &&
      this.#learnIfPassed(hash, open) &&
      journal.orphan(open, cause, { hash, owner: session.owner })
    )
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
