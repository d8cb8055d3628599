// Whole collections, through the launcher's entrypoint, with a process killed in the middle of each.
import { expect, test } from 'vitest';
import { Collector } from '../../support/collector.js';
import { launch } from '../../support/gym-launcher.js';
import { newSite } from '../../support/sites.js';

const TIMEOUT_MS = 240_000;

async function startGym(folder, agentFolder, settings?) {
  const site = newSite();
  const fixture = 'gym_servers.py';
  const { resources, agent } = await launch(site, {
    resources: { folder, fixture, settings },
    agent: { kind: 'responses_api_agents', folder: agentFolder, fixture, resources_server: { name: 'resources' } },
  });
  const ready = () => Promise.all([resources.ready(), agent.ready()]);
  const victims = {
    'resources worker': async () => (await resources.status()).workers[0].pid,
    'agent worker': async () => (await agent.status()).workers[0].pid,
    'resources gateway': async () => (await resources.status()).pid,
    'agent gateway': async () => (await agent.status()).pid,
  };
  let count = 0;

  /** Collects 8 rollouts. Those that `pauses` picks wait at `place`, while the victim is killed. */
  async function collect(victim, place, pauses = (_task, _rollout) => true) {
    await ready();
    const gate = `gate${++count}`;
    const extra = (task, rollout) => ({
      gate,
      pause_at: pauses(task, rollout) ? place : 'nowhere',
      responses_create_params: { input: `${gate} ${task}` },
    });
    const collector = new Collector(agent.url, { tasks: 2, rollouts: 4, extra });
    const paused = collector.rows.filter((row) => row.pause_at === place).length;
    const running = collector.run();
    running.catch(() => {});
    await expect.poll(() => site.events({ event: gate })).toHaveLength(paused);
    await expect.poll(() => site.events({ event: `waiting-${gate}` })).toHaveLength(8 - paused);
    if (victim) process.kill(await victims[victim](), 'SIGKILL');
    site.openGate(gate);
    await running;
    const failures = [...collector.failures];
    await collector.run();
    const sorted = collector.scored.toSorted((a, b) => a._ng_rollout_index - b._ng_rollout_index);
    return { failures, rewards: sorted.map(({ reward }) => reward) };
  }
  return { resources, agent, collect, ready };
}

const ALL_RIGHT = Array(8).fill(1);
const UNHARMED = { failures: [], rewards: ALL_RIGHT };

test(
  'a server with cookies: a lost rollout goes to the failures file, and --resume completes it',
  async () => {
    const { resources, collect } = await startGym('counter', 'simple_agent');
    expect(await collect(undefined, 'turn-1')).toEqual(UNHARMED);
    const [dead] = (await resources.status()).workers;
    const { failures, rewards } = await collect('resources worker', 'turn-1');
    const named = { _ng_failure_class: 'session_lost', failure_worker: dead.name, failure_worker_id: dead.id };
    expect([failures, rewards]).toMatchObject([Array(4).fill(named), ALL_RIGHT]);
    expect((await resources.status()).sessions.lost).toBe(4);

    const cutVerifies = await collect('resources worker', 'verify');
    expect(cutVerifies).toMatchObject({ failures: Array(4).fill({ _ng_failure_class: 'worker_failed' }) });
    expect(cutVerifies.rewards).toEqual(ALL_RIGHT);
    expect(resources.output.match(/SIGKILL; its 4 open sessions are lost/g)).toHaveLength(2);
    expect(await collect('resources worker', 'seed')).toEqual(UNHARMED);
    expect((await resources.status()).sessions.lost).toBe(8);

    for (const victim of ['agent worker', 'resources gateway', 'agent gateway'])
      expect([victim, await collect(victim, 'turn-1')]).toEqual([victim, UNHARMED]);
  },
  TIMEOUT_MS,
);

test(
  'a Gymnasium server: a finished episode frees its seat, and one that is lost is run again',
  async () => {
    const { resources, collect } = await startGym('blackjack', 'gymnasium_agent', { workers: { max_sessions: 4 } });
    expect(await collect(undefined, 'turn-1')).toEqual(UNHARMED);
    expect((await resources.status()).sessions).toMatchObject({ open: 0, ended: 8 });
    for (const [victim, place] of [
      ['resources worker', 'turn-1'],
      ['resources worker', 'step'],
      ['resources gateway', 'step'],
      ['agent worker', 'turn-1'],
    ]) {
      expect([victim, await collect(victim, place)]).toEqual([victim, UNHARMED]);
    }
  },
  TIMEOUT_MS,
);

test(
  'an env_id server: the verify after the close finds its worker, and a lost step leads to a masked one',
  async () => {
    const { resources, collect } = await startGym('toolsandbox', 'toolsandbox_agent');
    expect(await collect(undefined, 'turn-1')).toEqual(UNHARMED);
    expect((await resources.status()).sessions.open).toBe(0);
    for (const [victim, place, lost] of [
      ['resources worker', 'turn-1', 4],
      ['resources worker', 'step', 4],
      ['resources gateway', 'verify', 8],
      ['agent worker', 'turn-1', 0],
    ]) {
      const { failures, rewards } = await collect(victim, place);
      expect([victim, place, failures.length, rewards]).toEqual([victim, place, lost, ALL_RIGHT]);
    }
  },
  TIMEOUT_MS,
);

test(
  'grouped verifies: a group is ranked whole or fails whole, and nothing of it stays',
  async () => {
    const { resources, collect } = await startGym('genrm_compare', 'simple_agent');
    const ranks = [1, 1, 2, 2, 3, 3, 4, 4];
    const isLast = (_, rollout) => rollout === 3;
    expect(await collect(undefined, 'turn-1', isLast)).toEqual({ failures: [], rewards: ranks });
    expect(Object.values((await resources.status()).sessions)).toEqual([0, 0, 0, 0, 0, 0]);
    for (const [victim, possibleLosses] of [
      ['resources worker', [4]],
      ['resources gateway', [8]],
      ['agent worker', [4, 8]],
      // The first runs go on without their client, and their groups may be ranked before the second runs' verifies come.
      ['agent gateway', [0, 4, 8]],
    ]) {
      const { failures, rewards } = await collect(victim, 'turn-1', isLast);
      expect([victim, failures.length, rewards]).toEqual([victim, expect.toBeOneOf(possibleLosses), ranks]);
    }
  },
  TIMEOUT_MS,
);

// Each case needs servers of its own, since a lost batch goes on refusing the first attempts of later collections.
test.each([
  ['resources worker', [8], 2],
  // The first runs may fill a batch of their own before their workers are stopped. None may go on beside its resend.
  ['agent gateway', [0, 8], 0],
])(
  'batched verifies all reach one worker, and fail together when the %s is killed',
  async (victim, possibleLosses, agentWorkersKept) => {
    const { agent, collect } = await startGym('critpt', 'simple_agent');
    const isLate = (task, rollout) => task === 1 || rollout === 3;
    const agentWorkers = async () => (await agent.ready()).workers.map(({ id }) => id);
    expect(await collect(undefined, 'turn-1', isLate)).toEqual(UNHARMED);
    const before = await agentWorkers();
    const { failures, rewards } = await collect(victim, 'turn-1', isLate);
    expect([failures.length, rewards]).toEqual([expect.toBeOneOf(possibleLosses), ALL_RIGHT]);
    expect((await agentWorkers()).filter((id) => before.includes(id))).toHaveLength(agentWorkersKept);
  },
  TIMEOUT_MS,
);
