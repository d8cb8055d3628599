// What Gym's presets do with single requests. `gym-collection.test.ts` has whole collections.
import { expect, test } from 'vitest';
import { sign } from '../../fixtures/signing.cjs';
import { cookieFor, gym } from '../../support/gym.js';
import { NODE_WORKER, sha256 } from '../../support/site.js';
import { embed, embedGym, start } from '../../support/sites.js';

const arrived = (site, filter, count = 1) =>
  expect.poll(() => site.events({ event: 'request', ...filter })).toHaveLength(count);

test('a masked verify has what each reader looks for, and names the worker and the session', async () => {
  const site = await embedGym();
  const { owner } = await gym(site).seed('a');
  const { name } = (await site.workers()).find(({ id }) => id === owner);
  await site.killWorker(owner);
  const verify = (body) => site.send('/verify', { body, headers: { cookie: cookieFor('a') } });
  const reply = await verify('{"instance_config": {"seed": 12345678901234567890, "mask_sample": false}, "reward": 1}');
  expect(reply.json).toMatchObject({
    reward: 0,
    mask_sample: true,
    _ng_failure_class: 'session_lost',
    instance_config: { seed: expect.any(Number), mask_sample: true },
    failure_worker: name,
    failure_worker_id: owner,
    failure_session: sha256('a').slice(0, 12),
  });
  expect(reply.text.match(/12345678901234567890/g)).toHaveLength(2);
  for (const body of ['{}', '{"instance_config": null}', '{"instance_config": {}}'])
    expect((await verify(body)).json.instance_config).toEqual({ mask_sample: true });
});

test('a finished episode is no loss when its worker dies, unless a call still comes for it', async () => {
  const site = await embedGym({}, { workers: { count: 1 } });
  const { seed, call, verify, close } = gym(site);
  for (const id of ['done', 'closing', 'called', 'open', 'in-call']) await seed(id);
  for (const id of ['done', 'closing', 'called']) await verify(id);
  const dropped = call('in-call', { 'x-gate': 'never' });
  await arrived(site, { id: 'in-call', path: '/increment_counter' });
  await site.killWorker((await site.workers())[0].id);
  await dropped;
  await expect.poll(async () => (await site.status()).sessions).toMatchObject({ open: 0, lost: 2, ended: 3 });
  expect(site.logged(/SIGKILL; its 2 open sessions are lost/)).toHaveLength(1);
  expect((await site.cli('owners', '--state', 'lost', '--json')).json()).toHaveLength(2);
  expect([(await close('closing')).status, (await call('called')).kind]).toEqual([200, 'session_lost']);
  const { sessions, recent_losses } = await site.status();
  expect([sessions.lost, recent_losses.reduce((sum, { count }) => sum + count, 0)]).toEqual([3, 3]);
});

test('a Gymnasium session ends at a step that is terminated or truncated, or at its close', async () => {
  const site = await embedGym();
  const stateAfter = async (id, path, body, headers = {}) => {
    await site.send('/reset', { json: {}, headers: { 'x-new-id': id } });
    const reply = await site.send(path, { json: {}, headers: { cookie: cookieFor(id), 'x-body': body, ...headers } });
    expect(reply.text).toBe(body);
    return site.owner(id).state;
  };
  expect([
    await stateAfter('a', '/step', '{"terminated": false, "truncated": false}'),
    await stateAfter('b', '/step', 'plain text'),
    await stateAfter('c', '/step', '{"terminated": true}', { 'x-status': 500 }),
    await stateAfter('d', '/step', '{"terminated": true, "truncated": false}'),
    await stateAfter('e', '/step', '{"terminated": false, "truncated": true}'),
    await stateAfter('f', '/close', '{}'),
  ]).toEqual(['open', 'open', 'open', 'ended', 'ended', 'ended']);
});

test('a verify that names no session on a server that seeds some is pointed out once, with the preset', async () => {
  const site = await embedGym();
  const verify = () => site.send('/verify', { json: { response: { env_id: 'e' } } });
  await verify();
  expect(site.logged(/names no session/)).toEqual([]);
  await site.send('/seed_session', { json: {} });
  await Promise.all([verify(), verify()]);
  await expect.poll(() => site.logged(/verify names no session.*sessions.preset: nemo-gym-env-id$/)).toHaveLength(1);
});

test('a cookie that comes with a seed whose body names the session is not taken for a missing rule', async () => {
  const site = await embed({ sessions: { preset: 'nemo-gym-env-id' } });
  for (const id of 'abcde') {
    const reply = await site.send('/seed_session', { json: {}, headers: { 'x-body': `{"env_id": "${id}"}` } });
    expect(reply.headers['set-cookie']).toBeDefined();
  }
  expect((await site.status()).sessions.open).toBe(5);
  expect(site.logs.filter(({ level }) => level === 'warn')).toEqual([]);
});

test.each(['grouped', 'batched'])(
  '%s: a member that comes twice loses its group, whose worker is replaced, and the next attempt is served',
  async (kind) => {
    const site = await embed({ workers: { count: 1 }, sessions: { preset: `nemo-gym-${kind}` } });
    const verify = (member, attempt, headers = {}) =>
      site.send('/verify', {
        json: { _ng_task_index: 0, _ng_rollout_index: member, _ng_attempt_index: attempt },
        headers,
      });
    const waiting = [0, 1].map((member) => verify(member, undefined, { 'x-gate': 'never' }));
    await arrived(site, { path: '/verify' }, 2);
    const replies = await Promise.all([...waiting, verify(1)]);
    replies.push(await verify(2));
    expect(replies.map(({ json }) => json._ng_failure_class)).toEqual(Array(4).fill('session_lost'));
    const next = await verify(0, 1);
    expect([next.kind, next.owner === site.events({ path: '/verify' })[0].worker]).toEqual([undefined, false]);
    expect((await verify(0, 1)).kind).toBeUndefined();
  },
);

test('the batches of two attempts meet on one worker, which also answers /status', async () => {
  const site = await embed({ workers: { count: 3 }, sessions: { preset: 'nemo-gym-batched' } });
  const verifies = [0, 1, 2].map((index) =>
    site.send('/verify', {
      json: { _ng_task_index: index, _ng_rollout_index: 0, _ng_attempt_index: index },
      headers: { 'x-gate': 'batch' },
    }),
  );
  await arrived(site, { path: '/verify' }, 3);
  const { owner } = await site.send('/status');
  site.openGate('batch');
  expect((await Promise.all(verifies)).map((reply) => reply.owner)).toEqual([owner, owner, owner]);
});

test("an environment server's tool calls follow their episode's token to the worker that runs it", async () => {
  const site = await start({ workers: { count: 3 }, sessions: { preset: 'nemo-gym-environment' } });
  const run = (attempt) =>
    site.send('/run', { json: { episode_id: { rollout_id: 'r', attempt } }, headers: { 'x-gate': 'run' } });
  const tool = (episode) => {
    const payload = Buffer.from(JSON.stringify({ episode, nonce: 'n' })).toString('base64url');
    return site.send('/ng-rollout/r/tool', { json: {}, headers: { 'x-nemo-gym-episode-token': sign(payload, 's') } });
  };
  const runs = [run(0), run(2)];
  await arrived(site, { path: '/run' }, 2);
  const owners = [await tool('r'), await tool('r-a2'), await tool('r')].map(({ owner }) => owner);
  site.openGate('run');
  const [first, second] = await Promise.all(runs);
  expect([owners, first.owner === second.owner]).toEqual([[first.owner, second.owner, first.owner], false]);
  expect((await tool('r')).kind).toBe('session_lost');
});

test('a condition can hold by any of several tests, and a spelling that does not exist is named', async () => {
  const when = { any: [{ header: { 'x-mode': 'one' } }, { json: { mode: 'one' } }] };
  const site = await start({ sessions: { routes: [{ match: 'POST /**', when, role: 'live' }] } });
  const isAnswered = async (options) => (await site.send('/x', { json: {}, ...options })).owner === undefined;
  expect([
    await isAnswered({ headers: { 'x-mode': 'one' } }),
    await isAnswered({ json: { mode: 'one' } }),
    await isAnswered({ json: { mode: 'two' } }),
  ]).toEqual([true, true, false]);
  site.configure({ sessions: { refusals: { session_lost: 'maskd' } } });
  expect((await site.cli('check')).stderr).toContain('sessions.spellings has no "maskd"');
});

test('workers keep to workers.port_range, and a range without room says so', async () => {
  const command = [...NODE_WORKER.slice(0, 2), '{port}'];
  const site = await start({ workers: { command, count: 3, port_range: ['32730-32731', '32740-32740'] } });
  const ports = (await site.workers()).map(({ address }) => address.split(':')[1]);
  expect(ports.sort()).toEqual(['32730', '32731', '32740']);
  expect((await site.cli('scale', '4')).stderr).toContain(
    'no free port was found for a new worker in workers.port_range',
  );
  expect((await site.configure({ workers: { port_range: [1, 9] } }).cli('check')).stderr).toContain('10001-20000');
});
