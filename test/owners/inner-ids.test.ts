import { expect, test } from 'vitest';
import { Entry } from '../../src/owners/entry.js';
import { MAX_INNER_IDS, settleInnerIds } from '../../src/owners/inner-ids.js';
import { hashInnerId } from '../../src/sessions/ids.js';

test('past their limit, the inner IDs go that are neither used nor listened on', () => {
  const entry = new Entry('hash', 'ann');
  const give = (id) => settleInnerIds(entry, { learnsAs: 'inner_id' }, { succeeded: true, ids: [id] });
  const bringing = (id, closes = false) => ({ inner: { hashes: [hashInnerId(id)], closes } });
  for (const id of ['listening', 'used', 'kept by its server', 'idle']) give(id);
  for (let count = 4; count < MAX_INNER_IDS; count++) give(`filler ${count}`);
  entry.running = new Set([{ intent: bringing('listening') }]);
  settleInnerIds(entry, bringing('used'), { succeeded: true, ids: [] });
  settleInnerIds(entry, bringing('kept by its server', true), { succeeded: false, ids: [] });
  give('new');
  const has = (id) => entry.innerIds.has(hashInnerId(id));
  expect(['listening', 'used', 'kept by its server', 'new', 'idle'].map(has)).toEqual([true, true, true, true, false]);
  expect(entry.innerIds.size).toBe(MAX_INNER_IDS);
});
