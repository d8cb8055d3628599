import fs from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { History } from '../../src/admin/history.js';
import { NO_LOG } from '../../src/gateway/offline.js';
import { Entry } from '../../src/owners/entry.js';
import { findLoss, LossLog } from '../../src/owners/loss-log.js';
import { recordOf } from '../../src/owners/table-listing.js';
import { hashId, randomId } from '../../src/sessions/ids.js';
import { step } from '../../src/sessions/lifecycle.js';
import { newSite } from '../support/sites.js';

const AT = new Date(0).toISOString();
const LOST = { state: 'lost', cause: 'owner_exited', owner: 'a'.repeat(32), acquired_at: AT, changed_at: AT };

test('the record of losses keeps the latest within its bound, and a cut line spoils no other', async () => {
  const { dir } = newSite();
  const log = new LossLog(dir, 4096);
  for (let index = 0; index < 200; index++) {
    if (index === 199) fs.appendFileSync(join(dir, 'losses.jsonl'), `\n{"hash":"${hashId('cut')}","ver`);
    await log.add({ ...LOST, hash: hashId(`id-${index}`) }, 'worker-1');
  }
  const sizes = ['losses.jsonl', 'losses.old.jsonl'].map((name) => fs.statSync(join(dir, name)).size);
  expect(Math.max(...sizes)).toBeLessThan(4096 + 512);
  const found = ['id-0', 'id-185', 'cut', 'id-199'].map((id) => findLoss(dir, id)?.worker);
  expect(found).toEqual([undefined, 'worker-1', undefined, 'worker-1']);
});

test('no number of expiries pushes a loss out of the status or the record', async () => {
  const { dir } = newSite();
  const history = new History(NO_LOG, dir);
  const log = new LossLog(dir, 4096);
  for (let index = 0; index < 200; index++) {
    const entry = new Entry(hashId(`id-${index}`), `id-${index}`);
    const before = step(undefined, { type: 'seed', owner: randomId() }, index);
    const event = index === 0 ? { type: 'lose', cause: 'owner_exited' } : { type: 'expire', cause: 'idle_timeout' };
    entry.session = step(before, event, index);
    history.sessionChanged(entry, before, undefined);
    await log.add(recordOf(entry), null);
  }
  expect(history.losses).toHaveLength(51);
  expect(history.losses.at(-1).cause).toBe('owner_exited');
  expect(['id-0', 'id-1', 'id-199'].map((id) => findLoss(dir, id)?.state)).toEqual(['lost', undefined, 'expired']);
});
