// npm run bench [-- --only cpu,latency,parked,stream,sessions] [--proxies A,B] [--loads A,B] [--rounds N] [--chart FILE]
import fs from 'node:fs';
import { parseArgs } from 'node:util';
import { chart } from './chart.js';
import { fixedRate, LOADS, openSessions } from './loads.js';
import { manySessions, parked, slowReader } from './memory.js';
import { PROXIES, Rig } from './rig.js';
import { cpuMicroseconds, median, memoryBytes, total } from './usage.js';

const text = (value) => ({ type: 'string', default: value });
const { values: flags } = parseArgs({
  options: {
    only: text('cpu,latency,parked,stream,sessions'),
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

async function cpu(all) {
  const costs = {};
  for (const name of flags.loads.split(',')) {
    const proxies = all.filter((proxy) => name !== 'WebSocket echo' || !proxy.name.includes('aiohttp'));
    const results = await inRounds(proxies, async (proxy) => {
      const [before, startMs] = [total(proxy.pids, cpuMicroseconds), performance.now()];
      const done = await LOADS[name](proxy, RUN_MS);
      return {
        cost: (total(proxy.pids, cpuMicroseconds) - before) / done,
        rate: (done * 1000) / (performance.now() - startMs),
      };
    });
    costs[name] = Object.fromEntries(proxies.map((proxy, index) => [proxy.name, results[index].cost]));
    const row = ({ cost, rate }, { pids }) => ({
      'CPU µs': rounded(cost, 1),
      '× HAProxy': rounded(cost / costs[name].HAProxy, 2),
      'a second': rounded(rate),
      'RSS MB': rounded(total(pids, memoryBytes) / 1e6),
    });
    console.log(name);
    console.table(Object.fromEntries(proxies.map((proxy, index) => [proxy.name, row(results[index], proxy)])));
  }
  if (flags.chart) fs.writeFileSync(flags.chart, chart(costs));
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
  const proxies = [];
  for (const name of wants('cpu') || wants('latency') ? names : []) {
    const proxy = await rig.start(name);
    proxies.push({ ...proxy, sessions: await openSessions(proxy, 1000) });
  }
  for (const proxy of proxies) await LOADS['small call'](proxy, 2 * RUN_MS);
  if (wants('latency')) await latency(rig, proxies);
  if (wants('cpu')) await cpu(proxies);
  for (const proxy of proxies) await proxy.stop();
  if (wants('parked')) await parked(rig, names);
  if (wants('stream')) await slowReader(rig);
  if (wants('sessions')) await manySessions(rig, Number(flags.sessions), inRounds);
} finally {
  await rig.dispose();
}
