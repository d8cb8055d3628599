import type { SavedReply } from '../sessions/desk.js';
import { isIdHash, shortHash } from '../sessions/ids.js';
import { type Event, isLive, noSessions, type Session, step } from '../sessions/lifecycle.js';
import { messageOf } from '../system/log.js';
import type { Context } from './context.js';
import { Entry, type Name, sessionOf } from './entry.js';
import { BrokenOwnerFile, NewerOwnerFile, type OwnerFile } from './owner-file.js';

export type ChangeListener = (entry: Entry, before: Session | undefined) => void;

const NOBODY = '0'.repeat(32);
/** What a seed carried is the largest part of a session, and seldom needed. Past this many, it stays on disk. */
const SESSIONS_HELD_WHOLE = 10_000;

/** The sessions by name, in memory and on disk alike. Every change of state goes through `apply`. */
export class Table {
  readonly totals = noSessions();
  readonly #context: Context;
  // One Map of a million entries would stop the process each time that it grows.
  readonly #shards = Array.from({ length: 256 }, () => new Map<string, Entry>());
  readonly #listeners: ChangeListener[] = [];
  /** Sessions whose files are behind their memory. */
  readonly #unwritten = new Map<Entry, { slot: number; saved: SavedReply | undefined }>();
  #size = 0;

  constructor(context: Context) {
    this.#context = context;
  }

  get size(): number {
    return this.#size;
  }

  onChange(listener: ChangeListener): void {
    this.#listeners.push(listener);
  }

  /** Safe to go through in slices, while the table changes. */
  *entries(shards = this.#shards): Generator<Entry> {
    for (const shard of shards) {
      for (const [hash, entry] of shard) if (hash === entry.hash) yield entry;
    }
  }

  /** Those whose hashes start with these two digits. */
  page(digits: string): Generator<Entry> {
    return this.entries([this.#shard(digits)]);
  }

  peek(hash: string): Entry | undefined {
    return this.#shard(hash).get(hash);
  }

  /** Whether there is a record by this name, in any state. It reads no file. */
  has(hash: string): boolean {
    return this.peek(hash)?.session !== undefined;
  }

  /** Every name of every record. Safe to go through in slices, while the table changes. */
  *hashes(): Generator<string> {
    for (const shard of this.#shards) yield* shard.keys();
  }

  startingWith(hashStart: string): Entry | undefined {
    for (const [hash, entry] of this.#shard(hashStart)) if (hash.startsWith(hashStart)) return entry;
    return undefined;
  }

  /** Also finds a file that this process did not write, so that its ID is never acquired over it. */
  find(hash: string): Entry | undefined {
    const known = this.peek(hash);
    if (known) return known;
    const file = this.#read(hash);
    if (file) this.#take(hash, file);
    return this.peek(hash);
  }

  load(): void {
    const aliases: [string, OwnerFile][] = [];
    for (const name of this.#context.store.names()) {
      if (!isIdHash(name)) {
        this.#context.log.warn({ file: this.#context.store.pathOf(name) }, 'ignoring a file that is no owner file');
        continue;
      }
      const file = this.#read(name, true);
      if (file?.alias_of) aliases.push([name, file]);
      else if (file) this.#take(name, file);
    }
    for (const [name, file] of aliases) this.#take(name, file);
  }

  /** An entry with no session yet, to hold a lock. Give it back with `dropIfBlank`. */
  blank(hash: string, id: string): Entry {
    // A slice of a request's text would keep all of that text in memory.
    const entry = new Entry(hash, Buffer.from(id).toString());
    this.#shard(hash).set(hash, entry);
    return entry;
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
    const after = step(before, event, this.#context.now());
    if (after === before) return;
    if (after?.state === 'fenced') entry.carried = entry.brokenCall = entry.lastCall = undefined;
    if (!after) this.#remove(entry);
    else if (!before) this.#context.store.create(entry.hash, entry.toFile(after, entry, saved));
    entry.session = after;
    if (before && after) this.rewrite(entry, saved);
    this.#changed(entry, before);
  }

  addName(entry: Entry, name: Name): void {
    if (!entry.session) return;
    this.#context.store.create(name.hash, entry.toFile(entry.session, name));
    this.#link(entry, name);
  }

  /** The first name's file goes first: it is the one that counts after a crash between the writes. */
  rewrite(entry: Entry, saved?: SavedReply): void {
    const { session } = entry;
    if (!session) return;
    const { store, log } = this.#context;
    const behind = this.#unwritten.get(entry);
    const reply = saved ?? behind?.saved;
    try {
      entry.carried = this.carried(entry);
      store.replace(entry.hash, entry.toFile(session, entry, reply));
      for (const name of entry.aliases ?? []) store.replace(name.hash, entry.toFile(session, name));
      this.#caughtUp(entry);
      this.#slim(entry);
    } catch (error) {
      if (this.#unwritten.size === 0) {
        log.error(
          { session: shortHash(entry.hash) },
          `cannot update an owner file, and will keep trying: ${messageOf(error)}`,
        );
      }
      let slot = behind?.slot ?? -1;
      if (slot < 0 && (!isLive(session.state) || entry.brokenCall !== undefined)) slot = this.#distrust(entry);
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
    return this.#unwritten.get(entry)?.saved ?? this.#read(entry.hash)?.saved_reply;
  }

  carried(entry: Entry): string | undefined {
    return entry.carried === null ? this.#read(entry.hash)?.carried : entry.carried;
  }

  #slim(entry: Entry): void {
    if (this.#size > SESSIONS_HELD_WHOLE && entry.carried !== undefined) entry.carried = null;
  }

  /** Its file still says that it is live, which a later gateway must not believe. */
  #distrust(entry: Entry): number {
    try {
      return this.#context.slots.mark(entry.hash);
    } catch {
      return -1;
    }
  }

  #caughtUp(entry: Entry): void {
    const behind = this.#unwritten.get(entry);
    if (!behind) return;
    if (behind.slot >= 0) this.#context.slots.clear(behind.slot);
    this.#unwritten.delete(entry);
  }

  #remove(entry: Entry): void {
    this.#context.store.remove(entry.hash);
    this.#caughtUp(entry);
    this.#shard(entry.hash).delete(entry.hash);
    for (const { hash } of entry.aliases ?? []) {
      this.#shard(hash).delete(hash);
      this.#removeStray(hash);
    }
  }

  #removeStray(hash: string): void {
    try {
      this.#context.store.remove(hash);
    } catch (error) {
      this.#context.log.error({ session: shortHash(hash) }, `cannot remove an owner file: ${messageOf(error)}`);
    }
  }

  #read(hash: string, starting = false): OwnerFile | undefined {
    const { store, log, now } = this.#context;
    try {
      return store.read(hash, starting);
    } catch (error) {
      if (!(error instanceof BrokenOwnerFile)) throw error;
      const problem = `the owner file ${store.pathOf(hash)} cannot be used: ${error.message}`;
      if (starting && error instanceof NewerOwnerFile)
        throw new Error(`${problem}. Upgrade, or use another runtime_dir.`);
      log.error({ session: shortHash(hash) }, `${problem}. Its session counts as lost.`);
      const acquired_at = new Date(now()).toISOString();
      return { version: 0, session_id: null, owner: NOBODY, state: 'lost', cause: 'broken_owner_file', acquired_at };
    }
  }

  #take(hash: string, file: OwnerFile): void {
    if (file.alias_of) {
      const first = this.peek(file.alias_of);
      const session = first?.session;
      const broken = session?.cause === 'broken_owner_file';
      if (!first || !(broken || session?.acquiredAtMs === Date.parse(file.acquired_at))) {
        this.#removeStray(hash);
        return;
      }
      this.#link(first, { hash, id: file.session_id });
      if (!broken && session?.state !== file.state) this.rewrite(first, this.savedReply(first));
      return;
    }
    const entry = Entry.fromFile(hash, file);
    const session = sessionOf(file);
    // Sharing the worker's copy of its ID saves memory in every session.
    entry.session = { ...session, owner: this.#context.workers.get(session.owner)?.id ?? session.owner };
    this.#shard(hash).set(hash, entry);
    this.#changed(entry, undefined);
  }

  #link(entry: Entry, name: Name): void {
    entry.aliases ??= [];
    entry.aliases.push(name);
    this.#shard(name.hash).set(name.hash, entry);
  }

  #changed(entry: Entry, before: Session | undefined): void {
    if (before) this.#count(before, -1);
    else {
      entry.activeAtMs = this.#context.now();
      this.#slim(entry);
    }
    if (entry.session) this.#count(entry.session, 1);
    for (const listener of this.#listeners) listener(entry, before);
  }

  #count({ state, owner }: Session, by: 1 | -1): void {
    this.#size += by;
    this.totals[state] += by;
    const load = this.#context.workers.get(owner)?.load;
    if (!load) return;
    load.sessions[state] += by;
    if (by < 0) return;
    if (state === 'open') load.opened++;
    else if (isLive(state)) load.lingeringActiveAtMs = this.#context.now();
  }

  #shard(hash: string): Map<string, Entry> {
    return this.#shards[(digit(hash, 0) << 4) | digit(hash, 1)] as Map<string, Entry>;
  }
}

function digit(hex: string, index: number): number {
  const code = hex.charCodeAt(index);
  return (code < 97 ? code : code - 87) & 15;
}
