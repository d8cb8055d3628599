import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import fs from 'node:fs';
import http from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import tls from 'node:tls';
import { describe, expect, test } from 'vitest';
import { WebSocket } from 'ws';
import { connect, stream } from '../support/client.js';
import { gym } from '../support/gym.js';
import { sized } from '../support/long-form.js';
import { FIXTURES, sha256, uvicorn } from '../support/site.js';
import { embed, newSite, sharedSite, start } from '../support/sites.js';

const raw = (...pieces) => ({ 'x-raw': JSON.stringify(pieces) });
const descriptors = (site) => fs.readdirSync(`/proc/${site.gateway.pid}/fd`).length;

describe('the proxy', () => {
  const site = sharedSite();
  const exchange = async (text, until) => {
    const socket = await connect(site.port, text);
    await expect.poll(() => socket.text).toMatch(until);
    socket.destroy();
    return socket.text;
  };
  const inspected = async (text) =>
    JSON.parse(Buffer.from(/\{.*\}/s.exec(await exchange(text, /"digest".*\}\}/s))[0], 'latin1'));

  test('leaves the target, Host and end-to-end fields alone, and removes hop-by-hop ones', async () => {
    const target = '/inspect?a=//b/../%2F&c=http://d';
    const seen = await inspected(
      `GET ${target} HTTP/1.1\r\nHost: app.test:1\r\nX-Twice: 1\r\nX-Twice: 2\r\nConnection: x-hop\r\nX-Hop: 1\r\nTE: trailers\r\n` +
        'X-Forwarded-For: 192.0.2.1\r\nX-Forwarded-Port: 1\r\nForwarded: for=x\r\n\r\n',
    );
    expect(seen.url).toBe(target);
    expect(seen.fields.slice(0, 6)).toEqual(['Host', 'app.test:1', 'X-Twice', '1', 'X-Twice', '2']);
    expect(seen.headers).toMatchObject({
      'x-forwarded-for': '127.0.0.1',
      'x-forwarded-proto': 'http',
      via: '1.1 session-gateway',
    });
    for (const name of ['x-hop', 'te', 'x-forwarded-port', 'forwarded', 'transfer-encoding'])
      expect(seen.headers).not.toHaveProperty(name);
    await site.send('//a//b/../c');
    expect(site.events({ path: '//a//b/../c' })).toHaveLength(1);
  });

  test.each(['Content-Length: 2', 'Transfer-Encoding: chunked'])(
    'keeps bytes above 127 in fields after %s',
    async (framing) => {
      const field = 'Content-Disposition: attachment; filename="caf\xc3\xa9"';
      const body = framing.endsWith('2') ? 'ok' : '2\r\nok\r\n0\r\n\r\n';
      const seen = await inspected(
        `POST /inspect HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\n${framing}\r\n${field}\r\n\r\n${body}`,
      );
      const reply = await site.send('/', {
        headers: raw(`HTTP/1.1 200 OK\r\nConnection: close\r\n${framing}\r\n${field}\r\n\r\n`, body),
      });
      expect(Buffer.from(seen.headers['content-disposition'], 'latin1').toString()).toContain('café');
      expect(`Content-Disposition: ${reply.headers['content-disposition']}`).toBe(field);
    },
  );

  test.each(['POST', 'DELETE', 'GET'])('passes a %s body whole, with a length or in chunks', async (method) => {
    const body = randomBytes(3 << 20);
    for (const headers of [{ 'content-length': body.length }, { 'transfer-encoding': 'chunked' }]) {
      expect((await site.send('/inspect', { method, body, headers })).json).toMatchObject({
        method,
        digest: sha256(body),
      });
    }
  });

  test('streams a body larger than any that it would hold, both ways at once', async () => {
    const body = randomBytes(80 << 20);
    expect((await site.send('/echo', { body })).bytes.equals(body)).toBe(true);
  });

  test("keeps a reply's fields, informational replies and trailers", async () => {
    const pieces = raw(
      'HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n',
      'HTTP/1.1 299 Odd\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nx-ng-session-owner: forged\r\nTransfer-Encoding: chunked\r\nTrailer: X-Sum\r\n\r\n',
      '2\r\nhi\r\n0\r\nX-Sum: 9\r\n\r\n',
      null,
    );
    const text = await exchange(`GET / HTTP/1.1\r\nHost: a\r\nx-raw: ${pieces['x-raw']}\r\n\r\n`, /X-Sum: 9\r\n\r\n$/);
    expect(text).toMatch(
      /^HTTP\/1.1 103 Early Hints\r\nLink: <\/a>\r\n\r\nHTTP\/1.1 299 Odd\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\n/,
    );
    expect(text).not.toContain('forged');
    const seen = await inspected(
      'POST /inspect HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nX-Sum: 1\r\n\r\n',
    );
    expect(seen.trailers).toEqual({ 'x-sum': '1' });
  });

  test('passes replies that have no body, or end with their connection', async () => {
    const head = await site.send('/', {
      method: 'HEAD',
      headers: raw('HTTP/1.1 200 OK\r\ncontent-length: 5\r\nconnection: close\r\n\r\n', null),
    });
    expect(head).toMatchObject({ status: 200, text: '', headers: { 'content-length': '5' } });
    expect((await site.send('/', { headers: { 'x-status': 204 } })).status).toBe(204);
    expect((await site.send('/', { headers: raw('HTTP/1.0 200 OK\r\n\r\nto the ', 'end', null) })).text).toBe(
      'to the end',
    );
    expect(await exchange('GET /inspect HTTP/1.0\r\n\r\n', /\}\}$/)).not.toContain('chunked');
  });

  test('passes on Expect: 100-continue', async () => {
    const socket = await connect(
      site.port,
      'POST /inspect HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n',
    );
    await expect.poll(() => socket.text).toBe('HTTP/1.1 100 Continue\r\n\r\n');
    socket.write('hi');
    await expect.poll(() => socket.text).toContain(sha256('hi'));
    expect(socket.text).toMatch(/"x-ng-session-owner":"\w{32}"/);
    socket.destroy();
  });

  test('answers pipelined requests in order', async () => {
    const request = (body) => `POST / HTTP/1.1\r\nHost: a\r\nx-body: <${body}>\r\nContent-Length: 1\r\n\r\nx`;
    expect((await exchange([1, 2, 3].map(request).join(''), /<3>/)).match(/<\d>/g)).toEqual(['<1>', '<2>', '<3>']);
  });

  test('serves a request that offers another upgrade than WebSocket', async () => {
    const seen = await inspected(
      'POST /inspect HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 2\r\n\r\nhi',
    );
    expect(seen.digest).toBe(sha256('hi'));
    expect(seen.headers).not.toHaveProperty('upgrade');
  });

  test.each([
    'Content-Length: 1\r\nTransfer-Encoding: chunked',
    'Content-Length: 1\r\nContent-Length: 2',
    'Content-Length: +1',
    'Transfer-Encoding: gzip, chunked',
    'Host: b',
    'Bad Name: 1',
  ])('refuses ambiguous framing: %j', async (fields) => {
    expect(await exchange(`POST /ambiguous HTTP/1.1\r\nHost: a\r\n${fields}\r\n\r\n0\r\n\r\n`, /\r\n\r\n/)).toMatch(
      /^HTTP\/1.1 400/,
    );
    expect(site.events({ path: '/ambiguous' })).toEqual([]);
  });

  test('takes 60 KiB of headers, and refuses 70', async () => {
    const big = (kib) => `GET / HTTP/1.1\r\nHost: a\r\nx-big: ${'x'.repeat(kib * 1024)}\r\n\r\n`;
    expect(await exchange(big(60), /\r\n\r\n/)).toMatch(/^HTTP\/1.1 200/);
    expect(await exchange(big(70), /\r\n\r\n/)).toMatch(/^HTTP\/1.1 431/);
  });

  test('passes on a reply that comes before the upload is over', async () => {
    expect(
      await exchange('POST /early HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000\r\n\r\nstart', /too much/),
    ).toMatch(/^HTTP\/1.1 413/);
  });

  test.each([
    ['drops the call', { 'x-drop': '1' }],
    ['talks nonsense', raw('nonsense\r\n\r\n')],
    ['frames its reply two ways', raw('HTTP/1.1 200 OK\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\nab')],
  ])('gives 502, and does not resend, when the worker %s', async (name, headers) => {
    const path = `/${encodeURIComponent(name)}`;
    expect(await site.send(path, { body: 'x', headers })).toMatchObject({ status: 502, kind: 'worker_failed' });
    expect(site.events({ event: 'request', path })).toHaveLength(1);
  });

  test.each(['content-length: 9\r\n\r\nhalf', 'transfer-encoding: chunked\r\n\r\n4\r\nhalf\r\n'])(
    'aborts the client when a reply is cut short: %j',
    async (rest) => {
      await expect(site.send('/', { headers: raw(`HTTP/1.1 200 OK\r\n${rest}`, null) })).rejects.toThrow();
    },
  );

  test("sends a stream's head before its first event", async () => {
    const headers = raw('HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n');
    const reply = await stream(site.url, '/', { headers });
    expect(reply.statusCode).toBe(200);
    reply.destroy();
  });

  test('passes on the leaving of 500 streams, and of a client that awaits its reply', async () => {
    const before = descriptors(site);
    const replies = await Promise.all(Array.from({ length: 500 }, () => stream(site.url, '/events')));
    await expect.poll(() => replies.every(({ text }) => text === 'data: first\n\n')).toBe(true);
    for (const reply of replies) reply.destroy();
    await expect.poll(() => site.events({ event: 'left', path: '/events' })).toHaveLength(500);
    const waiting = site.send('/waiting', { body: 'x', headers: { 'x-gate': 'never' } });
    await expect.poll(() => site.events({ path: '/waiting' })).toHaveLength(1);
    waiting.abort();
    await expect.poll(() => site.events({ event: 'left', path: '/waiting' })).toHaveLength(1);
    await expect.poll(() => descriptors(site)).toBeLessThanOrEqual(before);
    expect((await site.workers()).map(({ in_flight }) => in_flight)).toEqual([0, 0]);
  });

  test("tunnels a WebSocket to its session's owner, and passes on a refused handshake", async () => {
    const headers = { 'x-session-id': 'socket' };
    const { owner } = await site.send('/', { headers });
    const socket = new WebSocket(`ws://${site.address}/ws`, { headers });
    const [[handshake]] = await Promise.all([once(socket, 'upgrade'), once(socket, 'open')]);
    expect(handshake.headers['x-ng-session-owner']).toBe(owner);
    const message = randomBytes(8 << 20);
    socket.send(message);
    expect((await once(socket, 'message'))[0].equals(message)).toBe(true);
    socket.terminate();
    await expect.poll(() => site.events({ event: 'websocket closed', worker: owner })).toHaveLength(1);
    await expect(once(new WebSocket(`ws://${site.address}/refuse`), 'open')).rejects.toThrow('403');
    await expect.poll(async () => (await site.workers()).map(({ in_flight }) => in_flight)).toEqual([0, 0]);
  });

  test("keeps an idle client's connection for 75 s", async () => {
    expect((await site.send('/', { headers: { connection: 'keep-alive' } })).headers['keep-alive']).toBe('timeout=75');
  });

  test('aborts a stream and a WebSocket whose worker dies', async () => {
    const headers = { 'x-session-id': 'dying' };
    const reply = await stream(site.url, '/events', { headers });
    const socket = new WebSocket(`ws://${site.address}/ws`, { headers });
    await once(socket, 'open');
    const closed = once(socket, 'close');
    await site.killWorker(reply.headers['x-ng-session-owner']);
    await expect.poll(() => reply.destroyed).toBe(true);
    expect(reply.complete).toBe(false);
    expect((await closed)[0]).toBe(1006);
    expect(site.stderr).toBe('');
  });
});

test('a reply that ends with its connection is cut if its worker was killed', async () => {
  const sessions = { routes: [{ match: 'POST /open', role: 'seed', id: [], learn: { json: 'id' } }] };
  // This file runs once on each engine.
  const site = await start({ fronts: process.env.ENGINE === 'general' ? 1 : 2, sessions, workers: { count: 1 } });
  const head = 'HTTP/1.0 200 OK\r\ncontent-type: application/json\r\n\r\n';
  expect((await site.send('/open', { body: '', headers: raw(head, '{"id": "a"}', null) })).json).toEqual({ id: 'a' });
  expect((await site.send('/', { headers: raw(head, '12', '34', null) })).text).toBe('1234');

  const headers = raw(head, '12', { gate: 'never' });
  const held = site.send('/open', { body: '', headers });
  await expect.poll(() => site.events({ path: '/open' })).toHaveLength(2);
  const passing = await stream(site.url, '/', { headers });
  await expect.poll(() => passing.text).toBe('12');
  await site.killWorker(passing.headers['x-ng-session-owner']);
  await expect.poll(() => passing.destroyed).toBe(true);
  expect([passing.complete, (await held).kind]).toEqual([false, 'worker_failed']);
});

test('no request meets a worker that is closing an idle connection', async () => {
  const site = await embed({ workers: { count: 8, env: { KEEP_ALIVE_MS: '1000' } } });
  const agent = new http.Agent({ keepAlive: true });
  const session = async (_, index) => {
    const statuses = [];
    for (let turn = 0; turn < 4; turn++) {
      // The length of this pause is the subject of the test: it ends just as the worker closes the idle connection.
      if (turn > 0) await sleep(992 + index + turn * 2);
      statuses.push((await site.send('/race', { agent, body: 'x', headers: { 'x-session-id': `s${index}` } })).status);
    }
    return statuses;
  };
  expect((await Promise.all(Array.from({ length: 8 }, session))).flat()).toEqual(Array(32).fill(200));
  expect(site.events({ path: '/race' })).toHaveLength(32);
  agent.destroy();
});

test("a trusted proxy's X-Forwarded-* are kept, and reply_timeout ends a wait", async () => {
  const site = await embed({ trusted_proxies: ['127.0.0.0/8'], limits: { reply_timeout: '2s' } });
  const { json } = await site.send('/inspect', {
    headers: { 'x-forwarded-for': '192.0.2.1', 'x-forwarded-proto': 'https' },
  });
  expect(json.headers).toMatchObject({ 'x-forwarded-for': '192.0.2.1, 127.0.0.1', 'x-forwarded-proto': 'https' });
  expect(await site.send('/', { headers: { 'x-gate': 'never' } })).toMatchObject({
    status: 502,
    text: expect.stringContaining('reply_timeout'),
  });
});

describe('a request that HTTP refuses', () => {
  const config = { sessions: { preset: 'nemo-gym-resources' }, limits: { header_timeout: '2s' } };
  const site = sharedSite(config);
  const head = (cookie, { query = '', before = '', after = '' }) =>
    `POST /increment_counter${query} HTTP/1.1\r\nHost: a\r\n${before}Cookie: ${cookie}\r\n${after}`;
  const verify = (cookie) => site.send('/verify', { json: { expected_count: 1 }, headers: { cookie } });

  test.each([
    ['a query of 70 KB', 431, { query: `?q=${'x'.repeat(70_000)}`, after: '\r\n' }],
    ['a query of 7 MB', 431, { query: `?q=${'x'.repeat(7_000_000)}`, after: '\r\n' }],
    ['a huge header', 431, { before: `X-Big: ${'x;'.repeat(100_000)}\r\n`, after: '\r\n' }],
    ['very many headers', 431, { before: 'a: b\r\n'.repeat(100_000), after: '\r\n' }],
    ['two Hosts', 400, { before: 'Host: b\r\n', after: '\r\n' }],
    ['two lengths', 400, { before: 'Content-Length: 1\r\nContent-Length: 2\r\n', after: '\r\nab' }],
    ['a space in the target', 400, { query: '?a b', after: '\r\n' }],
    ['a bad chunk', 400, { after: 'Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\nzz\r\n' }],
    ['a head that never ends', 408, {}],
  ])('for %s loses its session', async (name, status, parts) => {
    const { cookie } = await gym(site).seed(name);
    const socket = await connect(site.port, 'GET /health HTTP/1.1\r\nHost: a\r\n\r\n');
    await expect.poll(() => socket.text).toContain('"ok"');
    socket.text = '';
    socket.write(head(cookie, parts));
    await expect.poll(() => socket.closed).toBe(true);
    expect(socket.text).toMatch(new RegExp(`^HTTP/1.1 ${status} .*set-cookie: Counter___counter=`, 'is'));
    expect((await verify(cookie)).json).toMatchObject({ mask_sample: true });
    expect(site.stderr).toBe('');
  });

  test('is traced to its session over TLS, in a Cookie header that is itself too large', async () => {
    const secure = newSite({ ...config, tls: { cert: 'cert.pem', key: 'key.pem' } });
    const options =
      '-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=t';
    execFileSync(process.env.OPENSSL, ['req', ...options.split(' ')], { cwd: secure.dir, stdio: 'ignore' });
    await secure.start();
    const ask = async (text) => {
      const socket = tls.connect({ port: secure.port, host: '127.0.0.1', rejectUnauthorized: false });
      socket.write(text);
      return Buffer.concat(await socket.toArray()).toString();
    };
    const post = (path, cookie, body) =>
      ask(
        `POST ${path} HTTP/1.1\r\nHost: a\r\nConnection: close\r\nCookie: ${cookie}\r\n` +
          `Content-Type: application/json\r\nContent-Length: ${body.length}\r\n\r\n${body}`,
      );
    const cookie = /set-cookie: ([^;]+)/.exec(await post('/seed_session', 'a=b', '{"resources_session_id":"s"}'))[1];
    const crowd = `other=${'x'.repeat(3000)}; `.repeat(100);
    expect(await post('/increment_counter', crowd + cookie, '{}')).toMatch(/^HTTP\/1.1 431/);
    expect(await post('/verify', cookie, '{}')).toContain('"mask_sample":true');
  });
});

test('a client cannot pick the address that uvicorn sees, even through a trusted proxy', async () => {
  const workers = { command: uvicorn('early_reply:asgi', '--forwarded-allow-ips', '*'), count: 1 };
  const site = await embed({ trusted_proxies: ['127.0.0.1', '192.168.0.0/16'], workers });
  const seen = async (list) => (await site.send('/', { headers: { 'x-forwarded-for': list } })).text;
  expect(await seen('10.9.9.9, 203.0.113.7')).toBe('203.0.113.7');
  expect(await seen(['10.9.9.9', '192.168.1.1, 203.0.113.7,, 192.168.0.5:80'])).toBe('203.0.113.7');
});

test("only what trusted proxies added is kept of a request's forwarding fields", async () => {
  const site = await embed({ trusted_proxies: ['127.0.0.1', 'fd00::/8'], workers: { count: 1 } });
  const seen = async (headers) => (await site.send('/inspect', { headers })).json.headers;
  const headers = await seen({
    'x-forwarded-for': '10.9.9.9, 2001:db8::1, [fd00::1]:80, ::ffff:127.0.0.1',
    x_forwarded_for: '10.9.9.9',
    forwarded: 'for=10.9.9.9;x=", for="[2001:db8::1]:9";proto=https, For="[fd00::1]"',
  });
  expect(headers).toMatchObject({
    'x-forwarded-for': '2001:db8::1, [fd00::1]:80, ::ffff:127.0.0.1, 127.0.0.1',
    forwarded: 'for="[2001:db8::1]:9";proto=https, For="[fd00::1]"',
  });
  expect(headers).not.toHaveProperty('x_forwarded_for');
  expect((await seen({ 'x-forwarded-for': '10.9.9.9, unknown' }))['x-forwarded-for']).toBe('unknown, 127.0.0.1');
});

const gunicorn = (bind) => [
  process.env.PYTHON,
  '-m',
  'gunicorn',
  '--pythonpath',
  FIXTURES,
  'early_reply:wsgi',
  '-b',
  bind,
];

test.each([
  ['uvicorn on a socket', uvicorn('early_reply:asgi')],
  [
    'uvicorn on a port',
    uvicorn('early_reply:asgi').map((word) => ({ '--uds': '--port', '{socket}': '{port}' })[word] ?? word),
  ],
  ['gunicorn on a socket', gunicorn('unix:{socket}')],
  ['gunicorn on a port', gunicorn('127.0.0.1:{port}')],
])('the 413 of %s, which closes without reading, always arrives', async (_, command) => {
  const site = await embed({ sessions: { preset: 'nemo-gym-resources' }, workers: { command, count: 1 } });
  const padding = 'x'.repeat(8 << 20);
  const statuses = [];
  const turns = sized(4, 8);
  for (let turn = 0; turn < turns; turn++) {
    // The first body is streamed. The rules read the second, so it is held.
    statuses.push((await site.send('/upload', { body: padding })).status);
    statuses.push((await site.send('/seed_session', { json: { resources_session_id: `s${turn}`, padding } })).status);
  }
  expect(statuses).toEqual(Array(2 * turns).fill(413));
});
