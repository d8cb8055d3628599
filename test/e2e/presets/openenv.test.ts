import { once } from 'node:events';
import { expect, onTestFinished, test } from 'vitest';
import { WebSocket } from 'ws';
import { startRecipe } from '../../support/recipes.js';

function open(site) {
  const socket = new WebSocket(`ws://${site.address}/ws`).on('error', () => {});
  const opened = once(socket, 'open');
  opened.catch(() => {});
  onTestFinished(() => socket.terminate());
  socket.step = async () => {
    await opened;
    socket.send('{"type": "step"}');
    return JSON.parse((await once(socket, 'message'))[0]).data;
  };
  return socket;
}

test('OpenEnv sessions take slots, wait in the queue, are drained, expire and are lost like any other', async () => {
  const site = await startRecipe('OpenEnv on shared workers', 'openenv_server');
  const queued = (count) => expect.poll(async () => (await site.status()).queued).toBe(count);
  const rpc = async (method, params = {}) =>
    (await site.send('/mcp', { json: { jsonrpc: '2.0', id: 5, method, params } })).json;
  expect((await rpc('openenv/session/create', { fail: true })).error.message).toBe('the worker refuses');
  const session = (await rpc('openenv/session/create')).result;
  const sockets = [open(site), open(site), open(site)];
  const steps = await Promise.all(sockets.map((socket) => socket.step()));
  expect(new Set([...steps, (await rpc('tools/call', session)).result].map(({ worker }) => worker)).size).toBe(4);

  const leaver = open(site);
  await queued(1);
  leaver.terminate();
  await queued(0);
  const waiter = open(site);
  await queued(1);
  await rpc('openenv/session/close', { ...session, fail: true });
  expect((await rpc('tools/call', session)).result.count).toBe(2);
  expect((await rpc('openenv/session/close', session)).result.closed).toBe(true);
  expect((await waiter.step()).count).toBe(1);
  expect(await rpc('tools/call', session)).toMatchObject({ id: 5, error: { code: -32602 } });

  const draining = site.cli('drain', steps[0].worker);
  await expect.poll(async () => (await site.workers()).map(({ state }) => state)).toContain('draining');
  expect((await sockets[0].step()).count).toBe(2);
  sockets[0].close();
  expect((await draining).code).toBe(0);

  const doomed = (await rpc('openenv/session/create')).result;
  const closed = once(sockets[1], 'close');
  await Promise.all([site.killWorker(site.owner(doomed.session_id).owner), site.killWorker(steps[1].worker), closed]);
  expect((await rpc('tools/call', doomed)).error.message).toContain('worker that held it exited');

  const silent = [once(sockets[2], 'close'), once(waiter, 'close')];
  site.configure({ sessions: { idle_timeout: '500ms' } });
  await Promise.all(silent);
  expect((await site.status()).sessions.open).toBe(0);
});

test("OpenEnv's health route and its web interface answer as they do directly", async () => {
  const site = await startRecipe('OpenEnv on shared workers', 'openenv_server');
  expect((await site.send('/health')).json).toEqual({ status: 'healthy' });
  const play = async () => {
    const { owner } = await site.send('/web/reset', { json: {} });
    for (const count of [1, 2, 3, 4, 5]) expect((await site.send('/web/step', { json: {} })).json).toEqual({ count });
    return owner;
  };
  await site.killWorker(await play());
  const successor = await play();
  await expect.poll(async () => (await site.workers()).map(({ state }) => state)).toEqual(Array(4).fill('ready'));
  expect(await site.send('/web/step', { json: {} })).toMatchObject({ owner: successor, json: { count: 6 } });
});
