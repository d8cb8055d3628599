import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { hostname } from 'node:os';
import { expect, test } from 'vitest';
import { ask } from '../../src/admin/control.js';
import { send } from '../support/client.js';
import { gym } from '../support/gym.js';
import { mountTmpfs } from '../support/installs.js';
import { isAlive } from '../support/site.js';
import { newSite, start, startGym } from '../support/sites.js';
import { followWatchdog } from '../support/watchdogs.js';

const living = (workers) => workers.filter(({ pid }) => isAlive(pid));

test.each([1, 2])(
  "the gateway's own files and sockets come back when they are removed, with %i fronts",
  async (fronts) => {
    const sockets = {
      listen: 'unix:.session-gateway/public.sock',
      admin: { listen: 'unix:.session-gateway/admin.sock' },
    };
    const site = newSite({ fronts, sessions: { preset: 'nemo-gym-resources' }, ...sockets });
    const inherited = { 'risky-tools': '"pay"\n', 'recent-losses.json': '{"version":1,"losses":[],"exits":[]}' };
    fs.mkdirSync(site.runtimeDir, { mode: 0o700 });
    for (const [name, text] of Object.entries({ ...inherited, leftovers: '0123456789ab gone gone\n' }))
      fs.writeFileSync(`${site.runtimeDir}/${name}`, text);
    await site.start();
    const via = (name) => (path, options) =>
      send('http://localhost', path, { ...options, socketPath: `${site.runtimeDir}/${name}` });
    const { seed, call } = gym({ send: via('public.sock') });
    await seed('a');
    const paths = [
      'lock',
      'control.sock',
      'warden',
      'cookie-name',
      'rules.json',
      'risky-tools',
      'leftovers',
      'recent-losses.json',
      'worker-names.json',
      'reserve',
      'public.sock',
      'admin.sock',
    ].map((name) => `${site.runtimeDir}/${name}`);
    for (const path of paths) fs.rmSync(path, { recursive: true });
    await expect.poll(() => paths.filter((path) => !fs.existsSync(path))).toEqual([]);
    for (const [name, text] of Object.entries(inherited))
      expect(fs.readFileSync(`${site.runtimeDir}/${name}`, 'utf8')).toBe(text);
    expect((await call('a')).json.count).toBe(1);
    expect((await via('admin.sock')('/status')).json).toMatchObject({ ready: true, troubles: [] });
    fs.rmSync(`${site.runtimeDir}/lock`, { recursive: true });
    expect((await site.cli('run', '--listen', '0')).stderr).toContain('another gateway');
    expect((await call('a')).json.count).toBe(2);
  },
);

test('a gateway whose directory is removed stops its workers and says why, even if the directory is made again', async () => {
  const [removed, remade] = await Promise.all([start(), start()]);
  const workers = [...(await removed.workers()), ...(await remade.workers())];
  for (const site of [removed, remade]) fs.renameSync(site.runtimeDir, `${site.dir}/removed`);
  fs.mkdirSync(remade.runtimeDir);
  for (const site of [removed, remade]) {
    expect(await site.gateway.exited).toEqual([1, null]);
    await expect.poll(() => site.stderr).toContain('was removed');
  }
  expect([living(workers), fs.existsSync(removed.runtimeDir)]).toEqual([[], false]);
});

test.each(['', 'workers'])(
  'a killed gateway whose directory lost "/%s" leaves no orphan beside the next one',
  async (part) => {
    const site = await start({ workers: { orphan_timeout: '1h' } });
    const workers = await site.workers();
    site.gateway.kill('SIGSTOP');
    fs.rmSync(`${site.runtimeDir}/${part}`, { recursive: true });
    await site.kill();
    await site.start();
    await expect.poll(() => living(workers)).toEqual([]);
    expect(living(await site.workers())).toHaveLength(2);
  },
);

test('on a disk that is full in blocks and inodes, a gateway adopts its sessions, shows the trouble and recovers', async () => {
  const site = newSite({ runtime_dir: 'disk/run', sessions: { preset: 'nemo-gym-resources' } });
  const disk = await mountTmpfs(site, `${site.dir}/disk`, 'size=1m,nr_inodes=100');
  site.runtimeDir = `${disk}/run`;
  const fill = () => {
    expect(() => fs.appendFileSync(`${disk}/filler/big`, Buffer.alloc(2 << 20))).toThrow('ENOSPC');
    expect(() => {
      for (;;) fs.mkdtempSync(`${disk}/filler/`);
    }).toThrow('ENOSPC');
  };
  const troubles = async () => (await site.status()).troubles.map(({ kind }) => kind);
  await site.start();
  await gym(site).seed('a');
  fs.mkdirSync(`${disk}/filler`);
  fill();
  await ask(site.runtimeDir, { command: 'stop', keepWorkers: true });
  await site.gateway.exited;
  for (const expected of [1, 2]) {
    fill();
    await site.start();
    expect((await gym(site).call('a')).json.count).toBe(expected);
    await expect.poll(troubles).toEqual(['disk']);
    if (expected === 1) await site.killAtRest();
  }
  fs.rmSync(`${disk}/filler`, { recursive: true });
  await expect.poll(troubles).toEqual([]);
  expect((await gym(site).seed('b')).status).toBe(200);
});

test('a lock from another PID namespace is refused while its heartbeat goes on, and waited out once it stops', async () => {
  const site = newSite({ listen: 0 });
  site.wrapper = ['unshare', '-Urpf', '--mount-proc', '--kill-child'];
  await site.start();
  expect((await site.cli('run')).stderr).toMatch(/another gateway \(pid 1 in another container/);
  await site.kill();
  site.wrapper = [];
  await site.start();
  expect(site.logged(/waiting up to 10 s/)).toHaveLength(1);
});

test("on a network file system the gateway warns, and refuses another machine's lock however old", async () => {
  const site = newSite();
  const nfs =
    'const fs = require("fs"), { statfsSync } = fs; fs.statfsSync = (path) => ({ ...statfsSync(path), type: 0x6969 });';
  fs.writeFileSync(`${site.dir}/nfs.cjs`, nfs);
  site.env.NODE_OPTIONS = `--require ${site.dir}/nfs.cjs`;
  fs.mkdirSync(`${site.runtimeDir}/lock`, { recursive: true });
  const lockedBy = (host) =>
    fs.writeFileSync(`${site.runtimeDir}/lock/1`, JSON.stringify({ pid: 7, started: '1', scope: 'other boot', host }));
  lockedBy('elsewhere');
  await expect(site.start()).rejects.toThrow(/pid 7 on elsewhere.*NFS/);
  lockedBy(hostname());
  await site.start();
  expect(site.logged(/is on NFS/)).toHaveLength(2);
});

test('a gateway out of descriptors says so, keeps its lock, and then replaces a front and takes up its file', async () => {
  const site = await startGym({}, { fronts: 2, admin: { listen: 0 } });
  const { pid, fronts, admin } = await site.status();
  await gym(site).seed('a');
  const limit = (count) => execFileSync('prlimit', ['--pid', String(pid), `--nofile=${count}:`]);
  const isOpen = (fd) => fs.lstatSync(`/proc/${pid}/fd/${fd}`, { throwIfNoEntry: false });
  limit(Array.from({ length: 1024 }).findIndex((_, fd) => !isOpen(fd)));
  await expect.poll(async () => (await site.cli('status')).stdout).toContain('Trouble (descriptors)');
  expect((await send(`http://${admin}`, '/metrics')).text).toContain('session_gateway_trouble{kind="descriptors"} 1');
  limit(3);
  process.kill(fronts[0].pid, 'SIGKILL');
  site.configure({ workers: { max_sessions: 9 } });
  await expect.poll(() => site.logged(/a front could not start/)).not.toEqual([]);
  limit(1024);
  await expect.poll(() => site.status()).toMatchObject({ troubles: [], max_sessions: 9, fronts: [{}, {}] });
  expect((await gym(site).call('a')).json.count).toBe(1);
});

test("a master that has replaced its child is adopted, and the last gateway's watchdog leaves it alone", async () => {
  const site = newSite({
    workers: { count: 1, command: [process.env.PYTHON, '-m', 'gunicorn', 'app:app', '-b', 'unix:{socket}'] },
  });
  const app = 'import os\ndef app(environ, start):\n    start("200 OK", [])\n    return [str(os.getpid()).encode()]\n';
  fs.writeFileSync(`${site.dir}/app.py`, app);
  await site.start();
  const [first] = await site.workers();
  process.kill((await site.send('/')).json, 'SIGKILL');
  await expect
    .poll(async () => (await site.workers()).filter(({ id, state }) => id !== first.id && state === 'ready'))
    .toHaveLength(1);
  const child = (await site.send('/')).json;
  const watchdog = followWatchdog(site);
  await site.kill();
  await expect.poll(watchdog).toEqual([process.execPath]);
  await site.start();
  await expect.poll(watchdog).toEqual([]);
  expect((await site.send('/')).json).toBe(child);
});
