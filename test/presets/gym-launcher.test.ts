import fs from 'node:fs';
import { expect, test } from 'vitest';
import { playEpisodes } from '../support/episodes.js';
import { BIN, FIXTURES, freePort, isAlive, waitFor } from '../support/site.js';
import { newSite } from '../support/sites.js';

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
