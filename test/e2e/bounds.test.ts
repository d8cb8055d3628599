// Waits have deadlines, memory has budgets, and records survive the removal of their files.
import fs from 'node:fs';
import { expect, test } from 'vitest';
import { connect, stream } from '../support/client.js';
import { cookieFor, gym } from '../support/gym.js';
import { sha256 } from '../support/site.js';
import { embedGym, newSite, start, startGym } from '../support/sites.js';

const as = (site, id) => site.send('/x', { headers: { 'x-session-id': id } });

test('uploads that stop short get 408 and give the budget back, and one that keeps coming does not', async () => {
  const site = await embedGym({}, { limits: { body: 1000, body_budget: 8000, body_timeout: '2s' } });
  const head = 'POST /seed_session HTTP/1.1\r\nhost: a\r\ncontent-length: 1000\r\n\r\n';
  const stalled = await Promise.all(Array.from({ length: 8 }, () => connect(site.port, head + '{}'.padEnd(999))));
  await expect.poll(async () => (await gym(site).seed('early')).kind).toBe('unavailable');
  await expect.poll(() => stalled.every(({ closed }) => closed)).toBe(true);
  for (const { text } of stalled) expect(text).toMatch(/^HTTP\/1.1 408.*limits.body_timeout/s);

  const slow = await connect(site.port, head + '{}'.padEnd(988));
  const dripping = setInterval(() => slow.write(' '), 250);
  await expect.poll(() => slow.text).toMatch(/^HTTP/);
  clearInterval(dripping);
  expect(slow.text).toMatch(/^HTTP\/1.1 200/);
});

test.each([1, 2])('a long saved reply is repeated to many at once within a small heap (%i fronts)', async (fronts) => {
  const site = newSite({ fronts, sessions: { preset: 'nemo-gym-resources' } });
  site.env.NODE_OPTIONS = '--max-old-space-size=96';
  await site.start();
  const { seed, close } = gym(site);
  await seed('a');
  const digest = async (reply) => [(await reply).status, sha256((await reply).bytes)];
  const first = await digest(close('a', { 'x-random-bytes': 30e6 }));
  expect(await Promise.all(Array.from({ length: 8 }, () => digest(close('a'))))).toEqual(Array(8).fill(first));
  expect((await close('a', { authorization: 'another', 'x-random-bytes': 1e5 })).bytes).toHaveLength(1e5);
  await site.killAtRest();
  await site.start();
  expect(await digest(close('a'))).toEqual(first);
  await site.cli('owners', 'release', 'a', '--no-fence');
  expect(fs.readdirSync(`${site.runtimeDir}/saved-replies`)).toEqual([]);
});

test('with serialize, a call waits for no event stream, and for another call only until lock_timeout', async () => {
  const site = await embedGym({ serialize: true, lock_timeout: '2s' });
  const { seed, call } = gym(site);
  await seed('a');
  const events = await stream(site.url, '/events', { headers: { cookie: cookieFor('a') } });
  expect((await call('a')).status).toBe(200);
  const stuck = call('a', { 'x-gate': 'never' });
  await expect.poll(() => site.events({ path: '/increment_counter' })).toHaveLength(2);
  expect(await call('a')).toMatchObject({ status: 503, text: expect.stringContaining('lock_timeout') });
  expect((await stuck).kind).toBe('session_lost');
  events.destroy();
});

test('past sessions take no room from new ones, and are still refused once they have left memory', async () => {
  const site = await start({ limits: { sessions: 20 }, sessions: { idle_timeout: '300ms', close_retry_window: 0 } });
  const expired = (count) => expect.poll(async () => (await site.status()).sessions.expired).toBe(count);
  for (const round of [1, 2, 3]) {
    const replies = await Promise.all(Array.from({ length: 20 }, (_, index) => as(site, `${round}-${index}`)));
    expect(replies.map(({ status }) => status)).toEqual(Array(20).fill(200));
    await expired(round * 20);
  }
  expect(await as(site, '1-0')).toMatchObject({ kind: 'session_expired', text: expect.stringContaining('idle') });
  fs.rmSync(site.ownerPath('1-1'));
  expect((await as(site, '1-1')).kind).toBe('session_expired');
  expect(site.logged(/forgetting/)).toEqual([]);

  await site.configure({ limits: { past_sessions: 10 } }).cli('reload');
  await expired(10);
  await expect.poll(() => site.ownerFiles()).toHaveLength(10);
  expect(site.logged(/forgetting.*limits.past_sessions/)).toHaveLength(1);
});

test('fences are bounded too', async () => {
  const site = await embedGym({}, { limits: { sessions: 1, past_sessions: 3 } });
  for (const id of 'abcdef')
    expect([(await gym(site).seed(id)).status, (await gym(site).close(id)).status]).toEqual([200, 200]);
  await expect.poll(async () => (await site.status()).sessions.fenced).toBe(3);
});

test('owner files and the record of calls in flight are written again when they are removed', async () => {
  const site = await startGym();
  const { seed, call } = gym(site);
  await Promise.all(['quiet', 'busy'].map((id) => seed(id)));
  const cut = call('busy', { 'x-gate': 'never' }).catch(() => {});
  await expect.poll(() => site.events({ path: '/increment_counter' })).toHaveLength(1);
  for (const name of ['session-owners', 'in-flight']) fs.rmSync(`${site.runtimeDir}/${name}`, { recursive: true });
  expect((await seed('new')).status).toBe(200);
  await expect.poll(() => site.ownerFiles()).toHaveLength(3);
  expect((await site.status()).troubles).toMatchObject([{ kind: 'runtime_dir' }]);
  fs.rmSync(site.ownerPath('quiet'));
  await expect.poll(() => site.owner('quiet')?.state).toBe('open');
  await site.kill();
  await cut;
  await site.start();
  expect([(await call('quiet')).status, (await call('busy')).status]).toEqual([200, 404]);
});

test('while no file can be written, status says so and no seed reaches a worker; then it recovers', async () => {
  const site = await embedGym();
  const troubles = async () => (await site.status()).troubles.map(({ kind }) => kind);
  // With the scratch file's name taken, each write fails as it would on a full disk.
  await expect.poll(() => fs.mkdirSync(`${site.runtimeDir}/owner.tmp`)).toBeUndefined();
  await expect.poll(troubles).toEqual(['disk']);
  expect((await site.send('/seed_session', { json: {} })).status).toBe(503);
  expect(site.events({ event: 'request' })).toEqual([]);
  fs.rmdirSync(`${site.runtimeDir}/owner.tmp`);
  expect((await site.send('/seed_session', { json: {} })).status).toBe(200);
  await expect.poll(troubles).toEqual([]);
});
