// What the mcp preset does with single requests, as the 2026 revision and reconnecting clients send them.
import { expect, test } from 'vitest';
import { stream } from '../../support/client.js';
import { embed, start } from '../../support/sites.js';

const HEAD = 'HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n';
const embedMcp = (count = 3) => embed({ workers: { count }, sessions: { preset: 'mcp' } });
const call = (site, method, params, result = {}) =>
  site.send('/mcp', {
    json: { jsonrpc: '2.0', id: 1, method, params },
    headers: { 'mcp-method': method, 'x-body': JSON.stringify({ jsonrpc: '2.0', id: 1, result }) },
  });

test.each([
  ['with a protocol version', { accept: 'text/event-stream', 'mcp-protocol-version': '2025-06-18' }],
  ['with no word of streams', {}],
])('a stream that is asked for %s is a session once it announces an endpoint, however late', async (_, headers) => {
  const site = await embedMcp();
  const pieces = [HEAD, { gate: 'announce' }, 'event: endpoint\ndata: /messages?sessionId=abc\n\n'];
  const events = await stream(site.url, '/sse', { headers: { ...headers, 'x-raw': JSON.stringify(pieces) } });
  site.openGate('announce');
  await expect.poll(() => events.text).toContain('sessionId=abc');
  for (let turn = 0; turn < 3; turn++)
    expect((await site.send('/messages?sessionId=abc', { json: {} })).owner).toBe(events.headers['x-ng-session-owner']);
  expect(site.owner('abc').state).toBe('open');
  events.destroy();
  await expect.poll(() => site.owner('abc')).toBeUndefined();
});

test('streams that belong to no session hold no seat, and neither a restart nor a stop waits for them', async () => {
  const site = await start({ workers: { count: 1, max_sessions: 1 }, sessions: { preset: 'mcp' } });
  const headers = { accept: 'text/event-stream', 'content-type': 'application/json', 'x-raw': JSON.stringify([HEAD]) };
  const listen = { method: 'POST', headers, body: JSON.stringify({ method: 'subscriptions/listen' }) };
  const open = () =>
    Promise.all([{ headers }, { headers }, listen].map((options) => stream(site.url, '/mcp', options)));
  const streams = await open();
  expect((await site.cli('restart')).code).toBe(0);
  await expect.poll(() => streams.map(({ destroyed }) => destroyed)).toEqual([true, true, true]);
  await open();
  expect((await site.cli('stop', '--keep-workers')).code).toBe(0);
});

test('request state and task IDs go back to the worker that gave them out, or are refused once it is dead', async () => {
  const site = await embedMcp();
  const requestState = 's'.repeat(6000);
  const asking = await call(site, 'tools/call', { name: 'ask' }, { requestState });
  const task = await call(site, 'tools/call', { name: 'slow' }, { taskId: 't1' });
  for (let turn = 0; turn < 3; turn++) {
    expect((await call(site, 'tools/call', { name: 'ask', requestState })).owner).toBe(asking.owner);
    expect((await call(site, 'tasks/get', { taskId: 't1' }, { taskId: 't1' })).owner).toBe(task.owner);
  }
  await site.killWorker(task.owner);
  expect(await call(site, 'tasks/get', { taskId: 't1' })).toMatchObject({
    kind: 'session_lost',
    json: { id: 1, error: { code: -32602 } },
  });
});

test('request state that every worker understands is never refused', async () => {
  const site = await embedMcp();
  const round = async () => [
    await call(site, 'tools/call', {}, { requestState: 'step-1' }),
    await call(site, 'tools/call', { requestState: 'step-1' }),
  ];
  const replies = [await call(site, 'tools/call', { requestState: 'from before the gateway' })];
  for (let turn = 0; turn < 3; turn++) replies.push(...(await round()));
  await site.killWorker(replies.at(-1).owner);
  replies.push(...(await round()));
  expect(replies.map(({ status }) => status)).toEqual(Array(9).fill(200));
});

test('a stream that only listens does not steer calls away from its worker', async () => {
  const site = await embedMcp(2);
  const headers = { 'content-type': 'application/json', 'x-raw': JSON.stringify([HEAD]) };
  await stream(site.url, '/mcp', { method: 'POST', headers, body: JSON.stringify({ method: 'subscriptions/listen' }) });
  const owners = new Set();
  for (let turn = 0; turn < 4; turn++) owners.add((await call(site, 'tools/list', {}, {})).owner);
  expect(owners.size).toBe(2);
});
