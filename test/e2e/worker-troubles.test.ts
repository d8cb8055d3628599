// The gateway's own shortages and missing files say nothing about its workers.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { expect, test } from 'vitest';
import { freePort, isAlive, NODE_WORKER } from '../support/site.js';
import { NO_COMMAND, newSite, start } from '../support/sites.js';

const call = (site, id, headers = {}) => site.send('/', { headers: { 'x-session-id': id, ...headers } });
const troubles = (site, kind) => site.logs.filter(({ trouble, level }) => trouble === kind && level === 'error');

/** Keeps the gateway from opening any file or socket. Gives a function that lifts the limit. */
function starve({ gateway }) {
  const prlimit = (...args) => execFileSync('prlimit', ['--pid', String(gateway.pid), ...args], { encoding: 'utf8' });
  const before = prlimit('--nofile', '--output=SOFT', '--noheadings').trim();
  prlimit('--nofile=3:');
  return () => prlimit(`--nofile=${before}:`);
}

test('out of descriptors, the gateway sees a worker exit, blames no other, and replaces it afterwards', async () => {
  const site = await start({ workers: { probe_interval: '500ms', probe_failures: 1, kill_unhealthy_after: '1ms' } });
  const [killed, kept] = [await call(site, 'killed'), await call(site, 'kept')];
  const relieve = starve(site);
  await expect.poll(() => troubles(site, 'descriptors')).toHaveLength(1);
  process.kill(killed.json.pid, 'SIGKILL');
  await expect.poll(() => site.logged(/was killed by SIGKILL/)).toHaveLength(1);
  relieve();
  await expect.poll(() => site.workers()).toMatchObject([{ state: 'ready' }, { state: 'ready' }]);
  expect([(await call(site, 'kept')).owner, (await call(site, 'killed')).kind]).toEqual([kept.owner, 'session_lost']);
  expect(site.logged(/unhealthy|could not start|before it was ready/)).toEqual([]);
});

test('out of descriptors, the gateway still stops its workers', async () => {
  const site = await start({ workers: { env: { IGNORE_SIGTERM: '1' }, stop_timeout: '100ms' } });
  const workers = await site.workers();
  starve(site);
  site.gateway.kill('SIGTERM');
  await site.gateway.exited;
  expect(workers.filter(({ pid }) => isAlive(pid))).toEqual([]);
});

test.each(['port', 'socket'])('out of descriptors, a worker listed by its %s keeps its sessions', async (kind) => {
  const site = newSite({ workers: { ...NO_COMMAND, probe_interval: '500ms', probe_failures: 1 } });
  const where = kind === 'port' ? await freePort() : `${site.dir}/w.sock`;
  const dropsIdle = `require('http').createServer((_, reply) => reply.end()).setTimeout(200).listen(${JSON.stringify(where)})`;
  site.spawn([process.execPath, '-e', dropsIdle]);
  await site.configure({ workers: { addresses: [kind === 'port' ? where : `unix:${where}`] } }).start();
  const { owner } = await call(site, 'a');
  const relieve = starve(site);
  await expect.poll(() => troubles(site, 'descriptors')).toHaveLength(1);
  relieve();
  expect(await call(site, 'a')).toMatchObject({ status: 200, owner });
  expect(site.logged(/unhealthy|restarted/)).toEqual([]);
});

test("the workers' records and sockets come back when they are removed", async () => {
  const site = await start({ workers: { count: 1 } });
  const { owner } = await call(site, 'a');
  fs.rmSync(`${site.runtimeDir}/workers`, { recursive: true });
  await expect.poll(() => fs.existsSync(`${site.runtimeDir}/workers/${owner}.json`)).toBe(true);
  await expect.poll(() => call(site, 'a', { 'x-print': '"still here"' })).toMatchObject({ status: 200, owner });
  await expect.poll(() => site.logged(/^still here/)).toHaveLength(1);

  // The stand-in for the removed socket ends with its gateway, so the next gateway replaces the worker.
  const [{ pid }] = await site.workers();
  await site.killAtRest();
  await site.start();
  expect([(await call(site, 'a')).kind, (await call(site, 'b')).status]).toEqual(['session_lost', 200]);
  await expect.poll(() => isAlive(pid)).toBe(false);
});

test('a record that cannot be written costs its worker nothing, and is written later', async () => {
  const site = await start({ workers: { count: 1 } });
  const { owner } = await call(site, 'a');
  const record = `${site.runtimeDir}/workers/${owner}.json`;
  fs.mkdirSync(`${record}.tmp`);
  fs.rmSync(record);
  await expect.poll(() => site.logged(/cannot write the record of worker-1/)).toHaveLength(1);
  expect(await call(site, 'a')).toMatchObject({ status: 200, owner });
  fs.rmdirSync(`${record}.tmp`);
  await expect.poll(() => fs.existsSync(record)).toBe(true);
  await site.kill();
  expect(await call(await site.start(), 'a')).toMatchObject({ status: 200, owner });
});

test('on a full disk, workers are adopted, and one that exits is replaced once there is room', async () => {
  const site = newSite({ runtime_dir: 'disk/run' });
  fs.mkdirSync(`${site.dir}/disk`);
  const holder = site.spawn(['unshare', '-Urm', 'sh', '-c', 'mount -t tmpfs -o size=1m none disk && exec sleep 600']);
  await expect.poll(() => fs.readFileSync(`/proc/${holder.pid}/comm`, 'utf8')).toBe('sleep\n');
  site.wrapper = [
    'nsenter',
    '-t',
    String(holder.pid),
    '-U',
    '-m',
    '--preserve-credentials',
    `--wd=/proc/${holder.pid}/cwd`,
  ];
  const filler = `/proc/${holder.pid}/root${site.dir}/disk/filler`;
  await site.start();
  const [killed, kept] = [await call(site, 'killed'), await call(site, 'kept')];
  await site.kill();
  expect(() => fs.writeFileSync(filler, Buffer.alloc(2 ** 21))).toThrow('ENOSPC');
  await site.start();
  expect(await call(site, 'kept')).toMatchObject({ status: 200, owner: kept.owner });

  // Removing the worker's record must not free enough disk for its replacement's record.
  fs.linkSync(filler.replace('filler', `run/workers/${killed.owner}.json`), `${filler}.held`);
  process.kill(killed.json.pid, 'SIGKILL');
  await expect.poll(() => site.logged(/^exited/)).toHaveLength(1);
  fs.rmSync(filler);
  await expect.poll(() => site.logged(/^ready/)).toHaveLength(3);
  expect(site.logged(/could not start|before it was ready/)).toEqual([]);
});

test('output that comes too fast is dropped and counted, and its file stays small', async () => {
  const flood = 'yes 123456789 | head -c 20000000; echo; echo the end; exec "$0" "$@"';
  const site = await start({ workers: { count: 1, command: ['sh', '-c', flood, ...NODE_WORKER] } });
  const [{ id }] = await site.workers();
  await expect.poll(() => site.logged(/came too fast/).length).toBeGreaterThan(0);
  expect(fs.statSync(`${site.runtimeDir}/workers/${id}.log`).size).toBeLessThan(9 * 2 ** 20);
  const skipped = () => site.logged(/came too fast/).reduce((sum, { msg }) => sum + Number(/\d+/.exec(msg)), 0);
  await expect.poll(async () => (await site.status()).dropped_output_bytes - skipped()).toBe(0);
  expect(skipped()).toBeGreaterThan(8 * 2 ** 20);
});

test("without /proc, workers are adopted though the host's name has changed, and the log says what is unchecked", async () => {
  const site = newSite();
  fs.writeFileSync(
    `${site.dir}/no-proc.cjs`,
    `const fs = require('fs'), { existsSync } = fs;
    fs.existsSync = (path) => !String(path).startsWith('/proc/') && existsSync(path);
    require('os').hostname = () => process.env.HOST_NAME;
    require('module').syncBuiltinESMExports();`,
  );
  Object.assign(site.env, { NODE_OPTIONS: `--require ${site.dir}/no-proc.cjs`, HOST_NAME: 'at-home' });
  const { owner } = await call(await site.start(), 'a');
  expect(site.logged(/cannot tell which process answers/)).toHaveLength(1);
  const workers = await site.workers();
  await site.kill();
  site.env.HOST_NAME = 'at-work';
  expect(await call(await site.start(), 'a')).toMatchObject({ status: 200, owner });
  await site.cli('stop');
  expect(workers.filter(({ pid }) => isAlive(pid))).toEqual([]);
});
