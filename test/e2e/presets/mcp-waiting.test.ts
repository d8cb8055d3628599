// With recovery off, a call that will get no result gets a JSON-RPC error. recovery/mcp.test.ts has recovery on.
import fs from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { PythonClient, Refusal, TypeScriptSession } from '../../support/mcp-clients.js';
import { FIXTURES, waitFor } from '../../support/site.js';
import { embed, sharedSite } from '../../support/sites.js';

const call = (id, params = {}) => ({ method: 'tools/call', params, jsonrpc: '2.0', id });
const error = (id) => ({ jsonrpc: '2.0', id, error: expect.objectContaining({ code: expect.any(Number) }) });
const lastMessage = ({ text }) => JSON.parse(/event: message\ndata: (.*)\n\n$/.exec(text)[1]);
const head = (type, fields) => `HTTP/1.1 200 OK\r\ncontent-type: ${type}\r\n${fields}\r\n\r\n`;
const chunk = (text) => `${text.length.toString(16)}\r\n${text}\r\n`;
const CHUNKED = 'transfer-encoding: chunked';

async function initialize(site) {
  const id = crypto.randomUUID();
  const headers = { 'x-reply-headers': JSON.stringify({ 'mcp-session-id': id }) };
  const { owner } = await site.send('/mcp', { json: { jsonrpc: '2.0', id: 0, method: 'initialize' }, headers });
  return { owner, named: { 'mcp-session-id': id } };
}

describe.each([
  { engine: 'fast', recover: 'off' },
  { engine: 'general', recover: 'off' },
  { engine: 'fast', recover: 'record' },
])('with the $engine engine and recover: $recover', ({ engine, recover }) => {
  const site = sharedSite({ engine, workers: { count: 1 }, sessions: { preset: 'mcp', recover } });
  const cutAfter = async (pieces, json = call(7), isNamed = true) => {
    const named = isNamed ? (await initialize(site)).named : {};
    return site.send('/mcp', { json, headers: { ...named, 'x-raw': JSON.stringify([...pieces, null]) } });
  };

  test.each([true, false])('a stream that is cut inside an event gives an error (session: %s)', async (isNamed) => {
    const note = chunk('data: {"jsonrpc":"2.0","method":"note"}\n\n');
    const reply = await cutAfter([head('text/event-stream', CHUNKED), note, chunk('data: {"json')], call(7), isNamed);
    expect([reply.status, reply.kind ? reply.json : lastMessage(reply)]).toEqual([200, error(7)]);
  });

  test('a packed stream that is cut gives an error', async () => {
    const packed = gzipSync('data: {"jsonrpc":"2.0","id":1,"method":"roots/list"}\n\n').subarray(0, -8);
    const start = head('text/event-stream', `content-encoding: gzip\r\n${CHUNKED}`);
    const reply = await cutAfter([start, chunk(packed.toString('latin1'))]);
    expect(reply.kind ? reply.json : lastMessage(reply)).toEqual(error(7));
  });

  test('a JSON reply that is cut gives an error for each call of its batch', async () => {
    const reply = await cutAfter([head('application/json', 'content-length: 99'), '[{"js'], [call(1), call('b')]);
    expect([reply.status, reply.kind, reply.json]).toEqual([200, 'worker_failed', [error(1), error('b')]]);
  });

  test('all that a worker dies under gets 404 if it has a session, and each call gets its ID', async () => {
    const { owner, named } = await initialize(site);
    const send = (json, headers) => site.send('/held', { json, headers: { ...headers, 'x-gate': 'never' } });
    const replies = Promise.all([
      send(call(1), named),
      send(call(2, { text: 'x'.repeat(3_000_000) }), { ...named, 'transfer-encoding': 'chunked' }),
      send({ jsonrpc: '2.0', id: 3, result: { roots: [] } }, named),
      send(call(4), {}),
    ]);
    await waitFor(() => site.events({ event: 'request', path: '/held' }).length === 4);
    await site.killWorker(owner);
    expect(await replies).toMatchObject([
      { status: 404, json: error(1) },
      { status: 404, json: error(2) },
      { status: 404 },
      { status: 200, json: error(4) },
    ]);
  });
});

test('a call that times out gets an error, and its session goes on', async () => {
  const site = await embed({ workers: { count: 1 }, sessions: { preset: 'mcp' }, limits: { reply_timeout: '1s' } });
  const { named } = await initialize(site);
  const reply = await site.send('/mcp', { json: call(1), headers: { ...named, 'x-gate': 'never' } });
  expect(reply).toMatchObject({ status: 200, kind: 'worker_failed', json: error(1) });
  expect((await site.send('/mcp', { json: call(2), headers: named })).kind).toBeUndefined();
});

describe('the official clients', () => {
  let python: PythonClient;
  beforeAll(() => {
    python = new PythonClient();
    return python.ready;
  });
  afterAll(() => python.stop());

  test.each([
    ['shared workers', { count: 1 }],
    ['a worker for each session', { count: undefined, per_session: true, warm: 0 }],
  ])('raise when their worker is killed, with %s', async (_, workers) => {
    const command = [process.execPath, join(FIXTURES, 'mcp-features-server.js'), '{socket}'];
    const site = await embed({ workers: { command, ...workers }, sessions: { preset: 'mcp' } });
    const sessions = [python.newSession(), new TypeScriptSession()];
    const outcomes = [];
    for (const [cell, session] of sessions.entries()) {
      await session.open({ url: `${site.url}/plain`, directory: site.dir, cell: String(cell), answer: 0 });
      onTestFinished(() => session.leave());
      outcomes.push(session.call('progress', { amount: 1, gate: 'never' }).catch((problem) => problem));
      await waitFor(() => fs.existsSync(join(site.dir, `mark-${cell}-progressed`)));
    }
    for (const { pid } of await site.workers()) process.kill(pid, 'SIGKILL');
    expect(await Promise.all(outcomes)).toEqual([expect.any(Refusal), expect.any(Refusal)]);
    for (const session of sessions) await expect(session.call('read', {})).rejects.toBeInstanceOf(Refusal);
  });
});
