// A worker for each session, with any command. preload.test.ts has the forks.
import { once } from 'node:events';
import fs from 'node:fs';
import { expect, test } from 'vitest';
import { WebSocket } from 'ws';
import { embedLedgers, LEDGERS, openLedger } from '../support/ledgers.js';
import { isAlive } from '../support/site.js';
import { embed, newSite } from '../support/sites.js';

const own = (workers = {}) => ({ count: undefined, per_session: true, warm: 0, ...workers });
const as = (id, headers = {}) => ({ headers: { 'x-session-id': id, ...headers } });
const usesOf = async (site) => (await site.workers()).map(({ use }) => use);
const filesOf = (site) => fs.readdirSync(`${site.runtimeDir}/workers`);

test("no process serves two sessions, or a session and anything else, and each goes with its session's end", async () => {
  const routes = [{ match: '/about', role: 'stateless' }, ...LEDGERS.sessions.routes];
  const site = await embedLedgers({ workers: own({ warm: 1 }), sessions: { recover: 'off', routes } });
  const ledgers = await Promise.all(['a', 'b', 'c'].map((item) => openLedger(site, item)));
  const owners = ledgers.map(({ id }) => site.owner(id).owner);
  const { owner: shared } = await site.send('/about');
  expect(new Set([...owners, shared]).size).toBe(4);
  expect((await site.send('/about', { headers: { 'x-ng-session-owner': owners[0] } })).kind).toBe('session_mismatch');
  expect((await site.send('/open', { json: {}, headers: { 'x-ng-session-owner': shared } })).status).toBe(409);
  const pids = (await site.workers()).filter(({ use }) => use === 'taken').map(({ pid }) => pid);

  const { reply } = await ledgers[0].addAndHold('never answered');
  for (const ledger of ledgers) expect((await ledger.post('/close')).status).toBe(200);
  expect((await reply).status).toBeGreaterThanOrEqual(400);
  await expect.poll(async () => (await usesOf(site)).sort()).toEqual(['shared', 'unused']);
  expect(pids.filter(isAlive)).toEqual([]);
  await expect.poll(() => filesOf(site).filter((name) => name.endsWith('.d'))).toHaveLength(2);
  expect(await site.status()).toMatchObject({ recent_exits: [], recent_losses: [] });
});

test('max holds: a seed waits for room, and the oldest ended session gives way, after the app has closed it', async () => {
  const site = await embedLedgers({ workers: own({ max: 2 }), sessions: { recover: 'off' } });
  const [first, second] = [await openLedger(site), await openLedger(site)];
  const third = openLedger(site, 'c');
  await expect.poll(async () => (await site.status()).queued).toBe(1);
  expect(await usesOf(site)).toEqual(['shared', 'taken', 'taken']);
  await first.post('/finish');
  await second.post('/finish');
  await third;
  expect(site.events({ action: 'close' })).toMatchObject([{ id: first.id }]);
  expect((await first.add('late')).kind).toBe('session_lost');
  expect((await second.add('late')).json.items).toEqual(['late']);
});

test('a crash, a hang and too much memory each cost one session, whose cause says which', async () => {
  const site = await embedLedgers({
    workers: own({ max_memory: '150MiB' }),
    limits: { reply_timeout: 3 },
    sessions: { recover: 'off' },
  });
  const [well, crashing, hanging, leaking] = await Promise.all([1, 2, 3, 4].map(() => openLedger(site)));
  await Promise.all([crashing.add('poison'), hanging.add('x', { gate: 'never' }), leaking.add('x', { ballast: 2e8 })]);
  await expect
    .poll(() => [crashing, hanging, leaking].map(({ id }) => site.owner(id).cause))
    .toEqual(['owner_exited', 'call_hung', 'max_memory']);
  expect((await well.add('a')).json.items).toEqual(['a']);
  await expect.poll(() => usesOf(site)).toEqual(['shared', 'taken']);
});

test("a WebSocket's message that gets no answer in time costs its session and its worker", async () => {
  const site = await embed({ workers: own(), sessions: { preset: 'openenv' }, limits: { reply_timeout: 1 } });
  const socket = new WebSocket(`ws://${site.address}/ws`);
  await once(socket, 'open');
  socket.send('gate never');
  expect((await once(socket, 'close'))[0]).toBe(1011);
  expect((await site.status()).recent_losses).toMatchObject([{ cause: 'call_hung' }]);
  await expect.poll(() => usesOf(site)).toEqual(['shared']);
});

test('each worker has an empty directory of its own, which goes with it and its children', async () => {
  const site = await embed({
    workers: own({ cwd: '{dir}', env: { DATA: '{dir}/data' } }),
    sessions: { idle_timeout: 1 },
  });
  const { json } = await site.send('/process', as('a', { 'x-child': 'clean' }));
  expect(json.env).toMatchObject({ TMPDIR: json.cwd, DATA: `${json.cwd}/data` });
  expect(fs.readdirSync(json.cwd)).toEqual([]);
  fs.mkdirSync(`${json.cwd}/deep/down`, { recursive: true });
  await expect
    .poll(() => [fs.existsSync(json.cwd), isAlive(json.pid), isAlive(json.child)])
    .toEqual([false, false, false]);
  expect((await site.send('/', as('a'))).kind).toBe('session_expired');
});

test('a request that starts no session costs its process, and status names a route that keeps doing so', async () => {
  const site = await embed({ workers: own(), sessions: { preset: 'mcp' } });
  const call = (method) => site.send('/mcp', { json: { method } });
  const calls = await Promise.all([call('tools/call'), call('tools/call'), call('tools/call')]);
  const listings = [await call('tools/list'), await call('tools/list')];
  expect(new Set([...calls, ...listings].map(({ owner }) => owner)).size).toBe(4);
  await expect.poll(() => usesOf(site)).toEqual(['shared']);
  expect((await site.status()).warnings).toContainEqual(
    expect.stringMatching(/^POST \/mcp keeps costing a process.*stateless/),
  );
});

test('a restart leaves old sessions on old code, a new gateway adopts them, and an app that cannot boot gives 503', async () => {
  const site = await newSite({ workers: own({ warm: 1, env: { VERSION: 'old' } }) }).start();
  const old = await site.send('/', as('a'));
  site.configure({ workers: { env: { VERSION: 'new' } } });
  expect((await site.cli('restart')).stdout).toContain('1 open session will finish on the old');
  expect([(await site.send('/', as('b'))).json.version, (await site.send('/')).json.version]).toEqual(['new', 'new']);

  await expect.poll(() => usesOf(site)).toContain('unused');
  const before = (await site.workers()).map(({ id }) => id);
  await site.killAtRest();
  await site.start();
  expect(await site.send('/', as('a'))).toMatchObject({ owner: old.owner, json: { version: 'old' } });
  expect(before).not.toContain((await site.send('/', as('c'))).owner);

  site.openGate('broken');
  await expect.poll(async () => (await site.send('/', as(`new-${Math.random()}`))).kind).toBe('no_capacity');
  expect((await site.send('/', as('a'))).owner).toBe(old.owner);
  await site.cli('stop');
  expect(filesOf(site)).toEqual([]);
});

test('a session is rebuilt and moved onto workers of its own, and keeps its place meanwhile', async () => {
  const site = await embedLedgers({ workers: own({ max: 1 }) });
  const ledger = await openLedger(site, 'a');
  const waiting = openLedger(site);
  await expect.poll(async () => (await site.status()).queued).toBe(1);
  await ledger.killOwner();
  expect((await ledger.add('b')).json.items).toEqual(['a', 'b']);
  const { owner } = site.owner(ledger.id);
  expect((await site.cli('restart', '--move')).code).toBe(0);
  expect(site.events({ action: 'close' })).toMatchObject([{ worker: owner }]);
  expect((await ledger.add('c')).json.items).toEqual(['a', 'b', 'c']);
  expect(await site.status()).toMatchObject({ queued: 1, recovery: { recovered: 1, moved: 1 } });
  await ledger.post('/close');
  await waiting;
});

test('a shared worker that fails its probes is replaced', async () => {
  const site = await embed({ workers: own({ health_path: '/health', probe_interval: '300ms', probe_failures: 1 }) });
  const [{ id }] = await site.workers();
  site.openGate(`sick-${id}`);
  await expect.poll(() => site.workers()).toMatchObject([{ id: expect.not.stringContaining(id), state: 'ready' }]);
});
