import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import { describe, expect, onTestFinished, test } from 'vitest';
import { startByHand } from '../support/attached.js';
import { gym } from '../support/gym.js';
import { freePort, isAlive, NODE_WORKER } from '../support/site.js';
import { embed, embedGym, NO_COMMAND, newSite, start } from '../support/sites.js';

describe('workers that the gateway starts', () => {
  test('one that exits is replaced under a new ID, and its children end with it', async () => {
    const site = await embed({ workers: { command: [...NODE_WORKER.slice(0, 2), '{port}'] } });
    const { owner, json } = await site.send('/', { headers: { 'x-child': '1' } });
    await site.killWorker(owner);
    await expect.poll(() => isAlive(json.child)).toBe(false);
    await expect
      .poll(async () => (await site.workers()).map(({ name, state }) => `${name} ${state}`))
      .toEqual(['worker-1 ready', 'worker-2 ready']);
  });

  test('they get the environment that the manual says, and a stop ends a child that has left their session and environment', async () => {
    const site = newSite({ workers: { count: 1 } });
    Object.assign(site.env, { FORWARDED_ALLOW_IPS: '10.0.0.0/8', PYTHONUNBUFFERED: '' });
    await site.start();
    const { json } = await site.send('/process', { headers: { 'x-child': 'clean' } });
    onTestFinished(() => isAlive(json.child) && process.kill(json.child));
    expect(json.env).toMatchObject({ FORWARDED_ALLOW_IPS: '*', PYTHONUNBUFFERED: '1' });
    await site.cli('stop');
    expect(isAlive(json.child)).toBe(false);
  });

  test('a restart follows the link through which the gateway was started', async () => {
    const site = newSite();
    const [current, ...releases] = ['current', 'one', 'two'].map((name) => `${site.dir}/${name}`);
    for (const release of releases) fs.mkdirSync(release);
    fs.symlinkSync('one', current);
    site.wrapper = ['sh', '-c', 'cd current && exec "$@"', 'sh'];
    await site.start(['--runtime-dir', site.runtimeDir, '--listen', '0', '--', ...NODE_WORKER]);
    expect((await site.send('/process')).json.cwd).toBe(releases[0]);
    fs.unlinkSync(current);
    fs.symlinkSync('two', current);
    expect((await site.cli('restart')).stderr).toContain(`run in ${releases[1]}`);
    expect((await site.send('/process')).json.cwd).toBe(releases[1]);
  });

  test('their output is logged under their names', async () => {
    const site = await embed({ workers: { count: 1 } });
    await site.send('/', { headers: { 'x-print': JSON.stringify('one\n{"level":"fatal"}') } });
    await expect
      .poll(() => site.logs.filter(({ output }) => output))
      .toMatchObject([
        { worker: 'worker-1', msg: 'one' },
        { worker: 'worker-1', level: 'info', msg: '{"level":"fatal"}' },
      ]);
  });

  test('a slow one is started once, and the gateway listens only when it is ready', async () => {
    const listen = await freePort();
    const site = newSite({ listen, workers: { count: 1, env: { BOOT_GATE: 'boot' } } });
    const starting = site.start();
    await expect.poll(() => site.events({ event: 'started' })).toHaveLength(1);
    await expect(once(net.connect(listen, '127.0.0.1'), 'connect')).rejects.toThrow('ECONNREFUSED');
    expect(await site.workers()).toMatchObject([{ state: 'starting' }]);
    site.openGate('boot');
    await starting;
    expect(site.events({ event: 'started' })).toHaveLength(1);
  });

  test('one that cannot boot is tried a few times, and its output is shown', async () => {
    const site = newSite({ workers: { count: 1 } });
    site.openGate('broken');
    await expect(site.start()).rejects.toThrow(
      /worker-1 exited with code 3 before it was ready.*ImportError: no module named reward/s,
    );
    expect(site.events({ event: 'started' })).toHaveLength(3);
    expect(site.gateway.exitCode).toBe(1);
  });

  test.each([
    [{ command: 'no-such-program {port}' }, /the program "no-such-program" was not found. Install it/],
    [{ command: './gateway.yaml {port}' }, /gateway.yaml is not a program that this user may run/],
    [{ command: 'gateway.yaml {port}', env: { PATH: '.' } }, /gateway.yaml is not a program that this user may run/],
    [{ command: './gateway.yaml/app {port}' }, /the program ".\/gateway.yaml\/app" was not found/],
    [{ cwd: 'gateway.yaml' }, /there is no directory .*gateway.yaml/],
    [{ start_timeout: '300ms', env: { BOOT_GATE: 'never' } }, /not ready within workers.start_timeout .* at unix:/],
  ])('a start that fails names its cause: %j', async (workers, cause) => {
    await expect(embed({ workers })).rejects.toThrow(cause);
  });

  test('one that listens on ::1 is pointed out with the address that was tried, and works once it is listed', async () => {
    const command = [...NODE_WORKER.slice(0, 2), '{port}'];
    const site = newSite({ listen: await freePort(), workers: { command, count: 1, env: { LISTEN_HOST: '::1' } } });
    site.launch();
    await expect.poll(() => site.logged(/at 127\.0\.0\.1:\d+: its port is open only on another/)).toHaveLength(1);

    const port = await freePort();
    const listed = newSite({ workers: { ...NO_COMMAND, addresses: [`[::1]:${port}`] } });
    listed.env.LISTEN_HOST = '::1';
    const { pid } = await startByHand(listed, port);
    expect((await (await listed.embed()).send('/')).json.pid).toBe(pid);
  });

  test('a missing program or interpreter is named, though PATH has a directory that cannot be entered', async () => {
    const site = newSite({ workers: { command: 'serve {port}', env: { PATH: 'closed:.' } } });
    fs.mkdirSync(`${site.dir}/closed`, { mode: 0o400 });
    await expect(site.embed()).rejects.toThrow('the program "serve" was not found');
    fs.writeFileSync(`${site.dir}/serve`, '#!/moved/venv/bin/python\n', { mode: 0o755 });
    await expect(site.embed()).rejects.toThrow(/the interpreter that .*serve names/);
  });

  test.each(['SIGTERM', 'SIGINT'])('%s lets requests finish, and ends even stubborn workers', async (signal) => {
    const site = await start({ fronts: 2, workers: { env: { IGNORE_SIGTERM: '1' }, stop_timeout: '100ms' } });
    const { workers, fronts } = await site.status();
    const pending = site.send('/slow', { headers: { 'x-gate': 'slow' } });
    await expect.poll(() => site.events({ path: '/slow' })).toHaveLength(1);
    site.gateway.kill(signal);
    await expect.poll(() => site.logged(/^stopping/)).toHaveLength(1);
    site.openGate('slow');
    expect((await pending).status).toBe(200);
    expect(await site.gateway.exited).toEqual([0, null]);
    expect([...workers, ...fronts].filter(({ pid }) => isAlive(pid))).toEqual([]);
  });

  test('a second gateway on the directory, or on the port, is refused, and the first goes on', async () => {
    const site = await start();
    expect(await site.cli('run', '--listen', '0')).toMatchObject({
      code: 1,
      stderr: expect.stringContaining(`another gateway (pid ${site.gateway.pid})`),
    });
    await expect(start({ listen: site.port })).rejects.toThrow(
      `cannot listen on ${site.address} (listen): it is already in use`,
    );
    expect((await site.send('/')).status).toBe(200);
    expect(site.events({ event: 'started' })).toHaveLength(2);
  });
});

describe.each(['port', 'socket'])('a worker listed by its %s', (kind) => {
  const setUp = async () => {
    const site = newSite({ sessions: { preset: 'nemo-gym-resources' } });
    const where = kind === 'port' ? await freePort() : `${site.dir}/w.sock`;
    const child = await startByHand(site, where);
    await site
      .configure({ workers: { ...NO_COMMAND, addresses: [kind === 'port' ? where : `unix:${where}`] } })
      .start();
    const restart = async () => {
      child.kill('SIGKILL');
      await child.exited;
      if (kind === 'socket') fs.rmSync(where);
      await startByHand(site, where);
    };
    return { site, restart, ...gym(site) };
  };

  test('inherits no session when it restarts', async () => {
    const { site, restart, seed, call } = await setUp();
    const { owner } = await seed('a');
    await restart();
    expect((await call('a')).kind).toBe('session_lost');
    await expect.poll(async () => (await seed('b')).status).toBe(200);
    expect(site.owner('b').owner).not.toBe(owner);
  });

  test("keeps its sessions over the gateway's restart, unless it restarted meanwhile", async () => {
    const { site, restart, seed, call } = await setUp();
    await seed('a');
    await site.killAtRest();
    expect((await gym(await site.start()).call('a')).status).toBe(200);
    await site.killAtRest();
    await restart();
    await site.start();
    expect((await call('a')).kind).toBe('session_lost');
  });
});

test('a new seed is placed elsewhere when it provably never left', async () => {
  const site = await embedGym();
  const [unreachable, other] = await site.workers();
  await expect.poll(async () => (await site.workers()).every(({ in_flight }) => in_flight === 0)).toBe(true);
  // The gateway would put back a socket that was merely removed, so a plain file takes its place.
  fs.writeFileSync(`${site.dir}/no-socket`, '');
  fs.renameSync(`${site.dir}/no-socket`, unreachable.address.replace('unix:', ''));
  const replies = await Promise.all(['a', 'b', 'c', 'd'].map((id) => gym(site).seed(id)));
  expect(replies.map(({ owner }) => owner)).toEqual(Array(4).fill(other.id));
  expect(site.events({ path: '/seed_session' })).toHaveLength(4);
});
