// Workers that are forked from one import, with the real uvicorn. test/preload/ has the Python program's own tests.
import fs from 'node:fs';
import { expect, test } from 'vitest';
import { FIXTURES, isAlive, NODE_WORKER, sha256, uvicorn } from '../support/site.js';
import { embed, newSite } from '../support/sites.js';

const player = (site, id) => (path) => site.send(path, { json: {}, headers: { 'x-session-id': id } });
const FORKED = { command: uvicorn('dealer:app'), preload: true, cwd: '{dir}' };

test('a session is rebuilt with its face-down cards and its file, whichever processes die', async () => {
  const site = newSite({
    workers: { ...FORKED, count: undefined, per_session: true },
    sessions: { recover: 'replay' },
  });
  site.configure({ sessions: { routes: [{ match: '/process', replay: 'skip' }] } });
  await site.start();
  expect(site.logged(/native thread/)).toEqual([]);
  const [one, other] = [player(site, 'one'), player(site, 'other')];
  for (const play of [one, other]) expect((await play('/deal')).json).toEqual({ count: 1, file: 1 });
  const { cards } = (await one('/show')).json;
  expect((await other('/show')).json.cards).not.toEqual(cards);
  const { json: first } = await one('/process');
  expect(first).toMatchObject({ imported_in: (await site.status()).importer.pid, tmp: first.cwd });
  expect((await site.cli('replay', '--check')).stdout).toMatch(/^2 of 2 sessions came out the same/);

  await site.killWorker(site.owner('one').owner);
  expect((await one('/deal')).json).toEqual({ count: 2, file: 2 });
  const { owner } = site.owner('other');
  process.kill(first.imported_in, 'SIGKILL');
  await site.killWorker(site.owner('one').owner);
  expect((await one('/deal')).json).toEqual({ count: 3, file: 3 });
  await site.killAtRest();
  await site.start();
  expect((await other('/show')).owner).toBe(owner);
  expect((await site.cli('restart', '--move')).code).toBe(0);
  expect((await one('/show')).json.cards[0]).toEqual(cards[0]);

  const [, seed] = /"randomSeed":"(\w{64})"/.exec(
    fs.readFileSync(`${site.runtimeDir}/journals/${sha256('one')}`, 'latin1'),
  );
  await expect.poll(async () => (await site.workers()).every(({ state }) => state === 'ready')).toBe(true);
  const { workers, importer } = await site.status();
  const environments = workers.map(({ pid }) => fs.readFileSync(`/proc/${pid}/environ`, 'latin1'));
  const trace = await site.cli('trace', 'one', '--json', '--show-credentials');
  expect(trace.code).toBe(0);
  expect(JSON.stringify([site.logs, environments, trace.stdout, workers])).not.toContain(seed);
  for (const { pss_bytes, rss_bytes } of workers) expect(pss_bytes).toBeLessThan(rss_bytes);

  expect((await other('/crash')).kind).toBe('session_lost');
  expect(site.owner('other').cause).toBe('call_kills_workers');
  await site.cli('stop');
  await expect.poll(() => [...workers, importer].filter(({ pid }) => isAlive(pid))).toEqual([]);
  expect(fs.readdirSync(`${site.runtimeDir}/workers`)).toEqual([]);
});

test('a rebuild runs what the app does only for a visitor without a cookie', async () => {
  const site = await embed({
    workers: { command: uvicorn('visits:app'), preload: true, count: undefined, per_session: true, warm: 0 },
    sessions: { preset: 'starlette', recover: 'replay' },
  });
  const { cookie, owner } = await site.send('/welcome');
  await site.killWorker(owner);
  expect((await site.send('/visit', { headers: { cookie } })).json).toEqual({ visits: 101 });
  expect(await site.command({ command: 'check-replay', limit: 1 })).toMatchObject({ same: 1, began_with_cookie: 0 });
});

test('replay --check points out that a shared worker gets the cookie with the first request', async () => {
  const site = await embed({
    workers: { command: uvicorn('visits:app'), preload: true, count: 1 },
    sessions: { preset: 'starlette', recover: 'record' },
  });
  await site.send('/welcome');
  expect((await site.cli('replay', '--check')).stdout).toContain('only for a visitor without one is then missing');
});

test('a shared pool is forked too, a restart imports anew, and a failed import changes nothing', async () => {
  const site = await embed({ workers: { ...FORKED, env: { NATIVE_THREAD: '1' } } });
  expect(site.logged(/left 1 native thread/)).toHaveLength(1);
  const importOf = async (id) => (await player(site, id)('/process')).json.imported_in;
  const first = await importOf('a');
  expect(await importOf('b')).toBe(first);
  site.openGate('broken');
  expect(await site.cli('restart')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('no module named reward'),
  });
  await site.killWorker(site.owner('a').owner);
  await expect.poll(async () => (await site.workers()).map(({ state }) => state)).toEqual(['ready', 'ready']);
  expect(await importOf('c')).toBe(first);
  fs.rmSync(`${site.dir}/gate-broken`);
  expect((await site.cli('restart', '--surge', 'all', '--deadline', '0')).code).toBe(0);
  expect([await importOf('d'), await importOf('e')]).toEqual(Array(2).fill((await site.status()).importer.pid));
  await expect.poll(() => isAlive(first)).toBe(false);
});

test('a command that runs no uvicorn is refused, and without preload an app in a private directory is found', async () => {
  await expect(embed({ workers: { command: NODE_WORKER, preload: true } })).rejects.toThrow(
    'needs a command that runs uvicorn',
  );
  const site = newSite({
    workers: {
      command: [process.env.PYTHON, '-m', 'uvicorn', 'dealer:app', '--uds', '{socket}'],
      cwd: '{dir}',
      count: 1,
    },
  });
  for (const name of ['dealer.py', 'json_app.py']) fs.copyFileSync(`${FIXTURES}/${name}`, `${site.dir}/${name}`);
  await site.embed();
  expect((await player(site, 'a')('/process')).json.cwd).toMatch(/workers\/\w+\.d$/);
});
