// npm run bench:hand-over [-- speed | gym | mcp | forked [ROUNDS]]
// What handing sessions to another host costs beside a move within one, and what clients see while hosts are replaced.
import { once } from 'node:events';
import http from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { python, valkey } from '../scripts/tools.js';
import { send } from '../test/support/client.js';
import { playEpisodes } from '../test/support/episodes.js';
import { FIXTURES, freePort, Site, uvicorn, waitFor } from '../test/support/site.js';
import { Store } from '../test/support/store.js';

const [only, rounds = 10] = process.argv.slice(2);
const SESSIONS = 1000;
const CALLS = 20;
const PROBE_MS = 1000;
const GYM = { preset: 'nemo-gym-resources', recover: 'replay' };
const think = () => sleep(Math.random() * 600);
const times = (count, work) => Promise.all(Array.from({ length: count }, work));

/** Gives `run` a way to start hosts of one fleet. */
async function withFleet(config, run) {
  const sites = [new Site()];
  try {
    const store = await new Store(sites[0]).start();
    return await run(async () => {
      const fleet = { store: store.address, listen: await freePort(), secret: 'x'.repeat(16), drain_on_signal: '25s' };
      sites.push(new Site());
      return sites
        .at(-1)
        .configure({ ...config, fleet })
        .start();
    });
  } finally {
    for (const site of sites.reverse()) await site.dispose();
  }
}

/** Fills a host of one worker. `prepare` gives the host with the empty worker, and the command that moves the sessions there. */
function timeMove(prepare) {
  return withFleet({ workers: { command: uvicorn('counter:app'), count: 1 }, sessions: GYM }, async (startHost) => {
    const host = await startHost();
    const agent = new http.Agent({ keepAlive: true });
    let started = 0;
    await times(16, async () => {
      while (started < SESSIONS) {
        const { cookie } = await host.send('/seed_session', { json: { resources_session_id: `s${started++}` }, agent });
        const call = { json: { count: 1 }, headers: { cookie }, agent };
        for (let turn = 1; turn < CALLS; turn++) await host.send('/increment_counter', call);
      }
    });
    agent.destroy();
    const [target, command] = await prepare(host, startHost);
    const startMs = performance.now();
    host.command({ ...command, move: true }).catch(() => {});
    await waitFor(async () => (await target.status()).recovery.moved === SESSIONS, 300_000);
    await waitFor(async () => target === host || (await host.status()).sessions.open === 0);
    return Math.round(performance.now() - startMs);
  });
}

async function speed() {
  const within = await timeMove(async (host) => {
    const [{ name }] = await host.workers();
    await host.command({ command: 'scale', count: 2 });
    return [host, { command: 'drain', workers: [name] }];
  });
  const between = await timeMove(async (host, startHost) => {
    const other = await startHost();
    await waitFor(async () => (await host.status()).fleet.hosts.every(({ workers }) => workers === 1));
    return [other, { command: 'leave' }];
  });
  return { 'move ms': within, 'hand-over ms': between, ratio: Number((between / within).toFixed(2)) };
}

/** Sends each request to a host whose last probe of /readyz succeeded, and never sends one again. */
async function balance(hosts) {
  const agent = new http.Agent({ keepAlive: true });
  let ready = [...hosts];
  const probes = setInterval(async () => {
    const isReady = async (host) => (await host.send('/readyz').catch(() => {}))?.status === 200;
    ready = (await Promise.all([...hosts].map(async (host) => ((await isReady(host)) ? [host] : [])))).flat();
  }, PROBE_MS);
  const server = http.createServer({ keepAliveTimeout: 0 }, (request, response) => {
    const { url: path, method, headers } = request;
    const { port } = ready[Math.floor(Math.random() * ready.length)];
    const onward = http.request({ host: '127.0.0.1', port, path, method, headers, agent }, (reply) => {
      response.writeHead(reply.statusCode, reply.headers).flushHeaders();
      reply.on('error', () => response.destroy()).pipe(response);
    });
    onward.on('error', (error) => {
      if (!response.destroyed) console.error(`${method} ${path} to port ${port}: ${error.message}`);
      response.destroy();
    });
    request.pipe(onward);
    response.on('close', () => response.writableEnded || onward.destroy());
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const close = () => {
    clearInterval(probes);
    agent.destroy();
    server.close().closeAllConnections();
  };
  return { url: `http://127.0.0.1:${server.address().port}`, close };
}

/** `episode` says whether its result is right, and throws if any of its requests fails. */
async function playWhile(more, atOnce, episode) {
  const counts = { right: 0, wrong: 0, lost: 0 };
  await times(atOnce, async () => {
    while (more()) {
      const isRight = await episode().catch((error) => console.error(error.message, error.cause?.message ?? ''));
      counts[isRight === undefined ? 'lost' : isRight ? 'right' : 'wrong']++;
    }
  });
  return counts;
}

const LOADS = {
  gym: {
    config: () => ({ workers: { command: uvicorn('counter:light'), count: 2 }, sessions: GYM }),
    async play(url, more) {
      const { episodes, right, wrong } = await playEpisodes(url, { more, atOnce: 32, pause: think });
      const refusals = episodes.flatMap((episode) => episode.refusals);
      if (refusals.length > 0) console.error(refusals.slice(0, 10));
      return { right, wrong, lost: episodes.length - right - wrong };
    },
  },
  mcp: {
    config: () => ({
      workers: { command: [process.execPath, `${FIXTURES}/mcp-features-server.js`, '{socket}'], count: 2 },
      sessions: { preset: 'mcp', recover: 'replay' },
    }),
    play: (url, more) =>
      playWhile(more, 12, async () => {
        const client = new Client({ name: 'bench', version: '1' });
        const transport = new StreamableHTTPClientTransport(new URL(`${url}/plain`));
        try {
          await client.connect(transport);
          for (let turn = 0; turn < 10; turn++)
            await client.callTool({ name: 'add', arguments: { amount: 1 } }).then(think);
          const { content } = await client.callTool({ name: 'read', arguments: {} });
          await transport.terminateSession();
          return content[0].text === '10';
        } finally {
          await client.close();
        }
      }),
  },
  forked: {
    config: () => ({
      workers: { command: uvicorn('dealer:app'), per_session: true, preload: true, cwd: '{dir}' },
      sessions: { recover: 'replay', routes: [{ match: 'POST /process', role: 'close' }] },
    }),
    play: (url, more) =>
      playWhile(more, 12, async () => {
        const headers = { 'x-session-id': crypto.randomUUID() };
        const post = async (path) => {
          const reply = await send(url, path, { json: {}, headers });
          if (reply.status !== 200) throw new Error(`${path}: ${reply.text}`);
          return think().then(() => reply.json);
        };
        const hands = [];
        for (let hand = 0; hand < 2; hand++) {
          for (let card = 0; card < 4; card++) await post('/deal');
          hands.push((await post('/show')).cards);
        }
        const { file } = await post('/deal');
        await post('/process');
        return file === 9 && hands[1].length === 8 && String(hands[1].slice(0, 4)) === String(hands[0]);
      }),
  },
};

/** Each host gets SIGTERM in turn, while a new one starts in its place. */
function replaceHosts({ config, play }) {
  return withFleet(config(), async (startHost) => {
    const hosts = new Set([await startHost(), await startHost(), await startHost()]);
    const balancer = await balance(hosts);
    const row = { replaced: 0, 'handed over': 0, 'left behind': 0, 'longest exit ms': 0 };
    const playing = play(balancer.url, () => row.replaced < 3 * rounds);
    try {
      for (await sleep(2000); row.replaced < 3 * rounds; row.replaced++) {
        const [old] = hosts;
        const startMs = performance.now();
        old.gateway.kill('SIGTERM');
        const exit = once(old.gateway, 'close').then(() => Math.round(performance.now() - startMs));
        hosts.add(await startHost());
        row['longest exit ms'] = Math.max(row['longest exit ms'], await exit);
        hosts.delete(old);
        const [{ moved, lost }] = old.logged(/has left the fleet/);
        row['handed over'] += moved;
        row['left behind'] += lost;
        for (const line of old.logged(/cannot take a session:|session lost|no longer be rebuilt/)) console.error(line);
      }
      return { ...(await playing), ...row };
    } finally {
      row.replaced = Infinity;
      balancer.close();
    }
  });
}

process.env.PYTHON = await python();
process.env.VALKEY = await valkey();
if ((only ?? 'speed') === 'speed') console.table({ [`${SESSIONS} sessions of ${CALLS} calls`]: await speed() });
for (const [name, load] of Object.entries(LOADS)) {
  if ((only ?? name) !== name) continue;
  const row = await replaceHosts(load);
  console.table({ [name]: row });
  if (row.wrong + row.lost > 0) process.exitCode = 1;
}
