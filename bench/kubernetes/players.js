// Clients that each play one session. A player resolves to whether every answer was right, and rejects if its
// session was lost or any of its calls was refused. With `checksCard`, the face-down card must also stay the same.
import { randomUUID } from 'node:crypto';
import http from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { send } from '../../test/support/client.js';

const CALLS = 20;
const RESENDS = 200;
const agent = new http.Agent({ keepAlive: true, scheduling: 'fifo' });
/** Sessions last from 2 to 40 s, so that the long ones move several times. */
const pauseMs = () => 100 * 20 ** Math.random();

/** Like Gym's client, it keeps the last reply's cookies, and resends when a connection fails. Half close their session. */
async function gym(url, checksCard, counts) {
  const name = Math.random() < 0.5 ? { resources_session_id: randomUUID(), episode_id: randomUUID() } : undefined;
  const pause = pauseMs();
  let cookie;
  const post = async (path, json, resends = RESENDS) => {
    const reply = await send(url, path, { json, agent, headers: cookie ? { cookie } : {} }).catch((error) => {
      if (resends === 0) throw error;
    });
    if (!reply) {
      counts.resent++;
      return sleep(50).then(() => post(path, json, resends - 1));
    }
    if (reply.status !== 200 || reply.kind) throw new Error(`${path}: ${reply.status} ${reply.text}`);
    cookie = reply.cookie;
    if (path === '/verify' && reply.headers['x-ng-gateway-recovered']) counts.moved++;
    return reply.json;
  };
  await post('/seed_session', { ...name });
  const { card } = await post('/peek', {});
  let isRight = true;
  for (let call = 1; call <= CALLS; call++) {
    isRight = (await post('/increment_counter', { count: 1 })).count === call && isRight;
    await sleep(pause);
  }
  if (checksCard) isRight &&= (await post('/peek', {})).card === card;
  const { reward } = await post('/verify', { expected_count: CALLS });
  if (name) await post('/close_session', name);
  return isRight && reward === 1;
}

/** The SDK's client never sends a call again, so a broken connection costs it the session. */
async function mcp(url, checksCard, counts) {
  const pause = pauseMs();
  let hasMoved = false;
  const watchingFetch = async (...args) => {
    const reply = await fetch(...args);
    hasMoved ||= reply.headers.has('x-ng-gateway-recovered');
    return reply;
  };
  const transport = new StreamableHTTPClientTransport(new URL('/mcp', url), { fetch: watchingFetch });
  const client = new Client({ name: 'rollout', version: '1' });
  const call = async (name) => (await client.callTool({ name, arguments: {} })).content[0].text;
  try {
    await client.connect(transport);
    let isRight = (await call('count')) === '1';
    const card = await call('peek');
    for (let count = 2; count <= CALLS; count++) {
      await sleep(pause);
      isRight = (await call('count')) === String(count) && isRight;
    }
    if (checksCard) isRight &&= (await call('peek')) === card;
    await transport.terminateSession();
    if (hasMoved) counts.moved++;
    return isRight;
  } finally {
    await client.close();
  }
}

/** `peek` is left out of the journal, so that a rebuild cannot see the card, and only the client can tell if it changed. */
export const APPS = {
  gym: { preset: 'nemo-gym-resources', module: 'gym_cards', peek: { match: 'POST /peek' }, play: gym },
  mcp: {
    preset: 'mcp',
    module: 'mcp_cards',
    peek: { match: 'POST /mcp', when: { json: { 'params.name': 'peek' } } },
    play: mcp,
  },
};
