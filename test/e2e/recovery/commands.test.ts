import { expect, test } from 'vitest';
import { embedLedgers, openLedger } from '../../support/ledgers.js';
import { sha256 } from '../../support/site.js';

test('replay --check replays open and finished sessions on an extra worker, and offers to ignore only times', async () => {
  const site = await embedLedgers({ sessions: { recover: 'record', close_retry_window: '100ms' } });
  expect(await site.cli('replay', '--check')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('no session has been recorded'),
  });
  const serving = (await site.workers()).map(({ id }) => id);
  const [live, finished] = [await openLedger(site, 'a'), await openLedger(site, 'b')];
  await finished.post('/close');
  await expect.poll(() => site.owner(finished.id)).toBeUndefined();
  const safe = await site.cli('replay', '--check');
  expect(safe).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(
      /^2 of 2 sessions came out the same.* 1 of the 2 had finished.*\nSafe.*cannot see effects outside the worker/,
    ),
  });
  expect(safe.stderr).toContain('will happen again');
  const onExtra = site.events().filter(({ worker }) => !serving.includes(worker));
  expect(onExtra.map(({ action }) => action).sort()).toEqual(['add', 'add', 'close', 'open', 'open']);

  await live.post('/read', { timed: true });
  const timed = await site.cli('replay', '--check');
  expect(timed).toMatchObject({ code: 1, stdout: expect.stringContaining('ignore: ["elapsed_ms"]') });
  await live.post('/look', { timed: 'deep' });
  await openLedger(site, 'dice');
  const report = (await site.cli('replay', '--check', '--json')).json();
  expect(report).toMatchObject({ safe: false, sessions: 3, same: 1, same_with_ignore: 1, ignore: ['elapsed_ms'] });
  expect(Object.fromEntries(report.routes.map(({ route, field }) => [route, field]))).toEqual({
    'POST /add': 'items.0',
    'POST /look': 'observation.time',
    'POST /read': 'elapsed_ms',
  });

  expect((await live.add('c')).json.items).toEqual(['a', 'c']);
  await expect.poll(async () => (await site.workers()).map(({ id }) => id)).toEqual(serving);
  await live.killOwner();
  expect((await live.add('d')).kind).toBe('session_lost');
  expect((await site.cli('replay', '--check', '--json')).json()).toMatchObject({ sessions: 3, finished: 1 });
});

test("trace shows a session's calls, rebuilds and loss, and hides credentials unless asked", async () => {
  const site = await embedLedgers();
  const ledger = await openLedger(site);
  const secrets = { arguments: '{"api_key": "hush"}', password: 'hush' };
  await ledger.post('/add?access_token=hush', { item: '\x1b[2Ja', ...secrets }, { authorization: 'Bearer hush' });
  await ledger.killOwner();
  await ledger.add('dice');
  await ledger.killOwner();
  await ledger.add('late');
  await site.stop();
  const { stdout } = await site.cli('trace', ledger.id);
  expect(stdout).toMatch(
    /is lost \(replay_diverged\).*POST \/open.*200 after \d+ ms.*owner_exited.*rebuilt.*rebuild failed/s,
  );
  expect(stdout).not.toContain('\x1b');
  const trace = await site.cli('trace', sha256(ledger.id).slice(0, 12), '--json');
  const requests = trace.json().steps.filter(({ event }) => event === 'request');
  expect(requests.map(({ text }) => text)).toEqual(['POST /open', 'POST /add?access_token=(hidden)', 'POST /add']);
  expect(requests[2].worker).not.toBe(requests[1].worker);
  expect(stdout + trace.stdout).not.toContain('hush');
  expect((await site.cli('trace', ledger.id, '--json', '--show-credentials')).stdout.match(/hush/g)).toHaveLength(4);
  expect(await site.cli('trace', 'unknown')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('no session or journal'),
  });
});
