// What the machine lacks costs only the sessions that have yet to start, and dead processes leave nothing behind.
import fs from 'node:fs';
import { expect, test } from 'vitest';
import { OrphanWatchdog } from '../../dist/runtime/orphan-watchdog.js';
import { identify } from '../../dist/system/process-identity.js';
import { writeRecord } from '../../dist/workers/records.js';
import { WorkerRegistry } from '../../dist/workers/worker-registry.js';
import { confine } from '../support/shortages.js';
import { isAlive, NODE_WORKER, uvicorn } from '../support/site.js';
import { newSite } from '../support/sites.js';

const call = (site, id) => site.send('/process', { json: {}, headers: { 'x-session-id': id } });
const OWN = { count: undefined, per_session: true, warm: 0 };
const FORKED = { ...OWN, command: uvicorn('dealer:app'), preload: true };

test.each([
  ['forked', FORKED],
  ['fresh', { ...OWN, command: NODE_WORKER }],
])(
  'out of processes, disk or memory, a new session gets a 503 that says so, and %s workers go on',
  async (_, workers) => {
    const site = newSite({ workers });
    const shortages = await confine(site);
    const { owner } = await call(await site.start(), 'old');
    for (const [kind, begin] of Object.entries(shortages)) {
      const end = await begin();
      expect(await call(site, kind)).toMatchObject({
        status: 503,
        kind: 'no_capacity',
        text: expect.stringContaining(`out of ${kind}`),
      });
      expect(await call(site, 'old')).toMatchObject({ status: 200, owner });
      end();
      await expect.poll(async () => (await call(site, kind)).status).toBe(200);
    }
    expect(site.logged(/could not start|before it was ready/)).toEqual([]);
  },
);

test('when the gateway and the importing process are both killed, the watchdog leaves nothing of either', async () => {
  // A line on the gateway's socket that is not the importing process's own must do no harm.
  const command = ['sh', '-c', 'echo 1 >&3; exec "$0" "$@"', ...FORKED.command];
  const site = await newSite({ workers: { ...FORKED, command, orphan_timeout: '1ms' } }).start();
  await call(site, 'a');
  const { importer, workers } = await site.status();
  process.kill(importer.pid, 'SIGSTOP');
  fs.writeFileSync(`${site.runtimeDir}/workers/${'a'.repeat(32)}.json.tmp`, '');
  await site.kill();
  process.kill(importer.pid, 'SIGKILL');
  await expect.poll(() => fs.readdirSync(`${site.runtimeDir}/workers`)).toEqual([]);
  await expect.poll(() => workers.filter(({ pid }) => isAlive(pid))).toEqual([]);
});

test('the watchdog stops workers however many there are', async () => {
  const site = newSite();
  const worker = site.spawn(['sleep', '600'], { detached: true });
  const launch = { id: 'a'.repeat(32), process: identify(worker.pid) };
  fs.mkdirSync(site.runtimeDir);
  writeRecord(site.runtimeDir, { ...launch, version: 1, name: 'worker-1', address: { path: '' }, state: 'ready' });
  const registry = new WorkerRegistry();
  for (let id = 0; id < 5000; id++) registry.add({ id, launch });
  const watchdog = new OrphanWatchdog(site.runtimeDir, registry);
  const directory = fs.openSync(site.runtimeDir, 'r');
  watchdog.watch({ orphanTimeoutMs: 0, stopTimeoutMs: 1000 }, directory);
  watchdog.startCountdown();
  fs.closeSync(directory);
  await expect.poll(() => worker.signalCode).toBe('SIGTERM');
});

test('a restart replaces every shared worker, of which a gateway that was killed in a restart leaves two', async () => {
  const site = await newSite({ workers: { ...OWN, warm: 1 } }).start();
  const sharedIds = async () => (await site.workers()).flatMap(({ use, id }) => (use === 'shared' ? id : []));
  const old = (await site.workers()).map(({ id }) => id);
  await site.kill();
  for (const path of old.map((id) => `${site.runtimeDir}/workers/${id}.json`))
    fs.writeFileSync(path, fs.readFileSync(path, 'utf8').replace('"taken"', '"shared"'));
  await site.start();
  expect((await sharedIds()).sort()).toEqual(old.sort());
  expect((await site.cli('restart')).code).toBe(0);
  await expect.poll(sharedIds).toEqual([expect.not.stringMatching(old.join('|'))]);
});
