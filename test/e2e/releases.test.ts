// The promises towards earlier releases: this build takes over their sessions, and forms a fleet with their hosts.
import { once } from 'node:events';
import { describe, expect, test } from 'vitest';
import { WebSocket } from 'ws';
import { stream } from '../support/client.js';
import { playEpisodes } from '../support/episodes.js';
import { newHost, newStore, on, whole } from '../support/fleets.js';
import { cookieFor, gym } from '../support/gym.js';
import { install, installRelease } from '../support/installs.js';
import { isAlive, waitFor } from '../support/site.js';
import { newSite } from '../support/sites.js';

const RELEASES = ['f4c72f1'];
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
    await site.kill();
    await expect.poll(() => workers.filter(({ pid }) => isAlive(pid))).toEqual([]);
  });
});

describe.each(RELEASES)('a fleet of one host of %s and one of this build', (release) => {
  async function startMixedFleet(config = {}) {
    const store = await newStore().start();
    // No lease ends by itself, however slow the machine is.
    const newMember = async () =>
      (await newHost(store, { sessions: SESSIONS, fleet: { lease: '10m' } })).configure(config);
    const hosts = { earlier: installRelease(await newMember(), release), present: await newMember() };
    await Promise.all(Object.values(hosts).map((host) => host.start()));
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

  test.each([
    ['one front', {}],
    ['two fronts on the general engine', { fronts: 2, engine: 'general' }],
  ])('plays whole episodes through either host for sessions on either host, with %s', async (_, config) => {
    const hosts = await startMixedFleet(config);
    for (const { id, entry, home, other } of ways(hosts)) {
      const [near, far] = [gym(entry), gym(other)];
      const pick = await on(home);
      const owner = pick['x-ng-session-owner'];
      expect([await near.seed(id, pick), await far.seed(id)], id).toMatchObject([{ owner }, { owner }]);
      expect([home.owner(id).owner, (home === entry ? other : entry).owner(id)], id).toEqual([owner, undefined]);
      const counts = [await near.call(id), await far.call(id), await near.call(id)].map(({ json }) => json.count);
      expect(counts, id).toEqual([1, 2, 3]);
      const verdict = await entry.send('/verify', { json: { expected_count: 3 }, headers: { cookie: cookieFor(id) } });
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
  });

  test('carries streams, WebSockets, interruptions and refusals in both directions', async () => {
    const hosts = await startMixedFleet();
    for (const { id, entry, home } of ways(hosts).filter((way) => way.entry !== way.home)) {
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
    const hosts = await startMixedFleet();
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
