import type { Entry } from '../owners/entry.js';
import type { Table } from '../owners/table.js';
import { fieldValue } from '../proxy/fields.js';
import type { Intent } from '../sessions/intent.js';

/** The name of the close value that the rules fill from a seed's Authorization. */
const CLOSE_VALUE = 'header.authorization';

/** What was last seen of each session, so that its close values are read only when its client has changed tokens. */
const latest = new WeakMap<Entry, string>();

/** The session's worker has accepted this request. Its token is kept for the app's close, as the seed's may expire. Says whether it is new. */
export function noteAuthorization(table: Table, entry: Entry, { recording }: Intent): boolean {
  const token = typeof recording === 'object' ? fieldValue(recording.request.fields, 'authorization') : undefined;
  if (token === undefined || latest.get(entry) === token) return false;
  const values = JSON.parse(table.closeValues(entry) ?? '{}');
  latest.set(entry, token);
  if (entry.closeValues === undefined || values[CLOSE_VALUE] === token) return true;
  entry.closeValues = JSON.stringify({ ...values, [CLOSE_VALUE]: token });
  table.rewrite(entry);
  return true;
}
