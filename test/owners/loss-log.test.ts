import fs from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { findLoss, LossLog } from '../../src/owners/loss-log.js';
import { hashId } from '../../src/sessions/ids.js';
import { newSite } from '../support/sites.js';

const LOST = { state: 'lost', cause: 'owner_exited', owner: 'a'.repeat(32), acquiredAtMs: 0, changedAtMs: 0 };

test('the record of losses keeps the latest within its bound, and a cut line spoils no other', async () => {
  const { dir } = newSite();
  const log = new LossLog(dir, 4096);
  for (let index = 0; index < 200; index++) {
    if (index === 199) fs.appendFileSync(join(dir, 'losses.jsonl'), `\n{"hash":"${hashId('cut')}","ver`);
    await log.add(hashId(`id-${index}`), LOST, 'worker-1');
  }
  const sizes = ['losses.jsonl', 'losses.old.jsonl'].map((name) => fs.statSync(join(dir, name)).size);
  expect(Math.max(...sizes)).toBeLessThan(4096 + 512);
  const found = ['id-0', 'id-185', 'cut', 'id-199'].map((id) => findLoss(dir, id)?.worker);
  expect(found).toEqual([undefined, 'worker-1', undefined, 'worker-1']);
});
