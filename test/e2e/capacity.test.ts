import { expect, onTestFinished, test } from 'vitest';
import { connect } from '../support/client.js';
import { gym } from '../support/gym.js';
import { embed, embedGym, newSite, startGym } from '../support/sites.js';

const queued = (site, count) => expect.poll(async () => (await site.status()).queued).toBe(count);
const states = async (site) => (await site.workers()).map(({ state }) => state);

test.each([1, 2])(
  'seeds wait in order, a leaver gives up its place, and open sessions never wait (%i fronts)',
  async (fronts) => {
    const site = await startGym({ queue_limit: 4 }, { fronts, workers: { count: 1, max_sessions: 1 } });
    const { seed, call, verify, close } = gym(site);
    await seed('holder');
    const waiters = [];
    for (const id of ['first', 'leaver', 'second', 'first']) {
      waiters.push(seed(id));
      await queued(site, waiters.length);
    }
    expect(await seed('overflow')).toMatchObject({ status: 503, kind: 'no_capacity', headers: { 'retry-after': '1' } });
    expect([(await call('holder')).status, (await seed('holder')).status]).toEqual([200, 200]);
    waiters[1].abort();
    await queued(site, 3);
    await verify('holder');
    await Promise.all([waiters[0], waiters[3]]);
    await queued(site, 1);
    await close('first');
    await waiters[2];
    expect(site.events({ path: '/seed_session' }).map(({ id }) => id)).toEqual([
      'holder',
      'holder',
      'first',
      'first',
      'second',
    ]);
  },
);

test('a seed that waits too long gets 503, and waiters hold only half of the body budget', async () => {
  const site = await embedGym(
    { queue_timeout: '3s' },
    { workers: { count: 1, max_sessions: 1 }, limits: { body: 1000, body_budget: 2000 } },
  );
  const big = (id) => site.send('/seed_session', { body: JSON.stringify({ resources_session_id: id }).padEnd(900) });
  await big('holder');
  const waiting = big('a');
  await queued(site, 1);
  expect(await big('b')).toMatchObject({ status: 503, text: expect.stringContaining('half of limits.body_budget') });
  expect(await waiting).toMatchObject({ status: 503, text: expect.stringContaining('queue_timeout') });
  expect(site.ownerFiles()).toHaveLength(1);
});

test('a request without a session goes to the worker with the fewest in flight', async () => {
  const site = await embed();
  const slow = site.send('/slow', { headers: { 'x-gate': 'slow' } });
  await expect.poll(() => site.events({ path: '/slow' })).toHaveLength(1);
  const others = [await site.send('/'), await site.send('/'), await site.send('/')];
  site.openGate('slow');
  expect(others.map(({ owner }) => owner)).not.toContain((await slow).owner);
});

test('an elastic pool grows before it is full, and shrinks by draining', async () => {
  const site = await embedGym(
    {},
    { workers: { count: undefined, min: 1, max: 2, max_sessions: 10, shrink_after: '300ms' } },
  );
  const ids = Array.from({ length: 9 }, (_, index) => `s${index}`);
  await Promise.all(ids.map((id) => gym(site).seed(id)));
  await expect.poll(() => states(site)).toEqual(['ready', 'ready']);
  await gym(site).seed('last');
  await Promise.all(ids.slice(2).map((id) => gym(site).close(id)));
  await expect.poll(() => states(site)).toEqual(['ready', 'draining']);
  expect((await gym(site).call('last')).status).toBe(200);
  await gym(site).close('last');
  await expect.poll(() => states(site)).toEqual(['ready']);
});

test('clients that never finish their headers, or that flood, are bounded', async () => {
  const site = await embed({ limits: { header_timeout: '2s', connections: 3, client_idle_timeout: '200ms' } });
  const slow = [
    await connect(site.port),
    await connect(site.port, 'GET / HTTP/1.1\r\n'),
    await connect(site.port, 'GET / HTTP/1.1\r\n'),
  ];
  const dripping = setInterval(() => slow[2].write('a: b\r\n'), 100);
  await expect(site.send('/')).rejects.toThrow();
  await expect.poll(() => slow.every(({ closed }) => closed)).toBe(true);
  clearInterval(dripping);
  expect(slow[1].text).toMatch(/^HTTP\/1.1 408/);
  const idle = await connect(site.port, 'GET / HTTP/1.1\r\nHost: a\r\n\r\n');
  await expect.poll(() => idle.closed).toBe(true);
  expect(idle.text).toMatch(/^HTTP\/1.1 200/);
});

test.each(['fast', 'general'])(
  'idle clients cannot take the descriptors that the gateway needs (%s)',
  async (engine) => {
    const site = newSite({ engine, sessions: { preset: 'nemo-gym-resources' } });
    site.wrapper = ['sh', '-c', 'ulimit -n 1024 && exec "$@"', 'sh'];
    await site.start();
    const { seed, call } = gym(site);
    const { owner } = await seed('early');
    const running = site.send('/running', { headers: { 'x-gate': 'running' } });
    await expect.poll(() => site.events({ path: '/running' })).toHaveLength(1);
    const starts = ['', 'GET / HTTP/1.1\r\n', 'GET /health HTTP/1.1\r\nHost: a\r\n\r\n'];
    const idle = [];
    onTestFinished(() => void idle.map((socket) => socket.destroy()));
    for (let index = 0; index < 1200; index++) idle.push(await connect(site.port, starts[index % 3]));
    expect((await call('early')).status).toBe(200);
    await expect.poll(() => [idle[0].closed, idle[1].closed, idle.at(-1).closed]).toEqual([true, true, false]);
    site.openGate('running');
    expect((await running).status).toBe(200);
    await site.killWorker((await site.workers()).find(({ id }) => id !== owner).id);
    await expect.poll(() => states(site)).toEqual(['ready', 'ready']);
    expect([(await seed('late')).status, (await call('early')).status]).toEqual([200, 200]);
    expect(site.logged(/limits.connections/)).toHaveLength(1);
    expect(site.logs).toContainEqual(expect.objectContaining({ trouble: 'descriptors' }));
    expect(site.stderr).toBe('');
  },
);
