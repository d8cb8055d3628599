import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import { expect, test } from 'vitest';
import { checkPort } from '../../src/system/ports.js';
import { send } from '../support/client.js';
import { gym } from '../support/gym.js';
import { install } from '../support/installs.js';
import { BIN, freePort, isAlive, ROOT } from '../support/site.js';
import { newSite, start } from '../support/sites.js';

test.each([1, 2])('with %i fronts, a log that nobody reads stalls neither requests nor the exit', async (fronts) => {
  const port = await freePort();
  const site = newSite({ fronts, listen: port, log: { access: true } });
  execFileSync('mkfifo', [`${site.dir}/log`]);
  const pipe = fs.openSync(`${site.dir}/log`, 'r+');
  const gateway = site.spawn([process.execPath, BIN, 'run'], { stdio: ['ignore', pipe, pipe] });
  fs.closeSync(pipe);
  const request = async () => (await send(`http://127.0.0.1:${port}`, '/')).status;
  await expect.poll(request).toBe(200);
  // Each line has over 150 bytes, and a pipe holds 64 KiB.
  for (let count = 0; count < 600; count++) expect(await request()).toBe(200);
  const workers = await site.workers();
  gateway.kill('SIGTERM');
  expect(await gateway.exited).toEqual([0, null]);
  expect(workers.filter(({ pid }) => isAlive(pid))).toEqual([]);
});

test('the port takes no connection before a worker is ready', async () => {
  const port = await freePort();
  const site = newSite({ listen: port, fronts: 2, workers: { env: { BOOT_GATE: 'boot' } } });
  const gateway = site.launch();
  const knock = () =>
    once(
      net
        .connect(port, '127.0.0.1')
        .on('error', () => {})
        .end(),
      'connect',
    ).then(
      () => 'open',
      ({ code }) => code,
    );
  const seen = new Set();
  while (site.events({ event: 'started' }).length === 0) seen.add(await knock());
  expect([...seen]).toEqual(['ECONNREFUSED']);
  site.openGate('boot');
  await gateway.listening;
  for (const host of ['127.0.0.1', '0.0.0.0']) await expect(checkPort(host, port)).rejects.toThrow('EADDRINUSE');
});

test('nothing waits for ever on a suspended gateway, a suspended front or a caller that sends no command', async () => {
  const [suspended, site] = await Promise.all([start(), start({ fronts: 2 })]);
  const answerTo = async (text) => {
    let answer = '';
    const socket = net.connect(`${site.runtimeDir}/control.sock`).on('error', () => {});
    socket.on('data', (data) => {
      answer += data;
    });
    socket.write(text);
    await new Promise((resolve) => socket.on('close', resolve));
    return answer;
  };
  expect(await answerTo('x'.repeat(70_000))).toContain('too long');
  const silent = answerTo('');
  suspended.gateway.kill('SIGSTOP');
  process.kill((await site.status()).fronts[0].pid, 'SIGSTOP');
  expect(await Promise.all([suspended.cli('status'), site.cli('stop', '--keep-workers'), silent])).toMatchObject([
    { code: 1, stderr: expect.stringContaining('does not answer') },
    { code: 0 },
    expect.stringContaining('no command came'),
  ]);
  expect(site.logged(/has been silent/)).toHaveLength(1);
});

test('after an upgrade in place no front is started from the new code, and the gateway says so and serves on', async () => {
  const site = newSite({ fronts: 2, sessions: { preset: 'nemo-gym-resources' } });
  const installed = install(site);
  await site.start();
  for (const id of ['a', 'b']) await gym(site).seed(id);
  const { pid, fronts } = await site.status();
  const frontsNow = async () => (await site.status()).fronts;
  fs.appendFileSync(`${installed}/dist/gateway/warden-main.js`, '// The next release.\n');
  await expect
    .poll(async () => (await site.status()).troubles)
    .toMatchObject([{ kind: 'release', cause: expect.stringContaining('stop --keep-workers') }]);
  process.kill(fronts[0].pid, 'SIGKILL');
  await expect.poll(frontsNow).toEqual([fronts[1]]);
  expect((await gym(site).call('a')).json.count).toBe(1);
  process.kill(fronts[1].pid, 'SIGKILL');
  await expect.poll(() => site.logged(/the primary serves/)).toHaveLength(1);
  expect([await frontsNow(), (await gym(site).call('b')).json.count]).toEqual([[{ pid }], 1]);
});

test('a front that a primary of an earlier release starts says so in the log, and offers no service', async () => {
  const front = newSite().spawn([process.execPath, `${ROOT}/dist/gateway/front-main.js`], {
    stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
  });
  expect((await once(front, 'message'))[0]).toEqual([['log', expect.stringContaining('stop --keep-workers')]]);
  front.kill('SIGKILL');
});

test("the manual's systemd unit outlives a worker that is killed for memory, and leaves workers to be adopted", () => {
  const [, service] = /^\[Service\]$(.*?)^\[Install\]$/ms.exec(fs.readFileSync(`${ROOT}/docs/operating.md`, 'utf8'));
  expect(service.split('\n')).toEqual(expect.arrayContaining(['OOMPolicy=continue', 'KillMode=process']));
});
