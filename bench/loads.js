// The loads that `npm run bench` puts on a proxy. Each gives how many units of work it has done.
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { WebSocket } from 'ws';
import { stream } from '../test/support/client.js';
import { callTool, loadPage, padded, SMALL, START_SESSION, seed } from './clients.js';
import { Caller } from './wire.js';

const CONNECTIONS = 64;
const LARGE = padded(64 * 1024);
const times = (count, make) => Promise.all(Array.from({ length: count }, make));
export const urlOf = ({ address }) => `http://${address.host}:${address.port}`;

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
    async (caller) => sessions.push(await START_SESSION[proxy.preset](caller, proxy)),
  );
  return sessions;
}

const onSessions = (call) => (proxy, ms) =>
  closedLoop(proxy, lasting(ms), (caller, turn) => call(caller, proxy.sessions[turn % proxy.sessions.length], proxy));
const calls = (body) => onSessions((caller, session) => caller.post('/increment_counter', body, session));

/** Any other load is for the Gym preset. */
export const PRESET_OF_LOAD = { 'MCP tool call': 'mcp', 'browser GET': 'browser' };

export const LOADS = {
  'small call': calls(SMALL),
  '64 KiB each way': calls(LARGE),
  'new connection': onSessions(async (_, session, { address }) => {
    const caller = await Caller.connect(address);
    await caller.post('/increment_counter', SMALL, session);
    // A reset leaves no socket in TIME_WAIT, of which the load would soon have too many.
    caller.socket.resetAndDestroy();
  }),
  'MCP tool call': onSessions(callTool),
  'browser GET': onSessions(loadPage),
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
