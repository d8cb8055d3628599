// The promises towards earlier releases: this build takes over their sessions, and forms a fleet with their hosts.
import { once } from 'node:events';
import fs from 'node:fs';
import { describe, expect, test } from 'vitest';
import { WebSocket } from 'ws';
import { stream } from '../support/client.js';
import { playEpisodes } from '../support/episodes.js';
import { newHost, newStore, on, whole } from '../support/fleets.js';
import { cookieFor, gym } from '../support/gym.js';
import { install, installRelease } from '../support/installs.js';
import { LEDGERS, openLedger, openLedgerAt } from '../support/ledgers.js';
import { isAlive, sha256, waitFor } from '../support/site.js';
import { newSite } from '../support/sites.js';

const RELEASES_WITH_RECOVERY = ['a6e079e'];
const RELEASES = ['f4c72f1', ...RELEASES_WITH_RECOVERY];
const RECOVERED = 'x-ng-gateway-recovered';
const FRONTS = [
  ['one front', {}],
  ['two fronts on the general engine', { fronts: 2, engine: 'general' }],
];
const SESSIONS = { preset: 'nemo-gym-resources', linger: '1h', close_retry_window: '1h' };

const identities = async (site) => (await site.workers()).map(({ id, pid, name }) => ({ id, pid, name }));
const seenBy = (site, id, path) => site.events({ event: 'request', id, path });

/** Leaves a call running on its worker, and gives the client's side of it. */
async function startCall(entry, home, id) {
  const call = gym(entry).call(id, { 'x-gate': 'never' });
  call.catch(() => {});
  await waitFor(() => seenBy(home, id, '/increment_counter').length > 0);
  return { abort: call.abort };
}

async function startMixedFleet(release, config = {}) {
  const store = await newStore().start();
  // No lease ends by itself, however slow the machine is.
  const newMember = async () =>
    (await newHost(store, { sessions: SESSIONS, fleet: { lease: '10m' } })).configure(config);
  const hosts = { earlier: installRelease(await newMember(), release), present: await newMember() };
  await Promise.all([hosts.earlier.start(), config.fronts > 1 ? hosts.present.start() : hosts.present.embed()]);
  await whole(Object.values(hosts));
  return hosts;
}

/** Each way that a request can take: the host that it enters by, the host that has its session, and the other host. */
const ways = (hosts) =>
  Object.entries(hosts).flatMap(([entryName, entry]) =>
    Object.entries(hosts).map(([homeName, home]) => ({
      id: `from ${entryName} to ${homeName}`,
      entry,
      home,
      other: Object.values(hosts).find((host) => host !== entry),
    })),
  );

const waysAcross = (hosts) => ways(hosts).filter(({ entry, home }) => entry !== home);

/** What the client sees of a ledger when it adds one more item: the ID, the items and the number of rebuilds. */
async function afterAdding(ledger, item, json = {}) {
  const reply = await ledger.add(item, json);
  return { ...reply.json, rebuilds: Number(reply.headers[RECOVERED] ?? 0) };
}

describe.each(RELEASES)('an upgrade in place from %s', (release) => {
  const startRelease = (config = {}) =>
    installRelease(newSite({ sessions: SESSIONS }).configure(config), release).start();

  /** One session in each state, named after that state. Gives the reply that the close got. */
  async function fillWithSessions(site) {
    const { seed, call, verify, close } = gym(site);
    for (const id of ['open', 'ended', 'closed', 'lost', 'left']) await seed(id);
    await seed('renamed', { 'x-new-id': 'second name' });
    for (const id of ['open', 'open', 'ended', 'second name']) await call(id);
    await verify('ended');
    await call('lost', { 'x-drop': '1' });
    (await startCall(site, site, 'left')).abort();
    await waitFor(() => site.owner('left').broken_call);
    return close('closed');
  }

  async function expectSessionsIntact(site, closed) {
    const { seed, call, verify, close } = gym(site);
    const states = ['open', 'ended', 'closed', 'lost', 'left', 'renamed'].map((id) => site.owner(id).state);
    expect(states).toEqual(['open', 'ended', 'fenced', 'lost', 'open', 'open']);
    expect((await site.workers()).reduce((sum, { sessions }) => sum + sessions, 0)).toBe(3);

    expect(await call('open')).toMatchObject({ owner: site.owner('open').owner, json: { count: 3 } });
    expect((await call('second name')).json.count).toBe(2);
    expect((await verify('ended')).json.reward).toBe(1);
    expect([(await close('closed')).text, (await seed('closed')).kind]).toEqual([closed.text, 'session_closed']);
    expect(seenBy(site, 'closed', '/close_session')).toHaveLength(1);
    expect(await call('lost')).toMatchObject({ kind: 'session_lost', text: expect.stringContaining('dropped a call') });
    expect((await call('left')).text).toContain('could apply it twice');

    // The app's close is filled from a seed that only the earlier release saw.
    await site.cli('owners', 'release', 'open');
    expect(seenBy(site, 'open', '/close_session')).toMatchObject([{ json: { episode_id: { rollout_id: 'r' } } }]);
    expect((await seed('new')).status).toBe(200);
  }

  test('after stop --keep-workers, keeps the workers and every session as it was', async () => {
    const site = await startRelease();
    const [workers, closed] = [await identities(site), await fillWithSessions(site)];
    install(site);
    expect((await site.cli('stop', '--keep-workers')).code).toBe(0);
    await site.start();
    expect(await identities(site)).toEqual(workers);
    await expectSessionsIntact(site, closed);
    await site.cli('stop');
    expect(workers.filter(({ pid }) => isAlive(pid))).toEqual([]);
  });

  test('after a kill, keeps the workers, and loses only the session whose call was cut off', async () => {
    const site = await startRelease({ fronts: 2 });
    const [workers, closed] = [await identities(site), await fillWithSessions(site)];
    await gym(site).seed('cut off');
    await startCall(site, site, 'cut off');
    install(site);
    await site.kill();
    await site.start();
    expect(await identities(site)).toEqual(workers);
    expect(site.owner('cut off')).toMatchObject({ state: 'lost', cause: 'gateway_killed' });
    await expectSessionsIntact(site, closed);
  });

  // The earlier gateway's watchdog reads its program from the package only once that gateway is gone.
  test('still has the workers stopped if no gateway comes to adopt them', async () => {
    const site = await startRelease({ workers: { orphan_timeout: '200ms' } });
    const workers = await identities(site);
    expect(workers.filter(({ pid }) => isAlive(pid))).toHaveLength(2);
    install(site);
    await site.killAtRest();
    await expect.poll(() => workers.filter(({ pid }) => isAlive(pid))).toEqual([]);
  });
});

describe.each(RELEASES)('a fleet of one host of %s and one of this build', (release) => {
  test.each(FRONTS)(
    'plays whole episodes through either host for sessions on either host, with %s',
    async (_, config) => {
      const hosts = await startMixedFleet(release, config);
      for (const { id, entry, home, other } of ways(hosts)) {
        const [near, far] = [gym(entry), gym(other)];
        const pick = await on(home);
        const owner = pick['x-ng-session-owner'];
        expect([await near.seed(id, pick), await far.seed(id)], id).toMatchObject([{ owner }, { owner }]);
        expect([home.owner(id).owner, (home === entry ? other : entry).owner(id)], id).toEqual([owner, undefined]);
        const counts = [await near.call(id), await far.call(id), await near.call(id)].map(({ json }) => json.count);
        expect(counts, id).toEqual([1, 2, 3]);
        const verdict = await entry.send('/verify', {
          json: { expected_count: 3 },
          headers: { cookie: cookieFor(id) },
        });
        expect([verdict.json.reward, home.owner(id).state], id).toEqual([1, 'ended']);
        const closed = await near.close(id);
        expect(closed.json, id).toMatchObject({ closed: true, worker: owner });
        expect([(await near.close(id)).text, (await far.close(id)).text], id).toEqual([closed.text, closed.text]);
        expect(seenBy(home, id, '/close_session'), id).toHaveLength(1);
        expect([(await near.seed(id)).kind, (await far.call(id)).kind], id).toEqual(['session_closed', 'session_lost']);
      }

      let turn = 0;
      const urls = Object.values(hosts).map(({ url }) => url);
      const { right, episodes } = await playEpisodes(() => urls[turn++ % 2], { count: 40, atOnce: 7 });
      expect(right).toBe(40);
      expect(new Set(episodes.flatMap(({ owners }) => [...owners])).size).toBe(4);
    },
  );

  test('carries streams, WebSockets, interruptions and refusals in both directions', async () => {
    const hosts = await startMixedFleet(release);
    for (const { id, entry, home } of waysAcross(hosts)) {
      const { seed, call, verify, close } = gym(entry);
      const [dropped, left, local] = ['dropped', 'left', 'local'].map((name) => `${name} ${id}`);
      for (const each of [id, dropped, left]) await seed(each, await on(home));
      await seed(local, await on(entry));

      const headers = { cookie: cookieFor(id) };
      const events = await stream(entry.url, '/events', { headers });
      await expect.poll(() => events.text).toContain('first');
      events.destroy();
      const socket = new WebSocket(`ws://${entry.address}/ws`, { headers });
      await once(socket, 'open');
      socket.send('hello');
      expect(String((await once(socket, 'message'))[0]), id).toBe('hello');
      socket.terminate();

      expect((await call(dropped, { 'x-drop': '1' })).kind, id).toBe('worker_failed');
      expect([home.owner(dropped).cause, (await verify(dropped)).json.mask_sample], id).toEqual([
        'worker_dropped_call',
        true,
      ]);
      (await startCall(entry, home, left)).abort();
      await waitFor(() => home.owner(left).broken_call);
      expect((await call(left)).kind, id).toBe('session_lost');

      expect((await seed(id, await on(entry))).kind, id).toBe('session_owned');
      expect((await close(local, headers)).kind, id).toBe('session_mismatch');
    }
  });

  test('keeps every session while the earlier host is upgraded', async () => {
    const hosts = await startMixedFleet(release);
    const { earlier, present } = hosts;
    for (const { id, entry, home } of ways(hosts)) {
      await gym(entry).seed(id, await on(home));
      await gym(entry).call(id);
    }
    const { host } = (await earlier.status()).fleet;
    install(earlier);
    await earlier.cli('stop', '--keep-workers');
    const waiting = gym(present).verify('from present to earlier');
    await earlier.start();
    expect((await waiting).json.reward).toBe(1);
    await whole([earlier, present]);
    expect((await earlier.status()).fleet.host).toBe(host);
    for (const { id, entry } of ways(hosts)) expect((await gym(entry).call(id)).json.count, id).toBe(2);
  });
});

describe.each(RELEASES_WITH_RECOVERY)('with recovery, an upgrade in place from %s', (release) => {
  const startRelease = (config = {}) => installRelease(newSite(LEDGERS).configure(config), release).start();
  const journalOf = (ledger) => fs.readFileSync(ledger.journal, 'utf8');

  /** A ledger that the earlier release has rebuilt, so that its worker knows it by another ID than its client. */
  async function openRebuiltLedger(site) {
    const ledger = await openLedger(site, 'a');
    await ledger.killOwner();
    await ledger.add('b');
    expect(site.events({ item: 'b' })).toMatchObject([{ id: expect.not.stringContaining(ledger.id) }]);
    return ledger;
  }

  test('after stop --keep-workers, adds to the journals that it finds, and rebuilds sessions from them', async () => {
    const site = await startRelease();
    const rebuilt = await openRebuiltLedger(site);
    const beside = { site, worker: site.owner(rebuilt.id).owner };
    const [plain, untouched, paid, closed] = await Promise.all([1, 2, 3, 4].map(() => openLedgerAt(beside, 'a')));
    await paid.post('/pay');
    const saved = await closed.post('/close');
    await waitFor(async () => (await site.workers()).filter(({ state }) => state === 'ready').length === 2);
    const [workers, journals] = [await identities(site), [plain, rebuilt].map(journalOf)];

    install(site);
    expect((await site.cli('stop', '--keep-workers')).code).toBe(0);
    await site.start();
    expect(await identities(site)).toEqual(workers);
    expect(await afterAdding(plain, 'c')).toEqual({ ledger: plain.id, items: ['a', 'c'], rebuilds: 0 });
    expect(await afterAdding(rebuilt, 'c')).toEqual({ ledger: rebuilt.id, items: ['a', 'b', 'c'], rebuilds: 1 });
    for (const [index, journal] of [plain, rebuilt].map(journalOf).entries()) {
      expect(journal.slice(0, journals[index].length)).toBe(journals[index]);
      expect(journal.length).toBeGreaterThan(journals[index].length);
    }

    await site.killWorker(beside.worker);
    expect(await afterAdding(plain, 'd')).toEqual({ ledger: plain.id, items: ['a', 'c', 'd'], rebuilds: 1 });
    expect(await afterAdding(rebuilt, 'd')).toEqual({ ledger: rebuilt.id, items: ['a', 'b', 'c', 'd'], rebuilds: 2 });
    expect(await afterAdding(untouched, 'd')).toEqual({ ledger: untouched.id, items: ['a', 'd'], rebuilds: 1 });
    expect([(await paid.add('d')).kind, site.owner(paid.id).cause]).toEqual(['session_lost', 'owner_exited']);
    expect([(await closed.post('/close')).text, (await closed.add('d')).kind]).toEqual([saved.text, 'session_lost']);
    expect((await site.cli('trace', rebuilt.id)).stdout).toMatch(
      /POST \/open.*POST \/add.*rebuilt.*POST \/add.*POST \/add.*rebuilt.*POST \/add/s,
    );
  });

  test.each(FRONTS)('after a kill, counts a call that was in flight once, with %s', async (_, config) => {
    const site = await startRelease(config);
    const rebuilt = await openRebuiltLedger(site);
    const beside = { site, worker: site.owner(rebuilt.id).owner };
    const [plain, carryingOn, idle] = await Promise.all([1, 2, 3].map(() => openLedgerAt(beside, 'a')));
    await waitFor(async () => (await site.workers()).filter(({ state }) => state === 'ready').length === 2);
    const workers = await identities(site);
    const held = { x: plain, y: rebuilt, z: carryingOn };
    for (const [item, ledger] of Object.entries(held)) await ledger.addAndHold(item);
    // A front in another process tells the primary of a call's end a moment after its client has the reply.
    await waitFor(async () => (await site.workers()).find(({ id }) => id === beside.worker).in_flight === 3);

    install(site);
    await site.kill();
    for (const item of Object.keys(held)) site.openGate(item);
    await site.start();
    expect(await identities(site)).toEqual(workers);
    expect(await afterAdding(plain, 'x', { gate: 'x' })).toEqual({ ledger: plain.id, items: ['a', 'x'], rebuilds: 1 });
    const resent = await afterAdding(rebuilt, 'y', { gate: 'y' });
    expect(resent).toEqual({ ledger: rebuilt.id, items: ['a', 'b', 'y'], rebuilds: 2 });
    expect((await carryingOn.add('late')).kind).toBe('session_lost');
    expect(site.owner(carryingOn.id).cause).toBe('call_not_resent');
    expect(await afterAdding(idle, 'a')).toEqual({ ledger: idle.id, items: ['a', 'a'], rebuilds: 0 });

    // Each of these journals now has a call twice, once from each release. Only one other worker could take them.
    await plain.killOwner();
    expect(await afterAdding(plain, 'c')).toEqual({ ledger: plain.id, items: ['a', 'x', 'c'], rebuilds: 2 });
    expect(await afterAdding(rebuilt, 'c')).toEqual({ ledger: rebuilt.id, items: ['a', 'b', 'y', 'c'], rebuilds: 3 });
  });
});

describe.each(RELEASES_WITH_RECOVERY)('with recovery, a fleet of one host of %s and one of this build', (release) => {
  test.each(FRONTS)('rebuilds sessions whose calls came through the other host, with %s', async (_, config) => {
    const hosts = await startMixedFleet(release, { ...LEDGERS, ...config });
    for (const { id: way, entry, home } of waysAcross(hosts)) {
      const place = { site: home, entry, worker: (await home.workers())[0].id };
      const [ledger, paid] = [await openLedgerAt(place, 'a'), await openLedgerAt(place, 'a')];
      const { id } = ledger;
      await ledger.post('/peek');
      await paid.post('/pay');
      expect([fs.existsSync(ledger.journal), entry.owner(id)], way).toEqual([true, undefined]);

      const { reply } = await ledger.addAndHold('b');
      await ledger.killOwner();
      home.openGate('b');
      expect(await reply, way).toMatchObject({
        json: { ledger: id, items: ['a', 'b'] },
        headers: { [RECOVERED]: '1' },
      });
      expect([(await paid.add('b')).kind, home.owner(paid.id).cause], way).toEqual(['session_lost', 'owner_exited']);
      expect([home.events({ action: 'peek' }).length, home.events({ action: 'pay' }).length], way).toEqual([1, 1]);

      // The new worker has made up another ID, which the host that a request enters by must swap wherever it is named.
      await entry.send('/add', { json: { item: 'c' }, headers: { 'x-ledger': id } });
      await entry.send(`/ledgers/${id}/add`, { json: { item: 'd' } });
      await entry.send(`/add?ledger=${id}&item=e`);
      await home.send('/add', { json: { ledger: id, item: 'f' } });
      const items = [...'abcdefg'];
      expect(await afterAdding(ledger, 'g', { drop: true }), way).toEqual({ ledger: id, items, rebuilds: 2 });

      expect((await ledger.post('/finish')).json, way).toEqual({ ledger: id, items });
      expect(home.owner(id).state, way).toBe('ended');
      const closed = await ledger.post('/close');
      expect(closed.json, way).toEqual({ ledger: id, items });
      const again = [await ledger.post('/close'), await home.send('/close', { json: { ledger: id } })];
      expect(again, way).toMatchObject([{ text: closed.text }, { text: closed.text }]);
      expect(home.events({ action: 'close', worker: closed.owner }), way).toHaveLength(1);
      expect([home.owner(id).state, (await ledger.add('late')).kind], way).toEqual(['fenced', 'session_lost']);
    }
  });

  test("rebuilds a cookie's session that had a streamed reply, and repeats a long reply to its close", async () => {
    const sessions = { recover: 'replay', replay: { ignore: ['worker', 'pid'] } };
    const hosts = await startMixedFleet(release, { sessions });
    const head = 'HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n';
    const streamed = { 'x-raw': JSON.stringify([head, 'data: 1\n\n', { gate: 'rest' }, 'data: 2\n\n', null]) };
    for (const { id, entry, home } of waysAcross(hosts)) {
      const { seed, call, close } = gym(entry);
      const { owner, cookie } = await seed(id, await on(home));
      await call(id, { cookie });
      const options = { method: 'POST', body: '{"count": 10}', headers: { cookie, ...streamed } };
      const events = await stream(entry.url, '/increment_counter', options);
      await expect.poll(() => events.text).toBe('data: 1\n\n');
      home.openGate('rest');
      await expect.poll(() => events.complete && events.text).toBe('data: 1\n\ndata: 2\n\n');
      await waitFor(async () => (await home.workers()).every(({ in_flight }) => in_flight === 0));

      await home.killWorker(owner);
      expect(await call(id, { cookie }), id).toMatchObject({ json: { id, count: 12 }, headers: { [RECOVERED]: '1' } });
      const verdict = await entry.send('/verify', { json: { expected_count: 12 }, headers: { cookie } });
      expect([verdict.json.reward, home.owner(id).state], id).toEqual([1, 'ended']);
      const closes = [await close(id, { 'x-random-bytes': 200_000 }), await close(id), await gym(home).close(id)];
      expect(closes[0].bytes, id).toHaveLength(200_000);
      expect(new Set(closes.map(({ bytes }) => sha256(bytes))).size, id).toBe(1);
      expect(seenBy(home, id, '/close_session'), id).toHaveLength(1);
    }
  });
});
