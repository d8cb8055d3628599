// MCP servers that speak only stdio, behind `workers.stdio`.
import { once } from 'node:events';
import fs from 'node:fs';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { ListRootsRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { BRIDGE_PROGRAM, ORDER_VARIABLE } from '../../dist/stdio/launch.js';
import { send, stream } from '../support/client.js';
import { FIXTURES, isAlive, Site } from '../support/site.js';
import { embed, newSite } from '../support/sites.js';

const SERVER = [process.execPath, `${FIXTURES}/stdio-server.js`];
const stdio = (workers = {}) => ({ command: SERVER, count: undefined, stdio: true, warm: 0, ...workers });
const messagesIn = (text) => [...text.matchAll(/^data: (.*)\n/gm)].map(([, data]) => JSON.parse(data));
const rpc = (method, params, id = 1) => ({ jsonrpc: '2.0', id, method, params });

function initialize(site, headers = {}) {
  const params = { protocolVersion: '2025-06-18', capabilities: {}, clientInfo: { name: 'test', version: '1' } };
  return site.send('/mcp', { headers, json: rpc('initialize', params) });
}

async function open(site) {
  const headers = { 'mcp-session-id': (await initialize(site)).headers['mcp-session-id'] };
  const post = (json) => site.send('/mcp', { headers, json });
  const call = async (name, args = {}) => {
    const { result, error } = messagesIn((await post(rpc('tools/call', { name, arguments: args }))).text).at(-1);
    return error?.message ?? JSON.parse(result.content[0].text);
  };
  return { headers, post, call, close: () => site.send('/mcp', { method: 'DELETE', headers }) };
}

describe('one gateway', () => {
  const site = new Site();
  beforeAll(() => {
    const env = { FILE: '{dir}/file' };
    site.configure({ workers: { warm: 1, env, allowed_origins: ['https://App.example.com:443/'] } });
    site.env.SECRET = 'of the gateway';
    return site.start(['--stdio', '--listen', '0', '--', ...SERVER]);
  });
  afterAll(() => site.dispose());

  test('only a warm worker has a server, which gets a small environment and ends with its session', async () => {
    await expect.poll(() => site.logged(/^started as/)).toHaveLength(2);
    const [trial, warm] = site.logged(/^started as/);
    expect(isAlive(Number(trial.msg.split(' ')[2]))).toBe(false);
    const session = await open(site);
    const { pid, env, cwd } = await session.call('about');
    expect([warm.msg, cwd]).toEqual([`started as ${pid}`, site.dir]);
    const own = Object.keys(env).filter((name) => !/^(HOME|LOGNAME|PATH|SHELL|TERM|USER)$/.test(name));
    expect([own.sort(), env.FILE, env.PATH]).toEqual([['FILE', 'TMPDIR'], `${env.TMPDIR}/file`, process.env.PATH]);
    const daemon = await session.call('daemon');
    expect((await session.close()).status).toBe(200);
    await expect.poll(() => [isAlive(pid), isAlive(daemon), fs.existsSync(env.TMPDIR)]).toEqual([false, false, false]);
    expect(await site.status()).toMatchObject({ recent_exits: [], recent_losses: [] });
  });

  test("the SDK's client gets progress, answers a question, and cancels a call", async () => {
    const client = new Client({ name: 'test', version: '1' }, { capabilities: { roots: {} } });
    client.setRequestHandler(ListRootsRequestSchema, () => ({ roots: [{ uri: 'file:///a' }] }));
    await client.connect(new StreamableHTTPClientTransport(new URL(`${site.url}/mcp`)));
    const progress = [];
    const asked = await client.callTool({ name: 'ask' }, undefined, { onprogress: (each) => progress.push(each) });
    expect([asked.content[0].text, progress]).toEqual(['{"roots":[{"uri":"file:///a"}]}', [{ progress: 1 }]]);
    await expect(client.callTool({ name: 'hang' }, undefined, { timeout: 1 })).rejects.toThrow('timed out');
    await expect
      .poll(async () => (await client.callTool({ name: 'about' })).content[0].text)
      .toMatch('"cancelled":[2]');
    await client.close();
  });

  test("messages pass unchanged, wait for a stream, and a cancelled call's stream ends", async () => {
    const { headers, post } = await open(site);
    const json = { ...headers, 'content-type': 'application/json' };
    const body =
      '[{"jsonrpc":"2.0",\r\n"id":1,"method":"echo","params":[12345678901234567891]},\n{"jsonrpc":"2.0","id":2,"method":"echo"}]';
    const batch = await site.send('/mcp', { headers: json, body });
    expect(batch.text).toContain('[12345678901234567891]');
    expect(messagesIn(batch.text).map(({ id }) => id)).toEqual([1, 2]);

    const hanging = await stream(site.url, '/mcp', {
      method: 'POST',
      headers: json,
      body: JSON.stringify(rpc('tools/call', { name: 'hang' })),
    });
    expect((await post(rpc('echo'))).json.error.message).toMatch('still running');
    await post({ jsonrpc: '2.0', method: 'notifications/cancelled', params: { requestId: 1 } });
    await expect.poll(() => hanging.complete).toBe(true);

    // This is more than the bridge holds.
    expect((await post({ jsonrpc: '2.0', method: 'notifications/chatter', params: { count: 2000 } })).status).toBe(202);
    await expect.poll(() => site.logged(/has chattered/)).toHaveLength(1);
    const events = await stream(site.url, '/mcp', { headers });
    const numbers = () => messagesIn(events.text).map(({ params }) => Number.parseInt(params.data, 10));
    await expect.poll(numbers).toEqual([...Array(2000).keys()]);
    events.destroy();
  });

  test.each([
    ['exit', 'exited with code 3'],
    ['flood', 'wrote a line longer than limits.body'],
    ['garble', 'wrote a reply that cannot be read. It wrote text that is no MCP message to stdout: "50% done{'],
  ])('a server that does %s loses its session, and the error says so', async (tool, error) => {
    const session = await open(site);
    const { pid } = await session.call('about');
    expect(await session.call(tool)).toMatch(error);
    const { status, kind, json } = await session.post(rpc('echo'));
    // The gateway answers once the bridge has followed its server.
    expect([status, json.error.message]).toEqual([404, expect.stringContaining(kind ? 'exited' : error)]);
    await expect.poll(() => isAlive(pid)).toBe(false);
  });

  test('a foreign Origin gets 403 on every route, and a request that starts no session takes no worker', async () => {
    const session = await open(site);
    const taken = async () => (await site.workers()).filter(({ use }) => use === 'taken').map(({ id }) => id);
    const before = await taken();
    for (const origin of ['http://evil.example', 'http://localhost.evil.example', 'null']) {
      const headers = { origin, host: origin.replace('http://', '') };
      const replies = await Promise.all([
        initialize(site, headers),
        site.send('/healthz', { headers }),
        site.send('/mcp', { headers: { ...headers, 'mcp-session-id': 'unknown' } }),
        site.send('/mcp', { method: 'DELETE', headers: { ...headers, ...session.headers } }),
      ]);
      expect(replies.map(({ status, kind }) => `${status} ${kind}`)).toEqual(Array(4).fill('403 forbidden_origin'));
    }
    for (const origin of ['https://app.example.com', 'http://localhost:3000', 'http://[::1]']) {
      const { status, headers } = await site.send('/mcp', {
        headers: { origin, ...session.headers },
        json: rpc('echo'),
      });
      expect([status, headers['access-control-allow-origin']]).toEqual([200, origin]);
    }
    const modern = await site.send('/mcp', {
      headers: { 'mcp-protocol-version': '2026-07-28' },
      json: rpc('tools/call', {}, 9),
    });
    expect(modern.json).toMatchObject({ id: 9, error: { code: -32022, data: { requested: '2026-07-28' } } });
    const old = await site.send('/sse', { headers: { accept: 'text/event-stream' } });
    const { id: shared } = (await site.workers()).find(({ use }) => use === 'shared');
    expect([modern.owner, old.owner, old.status]).toEqual([shared, shared, 404]);
    expect(before).toEqual(expect.arrayContaining(await taken()));
  });
});

test('a server that cannot start stops the gateway from starting', async () => {
  const starting = embed({ workers: stdio({ command: [...SERVER, 'exit'] }) });
  await expect(starting).rejects.toThrow(/exited with code 7 before it had answered initialize.*under workers.env/);
  const site = newSite({ workers: stdio({ command: ['./server'] }) });
  fs.writeFileSync(`${site.dir}/server`, '');
  await expect(site.embed()).rejects.toThrow('server is not a program that this user may run');
});

test('initialize says that a server has exited at once, though its first run went well', async () => {
  const site = newSite({ workers: stdio({ command: ['./server', ...SERVER], warm: 1 }) });
  fs.writeFileSync(`${site.dir}/server`, '#!/bin/sh\n[ -e tried ] && exit 7\n: >tried\nexec "$@"\n', { mode: 0o755 });
  await site.embed();
  const { status, json } = await initialize(site);
  expect([status, json.id, json.error.message]).toEqual([502, 1, expect.stringMatching('exited with code 7')]);
  await expect.poll(async () => (await site.workers()).map(({ use }) => use).sort()).toEqual(['shared', 'unused']);
});

test('a restart tries the new server out, and the old one goes on serving if it cannot start', async () => {
  const site = newSite({ workers: stdio({ command: ['./server', ...SERVER] }) });
  fs.writeFileSync(`${site.dir}/server`, '#!/bin/sh\n[ -e broken ] && exit 7\nexec "$@"\n', { mode: 0o755 });
  const { call } = await open(await site.embed());
  await call('note', { note: 'a' });
  fs.writeFileSync(`${site.dir}/broken`, '');
  await expect(site.command({ command: 'restart', workers: [] })).rejects.toThrow(
    /exited with code 7 before it had answered/,
  );
  expect(await call('note', { note: 'b' })).toBe('ab');
  fs.rmSync(`${site.dir}/broken`);
  expect(await site.command({ command: 'restart', workers: [] })).toContain('1 open session will finish on the old');
});

test('initialize says that a server has not answered, and what it has printed', async () => {
  const site = newSite();
  const socketPath = `${site.dir}/bridge.sock`;
  const server = { program: 'sh', args: ['-c', 'echo Password:; exec sleep 600'], env: { PATH: process.env.PATH } };
  const order = { socket: socketPath, server, messageBytes: 1024, initializeTimeoutMs: 10, stopTimeoutMs: 0 };
  const env = { [ORDER_VARIABLE]: JSON.stringify(order) };
  const bridge = site.spawn([process.execPath, BRIDGE_PROGRAM], { env, stdio: ['ignore', 'ignore', 'pipe'] });
  await once(bridge.stderr, 'data');
  const post = (json) => send('http://bridge', '/mcp', { socketPath, json });
  expect((await post(rpc('initialize', { padding: 'x'.repeat(1024) }))).status).toBe(413);
  expect((await post(rpc('initialize'))).json.error.message).toMatch(/did not answer initialize within.*"Password:"/);
});

test('with recovery, a session and its files survive the death of its server or its bridge, even in a call', async () => {
  const site = await embed({ workers: stdio(), sessions: { recover: 'replay' } });
  const { call } = await open(site);
  await call('note', { note: 'a' });
  for (const signal of ['SIGKILL', 'SIGTERM'])
    expect(await call('die once', { signal, marker: `${site.dir}/${signal}` })).toBe('survived');
  expect(await call('note', { note: 'b' })).toBe('ab');
});

test('npx runs alone until it has downloaded the server, and a failed download stops the start', async () => {
  const site = newSite({ workers: stdio({ command: ['./npx', ...SERVER], warm: 2 }) });
  const npx = `[ -e online ] || { echo no such package >&2; exit 1; }
[ -e downloaded ] || { echo >>downloads; "$1" -e 0; : >downloaded; }
exec "$@"`;
  fs.writeFileSync(`${site.dir}/npx`, `#!/bin/sh\n${npx}\n`, { mode: 0o755 });
  await expect(site.embed()).rejects.toThrow('no such package');
  fs.writeFileSync(`${site.dir}/online`, '');
  await site.embed();
  const running = () => site.logged(/^started as/).map(({ msg }) => isAlive(Number(msg.split(' ')[2])));
  await expect.poll(() => running().sort()).toEqual([false, true, true]);
  expect(fs.readFileSync(`${site.dir}/downloads`, 'utf8')).toBe('\n');
});
