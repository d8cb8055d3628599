import fs from 'node:fs';
import { expect, test } from 'vitest';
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
  const { stderr } = await site.cli('run', '--stdio', '--preset', 'mcp-by-user');
  expect(stderr).toMatch(/^error: the command line: .* Remove --preset/);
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
