// Attach mode: the test plays the server, which starts the workers and writes the owner files. The gateway only reads.
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import fs from 'node:fs';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { WebSocket } from 'ws';
import { ATTACHED, attachedServer, killAttached } from '../support/attached.js';
import { stream } from '../support/client.js';
import { cookieFor, gym } from '../support/gym.js';
import { isAlive, Site, sha256, waitFor } from '../support/site.js';
import { newSite } from '../support/sites.js';

const OWNER = 'x-ng-session-owner';
const [A, B, DEAD] = ['a', 'b', 'd'].map((letter) => letter.repeat(32));
const SESSIONS = {
  preset: 'nemo-gym-resources',
  routes: [
    { match: 'POST /visit', id: { header: 'x-visitor', first_sight: 'seed' } },
    { match: 'POST /games/{id}' },
    { match: 'POST /docs', role: 'stateless' },
    { match: 'POST /admin', role: 'pinned' },
    { match: 'POST /compare/{question}', role: 'group', key: '{path.question}' },
    { match: 'POST /jobs/{name}', owns: 'job-{path.name}' },
    { match: 'POST /cancel/{name}', role: 'follow', key: 'job-{path.name}' },
  ],
};

const newId = () => randomBytes(16).toString('hex');
/** The kind of refusal, or else the worker that answered. */
const fate = (reply) => reply.kind ?? reply.json.worker;

/** Starts the workers `A` and `B`, and then the gateway. */
async function attach(site, config = {}) {
  const server = attachedServer(site);
  const children = await Promise.all([A, B].map((worker) => server.start(worker)));
  await site.configure(ATTACHED).configure({ sessions: SESSIONS }).configure(config).start();
  await waitFor(async () => (await site.workers()).length === 2);
  return { site, server, children };
}

describe.each([
  ['one front', {}],
  ['two fronts on the general engine', { fronts: 2, engine: 'general' }],
])('with %s', (_, config) => {
  const site = new Site();
  const server = attachedServer(site);
  const { seed, call, verify, close } = gym(site);
  const post = (path, headers = {}) => site.send(path, { json: {}, headers });
  beforeAll(() => attach(site, config));
  afterAll(() => site.dispose());

  /** A new ID, with an owner file. */
  function owned(owner, state?) {
    const id = newId();
    server.own(id, owner, state);
    return id;
  }

  /** Sends requests that stay on their workers until `finish`, which gives their replies. */
  async function hold(senders) {
    const gate = newId();
    const replies = senders.map((send) => send({ 'x-gate': gate }));
    const arrived = () => site.events({ event: 'request' }).filter(({ headers }) => headers['x-gate'] === gate);
    await waitFor(() => arrived().length === senders.length);
    const finish = () => {
      site.openGate(gate);
      return Promise.all(replies);
    };
    return { workers: arrived().map(({ worker }) => worker), finish };
  }

  /** A third worker, which the gateway has forgotten by the end of the test. */
  async function startExtra(worker = newId()) {
    const child = await server.start(worker);
    onTestFinished(() => killAttached(site, child, worker));
    return { worker, child };
  }

  test.each([
    // The file, its owner, and the fates of a seed, a call and a close.
    ['just a worker ID', 'live', B, B, B],
    ['open', 'live', B, B, B],
    ['unseeded', 'live', B, B, B],
    ['ended', 'live', B, B, B],
    ['fenced', 'live', 'session_closed', 'session_lost', B],
    ['lost', 'live', 'owner_gone', 'session_lost', B],
    ['expired', 'live', 'session_closed', 'session_expired', 'session_expired'],
    ['just a worker ID', 'dead', 'owner_gone', 'session_lost', 'owner_gone'],
    ['open', 'dead', 'owner_gone', 'session_lost', 'owner_gone'],
    ['unseeded', 'dead', 'owner_gone', 'session_lost', 'owner_gone'],
    ['ended', 'dead', 'owner_gone', 'session_lost', 'owner_gone'],
    ['fenced', 'dead', 'session_closed', 'session_lost', 'owner_gone'],
    ['lost', 'dead', 'owner_gone', 'session_lost', 'owner_gone'],
    ['expired', 'dead', 'session_closed', 'session_expired', 'session_expired'],
  ])('each role gets its answer for a file that says %s, with a %s owner', async (state, owner, ...fates) => {
    const [ofSeed, ofCall, ofClose] = fates;
    const id = owned(owner === 'live' ? B : DEAD, state === 'just a worker ID' ? undefined : state);
    const path = `${server.ownersDirectory}/${sha256(id)}`;
    const before = fs.readFileSync(path, 'utf8');
    expect({
      seed: fate(await seed(id)),
      call: fate(await call(id)),
      firstSight: fate(await post('/visit', { 'x-visitor': id, 'x-new-id': id })),
      coordinated: fate(await post('/ng-control/v1/checkpoint/save', { cookie: cookieFor(id) })),
      end: fate(await verify(id)),
      close: fate(await close(id)),
    }).toEqual({ seed: ofSeed, call: ofCall, firstSight: ofCall, coordinated: ofCall, end: ofCall, close: ofClose });
    expect(fs.readFileSync(path, 'utf8')).toBe(before);
    expect(site.events({ id, worker: A })).toEqual([]);
  });

  test('an ID with no file can be seeded, closed or seen first, but not called, and the gateway writes no file', async () => {
    const before = fs.readdirSync(server.directory, { recursive: true });
    const id = newId();
    const served = [await seed(id), await close(id), await post('/visit', { 'x-visitor': id })];
    expect(served.map(({ status, kind }) => [status, kind])).toEqual(Array(3).fill([200, undefined]));
    // A request that may start a session leads others to its worker until its front has told the primary of its end.
    await waitFor(async () => (await site.workers()).every(({ in_flight }) => in_flight === 0));
    expect(await call(id)).toMatchObject({ status: 404, kind: 'session_lost' });
    expect(await verify(id)).toMatchObject({ status: 200, kind: 'session_lost', json: { mask_sample: true } });
    expect(fs.readdirSync(server.directory, { recursive: true })).toEqual(before);
    expect(fs.existsSync(site.ownerPath(id))).toBe(false);
  });

  test('every request reads the file anew', async () => {
    const id = owned(A);
    expect(fate(await call(id))).toBe(A);
    server.own(id, B);
    expect(fate(await call(id))).toBe(B);
    server.release(id);
    expect(fate(await call(id))).toBe('session_lost');
  });

  test('a repeated close reaches the worker again, and a dropped or abandoned call loses nothing', async () => {
    const id = owned(A);
    expect(fate(await call(id, { 'x-drop': '1' }))).toBe('worker_failed');
    const abandoned = call(id, { 'x-gate': 'never' });
    await waitFor(() => site.events({ id }).length === 2);
    abandoned.abort();
    expect((await call(id)).json.count).toBe(3);
    expect([(await close(id)).json.closed, (await close(id)).json.closed]).toEqual([true, false]);
    await expect.poll(async () => (await site.workers()).map(({ in_flight }) => in_flight)).toEqual([0, 0]);
  });

  test('a close does not wait for a call of its session', async () => {
    const id = owned(A);
    const running = await hold([(headers) => call(id, headers)]);
    expect(fate(await close(id))).toBe(A);
    expect((await running.finish()).map(fate)).toEqual([A]);
  });

  test("streams and WebSockets reach their session's owner", async () => {
    const headers = { cookie: cookieFor(owned(B)) };
    const events = await stream(site.url, '/events', { headers });
    await expect.poll(() => events.text).toContain('first');
    events.destroy();
    const socket = new WebSocket(`ws://${site.address}/ws`, { headers });
    await once(socket, 'open');
    socket.terminate();
    expect(events.headers[OWNER]).toBe(B);
    await expect.poll(() => site.events({ event: 'websocket' }).at(-1)?.worker).toBe(B);
  });

  test("a worker can be picked for a new session or for none, but not against a session's file", async () => {
    for (const worker of [A, A, B, B]) {
      expect([await seed(newId(), { [OWNER]: worker }), await post('/docs', { [OWNER]: worker })].map(fate)).toEqual([
        worker,
        worker,
      ]);
    }
    expect(fate(await seed(newId(), { [OWNER]: DEAD }))).toBe('owner_gone');
    const id = owned(A);
    const replies = [await seed(id, { [OWNER]: B }), await call(id, { [OWNER]: B }), await close(id, { [OWNER]: B })];
    expect(replies.map(fate)).toEqual(['session_owned', A, A]);
    expect(fate(await close(newId(), { [OWNER]: DEAD }))).toBeOneOf([A, B]);
  });

  test('a second ID is a mismatch only if its file names another owner', async () => {
    const id = owned(A);
    for (const send of [seed, close]) {
      const beside = async (first, second) => fate(await send(first, { cookie: cookieFor(second) }));
      expect([await beside(id, id), await beside(id, newId()), await beside(id, owned(A))]).toEqual([A, A, A]);
      expect([await beside(id, owned(B)), await beside(newId(), id)]).toEqual(Array(2).fill('session_mismatch'));
    }
  });

  test('a path that names two sessions, as written and as decoded, is refused if their owners differ', async () => {
    const name = newId();
    server.own(`${name}#x`, A);
    expect(fate(await post(`/games/${name}#x`))).toBe(A);
    server.own(name, B);
    expect(fate(await post(`/games/${name}#x`))).toBe('bad_request');
  });

  test("a reply that names another worker's live session is withheld", async () => {
    const naming = (id) => ({ 'x-new-id': id, [OWNER]: A });
    for (const path of ['/seed_session', '/anything']) {
      const reply = await post(path, naming(owned(B)));
      expect([reply.kind, reply.cookie]).toEqual(['session_owned', undefined]);
      for (const id of [owned(A), owned(B, 'fenced'), newId()]) expect(fate(await post(path, naming(id)))).toBe(A);
    }
  });

  test('seeds of one ID reach one worker before its file exists, and so do its calls and its close', async () => {
    const id = newId();
    const seeds = await hold(Array(6).fill((headers) => seed(id, headers)));
    const [worker] = seeds.workers;
    expect([await call(id), await close(id)].map(fate)).toEqual([worker, worker]);
    expect((await seeds.finish()).map(fate)).toEqual(Array(6).fill(worker));
    await expect.poll(async () => fate(await call(id))).toBe('session_lost');
  });

  test('a follower reaches the worker that runs its key, or that a file names for the key', async () => {
    for (const worker of [A, B]) {
      const name = newId();
      const job = await hold([(headers) => post(`/jobs/${name}`, { ...headers, [OWNER]: worker })]);
      expect([await post(`/cancel/${name}`), await post(`/cancel/${name}`)].map(fate)).toEqual([worker, worker]);
      await job.finish();
      await expect.poll(async () => fate(await post(`/cancel/${name}`))).toBe('session_lost');
      server.own(`job-${name}`, worker);
      expect(fate(await post(`/cancel/${name}`))).toBe(worker);
      server.own(`job-${name}`, DEAD);
      expect(fate(await post(`/cancel/${name}`))).toBe('session_lost');
    }
  });

  test('the members of a group meet on one worker', async () => {
    const groups = [];
    for (const question of [newId(), newId()]) {
      groups.push(await hold(Array(4).fill((headers) => post(`/compare/${question}`, headers))));
    }
    for (const { workers, finish } of groups) expect((await finish()).map(fate)).toEqual(Array(4).fill(workers[0]));
  });

  test('pinned requests reach the first worker by name, and stay with a worker that is running one', async () => {
    expect([await post('/admin'), await post('/admin', { [OWNER]: B })].map(fate)).toEqual([A, A]);
    const running = await hold([(headers) => post('/admin', headers)]);
    const { worker: earlier } = await startExtra(`0${newId().slice(1)}`);
    await waitFor(async () => (await site.workers()).some(({ id }) => id === earlier));
    expect(fate(await post('/admin'))).toBe(A);
    await running.finish();
  });

  test('a coordinated route is served though there are several workers, and the gateway answers for health', async () => {
    expect(fate(await post('/ng-control/v1/checkpoint/save'))).toBeOneOf([A, B]);
    expect(await site.send('/')).toMatchObject({ status: 200, owner: undefined });
  });

  test('requests with no session go to the worker with the fewest in flight', async () => {
    const busy = await hold([(headers) => post('/docs', { ...headers, [OWNER]: A })]);
    const idleWorker = async () => (await site.workers()).some(({ id, in_flight }) => id === B && in_flight === 0);
    for (const headers of [{}, { cookie: cookieFor(owned(A)) }, {}]) {
      await waitFor(idleWorker);
      expect(fate(await post('/docs', headers))).toBe(B);
    }
    await busy.finish();
  });

  test.each([
    ['junk', 'neither JSON nor a worker ID'],
    ['', 'it is empty'],
    ['{"version": 2}', 'it has version 2'],
  ])('a file that holds %j refuses its own session, is named in the log, and stays', async (text, problem) => {
    const id = newId();
    server.write(id, text);
    for (const reply of [
      await seed(id),
      await call(id),
      await close(id),
      await close(owned(A), { cookie: cookieFor(id) }),
    ]) {
      expect(reply).toMatchObject({ status: 503, kind: 'unavailable', text: expect.stringContaining(problem) });
    }
    await expect.poll(() => site.logged(new RegExp(`${sha256(id)} cannot be used`))).not.toEqual([]);
    expect([site.events({ id }), (await site.workers()).length]).toEqual([[], 2]);
    expect(fs.readFileSync(`${server.ownersDirectory}/${sha256(id)}`, 'utf8')).toBe(text);
    server.own(id, B);
    expect(fate(await call(id))).toBe(B);
  });

  test('an owner whose socket appears late is reached at once', async () => {
    const worker = newId();
    const id = owned(worker);
    expect(fate(await call(id))).toBe('session_lost');
    await startExtra(worker);
    expect(fate(await call(id))).toBe(worker);
  });

  test("a killed worker's sessions are lost though its socket stays, and new ones go elsewhere", async () => {
    const { worker, child } = await startExtra();
    const [quiet, busy] = [owned(worker), owned(worker)];
    const running = await hold([(headers) => verify(busy, headers)]);
    child.kill('SIGKILL');
    await child.exited;
    expect((await running.finish())[0].json.mask_sample).toBe(true);
    expect(fs.existsSync(server.socketOf(worker))).toBe(true);
    await expect.poll(async () => fate(await call(quiet))).toBe('session_lost');
    expect([fate(await seed(quiet)), (await close(quiet)).status]).toEqual(['owner_gone', 200]);
    expect(fate(await seed(newId()))).toBeOneOf([A, B]);
    await expect.poll(() => site.logged(/is gone/).map(({ worker_id }) => worker_id)).toContain(worker);
  });

  test('a worker whose socket is removed is gone', async () => {
    const { worker } = await startExtra();
    const id = owned(worker);
    expect(fate(await call(id))).toBe(worker);
    fs.rmSync(server.socketOf(worker));
    await expect.poll(async () => (await site.workers()).map((each) => each.id).sort()).toEqual([A, B]);
    expect(fate(await call(id))).toBe('session_lost');
  });
});

test('new sessions go to the worker with the fewest open files, counting seeds under way', async () => {
  const { site, server } = await attach(newSite());
  const { seed } = gym(site);
  for (const id of ['1', '2']) server.own(id, A);
  for (const state of ['ended', 'fenced', 'lost']) server.own(state, B, state);
  const counts = async () => Object.fromEntries((await site.workers()).map(({ id, sessions }) => [id, sessions]));
  expect(await counts()).toEqual({ [A]: 2, [B]: 0 });
  const seeds = ['a', 'b', 'c', 'd', 'e', 'f'].map((id) => seed(id, { 'x-gate': 'seeds' }));
  await waitFor(() => site.events({ path: '/seed_session' }).length === seeds.length);
  site.openGate('seeds');
  expect((await Promise.all(seeds)).map(fate).sort()).toEqual([A, A, B, B, B, B]);
});

test('after_end and repeated_seed apply to what the files say', async () => {
  const { site, server } = await attach(newSite(), { sessions: { after_end: 'lost', repeated_seed: 'refuse' } });
  const { seed, call } = gym(site);
  server.own('open', A);
  server.own('ended', A, 'ended');
  const replies = [await seed('open'), await call('open'), await call('ended')];
  expect(replies.map(fate)).toEqual(['session_owned', A, 'session_lost']);
});

test('commands read the files, drain a worker without stopping it, and release nothing', async () => {
  const { site, server, children } = await attach(newSite());
  const { seed, call } = gym(site);
  server.own('s', B);
  expect((await site.cli('owners', 's', '--json')).json()).toMatchObject({ session_id: 's', owner: B, state: 'open' });
  expect(await site.cli('owners', 'release', 's')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('the workers release sessions'),
  });

  for (const id of ['1', '2', '3']) server.own(id, A);
  const draining = site.cli('drain', B);
  await waitFor(async () => (await site.workers()).some(({ state }) => state === 'draining'));
  expect([await seed('new'), await call('s')].map(fate)).toEqual([A, B]);
  server.release('s');
  expect((await draining).stdout).toContain('can be stopped now');
  await site.cli('stop');
  expect(children.map(({ pid }) => isAlive(pid))).toEqual([true, true]);
});

test('a killed gateway loses no session, and one with no worker left says that it is unavailable', async () => {
  const { site, server, children } = await attach(newSite());
  const { call } = gym(site);
  server.own('s', B);
  const cut = call('s', { 'x-gate': 'never' }).catch(() => 'cut');
  await waitFor(() => site.events({ id: 's' }).length > 0);
  await site.kill();
  expect(await cut).toBe('cut');
  expect((await gym(await site.start()).call('s')).json.count).toBe(2);

  await waitFor(async () => (await site.workers()).length === 2);
  for (const [index, worker] of [A, B].entries()) await killAttached(site, children[index], worker);
  const replies = await Promise.all(['/seed_session', '/docs', '/admin'].map((path) => site.send(path, { json: {} })));
  expect(replies.map(fate)).toEqual(Array(3).fill('unavailable'));
  expect((await site.send('/')).status).toBe(503);
});
