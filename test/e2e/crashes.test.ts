import fs from 'node:fs';
import { expect, test } from 'vitest';
import { chaos, SMALL_POOL, startGateway } from '../../bench/chaos-run.js';
import { gym } from '../support/gym.js';
import { sized } from '../support/long-form.js';
import { FIXTURES, isAlive } from '../support/site.js';
import { embed, newSite, start, startGym } from '../support/sites.js';
import { followWatchdog } from '../support/watchdogs.js';

const identities = async (site) => (await site.workers()).map(({ id, pid, name }) => ({ id, pid, name }));

test.each([1, 2])('a killed gateway with %i fronts loses its interrupted calls, and nothing else', async (fronts) => {
  const site = await startGym({}, { fronts });
  const { seed, call, close } = gym(site);
  const before = await identities(site);
  await Promise.all(['quiet', 'interrupted', 'closed'].map((id) => seed(id)));
  await call('quiet');
  const saved = await close('closed');
  const cut = [call('interrupted', { 'x-gate': 'never' }), seed('seeding', { 'x-gate': 'never' })].map((request) =>
    request.catch(() => 'cut'),
  );
  await expect.poll(() => site.events({ event: 'request' })).toHaveLength(7);
  await site.kill();
  expect(await Promise.all(cut)).toEqual(['cut', 'cut']);
  await site.start();
  expect(await identities(site)).toEqual(before);
  expect((await call('quiet')).json.count).toBe(2);
  expect(await call('interrupted')).toMatchObject({ status: 404, text: expect.stringContaining('gateway was killed') });
  expect((await seed('seeding')).owner).toBe(site.events({ id: 'seeding' })[0].worker);
  expect([(await close('closed')).text, (await seed('closed')).status]).toEqual([saved.text, 409]);

  await site.killWorker(site.owner('quiet').owner);
  expect((await call('quiet')).kind).toBe('session_lost');
});

test('killed fronts are replaced, and only their calls in flight are lost', async () => {
  const site = await startGym({}, { fronts: 2 });
  const { seed, call } = gym(site);
  await Promise.all([seed('quiet'), seed('interrupted')]);
  const cut = call('interrupted', { 'x-gate': 'never' }).catch(() => 'cut');
  await expect.poll(() => site.events({ path: '/increment_counter' })).toHaveLength(1);
  for (const { pid } of (await site.status()).fronts) {
    process.kill(pid, 'SIGKILL');
    await expect.poll(() => isAlive(pid)).toBe(false);
    await expect.poll(() => call('quiet')).toMatchObject({ status: 200 });
    await expect.poll(async () => (await site.status()).fronts.filter((front) => front.pid !== pid)).toHaveLength(2);
  }
  expect(await cut).toBe('cut');
  expect(site.owner('interrupted')).toMatchObject({ state: 'lost', cause: 'front_killed' });
});

test('stop --keep-workers finishes requests in progress, and the next run has every session', async () => {
  const site = await startGym({}, { stop_timeout: 0 });
  await gym(site).seed('a');
  const pending = gym(site).call('a', { 'x-gate': 'slow' });
  await expect.poll(() => site.events({ path: '/increment_counter' })).toHaveLength(1);
  const stopping = site.cli('stop', '--keep-workers');
  await expect.poll(() => site.logged(/^stopping/)).toHaveLength(1);
  site.openGate('slow');
  expect([(await pending).status, (await stopping).code]).toEqual([200, 0]);

  const taken = await embed({ workers: { count: 1 } });
  expect((await site.cli('run', '--listen', String(taken.port))).stderr).toContain('already in use');
  await site.start();
  expect((await gym(site).call('a')).json.count).toBe(2);
});

test('workers that nobody adopts are stopped, and adopted ones are not', async () => {
  const [left, adopted] = await Promise.all([
    start({ workers: { orphan_timeout: '200ms' } }),
    start({ workers: { orphan_timeout: '30s' } }),
  ]);
  const [orphans, kept] = await Promise.all([identities(left), identities(adopted)]);
  const watchdog = followWatchdog(adopted);
  await Promise.all([left.kill(), adopted.kill()]);
  await expect.poll(() => orphans.filter(({ pid }) => isAlive(pid))).toEqual([]);
  await expect.poll(watchdog).toEqual([process.execPath]);
  await adopted.start();
  await expect.poll(watchdog).toEqual([]);
  expect(await identities(adopted)).toEqual(kept);
});

test("of many gateways that start at once on a killed one's directory, one runs", async () => {
  const site = await start({ listen: 0 });
  const before = await identities(site);
  await site.kill();
  const length = sized(6, 16);
  const addresses = await Promise.all(Array.from({ length }, () => site.launch().listening));
  expect(addresses.filter(Boolean)).toHaveLength(1);
  expect(site.stderr.match(/another gateway/g)).toHaveLength(length - 1);
  expect(await identities(site)).toEqual(before);
});

test("a process that merely has a recorded worker's PID is neither adopted nor signalled", async () => {
  const site = await start({ workers: { count: 1 } });
  const [{ id, pid }] = await site.workers();
  const stranger = site.spawn(['sleep', '600'], { detached: true });
  await site.kill();
  const path = `${site.runtimeDir}/workers/${id}.json`;
  fs.writeFileSync(path, fs.readFileSync(path, 'utf8').replace(`"pid":${pid}`, `"pid":${stranger.pid}`));
  await site.start();
  expect((await site.workers()).map((worker) => worker.id)).not.toContain(id);
  await site.cli('stop');
  expect([isAlive(stranger.pid), isAlive(pid)]).toEqual([true, false]);
});

test('owners release and stop work on what a killed gateway left', async () => {
  const site = await startGym();
  const workers = await identities(site);
  await gym(site).seed('a');
  await site.killAtRest();
  expect((await site.cli('owners', 'release', 'a')).code).toBe(0);
  expect([site.owner('a').state, site.events({ path: '/close_session' }).length]).toEqual(['fenced', 1]);
  expect((await site.cli('stop')).stdout).toContain('Stopped 2 workers');
  expect(workers.filter(({ pid }) => isAlive(pid))).toEqual([]);
});

test('owner files of version 1 open whole, and a later version stops the start', async () => {
  const site = await startGym({ close_retry_window: '24d' }, { workers: { count: 1 } });
  const [{ id: worker }] = await site.workers();
  await site.kill();
  const stored = fs
    .readFileSync(`${FIXTURES}/owner-files-v1.jsonl`, 'utf8')
    .replaceAll('WORKER', worker)
    .replaceAll('NOW', new Date().toISOString());
  for (const line of stored.trim().split('\n')) fs.writeFileSync(site.ownerPath(JSON.parse(line).session_id), line);
  fs.writeFileSync(site.ownerPath('future'), '{"version": 2}');
  await expect(site.start()).rejects.toThrow('only a newer session-gateway can read');
  fs.rmSync(site.ownerPath('future'));
  await site.start();
  expect((await gym(site).call('alias')).owner).toBe(worker);
  expect((await gym(site).close('fenced')).text).toBe('{"saved":true}');
  expect((await gym(site).call('lost')).text).toContain('dropped a call');
  await site.cli('owners', 'release', 'alias');
  expect(site.events({ path: '/close_session' })).toMatchObject([
    { json: { resources_session_id: 'open', episode_id: { rollout_id: 'r' } } },
  ]);
});

test('no reward is wrong while workers, fronts and the primary are killed under real uvicorn', async () => {
  const target = await startGateway(newSite(), undefined, sized(SMALL_POOL, undefined));
  const each = sized(1, 2);
  const result = await chaos(target, { kills: 3 * each, atOnce: 32 });
  expect(result).toMatchObject({ wrong: 0, unexplained: 0, kills: { worker: each, front: each, primary: each } });
  expect(result.right).toBeGreaterThan(100);
  expect(result.masked).toBeGreaterThan(0);
});

test("among many sessions, the app's close still gets what the seed carried", async () => {
  const site = await startGym();
  await gym(site).seed('model');
  await site.killAtRest();
  const model = site.owner('model');
  for (let index = 0; index < 10_100; index++) {
    fs.writeFileSync(site.ownerPath(`s${index}`), JSON.stringify({ ...model, session_id: `s${index}` }));
  }
  await site.start();
  await gym(site).seed('late');
  await gym(site).verify('late');
  expect(site.owner('late')).toMatchObject({ state: 'ended', carried: expect.stringContaining('rollout_id') });
  await site.cli('owners', 'release', 'late');
  expect(site.events({ path: '/close_session' }).map(({ json }) => json)).toEqual([
    { resources_session_id: 'late', episode_id: { rollout_id: 'r' } },
  ]);
});
