// The moments of an MCP session that a kill seldom hits, and that mcp.test.ts cannot aim at with the SDKs.
import { expect, test } from 'vitest';
import { stream } from '../../support/client.js';
import { killAllWorkers } from '../../support/shops.js';
import { FIXTURES, waitFor } from '../../support/site.js';
import { newSite } from '../../support/sites.js';

async function connect() {
  const site = await newSite({
    workers: { command: [process.execPath, `${FIXTURES}/mcp-by-hand.js`, '{socket}'], count: 1 },
    sessions: { preset: 'mcp', recover: 'replay' },
  }).embed();
  const opened = await site.send('/mcp', { json: { jsonrpc: '2.0', id: 0, method: 'initialize', params: {} } });
  const headers = { 'mcp-session-id': opened.headers['mcp-session-id'], accept: 'application/json, text/event-stream' };
  let id = 0;
  const call = (name) => ({
    method: 'POST',
    headers: { ...headers, 'content-type': 'application/json' },
    body: JSON.stringify({ jsonrpc: '2.0', id: ++id, method: 'tools/call', params: { name } }),
  });
  return { site, headers, call };
}

test("after a rebuild, a call waits until its client's stream is open on the new worker", async () => {
  const { site, headers, call } = await connect();
  const listening = await stream(site.url, '/mcp', { headers });
  await killAllWorkers(site);
  expect((await site.send('/mcp', call('listens'))).text).toContain('"value":true');
  listening.destroy();
});

test("a worker that dies between a call's result and the end of its stream costs nothing", async () => {
  const { site, call } = await connect();
  const lingering = await stream(site.url, '/mcp', call('linger'));
  await waitFor(() => lingering.text.includes('"value":1'));
  await killAllWorkers(site);
  expect((await site.send('/mcp', call('add'))).text).toContain('"value":2');
  expect(lingering.text).not.toContain('error');
});

test('a tool that waited for the answer to its own ping loses its session long before the timeout of a replay', async () => {
  const { site, headers, call } = await connect();
  const pinging = await stream(site.url, '/mcp', call('ping'));
  await waitFor(() => pinging.text.includes('ping-1'));
  await site.send('/mcp', { headers, json: { jsonrpc: '2.0', id: 'ping-1', result: {} } });
  await waitFor(() => pinging.complete);
  await killAllWorkers(site);
  expect((await site.send('/mcp', call('add'))).status).toBe(404);
});
