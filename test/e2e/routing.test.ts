import fs from 'node:fs';
import { deflateSync, gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { sign, signedCookie } from '../fixtures/signing.cjs';
import { COOKIE, cookieFor, gym } from '../support/gym.js';
import { sha256 } from '../support/site.js';
import { embed, embedGym, newSite, sharedSite, startGym } from '../support/sites.js';

const otherWorker = async (site, id) => (await site.workers()).find((worker) => worker.id !== id).id;
const token = (sid, compress = false, secret = COOKIE) => {
  const json = Buffer.from(JSON.stringify({ sid }));
  const payload = compress ? `.${deflateSync(json).toString('base64url')}` : json.toString('base64url');
  return { 'x-nemo-gym-session-token': sign(payload, secret, 'nemo-gym-mcp-session-token') };
};

describe.each([1, 2])("Gym's resources servers, with %i fronts", (fronts) => {
  const site = sharedSite({
    fronts,
    workers: { count: 3 },
    sessions: { preset: 'nemo-gym-resources', secret: COOKIE },
  });
  const { seed, call, verify } = gym(site);

  test('seeds spread evenly, and the worker and the client both see the owner', async () => {
    const replies = await Promise.all(Array.from({ length: 30 }, (_, index) => seed(`spread-${index}`)));
    expect((await site.workers()).map(({ sessions }) => sessions)).toEqual([10, 10, 10]);
    for (const reply of replies) expect(reply.owner).toBe(reply.json.worker);
    for (const { headers, worker } of site.events({ event: 'request' }))
      expect(headers['x-ng-session-owner']).toBe(worker);
  });

  test('the owner file is whole and private before the seed reaches its worker', async () => {
    const pending = seed('recorded', { 'x-gate': 'recorded' });
    await expect.poll(() => site.events({ id: 'recorded' })).toHaveLength(1);
    const [{ worker }] = site.events({ id: 'recorded' });
    expect(site.owner('recorded')).toMatchObject({ version: 1, session_id: 'recorded', owner: worker, state: 'open' });
    expect(fs.statSync(site.ownerPath('recorded')).mode & 0o777).toBe(0o600);
    expect(fs.statSync(site.runtimeDir).mode & 0o777).toBe(0o700);
    site.openGate('recorded');
    expect((await pending).status).toBe(200);
  });

  test.each(['../../etc/passwd', 'ünïcödé 😀', 'line\nbreak\0', '__proto__', 'x'.repeat(4096)])(
    'an ID can be any text: %#',
    async (id) => {
      const { owner } = await seed(id);
      expect(await call(id)).toMatchObject({ status: 200, owner, json: { count: 1 } });
      expect(site.owner(id).session_id).toBe(id);
    },
  );

  test('an ID past the limit is refused', async () => {
    expect(await seed('x'.repeat(4097))).toMatchObject({ status: 400, text: expect.stringContaining('limits.id') });
  });

  test('a reply that names an ID of another worker is withheld, cookie and all', async () => {
    const { owner } = await seed('taken');
    const headers = { 'x-new-id': 'taken', 'x-ng-session-owner': await otherWorker(site, owner) };
    const reply = await site.send('/seed_session', { json: {}, headers });
    expect(reply).toMatchObject({ status: 409, kind: 'session_owned', cookie: undefined });
    expect(reply.json.detail).toMatchObject({ failure_kind: 'session_owned', retryable: true });
    expect(site.owner('taken').owner).toBe(owner);
  });

  test('a call whose reply is withheld has run, and is not to be sent again', async () => {
    const { owner } = await seed('shared');
    const headers = { 'x-new-id': 'shared', 'x-ng-session-owner': await otherWorker(site, owner) };
    const { json } = await site.send('/increment_counter', { json: {}, headers });
    expect(json.detail).toMatchObject({ failure_kind: 'session_owned', retryable: false });
  });

  test("a client's owner header picks a worker only where no session does", async () => {
    const { owner } = await seed('picked');
    const other = { 'x-ng-session-owner': await otherWorker(site, owner) };
    expect((await site.send('/tool', { headers: other })).owner).toBe(other['x-ng-session-owner']);
    expect((await seed('picked-too', other)).owner).toBe(other['x-ng-session-owner']);
    expect(await seed('picked', other)).toMatchObject({ status: 409, kind: 'session_owned' });
    expect(await call('picked', other)).toMatchObject({ owner, json: { worker: owner } });
    expect(await site.send('/tool', { headers: { 'x-ng-session-owner': 'f'.repeat(32) } })).toMatchObject({
      status: 410,
      kind: 'owner_gone',
    });
  });

  test('a body and a cookie that name different sessions are refused', async () => {
    await Promise.all([seed('one'), seed('two')]);
    for (const request of [seed, gym(site).close]) {
      expect(await request('one', { cookie: cookieFor('two') })).toMatchObject({
        status: 409,
        kind: 'session_mismatch',
      });
    }
    expect((await seed('one', { cookie: cookieFor('unknown') })).status).toBe(200);
  });

  test('a session that starts outside a seed is routed, and takes no capacity', async () => {
    const open = (await site.status()).sessions.open;
    const first = await site.send('/increment_counter', { json: { count: 1 } });
    expect(site.owner(first.json.id).state).toBe('unseeded');
    expect(await call(first.json.id)).toMatchObject({ owner: first.owner, json: { count: 2 } });
    expect((await site.status()).sessions.open).toBe(open);
  });

  test('health paths reach no worker and leave nothing', async () => {
    const before = [site.ownerFiles().length, site.events().length];
    for (const path of ['/', '/health', '/healthz', '/livez', '/readyz']) {
      expect(await site.send(path)).toMatchObject({ status: 200, cookie: undefined });
    }
    expect([site.ownerFiles().length, site.events().length]).toEqual(before);
  });

  test('an unknown session is lost: 404 on a call, a masked verify, and the cookie repeated', async () => {
    const cookie = cookieFor('ghost');
    expect(await call('ghost', { cookie })).toMatchObject({ status: 404, kind: 'session_lost', cookie });
    const body = '{"big": 12345678901234567890, "score": NaN, "float": 1.0}';
    const masked = await site.send('/verify', { body, headers: { cookie } });
    expect(masked).toMatchObject({ status: 200, cookie, text: expect.stringContaining(body.slice(0, -1)) });
    expect((await verify('ghost')).json).toMatchObject({
      expected_count: 1,
      reward: 0,
      mask_sample: true,
      failure_kind: 'session_lost',
    });
    expect(site.events({ id: 'ghost' })).toEqual([]);
  });

  test('the token wins on /mcp, and elsewhere counts only without a cookie', async () => {
    const a = await seed('token-a');
    const b = await seed('token-b', { 'x-ng-session-owner': await otherWorker(site, a.owner) });
    const cookie = cookieFor('token-b');
    expect((await site.send('/mcp', { json: {}, headers: { cookie, ...token('token-a') } })).owner).toBe(a.owner);
    expect((await site.send('/tool', { headers: { cookie, ...token('token-a') } })).owner).toBe(b.owner);
    expect((await site.send('/tool', { headers: token('token-a', true) })).owner).toBe(a.owner);
  });

  test("another server's cookie names no session here", async () => {
    const { owner } = await seed('mine');
    const foreign = `Agent___agent=${signedCookie({ session_id: 'theirs' }, 'other')}`;
    expect((await call('mine', { cookie: `${foreign}; ${cookieFor('mine')}; junk` })).owner).toBe(owner);
    expect((await site.send('/seed_session', { json: {}, headers: { cookie: foreign } })).status).toBe(200);
  });

  test('a forged or damaged cookie or token is refused', async () => {
    await seed('signed');
    expect(await call('signed', { cookie: cookieFor('signed', 'wrong') })).toMatchObject({
      status: 403,
      kind: 'bad_signature',
    });
    expect((await site.send('/mcp', { headers: token('signed', false, 'wrong') })).kind).toBe('bad_signature');
    expect(await call('signed', { cookie: `${COOKIE}=junk` })).toMatchObject({
      status: 400,
      text: expect.stringContaining('damaged'),
    });
  });

  test.each([
    '/ng-rollout/r1',
    '/ng-rollout/r1/ng-agent-instance/a/training-token-capture/ng-trace/00-ab',
    '/ng-trace/00-ab',
  ])('routes are recognised under %s', async (prefix) => {
    await site.send(`${prefix}/seed%5Fsession?x=1`, { json: { resources_session_id: prefix } });
    expect(site.owner(prefix).state).toBe('open');
  });

  test.each([
    ['a BOM', (text) => Buffer.from(`\ufeff${text}\r\n`), {}],
    ['UTF-16 with no byte order mark', (text) => Buffer.from(text, 'utf16le'), {}],
    ['big-endian UTF-16', (text) => Buffer.from(text, 'utf16le').swap16(), {}],
    ['UTF-16', (text) => Buffer.from(`\ufeff${text}`, 'utf16le'), {}],
    ["Python's NaN", (text) => text.replace('{', '{"x": [NaN, -Infinity, "NaN\\""], '), {}],
    ['gzip', (text) => gzipSync(text), { 'content-encoding': 'gzip' }],
    ['chunks', (text) => text, { 'transfer-encoding': 'chunked' }],
    ["curl's default type", (text) => text, { 'content-type': 'application/x-www-form-urlencoded' }],
  ])('a body with %s names its session', async (name, encode, headers) => {
    await site.send('/seed_session', { body: encode(JSON.stringify({ resources_session_id: name })), headers });
    expect(site.owner(name).state).toBe('open');
  });

  test('a broken body is refused with the cause', async () => {
    const reply = await site.send('/seed_session', {
      body: '{"resources_session_id": "a",}',
      headers: { 'content-type': 'application/json' },
    });
    expect(reply).toMatchObject({ status: 400, text: expect.stringContaining('not valid JSON') });
  });

  test('checkpoint routes point to attach mode', async () => {
    expect(await site.send('/ng-control/v1/checkpoint/save', { json: {} })).toMatchObject({
      status: 501,
      text: expect.stringContaining('attach mode'),
    });
  });
});

test('a checkpoint route reaches a lone worker', async () => {
  const site = await embedGym({}, { workers: { count: 1 } });
  expect((await site.send('/ng-control/v1/checkpoint/save', { json: {} })).status).toBe(200);
});

test("a worker that ignores the body's ID gives one session two names", async () => {
  const site = await embedGym({}, { workers: { env: { OLD_GYM: '1' } } });
  const { owner, json } = await gym(site).seed('chosen');
  expect((await gym(site).call(json.id)).owner).toBe(owner);
  expect((await site.cli('owners', '--json')).json()).toMatchObject([
    { session_id: 'chosen', aliases: [json.id], owner },
  ]);
  await gym(site).close('chosen', { cookie: cookieFor(json.id) });
  expect([site.owner('chosen').state, site.owner(json.id).state]).toEqual(['fenced', 'fenced']);
});

test('repeated_seed: refuse turns a second seed away, and lost_verify: error gives a lost verify 404', async () => {
  const site = await embedGym({ repeated_seed: 'refuse', lost_verify: 'error' });
  await gym(site).seed('a');
  expect((await gym(site).seed('a')).kind).toBe('session_owned');
  expect(await gym(site).verify('ghost')).toMatchObject({ status: 404, kind: 'session_lost' });
});

test('a cookie name that the workers contradict stops the start', async () => {
  await expect(startGym({ cookie: 'Wrong___name' })).rejects.toThrow(
    /sets the session cookie Counter___counter, but sessions.cookie is Wrong___name/,
  );
});

test('the header preset acquires an ID on first sight, and remembers its loss', async () => {
  const site = await embed({ sessions: { close_retry_window: 0 } });
  const as = (id) => site.send('/x', { headers: { 'x-session-id': id } });
  const replies = await Promise.all(Array.from({ length: 20 }, () => as('a')));
  expect(new Set(replies.map(({ json }) => json.worker)).size).toBe(1);
  expect(await as(['a', 'b'])).toMatchObject({ status: 400, text: expect.stringContaining('more than once') });
  await site.killWorker(replies[0].owner);
  await expect.poll(() => site.owner('a').state).toBe('lost');
  expect(await as('a')).toMatchObject({ status: 404, text: expect.stringContaining('worker that held it exited') });
});

test("the starlette preset reads a chosen field, and clears a lost session's cookie", async () => {
  const site = await embed({ sessions: { preset: 'starlette', id: { signed_cookie: 'user.id' } } });
  const cookie = (fields) => `${COOKIE}=${signedCookie(fields, COOKIE)}`;
  const alice = cookie({ user: { id: 7 } });
  const login = await site.send('/login', { headers: { 'x-reply-headers': JSON.stringify({ 'set-cookie': alice }) } });
  for (let turn = 0; turn < 4; turn++)
    expect((await site.send('/', { headers: { cookie: alice } })).owner).toBe(login.owner);
  expect((await site.send('/', { headers: { cookie: cookie({ theme: 'dark' }) } })).status).toBe(200);
  expect(site.ownerFiles()).toEqual([sha256('7')]);
  const lost = await site.send('/', { headers: { cookie: cookie({ user: { id: 8 } }) } });
  expect(lost).toMatchObject({ status: 404, headers: { 'set-cookie': [expect.stringContaining('max-age=0')] } });
  const deep = await site.send('/app/a;b/c?d', { headers: { cookie: cookie({ user: { id: 8 } }) } });
  expect(deep.headers['set-cookie'].map((line) => /path=(.*?); max-age=0/.exec(line)[1])).toEqual([
    '/',
    '/app',
    '/app/',
  ]);
});

test("an agent's stop finds its session's worker, or its running rollout's", async () => {
  const site = await embed({ workers: { count: 3 }, sessions: { preset: 'nemo-gym-agent' } });
  const stop = (key) => site.send(`/rollouts/${key}/stop`, { json: {} });
  const seed = (id, attempt) =>
    site.send('/v1/agent_sessions', { json: { agent_session_id: id, episode_id: { rollout_id: 'r', attempt } } });
  const [first, second] = [await seed('a', 0), await seed('b', 2)];
  expect([(await stop('r')).owner, (await stop('r-a2')).owner]).toEqual([first.owner, second.owner]);
  expect((await site.send('/v1/responses', { json: {}, headers: { cookie: second.cookie } })).owner).toBe(second.owner);
  await site.send('/v1/agent_sessions/close', { json: { agent_session_id: 'a' } });
  expect(await stop('r')).toMatchObject({ status: 404, owner: undefined });

  const run = site.send('/run', { json: { _ng_task_index: 3, _ng_rollout_index: 0 }, headers: { 'x-gate': 'run' } });
  await expect.poll(() => site.events({ path: '/run' })).toHaveLength(1);
  expect((await stop('3-0')).owner).toBe(site.events({ path: '/run' })[0].worker);
  site.openGate('run');
  await run;
  expect((await stop('3-0')).status).toBe(404);

  await site.killWorker(second.owner);
  expect(await site.send('/v1/agent_sessions/close', { json: { agent_session_id: 'b' } })).toMatchObject({
    status: 410,
    kind: 'owner_gone',
  });
});

test('a broken owner file loses its own session, and nothing else', async () => {
  const site = await startGym();
  const { seed, call } = gym(site);
  const [, kept] = await Promise.all([seed('broken'), seed('kept')]);
  await site.killAtRest();
  fs.writeFileSync(site.ownerPath('broken'), '{"version": 1, "ow');
  fs.writeFileSync(site.ownerPath('bare'), kept.owner);
  expect((await site.cli('owners')).stderr).toContain(`${site.ownerPath('broken')} cannot be used`);
  await site.start();
  expect(await call('broken')).toMatchObject({ status: 404, text: expect.stringContaining('owner file is broken') });
  expect((await seed('broken')).kind).toBe('owner_gone');
  expect([(await call('kept')).owner, (await call('bare')).owner]).toEqual([kept.owner, kept.owner]);
});

test('a disk that takes no new file refuses new sessions, and serves the old', async () => {
  const site = await embedGym();
  const { seed, call } = gym(site);
  await seed('old');
  // With the scratch file's name taken, each write fails as it would on a full disk.
  fs.mkdirSync(`${site.runtimeDir}/owner.tmp`);
  expect(await seed('new')).toMatchObject({ status: 503, text: expect.stringMatching(/cannot record.*EEXIST/) });
  expect(await site.send('/seed_session', { json: {} })).toMatchObject({ status: 503, cookie: undefined });
  expect(site.events({ id: 'new' })).toEqual([]);
  expect((await call('old')).status).toBe(200);
  expect((await gym(site).close('old')).status).toBe(200);
  expect((await seed('old')).kind).toBe('session_closed');
  fs.rmdirSync(`${site.runtimeDir}/owner.tmp`);
  await expect.poll(() => site.owner('old').state).toBe('fenced');
  expect((await seed('new')).status).toBe(200);
});

test('at the limit of sessions, unseeded ones give way first', async () => {
  const site = await newSite({ sessions: { preset: 'nemo-gym-resources' }, limits: { sessions: 2 } }).embed();
  const unseeded = await site.send('/tool');
  expect([(await gym(site).seed('a')).status, (await gym(site).seed('b')).status]).toEqual([200, 200]);
  expect(site.owner(unseeded.json.id)).toBeUndefined();
  expect(await gym(site).seed('c')).toMatchObject({ status: 503, kind: 'no_capacity' });
});

test('a body that a rule reads is refused past its limit, packed or not', async () => {
  const site = await embedGym({}, { limits: { body: '1KiB' } });
  const padded = (bytes) => JSON.stringify({ resources_session_id: 'a' }).padEnd(bytes);
  expect((await site.send('/seed_session', { body: padded(1024) })).status).toBe(200);
  for (const [body, headers] of [
    [padded(1025), {}],
    [padded(1 << 22), { 'transfer-encoding': 'chunked' }],
    [gzipSync(padded(1 << 19)), { 'content-encoding': 'gzip' }],
  ]) {
    expect(await site.send('/seed_session', { body, headers: { connection: 'keep-alive', ...headers } })).toMatchObject(
      { status: 413, kind: 'too_large' },
    );
  }
  expect(
    (await site.send('/increment_counter', { body: padded(1 << 20), headers: { cookie: cookieFor('a') } })).status,
  ).toBe(200);
});
