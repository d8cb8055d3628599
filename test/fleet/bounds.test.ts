import { once } from 'node:events';
import net from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { SocketWire } from '../../src/fleet/socket-wire.js';
import { deliverAnswers } from '../../src/routing/answers.js';
import { FleetSimulation } from '../support/fleet-simulator.js';
import { freePort, waitFor } from '../support/site.js';

/** Three simulated hosts that have linked, with a session named after each of `ids` on host `b`. */
function simulated(ids) {
  const world = new FleetSimulation(1);
  for (const { run } of world.hosts) run.fleet.directory.maxDirty = 2;
  const pass = (steps) => Array.from({ length: steps }, () => world.step());
  const send = (host, intent) => {
    const answers = [];
    const reservation = host.run.fleet.reserve(
      { placement: {}, ...intent },
      { receive: ([, value]) => answers.push(value) },
    );
    pass(20);
    if (answers[0]?.to) reservation.send(['settle', { succeeded: true, ids: [] }]);
    pass(10);
    reservation.send(['finish', 'done', false]);
    deliverAnswers();
    return answers[0];
  };
  world.policy.maxSessions = Infinity;
  pass(50);
  const [, b] = world.hosts;
  for (const id of ids) send(b, { role: 'seed', id, placement: { worker: b.run.workers[0].id } });
  return { world, pass, send, entries: () => [...b.run.registry.parts.table.entries()] };
}

test('IDs that were released during an outage of the store leave it, though there were too many to remember', () => {
  const { world, pass, entries } = simulated(['1', '2', '3', '4', '5', 'kept']);
  const [, b] = world.hosts;
  world.store.down = true;
  pass(20);
  for (const entry of entries()) if (entry.id !== 'kept') b.run.registry.parts.table.apply(entry, { type: 'release' });
  expect(Object.keys(world.store.data.ids)).toHaveLength(6);
  world.store.down = false;
  pass(50);
  expect(Object.keys(world.store.data.ids)).toEqual(entries().map(({ hash }) => hash));
});

test("the fleet's own refusal of a call loses its session, and a stale cookie does not hide a live one", () => {
  const { world, pass, send, entries } = simulated(['mismatch', 'live']);
  const [a] = world.hosts;
  send(a, { role: 'seed', id: 'other', placement: { worker: a.run.workers[0].id } });
  expect(send(a, { role: 'use', id: 'mismatch', second: { id: 'other' }, signature: 1 }).refusal.kind).toBe(
    'session_mismatch',
  );
  world.store.down = true;
  pass(20);
  expect(send(a, { role: 'use', maybeIds: ['stale', 'live'], signature: 1 }).to.id).toBe(
    world.hosts[1].run.workers[0].id,
  );
  const causes = Object.fromEntries(entries().map(({ id, session }) => [id, session.cause]));
  expect(a.run.registry.parts.table.totals.lost).toBe(1);
  expect(causes).toEqual({ mismatch: 'call_refused', live: undefined });
});

test('a link whose dial ends after its host has stopped is closed', () => {
  const { world, pass } = simulated([]);
  const { fleet } = world.hosts[0].run;
  const link = fleet.links.get('b');
  const { dial } = fleet.context;
  const dials = [];
  fleet.context.dial = (...values) => dials.push(values);
  link.close();
  pass(1);
  expect(dials).toHaveLength(1);
  fleet.close();
  dial(...dials[0]);
  expect(link.isOpen).toBe(false);
});

test.each([
  ['never ends a line', /longer than/, (_, peer) => peer.write('x'.repeat(65_536))],
  ['reads nothing', /unread/, (wire) => wire.send('x'.repeat(4_000_000))],
])('a link closes if its peer %s', async (_, why, push) => {
  const server = net.createServer().listen(await freePort(), '127.0.0.1');
  await once(server, 'listening');
  const peer = net.connect(server.address().port, '127.0.0.1').on('error', () => {});
  onTestFinished(() => {
    peer.destroy();
    server.close();
  });
  const [socket] = await once(server, 'connection');
  const wire = new SocketWire(socket, undefined, 100_000);
  const seen = [];
  wire.listen({ receive() {}, closed: () => seen.push('closed') }, { error: (_, text) => seen.push(text) });
  await waitFor(() => seen.includes('closed') || void push(wire, peer), 10_000);
  expect(seen).toEqual([expect.stringMatching(why), 'closed']);
});
