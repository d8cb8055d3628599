import { once } from 'node:events';
import fs from 'node:fs';
import http from 'node:http';
import { brotliCompressSync, constants, gzipSync } from 'node:zlib';
import { describe, expect, onTestFinished, test } from 'vitest';
import { loadConfig } from '../../src/config/load.js';
import { presetNames } from '../../src/config/preset-files.js';
import { stream } from '../support/client.js';
import { runCommand } from '../support/commands.js';
import { cookieFor, gym } from '../support/gym.js';
import { exampleConfig } from '../support/recipes.js';
import { embed, embedGym, NO_COMMAND, newSite, sharedSite, start } from '../support/sites.js';

const replying = (json) => ({ 'x-body': typeof json === 'string' ? json : JSON.stringify(json), 'x-no-cookie': 1 });
const chunk = (bytes) => `${bytes.length.toString(16)}\r\n${Buffer.from(bytes).toString('latin1')}\r\n`;
const head = (type, coding) =>
  `HTTP/1.1 200 OK\r\ncontent-type: ${type}\r\ncontent-encoding: ${coding}\r\ntransfer-encoding: chunked\r\nconnection: close\r\n\r\n`;
const raw = (pieces) => ({
  'x-raw': JSON.stringify(pieces).replace(/[\x7f-\xff]/g, (byte) => `\\u00${byte.charCodeAt(0).toString(16)}`),
});

test("the manual's REST API: routed by path, closed by DELETE, and closed by the gateway when idle", async () => {
  const site = await newSite(exampleConfig('rules', 'A REST API')).start();
  const seed = (id) => site.send('/sessions', { json: {}, headers: replying({ session: { id } }) });
  const [a, b] = [await seed('a/b ..'), await seed(7)];
  expect(a.owner).not.toBe(b.owner);
  expect([(await site.send('/sessions/a%2Fb%20../x/y')).owner, (await site.send('/sessions/7')).owner]).toEqual([
    a.owner,
    b.owner,
  ]);
  await site.send('/sessions/7', { method: 'DELETE' });
  for (const id of ['7', 'unknown']) expect((await site.send(`/sessions/${id}/x`)).kind).toBe('session_lost');
  site.configure({ sessions: { idle_timeout: '100ms' } });
  await expect
    .poll(() => site.events({ method: 'DELETE', path: '/sessions/a%2Fb%20..' }))
    .toMatchObject([{ worker: a.owner }]);
});

test("the manual's game: its IDs are in bodies, and the reply says when it is over", async () => {
  const site = await newSite(exampleConfig('rules', 'IDs in bodies')).embed();
  const { owner } = await site.send('/new', { json: {}, headers: replying('{"game_id": 7}') });
  for (const [reply, state] of [
    ['{"won": false}', 'open'],
    ['{"lost": true}', 'ended'],
  ]) {
    expect((await site.send('/move', { json: { game_id: 7 }, headers: replying(reply) })).owner).toBe(owner);
    expect(site.owner('7').state).toBe(state);
  }
});

test("the manual's group and pinned route each keep their requests on one worker", async () => {
  const site = await newSite(exampleConfig('rules', 'Requests that must meet')).embed();
  const compare = (question, student) =>
    site.send('/compare', { json: { question, student }, headers: { 'x-gate': 'all' } });
  const pending = ['a', 'b'].flatMap((question) => [1, 2, 3].map((student) => compare(question, student)));
  await expect.poll(() => site.events({ path: '/compare' })).toHaveLength(6);
  site.openGate('all');
  const owners = (await Promise.all(pending)).map(({ owner }) => owner);
  expect([owners.slice(0, 3), owners.slice(3), owners].map((each) => new Set(each).size)).toEqual([1, 1, 2]);
  await expect.poll(() => site.ownerFiles()).toEqual([]);
  const [first] = await site.workers();
  for (const path of ['/admin/a', '/admin/b', '/admin/c']) expect((await site.send(path)).owner).toBe(first.id);
  expect((await site.send('/compare', { json: {} })).text).toContain("its group's key needs");
});

test("rules over Gym's preset can find IDs in bodies alone, long integers included", async () => {
  const routes = [
    { match: 'POST /seed_session', role: 'seed', id: [] },
    { match: 'POST /close', role: 'close' },
  ];
  const close = { request: 'POST /close', json: { env_id: '{id}' } };
  const id = { json: 'env_id' };
  const site = await newSite({ sessions: { preset: 'nemo-gym-resources', id, learn: id, routes, close } }).embed();
  const bodies = ['{"env_id": 12345678901234567890}', '{"env_id": 12345678901234567891}'];
  const seeds = await Promise.all(
    bodies.map((body) => site.send('/seed_session', { json: {}, headers: replying(body) })),
  );
  const steps = await Promise.all(bodies.map((body) => site.send('/step', { body })));
  expect(steps.map(({ owner }) => owner)).toEqual(seeds.map(({ owner }) => owner));
  expect(steps[0].owner).not.toBe(steps[1].owner);
  await site.send('/close', { body: bodies[0] });
  expect((await site.send('/verify', { body: bodies[0] })).json.mask_sample).toBe(true);
});

test('with a hashed ID on first sight, all calls of one prompt reach one worker', async () => {
  const id = { json: 'responses_create_params.input', hash: true, first_sight: 'seed' };
  const routes = [{ match: 'POST /verify', id }];
  const site = await newSite({ sessions: { preset: 'nemo-gym-resources', routes } }).embed();
  const verify = async (input) =>
    (await site.send('/verify', { json: { responses_create_params: { input: [input] } } })).owner;
  const content = 'long '.repeat(5000);
  const owners = [
    await verify({ role: 'user', content }),
    await verify({ content: 'other' }),
    await verify({ content, role: 'user' }),
  ];
  expect([owners[0] === owners[2], owners[0] === owners[1]]).toEqual([true, false]);
});

describe('an ID in a reply', () => {
  const site = sharedSite({
    sessions: { id: { query: 'id' }, routes: [{ match: '/new', role: 'seed', learn: { json: 'id' } }] },
  });
  const codings = { identity: Buffer.from, gzip: gzipSync, br: brotliCompressSync };

  test.each(
    Object.keys(codings).flatMap((coding) => [
      [coding, 'application/json'],
      [coding, 'text/event-stream'],
    ]),
  )('is learned from %s %s, cut at every byte', async (coding, type) => {
    const id = `é ${coding} ${type}`;
    const json = JSON.stringify({ id });
    const bytes = codings[coding](
      type === 'application/json' ? json : `: hi\r\n\r\ndata: {}\r\n\r\nevent: x\r\ndata: ${json}\r\n\r\n`,
    );
    const reply = await site.send('/new', {
      headers: raw([head(type, coding), ...[...bytes].map((byte) => chunk([byte])), '0\r\n\r\n']),
    });
    expect(reply.bytes.equals(bytes)).toBe(true);
    expect(site.owner(id)).toMatchObject({ owner: reply.owner, state: 'open' });
  });

  test('is on disk before its event passes, while earlier events pass at once', async () => {
    const pieces = [
      head('text/event-stream', 'identity'),
      chunk('data: progress\n\n'),
      { gate: 'one' },
      chunk('data: {"id": "late"}\n'),
      { gate: 'two' },
      chunk('\n'),
    ];
    const reply = await stream(site.url, '/new', { headers: raw(pieces) });
    await expect.poll(() => reply.text).toBe('data: progress\n\n');
    site.openGate('one');
    await Promise.all([site.send('/'), site.send('/')]);
    expect([reply.text, site.owner('late')]).toEqual(['data: progress\n\n', undefined]);
    site.openGate('two');
    await expect.poll(() => reply.text).toContain('late');
    expect(site.owner('late').state).toBe('open');
    reply.destroy();
  });

  test('is not waited for past the limit, however well it packs', async () => {
    const bomb = brotliCompressSync(Buffer.alloc(70 << 20, ' '), { params: { [constants.BROTLI_PARAM_QUALITY]: 4 } });
    for (const type of ['application/json', 'text/event-stream']) {
      expect((await site.send('/new', { headers: raw([head(type, 'br'), chunk(bomb), '0\r\n\r\n']) })).status).toBe(
        502,
      );
    }
  });
});

test('a wrong preset is pointed out once, with the right one', async () => {
  const site = await start({ fronts: 2 });
  for (let turn = 0; turn < 16; turn++) {
    const id = `top-secret-${turn}`;
    const { cookie } = await site.send('/', {
      headers: { 'x-reply-headers': JSON.stringify({ 'Mcp-Session-Id': id }) },
    });
    await site.send('/', { headers: { cookie, 'mcp-session-id': id } });
  }
  await expect
    .poll(() => site.logged(/No rule reads/).map(({ msg }) => msg))
    .toEqual([
      expect.stringMatching(/cookie Counter___counter.*preset: starlette$/),
      expect.stringMatching(/header mcp-session-id.*preset: mcp$/),
    ]);
  expect(JSON.stringify(site.logs)).not.toContain('top-secret');
});

test('explain names the rule, the ID and the owner, and sends nothing', async () => {
  const site = await embedGym();
  const { owner } = await gym(site).seed('a');
  const explain = (...args) => runCommand(site, 'explain', ...args);
  expect(
    (
      await explain(
        '-sX',
        'POST',
        `${site.url}/verify`,
        '-H',
        'accept: */*',
        '-H',
        `Cookie: ${cookieFor('a')}`,
        '--json',
      )
    ).json(),
  ).toMatchObject({
    rule: { match: ['POST /verify'] },
    role: 'end',
    id: 'a',
    found_in: 'signed cookie, field session_id',
    owner: { id: owner, state: 'open' },
  });
  expect((await explain('-d', '{"resources_session_id": "b"}', '/seed_session')).stdout).toMatch(
    /b \(JSON field resources_session_id\).*fewest open sessions/s,
  );
  expect((await explain('POST', '/tool', '-b', cookieFor('b'))).stdout).toMatch(
    /none matches.*refused as session_lost/s,
  );
  expect(site.events({ event: 'request' })).toHaveLength(1);
});

test('init writes a valid file for every preset, and replaces none unasked', async () => {
  const site = newSite();
  expect((await site.cli('init')).stderr).toContain('exists already');
  for (const preset of [...presetNames(), 'none']) {
    const file = `${site.dir}/${preset}.yaml`;
    await runCommand({ file }, 'init', '--preset', preset, '--', 'run', `a: \${b}`, '{port}');
    const config = loadConfig(file);
    expect([config.preset, config.workers.command]).toEqual([preset, ['run', `a: \${b}`, '{port}']]);
  }
  expect(fs.readFileSync(`${site.dir}/mcp.yaml`, 'utf8')).toContain('  # MCP servers');
});

test.each([
  ['streamlit', 'streamlit run app.py'],
  ['shiny', 'shiny run app.py'],
  ['panel', 'panel serve app.py'],
  ['flask', 'gunicorn app:app'],
  ['django', 'gunicorn mysite.wsgi'],
  ['nicegui', 'uvicorn app:app'],
])("without a command, init writes that of %s's server", async (preset, start) => {
  const site = newSite();
  await runCommand(site, 'init', '--preset', preset, '--force');
  expect(loadConfig(site.file).workers.command.join(' ')).toContain(start);
});

test('a route that earlier routes hide is pointed out', () => {
  const when = { json: { method: 'get' } };
  const routes = [
    { match: 'POST /', when },
    { match: 'POST /' },
    { match: ['GET /jobs/*', 'POST /'] },
    { match: 'GET|PUT /jobs/{id}/log' },
    { match: 'GET /jobs/{id}/log', when },
  ];
  expect(loadConfig(newSite({ sessions: { routes } }).file).warnings).toEqual([
    expect.stringMatching(/^sessions.routes\[2\]: no request reaches POST \/, since routes\[1\]/),
    expect.stringMatching(/^sessions.routes\[4\]: no request reaches GET \/jobs.*since routes\[2\]/),
  ]);
});

test("a web app's workers are probed at a path that is no visit, where any reply will do", async () => {
  const paths = [];
  const server = http.createServer((request, reply) => {
    paths.push(request.url);
    reply.writeHead(404).end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  const workers = { ...NO_COMMAND, addresses: [`127.0.0.1:${server.address().port}`] };
  const site = await embed({ workers, sessions: { preset: 'browser' } });
  expect([(await site.workers())[0].state, new Set(paths)]).toEqual(['ready', new Set(['/favicon.ico'])]);
});

test('rules that would route nothing are pointed out', async () => {
  const routes = [
    { match: 'POST /games', role: 'seed', learn: { json: 'game' } },
    { match: '/games/{game_id}/*' },
    { match: 'POST /rooms', role: 'seed', learn: { json: 'id' } },
    { match: '/rooms/{id}/{item}' },
  ];
  const site = await embed({ sessions: { routes } });
  for (let count = 0; count < 4; count++)
    for (const path of ['/rooms', '/games']) await site.send(path, { json: {}, headers: { 'x-no-cookie': '1' } });
  await expect
    .poll(() => site.logs.filter(({ level }) => level === 'warn').map(({ msg }) => msg))
    .toEqual([
      'sessions.routes[1]: {game_id} names no session. If it should, write {id} in its place',
      expect.stringContaining('the seed POST /games keeps succeeding, and neither it nor its reply names a session'),
    ]);
});

test('a body of millions of values, or of any depth, is read or refused within a small heap', async () => {
  const site = newSite({ sessions: { preset: 'mcp' }, workers: { env: { NODE_OPTIONS: '' } } });
  site.env.NODE_OPTIONS = '--max-old-space-size=128';
  await site.start();
  const post = (body, headers = {}) =>
    site.send('/early', { body, headers: { 'content-type': 'application/json', ...headers } });
  const lost = { 'mcp-session-id': 'unknown' };
  const many = `[${'{},'.repeat(5_000_000)}NaN]`;
  const deep = (depth) => '['.repeat(depth) + ']'.repeat(depth);
  expect((await post(`{"params": ${many}, "id": 7}`, lost)).json.id).toBe(7);
  for (const id of [many, deep(3000), deep(100_000), deep(5_000_000)]) {
    expect((await post(`{"id": ${id}}`, lost)).json).toMatchObject({ id: null, error: { code: -32001 } });
  }
  for (const method of [many, deep(5_000_000)]) expect((await post(`{"method": ${method}}`)).kind).toBe('bad_request');
});
