import fs from 'node:fs';
import { expect, test } from 'vitest';
import { embedLedgers, openLedger, startLedgers } from '../../support/ledgers.js';
import { sha256 } from '../../support/site.js';

const workerIds = async (site) => (await site.workers()).map(({ id }) => id);

test('restart, scale and drain with --move lose no call of sessions that are in use all the while', async () => {
  const site = await startLedgers({ fronts: 2, workers: { count: 3 } });
  const ledgers = await Promise.all(Array.from({ length: 9 }, () => openLedger(site)));
  let isOver = false;
  const using = ledgers.map(async ({ add, id }) => {
    const items = [];
    while (!isOver && items.length < 150) {
      items.push(String(items.length));
      expect((await add(items.at(-1))).json).toEqual({ ledger: id, items });
    }
    return items;
  });
  const before = await workerIds(site);
  expect((await site.cli('restart', '--move')).stdout).toBe('Restarted 3 workers.\n');
  expect((await workerIds(site)).filter((id) => before.includes(id))).toEqual([]);
  expect((await site.cli('scale', '1', '--move')).stdout).toBe('The pool has 1 worker.\n');
  expect((await site.cli('drain', (await workerIds(site))[0], '--move')).code).toBe(0);
  isOver = true;
  for (const [index, items] of (await Promise.all(using)).entries())
    expect((await ledgers[index].post('/read')).json.items).toEqual(items);
  const { recovery } = await site.status();
  expect(recovery.moved).toBeGreaterThanOrEqual(18);
  expect(recovery.recovered).toBe(0);
  expect(site.events({ action: 'close' }).length).toBeGreaterThan(0);
});

test('a session moves only between two calls, and one that the new code answers differently stays', async () => {
  const site = await startLedgers({ workers: { count: 1 } });
  const [empty, used, busy] = [await openLedger(site), await openLedger(site, 'a'), await openLedger(site)];
  const held = busy.post('/read', { gate: 'busy' });
  await expect.poll(() => site.events({ action: 'read' }).length).toBe(1);
  const [old] = await workerIds(site);
  const restart = site.configure({ workers: { env: { SUFFIX: '!' } } }).cli('restart', '--move');
  await expect
    .poll(async () => (await site.status()).recovery)
    .toMatchObject({ moved: 1, failed: { replay_diverged: 1 } });
  expect(site.owner(busy.id).owner).toBe(old);
  site.openGate('busy');
  expect((await held).owner).toBe(old);
  await expect.poll(() => site.owner(busy.id).owner).not.toBe(old);
  expect((await empty.add('b')).json.items).toEqual(['b!']);
  expect(await used.add('b')).toMatchObject({ owner: old, json: { items: ['a', 'b'] } });
  site.configure({ sessions: { close_retry_window: '100ms' } });
  await used.post('/close');
  expect((await restart).stdout).toBe('Restarted 1 worker.\n');
});

test('a session moves although a killed gateway left its last reply in doubt, and the doubt moves with it', async () => {
  const site = await startLedgers({ workers: { count: 1 } });
  const [goingOn, resending] = [await openLedger(site, 'a'), await openLedger(site, 'a')];
  await site.killAtRest();
  // This is what a kill leaves if it comes between a reply and the clearing of its mark.
  fs.appendFileSync(`${site.runtimeDir}/in-flight`, sha256(goingOn.id) + sha256(resending.id));
  await site.start();
  // A safe request does not show that its client got the last reply, and does not keep the next call from showing it.
  for (const { id } of [goingOn, resending])
    expect((await site.send(`/read?ledger=${id}`, { method: 'OPTIONS' })).status).toBe(200);
  expect((await site.cli('restart', '--move', '--deadline', '20s')).stdout).toBe('Restarted 1 worker.\n');
  expect((await goingOn.add('b')).json.items).toEqual(['a', 'b']);
  expect((await goingOn.add('a')).json.items).toEqual(['a', 'b', 'a']);
  expect((await resending.add('a')).kind).toBe('session_lost');
  expect(site.owner(resending.id).cause).toBe('call_resent');
});

test('a recycled worker moves its sessions, and those do not count toward the next recycling', async () => {
  const site = await embedLedgers({ workers: { count: 1, recycle_after: 2, recycle_moves: true } });
  const [old] = await workerIds(site);
  const ledgers = [await openLedger(site, 'a'), await openLedger(site, 'a')];
  await expect.poll(() => workerIds(site)).not.toContain(old);
  for (const { add } of ledgers) expect((await add('b')).json.items).toEqual(['a', 'b']);
  expect((await site.status()).recovery.moved).toBe(2);
  expect(await workerIds(site)).toHaveLength(1);
});

test('a session that fills a worker by itself is moved once, and not from worker to worker for ever', async () => {
  const workers = { count: 1, max_memory: '200MiB', recycle_moves: true, probe_interval: '100ms', probe_failures: 100 };
  const site = await embedLedgers({ workers });
  const ledger = await openLedger(site);
  await ledger.add('a', { ballast: 200 * 2 ** 20 });
  await expect.poll(() => site.logged(/replacing it/).length).toBe(2);
  // Workers are listed by name, and the third may or may not get the name of the first.
  const roleOf = ({ id, state }) => `${id === site.owner(ledger.id).owner ? 'owner' : 'other'} ${state}`;
  await expect.poll(async () => (await site.workers()).map(roleOf).sort()).toEqual(['other ready', 'owner draining']);
  for (const item of 'bcdefghij') await ledger.add(item, { workMs: 50 });
  expect((await site.status()).recovery.moved).toBe(1);
});
