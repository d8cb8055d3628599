import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { describe, expect, test } from 'vitest';
import { WebSocket } from 'ws';
import { parseConfig } from '../../../src/config/load.js';
import { connect, send, stream } from '../../support/client.js';
import { runCommand } from '../../support/commands.js';
import { playEpisodes } from '../../support/episodes.js';
import { embedFleet, newHost, newStore, on, SECRET, startFleet, startPair, whole } from '../../support/fleets.js';
import { cookieFor, gym } from '../../support/gym.js';
import { sized } from '../../support/long-form.js';
import { sha256, waitFor } from '../../support/site.js';
import { newSite } from '../../support/sites.js';

const scriptCalls = async (store) =>
  Number(/cmdstat_evalsha:calls=(\d+)/.exec(await store.call('INFO', 'commandstats'))[1]);

describe.each([
  ['one front', {}, embedFleet],
  ['two fronts on the general engine', { fronts: 2, engine: 'general' }, startFleet],
])('with %s', (_, config, newFleet) => {
  test('episodes through random gateways are right, spread over all hosts, and leave nothing in the store', async () => {
    const sessions = { close_retry_window: '500ms', linger: '5s' };
    const { store, hosts } = await newFleet(3, { ...config, sessions });
    let turn = 0;
    const count = sized(60, 200);
    const { episodes, right } = await playEpisodes(() => hosts[(turn++ * 7) % 3].url, { count, atOnce: 16 });
    expect(right).toBe(count);
    expect(new Set(episodes.flatMap(({ owners }) => [...owners])).size).toBe(6);
    await expect.poll(() => store.call('KEYS', '*:id:*')).toEqual([]);
  });

  test("a request crosses to its session's host unchanged, streams and WebSockets included", async () => {
    const [a, b] = (await newFleet(2, config)).hosts;
    const { owner } = await gym(a).seed('s', await on(b));
    const headers = { cookie: cookieFor('s'), host: 'app.test' };
    const body = 'é'.repeat(1 << 20);
    const reply = await a.send('/inspect?x=//y', { body, headers });
    expect(reply.json).toMatchObject({ worker: owner, url: '/inspect?x=//y', digest: sha256(body) });
    expect(reply.json.headers).toMatchObject({
      host: 'app.test',
      'x-ng-session-owner': owner,
      'x-forwarded-for': '127.0.0.1',
    });
    expect(Object.keys(reply.json.headers).join()).not.toMatch(/fleet/);
    expect([a.owner('s'), b.owner('s').owner]).toEqual([undefined, owner]);

    const events = await stream(a.url, '/events', { headers });
    await expect.poll(() => events.text).toContain('first');
    events.destroy();
    await expect.poll(() => b.events({ event: 'left', path: '/events' })).toHaveLength(1);
    const socket = new WebSocket(`ws://${a.address}/ws`, { headers });
    await once(socket, 'open');
    socket.send('hello');
    expect(String((await once(socket, 'message'))[0])).toBe('hello');
    // An endless stream does not hold up its host's stop.
    await Promise.all([b.cli('stop', '--keep-workers'), once(socket, 'close')]);
  });
});

test("neither tunnels nor silent connections use up a host's descriptors, and a killed worker's reply arrives as cut", async () => {
  const store = await newStore().start();
  const [a, b] = [await newHost(store), await newHost(store, { workers: { count: 1 } })];
  // This leaves room for 64 clients.
  b.wrapper = ['prlimit', '--nofile=244:244'];
  await whole(await Promise.all([a.embed(), b.start()]));
  const { owner } = await gym(a).seed('s', await on(b));
  const strangers = await Promise.all(Array.from({ length: 250 }, () => connect(b.config.fleet.listen)));
  const headers = { cookie: cookieFor('s'), 'x-gate': 'all' };
  const calls = Array.from({ length: 150 }, () => a.send('/slow', { headers }));
  await waitFor(() => b.events({ path: '/slow' }).length >= 48);
  await expect
    .poll(async () => (await b.status()).troubles)
    .toMatchObject([{ cause: expect.stringContaining('64 clients and tunnels') }]);
  expect(b.events({ path: '/slow' }).length).toBeLessThanOrEqual(64);
  b.openGate('all');
  expect(new Set((await Promise.all(calls)).map(({ status }) => status))).toEqual(new Set([200]));
  for (const stranger of strangers) stranger.destroy();

  const unframed = JSON.stringify(['HTTP/1.0 200 OK\r\n\r\n12', { gate: 'never' }]);
  const reply = await stream(a.url, '/unframed', { headers: { cookie: cookieFor('s'), 'x-raw': unframed } });
  await b.killWorker(owner);
  await expect.poll(() => reply.destroyed).toBe(true);
  expect([reply.headers['x-ng-session-owner'], reply.complete]).toEqual([owner, false]);
});

test('seeds, closes and refusals have the same effect through every host', async () => {
  const { store, hosts } = await embedFleet(2);
  const [a, b] = hosts.map(gym);
  const seeds = await Promise.all([a, b, a, b].map((host) => host.seed('s')));
  expect(new Set(seeds.map(({ status, owner }) => `${status} ${owner}`)).size).toBe(1);
  expect(await store.call('KEYS', '*:id:*')).toEqual([`session-gateway:default:id:${sha256('s')}`]);
  const closed = await a.close('s');
  expect((await b.close('s')).json).toEqual(closed.json);
  expect((await a.close('never seeded')).status).toBe(200);
  for (const host of [a, b]) {
    expect((await host.seed('s')).kind).toBe('session_closed');
    expect((await host.seed('never seeded')).kind).toBe('session_closed');
    expect((await host.call('unknown')).kind).toBe('session_lost');
    expect((await host.verify('unknown')).json.mask_sample).toBe(true);
  }
  await a.seed('here', await on(hosts[0]));
  await a.seed('there', await on(hosts[1]));
  expect((await a.seed('there', await on(hosts[0]))).kind).toBe('session_owned');
  expect((await a.close('here', { cookie: cookieFor('there') })).kind).toBe('session_mismatch');
  const duplicate = await hosts[0].send('/seed_session', {
    json: {},
    headers: { 'x-new-id': 'there', ...(await on(hosts[0])) },
  });
  expect([duplicate.kind, duplicate.cookie]).toEqual(['session_owned', undefined]);
  expect((await a.seed('x', { 'x-ng-session-owner': 'f'.repeat(32) })).kind).toBe('owner_gone');
  expect((await hosts[0].send('/ng-control/v1/checkpoint/save', { json: {} })).status).toBe(501);

  await a.call('there');
  const before = await scriptCalls(store);
  for (let count = 0; count < 50; count++) await Promise.all([a.call('here'), a.call('there')]);
  // Calls do not touch the store, but the release of an earlier ID may run a script meanwhile.
  expect((await scriptCalls(store)) - before).toBeLessThanOrEqual(1);
});

test('a key leads to the host that runs its work', async () => {
  const routes = [
    { match: 'POST /run/{job}', owns: [{ when: { header: { 'x-gate': { present: true } } }, key: '{path.job}' }] },
    { match: 'POST /stop/{job}', role: 'follow', key: '{path.job}' },
  ];
  const [a, b] = (await embedFleet(2, { sessions: { preset: 'header', routes } })).hosts;
  const running = b.send('/run/7', { json: {}, headers: { 'x-gate': 'done' } });
  await waitFor(() => b.events({ path: '/run/7' }).length > 0);
  const stopped = await a.send('/stop/7', { json: {} });
  b.openGate('done');
  expect(stopped.owner).toBe((await running).owner);
  expect((await a.send('/stop/8', { json: {} })).kind).toBe('session_lost');
});

test('seeds fill the whole fleet, and then wait in order for room on any host', async () => {
  const { hosts } = await embedFleet(2, { workers: { count: 1, max_sessions: 2 }, sessions: { queue_limit: 2 } });
  const a = gym(hosts[0]);
  await Promise.all(['1', '2', '3', '4'].map((id) => a.seed(id)));
  expect(hosts.map((host) => host.ownerFiles().length)).toEqual([2, 2]);
  const waiting = [];
  for (const id of ['5', '6']) {
    waiting.push(a.seed(id));
    await waitFor(async () => (await hosts[0].status()).queued === waiting.length);
  }
  expect((await a.seed('7')).kind).toBe('no_capacity');
  expect((await a.seed('1')).status).toBe(200);
  for (const [index, host] of [hosts[1], hosts[0]].entries()) {
    await gym(hosts[1]).close(['1', '2', '3', '4'].find((id) => host.owner(id)));
    expect((await waiting[index]).owner).toBe((await host.workers())[0].id);
  }
});

test('status and owners show the fleet, and a drained host leaves without a loss', async () => {
  const [a, b] = (await startPair({ admin: { listen: 0 } })).hosts;
  const address = (host) => `127.0.0.1:${host.config.fleet.listen}`;
  await gym(a).seed('here', await on(a));
  await gym(a).seed('there', await on(b));
  const rows = (await a.cli('owners', '--fleet', '--json')).json();
  expect(rows.map((row) => [row.session_id, row.host])).toEqual([
    ['here', address(a)],
    ['there', address(b)],
  ]);
  expect((await a.cli('owners', 'there', '--fleet')).stdout).toContain(address(b));
  expect((await a.cli('status', '--fleet')).stdout).toContain((await b.workers())[1].id);
  const { admin } = await a.status();
  expect((await send(`http://${admin}`, '/metrics')).text).toContain('session_gateway_fleet_hosts{state="ready"} 2');

  const leaving = b.cli('drain', '--host');
  await expect.poll(async () => (await b.send('/readyz')).status).toBe(503);
  for (const id of ['1', '2', '3', '4']) expect((await gym(b).seed(id)).owner).toBe(a.owner(id).owner);
  expect((await gym(a).call('there')).status).toBe(200);
  await gym(a).close('there');
  expect(await leaving).toMatchObject({ code: 0, stdout: 'This host has left the fleet, and stopped.\n' });
  await expect
    .poll(async () => (await a.status()).fleet.hosts.map(({ state }) => state).sort())
    .toEqual(['gone', 'ready']);
  expect((await gym(a).seed('there')).kind).toBe('owner_gone');
  expect((await gym(a).seed('new')).status).toBe(200);
});

test('fleet.listen admits only peers, and fleets of other names share nothing', async () => {
  const { store, hosts } = await embedFleet(1);
  const [a] = hosts;
  const { owner } = await gym(a).seed('s');
  const port = a.config.fleet.listen;
  const headers = { cookie: cookieFor('s'), 'x-ng-session-owner': owner, authorization: `Bearer ${SECRET}` };
  expect((await send(`http://127.0.0.1:${port}`, '/increment_counter', { json: {}, headers })).status).toBe(401);
  for (const path of ['/passage', `/link/${(await a.status()).fleet.host}`]) {
    const fields = `host: a\r\nconnection: upgrade\r\nupgrade: session-gateway-fleet-1\r\nx-ng-session-owner: ${owner}`;
    const socket = await connect(port, `GET ${path} HTTP/1.1\r\n${fields}\r\n\r\n`);
    await once(socket, 'close');
    expect(socket.text).toMatch(/^HTTP\/1.1 401/);
  }
  expect(a.events({ event: 'request' })).toHaveLength(1);
  const stranger = await newHost(store, { fleet: { secret: 'another secret, just as long' } });
  await expect(stranger.embed()).rejects.toThrow('it has another fleet.secret');
  const other = await (await newHost(store, { fleet: { name: 'other' } })).embed();
  await whole([other]);
  expect((await gym(other).seed('s')).owner).toBe(other.owner('s').owner);
});

test('links and the store can use TLS, and the store a password', async () => {
  const { dir } = newSite();
  const options =
    '-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=test -addext subjectAltName=IP:127.0.0.1';
  execFileSync(process.env.OPENSSL, ['req', ...options.split(' ')], { cwd: dir, stdio: 'ignore' });
  const [cert, key, password] = [`${dir}/cert`, `${dir}/key`, 'p@ss/word'];
  const flags = ['--tls-cert-file', cert, '--tls-key-file', key, '--tls-auth-clients', 'no', '--requirepass', password];
  const store = await newStore({ flags, client: { password, tls: { ca: fs.readFileSync(cert) } } }).start();
  const fleet = {
    store: `rediss://:${encodeURIComponent(password)}@${store.address}/2`,
    store_ca: cert,
    tls: { cert, key, ca: cert },
  };
  const [a, b] = (await embedFleet(2, { fleet }, store)).hosts;
  await gym(a).seed('s', await on(b));
  const body = 'x'.repeat(1 << 20);
  expect((await a.send('/echo', { body, headers: { cookie: cookieFor('s') } })).text).toBe(body);
  await expect(send(`http://127.0.0.1:${b.config.fleet.listen}`, '/')).rejects.toThrow();

  const refused = async (changes) => (await newHost(store, { fleet: { ...fleet, ...changes } })).embed();
  await expect(refused({ store_password: 'wrong' })).rejects.toThrow(/store refuses this host: WRONGPASS/);
  await expect(refused({ store_ca: undefined })).rejects.toThrow(/store refuses this host: self.signed certificate/);
  await expect(refused({ tls: { cert, key, ca: undefined } })).rejects.toThrow(
    /cannot link to the host .*self.signed certificate/,
  );
  const misnamed = await newHost(store, { fleet: { ...fleet, advertise: '127.0.0.2:7000' } });
  expect([parseConfig(a.config).warnings, parseConfig(misnamed.config).warnings]).toEqual([
    [],
    ['fleet.tls.cert: it is not for 127.0.0.2, so no other host can link to this one'],
  ]);
  await store.call('CONFIG', 'SET', 'tls-auth-clients', 'yes', 'tls-ca-cert-file', cert);
  await expect(refused({})).rejects.toThrow('set its tls-auth-clients to no');
  expect(JSON.stringify([a.logs, await a.status()])).not.toMatch(/p@ss|p%40ss|a secret/);
});

test.each([
  [{ store: 'http://store' }, 'fleet.store must look like redis://'],
  [{ store: 'redis://:pass/word@store' }, 'fleet.store_password'],
  [{ listen: '0.0.0.0:8001' }, 'fleet.advertise'],
  [{ listen: 'unix:peers.sock' }, 'must be HOST:PORT'],
  [{ secret: undefined }, 'secret'],
  [{ name: 'a*' }, 'fleet.name may have'],
  [{ store_ca: 'gateway.yaml' }, 'needs TLS'],
])('check names the mistake in %j', async (fleet, message) => {
  const { code, stderr } = await runCommand(await newHost({ address: '127.0.0.1:1' }, { fleet }), 'check');
  expect([code, stderr]).toEqual([1, expect.stringContaining(message)]);
  expect(stderr).not.toContain('pass/word');
});
