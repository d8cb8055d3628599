import fs from 'node:fs';
import { expect, test } from 'vitest';
import { embedFleet, newHost, newStore, on, startFleet, whole } from '../../support/fleets.js';
import { gym } from '../../support/gym.js';
import { freePort, sha256, waitFor } from '../../support/site.js';

const ONE_WORKER = { workers: { count: 1 } };
const troubles = async (host) => (await host.status()).troubles.map(({ kind, cause }) => `${kind}: ${cause}`).join();
const keyOf = (id) => `session-gateway:default:id:${sha256(id)}`;

test('with a full store, sessions and leases go on, new sessions get the cause, and released IDs are deleted', async () => {
  const { store, hosts } = await embedFleet(2, { ...ONE_WORKER, fleet: { lease: '3s' } });
  const [a, b] = hosts.map(gym);
  for (const id of ['s', 'released']) await a.seed(id, await on(hosts[0]));
  await store.call('CONFIG', 'SET', 'maxmemory', 1);
  for (const refused of [
    await a.seed('new'),
    await b.seed('new'),
    await hosts[1].send('/seed_session', { json: {} }),
  ]) {
    expect([refused.status, refused.json.detail.message]).toEqual([503, expect.stringMatching(/store is full/)]);
  }
  for (const host of hosts) await expect.poll(() => troubles(host)).toMatch(/^store: .*maxmemory/);
  const beats = async () =>
    (await store.call('HVALS', 'session-gateway:default:hosts')).map((text) => JSON.parse(text).beat);
  const leaseEndMs = Math.max(...(await beats())) + 3000;
  await waitFor(async () => Math.min(...(await beats())) > leaseEndMs);
  expect([(await a.call('s')).json.count, (await b.call('s')).json.count]).toEqual([1, 2]);
  await hosts[0].cli('owners', 'release', 'released', '--no-fence');
  await expect.poll(() => store.call('EXISTS', keyOf('released'))).toBe(0);
  await store.call('FLUSHALL');
  await expect.poll(() => store.call('EXISTS', keyOf('s'))).toBe(1);
  expect((await b.close('s')).status).toBe(200);

  await store.call('CONFIG', 'SET', 'maxmemory', 0);
  for (const host of hosts) await expect.poll(() => troubles(host)).toBe('');
  expect((await b.seed('new')).status).toBe(200);
});

test('a gateway exits with the cause and the fix if the store forbids what it needs, and the fix works', async () => {
  const store = await newStore().start();
  const hostWith = async (rules) => {
    await store.call('ACL', 'SETUSER', 'fleet', 'reset', 'on', '>word', ...rules.split(' '));
    return newHost(store, { ...ONE_WORKER, fleet: { store: `redis://fleet:word@${store.address}/1` } });
  };
  let fix = '';
  for (const [rules, cause] of [
    ['~* +@all -@dangerous', /may not run INFO/],
    ['~* +@all -@scripting', /'eval' command/],
    ['~* +@all -evalsha -del', /may not run EVALSHA, DEL/],
    ['~other:* +@all', /permissions to access/],
  ]) {
    const { message } = await (await hostWith(rules)).embed().catch((error) => error);
    expect(message).toMatch(cause);
    fix = /store refuses this host: .*ACL rules (.*)/.exec(message)[1];
  }
  const host = await (await hostWith(`${fix} -scan`)).start();
  expect([(await gym(host).seed('s')).status, host.logged(/forbids SCAN/).length]).toEqual([200, 1]);
  await host.cli('stop');

  await store.call('REPLICAOF', '127.0.0.1', await freePort());
  await expect((await hostWith(fix)).start()).rejects.toThrow(/READONLY.*Name the primary/);
});

test('a store that later forbids a command, or evicts, is a trouble, and sessions go on', async () => {
  const { store, hosts } = await embedFleet(2, ONE_WORKER);
  const [a, b] = hosts;
  for (const id of ['s', 'evicted']) await gym(a).seed(id, await on(a));
  await store.call('ACL', 'SETUSER', 'default', '-time');
  await expect.poll(() => troubles(b)).toMatch(/^store: .*may not run TIME/);
  expect((await gym(b).call('s')).json.count).toBe(1);
  await store.call('ACL', 'SETUSER', 'default', '+time');
  await store.call('CONFIG', 'SET', 'maxmemory-policy', 'allkeys-lru', 'maxmemory', '1gb');
  await expect.poll(() => troubles(b)).toMatch(/^store: .*allkeys-lru.*noeviction/);
  await whole(hosts);
  await store.call('DEL', keyOf('evicted'));
  expect([(await gym(b).call('evicted')).json.count, (await gym(b).seed('new')).status]).toEqual([1, 200]);
});

test('fleet.json is written again once it can be, and one that cannot be read stops the start', async () => {
  const [host] = (await startFleet(1, ONE_WORKER)).hosts;
  const path = `${host.runtimeDir}/fleet.json`;
  const text = fs.readFileSync(path, 'utf8');
  // The scratch file's name is taken, so each write fails.
  fs.mkdirSync(`${path}.tmp`);
  fs.rmSync(path);
  await expect.poll(() => troubles(host)).toMatch(/disk: cannot write .*fleet.json/);
  fs.rmdirSync(`${path}.tmp`);
  await expect.poll(() => troubles(host)).toBe('');
  expect(fs.readFileSync(path, 'utf8')).toBe(text);

  await host.cli('stop');
  fs.rmSync(path);
  fs.symlinkSync(path, path);
  await expect(host.start()).rejects.toThrow(/cannot read .*fleet.json.*ELOOP/);
});
