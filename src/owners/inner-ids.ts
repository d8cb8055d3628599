// A session's inner IDs: those that its worker gives out within it, as an MCP server gives one user many sessions.
//
// An inner ID never routes a request, so it needs no owner file of its own, and no place in a fleet's store. Its hash stands
// in its session's file, so that `decide` can refuse a request that brings the inner ID of another session on that worker.
import { hashId, hashInnerId } from '../sessions/ids.js';
import type { Intent, Outcome } from '../sessions/intent.js';
import type { Recovered } from '../sessions/recorded.js';
import type { Entry } from './entry.js';

/** For one session. Many clients never free theirs. */
export const MAX_INNER_IDS = 1000;

/** Takes in what a reply has given out or freed. Says whether the owner file must be written. */
export function settleInnerIds(entry: Entry, { inner, learnsAs }: Intent, { ids, succeeded }: Outcome): boolean {
  const isFreed = inner?.closes === true && succeeded;
  // Adding one again makes it the most recently used.
  for (const hash of inner?.hashes ?? []) if (entry.innerIds?.delete(hash) && !isFreed) entry.innerIds.add(hash);
  if (learnsAs !== 'inner_id' || ids.length === 0) return isFreed;
  entry.innerIds ??= new Set();
  const { innerIds } = entry;
  for (const id of ids) innerIds.add(hashInnerId(id));
  if (innerIds.size <= MAX_INNER_IDS) return true;
  // A client that only listens on a stream is still there.
  for (const { intent } of entry.running ?? [])
    for (const hash of intent.inner?.hashes ?? []) if (innerIds.delete(hash)) innerIds.add(hash);
  entry.innerIds = new Set([...innerIds].slice(-MAX_INNER_IDS));
  return true;
}

/** A replay pairs every inner ID that the session has ever had, and each later request would carry all those pairs. */
export function withoutFreedInnerIds({ innerIds, hash, aliases = [] }: Entry, recovered: Recovered): Recovered {
  if (!innerIds) return recovered;
  const names = new Set([hash, ...aliases.map((alias) => alias.hash)]);
  return { ...recovered, ids: recovered.ids.filter(([id]) => innerIds.has(hashInnerId(id)) || names.has(hashId(id))) };
}
