import fs from 'node:fs';
import { describe, expect, test } from 'vitest';
import { isAlive, ROOT, waitFor } from '../support/site.js';
import { sharedImport, startImport, UVICORN } from './importer.js';

const HELPER = `
import subprocess
with open("helper.pid", "w") as file: file.write(str(subprocess.Popen(["sleep", "600"], start_new_session=True).pid))`;
const helperOf = (importer) => Number(importer.read('helper.pid'));

describe.each([
  ['python -m uvicorn', UVICORN],
  ['a script on asyncio', ['console.py']],
])('under %s', (_name, args) => {
  const importer = sharedImport({
    args,
    late: ['SLOT'],
    files: {
      'data.txt': 'abcdef',
      'lazy.py': 'value = 7',
      'lib/sitecustomize.py': 'is_the_users = True',
    },
    atImport: `
import asyncio, atexit, subprocess, sys, tempfile, weakref
imported_by, seen, copied = os.getpid(), [], dict(os.environ)
tempfile.gettempdir()
data = open("data.txt", "rb", buffering=0); data.read(2)
journal = open("journal.txt", "a"); journal.write("once")
idle_loop = asyncio.new_event_loop()
atexit.register(print, "the import's handler ran")
weakref.finalize(sys, print, "the import's finalizer ran")
inherited = lambda: subprocess.getoutput("echo $SESSION_GATEWAY_PRELOAD $PYTHONPATH; test -S /dev/fd/3 && echo socket")
at_import = [inherited(), os.system("test -S /dev/fd/3") == 0]`,
    atStartup: 'started_by = os.getpid(); atexit.register(print, "the worker\'s handler ran")',
  });

  test("workers share the import's results, and nothing that they do afterwards", async () => {
    for (const slot of ['1', '2']) {
      const { run, pid, dir } = await importer().fork({ env: { SLOT: slot } });
      expect(await run('[imported_by, started_by, os.getsid(0)]')).toEqual([importer().process.pid, pid, pid]);
      expect(await run('seen.append(1); journal.flush()\n[seen, data.read(2).decode()]')).toEqual([[1], 'cd']);
      expect(await run('[os.environ["SLOT"], os.getcwd(), tempfile.gettempdir()]')).toEqual([slot, dir, dir]);
      expect(await run('import lazy\nlazy.value')).toBe(7);
    }
    expect(importer().read('journal.txt')).toBe('once');
  });

  test("the user's sitecustomize runs, and no other process gets the hook or the socket", async () => {
    const { run } = await importer().fork();
    const lib = `${importer().dir}/lib`;
    expect(await run('[sys.modules["sitecustomize"].is_the_users, at_import, inherited()]')).toEqual([
      true,
      [lib, false],
      lib,
    ]);
  });

  test('a worker believes the forwarded address', async () => {
    const { call } = await importer().fork();
    expect((await call('scope["client"][0]', { 'x-forwarded-for': '192.0.2.7' })).json).toBe('192.0.2.7');
  });

  test("an idle worker sleeps, keeps its Date right, and ends on SIGTERM with none of the import's code", async () => {
    const worker = await importer().fork();
    const date = async () => Date.parse((await worker.call('1')).headers.date);
    const wakings = () =>
      Number(/^voluntary_ctxt_switches:\s*(\d+)/m.exec(fs.readFileSync(`/proc/${worker.pid}/status`, 'utf8'))[1]);
    const [first, before] = [await date(), wakings()];
    await waitFor(() => Date.now() > first + 2000);
    expect(wakings() - before).toBeLessThan(5);
    expect(await date()).toBeGreaterThanOrEqual(first + 2000);
    await worker.run('journal.write(", and at the end")');
    process.kill(worker.pid, 'SIGTERM');
    expect(await worker.exit()).toMatchObject({ code: 0, signal: null });
    expect(worker.log()).toMatch(/lifespan ended.*the worker's handler ran/s);
    expect(worker.log()).not.toMatch(/the import's|returned into|Traceback/);
    expect(importer().read('journal.txt')).toBe('once, and at the end');
  });

  test('a crash is reported with its signal, and a fork that fails with its cause', async () => {
    const worker = await importer().fork();
    process.kill(worker.pid, 'SIGKILL');
    expect(await worker.exit()).toMatchObject({ code: null, signal: 'SIGKILL' });
    const log = `${importer().dir}/missing.log`;
    expect(await importer().fork({ log })).toMatchObject({ type: 'failed', code: 'ENOENT' });
    expect(fs.existsSync(log)).toBe(false);
    expect(await (await importer().fork()).run('1')).toBe(1);
  });
});

test('once the gateway has ended its side, the importer outlasts its workers and then leaves nothing', async () => {
  const importer = startImport({ args: [...UVICORN, '--limit-max-requests', '2'], atImport: HELPER });
  const worker = await importer.fork();
  importer.channel.end();
  await worker.run('1');
  expect(isAlive(helperOf(importer))).toBe(true);
  await worker.run('1');
  expect(await worker.exit()).toMatchObject({ code: 0 });
  expect(await importer.exited).toEqual([0, null]);
  await expect.poll(() => isAlive(helperOf(importer))).toBe(false);
  expect(fs.existsSync(importer.tmp)).toBe(false);
});

test("a worker outlives the importer, and does not hide the importer's death", async () => {
  const importer = startImport();
  const worker = await importer.fork();
  process.kill(-importer.process.pid, 'SIGKILL');
  await expect.poll(() => importer.channel.closed).toBe(true);
  expect(await worker.run('1')).toBe(1);
});

test("an import that hangs ends with the gateway's death, and leaves nothing", async () => {
  const importer = startImport({ atImport: `${HELPER}\nimport time; print("hanging", flush=True); time.sleep(600)` });
  await expect.poll(() => importer.read('import.log')).toContain('hanging');
  importer.channel.destroy();
  await importer.exited;
  await expect.poll(() => isAlive(helperOf(importer))).toBe(false);
  expect(fs.existsSync(importer.tmp)).toBe(false);
});

test("through Gym's entrypoint, each worker connects to Ray after its fork", async () => {
  const server = { entrypoint: 'gateway_entrypoint.py', host: '127.0.0.1', port: 4321, num_workers: 2 };
  const importer = startImport({
    args: [`${ROOT}/config/gateway_entrypoint.py`, '1', 'preloaded'],
    env: {
      NEMO_GYM_CONFIG_PATH: 'game',
      NEMO_GYM_CONFIG_DICT: JSON.stringify({
        game: { resources_servers: { game: { ...server, session_gateway: { app: 'console.py', preload: true } } } },
      }),
    },
    files: {
      'nemo_gym/__init__.py': '',
      'nemo_gym/server_utils.py': 'import os\nconnected = []\ndef initialize_ray(): connected.append(os.getpid())',
    },
    atImport: 'from nemo_gym.server_utils import *; initialize_ray()',
  });
  const { run, pid } = await importer.fork();
  expect(await run('connected')).toEqual([pid]);
  expect(await run('os.environ["NEMO_GYM_CONFIG_DICT"]')).toContain('port: 4321');
});
