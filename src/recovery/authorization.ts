import type { Entry } from '../owners/entry.js';
import type { Table } from '../owners/table.js';
import { fieldValue } from '../proxy/fields.js';
import type { Intent } from '../sessions/intent.js';

/** The name of the close value that the rules fill from a seed's Authorization. */
const CLOSE_VALUE = 'header.authorization';

const REMEMBERED_TOKENS = 3;

/** Each session's latest tokens. A slow call with an old one can be answered after a quick call with the new. */
const latest = new WeakMap<Entry, string[]>();

/** The session's worker has accepted this request. Its token is kept for the app's close, as the seed's may expire. Says whether it is new. */
export function noteAuthorization(table: Table, entry: Entry, { recording }: Intent): boolean {
  const token = typeof recording === 'object' ? fieldValue(recording.request.fields, 'authorization') : undefined;
  if (token === undefined || latest.get(entry)?.includes(token)) return false;
  const values = JSON.parse(table.closeValues(entry) ?? '{}');
  latest.set(entry, [token, ...(latest.get(entry) ?? [])].slice(0, REMEMBERED_TOKENS));
  if (entry.closeValues === undefined || values[CLOSE_VALUE] === token) return true;
  entry.closeValues = JSON.stringify({ ...values, [CLOSE_VALUE]: token });
  table.rewrite(entry);
  return true;
}
