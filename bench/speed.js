// npm run bench [-- --only cpu,latency,uvicorn,parked,stream,sessions] [--proxies A,B] [--loads A,B] [--rounds N] [--chart FILE]
import fs from 'node:fs';
import { parseArgs } from 'node:util';
import { chart } from './chart.js';
import { fixedRate, LOADS, openSessions, PRESET_OF_LOAD } from './loads.js';
import { manySessions, parked, slowReader } from './memory.js';
import { realWorkers } from './real-workers.js';
import { PROXIES, Rig } from './rig.js';
import { cpuMicroseconds, median, memoryBytes, total } from './usage.js';

const text = (value) => ({ type: 'string', default: value });
const { values: flags } = parseArgs({
  options: {
    only: text('cpu,latency,uvicorn,parked,stream,sessions'),
    proxies: text(PROXIES.join()),
    loads: text(Object.keys(LOADS).join()),
    rounds: text('5'),
    sessions: text('1000000'),
    chart: text(''),
  },
});
const wants = (part) => flags.only.split(',').includes(part);
const names = flags.proxies.split(',');
const RUN_MS = 1000;
const rounded = (value, digits = 0) => Number(value.toFixed(digits));

/** Interleaved, so that a change in the machine's mood falls on all alike. The first round only warms up. */
async function inRounds(proxies, measure) {
  const results = proxies.map(() => []);
  for (let round = 0; round <= Number(flags.rounds); round++) {
    for (const [index, proxy] of proxies.entries()) results[index].push(await measure(proxy));
  }
  return results.map(([, ...runs]) =>
    Object.fromEntries(Object.keys(runs[0]).map((key) => [key, median(runs.map((run) => run[key]))])),
  );
}

/** Starts the proxies for one preset, each with 1,000 sessions, and stops them after `work`. */
async function withProxies(rig, preset, work) {
  const proxies = [];
  for (const name of names) {
    const proxy = await rig.start(name, { preset });
    proxies.push({ ...proxy, sessions: await openSessions(proxy, 1000) });
  }
  await work(proxies);
  for (const proxy of proxies) await proxy.stop();
}

/** Gives each proxy's microseconds for one unit of the load. */
async function cpu(all, name) {
  const proxies = all.filter((proxy) => name !== 'WebSocket echo' || !proxy.name.includes('aiohttp'));
  const results = await inRounds(proxies, async (proxy) => {
    const used = () => [total(proxy.pids, cpuMicroseconds), cpuMicroseconds(proxy.pids[0])];
    const [before, startMs] = [used(), performance.now()];
    const done = await LOADS[name](proxy, RUN_MS);
    const [cost, primary] = used().map((after, index) => (after - before[index]) / done);
    return { cost, primary, rate: (done * 1000) / (performance.now() - startMs) };
  });
  const costs = Object.fromEntries(proxies.map((proxy, index) => [proxy.name, results[index].cost]));
  const row = ({ cost, primary, rate }, proxy) => ({
    'CPU µs': rounded(cost, 1),
    '× HAProxy': rounded(cost / costs.HAProxy, 2),
    'a second': rounded(rate),
    'RSS MB': rounded(total(proxy.pids, memoryBytes) / 1e6),
    ...(proxy.name.startsWith('fronts') && { 'primary µs': rounded(primary, 1) }),
  });
  console.log(name);
  console.table(Object.fromEntries(proxies.map((proxy, index) => [proxy.name, row(results[index], proxy)])));
  return costs;
}

async function latency(rig, proxies) {
  const direct = {
    name: 'no proxy',
    address: { path: rig.sockets[0] },
    sessions: proxies[0].sessions.map(({ cookie }) => ({ cookie })),
  };
  const all = [direct, ...proxies];
  const results = await inRounds(all, async (proxy) => {
    const sorted = await fixedRate(proxy, 2000, 2 * RUN_MS);
    return { p50: sorted[sorted.length >> 1], p99: sorted[Math.floor(sorted.length * 0.99)] };
  });
  const row = ({ p50, p99 }) => ({
    'p50 ms': rounded(p50, 2),
    'p99 ms': rounded(p99, 2),
    'added p99 ms': rounded(p99 - results[0].p99, 2),
  });
  console.log('2,000 small calls a second');
  console.table(Object.fromEntries(all.map(({ name }, index) => [name, row(results[index])])));
}

const rig = new Rig();
try {
  await rig.startWorkers();
  const loads = wants('cpu') ? flags.loads.split(',') : [];
  const costs = {};
  for (const preset of new Set(loads.map((name) => PRESET_OF_LOAD[name]))) {
    await withProxies(rig, preset, async (proxies) => {
      const own = loads.filter((name) => PRESET_OF_LOAD[name] === preset);
      for (const proxy of proxies) await LOADS[own[0]](proxy, 2 * RUN_MS);
      for (const name of own) costs[name] = await cpu(proxies, name);
    });
  }
  if (flags.chart) fs.writeFileSync(flags.chart, chart(costs));
  if (wants('latency')) await withProxies(rig, undefined, (proxies) => latency(rig, proxies));
  if (wants('uvicorn')) await realWorkers(inRounds);
  if (wants('parked')) await parked(rig, names);
  if (wants('stream')) await slowReader(rig);
  if (wants('sessions')) await manySessions(rig, Number(flags.sessions), inRounds);
} finally {
  await rig.dispose();
}
