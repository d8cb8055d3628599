import { once } from 'node:events';
import net from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { SocketWire } from '../../src/fleet/socket-wire.js';
import { buildWithFault } from '../support/faults.js';
import { FleetSimulation } from '../support/fleet-simulator.js';
import { freePort, waitFor } from '../support/site.js';

/** Three simulated hosts that have linked, with a session named after each of `ids` on host `b`. */
async function simulated(build, ids) {
  const world = new FleetSimulation(build, 1);
  const pass = (steps) => Array.from({ length: steps }, () => world.step());
  const send = (host, intent) => {
    const answers = [];
    const ticket = host.run.fleet.ticket(intent, { onAdmission: (admission) => answers.push(admission) });
    ticket.admit();
    pass(20);
    if (answers[0]?.to) ticket.settle({ succeeded: true, ids: [] }, () => {});
    pass(10);
    ticket.finish('done');
    return answers[0];
  };
  world.policy.maxSessions = Infinity;
  pass(50);
  const [, b] = world.hosts;
  for (const id of ids) send(b, { role: 'seed', id, worker: b.run.worker.id });
  return { world, pass, send, entries: () => [...b.run.ledger.table.entries()] };
}

const smallLimit = () => buildWithFault('fleet/directory.js', 'MAX_DIRTY = 100_000', 'MAX_DIRTY = 2');

test('IDs that were released during an outage of the store leave it, though there were too many to remember', async () => {
  const { world, pass, entries } = await simulated(await smallLimit(), ['1', '2', '3', '4', '5', 'kept']);
  const [, b] = world.hosts;
  world.store.down = true;
  pass(20);
  for (const entry of entries()) if (entry.id !== 'kept') b.run.ledger.table.apply(entry, { type: 'release' });
  expect(Object.keys(world.store.data.ids)).toHaveLength(6);
  world.store.down = false;
  pass(50);
  expect(Object.keys(world.store.data.ids)).toEqual(entries().map(({ hash }) => hash));
});

test("the fleet's own refusal of a call loses its session, and a stale cookie does not hide a live one", async () => {
  const { world, pass, send, entries } = await simulated(await smallLimit(), ['mismatch', 'live']);
  const [a] = world.hosts;
  send(a, { role: 'seed', id: 'other', worker: a.run.worker.id });
  expect(send(a, { role: 'use', id: 'mismatch', otherId: 'other', call: 1 }).refusal.kind).toBe('session_mismatch');
  world.store.down = true;
  pass(20);
  expect(send(a, { role: 'use', maybeIds: ['stale', 'live'], call: 1 }).to.id).toBe(world.hosts[1].run.worker.id);
  const causes = Object.fromEntries(entries().map(({ id, session }) => [id, session.cause]));
  expect(a.run.ledger.table.totals.lost).toBe(1);
  expect(causes).toEqual({ mismatch: 'call_refused', live: undefined });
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
