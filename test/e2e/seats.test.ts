// The gateway's count of a worker's seats against the app's own.
import { once } from 'node:events';
import { expect, onTestFinished, test } from 'vitest';
import { WebSocket } from 'ws';
import { NODE_WORKER, uvicorn } from '../support/site.js';
import { embed, embedGym, NO_COMMAND, newSite } from '../support/sites.js';

async function open(site) {
  const socket = new WebSocket(`ws://${site.address}/ws`).on('error', () => {});
  onTestFinished(() => socket.terminate());
  socket.closed = once(socket, 'close');
  socket.call = async (text) => {
    socket.send(text);
    return String((await once(socket, 'message'))[0]);
  };
  socket.once('upgrade', ({ headers }) => Object.assign(socket, { owner: headers['x-ng-session-owner'] }));
  await once(socket, 'open');
  return socket;
}

test.each(['off', 'replay'])(
  'a hung step whose client has left costs no other episode, and its worker is replaced, with recovery %s',
  async (recover) => {
    const site = newSite({
      workers: { command: uvicorn('openenv_server:app'), count: 1, max_sessions: 2, stop_timeout: 0 },
      sessions: { preset: 'openenv', recover },
    });
    await site.embed();
    const hung = await Promise.all([open(site), open(site)]);
    for (const socket of hung) await socket.call('{"type": "step"}');
    for (const socket of hung) socket.send('{"type": "hang"}');
    hung[0].send('{"type": "close"}');
    hung[0].close(1000);
    expect((await hung[0].closed)[0]).toBe(1000);
    hung[1]._socket.end();
    for (let episode = 0; episode < 6; episode++) {
      const socket = await open(site);
      expect(JSON.parse(await socket.call('{"type": "step"}'))).toMatchObject({ data: { count: 1 } });
      expect(socket.owner).not.toBe(hung[0].owner);
      socket.send('{"type": "close"}');
      socket.close();
    }
    await expect.poll(async () => (await site.status()).sessions).toMatchObject({ open: 0, lost: 2 });
    await expect.poll(() => site.workers()).toMatchObject([{ state: 'ready' }]);
    expect(site.logged(/has not answered the last call of .* so it is replaced/)).toHaveLength(1);
  },
);

test('a worker that the gateway cannot replace gets its seat back when it answers at last', async () => {
  const site = newSite({ sessions: { preset: 'openenv' } });
  site.configure({ workers: { ...NO_COMMAND, addresses: ['unix:w.sock'], max_sessions: 1 } });
  site.spawn([...NODE_WORKER.slice(0, 2), 'w.sock']);
  await site.embed();
  const first = await open(site);
  first.send('gate step');
  first.close();
  const second = open(site);
  await expect.poll(() => site.workers()).toMatchObject([{ notice: expect.stringContaining('has not answered') }]);
  expect(await site.status()).toMatchObject({ queued: 1 });
  site.openGate('step');
  expect(await (await second).call('hello')).toBe('hello');
  await expect.poll(async () => (await site.workers())[0].notice ?? undefined).toBeUndefined();
});

test('a worker that closes each new WebSocket at once gets three, and is then replaced', async () => {
  const site = await embed({ sessions: { preset: 'openenv' }, workers: { count: 1 } });
  const first = await open(site);
  await first.call('reset');
  first.close();
  await expect.poll(async () => (await site.status()).sessions.open).toBe(0);
  site.openGate(`full-${first.owner}`);
  for (let turn = 0; turn < 3; turn++) await (await open(site)).closed;
  const next = await open(site);
  expect(await next.call('reset')).toBe('reset');
  expect(next.owner).not.toBe(first.owner);
});

test('a worker whose seeds fail while another worker accepts them is replaced, and seeds that fail everywhere blame none', async () => {
  const site = await embedGym();
  const before = (await site.workers()).map(({ id }) => id);
  for (let turn = 0; turn < 12; turn++) await site.send('/seed_session', { json: {}, headers: { 'x-status': '500' } });
  site.openGate(`full-${before[0]}`);
  const statuses = [];
  for (let turn = 0; turn < 16; turn++) {
    const json = { resources_session_id: `s${turn}` };
    statuses.push((await site.send('/seed_session', { json })).status);
    await site.send('/close_session', { json });
  }
  expect(statuses.filter((status) => status !== 200).length).toBeOneOf([3, 4]);
  await expect
    .poll(() => site.logged(/keeps turning new sessions away.*replaced/))
    .toMatchObject([{ worker: 'worker-1' }]);
});
