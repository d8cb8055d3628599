import fs from 'node:fs';
import { expect, test } from 'vitest';
import { on, startPair } from '../support/fleets.js';
import { gym } from '../support/gym.js';
import { install } from '../support/installs.js';
import { FIXTURES, isAlive, sha256 } from '../support/site.js';
import { NO_COMMAND, newSite, start, startGym } from '../support/sites.js';

const JOBS = { match: '/jobs/{id}/*' };
const routes = (...list) => ({ routes: list });

const header = (name) => ({ sessions: { id: { header: name, first_sight: 'seed' } } });
const count = async (site, name) =>
  (await site.send('/increment_counter', { json: { count: 1, resources_session_id: 's' }, headers: { [name]: 's' } }))
    .json.count;

test('a reload that would cut sessions off is refused on every path, unless it is forced or there are none', async () => {
  const site = await start(header('x-first'));
  expect((await site.configure(header('x-id')).cli('reload')).code).toBe(0);
  expect(await count(site, 'x-id')).toBe(1);
  site.configure(header('x-typo'));
  const refusal = /changing sessions.id could send the requests of 1 session .* "reload --force"/;
  await expect.poll(() => site.logged(refusal)).toHaveLength(1);
  expect(await site.cli('reload')).toMatchObject({ code: 1, stderr: expect.stringMatching(refusal) });
  expect([await count(site, 'x-id'), await count(site, 'x-id')]).toEqual([2, 3]);
  expect((await site.cli('reload', '--force')).stdout).toContain('was forced under 1 session');
  expect([await count(site, 'x-typo'), await count(site, 'x-typo')]).toEqual([4, 5]);
});

test('a start that would cut sessions off is refused and leaves the workers running, unless it is forced', async () => {
  const site = await startGym();
  const workers = await site.workers();
  await gym(site).seed('a');
  await site.cli('stop', '--keep-workers');
  for (const [sessions, key] of [
    [{ preset: 'header' }, 'preset'],
    [{ preset: 'nemo-gym-resources', cookie: 'other' }, 'cookie'],
    [{ cookie: undefined, id: { signed_cookie: 'sesion_id' } }, 'id'],
  ]) {
    expect(await site.configure({ sessions }).cli('run')).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(`changing sessions.${key} .* 1 session .*"run --force"`),
    });
  }
  expect(workers.map(({ pid }) => isAlive(pid))).toEqual([true, true]);
  await site.start(['--force']);
  expect((await site.status()).sessions.open).toBe(1);
  await site.kill();
  await site.start();

  // An earlier release left no record of its rules.
  await site.kill();
  fs.rmSync(`${site.runtimeDir}/rules.json`);
  await site.configure({ sessions: { id: undefined } }).start();
  expect((await gym(site).call('a')).json.count).toBe(1);
});

test("an upgrade that changes a built-in preset starts, and one that comes with the user's typo does not", async () => {
  const site = newSite({ sessions: routes(JOBS) });
  const preset = `${install(site)}/config/presets/header.yaml`;
  await site.start();
  await count(site, 'x-session-id');
  await site.killAtRest();
  fs.writeFileSync(preset, fs.readFileSync(preset, 'utf8').replace('header: x-session-id', 'header: x-new'));
  await expect(site.configure({ sessions: routes({ match: '/jbos/{id}/*' }) }).start()).rejects.toThrow(
    'changing sessions.routes (/jobs/{id}/*) could',
  );
  await site.configure({ sessions: routes(JOBS) }).start();
  expect(await count(site, 'x-new')).toBe(2);
});

test("in a fleet, another host's sessions hold back a reload and a start", async () => {
  const { hosts } = await startPair({ workers: { count: 1 } });
  const [holder, empty] = hosts;
  await gym(holder).seed('a', await on(holder));
  await gym(holder).verify('a');
  const refused = { code: 1, stderr: expect.stringMatching(/changing sessions.id .* 1 session /) };
  expect(await empty.configure({ sessions: { id: { signed_cookie: 'typo' } } }).cli('reload')).toMatchObject(refused);
  await empty.kill();
  expect(await empty.cli('run')).toMatchObject(refused);
});

test("in attach mode, the workers' own sessions hold back a start", async () => {
  const site = newSite({ workers: { ...NO_COMMAND, socket_dir: 'gym' }, ...header('x-id') });
  const worker = 'a'.repeat(32);
  fs.mkdirSync(`${site.dir}/gym/session-owners`, { recursive: true });
  fs.writeFileSync(`${site.dir}/gym/session-owners/${sha256('s')}`, worker);
  site.spawn([process.execPath, `${FIXTURES}/worker.cjs`, `${site.dir}/gym/${worker}.sock`]);
  await site.start();
  await site.cli('stop');
  await expect(site.configure(header('x-typo')).start()).rejects.toThrow(/changing sessions.id .* 1 session /);
});
