import { execFile } from 'node:child_process';
import fs from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { send } from '../support/client.js';
import { runCommand } from '../support/commands.js';
import { sized } from '../support/long-form.js';
import { BIN, freePort, isAlive, ROOT, waitFor } from '../support/site.js';
import { newSite } from '../support/sites.js';

// Like systemd, this keeps the socket open and starts the gateway again each time that it exits.
const SUPERVISOR = `trap 'exit' TERM; while [ ! -e done ]; do sh -c 'LISTEN_PID=$$ exec "$@"' - "$@"; done`;

async function activate(site, listen) {
  const variables = ['FIXTURE_DIR', 'NODE_OPTIONS', 'COMPILED_CHUNKS'].flatMap((name) => ['-E', name]);
  const gateway = [process.execPath, BIN, 'run'];
  const activator = site.spawn(
    [process.env.SOCKET_ACTIVATE, '-l', listen, ...variables, 'sh', '-c', SUPERVISOR, '-', ...gateway],
    { stdio: ['ignore', 'ignore', 'pipe'] },
  );
  let printed = '';
  activator.stderr.on('data', (data) => {
    printed += data;
  });
  await waitFor(() => printed.includes('Listening on'));
  return () => fs.writeFileSync(join(site.dir, 'done'), '');
}

test.for([
  { fronts: 1, upgrades: sized(4, 20) },
  { fronts: 2, upgrades: sized(2, 3) },
])('with $fronts fronts, $upgrades upgrades refuse no connection and lose no session', async ({ fronts, upgrades }) => {
  const site = newSite({ fronts });
  const port = await freePort();
  const stopRestarting = await activate(site, `127.0.0.1:${port}`);
  let isOver = false;
  const outcomes = [];
  const client = async (id) => {
    const headers = { 'x-session-id': id, connection: 'close' };
    const owners = new Set();
    while (!isOver) {
      const reply = await send(`http://127.0.0.1:${port}`, '/', { headers }).catch((error) => ({ status: error.code }));
      outcomes.push(reply.status);
      owners.add(reply.owner);
    }
    return owners.size;
  };
  const clients = Promise.all(['a', 'b'].map(client));
  const servingAgain = async () => {
    const before = outcomes.length;
    await waitFor(() => outcomes.length > before + 4);
    return (await site.status()).pid;
  };
  const pids = new Set();
  try {
    for (let round = 0; round < upgrades; round++) {
      const pid = await servingAgain();
      pids.add(pid);
      expect((await runCommand(site, 'stop', '--keep-workers')).code).toBe(0);
      await waitFor(() => !isAlive(pid));
    }
    await servingAgain();
  } finally {
    isOver = true;
    stopRestarting();
  }
  expect(await clients).toEqual([1, 1]);
  expect([pids.size, [...new Set(outcomes)]]).toEqual([upgrades, [200]]);
  expect((await site.status()).listen).toBe(`127.0.0.1:${port}`);
});

test('a connection made while a killed gateway is replaced is served, and no worker inherits the socket', async () => {
  const site = newSite();
  const port = await freePort();
  const stopRestarting = await activate(site, `127.0.0.1:${port}`);
  const call = () => send(`http://127.0.0.1:${port}`, '/', { headers: { 'x-session-id': 'a', connection: 'close' } });
  const { owner } = await call();
  const { pid, workers } = await site.status();
  const socket = fs.readlinkSync(`/proc/${pid}/fd/3`);
  for (const worker of workers) {
    const open = fs.readdirSync(`/proc/${worker.pid}/fd`).filter((fd) => fd === '3');
    expect(open.map((fd) => fs.readlinkSync(`/proc/${worker.pid}/fd/${fd}`))).not.toContain(socket);
    expect(fs.readFileSync(`/proc/${worker.pid}/environ`, 'utf8')).not.toContain('LISTEN_');
  }
  process.kill(pid, 'SIGKILL');
  await waitFor(() => !isAlive(pid));
  expect(await call().finally(stopRestarting)).toMatchObject({ status: 200, owner });
});

test("the manual's units pass systemd-analyze verify", async () => {
  const site = newSite();
  const manual = fs.readFileSync(`${ROOT}/docs/operating.md`, 'utf8');
  const paths = [...manual.matchAll(/as `(session-gateway\.\w+)`.*?```ini\n(.*?)```/gs)].map(([, name, unit]) => {
    fs.writeFileSync(join(site.dir, name), unit.replaceAll('/srv/app/.venv/bin/session-gateway', process.execPath));
    return join(site.dir, name);
  });
  expect(paths).toHaveLength(2);
  // The machine's own units may be absent, so an empty one stands for the target that every unit needs.
  fs.writeFileSync(join(site.dir, 'sysinit.target'), '[Unit]\nDescription=empty\n');
  const env = { ...process.env, SYSTEMD_UNIT_PATH: site.dir, TMPDIR: site.dir };
  const verdict = await promisify(execFile)(process.env.SYSTEMD_ANALYZE, ['verify', '--man=no', ...paths], { env });
  expect(verdict).toEqual({ stdout: '', stderr: '' });
});
