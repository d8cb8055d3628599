// npm run bench:fleet: what the extra hop costs, and what a session costs the store.
import { execFileSync } from 'node:child_process';
import { valkey } from '../scripts/tools.js';
import { freePort, Site, waitFor } from '../test/support/site.js';
import { Store } from '../test/support/store.js';
import { SMALL } from './clients.js';
import { closedLoop, fixedRate, LOADS, openSessions } from './loads.js';
import { Rig } from './rig.js';
import { cpuMicroseconds, median } from './usage.js';

const ROUNDS = 5;
const RUN_MS = 1000;
const STORED = 50_000;
/** Connections stay open from one round to the next. */
const WARM = { keep_alive: '10m' };
process.env.VALKEY = await valkey();
const rig = new Rig();
const site = new Site();
const store = new Store(site);
const info = async (section, name) =>
  Number(new RegExp(`${name}[:=](\\d+)`).exec(await store.call('INFO', section))?.[1] ?? 0);

/** Two hosts. Clients use the first, whose workers are drained, so that the second has all the sessions. */
async function pair(name, { workers = WARM, fleet } = {}) {
  const start = async () => {
    const own = { store: store.address, listen: await freePort(), secret: 'x'.repeat(16), name, ...fleet };
    return rig.start('session-gateway', { config: { fleet: own, workers } });
  };
  const [entry, home] = [await start(), await start()];
  await entry.site.cli('drain', ...(await entry.site.workers()).map(({ id }) => id));
  await waitFor(async () => (await entry.site.status()).fleet.store === 'ready');
  return { ...entry, home };
}

async function measure(proxy, load) {
  const usage = async () => ({
    entry: cpuMicroseconds(proxy.pids[0]),
    home: proxy.home ? cpuMicroseconds(proxy.home.pids[0]) : 0,
    store: cpuMicroseconds(store.process.pid),
    commands: await info('commandstats', 'cmdstat_evalsha:calls'),
  });
  const before = await usage();
  const done = await load(proxy, RUN_MS);
  return Object.fromEntries(Object.entries(await usage()).map(([key, value]) => [key, (value - before[key]) / done]));
}

async function compare(load, proxies) {
  const runs = Object.fromEntries(Object.keys(proxies).map((name) => [name, []]));
  for (let round = 0; round <= ROUNDS; round++) {
    for (const [name, proxy] of Object.entries(proxies)) {
      const p50 = load === 'small call' ? median(await fixedRate(proxy, 50, RUN_MS)) : undefined;
      runs[name].push({ ...(await measure(proxy, LOADS[load])), p50 });
    }
  }
  const row = ([, ...all]) => {
    const middle = (key, digits) =>
      all[0][key] === undefined ? undefined : Number(median(all.map((run) => run[key])).toFixed(digits));
    return {
      'CPU µs, accepting host': middle('entry', 0),
      "CPU µs, session's host": middle('home', 0),
      'CPU µs, store': middle('store', 0),
      'store commands': middle('commands', 2),
      'p50 ms at 50 a second': middle('p50', 2),
    };
  };
  console.log(load);
  console.table(Object.fromEntries(Object.entries(runs).map(([name, all]) => [name, row(all)])));
}

try {
  await rig.startWorkers();
  await store.start();
  const request =
    '-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=a -addext subjectAltName=IP:127.0.0.1';
  execFileSync('openssl', ['req', ...request.split(' ')], { cwd: site.dir, stdio: 'ignore' });
  const tls = { cert: `${site.dir}/cert`, key: `${site.dir}/key`, ca: `${site.dir}/cert` };
  const cold = { keep_alive: 0 };
  const forwarded = await pair('warm');
  const proxies = {
    'no fleet': await rig.start('session-gateway', { config: { workers: WARM } }),
    local: (await pair('local')).home,
    forwarded,
    'forwarded, TLS': await pair('warm-tls', { fleet: { tls } }),
    'forwarded, new connection': await pair('cold', { workers: cold }),
    'forwarded, new TLS connection': await pair('cold-tls', { workers: cold, fleet: { tls } }),
  };
  for (const proxy of Object.values(proxies)) {
    proxy.sessions = await openSessions(proxy, 1000);
    await LOADS['small call'](proxy, 3 * RUN_MS);
  }
  await compare('small call', proxies);
  await compare('episode', { 'no fleet': proxies['no fleet'], local: proxies.local, forwarded });

  const before = await info('memory', 'used_memory');
  const unseen = await openSessions(forwarded.home, STORED);
  const bytes = ((await info('memory', 'used_memory')) - before) / STORED;
  const callEach = () =>
    closedLoop(
      forwarded,
      () => unseen.length > 0,
      (caller) => caller.post('/increment_counter', SMALL, unseen.pop()),
    );
  console.log('a call to a session that the accepting host has not seen');
  console.table(await measure(forwarded, callEach));
  const keys = await store.call('DBSIZE');
  const [startMs, cpuBefore] = [performance.now(), cpuMicroseconds(store.process.pid)];
  await store.call('FLUSHALL');
  await waitFor(async () => (await store.call('DBSIZE')) >= keys);
  const again = { ms: performance.now() - startMs, cpu: (cpuMicroseconds(store.process.pid) - cpuBefore) / keys };
  console.log(`An ID takes ${Math.round(bytes)} bytes in the store.`);
  console.log(
    `Publishing ${keys} IDs again took ${Math.round(again.ms)} ms, and ${again.cpu.toFixed(1)} µs of the store's CPU each.`,
  );
} finally {
  await rig.dispose();
  await site.dispose();
}
