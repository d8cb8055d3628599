// Plays episodes through a router over real uvicorn workers, while killing its processes.
import { setTimeout as sleep } from 'node:timers/promises';
import { playEpisodes } from '../test/support/episodes.js';
import { random } from '../test/support/random.js';
import { freePort, uvicorn, waitFor } from '../test/support/site.js';
import { answers, haproxyCommand } from './peers.js';

const WORKERS = 4;
/** Between kills, so that episodes are in every phase at the next one. */
const CALM_MS = 400;
const INTERRUPTED = /was killed (or stopped )?during one of its calls/;

/** For a short test: workers that start sooner, and fewer of them. */
export const SMALL_POOL = { app: 'counter:light', count: 3 };

export async function startGateway(site, recover, { app = 'counter:app', count = WORKERS } = {}) {
  const workers = { command: uvicorn(app), count };
  await site.configure({ fronts: 2, workers, sessions: { preset: 'nemo-gym-resources', recover } }).start();
  const whole = (gone) =>
    waitFor(async () => {
      const status = await site.status();
      const pids = [...status.workers.filter(({ state }) => state === 'ready'), ...status.fronts].map(({ pid }) => pid);
      return pids.length === count + 2 && !pids.includes(gone);
    });
  const killOneOf = async (processes, dice) => {
    const victim = dice.pick(processes);
    process.kill(victim.pid, 'SIGKILL');
    const atMs = Date.now();
    await whole(victim.pid);
    return { atMs, id: victim.id };
  };
  return {
    url: site.url,
    kill: {
      worker: async (dice) => killOneOf(await site.workers(), dice),
      front: async (dice) => killOneOf((await site.status()).fronts, dice),
      async primary() {
        const atMs = Date.now();
        await site.kill();
        await site.start();
        return { atMs };
      },
    },
  };
}

export async function startHaproxy(site) {
  const sockets = Array.from({ length: WORKERS }, (_, index) => `${site.dir}/${index}.sock`);
  const startWorker = async (index) => {
    const command = uvicorn('counter:app', '--log-level', 'info', '--no-access-log').map((word) =>
      word.replace('{socket}', sockets[index]),
    );
    const child = site.spawn(command, { stdio: ['ignore', 'ignore', 'pipe'] });
    await new Promise((resolve) => child.stderr.on('data', (text) => /running on/.test(text) && resolve()));
    return child;
  };
  const workers = await Promise.all(sockets.map((_, index) => startWorker(index)));
  const port = await freePort();
  const command = await haproxyCommand(site, port, sockets);
  let router = site.spawn(command);
  await answers(port);
  const killRouter = async () => {
    router.kill('SIGKILL');
    await router.exited;
    router = site.spawn(command);
    await answers(port);
    return {};
  };
  return {
    url: `http://127.0.0.1:${port}`,
    kill: {
      async worker(dice) {
        const index = dice.below(WORKERS);
        workers[index].kill('SIGKILL');
        await workers[index].exited;
        workers[index] = await startWorker(index);
        return {};
      },
      front: killRouter,
      primary: killRouter,
    },
  };
}

/** A loss is explained if the session's worker was killed, or a router was killed while the episode ran and cut its call. */
function isExplained({ owners, refusals, startedAtMs, endedAtMs }, killed) {
  const during = killed.filter(({ atMs }) => atMs >= startedAtMs - 1000 && atMs <= endedAtMs);
  if (during.some(({ kind, id }) => kind === 'worker' && (owners.has(id) || owners.size === 0))) return true;
  return during.some(({ kind }) => kind !== 'worker') && refusals.every(({ text }) => INTERRUPTED.test(text));
}

export async function chaos(target, { kills, atOnce = 64, seed = 1 }) {
  const dice = random(seed);
  const kinds = Object.keys(target.kill);
  const killed = [];
  let over = false;
  const playing = playEpisodes(target.url, { atOnce, more: () => !over });
  try {
    while (killed.length < kills) {
      await sleep(CALM_MS + dice.below(CALM_MS));
      const kind = kinds[killed.length % kinds.length];
      killed.push({ kind, ...(await target.kill[kind](dice)) });
    }
  } finally {
    over = true;
  }
  const { episodes, ...counts } = await playing;
  const lost = episodes.filter(({ result }) => /masked|failed/.test(result));
  const unexplained = lost.filter((episode) => !isExplained(episode, killed));
  const byKind = kinds.map((kind) => [kind, killed.filter((kill) => kill.kind === kind).length]);
  return {
    episodes: episodes.length,
    ...counts,
    lost,
    unexplained: unexplained.length,
    examples: unexplained.slice(0, 3),
    kills: Object.fromEntries(byKind),
  };
}
