// A host leaves, and its sessions go on elsewhere. The simulator (test/fleet/hand-over.test.ts) has the faults.
import http from 'node:http';
import { expect, onTestFinished, test } from 'vitest';
import { embedFleet, newHost, newStore, whole } from '../../support/fleets.js';
import { cookieFor, gym } from '../../support/gym.js';
import { installRelease } from '../../support/installs.js';
import { journalsOf, LEDGERS, openLedgerAt } from '../../support/ledgers.js';
import { TypeScriptSession } from '../../support/mcp-clients.js';
import { FIXTURES, sha256, uvicorn, waitFor } from '../../support/site.js';

const RECOVERED = 'x-ng-gateway-recovered';
const routes = [...LEDGERS.sessions.routes, { match: 'GET /readyz', role: 'health' }];
const LEDGER_HOST = { ...LEDGERS, sessions: { ...LEDGERS.sessions, routes } };

async function ledgerOn(site, entry, ...items) {
  return openLedgerAt({ site, entry, worker: (await site.workers())[0].id }, ...items);
}

/** Begins to leave, and does not wait for a load balancer: the test's end stops the host. */
function beginToLeave(host) {
  host.command({ command: 'leave', move: true }).catch(() => {});
}

const hasLeft = (host) => waitFor(() => host.ownerFiles().length === 0);

test('on SIGTERM a host fails /readyz, hands over what can move, forwards, and stops at a second signal', async () => {
  const store = await newStore().start();
  const config = { ...LEDGER_HOST, fleet: { drain_on_signal: '10m' } };
  const [a, b] = [await newHost(store, config), await newHost(store, config)];
  await Promise.all([a.configure({ fronts: 2 }).start(), b.embed()]);
  await whole([a, b]);
  const long = 'x'.repeat(200_000);
  const [idle, busy, ended, closed, paid, random] = await Promise.all(
    [long, 'a', 'a', long, 'a', 'dice'].map((item) => ledgerOn(a, a, item)),
  );
  await ended.post('/finish');
  const farewell = await closed.post('/close');
  await paid.post('/pay');
  const { reply } = await busy.addAndHold('b');

  a.gateway.kill('SIGTERM');
  await expect.poll(async () => (await a.send('/readyz')).status).toBe(503);
  await waitFor(() => !a.owner(idle.id));
  expect(b.owner(busy.id)).toBeUndefined();
  for (const host of [a, b]) host.openGate('b');
  await reply;
  await waitFor(() => a.ownerFiles().length === 2 && a.logged(/cannot take a session: the reply to call 2/).length > 0);

  expect(await busy.add('c')).toMatchObject({
    json: { ledger: busy.id, items: ['a', 'b', 'c'] },
    headers: { [RECOVERED]: '1' },
  });
  for (const ledger of [idle, ended]) expect((await ledger.add('b')).json.items).toHaveLength(2);
  expect((await closed.post('/close')).text).toBe(farewell.text);
  for (const ledger of [paid, random]) expect((await ledger.add('b')).owner).toBe(a.owner(ledger.id).owner);
  expect(journalsOf(b).sort()).toEqual([idle, busy, ended].map(({ id }) => sha256(id)).sort());
  // Each old copy is closed, and so is the copy that came out differently.
  await expect.poll(() => [a, b].map((host) => host.events({ action: 'close' }).length)).toEqual([4, 1]);

  await waitFor(() => a.logged(/2 still open here/).length > 0);
  a.gateway.kill('SIGTERM');
  expect(await a.gateway.exited).toEqual([0, null]);
  expect((await b.send('/add', { json: { ledger: busy.id } })).json.items).toEqual(['a', 'b', 'c']);
  expect((await b.send('/add', { json: { ledger: paid.id } })).kind).toBe('session_lost');
});

test('a host of an earlier release takes no session, and finds those that have moved', async () => {
  const store = await newStore().start();
  const config = { ...LEDGER_HOST, fleet: { lease: '10m' } };
  const [earlier, a, b] = [await newHost(store, config), await newHost(store, config), await newHost(store, config)];
  await Promise.all([installRelease(earlier, 'a6e079e').start(), a.embed()]);
  await whole([earlier, a]);
  const ledgers = [await ledgerOn(a, earlier, 'a'), await ledgerOn(a, earlier, 'a')];
  const leaving = a.cli('drain', '--host', '--move');
  await expect.poll(async () => (await a.send('/readyz')).status).toBe(503);
  expect((await ledgers[0].add('b')).owner).toBe(a.owner(ledgers[0].id).owner);

  await b.embed();
  await hasLeft(a);
  expect((await ledgers[0].add('c')).json).toEqual({ ledger: ledgers[0].id, items: ['a', 'b', 'c'] });
  expect(await leaving).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('stopped. Handed over 2 sessions.\n'),
  });
  await waitFor(() => b.logged(/a host has drained and left/).length > 0);
  expect((await ledgers[1].add('b')).json).toEqual({ ledger: ledgers[1].id, items: ['a', 'b'] });
  expect([earlier.ownerFiles(), b.ownerFiles().length]).toEqual([[], 2]);
});

test('without recovery, SIGTERM waits for the sessions until its deadline', async () => {
  const store = await newStore().start();
  const host = await (await newHost(store, { fleet: { drain_on_signal: '2s' } })).start();
  await gym(host).seed('s');
  host.gateway.kill('SIGTERM');
  await expect.poll(async () => (await host.send('/readyz')).status).toBe(503);
  expect((await gym(host).call('s')).status).toBe(200);
  await expect(host.command({ command: 'leave', move: true })).rejects.toThrow('--move needs');
  expect(await host.gateway.exited).toEqual([0, null]);
  await expect.poll(() => host.logged(/has left the fleet/)).toMatchObject([{ moved: 0, lost: 1 }]);
});

test.each(['fast', 'general'])(
  'a leaving host tells its clients to connect again, on the %s engine',
  async (engine) => {
    const [host] = (await embedFleet(1, { engine })).hosts;
    const agent = new http.Agent({ keepAlive: true });
    onTestFinished(() => agent.destroy());
    await gym(host).seed('s');
    // One reply is a worker's, and the other is the gateway's own.
    const connectionFields = async () => {
      const call = (id) => host.send('/increment_counter', { json: {}, headers: { cookie: cookieFor(id) }, agent });
      return [await call('s'), await call('unknown')].map(({ kind, headers }) => [kind, headers.connection]);
    };
    const fieldsWith = (value) => [undefined, 'session_lost'].map((kind) => [kind, value]);
    expect(await connectionFields()).toEqual(fieldsWith('keep-alive'));
    host.command({ command: 'leave' }).catch(() => {});
    await expect.poll(connectionFields).toEqual(fieldsWith('close'));
  },
);

test('an MCP client keeps its session and its stream, and a risky tool stays risky', async () => {
  const workers = { command: [process.execPath, `${FIXTURES}/mcp-features-server.js`, '{socket}'], count: 1 };
  const config = { workers, sessions: { preset: 'mcp', recover: 'replay' } };
  const { store, hosts } = await embedFleet(1, config);
  const [a] = hosts;
  const session = new TypeScriptSession();
  onTestFinished(() => session.leave());
  await session.open({ url: `${a.url}/plain`, directory: a.dir, cell: 'moved', answer: 10 });
  await session.listTools();
  await session.call('add', { amount: 1 });
  const b = await (await newHost(store, config)).embed();
  beginToLeave(a);
  await hasLeft(a);

  // The preset's last route matches every GET, and must leave this one to the gateway.
  expect((await a.send('/readyz')).status).toBe(503);
  await session.call('roots_over_get', {});
  expect(await session.call('read', {})).toBe('11');
  await session.call('pay', { amount: 1 });
  expect([b.ownerFiles().length, journalsOf(b)]).toEqual([1, []]);
});

test('a forked session keeps its face-down cards, and a host takes no more than workers.max', async () => {
  const workers = { command: uvicorn('dealer:app'), count: undefined, per_session: true, preload: true, cwd: '{dir}' };
  const config = { workers, sessions: { preset: undefined, recover: 'replay' } };
  const { store, hosts } = await embedFleet(1, config);
  const [a] = hosts;
  const play = async (id, path) => (await a.send(path, { json: {}, headers: { 'x-session-id': id } })).json;
  const firstCards = () => Promise.all(['one', 'other'].map(async (id) => (await play(id, '/show')).cards[0]));
  for (const id of ['one', 'other']) await play(id, '/deal');
  const dealt = await firstCards();
  const b = await (await newHost(store, config)).configure({ workers: { max: 1 } }).embed();
  beginToLeave(a);
  await waitFor(() => a.ownerFiles().length === 1);

  for (const id of ['one', 'other']) expect(await play(id, '/deal')).toEqual({ count: 2, file: 2 });
  expect(await firstCards()).toEqual(dealt);
  expect([a.ownerFiles().length, b.ownerFiles().length]).toEqual([1, 1]);
});
