import fs from 'node:fs';
import { expect, test } from 'vitest';
import { ROOT } from '../support/site.js';
import { newSite } from '../support/sites.js';

/** Runs the entrypoint with a gateway that exits at once. Gives the config that it wrote, or else its complaint. */
async function configFor(section, settings = {}) {
  const site = newSite();
  fs.writeFileSync(`${site.dir}/gateway.yaml`, JSON.stringify(settings));
  fs.writeFileSync(`${site.dir}/app.py`, '');
  const game = { entrypoint: 'gateway_entrypoint.py', host: '127.0.0.1', port: 1, session_gateway: section };
  const env = {
    ...site.env,
    NEMO_GYM_CONFIG_DICT: JSON.stringify({ game: { resources_servers: { game } } }),
    NEMO_GYM_CONFIG_PATH: 'game',
    SESSION_GATEWAY: '/bin/true',
    TMPDIR: site.dir,
  };
  const command = [process.env.PYTHON, `${ROOT}/config/gateway_entrypoint.py`];
  const entrypoint = site.spawn(command, { env, stdio: ['ignore', 'ignore', 'pipe'] });
  const [output, [code]] = await Promise.all([entrypoint.stderr.toArray(), entrypoint.exited]);
  if (code !== 0) return output.join('');
  return JSON.parse(fs.readFileSync(`${site.dir}/session-gateway-${process.getuid()}/game/gateway.yaml`, 'utf8'));
}

test.each([
  ['its section', { per_session: true, preload: true, recover: true }, {}],
  ['gateway.yaml', {}, { workers: { per_session: true, preload: true }, sessions: { recover: 'replay' } }],
])('the entrypoint takes per_session, preload and recovery from %s', async (_name, section, settings) => {
  const { workers, sessions } = await configFor(section, settings);
  expect(workers).toEqual({
    per_session: true,
    preload: true,
    stop_timeout: 0.5,
    command: [expect.any(String), expect.any(String), '{port}', 'preloaded'],
    cwd: expect.any(String),
  });
  expect(sessions).toEqual({ preset: 'nemo-gym-resources', recover: 'replay' });
});

test.each([
  [{ preload: 'yes' }, 'session_gateway.preload must be true or false'],
  [{ per_session: true, attach: true }, 'per_session needs the gateway to start the workers'],
])('the entrypoint refuses %j', async (section, reason) => {
  expect(await configFor(section)).toContain(reason);
});
