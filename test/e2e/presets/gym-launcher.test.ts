import fs from 'node:fs';
import { expect, test } from 'vitest';
import { playEpisodes } from '../../support/episodes.js';
import { launch, processesOf } from '../../support/gym-launcher.js';
import { BIN, FIXTURES, freePort, isAlive, waitFor } from '../../support/site.js';
import { newSite } from '../../support/sites.js';

test.each([
  ['SIGINT', 'exec "$0" gateway_entrypoint.py'],
  ['SIGKILL', 'exec "$0" gateway_entrypoint.py'],
  // This is how Gym starts a server when it keeps logs, and then only the shell gets its signal.
  ['SIGKILL', '(true && "$0" gateway_entrypoint.py; true) 2>&1 | cat'],
])("the entrypoint serves on Gym's port, and leaves no process after %s to: %s", async (signal, script) => {
  const site = newSite();
  const port = await freePort();
  await site.cli('init', '--entrypoint');
  fs.writeFileSync(site.file, `runtime_dir: ${site.runtimeDir}\n`);
  fs.copyFileSync(`${FIXTURES}/gym_app.py`, `${site.dir}/app.py`);
  const counter = { entrypoint: 'gateway_entrypoint.py', host: '127.0.0.1', port, num_workers: 2 };
  const gym = { note: `\${kept} {port}`, my_counter: { resources_servers: { counter } } };
  const env = {
    NEMO_GYM_CONFIG_DICT: JSON.stringify(gym),
    NEMO_GYM_CONFIG_PATH: 'my_counter',
    SESSION_GATEWAY: BIN,
    PYTHONPATH: FIXTURES,
    TMPDIR: site.dir,
  };
  const server = site.spawn(['bash', '-c', script, process.env.PYTHON], { env: { ...site.env, ...env } });
  await waitFor(async () => (await site.status().catch(() => ({}))).ready);
  expect(await playEpisodes(`http://127.0.0.1:${port}`, { count: 20, atOnce: 8 })).toMatchObject({ right: 20 });
  const { pid, workers } = await site.status();
  expect(workers).toHaveLength(2);
  server.kill(signal);
  await expect.poll(() => [pid, ...workers.map((worker) => worker.pid)].filter(isAlive)).toEqual([]);
});

const NEWER = { folder: 'counter', fixture: 'gym_newer.py' };
const play = (server) => playEpisodes(server.url, { count: 12, atOnce: 6, named: false });

test("it runs a file of another name within Gym's ports, outlives its gateway, and keeps its directory", async () => {
  const site = newSite();
  const globals = { port_range_low: 32_710, port_range_high: 32_720, head_server: { port: 32_711 } };
  const { counter } = await launch(site, { counter: { ...NEWER, session_gateway: { app: 'other.py' } } }, { globals });
  const before = await counter.ready();
  const { port_range } = JSON.parse(fs.readFileSync(`${counter.directory}/gateway.yaml`, 'utf8')).workers;
  expect(port_range).toEqual(['32710-32710', '32712-32720']);
  for (const { address } of before.workers) expect(address).toMatch(/:327(10|1[2-9]|20)$/);
  process.kill(before.pid, 'SIGKILL');
  expect(await play(counter)).toMatchObject({ right: 12 });
  const after = await counter.ready();
  expect(after.workers.map(({ id }) => id)).toEqual(before.workers.map(({ id }) => id));

  for (const pid of [counter.process.pid, after.pid]) process.kill(pid, 'SIGKILL');
  await expect.poll(() => processesOf(site)).toEqual([]);
  expect((await site.cli('owners', '-c', `${counter.directory}/gateway.yaml`, '--json')).json()).toHaveLength(12);
});

test.each([
  [{ refusal: 'it owns one GPU' }, 'needs num_workers=1: it owns one GPU'],
  [{ session_gateway: { atach: true } }, 'unknown key atach'],
  [{ has_no_routing: true, session_gateway: { attach: true } }, 'this Gym cannot be attached to'],
])('a server that cannot run so says why, and leaves no process: %j', async (config, reason) => {
  const site = newSite();
  const { counter } = await launch(site, { counter: { ...NEWER, ...config } });
  expect(await counter.process.exited).toEqual([1, null]);
  await expect.poll(() => counter.output).toContain(reason);
  expect(processesOf(site)).toEqual([]);
});

test.each(['session-owners', 'session-claims'])(
  "it attaches to Gym's own workers, which keep %s",
  async (owners_dir) => {
    const site = newSite();
    const { counter } = await launch(site, { counter: { ...NEWER, owners_dir, session_gateway: { attach: true } } });
    const { pid } = await counter.ready();
    expect(await play(counter)).toMatchObject({ right: 12 });
    expect((await counter.send('/ng-control/v1/checkpoint/save', { json: {} })).json.workers).toBe(2);
    process.kill(pid, 'SIGKILL');
    const { episodes, right } = await play(counter);
    expect([right, new Set(episodes.flatMap(({ owners }) => [...owners])).size]).toEqual([12, 2]);
    counter.process.kill('SIGKILL');
    await expect.poll(() => processesOf(site)).toEqual([]);
  },
);

test('the entrypoint that the first release wrote still serves', async () => {
  const entrypoint = `${FIXTURES}/gateway_entrypoint_v1.py`;
  const { counter } = await launch(newSite(), { counter: NEWER }, { entrypoint });
  expect(await play(counter)).toMatchObject({ right: 12 });
});
