// npm run bench:rebuild
// How long a rebuild takes, beside the same calls sent straight to a uvicorn worker, and what a long journal costs in memory.
import http from 'node:http';
import { python } from '../scripts/tools.js';
import { send } from '../test/support/client.js';
import { Site, uvicorn, waitFor } from '../test/support/site.js';
import { memoryBytes } from './usage.js';

const SESSIONS = 1000;
const CALLS = 20;
/** As many as the gateway replays on one worker. */
const AT_ONCE = 16;

/** Each session is a seed and then further calls, `calls` in all. Gives the milliseconds. */
async function play(url, { socketPath, name, sessions = SESSIONS, calls = CALLS, padding = '' }) {
  const agent = new http.Agent({ keepAlive: true });
  const startMs = performance.now();
  let started = 0;
  const player = async () => {
    while (started < sessions) {
      const json = { resources_session_id: `${name}-${started++}` };
      const { cookie } = await send(url, '/seed_session', { json, agent, socketPath });
      const call = { json: { count: 1, padding }, headers: { cookie }, agent, socketPath };
      for (let turn = 1; turn < calls; turn++) await send(url, '/increment_counter', call);
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, player));
  agent.destroy();
  return performance.now() - startMs;
}

/** Kills the first worker, and gives the milliseconds until that many sessions have been rebuilt. */
async function killAndRebuild(site, first, count) {
  const startMs = performance.now();
  process.kill(first.pid, 'SIGKILL');
  await waitFor(async () => (await site.status()).recovery.recovered === count, 300_000);
  return performance.now() - startMs;
}

async function withGateway(measure) {
  const site = new Site();
  const sessions = { preset: 'nemo-gym-resources', recover: 'replay', replay: { max_bytes: '256MiB' } };
  try {
    await site.configure({ workers: { command: uvicorn('counter:app'), count: 1 }, sessions }).start();
    await measure(site, (await site.workers())[0]);
  } finally {
    await site.dispose();
  }
}

process.env.PYTHON = await python();
await withGateway(async (site, first) => {
  await play(site.url, { name: 'recorded' });
  await site.cli('scale', '2');
  const socketPath = (await site.workers()).find(({ id }) => id !== first.id).address.replace('unix:', '');
  const directMs = await play(site.url, { name: 'direct', socketPath });
  const rebuildMs = await killAndRebuild(site, first, SESSIONS);
  const row = { 'direct ms': Math.round(directMs), 'rebuild ms': Math.round(rebuildMs) };
  console.table({
    [`${SESSIONS} sessions of ${CALLS} calls`]: { ...row, ratio: Number((rebuildMs / directMs).toFixed(2)) },
  });
});

const rows = {};
for (const calls of [250, 2500]) {
  await withGateway(async (site, first) => {
    const megabytes = (bytes) => Math.round(bytes / 1e6);
    await play(site.url, { name: 'long', sessions: 4, calls, padding: 'x'.repeat(32 * 1024) });
    const recording = megabytes(memoryBytes(site.gateway.pid));
    await killAndRebuild(site, first, 4);
    rows[`4 sessions of ${calls} calls`] = {
      'journals MB': megabytes((await site.status()).recovery.journal_bytes),
      'RSS MB, recorded': recording,
      'RSS MB, rebuilt': megabytes(memoryBytes(site.gateway.pid)),
    };
  });
}
console.table(rows);
