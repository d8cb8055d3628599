// npm run bench:soak [-- MINUTES]: every feature at once, under faults, and what is left afterwards.
import fs from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { python, valkey } from '../scripts/tools.js';
import { playEpisodes } from '../test/support/episodes.js';
import { random } from '../test/support/random.js';
import { freePort, Site, uvicorn, waitFor } from '../test/support/site.js';
import { Store } from '../test/support/store.js';
import { REPORTING, report } from './usage.js';

Object.assign(process.env, { PYTHON: await python(), VALKEY: await valkey(), PYTHONDONTWRITEBYTECODE: '1' });
const endMs = Date.now() + Number(process.argv[2] ?? 20) * 60_000;
const dice = random(1);
const sites = Array.from({ length: 4 }, () => new Site());
const [storeSite, ...hosts] = sites;
const store = new Store(storeSite);
const killOne = (processes) => process.kill(dice.pick(processes).pid, 'SIGKILL');

async function succeed(host, ...command) {
  const { code, stderr } = await host.cli(...command);
  if (code !== 0) throw new Error(`${command.join(' ')}: ${stderr}`);
}

const FAULTS = {
  'kill a worker': async (host) => killOne(await host.workers()),
  'kill a front': async (host) => killOne((await host.status()).fronts),
  // The first host's primary lives throughout, so that a leak in it would show.
  'kill a gateway': (_, other) => other.kill().then(() => other.start()),
  upgrade: (_, other) => succeed(other, 'stop', '--keep-workers').then(() => other.start()),
  'leave and join': (_, other) => succeed(other, 'drain', '--host').then(() => other.start()),
  async pause(host) {
    host.gateway.kill('SIGSTOP');
    await sleep(dice.pick([1000, 12_000]));
    host.gateway.kill('SIGCONT');
  },
  reload: (host) => succeed(host.configure({ workers: { max_sessions: dice.pick([4, 8, 16]) } }), 'reload'),
  restart: (host) => succeed(host, 'restart'),
  'empty the store': () => store.call('FLUSHALL'),
  'kill the store': () =>
    store
      .kill()
      .then(() => sleep(dice.below(4000)))
      .then(() => store.start()),
};

async function atRest() {
  await waitFor(async () => hosts.every((host) => host.ownerFiles().length === 0), 120_000);
  await waitFor(async () => (await hosts[0].workers()).length === 1, 120_000);
  const ids = (await store.call('KEYS', '*:id:*')).length;
  const statuses = await Promise.all(hosts.map((host) => host.status()));
  const workers = statuses.flatMap((status) => status.workers);
  const held = await Promise.all(
    workers.map(({ id }) => hosts[0].send('/held', { headers: { 'x-ng-session-owner': id } })),
  );
  const { heapUsed } = await report(hosts[0]);
  return {
    'heap MB': Number((heapUsed / 1e6).toFixed(1)),
    descriptors: fs.readdirSync(`/proc/${hosts[0].gateway.pid}/fd`).length,
    'in flight or queued':
      workers.reduce((sum, { in_flight }) => sum + in_flight, 0) +
      statuses.reduce((sum, { queued }) => sum + queued, 0),
    "state in workers' memory": held.reduce((sum, { json }) => sum + json.sessions, 0),
    'IDs in the store': ids,
  };
}

let over = false;
try {
  await store.start();
  hosts[0].env.NODE_OPTIONS = REPORTING;
  for (const host of hosts) {
    const workers = {
      command: uvicorn('counter:app'),
      min: 1,
      max: 3,
      max_sessions: 8,
      shrink_after: '5s',
      recycle_after: 2000,
    };
    const sessions = { preset: 'nemo-gym-resources', close_retry_window: '2s', linger: '20s', idle_timeout: '30s' };
    const fleet = { store: store.address, listen: await freePort(), secret: 'x'.repeat(16), lease: '8s' };
    await host.configure({ fronts: 2, workers, sessions, fleet, admin: { listen: 0 } }).start();
  }
  const anyUrl = () => dice.pick(hosts).url;
  await playEpisodes(anyUrl, { count: 1000, atOnce: 48 });
  const before = await atRest();
  const playing = playEpisodes(anyUrl, { atOnce: 48, more: () => !over });
  let faults = 0;
  for (; Date.now() < endMs; faults++) {
    const name = dice.pick(Object.keys(FAULTS));
    console.error(name);
    await FAULTS[name](dice.pick(hosts), dice.pick(hosts.slice(1)));
    await sleep(1000 + dice.below(3000));
  }
  over = true;
  const { episodes, ...counts } = await playing;
  const longest = episodes.reduce((most, { startedAtMs, endedAtMs }) => Math.max(most, endedAtMs - startedAtMs), 0);
  console.table({
    run: { faults, episodes: episodes.length, ...counts, 'longest episode, s': Math.round(longest / 1000) },
  });
  console.table({ before, after: await atRest() });
  const complaints = hosts.map(({ stderr }) => stderr).join('');
  if (complaints) console.error(complaints);
  if (counts.wrong > 0 || complaints) process.exitCode = 1;
} finally {
  over = true;
  for (const site of sites.reverse()) await site.dispose();
}
