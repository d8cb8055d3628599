// The journals of a gateway's sessions: which session has one, how large they may grow, and when they go.
//
// A session either has a journal that is unbroken since its first request, or has none and cannot be rebuilt. Whatever
// would leave a gap gives the journal up first: a failed write, a body that is too large, a call whose outcome is unknown.
//
// A gateway that keeps no journals would leave a gap in all of them. So a gateway that does keep them always has a mark of
// its own in the file `in-flight`, which any other gateway clears. The mark differs after a reboot, as nothing is synced.
import { Call } from '../owners/call.js';
import type { Context } from '../owners/context.js';
import type { Entry } from '../owners/entry.js';
import type { Leftovers } from '../owners/leftovers.js';
import type { Table } from '../owners/table.js';
import { GAPS, type Gap } from '../sessions/gaps.js';
import { hashId, shortHash } from '../sessions/ids.js';
import { isLive, type Session } from '../sessions/lifecycle.js';
import type { RecordedRequest } from '../sessions/recorded.js';
import { codeOf, messageOf } from '../system/log.js';
import { BOOT_ID } from '../system/process-identity.js';
import type { RecoveryContext } from './context.js';
import { staleValueIn } from './given-values.js';
import { BrokenJournal, bytesOf, JOURNAL_VERSION, type JournalEntry, type StaleValue } from './journal/entries.js';
import type { JournalStore } from './journal/files.js';
import { Summary } from './journal/summary.js';
import { type OpenCall, SessionJournal } from './session-journal.js';
import type { RebuildTally } from './tally.js';

const JOURNALS_ARE_KEPT = hashId(`\0journals are kept ${BOOT_ID}`);
const MAX_FINISHED = 10_000;
const WARN_AGAIN_MS = 60_000;

function sizeOf(journal: SessionJournal | number): number {
  return typeof journal === 'number' ? journal : journal.bytes;
}

export class Journals {
  bytes = 0;
  /** What a session's client may still bring back, and must not. That holds even once its journal has been given up. */
  readonly stale = new WeakMap<Entry, StaleValue[]>();
  readonly files: JournalStore;
  readonly #context: Context;
  readonly #table: Table;
  readonly #leftovers: Leftovers;
  /** A journal that has not been read yet, or is over, is only its size. */
  readonly #bySession = new Map<Entry, SessionJournal | number>();
  /** With `record`: the sizes of the journals that have outlived their sessions, oldest first. */
  readonly #finished = new Map<string, number>();
  #ownSlot: number | undefined;
  readonly #warnedAtMs = new Map<Gap, number>();
  readonly #tally: RebuildTally;

  constructor({ context, table, leftovers, files, tally }: RecoveryContext) {
    this.#leftovers = leftovers;
    this.#tally = tally;
    this.#context = context;
    this.#table = table;
    this.files = files;
    table.onChange((entry, before) => this.#changed(entry, before));
    table.onArchived = (entry) => this.#retire(entry);
  }

  /** False if journals are only kept, and no session is rebuilt from them. */
  get areReplayed(): boolean {
    return this.#context.policy.recovery?.rebuilds === true;
  }

  /** Call it once the table is loaded, and before the last gateway's marks are forgotten. */
  adopt(): void {
    const { slots } = this.#context;
    const areUnbroken = slots.leftOver().includes(JOURNALS_ARE_KEPT);
    for (const [hash, bytes] of this.files.list()) {
      const entry = this.#table.peek(hash);
      if (areUnbroken && entry?.hash === hash) this.#bySession.set(entry, bytes);
      else if (areUnbroken && !this.areReplayed) this.#finished.set(hash, bytes);
      else {
        this.files.remove(hash);
        continue;
      }
      this.bytes += bytes;
    }
    this.#ownSlot = slots.mark(JOURNALS_ARE_KEPT);
  }

  has(entry: Entry): boolean {
    return this.#bySession.has(entry);
  }

  /** The session's journal, if that is in memory. */
  peek(entry: Entry): SessionJournal | undefined {
    const journal = this.#bySession.get(entry);
    return typeof journal === 'object' ? journal : undefined;
  }

  /**
   * Reads an adopted journal when it is first needed. Throws if the gateway cannot read any file just now.
   * `wasInterrupted` says that the last gateway died while the session had a call in doubt.
   */
  of(entry: Entry, wasInterrupted = false): SessionJournal | undefined {
    const known = this.#bySession.get(entry);
    if (typeof known !== 'number') return known;
    if (!entry.session || !isLive(entry.session.state)) return undefined;
    const journal = new SessionJournal(known, []);
    try {
      this.#read(journal, entry, entry.session, wasInterrupted);
      this.#bySession.set(entry, journal);
      return journal;
    } catch (error) {
      journal.closeAll();
      if (!(error instanceof BrokenJournal) && codeOf(error) !== 'ENOENT') throw error;
      this.giveUp(entry, 'disk', messageOf(error));
      return undefined;
    }
  }

  /** Gives a session that has just come into being its journal. */
  start(entry: Entry): SessionJournal | undefined {
    const { session, hash } = entry;
    const old = this.#finished.get(hash);
    if (!session || entry.lasts === 'group') return undefined;
    if (old !== undefined) this.#remove(hash, old);
    const { acquiredAtMs, owner: worker } = session;
    const holders = this.#leftovers.of(hash)?.holders ?? [];
    if (holders.includes(worker)) return void this.report(entry, 'old_state');
    entry.gap = undefined;
    const { hashSeed, randomSeed } = this.#context.workers.get(worker) ?? {};
    this.#bySession.set(entry, Object.assign(new SessionJournal(0, [worker, ...holders]), { hashSeed, randomSeed }));
    this.append(entry, { type: 'start', version: JOURNAL_VERSION, acquiredAtMs, worker, hashSeed, randomSeed });
    return this.peek(entry);
  }

  /** Makes way for a journal that another host will send, through `appendBytes`. */
  expect(entry: Entry): void {
    this.#bySession.set(entry, 0);
  }

  /** Says whether the line was written. If it was not, the session has no journal any more. */
  append(entry: Entry, written: JournalEntry): boolean {
    return this.has(entry) && this.appendBytes(entry, bytesOf(written));
  }

  appendBytes(entry: Entry, bytes: Buffer): boolean {
    const { recovery } = this.#context.policy;
    const journal = this.#bySession.get(entry);
    if (journal === undefined || !recovery) return false;
    const before = sizeOf(journal);
    if (before + bytes.length > recovery.maxBytes) this.giveUp(entry, 'too_large');
    else if (!this.#makeRoom(bytes.length, recovery.budgetBytes)) this.giveUp(entry, 'no_room');
    else {
      try {
        this.files[before === 0 ? 'create' : 'append'](entry.hash, bytes);
        if (typeof journal === 'number') this.#bySession.set(entry, before + bytes.length);
        else journal.bytes += bytes.length;
        this.bytes += bytes.length;
      } catch (error) {
        this.giveUp(entry, 'disk', messageOf(error));
      }
    }
    return this.has(entry);
  }

  /** The session goes on, unless it was counting on a rebuild, but cannot be rebuilt from now on. */
  giveUp(entry: Entry, gap: Gap, detail?: string): void {
    const { session } = entry;
    const journal = this.#bySession.get(entry);
    if (journal === undefined) return;
    entry.gap = gap;
    this.#bySession.delete(entry);
    this.#remove(entry.hash, journal);
    if (typeof journal === 'object') {
      if (journal.isAwaiting) this.#table.lose(entry, journal.spoiledBy ?? 'call_resent');
      journal.closeAll();
    }
    if (isLive(session?.state)) this.report(entry, gap, detail);
  }

  /** Says whether the request brings back a stale value, which loses its session. */
  bringsStaleValue(entry: Entry, request: RecordedRequest): boolean {
    const stale = staleValueIn(request, this.stale.get(entry) ?? []);
    if (!stale) return false;
    const { call, route, field } = stale;
    const message = `a request has brought back the ${field} of the reply to call ${call}, ${route}, which differed in the rebuild`;
    this.#context.log.warn({ session: shortHash(entry.hash) }, message);
    this.#tally.noteDivergence({ route, field: `(${field})` });
    return true;
  }

  /** Counts a session that goes on without a journal. The log warns of each cause once a minute. */
  report(entry: Entry, gap: Gap, detail?: string): void {
    const { log, now } = this.#context;
    entry.gap = gap;
    const count = ++this.#tally.gaps[gap];
    const isNews = now() - (this.#warnedAtMs.get(gap) ?? -Infinity) >= WARN_AGAIN_MS;
    if (isNews) this.#warnedAtMs.set(gap, now());
    const message = `a session can no longer be rebuilt, since ${GAPS[gap]}${detail ? `: ${detail}` : ''}`;
    log[isNews ? 'warn' : 'debug']({ session: shortHash(entry.hash), cause: gap, count }, message);
  }

  /** Call it before the session's state is freed on its worker. */
  markOver(entry: Entry): void {
    const { session } = entry;
    const journal = this.#bySession.get(entry);
    if (journal === undefined || !session) return;
    if (typeof journal === 'object') journal.closeAll();
    this.#bySession.set(entry, sizeOf(journal));
    this.append(entry, { type: 'over', atMs: this.#context.now(), state: session.state, cause: session.cause });
  }

  /** Throws BrokenJournal if the file does not show all that the session's client has done. */
  #read(journal: SessionJournal, entry: Entry, session: Session, wasInterrupted: boolean): void {
    const { hash } = entry;
    const summary = new Summary(this.files.read(hash, true));
    if (summary.over || summary.acquiredAtMs !== session.acquiredAtMs) throw new BrokenJournal('it is over');
    journal.held.push(...summary.held, ...(this.#leftovers.of(hash)?.holders ?? []));
    journal.calls = summary.calls;
    journal.hashSeed = summary.hashSeed;
    journal.randomSeed = summary.randomSeed;
    this.stale.set(entry, summary.stale);
    journal.hasOverlapped = summary.hasOverlapped;
    for (const { digest, state, ...unsettled } of summary.unsettled.values()) {
      if (unsettled.effect !== 'change' || (state === 'answered' && !wasInterrupted)) continue;
      const call = new Call(this.#context.slots, state);
      // A journal does not count deaths, so a call that kills workers gets its three tries anew.
      const open: OpenCall = { ...unsettled, request: digest, call, awaits: undefined, deaths: 0 };
      if (!wasInterrupted || !journal.orphan(open, 'gateway_killed', { hash, owner: session.owner }))
        throw new BrokenJournal(`call ${open.number} has no whole reply`);
      call.step('break_off');
      journal.open.push(open);
    }
  }

  /** Says whether there is room. */
  #makeRoom(bytes: number, budgetBytes: number): boolean {
    while (this.bytes + bytes > budgetBytes) {
      const [oldest] = this.#finished;
      if (!oldest) return false;
      this.#remove(...oldest);
    }
    return true;
  }

  #remove(hash: string, journal: SessionJournal | number): void {
    const { slots, log } = this.#context;
    this.bytes -= sizeOf(journal);
    this.#finished.delete(hash);
    try {
      this.files.remove(hash);
    } catch (error) {
      // Without the mark, the next gateway trusts no journal.
      if (this.#ownSlot !== undefined) slots.clear(this.#ownSlot);
      this.#ownSlot = undefined;
      slots.tryToWrite();
      log.error({}, `cannot remove a journal, so none will outlast this gateway: ${messageOf(error)}`);
    }
  }

  #changed(entry: Entry, before: Session | undefined): void {
    if (!entry.session) this.#retire(entry);
    else if (isLive(before?.state) && !isLive(entry.session.state)) this.markOver(entry);
  }

  /** The session's record is gone. */
  #retire(entry: Entry): void {
    const journal = this.#bySession.get(entry);
    if (journal === undefined) return;
    this.#bySession.delete(entry);
    if (typeof journal === 'object') journal.closeAll();
    if (this.areReplayed) return void this.#remove(entry.hash, journal);
    this.#finished.set(entry.hash, sizeOf(journal));
    const [oldest] = this.#finished;
    if (oldest && this.#finished.size > MAX_FINISHED) this.#remove(...oldest);
  }
}
