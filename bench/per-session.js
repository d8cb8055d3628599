// npm run bench:per-session [-- start,rate,many]
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import http from 'node:http';
import { loadavg } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { send } from '../test/support/client.js';
import { Site, waitFor } from '../test/support/site.js';
import { HERE, ownSite, PYTHON, post } from './own-site.js';
import { cpuMicroseconds, family, median, total } from './usage.js';

const SESSIONS = 10;
const MANY = 1000;
const RATE_MS = 5000;
const PLAYERS = 8;
const IDLE_MS = 30_000;

const agent = new http.Agent({ keepAlive: true });
const round = (value) => Number(value.toPrecision(3));
const pssMegabytes = (pid) => /^Pss:\s*(\d+)/m.exec(fs.readFileSync(`/proc/${pid}/smaps_rollup`, 'utf8'))[1] / 976.5625;

/** Each session must find exactly its own frame. */
async function checked(replying) {
  const reply = await replying;
  assert.equal(reply.status, 200, reply.text);
  assert.equal(reply.json.frames, 1);
}

async function medianMs(times, action, pauseMs = 0) {
  const spans = [];
  while (spans.length < times) {
    await sleep(pauseMs);
    const startMs = performance.now();
    await action();
    spans.push(performance.now() - startMs);
  }
  return round(median(spans));
}

async function perSecond(action) {
  const startMs = performance.now();
  let count = 0;
  const play = async () => {
    for (; performance.now() - startMs < RATE_MS; count++) await action();
  };
  await Promise.all(Array.from({ length: PLAYERS }, play));
  return round((1000 * count) / (performance.now() - startMs));
}

async function withGateway(workers, measure) {
  const site = ownSite('frames:app', { max: MANY + 100, warm: 0, ...workers });
  const call = (id, path) => checked(post(site, id, path, agent));
  const open = (id = randomUUID()) => call(id, '/seed').then(() => id);
  try {
    return await measure({ site: await site.start(), call, open });
  } finally {
    await site.dispose();
  }
}

/** Each request is served by a new fork, which then exits. */
async function withGunicorn(workers, app, measure) {
  const site = new Site();
  const socketPath = `${site.dir}/gunicorn.sock`;
  const flags = `--preload --max-requests 1 --log-level error --workers ${workers} --bind unix:${socketPath} ${app}`;
  const env = { ...site.env, HOME: site.dir, PYTHONPATH: HERE, PYTHONDONTWRITEBYTECODE: '1' };
  site.spawn([PYTHON, '-m', 'gunicorn', ...flags.split(' ')], { env });
  const seed = () => checked(send('http://gunicorn', '/seed', { json: {}, socketPath }));
  try {
    await waitFor(() => fs.existsSync(socketPath));
    await sleep(100 * workers);
    await seed();
    return await measure(seed);
  } finally {
    await site.dispose();
  }
}

async function start() {
  const measure = async ({ site, open }) => {
    const ms = await medianMs(SESSIONS, open, 200);
    const pids = (await site.workers()).filter(({ use }) => use === 'taken').map(({ pid }) => pid);
    return { 'seed to reply, ms': ms, 'PSS for each session, MB': round(total(pids, pssMegabytes) / SESSIONS) };
  };
  return {
    forked: await withGateway({}, measure),
    fresh: await withGateway({ preload: false }, measure),
    // Without a pause, each request waits for its fork.
    gunicorn: { 'seed to reply, ms': await withGunicorn(1, 'frames:wsgi', (seed) => medianMs(SESSIONS, seed)) },
  };
}

async function rate() {
  const measure = ({ open, call }) =>
    perSecond(async () => {
      const id = await open();
      for (const path of ['/call', '/close']) await call(id, path);
    });
  const rows = {
    forked: await withGateway({ warm: 2 }, measure),
    fresh: await withGateway({ warm: 2, preload: false }, measure),
  };
  for (const workers of [2, 8])
    rows[`gunicorn, ${workers} workers`] = await withGunicorn(workers, 'frames:wsgi', perSecond);
  return rows;
}

function many() {
  return withGateway({}, async ({ site, open, call }) => {
    const ids = [];
    const fillTo = async (count) => {
      let left = count - ids.length;
      const fill = async () => {
        while (left-- > 0) ids.push(await open());
      };
      await Promise.all([fill(), fill(), fill()]);
    };
    const startOneMore = async () => {
      const id = await open();
      // The close is left out of the time, and is over before the next start.
      setImmediate(() => call(id, '/close'));
    };
    const costs = async () => {
      let turn = 0;
      const callNext = () => call(ids[turn++ % SESSIONS], '/call');
      await medianMs(1000, callNext);
      const gatewayUs = cpuMicroseconds(site.gateway.pid);
      const startMs = await medianMs(21, startOneMore, 200);
      return {
        'load average': round(loadavg()[0]),
        'start, ms': startMs,
        "gateway's CPU meanwhile, ms each": round((cpuMicroseconds(site.gateway.pid) - gatewayUs) / 21_000),
        'call, ms': await medianMs(1000, callNext),
        'status, ms': await medianMs(7, async () => assert.equal((await site.cli('status')).code, 0)),
        'status --json, ms': await medianMs(7, async () => (await site.cli('status', '--json')).json()),
      };
    };
    await fillTo(SESSIONS);
    const few = await costs();
    await fillTo(MANY);
    const all = await costs();
    const { workers, importer } = await site.status();
    const others = family(site.gateway.pid, 1);
    const pids = workers.filter(({ sessions }) => sessions > 0).map(({ pid }) => pid);
    assert.ok(pids.length === MANY && others.includes(importer.pid));
    const used = () => [others, pids].map((group) => total(group, cpuMicroseconds));
    const before = used();
    await sleep(IDLE_MS);
    const [gateway, forks] = used().map((us, index) => round((us - before[index]) / 1000 / IDLE_MS));
    console.log(`Idle with ${MANY} sessions: the gateway takes ${gateway} of a core, and the workers ${forks}.`);
    console.log(`PSS for each session: ${round(total(pids, pssMegabytes) / MANY)} MB.`);
    console.log(`Stopping them all: ${await medianMs(1, () => site.cli('stop'))} ms.`);
    const ratio = Object.fromEntries(Object.keys(few).map((name) => [name, round(all[name] / few[name])]));
    return { [`${SESSIONS} workers`]: few, [`${MANY} workers`]: all, ratio };
  });
}

const PARTS = { start, rate, many };
for (const name of process.argv[2]?.split(',') ?? Object.keys(PARTS)) {
  console.log(`${name}, with a load average of ${loadavg()[0].toFixed(1)} before it:`);
  console.table(await PARTS[name]());
}
agent.destroy();
