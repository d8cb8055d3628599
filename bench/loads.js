// The loads that `npm run bench` puts on a proxy. Each gives how many units of work it has done.
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { WebSocket } from 'ws';
import { stream } from '../test/support/client.js';
import { Caller } from './wire.js';

const CONNECTIONS = 64;
const padded = (bytes) => Buffer.from(JSON.stringify({ padding: 'x'.repeat(bytes - 14) }));
export const SMALL = padded(300);
const LARGE = padded(64 * 1024);
const times = (count, make) => Promise.all(Array.from({ length: count }, make));
export const urlOf = ({ address }) => `http://${address.host}:${address.port}`;

export async function seed(caller, proxy, id = randomUUID()) {
  const session = {
    routed: proxy.routed,
    name: Buffer.from(JSON.stringify({ resources_session_id: id, episode_id: { rollout_id: id, attempt: 0 } })),
  };
  await caller.post('/seed_session', session.name, session);
  return session;
}

/** Runs `work` over and over on each of 64 connections. */
export async function closedLoop(proxy, more, work) {
  const callers = await times(CONNECTIONS, () => Caller.connect(proxy.address));
  let done = 0;
  await Promise.all(
    callers.map(async (caller) => {
      while (more()) await work(caller, done++);
      caller.socket.destroy();
    }),
  );
  return done;
}

export function lasting(ms) {
  const deadline = performance.now() + ms;
  return () => performance.now() < deadline;
}

export async function openSessions(proxy, count) {
  const sessions = [];
  let started = 0;
  await closedLoop(
    proxy,
    () => started++ < count,
    async (caller) => sessions.push(await seed(caller, proxy)),
  );
  return sessions;
}

const calls = (body) => (proxy, ms) =>
  closedLoop(proxy, lasting(ms), (caller, turn) =>
    caller.post('/increment_counter', body, proxy.sessions[turn % proxy.sessions.length]),
  );

export const LOADS = {
  'small call': calls(SMALL),
  '64 KiB each way': calls(LARGE),
  episode: (proxy, ms) =>
    closedLoop(proxy, lasting(ms), async (caller) => {
      const session = await seed(caller, proxy);
      for (const path of ['/increment_counter', '/increment_counter', '/increment_counter', '/verify'])
        await caller.post(path, SMALL, session);
      await caller.post('/close_session', session.name, { ...session, cookie: undefined });
    }),
  async 'SSE event'(proxy, ms) {
    const streams = await times(CONNECTIONS, (_, index) =>
      stream(urlOf(proxy), '/events', { headers: { cookie: proxy.sessions[index].cookie } }),
    );
    await sleep(ms);
    for (const reply of streams) reply.destroy();
    return streams.reduce((sum, { text }) => sum + text.match(/data: x{100}\n\n/g).length, 0);
  },
  async 'WebSocket echo'(proxy, ms) {
    const more = lasting(ms);
    let done = 0;
    await times(CONNECTIONS, async (_, index) => {
      const socket = new WebSocket(`${urlOf(proxy)}/ws`, { headers: { cookie: proxy.sessions[index].cookie } });
      await once(socket, 'open');
      for (; more(); done++) {
        socket.send(SMALL);
        if (!(await once(socket, 'message'))[0].equals(SMALL)) throw new Error('a wrong echo');
      }
      socket.terminate();
    });
    return done;
  },
};

/** Sends at a fixed rate whether or not replies have come, and gives the sorted latencies in milliseconds. */
export async function fixedRate(proxy, perSecond, ms) {
  const idle = await times(CONNECTIONS, () => Caller.connect(proxy.address));
  const requests = [];
  const call = async (session) => {
    const sentAtMs = performance.now();
    const caller = idle.shift() ?? (await Caller.connect(proxy.address));
    await caller.post('/increment_counter', SMALL, session);
    idle.push(caller);
    return performance.now() - sentAtMs;
  };
  for (const startMs = performance.now(); performance.now() - startMs < ms; await sleep(1)) {
    while (requests.length < ((performance.now() - startMs) * perSecond) / 1000)
      requests.push(call(proxy.sessions[requests.length % proxy.sessions.length]));
  }
  const latencies = await Promise.all(requests);
  for (const { socket } of idle) socket.destroy();
  return latencies.sort((a, b) => a - b);
}
