import { randomUUID } from 'node:crypto';
import { expect, test } from 'vitest';
import { runCommand } from '../support/commands.js';
import { embed } from '../support/sites.js';

/** `call` has the worker give this reply. */
async function watched(sessions = {}) {
  const site = await embed({ sessions });
  const call = (path, json, reply = {}) => {
    const body = JSON.stringify(reply);
    const text = `HTTP/1.1 200 OK\r\ncontent-length: ${body.length}\r\nconnection: close\r\n\r\n${body}`;
    // The fixture's header is encoded, or the ID would seem to come from the client.
    const script = JSON.stringify([text]).replaceAll('-', '\\u002d');
    return site.send(path, { json, headers: { 'x-raw': script } });
  };
  const suggest = async () => {
    const { code, json } = await runCommand(site, 'suggest', '--json');
    process.exitCode = undefined;
    return { code, ...json() };
  };
  return { site, call, suggest };
}

/** An agent's task, as in A2A, where every call is a POST to one path. */
async function startTask(call, path = '/') {
  const task = { id: randomUUID(), contextId: randomUUID() };
  return { ...task, owner: (await call(path, { params: {} }, { result: { task } })).owner };
}

test('several IDs on one path are routed, and a second suggestion adds to the first', async () => {
  const first = await watched();
  await first.call('/', { params: { id: (await startTask(first.call)).id } });
  const again = await watched((await first.suggest()).sessions);
  const { id, contextId } = await startTask(again.call);
  await again.call('/', { params: { message: { contextId } } });
  await again.call('/', { params: { message: { taskId: id } } });
  const { code, sessions, unrouted } = await again.suggest();
  expect([code, unrouted]).toEqual([0, []]);
  expect(sessions.routes).toEqual([
    { match: 'POST /', learn: [{ json: 'result.task.id' }, { json: 'result.task.contextId' }] },
  ]);
  const { call, suggest } = await watched(sessions);
  const task = await startTask(call);
  for (const params of [{ id: task.id }, { message: { taskId: task.id } }, { message: { contextId: task.contextId } }])
    for (let turn = 0; turn < 2; turn++)
      expect(await call('/', { params })).toMatchObject({ status: 200, owner: task.owner });
  expect((await suggest()).sessions).toEqual(sessions);
});

test('an ID that the rules read but do not learn gets a rule, and a real loss gets none', async () => {
  const routes = [{ match: 'POST /', learn: { json: 'result.task.id' } }];
  const { site, call, suggest } = await watched({ id: { json: 'params.id' }, routes });
  const lost = await startTask(call);
  await site.killWorker(lost.owner);
  for (const { id } of [lost, await startTask(call, '/stream')])
    expect((await call('/', { params: { id } })).kind).toBe('session_lost');
  expect((await site.status()).warnings).toEqual([expect.stringMatching(/^POST \/stream .* No rule learns it/)]);
  const { code, sessions } = await suggest();
  expect([code, sessions.id]).toEqual([0, [{ json: 'params.id' }]]);
  expect(sessions.routes).toEqual([...routes, { match: 'POST /stream', learn: [routes[0].learn] }]);
});

test.each([
  ['a wider route', [{ match: '/**', safe: true }], [{ match: 'POST /', safe: true }, { match: '/**' }]],
  ['a list of matches', [{ match: ['POST /', 'PUT /a'] }], [{ match: 'POST /' }, { match: ['PUT /a'] }]],
  ['two routes with one match', [{ match: 'POST /' }, { match: 'POST /' }], [{ match: 'POST /' }]],
  ['a seed that serves sessions too', [{ match: 'POST /', role: 'seed', id: [] }], [{ match: 'POST /' }]],
  [
    'a route with its own id',
    [{ match: 'POST /', id: { query: 'q' } }],
    [{ id: [{ query: 'q' }, { json: 'params.id' }] }],
  ],
])('what is suggested is not hidden by %s', async (_, routes, expected) => {
  const { call, suggest } = await watched({ routes });
  await call('/', { params: { id: (await startTask(call)).id } });
  expect(await suggest()).toMatchObject({ code: 0, unrouted: [], sessions: { routes: expected } });
});

test('suggest fails, and says why, if its rules would not route what it saw', async () => {
  const { call, suggest } = await watched({ routes: [{ match: 'POST /', when: { json: { kind: 'get' } }, id: [] }] });
  await call('/', { kind: 'get', params: { id: (await startTask(call)).id } });
  expect(await suggest()).toMatchObject({
    code: 1,
    unrouted: [expect.stringMatching(/params.id of POST \/, but the route POST \/ reads no ID/)],
  });
});

test('suggest says what its rules would break, and which IDs no reply gave out', async () => {
  const { call, suggest } = await watched({ preset: 'mcp' });
  await call('/mcp', { method: 'tools/call' }, { result: { taskId: randomUUID() } });
  await call('/mcp', { params: { id: (await startTask(call, '/mcp')).id } });
  await call('/mcp', { params: { id: 'chosen' } });
  const { unrouted, notes } = await suggest();
  expect(unrouted).toEqual([expect.stringMatching(/^POST \/mcp works now, but .* no longer learn/)]);
  expect(notes).toContainEqual(expect.stringMatching(/params.id that no sampled reply gave out.*first_sight/));
});
