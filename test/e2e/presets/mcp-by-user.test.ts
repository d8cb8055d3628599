// The mcp-by-user preset: with the SDK's client and server, and with single requests where no server matters.
import { join } from 'node:path';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { SSEClientTransport } from '@modelcontextprotocol/sdk/client/sse.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { expect, onTestFinished, test } from 'vitest';
import { embedFleet, on } from '../../support/fleets.js';
import { FIXTURES } from '../../support/site.js';
import { embed, start } from '../../support/sites.js';

const preset = 'mcp-by-user';
const command = [process.execPath, join(FIXTURES, 'mcp-by-user-server.js'), '{socket}'];

async function open(site, user, path = '/mcp') {
  const Transport = path === '/sse' ? SSEClientTransport : StreamableHTTPClientTransport;
  const transport = new Transport(new URL(site.url + path), { requestInit: { headers: { 'x-user-id': user } } });
  const client = new Client({ name: 'test', version: '1' });
  onTestFinished(() => client.close());
  await client.connect(transport);
  return { client, transport, count: async () => Number((await client.callTool({ name: 'count' })).content[0].text) };
}

async function countInNewSession(site, user, path?) {
  const { client, transport, count } = await open(site, user, path);
  const result = await count();
  await transport.terminateSession?.();
  await client.close();
  return result;
}

/** The fixture worker gives out the MCP session that it is told to. */
const initialize = (site, user, id, headers = {}) =>
  site.send('/mcp', {
    json: { id: 0, method: 'initialize' },
    headers: { 'x-user-id': user, 'x-reply-headers': JSON.stringify({ 'mcp-session-id': id }), ...headers },
  });
const call = (site, user, id?, method = 'POST') =>
  site.send('/mcp', {
    method,
    json: method === 'POST' ? { id: 1, method: 'tools/call' } : undefined,
    headers: { 'x-user-id': user, ...(id && { 'mcp-session-id': id }) },
  });

test('with two fronts, a user who opens a session for each call keeps one count, also through a rebuild', async () => {
  const sessions = { preset, recover: 'replay', normalize: 'lowercase' };
  const site = await start({ fronts: 2, workers: { command, count: 2 }, sessions });
  const lasting = await open(site, 'ann');
  // Every session numbers its calls from the start, so this must cancel no call of another.
  await lasting.client.notification({ method: 'notifications/cancelled', params: { requestId: 0 } });
  for (const count of [1, 2, 3])
    for (const user of ['ann', 'bob']) expect(await countInNewSession(site, user)).toBe(count);
  await site.killWorker(site.owner('ann').owner);
  expect([await countInNewSession(site, 'ann'), await lasting.count()]).toEqual([4, 5]);
  expect(site.owner('ann').recovered.ids.map(([id]) => id)).toEqual([lasting.transport.sessionId]);
});

test('each user has one process, over either transport, and hears once of its death', async () => {
  const site = await embed({
    workers: { command, count: undefined, per_session: true, warm: 0 },
    sessions: { preset },
  });
  for (const [index, path] of ['/mcp', '/sse', '/mcp'].entries())
    for (const user of ['ann', 'bob']) expect(await countInNewSession(site, user, path)).toBe(index + 1);
  expect(site.owner('ann').owner).not.toBe(site.owner('bob').owner);
  await site.killWorker(site.owner('ann').owner);
  await expect(open(site, 'ann')).rejects.toThrow(/the worker that held it exited. Try again to start anew/);
  expect([await countInNewSession(site, 'ann'), await countInNewSession(site, 'bob')]).toEqual([1, 4]);
});

test("an MCP session is its user's alone, wherever the user is named, and outlasts the gateway", async () => {
  const site = await start({ workers: { count: 1 }, sessions: { preset, id: { header: 'x-user-id', hash: true } } });
  for (const [user, id] of [
    ['ann', 'a1'],
    ['ann', 'a2'],
    ['bob', 'b1'],
  ])
    await initialize(site, user, id);
  expect((await call(site, 'ann', 'a1', 'DELETE')).status).toBe(200);
  await site.killAtRest();
  await site.start();
  const refused = [
    await call(site, 'bob', 'a2'),
    await call(site, 'bob', 'a2', 'DELETE'),
    await call(site, 'new', 'a2', 'GET'),
    await call(site, 'ann', 'a1'),
    await site.send('/messages?sessionId=a2', { json: {}, headers: { 'x-user-id': 'bob', 'mcp-session-id': 'b1' } }),
  ];
  expect(refused.map(({ status, kind }) => [status, kind])).toEqual(Array(5).fill([404, 'session_lost']));
  expect([(await call(site, 'ann', 'a2')).status, (await call(site, 'bob', 'b1')).status]).toEqual([200, 200]);
  expect(site.ownerFiles()).toHaveLength(2);
  expect(await site.send('/mcp', { json: { id: 7, method: 'tools/list' } })).toMatchObject({
    status: 400,
    json: { id: 7, error: { message: expect.stringContaining('header x-user-id') } },
  });
});

test('after an expiry every request is refused, until an initialize has been', async () => {
  const site = await embed({ workers: { count: 1 }, sessions: { preset, idle_timeout: '500ms' } });
  await initialize(site, 'ann', 'old');
  await expect.poll(() => site.owner('ann').state).toBe('expired');
  const replies = [
    await call(site, 'ann', 'old', 'GET'),
    await call(site, 'ann', undefined, 'GET'),
    await call(site, 'ann', 'old', 'DELETE'),
    await call(site, 'ann'),
    await initialize(site, 'ann', 'refused'),
    await call(site, 'ann', 'old'),
    await initialize(site, 'ann', 'new'),
    await call(site, 'ann', 'old'),
  ];
  expect(replies.map(({ status }) => status)).toEqual([404, 404, 404, 404, 404, 404, 200, 404]);
});

test('all of several initializes that are sent side by side hear of a loss, and the next starts anew', async () => {
  const site = await embed({ workers: { count: 1 }, sessions: { preset } });
  await site.killWorker((await initialize(site, 'ann', 'old')).owner);
  const replies = await Promise.all(['a', 'b', 'c', 'd'].map((id) => initialize(site, 'ann', id)));
  expect(replies.map(({ status }) => status)).toEqual([404, 404, 404, 404]);
  expect((await initialize(site, 'ann', 'new')).status).toBe(200);
});

test.each([
  ['GET', { method: 'GET' }],
  ['subscriptions/listen', { json: { id: 1, method: 'subscriptions/listen' } }],
])('with a server that has no sessions, a user who leaves a %s at once can still be rebuilt', async (_, request) => {
  const site = await embed({ sessions: { preset, recover: 'replay' } });
  const headers = { 'x-user-id': 'ann', 'x-body': '{}' };
  const list = () => site.send('/mcp', { json: { id: 1, method: 'tools/list' }, headers });
  const { owner } = await list();
  const listening = site.send('/mcp', {
    ...request,
    headers: { ...headers, accept: 'text/event-stream', 'x-gate': 'never' },
  });
  await expect.poll(() => site.events({ event: 'request' })).toHaveLength(2);
  listening.abort();
  await expect.poll(() => site.events({ event: 'left' })).toHaveLength(1);
  await site.killWorker(owner);
  expect((await list()).status).toBe(200);
});

test('in a fleet any host serves a user, who starts anew after the loss of a worker or of a host', async () => {
  const { hosts } = await embedFleet(2, { workers: { count: 1 }, sessions: { preset } });
  const [here, there] = hosts;
  for (const user of ['ann', 'bob']) await initialize(here, user, `${user}-1`, await on(there));
  expect((await call(here, 'ann', 'ann-1')).owner).toBe(there.owner('ann').owner);
  expect((await call(here, 'bob', 'ann-1')).status).toBe(404);
  expect(there.ownerFiles()).toHaveLength(2);
  const statuses = async (user) => [
    (await call(here, user)).status,
    (await initialize(here, user, 'refused')).status,
    (await initialize(here, user, `${user}-2`)).status,
    (await call(here, user, `${user}-2`)).status,
  ];
  await there.killWorker(there.owner('ann').owner);
  expect(await statuses('ann')).toEqual([404, 404, 200, 200]);
  await there.command({ command: 'stop', keepWorkers: false, timeoutMs: 0 });
  await expect.poll(async () => (await call(here, 'bob')).text).toContain('its host left the fleet');
  expect(await statuses('bob')).toEqual([404, 404, 200, 200]);
});
