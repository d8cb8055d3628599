import { once } from 'node:events';
import { io } from 'socket.io-client';
import { expect, onTestFinished, test } from 'vitest';
import { startRecipe } from '../../support/recipes.js';

test('100 Socket.IO clients on every transport spread evenly, and reconnect when their worker is killed', async () => {
  const site = await startRecipe('Socket.IO', 'socketio_server');
  const kinds = [['polling', 'websocket'], ['polling', 'websocket'], ['polling'], ['websocket']];
  const errors = [];
  const clients = Array.from({ length: 100 }, (_, index) =>
    io(site.url, { transports: kinds[index % 4], forceNew: true, reconnectionDelay: 50 }),
  );
  onTestFinished(() => clients.map((client) => client.close()));
  await Promise.all(
    clients.map((client) =>
      once(
        client.on('connect_error', (error) => errors.push(error)),
        'connect',
      ),
    ),
  );
  await expect.poll(() => clients.filter((client) => client.io.engine.transport.name === 'websocket')).toHaveLength(75);
  const count = () => Promise.all(clients.map((client) => client.emitWithAck('count')));
  const first = await count();
  expect(await count()).toEqual(first.map(({ worker }) => ({ worker, count: 2 })));
  expect([errors, (await site.workers()).map(({ sessions }) => sessions)]).toEqual([[], [25, 25, 25, 25]]);
  expect(await site.send('/socket.io/?EIO=4&transport=polling&sid=unknown')).toMatchObject({
    status: 400,
    json: { code: 1 },
  });

  const victim = first[0].worker;
  const reconnected = clients
    .filter((_, index) => first[index].worker === victim)
    .map((client) => once(client, 'connect'));
  await site.killWorker(victim);
  await Promise.all(reconnected);
  expect((await count()).map((reply) => reply.count)).toEqual(first.map(({ worker }) => (worker === victim ? 1 : 3)));

  const polling = clients.filter((_, index) => index % 4 === 2);
  for (const client of clients) if (!polling.includes(client)) client.close();
  await expect.poll(async () => (await site.status()).sessions.open).toBe(polling.length);
});
