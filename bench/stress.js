// npm run bench:stress [-- MINUTES [SEED]]: recovery where it meets the other features, under faults.
// It runs in a mount namespace of its own, so that each host's runtime_dir can be a small disk that it fills.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import http from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { python, valkey } from '../scripts/tools.js';
import { send } from '../test/support/client.js';
import { random } from '../test/support/random.js';
import { freePort, Site, waitFor } from '../test/support/site.js';
import { Store } from '../test/support/store.js';
import { family } from './usage.js';

Object.assign(process.env, { VALKEY: await valkey(), PYTHONDONTWRITEBYTECODE: '1' });
const USERS_AT_ONCE = 24;
const RESEND_LIMIT_MS = 120_000;
const endMs = Date.now() + Number(process.argv[2] ?? 20) * 60_000;
const dice = random(Number(process.argv[3] ?? 1));
const sites = Array.from({ length: 3 }, () => new Site());
const [storeSite, ...hosts] = sites;
const store = new Store(storeSite);
const agent = new http.Agent({ keepAlive: true });
const counts = { faults: 0, users: 0, calls: 0, rebuilt: 0, refused: 0, wrong: 0, 'longest call, s': 0 };
const reasons = {};
const failures = [];
let isOver = false;

/** Sends a request to any host, and again for as long as the connection fails. */
async function call(path, options) {
  for (const startMs = Date.now(); ; await sleep(50)) {
    const reply = await send(dice.pick(hosts).url, path, { ...options, agent }).catch((error) => {
      if (Date.now() - startMs > RESEND_LIMIT_MS) throw error;
    });
    counts['longest call, s'] = Math.max(counts['longest call, s'], Math.round((Date.now() - startMs) / 1000));
    if (reply) return reply;
  }
}

/** Loads a page and fills a basket. Every 200 must list exactly the items so far, and any other status ends the visit. */
async function visit(user) {
  const page = await call(`/?user=${user}`, { headers: { accept: 'text/html', 'sec-fetch-mode': 'navigate' } });
  const items = [];
  let reply = page;
  for (let left = 5 + dice.below(60); reply.status === 200 && left > 0 && !isOver; left--) {
    await sleep(dice.below(300));
    items.push(String(items.length));
    reply = await call(`/add?user=${user}&item=${items.at(-1)}`, { json: {}, headers: { cookie: page.cookie } });
    counts.calls++;
    if (reply.status !== 200 || reply.text === JSON.stringify(items).replaceAll(',', ', ')) continue;
    counts.wrong++;
    return console.error('wrong:', user, items.length, reply.text, reply.headers);
  }
  if (reply.headers['x-ng-gateway-recovered']) counts.rebuilt++;
  if (reply.status === 200) return;
  counts.refused++;
  const reason = `${reply.status} ${reply === page ? reply.kind : reply.text.replace(/.*"message":"|\d+/g, '').slice(0, 110)}`;
  reasons[reason] = (reasons[reason] ?? 0) + 1;
  await sleep(500);
}

async function command(host, ...words) {
  const { code, stderr } = await host.cli(...words);
  if (code !== 0) console.error(`${words.join(' ')}: ${stderr.trim().split('\n').at(-1)}`);
}

/** The master's PID, and then its child's. */
async function someWorker(host) {
  const ready = async () => (await host.workers()).filter(({ state }) => state === 'ready');
  await waitFor(async () => (await ready()).length > 0);
  return family(dice.pick(await ready()).pid);
}

function signal(pid, name) {
  try {
    process.kill(pid, name);
  } catch {
    // It has been recycled meanwhile.
  }
}

async function pause(pid) {
  signal(pid, 'SIGSTOP');
  await sleep(dice.pick([500, 3000]));
  signal(pid, 'SIGCONT');
}

const someFront = async (host) => dice.pick(await waitFor(async () => nonEmpty((await host.status()).fronts))).pid;
const nonEmpty = (list) => list.length > 0 && list;

const FAULTS = {
  "kill gunicorn's child": async (host) => signal((await someWorker(host)).at(-1), 'SIGKILL'),
  'kill gunicorn': async (host) => signal((await someWorker(host))[0], 'SIGKILL'),
  'kill a front': async (host) => signal(await someFront(host), 'SIGKILL'),
  'kill a gateway': (host) => host.kill().then(() => host.start()),
  upgrade: (host) => command(host, 'stop', '--keep-workers').then(() => host.start()),
  'pause a worker': async (host) => pause((await someWorker(host)).at(-1)),
  'pause a front': async (host) => pause(await someFront(host)),
  'pause a gateway': (host) => pause(host.gateway.pid),
  reload: (host) => command(host.configure({ workers: { recycle_after: dice.pick([20, 60]) } }), 'reload'),
  restart: (host) => command(host, 'restart', '--move', '--surge', dice.pick(['1', 'all']), '--deadline', '15s'),
  scale: (host) => command(host, 'scale', dice.pick(['2', '3']), '--move', '--deadline', '15s'),
  'empty the store': () => store.call('FLUSHALL'),
  async 'fill the disk'({ runtimeDir }) {
    await fs.promises.writeFile(`${runtimeDir}/filler`, Buffer.alloc(64 << 20)).catch(() => {});
    await sleep(2000);
    fs.rmSync(`${runtimeDir}/filler`, { force: true });
  },
};

try {
  await store.start();
  for (const host of hosts) {
    fs.mkdirSync(host.runtimeDir);
    execFileSync('mount', ['-t', 'tmpfs', '-o', 'size=48m,mode=700', 'tmpfs', host.runtimeDir]);
    const gunicorn = '-m gunicorn basket:app -b unix:{socket} --threads 4 --no-control-socket'.split(' ');
    const env = { PYTHONPATH: fileURLToPath(new URL('.', import.meta.url)) };
    const workers = { command: [await python(), ...gunicorn], env, count: 2, recycle_after: 60, recycle_moves: true };
    const times = { idle_timeout: '30s', linger: '30s', close_retry_window: '5s' };
    const sessions = { preset: 'browser', recover: 'replay', interrupted: 'lose', ...times };
    const fleet = { store: store.address, listen: await freePort(), secret: 'x'.repeat(16), lease: '10s' };
    await host.configure({ fronts: 2, workers, sessions, fleet }).start();
  }
  const users = Array.from({ length: USERS_AT_ONCE }, async () => {
    while (!isOver) await visit(counts.users++).catch((error) => failures.push(error));
  });
  for (; Date.now() < endMs; counts.faults++) {
    await sleep(1000 + dice.below(3000));
    const name = dice.pick(Object.keys(FAULTS));
    console.error(name);
    await FAULTS[name](dice.pick(hosts));
  }
  isOver = true;
  await Promise.all(users);
  console.table({ run: counts });
  console.log(reasons);
  const complaints = [...failures, ...hosts.map(({ stderr }) => stderr)].join('');
  if (complaints) console.error(complaints);
  if (counts.wrong > 0 || complaints) process.exitCode = 1;
} finally {
  isOver = true;
  agent.destroy();
  for (const host of hosts) {
    await host.cli('stop');
    execFileSync('umount', ['--lazy', host.runtimeDir]);
  }
  for (const site of sites.reverse()) await site.dispose();
}
