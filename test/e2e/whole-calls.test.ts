// A reply passes only if its session was whole for the entire call, and a call that did not count once loses its session.
import { describe, expect, test } from 'vitest';
import { connect, stream } from '../support/client.js';
import { cookieFor, gym } from '../support/gym.js';
import { uvicorn } from '../support/site.js';
import { embedGym, sharedSite, startGym } from '../support/sites.js';

const arrived = (site, filter, count = 1) =>
  expect.poll(() => site.events({ event: 'request', ...filter })).toHaveLength(count);
const idle = (site) =>
  expect.poll(async () => (await site.workers()).every(({ in_flight }) => in_flight === 0)).toBe(true);
const closes = (site, id) => site.events({ event: 'request', path: '/close_session', id });
const MASKED = { reward: 0, mask_sample: true, expected_count: 1 };
const CLOSE_FOLLOWS = { 'x-ng-checkpoint-close-follows': '1' };

describe.each([1, 2])('with %i fronts', (fronts) => {
  const routes = [{ match: 'POST /job', owns: '{json.job}' }];
  const site = sharedSite({ fronts, sessions: { preset: 'nemo-gym-resources', routes } });
  const { seed, call, verify, close } = gym(site);
  const add = (id, count, headers = {}) =>
    site.send('/increment_counter', { json: { count }, headers: { cookie: cookieFor(id), ...headers } });

  test.each([
    ['ends it', {}],
    ['does not end it', CLOSE_FOLLOWS],
  ])('a session is released under a verify that %s, which is masked with its own fields', async (id, headers) => {
    await seed(id);
    const verifying = verify(id, { 'x-gate': 'never', ...headers });
    await arrived(site, { id, path: '/verify' });
    expect((await site.cli('owners', 'release', id)).code).toBe(0);
    expect((await verifying).json).toMatchObject(MASKED);
  });

  test("a call that its client's own close overtook is refused, unless that close failed", async () => {
    for (const [id, closeHeaders, status] of [
      ['overtaken', {}, 404],
      ['not-overtaken', { 'x-status': 500 }, 200],
    ]) {
      await seed(id);
      const calling = call(id, { 'x-gate': `${id}-call` });
      await arrived(site, { id, path: '/increment_counter' });
      const closing = close(id, { 'x-gate': `${id}-close`, ...closeHeaders });
      await arrived(site, { id, path: '/close_session' });
      site.openGate(`${id}-call`);
      site.openGate(`${id}-close`);
      await closing;
      expect((await calling).status).toBe(status);
    }
  });

  test('a loss stops the other calls of its session, and cuts short a reply that has begun', async () => {
    await seed('damaged');
    const verifying = verify('damaged', { 'x-gate': 'never', ...CLOSE_FOLLOWS });
    const events = await stream(site.url, '/events', { headers: { cookie: cookieFor('damaged') } });
    await arrived(site, { id: 'damaged', path: '/verify' });
    await call('damaged', { 'x-drop': 1 });
    expect((await verifying).json).toMatchObject(MASKED);
    await expect.poll(() => events.destroyed).toBe(true);
    expect(events.complete).toBe(false);
  });

  test.each([1, 20])('of two calls that broke together, the resend of +%i loses the session', async (count) => {
    const id = `pair-${count}`;
    await seed(id);
    const broken = [1, 20].map((each) => add(id, each, { 'x-gate': 'never' }));
    await arrived(site, { id, path: '/increment_counter' }, 2);
    for (const request of broken) request.abort();
    await idle(site);
    expect((await add(id, count)).kind).toBe('session_lost');
    expect(site.events({ id, path: '/increment_counter' })).toHaveLength(2);
  });

  test('a resend is noticed after other requests, and when it overtakes the news of the break', async () => {
    await Promise.all([seed('later'), seed('earlier')]);
    const broken = ['later', 'earlier'].map((id) => call(id, { 'x-gate': 'never' }));
    for (const id of ['later', 'earlier']) await arrived(site, { id, path: '/increment_counter' });
    expect([(await call('earlier')).status, (await add('earlier', 20)).status]).toEqual([200, 200]);
    for (const request of broken) request.abort();
    await idle(site);
    expect((await add('later', 20)).status).toBe(200);
    expect((await call('later')).kind).toBe('session_lost');
    expect((await verify('earlier')).json).toMatchObject(MASKED);
  });

  test.each([
    ['a damaged body', 400, '/job', { body: '{"job": ', headers: { 'content-type': 'application/json' } }],
    ['a body that cannot be unpacked', 400, '/job', { body: '{}', headers: { 'content-encoding': 'gzip' } }],
    ['a key that is too long', 400, '/job', { json: { job: 'x'.repeat(5000) } }],
    ['a query of 70 KB', 431, `/increment_counter?q=${'x'.repeat(70_000)}`, { json: { count: 1 } }],
    ["the server's 503", 503, '/increment_counter', { json: {}, headers: { 'x-status': 503, 'x-no-cookie': 1 } }],
    ["the server's 400", 400, '/increment_counter', { json: {}, headers: { 'x-status': 400, 'x-no-cookie': 1 } }],
  ])('a call refused for %s repeats the cookie, and its verify is masked', async (id, status, path, options) => {
    await seed(id);
    const cookie = cookieFor(id);
    expect(await site.send(path, { ...options, headers: { ...options.headers, cookie } })).toMatchObject({
      status,
      cookie,
    });
    expect((await verify(id)).json).toMatchObject({ ...MASKED, failure_reason: expect.stringContaining('refuse') });
  });

  test("the app's own errors lose nothing, and get the session's cookie if they lack it", async () => {
    await seed('errors');
    const cookie = cookieFor('errors');
    expect(await call('errors', { 'x-status': 500, 'x-no-cookie': 1, cookie })).toMatchObject({ status: 500, cookie });
    expect((await call('errors', { 'x-status': 503 })).headers['set-cookie']).toHaveLength(1);
    await call('errors');
    expect((await verify('errors')).json.reward).toBe(1);
  });
});

test("a verify that outlasts max_lifetime gets its true reward, and the app's close comes after it", async () => {
  const site = await embedGym({ max_lifetime: '2s', close_retry_window: '100ms' });
  const { seed, call, verify } = gym(site);
  await seed('slow');
  await call('slow');
  const verifying = verify('slow', { 'x-gate': 'verify' });
  const events = await stream(site.url, '/events', { headers: { cookie: cookieFor('slow') } });
  await seed('younger');
  await expect.poll(() => closes(site, 'younger')).toHaveLength(1);
  await expect.poll(() => site.owner('younger')).toBeUndefined();
  expect([closes(site, 'slow'), events.destroyed, (await call('slow')).kind]).toEqual([[], true, 'session_expired']);
  site.openGate('verify');
  expect((await verifying).json.reward).toBe(1);
  await expect.poll(() => closes(site, 'slow')).toHaveLength(1);
});

test("all of a session's broken calls are still known to the next gateway", async () => {
  const site = await startGym();
  await gym(site).seed('a');
  for (const [index, path] of ['/first', '/second'].entries()) {
    const broken = site.send(path, { json: {}, headers: { cookie: cookieFor('a'), 'x-gate': 'never' } });
    await arrived(site, { id: 'a' }, index + 2);
    broken.abort();
    await idle(site);
  }
  await site.killAtRest();
  await site.start();
  expect((await gym(site).call('a')).status).toBe(200);
  expect((await site.send('/first', { json: {}, headers: { cookie: cookieFor('a') } })).kind).toBe('session_lost');
});

test('a call that waits while the gateway stops gets no status, so its resend counts once', async () => {
  const site = await startGym({ serialize: true });
  await gym(site).seed('a');
  const read = site.send('/read', { headers: { cookie: cookieFor('a'), 'x-gate': 'never' } });
  await arrived(site, { path: '/read' });
  const head = `POST /increment_counter HTTP/1.1\r\nhost: a\r\ncookie: ${cookieFor('a')}\r\ncontent-length: 2\r\n\r\n`;
  const waiting = await connect(site.port, `${head}{}`);
  await site.send('/livez');
  await site.cli('stop', '--keep-workers', '--timeout', '0');
  await read;
  await expect.poll(() => waiting.closed).toBe(true);
  expect([waiting.text, site.events({ path: '/increment_counter' })]).toEqual(['', []]);
  expect((await gym(await site.start()).call('a')).json.count).toBe(1);
});

test("uvicorn's own 503 under --limit-concurrency masks the verify", async () => {
  const command = uvicorn('counter:light', '--limit-concurrency', '4');
  const site = await embedGym({}, { workers: { command, count: 1, keep_alive: 0, env: { CALL_SECONDS: '1' } } });
  await gym(site).seed('a');
  const calls = await Promise.all(Array.from({ length: 8 }, () => gym(site).call('a')));
  expect(calls.filter(({ status, kind, cookie }) => status === 503 && !kind && cookie)).not.toEqual([]);
  expect((await gym(site).verify('a')).json).toMatchObject(MASKED);
});
