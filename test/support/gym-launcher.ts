// Starts servers as NeMo Gym's launcher does: each in its own directory, with the whole config in its environment.
import fs from 'node:fs';
import { onTestFinished } from 'vitest';
import { ask } from '../../src/admin/control.js';
import { send } from './client.js';
import { BIN, FIXTURES, freePort, ROOT, waitFor } from './site.js';

/** The processes that were started for a site, however far down. */
export function processesOf(site) {
  return fs.readdirSync('/proc').filter((pid) => {
    try {
      return fs.readFileSync(`/proc/${pid}/environ`).includes(`GYM_OF=${site.dir}\0`);
    } catch {
      return false;
    }
  });
}

/** `servers` has, by name: its `kind`, `folder`, `fixture`, any `settings` for gateway.yaml, and its Gym config. */
export async function launch(
  site,
  servers,
  { globals = {}, entrypoint = `${ROOT}/config/gateway_entrypoint.py` } = {},
) {
  // Test files that run at the same time get ranges of their own.
  const low = 32_000 + (Number(process.env.VITEST_POOL_ID) % 7) * 100;
  const gym = { port_range_low: low, port_range_high: low + 99, ...globals };
  for (const [name, { kind = 'resources_servers', folder, fixture, settings, ...own }] of Object.entries(servers)) {
    const server = { entrypoint: 'gateway_entrypoint.py', host: '127.0.0.1', port: await freePort(), num_workers: 2 };
    gym[name] = { [kind]: { [folder]: { ...server, ...own } } };
    fs.mkdirSync(`${site.dir}/${name}`, { recursive: true });
    fs.copyFileSync(entrypoint, `${site.dir}/${name}/gateway_entrypoint.py`);
    fs.copyFileSync(`${FIXTURES}/${fixture}`, `${site.dir}/${name}/${own.session_gateway?.app ?? 'app.py'}`);
    if (settings) fs.writeFileSync(`${site.dir}/${name}/gateway.yaml`, JSON.stringify(settings));
  }
  const started = Object.keys(servers).map((name) => [name, start(site, gym, name)]);
  onTestFinished(async () => {
    for (const [, server] of started) server.process.kill('SIGINT');
    await waitFor(() => processesOf(site).length === 0);
  });
  return Object.fromEntries(started);
}

function start(site, gym, name) {
  const env = {
    ...site.env,
    NEMO_GYM_CONFIG_DICT: JSON.stringify(gym),
    NEMO_GYM_CONFIG_PATH: name,
    SESSION_GATEWAY: BIN,
    PYTHONPATH: FIXTURES,
    TMPDIR: site.dir,
    GYM_OF: site.dir,
  };
  const options = { cwd: `${site.dir}/${name}`, env, stdio: ['ignore', 'pipe', 'pipe'] };
  const [{ port }] = Object.values(Object.values(gym[name])[0]);
  const directory = `${site.dir}/session-gateway-${process.getuid()}/${name}`;
  const server = {
    process: site.spawn([process.env.PYTHON, 'gateway_entrypoint.py'], options),
    url: `http://127.0.0.1:${port}`,
    directory,
    output: '',
    send: (path, options) => send(server.url, path, options),
    status: () => ask(`${directory}/run`, { command: 'status' }),
    /** Waits until the gateway listens and has all its workers, with none starting or stopping. */
    ready: (count = 2) =>
      waitFor(async () => {
        if (server.process.exitCode !== null) throw new Error(`${name} exited: ${server.output}`);
        const status = await server.status().catch(() => undefined);
        const states = status?.ready && status.workers.map(({ state }) => state).join();
        return states === Array(count).fill('ready').join() && status;
      }),
  };
  for (const stream of [server.process.stdout, server.process.stderr]) {
    stream.on('data', (text) => {
      server.output += text;
    });
  }
  return server;
}
