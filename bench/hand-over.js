// npm run bench:hand-over [-- ROUNDS]
// What handing sessions to another host costs, beside a move within one. bench:rollout has what clients see meanwhile.
import http from 'node:http';
import { python, valkey } from '../scripts/tools.js';
import { freePort, Site, uvicorn, waitFor } from '../test/support/site.js';
import { Store } from '../test/support/store.js';

const [rounds = 3] = process.argv.slice(2);
const SESSIONS = 1000;
const CALLS = 20;
const GYM = { preset: 'nemo-gym-resources', recover: 'replay' };
const times = (count, work) => Promise.all(Array.from({ length: count }, work));

/** Gives `run` a way to start hosts of one fleet. */
async function withFleet(config, run) {
  const sites = [new Site()];
  try {
    const store = await new Store(sites[0]).start();
    return await run(async () => {
      const fleet = { store: store.address, listen: await freePort(), secret: 'x'.repeat(16) };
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

async function compare() {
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

process.env.PYTHON = await python();
process.env.VALKEY = await valkey();
const rows = [];
for (let round = 0; round < Number(rounds); round++) rows.push(await compare());
console.log(`${SESSIONS} sessions of ${CALLS} calls`);
console.table(rows);
