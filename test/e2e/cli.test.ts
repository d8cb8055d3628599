import fs from 'node:fs';
import { expect, test } from 'vitest';
import { runCommand } from '../support/commands.js';
import { gym } from '../support/gym.js';
import { BIN, isAlive, NODE_WORKER, sha256 } from '../support/site.js';
import { newSite, startGym } from '../support/sites.js';

test('check validates and starts nothing, and a missing program is only a warning', async () => {
  const site = newSite({ workers: { command: 'no-such-program {port}' } });
  expect(await site.cli('-c', site.file, 'check')).toMatchObject({
    code: 0,
    stderr: expect.stringContaining('warning'),
  });
  expect(fs.readdirSync(site.dir)).toEqual(['gateway.yaml']);
  const failed = await site.configure({ lisen: 1 }).cli('check', '--json');
  expect(failed).toMatchObject({ code: 1, stderr: expect.stringMatching(/gateway.yaml:\d+: lisen .* listen/) });
  expect(failed.json().ok).toBe(false);
});

test('help has examples, and a wrong command line fails on stderr', async () => {
  const site = newSite();
  expect((await site.cli('run', '--help')).stdout).toContain('Examples:');
  for (const args of [[], ['stauts'], ['status', '--jsno'], ['status'], ['check', '-c', 'missing.yaml']]) {
    expect(await site.cli(...args)).toMatchObject({ code: 1, stdout: '', stderr: expect.stringMatching(/^error: /) });
  }
});

test('check takes the words of run, and warns of a variable that has no braces', async () => {
  const site = newSite({ fleet: { store: '127.0.0.1:6379', listen: 8001, secret: '$SECRET_OF_THE_FLEET' } });
  Object.assign(site.env, { VIRTUAL_ENV: site.dir });
  const { code, stderr } = await site.cli('check', 'app:app', '--recover', 'false');
  expect([code, stderr]).toEqual([0, expect.stringMatching(/write \$\{SECRET_OF_THE_FLEET\}/)]);
});

test('a wrong command line gets one line that says what to type', async () => {
  const site = newSite({ workers: { command: 'server {port}' } });
  for (const [line, advice] of [
    ['stauts', '"stauts" is not a command. Did you mean status?'],
    ['start', 'Type "session-gateway run"'],
    ['app:app', 'Type "session-gateway run app:app"'],
    ['frobnicate', 'The commands are init, check, run'],
    ['run --wokers=4', 'run has no flag --wokers. Did you mean --workers?'],
    ['run --port 9000', 'Did you mean --listen?'],
    ['run --reload', `run has no flag --reload. The server's own command or flags go after "--"`],
    ['restart --keep-workers', 'restart has no flag --keep-workers, which goes with stop.'],
    ['restart --deadlin 5m', 'Did you mean --deadline?'],
    ['run uvicorn app:app', 'go after "--"'],
    ['run other.yaml', 'Type "-c other.yaml"'],
    ['check other.yaml', 'Type "-c other.yaml"'],
    ['run --listen', '--listen needs a value (PORT, HOST:PORT or unix:PATH)'],
    ['init --preset', '--preset needs a value (a2a, '],
    ['run --recover app:app', 'Type "app:app --recover"'],
    ['check --workers four', 'error: --workers "four" must be a whole number'],
    ['check --listen workers.count:x', 'error: --listen "workers.count:x" is not an address'],
    ['check --max-workers 4', '--max-workers needs --per-session'],
    ['check --preset starlet', '--preset "starlet" is unknown. Did you mean starlette?'],
    ['check --preset fastapi', 'Did you mean starlette?'],
    ['check --preset tornado', '--preset "tornado" is unknown. The presets are a2a, '],
    ['check -- npx some-server', 'add --stdio'],
    ['init --preset starlet', '--preset "starlet" is unknown. Did you mean starlette?'],
    ['owners --state dead', 'Choose from open, '],
    ['stop --keep-workers=yes', '--keep-workers takes no value'],
    ['check --workers 2 --workers 3', '--workers is given more than once'],
    ['stop --timeout 1s --timeout 2s', 'Keep one'],
    ['init --kubernetes --force', '--kubernetes cannot go with --force'],
    ['owners release', 'Type "session-gateway owners release <id>"'],
    ['replay', 'Type "session-gateway replay --check"'],
    ['status', 'Start one with "session-gateway run"'],
  ]) {
    const { code, stderr } = await runCommand(site, ...line.split(' '));
    expect([code, stderr], line).toEqual([1, expect.stringMatching(/^error: .*\n$/)]);
    expect(stderr, line).toContain(advice);
  }
});

// The bundled programs measure the help by its length, which is its width only in ASCII.
test('the help of every command is plain ASCII', async () => {
  const site = newSite();
  const { stdout: overview } = await site.cli('--help');
  const commands = [...overview.split('Options:')[0].matchAll(/^ {2}session-gateway (\w+)/gm)].map(([, name]) => name);
  expect(commands).toEqual(expect.arrayContaining(['init', 'run', 'stop']));
  const helps = await Promise.all(commands.map((name) => site.cli(name, '--help')));
  for (const text of [overview, ...helps.map(({ stdout }) => stdout)]) expect(text).toMatch(/^[\n -~]+$/);
});

test('flags can stand in for a file', async () => {
  const site = newSite();
  fs.rmSync(site.file);
  expect((await site.cli('run', '--workers', '3')).stderr).toContain('Type "session-gateway run MODULE:APP"');
  const { stderr } = await site.cli('run', '--stdio', '--preset', 'mcp-by-user', '--', 'server');
  expect(stderr).toMatch(/^error: --stdio needs .* Remove --preset/);
  await site.start(['--workers', '3', '--listen', '0', '--preset', 'nemo-gym-resources', '--', ...NODE_WORKER]);
  await gym(site).seed('a');
  const { workers } = (await site.cli('status', '--json')).json();
  expect(workers.map(({ sessions }) => sessions).sort()).toEqual([0, 0, 1]);
  expect((await site.cli('status')).stdout).toMatch(/worker-3 +ready/);
  expect((await site.cli('stop')).code).toBe(0);
  expect([site.gateway, ...workers].filter(({ pid }) => isAlive(pid))).toEqual([]);
});

test('owners lists, filters, shows and follows sessions, also while the gateway is down', async () => {
  const site = await startGym();
  const { seed, verify } = gym(site);
  const watcher = site.spawn([process.execPath, BIN, 'owners', '--watch', '--json'], {
    stdio: ['ignore', 'pipe', 'ignore'],
  });
  let watched = '';
  watcher.stdout.on('data', (data) => {
    watched += data;
  });
  const { owner } = await seed('007');
  await seed('\x1b[2Jevil\nrow');
  await expect.poll(() => watched).toMatch(/"007".*"open"/);
  await verify('007');
  await expect.poll(() => watched).toMatch(/"007".*"ended"/);

  const { stdout } = await site.cli('owners');
  expect(stdout).toMatch(
    /^ID +WORKER +STATE +AGE.*\n007 +worker-\d +ended +\d+s\n\\u001b\[2Jevil\\u000arow +worker-\d +open +\d+s\n$/,
  );
  for (const filter of [
    ['--state', 'ended'],
    ['--worker', owner],
  ]) {
    expect((await site.cli('owners', '--json', ...filter)).json()).toMatchObject([{ session_id: '007', owner }]);
  }
  expect((await site.cli('owners', sha256('007').slice(0, 12))).stdout).toContain(site.ownerPath('007'));
  await site.cli('stop');
  expect((await site.cli('owners', '007', '--json')).json()).toMatchObject({ state: 'ended', cause: null });
  expect((await site.cli('owners', '--json', '--state', 'lost')).json()).toMatchObject([
    { session_id: '\x1b[2Jevil\nrow', cause: 'owner_exited' },
  ]);
  expect((await site.cli('owners', 'unknown')).code).toBe(1);
  expect(JSON.stringify(site.logs)).not.toContain('evil');
});
