// Keeps each session's journal equal to what its client has seen, and works out what an interrupted call leaves behind.
//
// A session either has a journal that is unbroken since its first request, or has none and cannot be rebuilt. Whatever
// would leave a gap removes the journal first: a failed write, a body that is too large, a call whose outcome is unknown.
//
// One kind of gap can be closed instead. If a call's front or worker dies before its reply, the call is left out, the
// session is rebuilt without it, and the call is sent again. When only the client can do that, the call is "awaited",
// and any other request loses the session, since it shows that the client has carried on.
//
// A gateway that keeps no journals would leave a gap in all of them. So one that does keep them always has a mark of
// its own in the file `in-flight`, which any other gateway clears. The mark differs after a reboot, as nothing is synced.
import { JOURNAL_VERSION, type JournalEntry, lineOf } from '../journal/entries.js';
import { BrokenJournal, digestOf, kindOf, summarize } from '../journal/summary.js';
import { hashId, shortHash } from '../sessions/ids.js';
import type { Ending, Intent } from '../sessions/intent.js';
import { isLive, type LossCause, type Session } from '../sessions/lifecycle.js';
import type { DeliveryMark, Recorded, RecordedEvent, RecordedReply } from '../sessions/recorded.js';
import { formatAddress, type Worker } from '../sessions/worker.js';
import { codeOf, messageOf } from '../system/log.js';
import { BOOT_ID } from '../system/process-identity.js';
import type { Context } from './context.js';
import type { Entry } from './entry.js';
import { type OpenCall, SessionJournal } from './session-journal.js';
import type { Table } from './table.js';

const JOURNALS_ARE_KEPT = hashId(`\0journals are kept ${BOOT_ID}`);
const MAX_FINISHED = 10_000;
const MAX_DEATHS = 3;
const WARN_AGAIN_MS = 60_000;

const FRONT_DEATHS: Partial<Record<Ending, LossCause>> = {
  front_killed: 'front_killed',
  gateway_stopped: 'gateway_killed',
  link_broke: 'link_broke',
};

function bytesOf(journal: SessionJournal | number): number {
  return typeof journal === 'number' ? journal : journal.bytes;
}

export class Journaling {
  bytes = 0;
  /** How many sessions have lost their journals. */
  dropped = 0;
  /** With `record`: the sizes of the journals that have outlived their sessions, oldest first. */
  readonly #finished = new Map<string, number>();
  #ownSlot: number | undefined;
  #warnedAtMs = -Infinity;

  constructor(
    private readonly context: Context,
    private readonly table: Table,
  ) {
    table.onChange((entry, before) => this.#changed(entry, before));
    table.onArchived = (entry) => this.#retire(entry);
  }

  get isOn(): boolean {
    return this.#ownSlot !== undefined;
  }

  /** Call it once the table is loaded, and before the last gateway's marks are forgotten. */
  adopt(): void {
    const { journals, slots, policy } = this.context;
    const areUnbroken = policy.recovery !== undefined && slots.leftOver().includes(JOURNALS_ARE_KEPT);
    for (const [hash, bytes] of journals?.list() ?? []) {
      const entry = this.table.peek(hash);
      if (areUnbroken && entry?.hash === hash) entry.journal = bytes;
      else if (areUnbroken && !policy.recovery?.rebuilds) this.#finished.set(hash, bytes);
      else {
        journals?.remove(hash);
        continue;
      }
      this.bytes += bytes;
    }
    if (policy.recovery) this.#ownSlot = slots.mark(JOURNALS_ARE_KEPT);
  }

  /** The last gateway died with calls of this session in flight. Says whether the session can go on. */
  adoptInterrupted(entry: Entry): boolean {
    const journal = this.context.policy.recovery?.rebuilds ? this.of(entry, true) : undefined;
    return journal !== undefined && this.#hold(entry, journal);
  }

  /** Reads an adopted journal when it is first needed. Throws if the gateway cannot read any file just now. */
  of(entry: Entry, wasInterrupted = false): SessionJournal | undefined {
    const { journal: bytes, session } = entry;
    if (typeof bytes !== 'number') return bytes;
    if (!session || !isLive(session.state)) return undefined;
    try {
      const summary = summarize(this.context.journals?.lines(entry.hash, true) ?? []);
      if (summary.over || summary.acquiredAtMs !== session.acquiredAtMs) throw new BrokenJournal('it is over');
      const { calls, hasOverlapped } = summary;
      const journal = Object.assign(new SessionJournal(bytes, [...summary.held]), { calls, hasOverlapped });
      for (const { digest, ...call } of summary.unsettled.values()) {
        if (call.kind !== 'change' || (call.reply === 'whole' && !wasInterrupted)) continue;
        const open: OpenCall = { ...call, request: digest, stage: 'running', deaths: 0 };
        if (!wasInterrupted || !this.#orphan(journal, open, 'gateway_killed', session))
          throw new BrokenJournal(`call ${call.call} has no whole reply`);
        journal.open.push(open);
      }
      entry.journal = journal;
      return journal;
    } catch (error) {
      if (!(error instanceof BrokenJournal) && codeOf(error) !== 'ENOENT') throw error;
      this.drop(entry, `its journal cannot be used: ${messageOf(error)}`);
      return undefined;
    }
  }

  /** Why this request shows that its session cannot go on after an interrupted call, if it does. */
  lossBy(entry: Entry, { journal: request }: Intent): LossCause | undefined {
    const journal = this.of(entry);
    if (journal?.slot === undefined || request === 'skip') return undefined;
    const resent = typeof request === 'object' ? journal.resentBy(request) : undefined;
    if (resent?.stage === 'maybe delivered') return 'call_resent';
    return !resent && journal.open.some(({ stage }) => stage === 'awaited') ? 'call_not_resent' : undefined;
  }

  /** Records a request that is about to be sent. `isFirst` says that it has brought its session into being. */
  begin(entry: Entry, intent: Intent, worker: Worker, isFirst: boolean): OpenCall | undefined {
    const { journal: request = 'never', role, marksDelivery } = intent;
    if (!this.isOn || request === 'skip' || !isLive(entry.session?.state)) return undefined;
    const journal = isFirst && request !== 'never' && entry.journal === undefined ? this.#start(entry) : this.of(entry);
    if (!journal) return undefined;
    if (request === 'never') return void this.drop(entry, 'it had a request that cannot be recorded or replayed');
    const resent = journal.resentBy(request);
    // The replay has already sent all the messages of a WebSocket.
    if (resent?.kind === 'messages') return this.#resume(journal, Object.assign(resent, { stage: 'running' as const }));
    if (resent) journal.close(resent);
    // A client that sends one call at a time has just shown that it got the last reply.
    else if (!journal.hasOverlapped) journal.open = journal.open.filter(({ stage }) => stage !== 'maybe delivered');
    const unsettled = journal.open.length > 0 ? journal.open.map(({ call }) => call) : undefined;
    const kind = kindOf(request, role === 'seed' || role === 'close');
    const isMarked = marksDelivery && kind === 'change' ? true : undefined;
    const call = ++journal.calls;
    const isSeed = kind === 'seed' || undefined;
    const atMs = this.context.now();
    const replaces = resent?.call;
    if (
      !this.append(entry, {
        type: 'call',
        call,
        atMs,
        worker: worker.id,
        request,
        isSeed,
        replaces,
        unsettled,
        isMarked,
      })
    )
      return undefined;
    const deaths = resent?.deaths ?? 0;
    const open: OpenCall = {
      call,
      worker: worker.id,
      kind,
      request,
      stage: 'running',
      reply: 'none',
      mayHavePassed: !isMarked,
      deaths,
      wasSuspect: deaths > 0,
    };
    journal.hasOverlapped ||= unsettled !== undefined;
    journal.open.push(open);
    return this.#resume(journal, open);
  }

  markFor(entry: Entry, { call, mayHavePassed }: OpenCall): DeliveryMark | undefined {
    if (mayHavePassed) return undefined;
    return { path: this.context.journals?.pathOf(entry.hash) ?? '', line: lineOf({ type: 'passing', call }) };
  }

  recordReply(entry: Entry, open: OpenCall, reply: Recorded<RecordedReply> = 'never'): void {
    const isRead = typeof open.request === 'object' && open.request.method === 'GET';
    if (reply === 'skip' && (isRead || open.kind === 'safe')) {
      open.kind = 'safe';
      if (typeof entry.journal === 'object') entry.journal.close(open);
      this.append(entry, { type: 'endless', call: open.call });
    } else if (typeof reply === 'string') this.drop(entry, 'it had a reply that cannot be recorded');
    if (typeof reply === 'string') return;
    open.reply = reply.goesOn ? 'begun' : 'whole';
    open.deaths = 0;
    this.append(entry, { type: 'reply', call: open.call, atMs: this.context.now(), reply });
  }

  recordMessage(entry: Entry, open: OpenCall, message: RecordedEvent): void {
    open.reply = 'none';
    this.append(entry, { type: 'message', call: open.call, atMs: this.context.now(), message });
  }

  /** The call never left, so it is recorded again when it does. */
  onUnsent(entry: Entry, open: OpenCall): void {
    const { journal } = entry;
    if (typeof journal !== 'object') return;
    open.stage = 'resending';
    if (!this.context.policy.recovery?.rebuilds && open.kind === 'change')
      this.drop(entry, 'one of its calls could not be sent');
    else if (!this.#hold(entry, journal)) this.drop(entry, 'an interrupted call cannot be marked');
  }

  /** The call's worker has died or dropped it, and its front can send it again. Says whether that may happen. */
  onWorkerFailed(entry: Entry, open: OpenCall | undefined, worker: Worker, isAtFault: boolean): boolean {
    const journal = this.context.policy.recovery?.rebuilds ? this.of(entry) : undefined;
    if (!journal || !isLive(entry.session?.state)) return false;
    if (!open) return true;
    if (isAtFault && open.reply === 'none' && ++open.deaths >= MAX_DEATHS) {
      this.table.lose(entry, 'call_kills_workers');
      this.context.onRebuild?.({ isMove: false, durationMs: 0, failure: 'call_kills_workers' });
      return false;
    }
    open.stage = 'resending';
    // After a move, the session's new owner has never had this call.
    if (open.kind !== 'safe' && worker.id === entry.session?.owner) journal.spoiledBy ??= 'worker_dropped_call';
    // A master's next child accepts the connections that were waiting for this one.
    const address = formatAddress(worker.address);
    journal.held.push(address);
    return this.append(entry, { type: 'avoid', address }) && this.#hold(entry, journal);
  }

  /** A call's request is over. Says whether the session goes on although the call was interrupted. */
  onEnded(entry: Entry, open: OpenCall, ending: Ending): boolean {
    const { journal, session } = entry;
    if (typeof journal !== 'object' || !session) return false;
    const isDelivered = ending === 'done' && open.reply === 'whole';
    if (isDelivered || open.kind !== 'change' || !isLive(session.state)) {
      journal.close(open);
      this.#resume(journal, open);
      return false;
    }
    // A client that leaves while its call waits to be sent again may send the call itself.
    const whileWaiting = open.stage === 'resending' && ending === 'client_left' ? 'call_not_resent' : undefined;
    const cause = this.context.policy.recovery?.rebuilds ? (FRONT_DEATHS[ending] ?? whileWaiting) : undefined;
    if (
      cause &&
      this.#learnIfPassed(entry, open) &&
      this.#orphan(journal, open, cause, session) &&
      this.#hold(entry, journal)
    )
      return true;
    this.drop(entry, 'the outcome of one of its calls is unknown');
    return false;
  }

  /** Says whether the entry was written. If it was not, the session has no journal any more. */
  append(entry: Entry, written: JournalEntry): boolean {
    const { journals, policy } = this.context;
    const { journal } = entry;
    if (journal === undefined || !journals || !policy.recovery) return false;
    const line = lineOf(written);
    const before = bytesOf(journal);
    try {
      if (before + line.length > policy.recovery.maxBytes) throw new Error('it passes sessions.replay.max_bytes');
      this.#makeRoom(line.length, policy.recovery.budgetBytes);
      const bytes = before === 0 ? journals.create(entry.hash, line) : journals.append(entry.hash, line);
      if (typeof journal === 'number') entry.journal = before + bytes;
      else journal.bytes += bytes;
      this.bytes += bytes;
      return true;
    } catch (error) {
      this.drop(entry, `its journal cannot be written: ${messageOf(error)}`);
      return false;
    }
  }

  /** The session goes on, unless it was counting on a rebuild, but cannot be rebuilt from now on. */
  drop(entry: Entry, why: string): void {
    const { journal, session } = entry;
    if (journal === undefined) return;
    const { log, now } = this.context;
    const needed = typeof journal === 'object' && journal.slot !== undefined;
    entry.journal = undefined;
    this.#remove(entry.hash, journal);
    if (needed) this.table.lose(entry, journal.spoiledBy ?? 'call_resent');
    if (needed) this.#release(journal);
    if (!isLive(session?.state)) return;
    this.dropped++;
    const isNews = now() - this.#warnedAtMs >= WARN_AGAIN_MS;
    if (isNews) this.#warnedAtMs = now();
    log[isNews ? 'warn' : 'debug'](
      { session: shortHash(entry.hash) },
      `a session can no longer be rebuilt, since ${why}`,
    );
  }

  /** Call it before the session's state is freed on its worker. */
  markOver(entry: Entry): void {
    const { session, journal } = entry;
    if (journal === undefined || !session) return;
    if (typeof journal === 'object') this.#release(journal);
    entry.journal = bytesOf(journal);
    this.append(entry, { type: 'over', atMs: this.context.now(), state: session.state, cause: session.cause });
  }

  #start(entry: Entry): SessionJournal | undefined {
    const { session, group, hash } = entry;
    const old = this.#finished.get(hash);
    if (!session || group) return undefined;
    if (old !== undefined) this.#remove(hash, old);
    entry.journal = new SessionJournal(0, [session.owner]);
    const { acquiredAtMs, owner: worker } = session;
    return this.append(entry, { type: 'start', version: JOURNAL_VERSION, acquiredAtMs, worker })
      ? entry.journal
      : undefined;
  }

  /** The call has no front any more. Says whether its session can go on. */
  #orphan(journal: SessionJournal, open: OpenCall, cause: LossCause, { owner }: Session): boolean {
    const hasPassed = open.reply !== 'none' && open.mayHavePassed && open.stage === 'running';
    if (hasPassed && open.reply === 'begun') return false;
    if (typeof open.request !== 'string') open.request = digestOf(open.request);
    open.stage = hasPassed ? 'maybe delivered' : 'awaited';
    if (!hasPassed && open.worker === owner) journal.spoiledBy ??= cause;
    return true;
  }

  /** False if the journal cannot be read. */
  #learnIfPassed(entry: Entry, open: OpenCall): boolean {
    if (open.mayHavePassed || open.reply === 'none') return true;
    try {
      const { unsettled } = summarize(this.context.journals?.lines(entry.hash, true) ?? []);
      open.mayHavePassed = unsettled.get(open.call)?.mayHavePassed ?? true;
      return true;
    } catch {
      return false;
    }
  }

  /** Has the next gateway look at the session's interrupted calls too. Says whether that is on disk. */
  #hold(entry: Entry, journal: SessionJournal): boolean {
    try {
      if (journal.interrupted.length > 0) journal.slot ??= this.context.slots.mark(entry.hash);
      return true;
    } catch {
      return false;
    }
  }

  #resume(journal: SessionJournal, open: OpenCall): OpenCall {
    if (journal.slot !== undefined && journal.interrupted.length === 0) this.#release(journal);
    return open;
  }

  #release(journal: SessionJournal): void {
    if (journal.slot !== undefined) this.context.slots.clear(journal.slot);
    journal.slot = undefined;
  }

  #makeRoom(bytes: number, budgetBytes: number): void {
    while (this.bytes + bytes > budgetBytes) {
      const [oldest] = this.#finished;
      if (!oldest) throw new Error('all journals together pass sessions.replay.budget');
      this.#remove(...oldest);
    }
  }

  #remove(hash: string, journal: SessionJournal | number): void {
    this.bytes -= bytesOf(journal);
    this.#finished.delete(hash);
    try {
      this.context.journals?.remove(hash);
    } catch (error) {
      // Without the mark, the next gateway trusts no journal.
      if (this.#ownSlot !== undefined && this.#ownSlot >= 0) this.context.slots.clear(this.#ownSlot);
      this.#ownSlot = -1;
      this.context.log.error({}, `cannot remove a journal, so none will outlast this gateway: ${messageOf(error)}`);
    }
  }

  #changed(entry: Entry, before: Session | undefined): void {
    if (!entry.session) this.#retire(entry);
    else if (entry.journal !== undefined && isLive(before?.state) && !isLive(entry.session.state)) this.markOver(entry);
  }

  /** The session's record is gone. */
  #retire(entry: Entry): void {
    const { journal, hash } = entry;
    if (journal === undefined) return;
    entry.journal = undefined;
    if (typeof journal === 'object') this.#release(journal);
    if (this.context.policy.recovery?.rebuilds) return void this.#remove(hash, journal);
    this.#finished.set(hash, bytesOf(journal));
    const [oldest] = this.#finished;
    if (oldest && this.#finished.size > MAX_FINISHED) this.#remove(...oldest);
  }
}
