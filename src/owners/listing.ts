import { hashId, isHashStart, isIdHash } from '../sessions/ids.js';
import type { Cause, State } from '../sessions/lifecycle.js';
import { BrokenOwnerFile, type FormerOwner, type OwnerFile } from './owner-file.js';
import { DiskStore } from './store.js';

/** One session, as its owner files tell it. */
export interface OwnerRecord {
  /** Null if the file holds just a worker ID. */
  session_id: string | null;
  /** The SHA-256 of the ID, which is the file's name. */
  hash: string;
  /** The session's further names. */
  aliases: string[];
  owner: string;
  state: State;
  cause: Cause | null;
  acquired_at: string;
  changed_at: string;
  /** These two are there once it has been rebuilt: how often, and which workers held it before. */
  rebuilds?: number;
  former_owners?: FormerOwner[];
  /** With recovery: why it cannot be rebuilt. */
  unrecoverable?: string;
}

export interface ReadOptions {
  /** Without it, the first broken file throws. */
  onBroken?: (path: string, problem: string) => void;
}

export function toRecord(hash: string, file: OwnerFile): OwnerRecord {
  const { session_id, owner, state, acquired_at } = file;
  const changed_at = file.changed_at ?? acquired_at;
  const past = {
    ...(file.recovered && { rebuilds: file.recovered.count, former_owners: file.former_owners }),
    ...(file.unrecoverable && { unrecoverable: file.unrecoverable }),
  };
  return { session_id, hash, aliases: [], owner, state, cause: file.cause ?? null, acquired_at, changed_at, ...past };
}

function read(store: DiskStore, hash: string, { onBroken }: ReadOptions): OwnerFile | undefined {
  try {
    return store.read(hash);
  } catch (error) {
    if (!(error instanceof BrokenOwnerFile)) throw error;
    if (!onBroken) throw new BrokenOwnerFile(`the owner file ${store.pathOf(hash)} cannot be used: ${error.message}`);
    onBroken(store.pathOf(hash), error.message);
    return undefined;
  }
}

/** One owner file. It holds a session, or else a further name of the session whose hash is `of`. */
export type Listing = OwnerRecord | { of: string; alias: string };

/** One file at a time, in the directory's order. */
export function* listOwnerFiles(directory: string, options: ReadOptions = {}): Generator<Listing> {
  const store = new DiskStore(directory);
  for (const name of store.names()) {
    const file = isIdHash(name) ? read(store, name, options) : undefined;
    if (file) yield file.alias_of ? { of: file.alias_of, alias: file.session_id ?? '' } : toRecord(name, file);
  }
}

/** All sessions, oldest first. `directory` is the one that holds `session-owners/`. */
export function readOwners(directory: string, options: ReadOptions = {}): OwnerRecord[] {
  const records = new Map<string, OwnerRecord>();
  const aliases: { of: string; alias: string }[] = [];
  for (const listing of listOwnerFiles(directory, options)) {
    if ('of' in listing) aliases.push(listing);
    else records.set(listing.hash, listing);
  }
  for (const { of, alias } of aliases) records.get(of)?.aliases.push(alias);
  return [...records.values()].sort((a, b) => Date.parse(a.acquired_at) - Date.parse(b.acquired_at));
}

/** The session that goes by this ID. To be quick, it lists no further name but the one asked for. */
export function readOwner(directory: string, id: string, options: ReadOptions = {}): OwnerRecord | undefined {
  return readByHash(new DiskStore(directory), hashId(id), id, options);
}

function readByHash(store: DiskStore, hash: string, id: string | null, options: ReadOptions): OwnerRecord | undefined {
  const file = read(store, hash, options);
  if (!file?.alias_of) return file && { ...toRecord(hash, file), session_id: file.session_id ?? id };
  const first = read(store, file.alias_of, options);
  return first && { ...toRecord(file.alias_of, first), aliases: [file.session_id ?? ''] };
}

/** Takes an ID, or the start of an ID's hash as logs show it. */
export function findOwner(directory: string, idOrHash: string): OwnerRecord | undefined {
  const exact = readOwner(directory, idOrHash);
  if (exact || !isHashStart(idOrHash)) return exact;
  const store = new DiskStore(directory);
  const matches: string[] = [];
  for (const name of store.names()) if (name.startsWith(idOrHash) && isIdHash(name)) matches.push(name);
  if (matches.length > 1)
    throw new Error(`${matches.length} sessions' hashes start with ${idOrHash}. Give more digits.`);
  return matches[0] === undefined ? undefined : readByHash(store, matches[0], null, {});
}

/** Looks up what a person has typed or pasted: as it is, without the spaces around it, and as the start of a hash. */
export function findTyped<Found>(typed: string, find: (idOrHash: string) => Found | undefined): Found | undefined {
  const digits = typed.replace(/\s/g, '').toLowerCase();
  for (const text of new Set([typed, typed.trim(), isHashStart(digits) ? digits : typed])) {
    const found = find(text);
    if (found) return found;
  }
  return undefined;
}

/** A file cannot know that its owner exited while no gateway was running. */
export function judgeRecord(record: OwnerRecord, isAlive: (owner: string) => boolean): OwnerRecord {
  const canBeLost = record.state === 'open' || record.state === 'unseeded';
  return canBeLost && !isAlive(record.owner) ? { ...record, state: 'lost', cause: 'owner_exited' } : record;
}
