import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import https from 'node:https';
import { expect, test } from 'vitest';
import { stream } from '../support/client.js';
import { playEpisodes } from '../support/episodes.js';
import { gym } from '../support/gym.js';
import { sized } from '../support/long-form.js';
import { BIN, uvicorn } from '../support/site.js';
import { embedGym, newSite, start, startGym } from '../support/sites.js';

const ids = async (site) => (await site.workers()).map(({ id }) => id);
const stateOf = async (site, id) => (await site.workers()).find((worker) => worker.id === id)?.state;

test('under 64 episodes at once on uvicorn, a restart, a scale up and down and a reload lose nothing', async () => {
  const site = await startGym(
    { close_retry_window: '2s' },
    { fronts: 2, workers: { command: uvicorn('counter:light'), env: { CALL_SECONDS: '0.3' } } },
  );
  let over = false;
  const playing = playEpisodes(site.url, { more: () => !over });
  try {
    const before = await ids(site);
    expect((await site.cli('restart')).code).toBe(0);
    expect((await ids(site)).filter((id) => !before.includes(id))).toHaveLength(2);
    for (const count of [sized(3, 8), 2]) {
      expect((await site.cli('scale', String(count))).code).toBe(0);
      expect((await site.workers()).map(({ state }) => state)).toEqual(Array(count).fill('ready'));
    }
    expect((await site.configure({ workers: { max_sessions: 20 } }).cli('reload')).code).toBe(0);
    await expect.poll(async () => (await site.status()).queued).toBeGreaterThan(0);
  } finally {
    over = true;
  }
  const { episodes, right } = await playing;
  expect(right).toBe(episodes.length);
  expect(episodes.filter(({ refusals, resends }) => refusals.length + resends > 0)).toEqual([]);
  expect((await site.status()).recent_losses).toEqual([]);
}, 180_000);

test('a draining worker serves its sessions and takes no new ones, until they are over or a deadline comes', async () => {
  const site = await embedGym();
  const { seed, call, close } = gym(site);
  const [a, b] = [await seed('a'), await seed('b')];
  const draining = site.cli('drain', a.owner);
  await expect.poll(() => stateOf(site, a.owner)).toBe('draining');
  expect((await seed('picked', { 'x-ng-session-owner': a.owner })).kind).toBe('no_capacity');
  expect([(await call('a')).owner, (await seed('a')).owner]).toEqual([a.owner, a.owner]);
  await close('a');
  expect((await draining).code).toBe(0);
  expect(await stateOf(site, a.owner)).toBeUndefined();
  expect(await site.cli('drain', b.owner, '--deadline', '500ms')).toMatchObject({
    stdout: expect.stringContaining('Lost 1 open session'),
    stderr: expect.stringContaining('1 open session'),
  });
  expect((await call('b')).kind).toBe('session_lost');
  expect((await site.cli('drain', 'worker-9')).stderr).toContain('does not name one worker');
});

test('a restart or scale that cannot boot leaves the old workers serving', async () => {
  const site = await start();
  const before = await ids(site);
  site.openGate('broken');
  for (const command of [['restart'], ['scale', '3']]) {
    expect(await site.cli(...command)).toMatchObject({ code: 1, stderr: expect.stringContaining('ImportError') });
    await expect.poll(() => ids(site)).toEqual(before);
  }
  fs.rmSync(`${site.dir}/gate-broken`);
  expect(
    (await site.configure({ workers: { env: { VERSION: '2' } } }).cli('restart', 'worker-1', 'worker-2')).code,
  ).toBe(0);
  expect([(await site.send('/')).json.version, (await site.send('/')).json.version]).toEqual(['2', '2']);
});

test('a worker is recycled after so many sessions, without losing one', async () => {
  const site = await embedGym({}, { workers: { count: 1, recycle_after: 2 } });
  const [{ owner }] = [await gym(site).seed('a'), await gym(site).seed('b')];
  await expect.poll(() => stateOf(site, owner)).toBe('draining');
  expect((await gym(site).seed('c')).owner).not.toBe(owner);
  for (const id of ['a', 'b']) expect((await gym(site).close(id)).json.closed).toBe(true);
  await expect.poll(() => stateOf(site, owner)).toBeUndefined();
});

test('a blocked worker keeps its sessions and its life, and new ones go elsewhere', async () => {
  const site = await embedGym({}, { workers: { probe_interval: '400ms' } });
  const { seed, call } = gym(site);
  const { owner } = await seed('a');
  const blocked = call('a', { 'x-block': 'unblock' });
  await expect.poll(() => stateOf(site, owner)).toBe('unhealthy');
  for (const id of ['b', 'c', 'd']) expect((await seed(id)).owner).not.toBe(owner);
  site.openGate('unblock');
  await blocked;
  await expect.poll(() => stateOf(site, owner)).toBe('ready');
  expect((await call('a')).json.count).toBe(2);
});

test('readiness follows the workers while liveness holds, and an unhealthy worker is killed only if configured', async () => {
  const site = await start({ workers: { count: 1, health_path: '/health', probe_interval: '200ms' } });
  const [id] = await ids(site);
  site.openGate(`sick-${id}`);
  await expect.poll(async () => (await site.send('/readyz')).status).toBe(503);
  expect([(await site.send('/livez')).status, await stateOf(site, id)]).toEqual([200, 'unhealthy']);
  site.configure({ workers: { kill_unhealthy_after: '100ms' } });
  await expect.poll(async () => (await site.send('/readyz')).status).toBe(200);
  expect(await ids(site)).not.toContain(id);
});

test('a reload drops no connection; a bad file changes nothing; a key that needs a restart is named', async () => {
  const site = newSite({ fronts: 2, sessions: { preset: './rules.yaml' } });
  fs.writeFileSync(`${site.dir}/rules.yaml`, 'sessions: {}');
  await site.start();
  const events = await stream(site.url, '/events');
  fs.writeFileSync(`${site.dir}/rules.yaml`, 'sessions: { routes: [{ match: /ping, role: live }] }');
  site.gateway.kill('SIGHUP');
  await expect.poll(() => site.logged(/^reloaded/)).toHaveLength(1);
  expect((await site.send('/ping')).json).toEqual({ status: 'ok' });
  site.configure({ workers: { count: 3 } });
  await expect.poll(() => ids(site)).toHaveLength(3);

  expect(await site.configure({ workers: { count: 4, max_sesions: 1 } }).cli('reload')).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/gateway.yaml:\d+.*max_sessions/),
  });
  expect(await site.configure({ fronts: 3, workers: { max_sesions: undefined } }).cli('reload')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('changing fronts needs a restart'),
  });
  site.configure({ fronts: 2, runtime_dir: 'elsewhere' });
  await expect.poll(() => site.logged(/No session survives a change of runtime_dir/)).not.toEqual([]);
  site.configure({ runtime_dir: undefined });
  expect([(await ids(site)).length, events.destroyed]).toEqual([3, false]);
  events.destroy();
});

test('the public port serves TLS, and a reload takes up a new certificate', async () => {
  const site = newSite({ tls: { cert: 'cert.pem', key: 'key.pem' } });
  const issue = () => {
    const options =
      '-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1';
    execFileSync(process.env.OPENSSL, ['req', ...options.split(' ')], { cwd: site.dir, stdio: 'ignore' });
    return fs.readFileSync(`${site.dir}/cert.pem`);
  };
  const protocolSeen = async (ca) => {
    const [reply] = await once(https.get(`https://${site.address}/inspect`, { ca, agent: false }), 'response');
    return JSON.parse(Buffer.concat(await reply.toArray())).headers['x-forwarded-proto'];
  };
  const first = issue();
  await site.start();
  expect(await protocolSeen(first)).toBe('https');
  const second = issue();
  await site.cli('reload');
  expect(await protocolSeen(second)).toBe('https');
});

test('the access log has request IDs and no session ID, and status --watch follows', async () => {
  const site = await start({
    fronts: 2,
    log: { access: true },
    sessions: { id: { path: '/s/{id}/*', first_sight: 'seed' } },
  });
  const watcher = site.spawn([process.execPath, BIN, 'status', '--watch'], { stdio: ['ignore', 'pipe', 'ignore'] });
  let watched = '';
  watcher.stdout.on('data', (data) => {
    watched += data;
  });
  await expect.poll(() => watched).toContain('Sessions: 0 open');
  const reply = await site.send('/s/top-secret/x?also=top-secret');
  const requestId = reply.headers['x-request-id'];
  expect(site.events({ event: 'request' })[0].headers['x-request-id']).toBe(requestId);
  await expect
    .poll(() => site.logged(/^request$/))
    .toMatchObject([{ request_id: requestId, status: 200, worker_id: reply.owner }]);
  expect(JSON.stringify(site.logs)).not.toContain('top-secret');
  await expect.poll(() => watched).toContain('Sessions: 1 open');
});
