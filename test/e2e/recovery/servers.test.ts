// Recovery in front of real uvicorn workers, with the clients that the presets are for.

import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { ElicitRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { expect, onTestFinished, test } from 'vitest';
import { WebSocket } from 'ws';
import { chaos, SMALL_POOL, startGateway } from '../../../bench/chaos-run.js';
import { sized } from '../../support/long-form.js';
import { FIXTURES, uvicorn, waitFor } from '../../support/site.js';
import { embed, newSite, start } from '../../support/sites.js';

const startRecovering = (app, preset, ignore = [], config = {}) =>
  (config.fronts > 1 ? start : embed)({
    workers: { command: uvicorn(`${app}:app`) },
    sessions: { preset, recover: 'replay', replay: { ignore } },
    ...config,
  });

test('no reward is wrong, and next to no episode is lost, while workers, fronts and the primary are killed', async () => {
  const site = newSite();
  const target = await startGateway(site, 'replay', sized(SMALL_POOL, undefined));
  const killPrimary = target.kill.primary;
  // The count of rebuilds dies with the primary that saw the worker's death, and the next one may have nothing to rebuild.
  target.kill.primary = async () => {
    await expect.poll(async () => (await site.status()).recovery.recovered).toBeGreaterThan(0);
    return killPrimary();
  };
  const result = await chaos(target, { kills: sized(3, 4), atOnce: 32 });
  expect(result).toMatchObject({ wrong: 0, kills: { worker: sized(1, 2), front: 1, primary: 1 } });
  expect(result.right).toBeGreaterThan(100);
  // A resend is lost only if a kill falls between the mark that its reply is passing and the write to the client.
  expect(result.lost.length).toBeLessThanOrEqual(2);
});

test("MCP's client notices neither a kill nor a move, elicitation included", async () => {
  const site = await startRecovering('mcp_server', 'mcp', ['result.content', 'result.structuredContent.worker']);
  const client = new Client({ name: 'test', version: '1' }, { capabilities: { elicitation: {} } });
  client.setRequestHandler(ElicitRequestSchema, () => ({ action: 'accept', content: { number: 42 } }));
  const transport = new StreamableHTTPClientTransport(new URL(`${site.url}/new/mcp`));
  await client.connect(transport);
  onTestFinished(() => client.close());
  const { sessionId } = transport;
  const call = async (name) => (await client.callTool({ name, arguments: {} })).structuredContent.count;
  expect([await call('count'), await call('ask'), await call('count')]).toEqual([1, 42, 2]);
  await site.killWorker(site.owner(sessionId).owner);
  expect([await call('count'), await call('ask')]).toEqual([3, 42]);
  expect((await site.cli('drain', site.owner(sessionId).owner, '--move')).code).toBe(0);
  expect([await call('count'), transport.sessionId]).toEqual([4, sessionId]);
  await transport.terminateSession();
  expect(site.owner(sessionId)).toMatchObject({ state: 'fenced', recovered: { count: 2 } });
});

test("the Python client's sessions, with their streams open and cut short, outlive a kill and a move", async () => {
  const ignore = ['result.tools', 'result.content', 'result.structuredContent.worker'];
  const site = await startRecovering('mcp_server', 'mcp', ignore);
  const client = site.spawn([process.env.PYTHON, `${FIXTURES}/mcp_patient_client.py`, site.url], { stdio: 'pipe' });
  const lines = createInterface({ input: client.stdout })[Symbol.asyncIterator]();
  const count = async (times) => {
    client.stdin.write(`${times}\n`);
    return JSON.parse((await lines.next()).value);
  };
  expect(await count(20)).toEqual(Array(8).fill(20));
  expect((await site.cli('restart', '--move', '--surge', 'all')).code).toBe(0);
  expect(await count(1)).toEqual(Array(8).fill(21));
  await site.killWorker((await site.workers())[0].id);
  expect(await count(1)).toEqual(Array(8).fill(22));
  expect((await site.status()).recovery).toMatchObject({ moved: 8, unrecoverable: 0 });
});

test.each([1, 2])(
  "an OpenEnv client's WebSocket stays open through a kill and a move, with %i fronts",
  async (fronts) => {
    const site = await startRecovering('openenv_server', 'openenv', ['data.worker'], { fronts });
    const socket = new WebSocket(`ws://${site.address}/ws`);
    onTestFinished(() => socket.terminate());
    await once(socket, 'open');
    const step = async () => {
      socket.send('{"type": "step"}');
      return JSON.parse((await once(socket, 'message'))[0]).data;
    };
    const steps = [await step(), await step()];
    // The next step is on its way when the worker dies.
    const { pid } = (await site.workers()).find(({ id }) => id === steps[0].worker);
    process.kill(pid, 'SIGSTOP');
    const interrupted = step();
    process.kill(pid, 'SIGKILL');
    steps.push(await interrupted);
    expect((await site.cli('drain', steps[2].worker, '--move')).code).toBe(0);
    steps.push(await step());
    expect(steps.map(({ count }) => count)).toEqual([1, 2, 3, 4]);
    expect(new Set(steps.map(({ worker }) => worker)).size).toBe(3);
    expect((await site.status()).recovery).toMatchObject({ recovered: 1, moved: 1 });
    socket.close();
    await expect.poll(async () => (await site.status()).sessions.open).toBe(0);
  },
);

test("a cookie's session is rebuilt under its own ID, and is lost if the new worker rejects the cookie", async () => {
  const site = await start({
    workers: { count: 1, env: { OLD_GYM: '1' } },
    sessions: { preset: 'nemo-gym-resources', recover: 'replay', replay: { ignore: ['worker', 'pid', 'id'] } },
  });
  const { cookie, owner, json } = await site.send('/seed_session', { json: {} });
  const call = (cookie) => site.send('/increment_counter', { json: { count: 1 }, headers: { cookie } });
  await call(cookie);
  await site.killWorker(owner);
  const reply = await call(cookie);
  expect(reply.json).toMatchObject({ id: json.id, count: 2 });
  await site.configure({ workers: { env: { REJECTS_COOKIES: '1' } } }).cli('reload');
  await site.killWorker(reply.owner);
  expect((await call(cookie)).kind).toBe('session_lost');
  expect(site.logged(/call 1, POST \/seed_session, differs in \(session\)/)).toHaveLength(1);
});

test("under gunicorn, a session is rebuilt on the master's next child, or on a new master if that child got its call", async () => {
  const command = [process.env.PYTHON, '-m', 'gunicorn', 'tally:app', '-b', 'unix:{socket}', '--no-control-socket'];
  const workers = { command, count: 1, env: { PYTHONPATH: FIXTURES } };
  const site = await embed({ workers, sessions: { recover: 'replay', replay: { ignore: ['pid'] } } });
  const count = async () => (await site.send('/count', { headers: { 'x-session-id': 'a' } })).json;
  const counts = [await count()];
  for (let turn = 0; turn < 3; turn++) {
    process.kill(counts.at(-1).pid, 'SIGKILL');
    counts.push(await count());
  }
  expect(counts.map(({ count }) => count)).toEqual([1, 2, 3, 4]);

  // This call waits at the master's socket, so the next child runs it. Only another master can then take the session.
  process.kill(counts.at(-1).pid, 'SIGSTOP');
  const waiting = count();
  await waitFor(async () => (await site.workers())[0].in_flight === 1);
  process.kill(counts.at(-1).pid, 'SIGKILL');
  expect([(await waiting).count, (await count()).count]).toEqual([5, 6]);
  await expect.poll(() => site.workers()).toMatchObject([{ state: 'ready', sessions: 1 }]);
});
