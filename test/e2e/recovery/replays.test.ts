// What a replay compares and controls beyond the bodies of replies, and what it does where it cannot.
import fs from 'node:fs';
import { expect, test } from 'vitest';
import { stream } from '../../support/client.js';
import { embedShop, killAllWorkers, shopper, startShop, touch } from '../../support/shops.js';
import { waitFor } from '../../support/site.js';

test('a value from a header that comes out differently loses its session when a request brings it back, and only then', async () => {
  const site = await embedShop();
  const bringers = {
    location: (send, value) => send(value),
    etag: (send, value) => send('/read', { headers: { 'if-match': value } }),
    'set-cookie': (send, [line]) => send('/read', { headers: { cookie: `other=1; ${line}` } }),
    link: (send, value) => send(/<(.*)>/.exec(value)[1]),
    'x-in-upload': (send, value) => send('/read', { json: { padding: 'x'.repeat(300_000), token: value } }),
    'x-token': (send, value) => send('/read', { json: { token: value } }),
  };
  const sessions = [];
  for (const [field, bring] of Object.entries(bringers)) {
    for (const when of ['before', 'after', 'never']) {
      const send = shopper(site, `${field} ${when}`);
      const value = (await send(`/give?field=${field}`)).headers[field];
      if (when === 'before') await bring(send, value);
      sessions.push({ name: `${field} ${when}`, goOn: () => (when === 'after' ? bring(send, value) : send('/read')) });
    }
  }
  await killAllWorkers(site);
  for (const { name, goOn } of sessions) {
    const expected = name.endsWith('never') ? [200, undefined] : [404, 'replay_diverged'];
    expect([name, (await goOn()).status, site.owner(name).cause]).toEqual([name, ...expected]);
  }
  expect((await site.status()).warnings).toContainEqual(
    expect.stringContaining('may not be safe to recover: a replay of GET /give differed in (location)'),
  );
});

test('an ID inside an event stream is swapped after a rebuild, and after the next', async () => {
  const site = await embedShop();
  const { id } = (await site.send('/open', { json: {} })).json;
  for (const rebuilds of ['1', '2']) {
    await killAllWorkers(site);
    for (const method of ['GET', 'POST']) {
      const { text, headers } = await shopper(site, id)('/who', { method });
      expect([text, headers['x-ng-gateway-recovered']]).toEqual([`: hello\n\ndata: {"me": "${id}"}\n\n`, rebuilds]);
    }
  }
});

test('an ID is swapped in a JSON body that is long or chunked, and in a JSON reply that is slow', async () => {
  const site = await embedShop();
  const { id } = (await site.send('/open', { json: {} })).json;
  await killAllWorkers(site);
  const send = shopper(site, id);
  const replies = await Promise.all([
    send('/echo', { json: { id, padding: 'x'.repeat(70_000) } }),
    send('/echo', { json: { id }, headers: { 'transfer-encoding': 'chunked' } }),
  ]);
  expect(replies.map(({ json }) => json)).toEqual(Array(2).fill({ me: id, same: true }));
});

test('a stream that goes by the clock is cut if it is still open, and loses its session in seconds if it was a call', async () => {
  const site = await embedShop();
  const streams = [];
  for (const id of ['open', 'left']) {
    await shopper(site, id)('/add');
    const reply = await stream(site.url, '/ticks', { headers: { 'x-session-id': id } });
    await waitFor(() => reply.text.split('tick').length > 5);
    streams.push(reply);
  }
  streams[1].destroy();
  await waitFor(async () => (await site.workers())[0].in_flight === 1);
  touch(site, 'slow-clock');
  await killAllWorkers(site);
  expect((await shopper(site, 'open')('/add')).text).toBe('2');
  expect([streams[0].destroyed, streams[0].complete]).toEqual([true, false]);
  expect((await shopper(site, 'left')('/add')).kind).toBe('session_lost');
  expect(site.logged(/GET \/ticks, sends its events or messages by the clock/)).toHaveLength(1);
});

test('a session that begins on a skipped route is rebuilt, and each session that has no journal is counted with its cause', async () => {
  const routes = [
    { match: 'GET /read', replay: 'skip' },
    { match: 'POST /open', learn: { json: 'id' } },
    { match: 'GET /dice', replay: 'never' },
  ];
  const site = await embedShop({ limits: { body: '64KiB' }, sessions: { routes, replay: { max_bytes: '128KiB' } } });
  const [skipping, loggingIn, ruled, large] = ['a', 'b', 'c', 'd'].map((id) => shopper(site, id));
  await skipping('/read');
  await skipping('/add');
  await loggingIn('/open', { json: {} });
  await ruled('/dice');
  const chunked = { body: Buffer.alloc(300_000), headers: { 'transfer-encoding': 'chunked' } };
  expect((await large('/upload', chunked)).text).toBe('300000');
  const causes = { other_session: 2, never_route: 1, too_large: 1 };
  expect((await site.status()).recovery).toMatchObject({ unrecoverable: 4, unrecoverable_by_cause: causes });
  expect(site.logged(/can no longer be rebuilt/).map(({ cause }) => cause)).toEqual(Object.keys(causes));
  expect((await site.cli('status')).stdout).toContain('Without a journal: 1 never_route, 1 too_large, 2 other_session');
  await killAllWorkers(site);
  expect((await skipping('/add')).text).toBe('2');
});

test("all workers get one hash seed, which outlasts the gateway, and a journal is not replayed under a user's other one", async () => {
  const site = await startShop({ workers: { count: 2 }, sessions: { recover: 'off' } });
  const seeds = async () => {
    const replies = (await site.workers()).map(({ id }) =>
      site.send('/hash-seed', { headers: { 'x-ng-session-owner': id } }),
    );
    return (await Promise.all(replies)).map(({ text }) => text);
  };
  const first = await seeds();
  const stored = fs.readFileSync(`${site.runtimeDir}/hash-seed`, 'utf8');
  expect([first, stored]).toEqual([[stored, stored], expect.stringMatching(/^\d+$/)]);
  await site.cli('stop');
  await site.configure({ sessions: { recover: 'replay' } }).start();
  expect(await seeds()).toEqual(first);

  await shopper(site, 'a')('/add');
  await site.configure({ workers: { env: { PYTHONHASHSEED: '7' } } }).cli('reload');
  await Promise.all((await site.workers()).map(({ pid }) => process.kill(pid, 'SIGKILL')));
  await expect.poll(() => site.owner('a')).toMatchObject({ state: 'lost', cause: 'no_worker_to_rebuild' });
  expect([await seeds(), site.logged(/PYTHONHASHSEED that no worker has/).length]).toEqual([['7', '7'], 1]);
});

test('a restart moves a session once, and not by way of another old worker', async () => {
  const site = await embedShop({ workers: { count: 3 } });
  const ids = ['a', 'b', 'c'];
  for (const id of ids) await shopper(site, id)('/add');
  // The new workers are ready one after another, and the first is the fullest by then.
  touch(site, 'slow-start', '300');
  for (const id of ['d', 'e', 'f']) await shopper(site, id)('/add');
  expect((await site.cli('restart', '--move', '--surge', 'all')).code).toBe(0);
  expect([...'abcdef'].map((id) => site.owner(id).recovered.count)).toEqual([1, 1, 1, 1, 1, 1]);
});

test('a move that finds no free seat says so, and happens once there is one', async () => {
  const site = await embedShop({
    workers: { count: 2, max_sessions: 1 },
    sessions: { routes: [{ match: 'GET /close', role: 'close' }] },
  });
  const { owner } = await shopper(site, 'a')('/add');
  await shopper(site, 'b')('/add');
  const drain = site.cli('drain', owner, '--move');
  await expect.poll(() => site.logged(/until another worker has a free seat/)).toHaveLength(1);
  await shopper(site, 'b')('/close');
  expect([(await drain).code, (await shopper(site, 'a')('/add')).text]).toEqual([0, '2']);
});

test('a move whose target is killed tries another worker', async () => {
  const site = await embedShop({ workers: { count: 2 } });
  const send = shopper(site, 'a');
  const { owner } = await send('/held');
  touch(site, 'hold');
  const drain = site.cli('drain', owner, '--move');
  await site.killWorker((await waitFor(() => site.events({ action: 'held' })[1])).worker);
  fs.rmSync(`${site.dir}/hold`);
  expect([(await drain).code, (await send('/add')).text]).toEqual([0, '2']);
});

test("a copy that the app's close does not free keeps its seat, and its worker is replaced before such copies fill it", async () => {
  const site = await startShop({ workers: { max_sessions: 8 }, sessions: { close: { request: 'POST /lacking' } } });
  const diverge = async (id) => {
    const { owner } = await shopper(site, id)('/dice');
    await site.killWorker(owner);
    expect((await shopper(site, id)('/read')).kind).toBe('session_lost');
  };
  await shopper(site, 'first')('/dice');
  await diverge('second');
  await expect.poll(() => site.logged(/holds copies of sessions.*so it is replaced/).length).toBe(1);
  await expect.poll(() => site.workers()).toMatchObject([{ state: 'ready', copies: 0 }]);
  await diverge('third');
  await expect.poll(() => site.workers()).toMatchObject([{ state: 'ready', sessions: 0, copies: 1 }]);
  site.configure({ sessions: { queue_timeout: 0 } });
  await site.cli('reload');
  const statuses = [];
  for (const id of 'abcdefgh') statuses.push((await shopper(site, id)('/add')).status);
  expect(statuses).toEqual([...Array(7).fill(200), 503]);
});
