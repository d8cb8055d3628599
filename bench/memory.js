// The cases of `npm run bench` that are about memory.
import { once } from 'node:events';
import http from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { signedCookie } from '../test/fixtures/signing.cjs';
import { SMALL, seed } from './clients.js';
import { closedLoop, LOADS, lasting, openSessions, urlOf } from './loads.js';
import { COOKIE } from './peers.js';
import { cpuMicroseconds, memoryBytes, REPORTING, report, total } from './usage.js';
import { Caller } from './wire.js';

const PARKED = 9000;
const megabytes = (bytes) => Math.round(bytes / 1e6);

export async function parked(rig, names) {
  const rows = {};
  for (const name of names) {
    const proxy = await rig.start(name);
    proxy.sessions = await openSessions(proxy, 1000);
    await LOADS['small call'](proxy, 1000);
    const before = total(proxy.pids, memoryBytes);
    const callers = [];
    let answered = 0;
    while (callers.length < PARKED) {
      const batch = await Promise.all(Array.from({ length: 100 }, () => Caller.connect(proxy.address)));
      for (const [index, caller] of batch.entries())
        caller.post('/park', SMALL, proxy.sessions[(callers.length + index) % 1000]).catch(() => answered++);
      callers.push(...batch);
      // A call that comes back shows that the proxy has caught up.
      await openSessions(proxy, 1);
    }
    const after = total(proxy.pids, memoryBytes);
    if (answered > 0) throw new Error(`${name} did not park ${answered} requests`);
    rows[name] = { 'RSS MB': megabytes(after), 'KB a request': Number(((after - before) / PARKED / 1000).toFixed(1)) };
    for (const { socket } of callers) socket.destroy();
    await proxy.stop();
  }
  console.log(`${PARKED} parked requests`);
  console.table(rows);
}

export async function slowReader(rig) {
  const rows = {};
  for (const name of ['session-gateway', 'engine: general']) {
    const proxy = await rig.start(name);
    const [reply] = await once(http.get(`${urlOf(proxy)}/gigabyte`), 'response');
    const samples = [];
    let bytes = 0;
    for await (const piece of reply) {
      bytes += piece.length;
      // It stops reading after every 16 MiB.
      if (bytes >> 24 < samples.length) continue;
      await sleep(50);
      samples.push(total(proxy.pids, memoryBytes));
    }
    const peak = (from, to) => megabytes(Math.max(...samples.slice(from, to)));
    rows[name] = {
      'MB read': megabytes(bytes),
      'RSS MB at the start': peak(0, 1),
      'peak, first half': peak(0, 32),
      'peak, second half': peak(32),
    };
    await proxy.stop();
  }
  console.log('1 GiB to a slow reader');
  console.table(rows);
}

export async function manySessions(rig, count, inRounds) {
  const idOf = (index) => `00000000-0000-4000-8000-${String(index).padStart(12, '0')}`;
  const proxies = [];
  for (const size of [1000, count]) {
    const proxy = {
      ...(await rig.start('session-gateway', { nodeOptions: REPORTING })),
      size,
      workers: new Uint8Array(size),
    };
    const empty = await report(proxy.site);
    let next = 0;
    await closedLoop(
      proxy,
      () => next++ < size,
      async (caller, index) => {
        proxy.workers[index] = Number((await seed(caller, proxy, idOf(index))).worker.slice(1));
      },
    );
    proxies.push({ ...proxy, empty, full: await report(proxy.site) });
  }
  const results = await inRounds(proxies, async (proxy) => {
    // Made beforehand, and drawn from all the sessions, so that the gateway's caches get no help.
    const sessions = Array.from({ length: 40_000 }, () => {
      const index = Math.floor(Math.random() * proxy.size);
      return {
        routed: true,
        worker: `w${proxy.workers[index]}`,
        cookie: `${COOKIE}=${signedCookie({ session_id: idOf(index) }, COOKIE)}`,
      };
    });
    const before = total(proxy.pids, cpuMicroseconds);
    const done = await closedLoop(proxy, lasting(2000), (caller, turn) =>
      caller.post('/increment_counter', SMALL, sessions[turn % sessions.length]),
    );
    return { cost: (total(proxy.pids, cpuMicroseconds) - before) / done };
  });
  const rows = {};
  for (const [index, { size, site, empty, full }] of proxies.entries()) {
    rows[`${size} sessions`] = {
      'CPU µs a call': Number(results[index].cost.toFixed(1)),
      'RSS MB': megabytes(full.rss),
      'RSS bytes a session': index === 0 ? undefined : Math.round((full.rss - empty.rss) / size),
      'heap bytes a session': index === 0 ? undefined : Math.round((full.heapUsed - empty.heapUsed) / size),
      'longest pause ms, seeding': Math.round(full.longestPauseMs),
      'longest pause ms, calls': Math.round((await report(site)).longestPauseMs),
    };
  }
  console.table(rows);
}
