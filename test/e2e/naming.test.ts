// A request that may name a session is never treated as naming none.
import fs from 'node:fs';
import { describe, expect, test } from 'vitest';
import { gym } from '../support/gym.js';
import { ROOT, uvicorn } from '../support/site.js';
import { embedGym, newSite, sharedSite } from '../support/sites.js';

test("a cookie from before an empty runtime_dir is lost, though Starlette never shows the cookie's name", async () => {
  const site = newSite({ sessions: { preset: 'starlette' } });
  fs.writeFileSync(`${site.dir}/app.py`, /```python\n(.*?)```/s.exec(fs.readFileSync(`${ROOT}/README.md`, 'utf8'))[1]);
  await site.configure({ workers: { command: uvicorn('app:app', '--app-dir', site.dir) } }).embed();
  const visit = (cookie) => site.send('/visit', { headers: cookie ? { cookie } : {} });
  const { cookie } = await visit();
  expect(await visit(cookie)).toMatchObject({ json: { visits: 2 }, cookie: undefined });
  await site.stop();
  fs.rmSync(site.runtimeDir, { recursive: true });
  await site.embed();
  expect(await visit(cookie)).toMatchObject({ status: 404, kind: 'session_lost', cookie: 'session=; session=' });
  const fresh = await visit();
  for (const visits of [2, 3, 4]) expect((await visit(fresh.cookie)).json).toEqual({ visits });
});

describe('under real uvicorn', () => {
  const routes = [
    { match: 'POST /s', role: 'seed', id: [], learn: { json: 'id' } },
    { match: 'POST /number', id: { json: 'id', first_sight: 'seed' } },
    { match: 'GET /uuid/*', id: { path: '/uuid/{id}', first_sight: 'seed' } },
    { match: 'GET /first/**', id: { path: '/first/{id}/*', first_sight: 'seed' } },
    { match: 'GET /head/{id}' },
  ];
  const id = [{ path: '/s/{id}/*' }, { header: 'x-game-id' }, { json: 'id' }];
  const site = sharedSite({
    workers: { command: uvicorn('spellings:app'), count: 3 },
    sessions: { preset: 'none', id, routes, normalize: ['integer', 'uuid'] },
  });
  const seed = async () => (await site.send('/s', { json: {} })).json.id;
  const counts = async (...requests) => {
    const replies = [];
    for (const [path, options] of requests) replies.push(await site.send(path, options));
    return replies.map((reply) => (reply.status === 200 ? Number(reply.headers['x-count']) : reply.status));
  };

  test('JSON names its session whatever its declared type', async () => {
    const body = ` \n${JSON.stringify({ id: await seed() })}`;
    const types = [
      'application/octet-stream',
      'image/png',
      'application/x-ndjson',
      'multipart/form-data',
      'text/plain',
    ];
    const requests = types.map((type) => ['/body', { body, headers: { 'content-type': type } }]);
    const chunked = { 'content-type': 'application/octet-stream', 'transfer-encoding': 'chunked' };
    expect(await counts(...requests, ['/body', { body, headers: chunked }])).toEqual([1, 2, 3, 4, 5, 6]);
  });

  test('an upload that is no JSON passes whole', async () => {
    for (const body of [Buffer.alloc(3 << 20, 7), Buffer.from('{ is not JSON')]) {
      const reply = await site.send('/upload', { body, headers: { 'content-type': 'application/octet-stream' } });
      expect(reply.json).toEqual({ bytes: body.length });
    }
  });

  test('a path names its session as the server decodes it, or is refused', async () => {
    const id = await seed();
    const paths = [`/s/${id}/x`, `/s%2F${id}/x`, `/s%2f${id}%2Fx`, `/%73/${id}/x#end`, `/s/${id}%2Fx`, `/s/${id}/x`];
    expect(await counts(...paths.map((path) => [path]))).toEqual([1, 2, 3, 4, 400, 5]);
    expect(await counts(['/first/new%2Fx'], ['/first/new/x'], ['/first%2Fnew/x'])).toEqual([400, 1, 2]);
  });

  test("a HEAD follows its GET's rule, and a header is read with underscores too", async () => {
    const id = await seed();
    const requests = [
      [`/head/${id}`],
      [`/head/${id}`, { method: 'HEAD' }],
      ['/header', { headers: { x_game_id: id } }],
    ];
    expect(await counts(...requests, ...requests)).toEqual([1, 2, 3, 4, 5, 6]);
  });

  test('normalize makes one session of the spellings that the app takes for one', async () => {
    const numbers = [7, '07', '+7', ' 7', '7.0', '0_7'].map((id) => ['/number', { json: { id } }]);
    expect(await counts(...numbers, ['/number', { json: { id: 70 } }])).toEqual([1, 2, 3, 4, 5, 6, 1]);
    const uuid = 'a8098c1a-f86e-11da-bd1a-00112444be1e';
    const uuids = [uuid, uuid.toUpperCase(), uuid.replaceAll('-', ''), `urn:uuid:${uuid}`, `%7B${uuid}%7D`];
    expect(await counts(...uuids.map((each) => [`/uuid/${each}`]))).toEqual([1, 2, 3, 4, 5]);
  });
});

test('check points out each setting that does nothing', async () => {
  const routes = [
    { match: 'POST /done', role: 'use', success: { status: 200 } },
    { match: 'GET /ws', when: { websocket: true }, role: 'seed', learn: { json: 'id' } },
    { match: 'GET /docs', role: 'stateless', id: { header: 'x-id' } },
    { match: 'POST /new', role: 'seed', safe: true, success: { status: 201 } },
  ];
  const { ok, warnings } = (await newSite({ sessions: { routes, secret: 'x' } }).cli('check', '--json')).json();
  expect([ok, ...warnings.map((warning) => warning.split(':')[0])]).toEqual([
    true,
    'sessions.routes[0].success',
    'sessions.routes[1].learn',
    'sessions.routes[2].id',
    'sessions.routes[3].safe',
    'sessions.secret',
  ]);
});

test('the explain command, run as a program, gives the answer that the gateway gives', async () => {
  const site = await embedGym({ queue_timeout: 0 }, { workers: { max_sessions: 1 } });
  const { seed } = gym(site);
  const { owner, cookie } = await seed('a');
  const other = (await site.workers()).find(({ id }) => id !== owner);
  const both = async (path, json, headers) => {
    const flags = Object.entries(headers).flatMap((pair) => ['-H', pair.join(': ')]);
    const { outcome } = (await site.cli('explain', path, '-d', JSON.stringify(json), ...flags, '--json')).json();
    const reply = await site.send(path, { json, headers });
    return [outcome, reply.kind ?? reply.owner];
  };
  const named = (id) => ({ resources_session_id: id });
  for (const [path, json, headers, kind] of [
    ['/seed_session', named('a'), { 'x-ng-session-owner': other.id }, 'session_owned'],
    ['/seed_session', named('b'), { 'x-ng-session-owner': 'f'.repeat(32) }, 'owner_gone'],
    ['/seed_session', named('b'), { cookie }, 'session_mismatch'],
    ['/seed_session', named('b'), { 'x-ng-session-owner': owner }, 'no_capacity'],
    ['/ng-control/v1/checkpoint/save', {}, {}, 'needs_one_worker'],
  ]) {
    expect(await both(path, json, headers)).toEqual([`is refused as ${kind}`, kind]);
  }
  const picked = await both('/seed_session', named('b'), { 'x-ng-session-owner': other.id });
  expect(picked).toEqual([`goes to ${other.name}`, other.id]);
});
