import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { SSEClientTransport } from '@modelcontextprotocol/sdk/client/sse.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { ElicitRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { send } from '../../support/client.js';
import { exampleConfig, runRecipe } from '../../support/recipes.js';
import { FIXTURES, Site } from '../../support/site.js';

const site = new Site();
const { routes } = exampleConfig('mcp', 'Handles in tool results').sessions;
beforeAll(() =>
  runRecipe(site.configure({ sessions: { routes } }), 'Run it', 'mcp_server', [], process.env.PYTHON, 'mcp'),
);
afterAll(() => site.dispose());

async function connect(path) {
  const client = new Client({ name: 'test', version: '1' }, { capabilities: { elicitation: {} } });
  client.setRequestHandler(ElicitRequestSchema, () => ({ action: 'accept', content: { number: 42 } }));
  const transport = new (path.endsWith('sse') ? SSEClientTransport : StreamableHTTPClientTransport)(
    new URL(site.url + path),
  );
  await client.connect(transport);
  onTestFinished(() => client.close());
  const call = async (name, args = {}) => (await client.callTool({ name, arguments: args })).structuredContent;
  return { client, transport, call };
}

test.each(['/new/mcp', '/old/sse'])(
  'the TypeScript client keeps its session on %s, elicitation included',
  async (path) => {
    const sessions = await Promise.all(Array.from({ length: 12 }, () => connect(path)));
    const counts = await Promise.all(
      sessions.map(async ({ call }) => [await call('count'), await call('count'), await call('ask')]),
    );
    expect(counts.map((each) => each.map(({ count }) => count))).toEqual(Array(12).fill([1, 2, 42]));
    expect(new Set(counts.map(([{ worker }]) => worker)).size).toBe(4);
    for (const { client, transport } of sessions) {
      await transport.terminateSession?.();
      await client.close();
    }
    await expect.poll(async () => (await site.status()).sessions.open).toBe(0);
  },
);

test('the Python client keeps its sessions on both transports', async () => {
  const { stdout } = await promisify(execFile)(process.env.PYTHON, [`${FIXTURES}/mcp_client.py`, site.url]);
  expect(JSON.parse(stdout)).toEqual(Array(16).fill([1, 2, 3]));
});

test("without sessions, a handle in a tool's result routes later calls", async () => {
  const { call } = await connect('/handles/mcp');
  const baskets = await Promise.all(Array.from({ length: 8 }, () => call('create_basket')));
  for (const { basket_id, worker } of baskets) {
    expect([await call('add', { basket_id }), await call('add', { basket_id })]).toMatchObject([
      { count: 1, worker },
      { count: 2, worker },
    ]);
  }
  expect(new Set(baskets.map(({ worker }) => worker)).size).toBe(4);
  await expect(call('add', { basket_id: 'unknown' })).rejects.toThrow('No worker owns this session');
});

test("a killed worker's session gets 404, and a new initialize works", async () => {
  const { call } = await connect('/new/mcp');
  await site.killWorker((await call('count')).worker);
  await expect(call('count')).rejects.toMatchObject({
    code: 404,
    message: expect.stringContaining('Session not found'),
  });
  expect((await (await connect('/new/mcp')).call('count')).count).toBe(1);
  expect((await site.send('/old/messages/?session_id=0123', { json: { id: 7 } })).json).toMatchObject({
    id: 7,
    error: { code: -32001 },
  });
});

test("over HTTP+SSE, a call gets an error on its session's stream when its worker is killed", async () => {
  const { client, call } = await connect('/old/sse');
  const { worker } = await call('count');
  client.setRequestHandler(ElicitRequestSchema, () => site.killWorker(worker).then(() => new Promise(() => {})));
  await expect(call('ask')).rejects.toMatchObject({ data: { failure_kind: expect.any(String) } });
});

test('an idle session is closed on its worker', async () => {
  await site.configure({ sessions: { idle_timeout: '300ms', close_retry_window: '300ms' } }).cli('reload');
  const headers = { accept: 'application/json, text/event-stream' };
  const params = { protocolVersion: '2025-06-18', capabilities: {}, clientInfo: { name: 'test', version: '1' } };
  const reply = await send(site.url, '/new/mcp', {
    headers,
    json: { jsonrpc: '2.0', id: 1, method: 'initialize', params },
  });
  const id = reply.headers['mcp-session-id'];
  await expect.poll(() => site.owner(id)).toBeUndefined();
  const socketPath = (await site.workers()).find((worker) => worker.id === reply.owner).address.replace('unix:', '');
  const direct = await send(site.url, '/new/mcp', { socketPath, method: 'DELETE', headers: { 'mcp-session-id': id } });
  expect(direct.status).toBe(404);
});
