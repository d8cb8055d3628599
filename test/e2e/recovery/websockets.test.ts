// WebSockets whose messages are their sessions' calls.
import { describe, expect, test } from 'vitest';
import { embedShop, killAllWorkers, openSocket, SHOP, startShop, touch } from '../../support/shops.js';
import { waitFor } from '../../support/site.js';
import { newSite } from '../../support/sites.js';

test('a check counts a socket as finished once its client has closed it', async () => {
  const site = await embedShop({ sessions: { recover: 'record' } });
  const sockets = [await openSocket(site), await openSocket(site)];
  for (const socket of sockets) await socket.ask('a');
  sockets[0].close();
  await expect.poll(() => site.workers()).toMatchObject([{ sessions: 1 }]);
  expect((await site.cli('replay', '--check', '--json')).json()).toMatchObject({ sessions: 2, same: 2, finished: 1 });
});

describe.each([1, 2])('with %i fronts', (fronts) => {
  test('a socket outlives pipelined floods and a drop, and passes pings, bad text and long messages as without recovery', async () => {
    const site = await startShop({ fronts, workers: { count: 2 }, limits: { body: '256KiB' } });
    const [flooding, dropped, hung, garbling, long] = await Promise.all(
      [{}, {}, { autoPong: false }, {}, {}].map((options) => openSocket(site, options)),
    );
    expect([await dropped.ask('a'), await dropped.ask('drop'), await dropped.ask('b')]).toEqual(['1', '2', '3']);
    for (let sent = 0; sent < 12; sent++) flooding.send(`flood${'x'.repeat(100_000)}`);
    for (let received = 0; received < 60; received++) await flooding.next();
    await killAllWorkers(site);
    expect(await flooding.ask('a')).toBe('1');

    // The worker's ping gets its pong only from the client, so the next message is answered before it.
    const ping = new Promise((resolve) => hung.once('ping', resolve));
    hung.send('ping');
    await ping;
    expect(await hung.ask('a')).toBe('1');
    hung.pong();
    expect(await hung.next()).toBe('pong came');

    garbling.send(Buffer.from([0xff]), { binary: false });
    expect(await garbling.closed).toBe(1007);

    expect([await long.ask('a'), await long.ask('x'.repeat(300_000)), await long.ask('b')]).toEqual(['1', '2', '3']);
    expect((await site.status()).recovery.unrecoverable_by_cause.too_large).toBe(1);

    await site.cli('stop');
    expect(await flooding.closed).toBe(1012);
  });

  test('with recovery off too, a stop closes a socket with 1012', async () => {
    const site = await startShop({ fronts, sessions: { recover: 'off' } });
    const socket = await openSocket(site);
    expect(await socket.ask('x'.repeat(100_000))).toBe('1');
    site.gateway.kill('SIGTERM');
    expect(await socket.closed).toBe(1012);
  });
});

test('a socket to which the server has pushed by the clock is lost in seconds', async () => {
  const site = await embedShop();
  const socket = await openSocket(site);
  expect([await socket.ask('push'), await socket.next(), await socket.next()]).toEqual(['tick', 'tick', 'tick']);
  touch(site, 'slow-clock');
  await killAllWorkers(site);
  expect(await socket.closed).toBe(1011);
});

test('a rebuilt socket needs no more descriptors than it did, so a gateway that is full rebuilds them all', async () => {
  const site = newSite(SHOP).configure({ workers: { count: 2 } });
  site.wrapper = ['prlimit', '--nofile=512:512'];
  await site.start();
  const sockets = [];
  for (let count = 0; count < 188; count++) sockets.push(await openSocket(site));
  await Promise.all(sockets.map((socket) => socket.ask('a')));
  await site.killWorker((await site.workers())[0].id);
  await waitFor(async () => (await site.status()).recovery.rebuilding === 0);
  expect(new Set(await Promise.all(sockets.map((socket) => socket.ask('b'))))).toEqual(new Set(['2']));
});
