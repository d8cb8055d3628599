import { expect, onTestFinished, test } from 'vitest';
import { InboundLink } from '../../src/fleet/inbound-link.js';
import { Membership } from '../../src/fleet/membership.js';
import { ValkeyStore } from '../../src/fleet/valkey-store.js';
import { SessionRegistry } from '../../src/owners/registry.js';
import * as answers from '../../src/routing/answers.js';
import { plant } from '../support/faults.js';
import { FleetSimulation } from '../support/fleet-simulator.js';
import { ModelStore } from '../support/fleet-world.js';
import { newStore } from '../support/fleets.js';
import { random } from '../support/random.js';
import { simulate } from '../support/simulator.js';
import { waitFor } from '../support/site.js';

const run = { seeds: Number(process.env.FLEET_SEEDS ?? 120), steps: 300, World: FleetSimulation };

test('no reward is wrong through many runs of kills, cuts and a store that forgets', {
  timeout: 0,
}, async () => {
  const seen = await simulate(run);
  const kinds = ['local', 'forwarded', 'session_lost', 'owner_gone', 'worker_failed', 'unavailable', 'no_capacity'];
  expect([...seen]).toEqual(expect.arrayContaining([...kinds, 'hang-up']));
});

test('a host that lacks the store stops serving before a newcomer that it cannot reach ends its lease', () => {
  const world = new FleetSimulation(1);
  const [a, , c] = world.hosts;
  const [newcomer, cutOff] = [a, c].map((host) => () => host.run.fleet.membership);
  const passUntil = (isOver) => {
    for (let left = 500; left > 0 && !isOver(); left--) world.step();
    expect(isOver()).toBe(true);
  };
  passUntil(() => cutOff().isSettled);
  a.run.paused = true;
  passUntil(() => cutOff().peers.get('a').ended);
  world.network.cuts.add('c a').add('c store');
  a.run.paused = false;
  passUntil(() => newcomer().peers.get('c').ended);
  expect(cutOff().isSure).toBe(false);
});

test.each([
  ['a host that serves on without promises', 7, () => plant(Membership.prototype, 'isSure', () => () => true)],
  ['sessions that outlive their lease', 14, () => plant(SessionRegistry.prototype, 'lose', () => () => {})],
  [
    'a resend that overtakes the news of its first host',
    35,
    () => plant(InboundLink.prototype, 'confirm', () => (done) => done()),
  ],
  [
    'a status for a call whose host cannot be told',
    14,
    () =>
      plant(
        answers,
        'postAnswer',
        (real) =>
          (to, [name, value]) =>
            real(to, [name, value?.refusal?.hangUp ? { refusal: { ...value.refusal, hangUp: false } } : value]),
      ),
  ],
  [
    'a store that is believed before all have published',
    44,
    () =>
      plant(
        Membership.prototype,
        'isSettled',
        () =>
          function () {
            return this.hasStore;
          },
      ),
  ],
])('the simulator catches %s', async (_, first, plantFault) => {
  plantFault();
  await expect(simulate({ ...run, first })).rejects.toThrow('silently wrong');
});

test('a host that never returns is forgotten after a day, with its IDs', () => {
  const world = new FleetSimulation(1);
  const pass = (steps, stepMs?) => Array.from({ length: steps }, () => world.step(stepMs));
  const held = () => Object.values(world.store.data.ids).filter(({ host }) => host === 'c');
  while (held().length === 0) {
    world.begin();
    pass(1);
  }
  const [a, , c] = world.hosts;
  c.run.dead = true;
  pass(200);
  const gone = a.run.fleet.membership.peers.get('c');
  expect([gone.ended, held().length > 0]).toEqual([true, true]);
  gone.heardAtMs -= 24 * 3_600_000;
  pass(50);
  expect(held()).toEqual([]);
  expect(world.hosts.slice(0, 2).map(({ memory }) => memory.peers.length)).toEqual([1, 1]);
});

test("the simulator's store answers as Valkey does", async () => {
  const server = await newStore().start();
  const model = new ModelStore(() => 0);
  const { pick, chance, below } = random(1);
  const settings = { name: 'test', leaseMs: 60_000, store: { host: server.host, port: server.port } };
  const hosts = ['a', 'b', 'c'].map((host) => ({ link: { host }, real: new ValkeyStore(settings, host, console) }));
  onTestFinished(() => hosts.forEach(({ real }) => void real.close()));
  const record = (id) => ({ id, life: 1 + below(3), beat: below(2) });
  const hashes = () => ['x', 'y', 'z'].filter(() => chance(0.4));
  const play = async ({ link, real }, command, ...values) => {
    const answer = await new Promise((done) => real[command](...values, done));
    const expected = model.run(link, command, ...values);
    if (command === 'list') for (const page of [answer, expected]) page?.[1].sort();
    if (command !== 'renew') return expect(answer).toEqual(expected);
    Object.assign(link, { turn: expected.turn, epoch: expected.epoch });
    expect([new Set(answer.hosts), answer.isFull]).toEqual([new Set(expected.hosts), expected.isFull]);
  };
  for (const { real } of hosts) await waitFor(() => new Promise((done) => real.renew(record('a'), [], done)));
  for (let step = 0; step < 3000; step++) {
    const host = pick(hosts);
    const other = pick(hosts.filter((each) => each !== host)).link.host;
    if (step % 100 === 0) await server.call('FLUSHALL').then(() => model.empty());
    else if (step % 70 === 0) {
      model.full = !model.full;
      await server.call('CONFIG', 'SET', 'maxmemory', model.full ? 1 : 0);
    }
    // As a failover does: the data stays, and the server is another.
    else if (chance(0.02)) {
      await server.call('HDEL', 'session-gateway:test:meta', 'server');
      model.failOver(model.data);
      await play(host, 'renew', record(host.link.host), []);
    } else {
      const commands = [
        ['renew', record(host.link.host), [{ record: record(other), ended: chance(0.3) }]],
        ['lookUp', pick(['x', 'y', 'z'])],
        ['acquire', pick(['x', 'y', 'z']), pick(['new', 'further'])],
        ['sync', hashes(), hashes()],
        ['take', [pick(['x', 'y']), ...hashes()], chance(0.8) ? record(other) : undefined],
        pick([
          ['endLease', record(other)],
          ['forget', other, '0'],
          ['list', '0'],
        ]),
      ];
      await play(host, ...pick(commands));
    }
  }
});
