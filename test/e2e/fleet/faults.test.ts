import { expect, test } from 'vitest';
import { embedFleet, newHost, newStore, on, startFleet, startPair, whole } from '../../support/fleets.js';
import { cookieFor, gym } from '../../support/gym.js';
import { sha256, waitFor } from '../../support/site.js';

const storeIs = (host, state) => waitFor(async () => (await host.status()).fleet.store === state);
const calls = (host) => host.events({ event: 'request', path: '/increment_counter' });
/** A lease so long that no test could pass by waiting for it to end. */
const LONG_LEASE = { fleet: { lease: '10m' } };

test('while the store is down, sessions work through any gateway, for longer than a lease, and the rest gets 503', async () => {
  const { store, hosts } = await embedFleet(2, { fleet: { lease: '3s' } });
  const [a, b] = hosts.map(gym);
  await a.seed('s', await on(hosts[0]));
  await a.seed('closing', await on(hosts[0]));
  await store.kill();
  await Promise.all(hosts.map((host) => storeIs(host, 'unreachable')));
  // Each of these waits for the store for three fifths of a lease.
  for (const request of [
    () => b.seed('new'),
    () => a.call('unknown'),
    () => hosts[0].send('/seed_session', { json: {} }),
  ]) {
    expect(await request()).toMatchObject({ status: 503, kind: 'unavailable', headers: { 'retry-after': '1' } });
  }
  expect(await a.verify('unknown')).toMatchObject({ kind: 'unavailable', json: { mask_sample: true } });
  expect([(await a.call('s')).json.count, (await b.call('s')).json.count]).toEqual([1, 2]);
  expect([(await b.close('closing')).status, (await hosts[1].send('/readyz')).status]).toEqual([200, 200]);
  await store.start();
  await whole(hosts);
  expect(await store.call('KEYS', '*:id:*')).toHaveLength(2);
  expect([(await b.call('s')).json.count, (await b.seed('closing')).kind]).toEqual([3, 'session_closed']);
});

test('after the store is emptied, no ID is called new until every host has published again', async () => {
  const { store, hosts } = await startFleet(2, LONG_LEASE);
  const [a, b] = hosts;
  const { owner } = await gym(b).seed('s', await on(b));
  b.gateway.kill('SIGSTOP');
  await store.call('FLUSHALL');
  expect((await gym(a).seed('s')).kind).toBe('unavailable');
  // A host remembers its peers over a restart, so it still waits for the silent one to publish.
  await a.kill();
  await a.start();
  expect((await gym(a).seed('s')).kind).toBe('unavailable');
  b.gateway.kill('SIGCONT');
  await whole(hosts);
  expect((await gym(a).seed('s')).owner).toBe(owner);
});

test('hosts follow Sentinel to a replica that lacks the last writes', async () => {
  const primary = await newStore().start();
  const replica = await newStore().start('--replicaof', primary.host, primary.port);
  await waitFor(async () => /state=online/.test(await primary.call('INFO', 'replication')));
  const sentinel = await newStore({ flags: ['requirepass watch'] }).watch(primary);
  const fleet = { store: 'redis://main', sentinels: [sentinel.address], sentinel_password: 'watch' };
  const stranger = await newHost(primary, { fleet: { ...fleet, sentinel_password: 'wrong' } });
  await expect(stranger.embed()).rejects.toThrow('Check fleet.sentinel_password');
  const { hosts } = await embedFleet(2, { fleet }, primary);
  const [a, b] = hosts;
  await primary.call('WAIT', 1, 0);
  replica.process.kill('SIGSTOP');
  await primary.call('CLIENT', 'KILL', 'TYPE', 'replica');
  const { owner } = await gym(b).seed('s', await on(b));
  await primary.kill();
  replica.process.kill('SIGCONT');
  await expect.poll(() => replica.call('KEYS', '*:id:*'), { timeout: 60_000 }).toHaveLength(1);
  await whole(hosts);
  expect([(await gym(a).seed('s')).owner, (await gym(a).seed('new')).status]).toEqual([owner, 200]);
});

test('an ID that the store gave to two hosts is lost on both', async () => {
  const { store, hosts } = await embedFleet(2);
  await gym(hosts[0]).seed('s', await on(hosts[0]));
  await store.call('DEL', `session-gateway:default:id:${sha256('s')}`);
  await gym(hosts[1]).seed('s', await on(hosts[1]));
  await store.call('FLUSHALL');
  for (const host of hosts) {
    await expect.poll(() => host.owner('s')).toMatchObject({ state: 'lost', cause: 'two_hosts' });
    expect((await gym(host).verify('s')).json.mask_sample).toBe(true);
  }
});

test('a request waits for a host that is paused, killed or upgraded within its lease', async () => {
  const [a, b] = (await startPair(LONG_LEASE)).hosts;
  await gym(a).seed('s', await on(b));
  const outages = [
    [() => b.gateway.kill('SIGSTOP'), () => b.gateway.kill('SIGCONT')],
    [() => b.kill(), () => b.start()],
    [() => b.cli('stop', '--keep-workers'), () => b.start()],
  ];
  for (const [index, [begin, end]] of outages.entries()) {
    await whole([a, b]);
    // The last call is in flight at b until a has said that its client got the reply. A kill before that loses the session.
    await waitFor(async () => (await b.workers()).every((worker) => worker.in_flight === 0));
    await begin();
    const waiting = gym(a).call('s');
    await waitFor(async () => (await a.status()).fleet.hosts.some(({ state }) => state === 'unreachable'));
    expect((await gym(a).seed(`new ${index}`)).owner).toBe(a.owner(`new ${index}`).owner);
    await end();
    expect((await waiting).json.count).toBe(index + 1);
  }
});

test("when a host's lease ends its sessions are lost, and stay lost when it returns", async () => {
  const { store, hosts } = await startPair({ fleet: { lease: '3s' } });
  const [a, b] = hosts;
  await gym(a).seed('s', await on(b));
  await gym(a).seed('untouched', await on(b));
  b.gateway.kill('SIGSTOP');
  const lost = await gym(a).call('s');
  expect([lost.kind, lost.json.detail.message]).toEqual(['session_lost', expect.stringContaining('fleet.lease')]);
  expect((await gym(a).seed('s')).kind).toBe('owner_gone');
  await store.call('FLUSHALL');
  // The host finds this request in its socket when it wakes, before it can have heard that its lease ended.
  const first = gym(b).verify('untouched');
  b.gateway.kill('SIGCONT');
  expect((await first).json.mask_sample).toBe(true);
  await whole(hosts);
  expect(b.owner('untouched')).toMatchObject({ state: 'lost', cause: 'lease_ended' });
  for (const host of hosts) expect((await gym(host).seed('s')).kind).toBe('owner_gone');
  expect(calls(b)).toEqual([]);
  expect((await gym(a).seed('new', await on(b))).status).toBe(200);
});

test.each([
  ['is killed', (host) => host.kill()],
  ['vanishes without a word', (host) => host.gateway.kill('SIGSTOP')],
])('a call is not applied twice when the host that forwarded it %s', async (_, fail) => {
  const [b, a] = (await startPair({ fleet: { lease: '3s' } })).hosts;
  await gym(a).seed('s', await on(b));
  const first = gym(a).call('s', { 'x-gate': 'reply' });
  first.catch(() => {});
  await waitFor(() => calls(b).length === 1);
  await fail(a);
  b.openGate('reply');
  expect((await gym(b).call('s')).kind).toBe('session_lost');
  expect([b.owner('s').cause, calls(b).length]).toEqual(['link_broke', 1]);
});

test('a call whose host cannot be told is hung up on, a read gets 503, and the resend counts once', async () => {
  const config = { workers: { count: 1 }, sessions: { queue_timeout: 0 }, fleet: { lease: '3s' } };
  const { store, hosts } = await startPair(config);
  const [a, b] = hosts;
  await gym(a).seed('s', await on(b));
  // With the store gone too, no lease ends.
  await store.kill();
  await b.killAtRest();
  await waitFor(async () => (await a.status()).fleet.hosts.some(({ state }) => state === 'unreachable'));
  const read = a.send('/anything', { headers: { cookie: cookieFor('s') } });
  await expect(gym(a).call('s')).rejects.toThrow(/hang up|ECONNRESET/);
  expect((await read).status).toBe(503);
  await b.start();
  await store.start();
  await whole(hosts);
  expect((await gym(a).call('s')).json.count).toBe(1);
});

test('an interrupted call loses its session on another host, just as on the host that it entered by', async () => {
  const [a, b] = (await startPair(LONG_LEASE)).hosts;
  for (const id of ['dropped', 'resent', 'carried on', 'killed']) await gym(a).seed(id, await on(b));
  expect((await gym(a).call('dropped', { 'x-drop': '1' })).kind).toBe('worker_failed');
  expect(b.owner('dropped').cause).toBe('worker_dropped_call');
  for (const id of ['resent', 'carried on']) {
    const call = gym(a).call(id, { 'x-gate': 'never' });
    await waitFor(() => calls(b).some((event) => event.id === id));
    call.abort();
    await waitFor(() => b.owner(id).broken_call);
  }
  expect((await gym(b).call('resent')).kind).toBe('session_lost');
  expect((await gym(b).verify('carried on')).json.reward).toBe(1);

  const call = gym(a).call('killed', { 'x-gate': 'never' });
  await waitFor(() => calls(b).some(({ id }) => id === 'killed'));
  await b.kill();
  expect((await call).kind).toBe('worker_failed');
  await b.start();
  expect((await gym(a).call('killed')).kind).toBe('session_lost');
});

test('a gateway starts before its store, and says what it waits for', async () => {
  const store = await newStore().start();
  await store.kill();
  const host = await (await newHost(store)).embed();
  expect(host.logged(/cannot use the fleet's store.*ECONNREFUSED/)).toHaveLength(1);
  await store.start();
  await whole([host]);
  expect((await gym(host).seed('s')).status).toBe(200);
});
