// Writes one call into its session's journal: the request before it is sent, and each part of the reply before it passes.
import type { Entry } from '../owners/entry.js';
import type { SentRequest } from '../owners/recovery.js';
import { isLive } from '../sessions/lifecycle.js';
import {
  listens,
  type Recorded,
  type RecordedPart,
  type RecordedReply,
  type RecordedRequest,
} from '../sessions/recorded.js';
import type { RecoveryContext } from './context.js';
import { effectOf } from './journal/summary.js';
import type { Journals } from './journals.js';
import type { OpenCall, SessionJournal } from './session-journal.js';

export class CallWriter {
  /** Undefined if the call is in no journal. */
  open: OpenCall | undefined = undefined;
  /** Whether anything of the reply's body has been recorded. */
  hasContent = false;
  /** The reply is an open-ended stream. Nothing waits for its end, so the journal no longer counts the call as open. */
  isOpenEnded = false;
  #lastUpload: Buffer | undefined = undefined;

  constructor(
    private readonly parts: RecoveryContext,
    private readonly journals: Journals,
    private readonly request: SentRequest,
  ) {}

  /** `marksDelivery` is false once the front has its orders, and can no longer be asked for a `passing` entry. */
  recordRequest(entry: Entry, isNewSession: boolean, marksDelivery: boolean): void {
    this.open = this.#openCall(entry, isNewSession, marksDelivery);
  }

  #openCall(entry: Entry, isNewSession: boolean, marksDelivery: boolean): OpenCall | undefined {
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
    return this.#appendCall(entry, journal, told.request, told.marksDelivery && marksDelivery, resent);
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
    // A client that sends one call at a time has just shown that it got the last reply. A safe request shows nothing, since a
    // client may poll, or open its stream again, while it waits.
    const hasGoneOn = effect !== 'none' && !journal.hasOverlapped;
    const isOver = (open: OpenCall) => (resent ? open === resent : open.awaits === 'nobody' && hasGoneOn);
    const over = journal.open.filter(isOver);
    const unsettled = journal.open.filter((open) => !isOver(open)).map(({ number }) => number);
    const number = ++journal.calls;
    const needsMark = effect === 'change' && this.journals.areReplayed && this.request.entry;
    if (needsMark && !call.mark(entry.hash))
      return void this.journals.giveUp(entry, 'disk', 'a call cannot be marked as running');
    const isWritten = this.journals.append(entry, {
      type: 'call',
      call: number,
      atMs: this.parts.context.now(),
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
    journal.hasOverlapped ||= unsettled.length > 0 && effect !== 'none';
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

  recordPart(entry: Entry, part: RecordedPart): void {
    const { journals } = this;
    const open = this.open;
    if (!open || open.isCancelled) return;
    if (typeof part === 'string' || !('message' in part || 'upload' in part)) this.#recordReply(entry, open, part);
    else if ('message' in part) {
      this.request.call.step('ask_again');
      journals.append(entry, {
        type: 'message',
        call: open.number,
        atMs: this.parts.context.now(),
        message: part.message,
      });
    } else if (this.parts.riskyTools.includesAny(part.rpc?.tools)) journals.giveUp(entry, 'risky_tool');
    else if (this.#bringsStaleValue(entry, open, part.upload)) this.parts.table.lose(entry, 'replay_diverged');
    else journals.append(entry, { type: 'upload', call: open.number, ...part });
  }

  /** A value may begin in one part of a body, and end in the next. */
  #bringsStaleValue(entry: Entry, { request }: OpenCall, upload: Buffer): boolean {
    if (typeof request === 'string' || !this.journals.stale.get(entry)?.length) return false;
    const body = Buffer.concat([this.#lastUpload ?? Buffer.alloc(0), upload]);
    this.#lastUpload = upload;
    return this.journals.bringsStaleValue(entry, { ...request, body });
  }

  #recordReply(entry: Entry, open: OpenCall, reply: Recorded<RecordedReply>): void {
    const { call, intent } = this.request;
    if (typeof reply === 'string' && reply !== 'skip') return void this.journals.giveUp(entry, reply);
    if (reply === 'skip') {
      this.open = undefined;
      this.journals.append(entry, { type: 'endless', call: open.number });
    } else {
      call.onReplyPart(!reply.goesOn);
      open.deaths = 0;
      if (listens(intent) && reply.events?.some(([name]) => name !== ''))
        for (const other of this.journals.peek(entry)?.open ?? [])
          if (other.effect === 'change') other.mayHaveAsked = true;
      this.hasContent ||= reply.events?.some(([name]) => name !== '') ?? reply.piece?.[0] !== 0;
      this.journals.append(entry, {
        type: 'reply',
        call: open.number,
        atMs: this.parts.context.now(),
        reply: reply.tools ? { ...reply, tools: undefined } : reply,
      });
      if (!reply.isOpenEnded || !reply.goesOn) return;
      this.isOpenEnded = true;
    }
    this.journals.peek(entry)?.close(open);
    if (intent.signature === undefined) call.clearMark();
  }
}
