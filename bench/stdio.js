// npm run bench:stdio -- DIR
// server-everything behind --stdio and behind supergateway. DIR is where both packages have been installed with npm.
import fs from 'node:fs';
import http from 'node:http';
import { resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { send } from '../test/support/client.js';
import { freePort, Site, waitFor } from '../test/support/site.js';
import { family, median, memoryBytes, total } from './usage.js';

const SESSIONS = 10;
const ROUNDS = 10;
const CALLS = 200;
/** Sessions come this far apart, so that a warm worker has been replaced. */
const PAUSE_MS = 2000;

const modules = resolve(process.env.INIT_CWD ?? '.', process.argv[2] ?? '.', 'node_modules');
const SERVER = [process.execPath, `${modules}/@modelcontextprotocol/server-everything/dist/index.js`];
const SUPERGATEWAY = `${modules}/supergateway/dist/index.js`;
if (![SERVER[1], SUPERGATEWAY].every(fs.existsSync)) {
  console.error(
    'error: name a directory in which you ran "npm install supergateway @modelcontextprotocol/server-everything".',
  );
  process.exit(1);
}

const gateway = (warm) => (site) => site.configure({ workers: { command: SERVER, stdio: true, warm } }).start();

async function supergateway(site) {
  const port = await freePort();
  const flags = ['--outputTransport', 'streamableHttp', '--stateful', '--logLevel', 'none', '--port', port];
  site.gateway = site.spawn([process.execPath, SUPERGATEWAY, '--stdio', SERVER.join(' '), ...flags], {
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  site.url = `http://127.0.0.1:${port}`;
  await waitFor(() => site.send('/').catch(() => false));
}

const agent = new http.Agent({ keepAlive: true });
let lastId = 0;

async function openSession({ url }) {
  const headers = { accept: 'application/json, text/event-stream' };
  const post = (json) => send(url, '/mcp', { agent, headers, json: { jsonrpc: '2.0', ...json } });
  const params = { protocolVersion: '2025-06-18', capabilities: {}, clientInfo: { name: 'bench', version: '1' } };
  headers['mcp-session-id'] = (await post({ id: 0, method: 'initialize', params })).headers['mcp-session-id'];
  await post({ method: 'notifications/initialized' });
  const call = async () => {
    const id = ++lastId;
    const { text } = await post({
      id,
      method: 'tools/call',
      params: { name: 'echo', arguments: { message: `${id}` } },
    });
    if (!text.includes(`Echo: ${id}`)) throw new Error(`a wrong reply: ${text}`);
  };
  await call();
  return { call, close: () => send(url, '/mcp', { method: 'DELETE', agent, headers }) };
}

async function timeMs(action) {
  const startMs = performance.now();
  await action();
  return performance.now() - startMs;
}

const pssBytes = (pid) => 1024 * Number(/^Pss:\s+(\d+)/m.exec(fs.readFileSync(`/proc/${pid}/smaps_rollup`, 'utf8'))[1]);
const memoryOf = ({ site }) =>
  [pssBytes, memoryBytes].map((measure) => total(family(site.gateway.pid), (pid) => measure(pid)));

const rows = Object.entries({ '--stdio': gateway(2), '--stdio, warm: 0': gateway(0), supergateway }).map(
  ([name, start]) => ({ name, start, site: new Site(), sessions: [], firstMs: [], callMs: [] }),
);
try {
  for (const row of rows) await row.start(row.site);
  await sleep(PAUSE_MS);
  for (const row of rows) row.before = memoryOf(row);
  // The rows take turns, so that all meet the same load on the machine.
  for (let index = 0; index < SESSIONS; index++)
    for (const row of rows) {
      row.firstMs.push(await timeMs(async () => row.sessions.push(await openSession(row.site))));
      await sleep(PAUSE_MS);
    }
  for (const row of rows) row.after = memoryOf(row);
  for (let round = 0; round < ROUNDS; round++)
    for (const row of rows)
      for (let call = 0; call < CALLS; call++) row.callMs.push(await timeMs(row.sessions[0].call));
  console.log(
    '| | First tool call | A later call | PSS for each session | RSS for each session |\n| --- | --- | --- | --- | --- |',
  );
  for (const { name, firstMs, callMs, before, after } of rows) {
    const memory = after.map((bytes, at) => `${((bytes - before[at]) / SESSIONS / 1e6).toFixed(0)} MB`);
    console.log(
      `| ${name} | ${median(firstMs).toFixed(0)} ms | ${median(callMs).toFixed(2)} ms | ${memory.join(' | ')} |`,
    );
  }
} finally {
  await Promise.allSettled(rows.flatMap(({ sessions }) => sessions.map(({ close }) => close())));
  agent.destroy();
  for (const { site } of rows) await site.dispose();
}
