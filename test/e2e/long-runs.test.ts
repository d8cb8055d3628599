// What someone needs who runs heavy workers for days: slots, a limit on memory, quick deploys and the causes of old losses.

import fs from 'node:fs';
import { expect, test } from 'vitest';
import { playEpisodes } from '../support/episodes.js';
import { gym } from '../support/gym.js';
import { sized } from '../support/long-form.js';
import { isAlive, NODE_WORKER, sha256, uvicorn, waitFor } from '../support/site.js';
import { embed, embedGym, newSite, start, startGym } from '../support/sites.js';

const MIB = 2 ** 20;
const deviceOf = ({ pid }) => /DEVICE=([^\0]*)/.exec(fs.readFileSync(`/proc/${pid}/environ`, 'utf8'))[1];

async function devices(site, count) {
  await expect.poll(async () => (await site.workers()).map(({ state }) => state)).toEqual(Array(count).fill('ready'));
  return (await site.workers()).map(deviceOf).sort();
}

test('each slot is taken once, through a crash, a restart, a new gateway and scaling', async () => {
  const site = await start({ workers: { count: 3, env: { DEVICE: 'gpu{slot}' } } });
  const all = ['gpu0', 'gpu1', 'gpu2'];
  expect(await devices(site, 3)).toEqual(all);
  await site.killWorker((await site.workers())[1].id);
  expect(await devices(site, 3)).toEqual(all);
  expect((await site.workers()).map(({ slot, restarts }) => [slot, restarts]).sort()).toEqual([
    [0, 0],
    [1, 1],
    [2, 0],
  ]);
  await site.cli('restart', '--surge', '2');
  expect(await devices(site, 3)).toEqual(all);
  await site.kill();
  await site.start();
  await site.killWorker((await site.workers()).find(({ slot }) => slot === 0).id);
  expect(await devices(site, 3)).toEqual(all);
  await site.cli('scale', '2');
  expect(await devices(site, 2)).toEqual(['gpu0', 'gpu1']);
});

test('an unknown placeholder is pointed out', async () => {
  const { stdout, stderr } = await newSite({ workers: { env: { DEVICE: '{index}' } } }).cli('check');
  expect(stdout + stderr).toContain(
    '{index} is passed on as it is. The placeholders are {socket}, {port}, {slot} and {dir}',
  );
});

test("a worker's memory includes its children's", async () => {
  const child = 'globalThis.kept = Buffer.alloc(200 * 2 ** 20, 1); setInterval(() => {}, 1000)';
  const command = ['sh', '-c', `"$1" -e '${child}' & exec "$@"`, '-', ...NODE_WORKER];
  const site = await embed({ workers: { command, count: 1 } });
  await expect.poll(async () => (await site.workers())[0].rss_bytes).toBeGreaterThan(200 * MIB);
  expect((await site.cli('status')).stdout).toMatch(/MEMORY\n.* \d{3} MiB/);
});

test('under 64 episodes at once, a leaking worker is replaced again and again, and no session is lost', async () => {
  const site = await embedGym(
    { close_retry_window: '1s' },
    { workers: { command: uvicorn('leaking:app'), max_memory: '120MiB', probe_interval: '500ms', probe_failures: 60 } },
  );
  const replacements = sized(2, 10);
  const more = () => site.logged(/past workers.max_memory: replacing it/).length <= replacements;
  const { episodes, right } = await playEpisodes(site.url, { more, named: true });
  expect(right).toBe(episodes.length);
  expect(episodes.flatMap(({ refusals }) => refusals)).toEqual([]);
  expect(new Set(episodes.flatMap(({ owners }) => [...owners])).size).toBeGreaterThanOrEqual(replacements + 2);
  expect((await site.status()).recent_losses).toEqual([]);
});

test('a worker that is past the limit from its start is reported, and not replaced over and over', async () => {
  const site = await embed({ workers: { count: 1, max_memory: '1MiB', probe_interval: '50ms' } });
  expect(site.logged(/already, so it will not be replaced/)).toHaveLength(1);
  await site.send('/');
  expect((await site.workers()).map(({ name }) => name)).toEqual(['worker-1']);
});

test('with --surge all, new sessions get the new code while old ones still hold their workers', async () => {
  const site = await embedGym({ close_retry_window: '100ms' }, { workers: { count: 3 } });
  const old = await Promise.all(['a', 'b', 'c'].map((id) => gym(site).seed(id)));
  const restart = site.spawn([process.execPath, site.bin, 'restart', '--surge', 'all'], { stdio: 'pipe' });
  let printed = '';
  for (const stream of [restart.stdout, restart.stderr]) stream.on('data', (data) => (printed += data));
  await expect.poll(() => printed).toMatch(/is draining.*1 open session.*To hurry: "drain WORKER --deadline/s);
  await expect
    .poll(async () => (await site.workers()).map(({ state }) => state).sort())
    .toEqual([...Array(3).fill('draining'), ...Array(3).fill('ready')]);
  for (const id of ['d', 'e', 'f'])
    expect(old.map(({ owner }) => owner)).not.toContain((await gym(site).seed(id)).owner);
  for (const [index, id] of ['a', 'b', 'c'].entries()) {
    expect(await gym(site).call(id)).toMatchObject({ status: 200, owner: old[index].owner });
    await gym(site).close(id);
  }
  expect(await restart.exited).toEqual([0, null]);
  await expect.poll(() => printed).toContain('Restarted 3 workers.');
  expect((await site.cli('restart', '--surge', '0')).stderr).toContain('must be a whole number from 1, or all');
});

test("a loss is found by ID or hash after its owner file and its gateway have gone, with its worker's name", async () => {
  const site = await embedGym({ close_retry_window: '200ms' });
  const { owner } = await gym(site).seed('episode-1');
  const { name } = (await site.workers()).find(({ id }) => id === owner);
  await site.killWorker(owner);
  expect((await site.status()).recent_exits).toMatchObject([{ worker: name, sessions: 1 }]);
  await waitFor(() => site.ownerFiles().length === 0);
  await site.stop();
  for (const key of ['episode-1', sha256('episode-1').slice(0, 12)]) {
    const found = (await site.cli('owners', key, '--json')).json();
    expect(found).toMatchObject({ state: 'lost', cause: 'owner_exited', owner, worker_name: name, forgotten: true });
  }
  expect((await site.cli('owners', 'episode-1')).stdout).toMatch(
    new RegExp(`${name}.*the worker that held it exited`, 's'),
  );
  expect(fs.readFileSync(`${site.runtimeDir}/losses.jsonl`, 'utf8')).not.toContain('episode-1');
  expect((await site.cli('owners', 'episode-2')).code).toBe(1);
});

test('the access log has the session on the request that created it, and the ID of a trace', async () => {
  const site = await startGym({}, { log: { access: true }, workers: { command: uvicorn('counter:light'), count: 1 } });
  const trace = '4bf92f3577b34da6a3ce929d0e0e4736';
  const { json } = await site.send('/seed_session', {
    json: {},
    headers: { traceparent: `00-${trace}-00f067aa0ba902b7-01` },
  });
  await expect
    .poll(() => site.logs.find(({ path }) => path === '/seed_session'))
    .toMatchObject({ session: sha256(json.resources_session_id).slice(0, 12), trace_id: trace });
});

test('stop waits for a gateway that holds its directory and takes no commands yet', async () => {
  const site = await start();
  // The gateway makes the socket again within a few seconds, and until then looks as it does early in its start.
  fs.rmSync(`${site.runtimeDir}/control.sock`);
  expect(await site.cli('stop')).toMatchObject({ code: 0, stdout: 'Stopped.\n' });
  await site.gateway.exited;
});

test('a worker that died while no gateway ran is named in the log', async () => {
  const site = await start();
  const [{ pid, name }] = await site.workers();
  await site.kill();
  process.kill(pid, 'SIGKILL');
  await waitFor(() => !isAlive(pid));
  await site.start();
  expect(site.logged(/while no gateway ran/)).toMatchObject([{ worker: name }]);
});
