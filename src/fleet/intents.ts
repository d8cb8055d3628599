// What both ends of a routed request need to know of its intent.

import { hashId } from '../sessions/ids.js';
import type { Intent } from '../sessions/intent.js';
import { refusal } from '../sessions/refusals.js';

export const UNDECIDED = refusal(
  'unavailable',
  "The fleet's store is out of reach or refuses commands, or hosts are still publishing their sessions to it, " +
    'so nobody can say yet whether this session is new or lost. Nothing was sent; try again.',
);

export const STORE_FULL = refusal(
  'unavailable',
  "The fleet's store is full (maxmemory), so it cannot record a new session. Nothing was sent; try again.",
);

/** Of the IDs that it may name. */
export function hashesOf({ role, id, maybeIds }: Intent): string[] {
  if (role === 'follow') return [];
  return id === undefined ? (maybeIds?.map(hashId) ?? []) : [hashId(id)];
}

/** Whether it starts a session, if it names none that exists. */
export function needsRoom({ role, firstSight }: Intent): boolean {
  return role === 'seed' || (firstSight === true && role !== 'close');
}
