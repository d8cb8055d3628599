// Lists a running host's sessions, for an operator who asks on another host of the fleet.
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Entry } from './entry.js';
import { type OwnerRecord, toRecord } from './listing.js';
import { BrokenOwnerFile } from './owner-file.js';
import type { OwnerReader } from './store.js';
import type { Table } from './table.js';

/** After reading this many files, the listing pauses so that requests are served. */
const FILES_PER_TURN = 20;

/** `owners` gives all the sessions whose hashes start with two digits, and `owner` the first that starts with any. */
export async function listTable(
  table: Table,
  store: OwnerReader,
  kind: string,
  digits: string,
): Promise<OwnerRecord[]> {
  if (kind !== 'owners') return [recordOf(table.startingWith(digits)) ?? []].flat();
  const records = new Map([...table.page(digits)].map((entry) => [entry.hash, recordOf(entry)]));
  for (const [index, hash] of table.archivedPage(digits).entries()) {
    if (index % FILES_PER_TURN === FILES_PER_TURN - 1) await nextTurn();
    records.set(hash, archivedRecord(store, hash) ?? recordOf(table.find(hash)));
  }
  return [...records.values()].filter((record) => record !== undefined);
}

/** Reads the file of a session that has left memory, without bringing the session back. */
function archivedRecord(store: OwnerReader, hash: string): OwnerRecord | undefined {
  try {
    const file = store.read(hash);
    return file && toRecord(hash, file);
  } catch (error) {
    if (error instanceof BrokenOwnerFile) return undefined;
    throw error;
  }
}

export function recordOf(entry: Entry | undefined): OwnerRecord | undefined {
  if (!entry?.session) return undefined;
  const aliases = entry.aliases?.map(({ id }) => id ?? '') ?? [];
  return { ...toRecord(entry.hash, entry.toFile(entry.session, entry)), aliases };
}
