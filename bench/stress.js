// npm run bench:stress [-- MINUTES [SEED [USERS]]]: a fleet in which the features meet, under faults.
// With LOGS set to a directory, it leaves each host's log there.
// It runs in a mount namespace of its own, so that each host's runtime_dir can be a small disk that it fills.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import http from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { isDeepStrictEqual } from 'node:util';
import { python, valkey } from '../scripts/tools.js';
import { send } from '../test/support/client.js';
import { install, installRelease } from '../test/support/installs.js';
import { random } from '../test/support/random.js';
import { freePort, Site, waitFor } from '../test/support/site.js';
import { Store } from '../test/support/store.js';
import { family, leftovers } from './usage.js';

Object.assign(process.env, { VALKEY: await valkey(), PYTHONDONTWRITEBYTECODE: '1' });
const [minutes = 20, seed = 1, usersAtOnce = 24] = process.argv.slice(2).map(Number);
const HOSTS = 4;
const HOSTS_PER_SESSION = 2;
const DEADLINE = '15s';
const USERS_OF_PROCESS = 'x-users-of-process';
const RESEND_LIMIT_MS = 120_000;
const dice = random(seed);
const sites = Array.from({ length: 1 + HOSTS }, () => new Site());
const [storeSite, ...hosts] = sites;
const calmHosts = [...hosts];
const store = new Store(storeSite);
const agent = new http.Agent({ keepAlive: true });
const counts = {
  faults: 0,
  'upgrades from a6e079e': 0,
  users: 0,
  'calls to own processes': 0,
  'calls to shared workers': 0,
  'pages refused': 0,
  'calls refused': 0,
  wrong: 0,
  'left over': 0,
  'longest call, s': 0,
};
const rebuilt = new Set();
const reasons = {};
const failures = [];
let endMs;
let isOver = false;

const note = (text) => console.error(new Date().toISOString(), text);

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

/** Whether a reply lists exactly the earlier items and then the new one, and comes from a process that it may come from. */
function isRight(reply, items, item) {
  const listed = reply.json;
  if (item !== undefined && listed.pop()?.split(' ')[0] !== item) return false;
  return isDeepStrictEqual(listed, items) && (reply.headers[USERS_OF_PROCESS] ?? '1') === '1';
}

/** Loads a page, fills a basket, and mostly closes it. Every 200 is checked, and any other status ends the visit. */
async function visit(user) {
  const page = await call(`/?user=${user}`, { headers: { accept: 'text/html', 'sec-fetch-mode': 'navigate' } });
  // Only a session with a forked process of its own can be rebuilt with the same random numbers.
  const query = `user=${user}${page.headers[USERS_OF_PROCESS] && user % 2 ? '&draw=1' : ''}`;
  const options = { json: {}, headers: { cookie: page.cookie } };
  let [reply, items, item] = [page, [], undefined];
  for (let left = 5 + dice.below(60); reply.status === 200; left--) {
    counts[reply.headers[USERS_OF_PROCESS] ? 'calls to own processes' : 'calls to shared workers']++;
    if (!isRight(reply, items, item)) break;
    if (reply.headers['x-ng-gateway-recovered']) rebuilt.add(user);
    if (left === 0 || isOver) return user % 10 && call(`/close?${query}`, options);
    await sleep(dice.below(300));
    items = reply.json;
    item = String(items.length);
    reply = await call(`/add?${query}&item=${item}`, options);
  }
  // The app always answers with 200, and gives the same replies to the same calls.
  if (!reply.kind || /replay_diverged|differ/.test(reply.text)) {
    counts.wrong++;
    return console.error('wrong:', user, items.length, reply.status, reply.text, reply.headers);
  }
  counts[reply === page ? 'pages refused' : 'calls refused']++;
  const words = reply === page ? '' : reply.text.replace(/.*"message":"|\w*\d\w*/g, '').slice(0, 130);
  const reason = `${reply.status} ${reply.kind} ${words}`;
  note(`user ${user}: ${reason}`);
  reasons[reason] = (reasons[reason] ?? 0) + 1;
  await sleep(500);
}

async function command(host, ...words) {
  const { code, stderr } = await host.cli(...words);
  if (code !== 0) note(`${words.join(' ')}: ${stderr.trim().split('\n').at(-1)}`);
}

/** The worker's PID, and then under gunicorn its child's. */
async function someWorker(host) {
  const ready = async () => (await host.workers()).filter(({ state }) => state === 'ready');
  return family(dice.pick(await waitFor(async () => nonEmpty(await ready()))).pid);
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

const isPerSession = (host) => host.config.workers.per_session;
const isOld = (host) => !host.config.fleet.drain_on_signal;

/** Starts the host that gets upgraded as a new machine with the earlier release, and any other as it is. */
function join(host) {
  if (host !== hosts.at(-1)) return host.start();
  for (const name of fs.readdirSync(host.runtimeDir)) fs.rmSync(`${host.runtimeDir}/${name}`, { recursive: true });
  return installRelease(host, 'a6e079e')
    .configure({ fleet: { drain_on_signal: undefined } })
    .start();
}

async function upgrade(host) {
  if (isOld(host)) {
    counts['upgrades from a6e079e']++;
    install(host);
  }
  await command(host, 'stop', '--keep-workers');
  await host.gateway.exited;
  await host.configure({ fleet: { drain_on_signal: DEADLINE } }).start();
}

/** Has a host leave and come back. Every other time, something goes wrong on it while it hands its sessions over. */
async function leave(host, tell) {
  if (isOld(host)) return upgrade(host);
  const told = tell();
  const mishap = dice.below(2) && dice.pick(Object.keys(MISHAPS));
  if (mishap) {
    await waitFor(async () => !(await host.status()).ready);
    note(`while it leaves: ${mishap}`);
    // The host may have no such process any more.
    await MISHAPS[mishap](host).catch(() => {});
  }
  if (mishap === 'kill a gateway') return told;
  await Promise.all([told, host.gateway.exited]);
  counts['left over'] += await leftovers(host);
  await join(host);
}

async function killImporter(host) {
  const pid = (await host.status()).importer?.pid;
  if (pid) signal(pid, 'SIGKILL');
}

const MISHAPS = {
  'kill a worker': async (host) => signal((await someWorker(host)).at(-1), 'SIGKILL'),
  'kill the parent of workers': async (host) =>
    isPerSession(host) ? killImporter(host) : signal((await someWorker(host))[0], 'SIGKILL'),
  'kill a front': async (host) => signal(await someFront(host), 'SIGKILL'),
  'kill a gateway': (host) => host.kill().then(() => host.start()),
  'pause a worker': async (host) => pause((await someWorker(host)).at(-1)),
  'pause a front': async (host) => pause(await someFront(host)),
  'pause a gateway': (host) => pause(host.gateway.pid),
  'empty the store': () => store.call('FLUSHALL'),
  async 'fill the disk'({ runtimeDir }) {
    await fs.promises.writeFile(`${runtimeDir}/filler`, Buffer.alloc(64 << 20)).catch(() => {});
    await sleep(2000);
    fs.rmSync(`${runtimeDir}/filler`, { force: true });
  },
};

const MOVE = ['--move', '--deadline', DEADLINE];
const resize = (host) =>
  isPerSession(host) ? { max: dice.pick([10, 16]), warm: dice.below(3) } : { recycle_after: dice.pick([20, 60]) };
const FAULTS = {
  ...MISHAPS,
  upgrade,
  SIGTERM: (host) => leave(host, () => host.gateway.kill('SIGTERM')),
  'drain the host': (host) => leave(host, () => command(host, 'drain', '--host', ...MOVE)),
  reload: (host) => command(host.configure({ workers: resize(host) }), 'reload'),
  restart: (host) => command(host, 'restart', ...MOVE, '--surge', dice.pick(['1', 'all'])),
  scale: async (host) => isPerSession(host) || command(host, 'scale', dice.pick(['2', '3']), ...MOVE),
};

/** Several of these run at once, each on a host that no other is at. */
async function causeFaults() {
  for (; Date.now() < endMs && !isOver; counts.faults++) {
    await sleep(2000 + dice.below(4000));
    const [host] = calmHosts.splice(dice.below(calmHosts.length), 1);
    const name = dice.pick(Object.keys(FAULTS));
    note(`host ${hosts.indexOf(host)}: ${name}`);
    await FAULTS[name](host).catch((error) => failures.push(`${name}: ${error}\n`));
    calmHosts.push(host);
  }
}

async function workersOf(host) {
  const env = { PYTHONPATH: fileURLToPath(new URL('.', import.meta.url)) };
  const run = async (words) => [await python(), '-m', ...words.split(' ')];
  if (hosts.indexOf(host) >= HOSTS_PER_SESSION) {
    const command = await run('gunicorn basket:app -b unix:{socket} --threads 4 --no-control-socket');
    return { command, env, count: 3, recycle_after: 60, recycle_moves: true };
  }
  const command = await run('uvicorn basket:app --interface wsgi --uds {socket} --log-level warning');
  return { command, env: { ...env, PER_SESSION: '1' }, per_session: true, preload: true, max: 16 };
}

try {
  await store.start();
  for (const host of hosts) {
    fs.mkdirSync(host.runtimeDir);
    execFileSync('mount', ['-t', 'tmpfs', '-o', 'size=48m,mode=700', 'tmpfs', host.runtimeDir]);
    const times = { idle_timeout: '30s', linger: '30s', close_retry_window: '5s' };
    const routes = [{ match: 'POST /close', role: 'close' }];
    const sessions = { preset: 'browser', routes, recover: 'replay', interrupted: 'lose', ...times };
    const peers = { store: store.address, listen: await freePort(), secret: 'x'.repeat(16) };
    const fleet = { ...peers, lease: '10s', drain_on_signal: DEADLINE };
    await join(host.configure({ fronts: 2, workers: await workersOf(host), sessions, fleet }));
  }
  endMs = Date.now() + minutes * 60_000;
  const users = Array.from({ length: usersAtOnce }, async () => {
    while (!isOver) await visit(counts.users++).catch((error) => failures.push(error));
  });
  await Promise.all([causeFaults(), causeFaults()]);
  isOver = true;
  await Promise.all(users);
  for (const host of hosts) await command(host, 'stop');
  for (const host of hosts) counts['left over'] += await leftovers(host);
  console.table({ ...counts, 'users rebuilt or moved': rebuilt.size });
  console.log(reasons);
  const complaints = [...failures, ...hosts.map(({ stderr }) => stderr)].join('');
  if (complaints) console.error(complaints);
  if (counts.wrong > 0 || counts['left over'] > 0 || complaints) process.exitCode = 1;
} finally {
  isOver = true;
  agent.destroy();
  for (const host of hosts) {
    if (process.env.LOGS)
      fs.writeFileSync(
        `${process.env.LOGS}/${hosts.indexOf(host)}.log`,
        host.logs.map((line) => JSON.stringify(line)).join('\n'),
      );
    await host.cli('stop');
    execFileSync('umount', ['--lazy', host.runtimeDir]);
  }
  for (const site of sites.reverse()) await site.dispose();
}
