import { once } from 'node:events';
import { expect, onTestFinished, test } from 'vitest';
import { WebSocket } from 'ws';
import { AdminServer } from '../../dist/admin/server.js';
import { connect, send } from '../support/client.js';
import { gym } from '../support/gym.js';
import { freePort, NODE_WORKER } from '../support/site.js';
import { embed, start, startGym } from '../support/sites.js';

test("metrics count clients' requests over all fronts, sessions, losses and restarts", async () => {
  const port = await freePort();
  const site = await startGym({}, { fronts: 2, admin: { listen: port }, workers: { probe_interval: '100ms' } });
  const seeds = await Promise.all(Array.from({ length: 20 }, (_, index) => gym(site).seed(`secret-${index}`)));
  await site.killWorker(seeds[0].owner);
  await gym(site).call('secret-0');
  const metrics = async () => (await send(`http://127.0.0.1:${port}`, '/metrics')).text;
  const expected = [
    'requests_total{status="2xx"} 20',
    'requests_total{status="4xx"} 1',
    'request_duration_seconds_bucket{le="+Inf"} 21',
    'refusals_total{kind="session_lost"} 1',
    'sessions{worker="gone",state="lost"} 10',
    'sessions_lost_total{cause="owner_exited"} 10',
    'worker_restarts_total{reason="exited"} 1',
    'queued_seeds 0',
  ];
  await expect
    .poll(async () => (await metrics()).split('\n'))
    .toEqual(expect.arrayContaining(expected.map((line) => `session_gateway_${line}`)));
  expect(await metrics()).toMatch(/sessions\{worker="worker-\d",state="open"\} 10/);
  expect((await site.send('/metrics')).owner).toBeDefined();
});

test('the admin port changes nothing, checks Host and its token, and shows no whole ID', async () => {
  const port = await freePort();
  const site = await startGym({}, { admin: { listen: port, token: 'key', hosts: ['ops.test'] } });
  await gym(site).seed('top-secret');
  const admin = (path, headers = {}, method = 'GET') =>
    send(`http://127.0.0.1:${port}`, path, { method, headers: { authorization: 'Bearer key', ...headers } });
  expect((await admin('/status', { authorization: 'Bearer wrong' })).status).toBe(401);
  expect((await admin('/readyz', { authorization: '' })).status).toBe(200);
  expect([(await admin('/', { host: 'evil.test' })).status, (await admin('/', { host: 'ops.test:1' })).status]).toEqual(
    [403, 200],
  );
  expect((await admin('/status', {}, 'POST')).status).toBe(405);
  for (const path of ['/status', '/metrics', '/owner?id=top-secret']) {
    expect(await admin(path)).toMatchObject({ status: 200, text: expect.not.stringContaining('top-secret') });
  }
  await expect(start({ admin: { listen: '0.0.0.0:1' } })).rejects.toThrow('needs admin.token');
});

test('every WebSocket session that its worker takes with it counts as lost, and none that was closed before', async () => {
  // The shell outlives its server, so that the sockets always close before the gateway has seen an exit.
  const command = ['sh', '-c', '"$@"; exec sleep 600', 'sh', ...NODE_WORKER];
  const site = await embed({ sessions: { preset: 'openenv' }, workers: { command, count: 4, probe_interval: '1s' } });
  const sockets = Array.from({ length: 28 }, () => new WebSocket(`ws://${site.address}/ws`).on('error', () => {}));
  await Promise.all(sockets.map((socket) => once(socket, 'open')));
  for (const socket of sockets.slice(24)) socket.close();
  await expect.poll(async () => (await site.status()).sessions.open).toBe(24);
  for (const { pid } of site.events({ event: 'listening' })) process.kill(pid, 'SIGKILL');
  await expect.poll(() => site.status()).toMatchObject({ sessions: { open: 0 }, recent_exits: { length: 4 } });
  const { recent_losses: losses, recent_exits: exits } = await site.status();
  const sum = (items, key) => items.reduce((total, item) => total + item[key], 0);
  expect([sum(losses, 'count'), sum(exits, 'sessions')]).toEqual([24, 24]);
  expect(losses).toMatchObject(Array(4).fill({ cause: 'owner_exited', exit_reason: 'crash' }));
});

test('a WebSocket session that ends with the gateway counts as lost', async () => {
  const site = await start({ sessions: { preset: 'openenv' }, workers: { count: 1 } });
  for (const end of [() => site.kill(), () => site.command({ command: 'stop', keepWorkers: true })]) {
    await once(
      new WebSocket(`ws://${site.address}/ws`).on('error', () => {}),
      'open',
    );
    await Promise.all([end(), site.gateway.exited]);
    await site.start();
  }
  const { recent_losses } = await site.status();
  expect(recent_losses.flatMap(({ cause, count }) => Array(count).fill(cause))).toEqual(
    Array(2).fill('gateway_killed'),
  );
});

test('idle connections to the admin port give way to a health check, and a silent or unread one is closed', async () => {
  const status = { ready: true, sessions: {}, refusals: {}, ballast: 'x'.repeat(16 << 20) };
  const source = { settings: () => ({ hosts: [] }), measures: async () => ({ status, requests: { latencies: [] } }) };
  const listen = async (timeoutMs) => {
    const [server, port] = [new AdminServer(source, timeoutMs), await freePort()];
    onTestFinished(() => server.close());
    await server.listen({ host: '127.0.0.1', port });
    return port;
  };
  const patient = await listen(600_000);
  const idle = [];
  while (idle.length < 100) idle.push(await connect(patient));
  expect((await send(`http://127.0.0.1:${patient}`, '/livez')).status).toBe(200);
  await expect.poll(() => idle.filter((socket) => !socket.destroyed).length).toBeLessThan(32);

  const strict = await listen(100);
  const silent = await connect(strict);
  const unread = (await connect(strict, 'GET /status HTTP/1.1\r\nhost: localhost\r\n\r\n')).pause();
  // A client that does not read learns of the close only when it writes. Empty lines begin no request.
  await expect
    .poll(() => {
      unread.write('\r\n');
      return unread.destroyed;
    })
    .toBe(true);
  await expect.poll(() => silent.destroyed).toBe(true);
});
