import { isIdHash, shortHash } from '../sessions/ids.js';
import type { SavedReply } from '../sessions/intent.js';
import { type Event, isLive, type LossCause, noSessions, type Session, step } from '../sessions/lifecycle.js';
import type { Recovered } from '../sessions/recorded.js';
import { refusalFor } from '../sessions/refusals.js';
import { messageOf } from '../system/log.js';
import { Archive, type PastState } from './archive.js';
import type { Context } from './context.js';
import { Entry, type Name, sessionOf } from './entry.js';
import { withoutFreedInnerIds } from './inner-ids.js';
import { BrokenOwnerFile, NewerOwnerFile, type OwnerFile, standInFile } from './owner-file.js';
import { Shards } from './shards.js';

export type ChangeListener = (entry: Entry, before: Session | undefined) => void;

/** Close values are the largest part of a session, and seldom needed. Past this many live sessions, they stay on disk. */
const SESSIONS_HELD_WHOLE = 10_000;

/** The sessions by name, in memory and on disk alike. Every change of state goes through `apply`. */
export class Table {
  readonly totals = noSessions();
  /** Hears of each session that leaves memory while its record stays. */
  onArchived: (entry: Entry) => void = () => {};
  readonly #shards = new Shards<Entry>();
  readonly #archive: Archive;
  readonly #listeners: ChangeListener[] = [];
  /** Sessions whose files are behind their memory. */
  readonly #unwritten = new Map<Entry, { slot: number; saved: SavedReply | undefined }>();
  #size = 0;

  constructor(private readonly context: Context) {
    this.#archive = new Archive(context.now());
  }

  get size(): number {
    return this.#size;
  }

  /** Open, unseeded and ended sessions. */
  get liveCount(): number {
    return this.totals.open + this.totals.unseeded + this.totals.ended;
  }

  onChange(listener: ChangeListener): void {
    this.#listeners.push(listener);
  }

  /** Safe to go through in slices, while the table changes. */
  *entries(shards = this.#shards.all): Generator<Entry> {
    for (const shard of shards) {
      for (const [hash, entry] of shard) if (hash === entry.hash) yield entry;
    }
  }

  /** The sessions whose hashes start with these two digits. */
  page(digits: string): Generator<Entry> {
    return this.entries([this.#shard(digits)]);
  }

  /** The hashes of archived sessions that start with these two digits. */
  archivedPage(digits: string): string[] {
    return this.#archive.page(digits);
  }

  /** Looks only in memory. */
  peek(hash: string): Entry | undefined {
    return this.#shard(hash).get(hash);
  }

  /** Whether there is a record by this name, in any state. It reads no file. */
  has(hash: string): boolean {
    return this.peek(hash)?.session !== undefined || this.#archive.stateOf(hash) !== undefined;
  }

  /** Every name of every record. Safe to go through in slices, while the table changes. */
  *hashes(): Generator<string> {
    for (const shard of this.#shards.all) yield* shard.keys();
    yield* this.#archive.hashes();
  }

  startingWith(hashStart: string): Entry | undefined {
    for (const [hash, entry] of this.#shard(hashStart)) if (hash.startsWith(hashStart)) return entry;
    const archived = this.archivedPage(hashStart).find((hash) => hash.startsWith(hashStart));
    return archived === undefined ? undefined : this.find(archived);
  }

  /** Also finds a file that this process did not write, so that its ID is never acquired over it. */
  find(hash: string): Entry | undefined {
    const known = this.peek(hash);
    if (known) return known;
    const archived = this.#archive.stateOf(hash);
    const file =
      this.#read(hash) ?? (archived && { ...standInFile(archived, this.context.now()), first_sight: true as const });
    if (archived) this.#unarchive(hash, archived);
    if (file) this.#addFromFile(hash, file);
    return this.peek(hash);
  }

  /** Frees the memory of a lost or expired session, and keeps its record until `untilMs`. */
  archive(entry: Entry, untilMs: number): boolean {
    const { session, hash } = entry;
    if (session?.state !== 'lost' && session?.state !== 'expired') return false;
    if (entry.aliases || entry.running || entry.waiters || entry.isRebuilding || this.#unwritten.has(entry))
      return false;
    const load = this.context.workers.get(session.owner)?.load;
    if (load) load.sessions[session.state]--;
    this.onArchived(entry);
    this.#shard(hash).delete(hash);
    this.#archive.add(hash, session.state, untilMs);
    return true;
  }

  /** Forgets up to `limit` archived sessions whose time is over. */
  forgetDue(limit: number): void {
    let left = limit;
    for (const hash of this.#archive.due(this.context.now())) {
      this.#forget(hash);
      if (--left === 0) return;
    }
  }

  /** Forgets one of the oldest archived sessions, and says whether there was any. */
  forgetOldest(): boolean {
    const hash = this.#archive.oldest();
    if (hash !== undefined) this.#forget(hash);
    return hash !== undefined;
  }

  /** The sessions of one shard, oldest first. Each call takes the next shard. */
  nextPage(): Generator<Entry> {
    return this.entries([this.#shards.next()]);
  }

  restoreFile(hash: string): void {
    const entry = this.find(hash);
    if (entry) this.rewrite(entry, entry.session?.state === 'fenced' ? this.savedReply(entry) : undefined);
  }

  load(): void {
    const aliases: [string, OwnerFile][] = [];
    for (const name of this.context.store.names()) {
      if (!isIdHash(name)) {
        this.context.log.warn({ file: this.context.store.pathOf(name) }, 'ignoring a file that is no owner file');
        continue;
      }
      const file = this.#read(name, true);
      if (file?.alias_of) aliases.push([name, file]);
      else if (file) this.#addFromFile(name, file);
    }
    for (const [name, file] of aliases) this.#addFromFile(name, file);
    this.context.savedBodies.keepOnly((hash) => this.peek(hash)?.hasSavedBody === true);
  }

  /** An entry with no session yet, to hold a lock. Give it back with `dropIfBlank`. */
  blank(hash: string, id: string): Entry {
    // A slice of a request's text would keep all of that text in memory.
    const entry = new Entry(hash, Buffer.from(id).toString());
    this.#shard(hash).set(hash, entry);
    return entry;
  }

  /** Starts a session and writes its first file. It throws, and leaves nothing behind, if the disk fails. */
  start({ hash, id }: Name, details: Partial<Pick<Entry, 'lasts' | 'key' | 'closeValues'>>, event: Event): Entry {
    const entry = this.blank(hash, id ?? '');
    entry.lasts = details.lasts;
    entry.key = details.key;
    entry.closeValues = details.closeValues;
    try {
      this.apply(entry, event);
    } finally {
      this.dropIfBlank(entry);
    }
    return entry;
  }

  /** The session's state cannot be trusted from now on, and so neither can the replies of its running calls. */
  lose(entry: Entry, cause: LossCause): void {
    const { session } = entry;
    this.apply(entry, { type: 'lose', cause });
    // An expired session stays expired, but it still has the calls that were running when it expired.
    if (session?.state === 'expired')
      entry.cutRunning(refusalFor('session_lost', { ...session, state: 'lost', cause }, entry.gap));
  }

  dropIfBlank(entry: Entry): void {
    if (!entry.session && this.peek(entry.hash) === entry) this.#shard(entry.hash).delete(entry.hash);
  }

  /**
   * Throws, and changes nothing, if a first file cannot be written or a last one removed. Any other change
   * holds in memory even if the disk fails: `flush` writes it later.
   */
  apply(entry: Entry, event: Event, saved?: SavedReply): void {
    if (this.peek(entry.hash) !== entry) return;
    const before = entry.session;
    const after = step(before, event, this.context.now());
    if (after === before) return;
    if (after?.state === 'fenced') {
      entry.closeValues = entry.brokenCalls = undefined;
      entry.hasSavedBody = saved?.bytes !== undefined;
    }
    if (!after) this.#remove(entry);
    else if (!before) this.context.store.create(entry.hash, entry.toFile(after, entry, saved));
    entry.session = after;
    if (before && after) this.rewrite(entry, saved);
    this.#changed(entry, before);
  }

  /** Gives a rebuilt session its new owner. Throws, and changes nothing, if its first file cannot be written. */
  move(entry: Entry, owner: string, rebuilt: Recovered): void {
    const before = entry.session;
    if (!before) return;
    const recovered = withoutFreedInnerIds(entry, rebuilt);
    const after = { ...before, owner };
    entry.closeValues = this.closeValues(entry);
    const formerOwners = entry.formerOwnersWith(before.owner, this.context.now());
    this.context.store.replace(entry.hash, { ...entry.toFile(after, entry), recovered, former_owners: formerOwners });
    entry.formerOwners = formerOwners;
    entry.session = after;
    entry.recovered = recovered;
    if (entry.aliases) this.rewrite(entry);
    this.#changed(entry, before);
  }

  addName(entry: Entry, name: Name): void {
    if (!entry.session) return;
    this.context.store.create(name.hash, entry.toFile(entry.session, name));
    this.#addAlias(entry, name);
  }

  /** The first name's file goes first: it is the one that counts after a crash between the writes. */
  rewrite(entry: Entry, saved?: SavedReply): void {
    const { session } = entry;
    if (!session) return;
    const { store, log } = this.context;
    const behind = this.#unwritten.get(entry);
    const reply = saved ?? behind?.saved;
    try {
      entry.closeValues = this.closeValues(entry);
      store.replace(entry.hash, entry.toFile(session, entry, reply));
      for (const name of entry.aliases ?? []) store.replace(name.hash, entry.toFile(session, name));
      this.#caughtUp(entry);
      this.#dropCloseValuesFromMemory(entry);
    } catch (error) {
      if (this.#unwritten.size === 0) {
        log.error(
          { session: shortHash(entry.hash) },
          `cannot update an owner file, and will keep trying: ${messageOf(error)}`,
        );
      }
      let slot = behind?.slot ?? -1;
      if (slot < 0 && (!isLive(session.state) || entry.brokenCalls)) slot = this.#markUntrusted(entry);
      this.#unwritten.set(entry, { slot, saved: reply });
    }
  }

  /** Writes up to `limit` files that are behind, and stops at the first failure. */
  flush(limit: number): void {
    let left = limit;
    for (const entry of this.#unwritten.keys()) {
      this.rewrite(entry);
      if (this.#unwritten.has(entry) || --left === 0) return;
    }
  }

  savedReply(entry: Entry): SavedReply | undefined {
    const unwritten = this.#unwritten.get(entry)?.saved;
    const file = unwritten ? undefined : this.#read(entry.hash);
    const saved = unwritten ?? file?.saved_reply ?? file?.saved_file;
    return saved?.bytes === undefined || saved.bytes === this.context.savedBodies.sizeOf(entry.hash)
      ? saved
      : undefined;
  }

  closeValues(entry: Entry): string | undefined {
    return entry.closeValues === null ? this.#read(entry.hash)?.carried : entry.closeValues;
  }

  #dropCloseValuesFromMemory(entry: Entry): void {
    if (this.liveCount > SESSIONS_HELD_WHOLE && entry.closeValues !== undefined) entry.closeValues = null;
  }

  /** Marks a session whose file still says that it is live, so that a later gateway does not believe that file. */
  #markUntrusted(entry: Entry): number {
    try {
      return this.context.slots.mark(entry.hash);
    } catch {
      return -1;
    }
  }

  #caughtUp(entry: Entry): void {
    const behind = this.#unwritten.get(entry);
    if (!behind) return;
    if (behind.slot >= 0) this.context.slots.clear(behind.slot);
    this.#unwritten.delete(entry);
  }

  #remove(entry: Entry): void {
    this.context.store.remove(entry.hash);
    if (entry.hasSavedBody) this.context.savedBodies.remove(entry.hash);
    this.#caughtUp(entry);
    this.#shard(entry.hash).delete(entry.hash);
    for (const { hash } of entry.aliases ?? []) {
      this.#shard(hash).delete(hash);
      this.#removeStray(hash);
    }
  }

  #forget(hash: string): void {
    const state = this.#archive.stateOf(hash);
    if (!state) return;
    this.context.store.remove(hash);
    this.#unarchive(hash, state);
    const gone = new Entry(hash, null);
    for (const listener of this.#listeners) listener(gone, undefined);
  }

  #unarchive(hash: string, state: PastState): void {
    this.#archive.delete(hash);
    this.#size--;
    this.totals[state]--;
  }

  #removeStray(hash: string): void {
    try {
      this.context.store.remove(hash);
    } catch (error) {
      this.context.log.error({ session: shortHash(hash) }, `cannot remove an owner file: ${messageOf(error)}`);
    }
  }

  #read(hash: string, starting = false): OwnerFile | undefined {
    const { store, log } = this.context;
    try {
      return store.read(hash, starting);
    } catch (error) {
      if (!(error instanceof BrokenOwnerFile)) throw error;
      const problem = `the owner file ${store.pathOf(hash)} cannot be used: ${error.message}`;
      if (starting && error instanceof NewerOwnerFile)
        throw new Error(`${problem}. Upgrade, or use another runtime_dir.`);
      log.error({ session: shortHash(hash) }, `${problem}. Its session counts as lost.`);
      return { ...standInFile('lost', this.context.now()), cause: 'broken_owner_file' };
    }
  }

  #addFromFile(hash: string, file: OwnerFile): void {
    if (file.alias_of) {
      const first = this.peek(file.alias_of);
      const session = first?.session;
      const broken = session?.cause === 'broken_owner_file';
      if (!first || !(broken || session?.acquiredAtMs === Date.parse(file.acquired_at))) {
        this.#removeStray(hash);
        return;
      }
      this.#addAlias(first, { hash, id: file.session_id });
      if (!broken && session?.state !== file.state) this.rewrite(first, this.savedReply(first));
      return;
    }
    const entry = Entry.fromFile(hash, file);
    const session = sessionOf(file);
    // Sharing the worker's copy of its ID saves memory in every session.
    entry.session = { ...session, owner: this.context.workers.get(session.owner)?.id ?? session.owner };
    this.#shard(hash).set(hash, entry);
    this.#changed(entry, undefined);
  }

  #addAlias(entry: Entry, name: Name): void {
    entry.aliases ??= [];
    entry.aliases.push(name);
    this.#shard(name.hash).set(name.hash, entry);
  }

  #changed(entry: Entry, before: Session | undefined): void {
    if (before) this.#count(before, -1);
    else {
      entry.activeAtMs = this.context.now();
      this.#dropCloseValuesFromMemory(entry);
    }
    if (entry.session) this.#count(entry.session, 1);
    // A session that moves in is not counted, or recycling would move the same sessions round for ever.
    const load =
      entry.session?.state === 'open' &&
      before?.state !== 'open' &&
      this.context.workers.get(entry.session.owner)?.load;
    if (load) load.opened++;
    for (const listener of this.#listeners) listener(entry, before);
  }

  #count({ state, owner }: Session, by: 1 | -1): void {
    this.#size += by;
    this.totals[state] += by;
    const load = this.context.workers.get(owner)?.load;
    if (!load) return;
    load.sessions[state] += by;
    if (by > 0 && state !== 'open' && isLive(state)) load.lingeringActiveAtMs = this.context.now();
  }

  #shard(hash: string): Map<string, Entry> {
    return this.#shards.of(hash);
  }
}
