import { once } from 'node:events';
import { describe, expect, onTestFinished, test } from 'vitest';
import { WebSocket } from 'ws';
import { cookieFor, gym } from '../support/gym.js';
import { sha256 } from '../support/site.js';
import { embed, embedGym, sharedSite, start } from '../support/sites.js';

const arrived = (site, filter, count = 1) =>
  expect.poll(() => site.events({ event: 'request', ...filter })).toHaveLength(count);
const closes = (site, id) => site.events({ event: 'request', path: '/close_session', ...(id && { id }) });
const idle = (site) =>
  expect.poll(async () => (await site.workers()).every(({ in_flight }) => in_flight === 0)).toBe(true);

describe.each([1, 2])('with %i fronts', (fronts) => {
  const site = sharedSite({ fronts, sessions: { preset: 'nemo-gym-resources' } });
  const { seed, call, verify, close } = gym(site);

  test('20 seeds of one ID reach one worker, one at a time, and a late one meets the fence', async () => {
    const seeds = Array.from({ length: 20 }, () => seed('twenty', { 'x-gate': 'twenty' }));
    await arrived(site, { id: 'twenty' });
    await call('twenty');
    expect(site.events({ id: 'twenty', path: '/seed_session' })).toHaveLength(1);
    site.openGate('twenty');
    expect(new Set((await Promise.all(seeds)).map(({ json }) => json.worker)).size).toBe(1);
    await close('twenty');
    expect(await seed('twenty')).toMatchObject({ status: 409, kind: 'session_closed' });
    expect((await call('twenty')).kind).toBe('session_lost');
  });

  test('a repeated close gets the saved reply, but only with the same Authorization', async () => {
    await seed('twice');
    const [first, second] = await Promise.all([1, 2].map(() => close('twice', { authorization: 'one' })));
    expect(second).toMatchObject({ status: 200, text: first.text, owner: first.owner });
    expect(closes(site, 'twice')).toHaveLength(1);
    expect((await close('twice', { authorization: 'two' })).text).not.toBe(first.text);
    expect((await close('twice', { authorization: 'one' })).text).toBe(first.text);
  });

  test('a close of an unknown ID fences it, and a failed close can be retried', async () => {
    expect((await close('unknown', { 'x-status': 500 })).status).toBe(500);
    expect(site.owner('unknown')).toBeUndefined();
    await close('unknown');
    expect((await seed('unknown')).kind).toBe('session_closed');
    const { owner } = await seed('stubborn');
    await close('stubborn', { 'x-status': 500 });
    expect((await call('stubborn')).status).toBe(200);
    expect(await close('stubborn')).toMatchObject({ owner, json: { closed: true } });
  });

  test.each([
    [200, 404],
    [500, 200],
  ])('a call during a close that gives %i waits, and gets %i', async (closeStatus, callStatus) => {
    const id = `during-${closeStatus}`;
    await seed(id);
    const closing = close(id, { 'x-gate': id, ...(closeStatus === 500 && { 'x-status': 500 }) });
    await arrived(site, { id, path: '/close_session' });
    const calling = call(id);
    await seed(`${id}-meanwhile`);
    expect(site.events({ id, path: '/increment_counter' })).toEqual([]);
    site.openGate(id);
    expect([(await closing).status, (await calling).status]).toEqual([closeStatus, callStatus]);
  });

  test('a close runs on when its client leaves', async () => {
    await seed('left');
    const closing = close('left', { 'x-gate': 'left' });
    await arrived(site, { id: 'left', path: '/close_session' });
    closing.abort();
    await site.send('/livez');
    site.openGate('left');
    expect((await close('left')).json.closed).toBe(true);
    expect(closes(site, 'left')).toHaveLength(1);
  });

  test('verify ends a session, unless a close follows, and so does a failed first seed', async () => {
    await seed('ending');
    await verify('ending', { 'x-ng-checkpoint-close-follows': '1' });
    await seed('ending', { 'x-status': 409 });
    expect(site.owner('ending').state).toBe('open');
    await verify('ending');
    expect([site.owner('ending').state, (await call('ending')).status]).toEqual(['ended', 200]);
    const { owner } = await seed('failing', { 'x-status': 500 });
    expect(site.owner('failing').state).toBe('ended');
    expect([(await seed('failing')).owner, site.owner('failing').state]).toEqual([owner, 'open']);
  });

  test('a seed whose client left before it could learn the ID expires at once, and is closed', async () => {
    const seeding = site.send('/seed_session', {
      json: {},
      headers: { 'x-gate': 'abandoned', 'x-new-id': 'abandoned' },
    });
    await arrived(site, { id: 'abandoned' });
    seeding.abort();
    await Promise.all([1, 2, 3, 4].map(() => site.send('/livez')));
    site.openGate('abandoned');
    await expect.poll(() => closes(site, 'abandoned')).toHaveLength(1);
    expect(site.owner('abandoned')).toMatchObject({ state: 'expired', cause: 'abandoned_seed' });
  });

  test('a dropped call loses its session, and a dropped seed or close does not', async () => {
    await seed('dropped');
    for (const request of [seed, close])
      expect((await request('dropped', { 'x-drop': 1, 'x-status': 500 })).status).toBe(502);
    expect((await call('dropped')).status).toBe(200);
    const cookie = cookieFor('dropped');
    expect(await call('dropped', { 'x-drop': 1, cookie })).toMatchObject({ status: 502, cookie });
    expect((await verify('dropped')).json).toMatchObject({
      mask_sample: true,
      failure_reason: expect.stringContaining('dropped a call'),
    });
    expect((await seed('dropped')).status).toBe(410);
    expect((await close('dropped')).json.closed).toBe(true);
  });

  test.each([
    ['the same', call, 404],
    ['different', verify, 200],
  ])('after a broken connection, a next request that looks %s decides', async (id, next, status) => {
    await seed(id);
    const broken = call(id, { 'x-gate': 'never' });
    await arrived(site, { id, path: '/increment_counter' });
    broken.abort();
    await idle(site);
    expect(await next(id)).toMatchObject({ status, kind: status === 404 ? 'session_lost' : undefined });
    expect(site.events({ id, path: '/increment_counter' })).toHaveLength(1);
  });

  test('owners release closes and fences, or with --no-fence frees the ID', async () => {
    await Promise.all([seed('by-hand'), seed('retired')]);
    expect((await site.cli('owners', 'release', 'by-hand')).code).toBe(0);
    expect((await site.cli('owners', 'release', sha256('retired').slice(0, 12), '--no-fence')).code).toBe(0);
    expect([closes(site, 'by-hand').length, closes(site, 'retired').length]).toEqual([1, 1]);
    expect([(await seed('by-hand')).status, (await seed('retired')).status]).toEqual([409, 200]);
  });

  test("a dead worker's sessions are lost, and say why and what to do", async () => {
    const { owner } = await seed('orphan');
    await site.killWorker(owner);
    const message = expect.stringMatching(/worker that held it exited.*Start a new session/);
    expect((await call('orphan')).json.detail).toEqual({ failure_kind: 'session_lost', message, retryable: false });
    expect((await seed('orphan')).kind).toBe('owner_gone');
    expect(await close('orphan')).toMatchObject({ status: 200, json: { resources_session_id: 'orphan' } });
  });
});

test('200 abandoned sessions are closed on their workers, while one in a long call lives', async () => {
  const site = await embedGym({ idle_timeout: '1s', close_retry_window: '2s' });
  const { seed, call } = gym(site);
  await seed('busy');
  const long = call('busy', { 'x-gate': 'long' });
  const seeds = await Promise.all(
    Array.from({ length: 200 }, (_, index) => seed(`s${index}`, { authorization: 'key' })),
  );
  await expect.poll(() => closes(site)).toHaveLength(200);
  for (const { id, worker, json, headers } of closes(site)) {
    expect(worker).toBe(seeds[Number(id.slice(1))].owner);
    expect([json, headers.authorization]).toEqual([
      { resources_session_id: id, episode_id: { rollout_id: 'r' } },
      'key',
    ]);
  }
  await expect.poll(() => site.ownerFiles()).toEqual([sha256('busy')]);
  site.openGate('long');
  expect((await long).status).toBe(200);
  await expect.poll(() => site.ownerFiles()).toEqual([]);
  expect((await seed('s0')).status).toBe(200);
});

test('an over-age session is refused as expired, and a close that fails three times is reported', async () => {
  const site = await embedGym({ max_lifetime: '500ms' });
  const { seed, call, close } = gym(site);
  site.openGate('fail-close_session');
  await seed('old');
  await expect.poll(async () => (await call('old')).kind).toBe('session_expired');
  expect([(await seed('old')).kind, (await close('old')).status]).toEqual(['session_closed', 200]);
  await expect.poll(() => site.logged(/close failed 3 times \(status 500\)/)).toHaveLength(1);
  expect(closes(site)).toHaveLength(3);
});

test('an ended session is closed before its record goes, and after_end: lost refuses its calls', async () => {
  const site = await embedGym({ linger: '500ms', after_end: 'lost' });
  await gym(site).seed('a');
  await gym(site).verify('a');
  expect((await gym(site).call('a')).kind).toBe('session_lost');
  await expect.poll(() => site.owner('a')).toBeUndefined();
  expect(closes(site, 'a')).toHaveLength(1);
});

test('a seed that outlasts lock_timeout loses its session', async () => {
  const site = await embedGym({ lock_timeout: '300ms' });
  expect(await gym(site).seed('a', { 'x-gate': 'never' })).toMatchObject({
    status: 502,
    text: expect.stringContaining('lock_timeout'),
  });
  expect(site.owner('a')).toMatchObject({ state: 'lost', cause: 'lock_timeout' });
});

test('with serialize, a session has one request at a time; with interrupted: keep, a drop loses nothing', async () => {
  const site = await embedGym({ serialize: true, interrupted: 'keep' });
  const { seed, call } = gym(site);
  await seed('a');
  const calls = [call('a', { 'x-gate': 'go' }), call('a', { 'x-gate': 'go' })];
  await arrived(site, { path: '/increment_counter' });
  await seed('b');
  expect(site.events({ path: '/increment_counter' })).toHaveLength(1);
  site.openGate('go');
  await Promise.all(calls);
  await call('a', { 'x-drop': 1 });
  expect((await call('a')).json.count).toBe(4);
});

test('a call that the gateway refuses as too large loses its session', async () => {
  const site = await embedGym(
    { routes: [{ match: 'POST /increment_counter', owns: '{json.job}' }] },
    { limits: { body: 200 } },
  );
  await gym(site).seed('a');
  expect(
    (await site.send('/increment_counter', { body: ' '.repeat(201), headers: { cookie: cookieFor('a') } })).status,
  ).toBe(413);
  expect(site.owner('a')).toMatchObject({ state: 'lost', cause: 'call_refused' });
});

test('a WebSocket is idle when its client sends nothing', async () => {
  const site = await embed({ sessions: { idle_timeout: '1500ms' } });
  const open = async (id) => {
    const socket = new WebSocket(`ws://${site.address}`, { headers: { 'x-session-id': id } });
    await once(socket, 'open');
    return socket;
  };
  const talking = await open('talking');
  const chatter = setInterval(() => talking.send('again'), 50);
  onTestFinished(() => clearInterval(chatter));
  await once(await open('silent'), 'close');
  expect([site.owner('silent').state, site.owner('talking').state]).toEqual(['expired', 'open']);
  talking.terminate();
});

test('a first-sight ID that an operator released does not start anew when other fences have lapsed', async () => {
  const id = { header: 'x-session-id', first_sight: 'seed' };
  const routes = [{ match: '/done', role: 'close' }];
  const site = await start({ sessions: { id, routes, close_retry_window: '200ms' } });
  const send = (name, path = '/count') => site.send(path, { headers: { 'x-session-id': name } });
  await Promise.all([send('released'), send('closed')]);
  await site.cli('owners', 'release', 'released');
  expect((await send('closed', '/done')).status).toBe(200);
  await expect.poll(() => site.ownerFiles()).toEqual([sha256('released')]);
  await site.killAtRest();
  await site.start();
  expect(await send('released')).toMatchObject({ kind: 'session_lost', text: expect.stringContaining('an operator') });
});
