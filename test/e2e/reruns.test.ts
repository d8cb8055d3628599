// The gateway never sends a request twice, except on a route with `rerun` when nothing is left of the first try.
import { describe, expect, test } from 'vitest';
import { gym } from '../support/gym.js';
import { embedGym, sharedSite } from '../support/sites.js';

describe.each([1, 2])("Gym's agents, with %i fronts", (fronts) => {
  const site = sharedSite({ fronts, workers: { count: 1 }, sessions: { preset: 'nemo-gym-agent' } });
  const run = (task, headers = {}) => site.send('/run', { json: { _ng_task_index: task, task }, headers });
  const runs = (task) => site.events({ event: 'request', path: '/run' }).filter(({ json }) => json.task === task);
  const killAt = async (task, count) => {
    await expect.poll(() => runs(task)).toHaveLength(count);
    await site.killWorker(runs(task).at(-1).worker);
  };

  test("a run whose worker dies waits for that worker's replacement, and runs there", async () => {
    const running = run(1, { 'x-gate': 'first' });
    await killAt(1, 1);
    site.openGate('first');
    const { status, owner } = await running;
    expect([status, runs(1).map(({ worker }) => worker === owner)]).toEqual([200, [false, true]]);
  });

  test('a run that has seen three workers die becomes a failure row', async () => {
    const running = run(2, { 'x-gate': 'never' });
    for (const count of [1, 2, 3]) await killAt(2, count);
    const row = { task: 2, _ng_failure_class: 'worker_failed', failure_worker_id: runs(2)[2].worker };
    expect(await running).toMatchObject({ status: 200, json: row });
    expect(runs(2)).toHaveLength(3);
  });

  test('a run that a living worker drops is not sent again', async () => {
    expect((await run(3, { 'x-drop': 1 })).json._ng_failure_class).toBe('worker_failed');
    expect(runs(3)).toHaveLength(1);
  });

  test("a 500 that quotes a gateway's refusal is run again, and the agent's own 500 passes", async () => {
    const quoted = JSON.stringify(`calling an inner server: b'{"detail":{"failure_kind":"session_lost"}}'`);
    expect((await run(4, { 'x-status': 500, 'x-body': quoted })).json).toMatchObject({
      _ng_failure_class: 'worker_failed',
      failure_reason: expect.stringContaining('session_lost'),
    });
    expect(await run(5, { 'x-status': 500, 'x-body': '"KeyError"' })).toMatchObject({ status: 500, json: 'KeyError' });
    expect((await run(6, { 'x-body': quoted })).text).toBe(quoted);
    expect([4, 5, 6].map((task) => runs(task).length)).toEqual([3, 1, 1]);
  });

  test('a reward that an agent made up after a failed call is not passed on', async () => {
    const transcript = { output: JSON.stringify({ detail: { failure_kind: 'session_lost' } }) };
    const failureOf = async (task, row) => {
      const { json } = await run(task, { 'x-body': JSON.stringify(row) });
      return [json._ng_failure_class, runs(task).length];
    };
    expect([
      await failureOf(10, { reward: 1, verification_skipped: true, response: transcript }),
      await failureOf(11, { reward: 0, response: { id: 'error', model: 'error' } }),
      await failureOf(12, { reward: 1, verification_skipped: true, response: { output: 'fine' } }),
      await failureOf(13, { reward: 0, _ng_failure_class: 'session_lost', response: transcript }),
    ]).toEqual([
      ['worker_failed', 3],
      ['worker_failed', 3],
      [undefined, 1],
      ['session_lost', 1],
    ]);
  });

  test('a run whose worker dies in the middle of its reply is run again', async () => {
    const raw = ['HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\n{}', { gate: 'rest' }, '  '];
    const running = run(7, { 'x-raw': JSON.stringify(raw) });
    await killAt(7, 1);
    site.openGate('rest');
    expect([(await running).text, runs(7).length]).toEqual(['{}  ', 2]);
  });
});

test('a seed whose worker dies starts on another, under the ID that its caller chose, and is no loss', async () => {
  const site = await embedGym();
  const seeding = gym(site).seed('a', { 'x-gate': 'seed' });
  await expect.poll(() => site.events({ id: 'a' })).toHaveLength(1);
  const [{ worker: dead }] = site.events({ id: 'a' });
  await site.killWorker(dead);
  site.openGate('seed');
  const { status, owner } = await seeding;
  expect([status, owner === dead, site.owner('a').owner]).toEqual([200, false, owner]);
  expect((await site.status()).recent_losses).toEqual([]);
});
