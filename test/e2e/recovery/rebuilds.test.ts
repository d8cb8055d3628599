import fs from 'node:fs';
import { describe, expect, test } from 'vitest';
import { openBrowser } from '../../support/browser.js';
import { stream } from '../../support/client.js';
import { runCommand } from '../../support/commands.js';
import { embedFleet, newHost, newStore, on, whole } from '../../support/fleets.js';
import { embedLedgers, journalsOf, LEDGERS, openLedger, openLedgerAt, startLedgers } from '../../support/ledgers.js';
import { freePort, waitFor } from '../../support/site.js';
import { start } from '../../support/sites.js';

const RECOVERED = 'x-ng-gateway-recovered';

async function expectLost(site, ledger, cause) {
  expect((await ledger.add('late')).kind).toBe('session_lost');
  expect(site.owner(ledger.id)).toMatchObject({ state: 'lost', cause });
}

describe.each([1, 2])('with %i fronts', (fronts) => {
  test('a session keeps its ID and its state through several deaths, wherever a request names it', async () => {
    const admin = await freePort();
    const site = await startLedgers({ fronts, admin: { listen: admin } });
    const ledger = await openLedger(site, 'a');
    const { id } = ledger;
    const ways = [
      (item) => ledger.add(item),
      (item) => site.send('/add', { json: { item }, headers: { 'x-ledger': id } }),
      (item) => site.send(`/ledgers/${id}/add`, { json: { item } }),
      (item) => site.send(`/add?x=1&ledger=${id}`, { json: { item } }),
    ];
    const items = ['a'];
    for (const deaths of [1, 2]) {
      await ledger.killOwner();
      for (const add of ways) {
        // An item that only holds the ID is not the ID.
        items.push(`${items.length} ${id}`);
        const reply = await add(items.at(-1));
        expect(reply.json).toEqual({ ledger: id, items });
        expect(reply.headers[RECOVERED]).toBe(String(deaths));
        expect(reply.owner).toBe(site.owner(id).owner);
      }
    }
    expect((await site.status()).recovery).toMatchObject({ recovered: 2, moved: 0, rebuilding: 0, unrecoverable: 0 });
    expect((await site.cli('status')).stdout).toContain('Rebuilds: 2 recovered, 0 moved');
    const metrics = await (await fetch(`http://127.0.0.1:${admin}/metrics`)).text();
    expect(metrics).toContain('rebuilds_total{reason="recovered"} 2');
    expect(fs.statSync(ledger.journal).mode & 0o777).toBe(0o600);
  });

  test("a call that its worker's death or a dropped connection cut short counts once", async () => {
    const site = await startLedgers({ fronts });
    const ledger = await openLedger(site, 'a');
    const { reply } = await ledger.addAndHold('b');
    await ledger.killOwner();
    site.openGate('b');
    expect((await reply).json.items).toEqual(['a', 'b']);
    const before = site.owner(ledger.id).owner;
    expect((await ledger.add('c', { drop: true })).json.items).toEqual(['a', 'b', 'c']);
    await expect.poll(() => site.events({ action: 'close', worker: before }).length).toBe(1);
  });

  test("after the gateway's death a call is served when it is sent again, and any other call loses the session", async () => {
    const site = await startLedgers({ fronts });
    const [resending, carryingOn, idle] = [
      await openLedger(site, 'a'),
      await openLedger(site, 'a'),
      await openLedger(site, 'a'),
    ];
    const [paid, paidAndIdle] = [await openLedger(site), await openLedger(site)];
    for (const ledger of [paid, paidAndIdle]) await ledger.post('/pay');
    await resending.addAndHold('b');
    await carryingOn.addAndHold('c');
    await paid.addAndHold('p');
    await waitFor(async () => (await site.workers()).reduce((sum, { in_flight }) => sum + in_flight, 0) === 3);
    await site.kill();
    site.openGate('b');
    site.openGate('c');
    await site.start();
    expect((await resending.add('b', { gate: 'b' })).json.items).toEqual(['a', 'b']);
    await expectLost(site, carryingOn, 'call_not_resent');
    await expectLost(site, paid, 'gateway_killed');
    expect((await paidAndIdle.add('q')).json.items).toEqual(['q']);
    const reply = await idle.add('a');
    expect([reply.json.items, reply.headers[RECOVERED]]).toEqual([['a', 'a'], undefined]);
    await idle.killOwner();
    expect((await idle.add('d')).json.items).toEqual(['a', 'a', 'd']);
  });
});

// A suspended process stands for one that has closed its clients' connections as it dies, and not yet its other ones.
describe('a resend that arrives before the news of a death counts once', () => {
  async function suspend(pid) {
    process.kill(pid, 'SIGSTOP');
    await waitFor(() => /\) T /.test(fs.readFileSync(`/proc/${pid}/stat`, 'utf8')));
  }

  /** The call `item` of the ledger is in flight through the process `dying`. `here` names a worker of `home`. */
  async function expectOnce(home, here, { id }, item, dying) {
    const add = (json) => home.send('/add', { json: { ledger: id, ...json } });
    await suspend(dying);
    const resend = add({ item, gate: item });
    // A later request has got through, and so the resend has been heard.
    expect((await home.send('/open', { json: {}, headers: here })).status).toBe(200);
    process.kill(dying, 'SIGKILL');
    home.openGate(item);
    expect((await resend).json.items).toEqual(['a', item]);
    expect((await add({ item: 'z' })).json.items).toEqual(['a', item, 'z']);
  }

  /** Gives the one of a gateway's two fronts through which the call "b" is then in flight. */
  async function holdOnOneFront(site, ledger) {
    const [first, second] = (await site.status()).fronts.map(({ pid }) => pid);
    await suspend(second);
    await ledger.addAndHold('b');
    process.kill(second, 'SIGCONT');
    return first;
  }

  async function settledLedger(home, entry = home) {
    const here = await on(home);
    const ledger = await openLedgerAt({ site: home, entry, worker: here['x-ng-session-owner'] }, 'a');
    await waitFor(async () => (await home.workers()).every(({ in_flight }) => in_flight === 0));
    return { here, ledger };
  }

  test('through another front', async () => {
    const site = await startLedgers({ fronts: 2 });
    const { here, ledger } = await settledLedger(site);
    await expectOnce(site, here, ledger, 'b', await holdOnOneFront(site, ledger));
  });

  test('through another host, after the death of a front or of its whole host', async () => {
    const store = await newStore().start();
    const newMember = async (fronts) => (await newHost(store, LEDGERS)).configure({ fronts, fleet: { lease: '10m' } });
    const [home, entry] = await Promise.all([(await newMember(1)).embed(), (await newMember(2)).start()]);
    await whole([home, entry]);
    const first = await settledLedger(home, entry);
    await expectOnce(home, first.here, first.ledger, 'b', await holdOnOneFront(entry, first.ledger));
    const second = await settledLedger(home, entry);
    await second.ledger.addAndHold('c');
    await expectOnce(home, second.here, second.ledger, 'c', entry.gateway.pid);
  });
});

test("a front's death loses a session whose call cannot be sent again, since a resend would count twice", async () => {
  const sessions = { recover: 'replay', routes: [{ match: 'POST /pay', replay: 'never' }] };
  const site = await start({ fronts: 2, sessions });
  const named = (id) => ({ 'x-session-id': id });
  const held = (id) => ({ ...named(id), 'x-gate': 'never' });
  for (const id of ['no journal', 'reading', 'idle']) await site.send('/pay', { json: {}, headers: named(id) });
  for (const id of ['paying', 'half answered']) await site.send('/add', { json: {}, headers: named(id) });
  const head = 'HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n';
  const headers = { ...named('half answered'), 'x-raw': JSON.stringify([head, 'data: 1\n\n', { gate: 'never' }]) };
  const events = await stream(site.url, '/add', { method: 'POST', body: '{}', headers });
  await expect.poll(() => events.text).toBe('data: 1\n\n');
  const calls = Promise.allSettled([
    site.send('/add', { json: {}, headers: held('no journal') }),
    site.send('/pay', { json: {}, headers: held('paying') }),
    site.send('/read', { headers: held('reading') }),
  ]);
  await waitFor(() => site.events({ event: 'request' }).length === 9);
  await waitFor(async () => (await site.workers()).reduce((sum, { in_flight }) => sum + in_flight, 0) === 4);
  for (const { pid } of (await site.status()).fronts) process.kill(pid, 'SIGKILL');
  await calls;
  await waitFor(async () => (await site.workers()).every(({ in_flight }) => in_flight === 0));
  const causes = ['no journal', 'paying', 'half answered', 'reading', 'idle'].map((id) => site.owner(id).cause);
  expect(causes).toEqual(['front_killed', 'front_killed', 'front_killed', undefined, undefined]);
});

test('a move says once why sessions without a journal stay', async () => {
  const site = await embedLedgers({ workers: { count: 1 } });
  for (const ledger of [await openLedger(site), await openLedger(site)]) await ledger.post('/pay');
  await runCommand(site, 'restart', '--move', '--deadline', '1s');
  expect(site.logged(/cannot move/)).toMatchObject([
    { worker: 'worker-1', msg: expect.stringContaining('replay: never') },
  ]);
});

test('a reply that differs loses the session, is named in the log, the status and the page, and the half-built copy is closed', async () => {
  const admin = await freePort();
  const site = await embedLedgers({ admin: { listen: admin } });
  const ledger = await openLedger(site, 'a', 'dice', 'b');
  await ledger.killOwner();
  await expectLost(site, ledger, 'replay_diverged');
  expect(site.logged(/the reply to call 3, POST \/add, differs in items.1/)).toHaveLength(1);
  await expect.poll(() => site.events({ action: 'close' }).length).toBe(1);
  expect(site.events({ item: 'b' })).toHaveLength(1);
  expect((await site.cli('status')).stdout).toContain('Failed rebuilds: 1 replay_diverged');
  const page = await (await openBrowser()).newPage();
  await page.goto(`http://127.0.0.1:${admin}/`);
  await expect.poll(() => page.innerText('#recovery')).toContain('1 replay_diverged');
});

test('ignored fields may differ, a skipped route is not sent again, and no rebuild follows a route that says never', async () => {
  const site = await embedLedgers({
    workers: { count: 1 },
    sessions: { replay: { ignore: ['elapsed_ms', '*.time'] } },
  });
  const [timed, paid] = [await openLedger(site), await openLedger(site)];
  await timed.add('a', { timed: 'deep' });
  await timed.post('/peek');
  expect((await paid.post('/pay')).status).toBe(200);
  await timed.killOwner();
  expect((await timed.add('b')).json.items).toEqual(['a', 'b']);
  await expectLost(site, paid, 'owner_exited');
  const why = 'since it had a call of a route with replay: never';
  expect((await paid.add('b')).text).toContain(`held it exited. It cannot be rebuilt, ${why}.`);
  expect((await runCommand(site, 'owners', paid.id)).stdout).toContain(`given up, ${why}`);
  expect([site.events({ action: 'peek' }).length, site.events({ action: 'pay' }).length]).toEqual([1, 1]);
});

test('a call that kills workers is given up after three, and the calls that ran beside it are served', async () => {
  const site = await embedLedgers({ workers: { count: 1 } });
  const [poisoned, bystander] = [await openLedger(site, 'a'), await openLedger(site, 'a')];
  const { reply } = await bystander.addAndHold('b');
  const poison = poisoned.add('poison');
  await expect.poll(() => site.logged(/SIGKILL/).length).toBeGreaterThan(0);
  site.openGate('b');
  expect((await poison).status).not.toBe(200);
  expect(site.owner(poisoned.id)).toMatchObject({ state: 'lost', cause: 'call_kills_workers' });
  expect((await reply).json.items).toEqual(['a', 'b']);
  expect((await bystander.add('c')).json.items).toEqual(['a', 'b', 'c']);
  expect(site.logged(/SIGKILL/)).toHaveLength(3);
});

test('a session goes on without a journal that is too long, gone, cut short or has a gap, and is never rebuilt from it', async () => {
  const site = await embedLedgers({ workers: { count: 1 }, sessions: { replay: { max_bytes: '8KiB' } } });
  const [long, removed, cut] = [await openLedger(site, 'a'), await openLedger(site, 'a'), await openLedger(site, 'a')];
  expect((await long.add('x'.repeat(9000))).status).toBe(200);
  expect(fs.existsSync(long.journal)).toBe(false);
  fs.rmSync(removed.journal);
  expect((await removed.add('b')).json.items).toEqual(['a', 'b']);
  const { size } = fs.statSync(cut.journal);
  await cut.add('b');
  fs.truncateSync(cut.journal, size);
  await long.killOwner();
  await expectLost(site, long, 'owner_exited');
  await expectLost(site, removed, 'rebuild_failed');
  await expectLost(site, cut, 'rebuild_failed');

  const gapped = await openLedger(site, 'a');
  for (const recover of ['off', 'replay']) {
    await site.stop({ keepWorkers: true });
    await site.configure({ sessions: { recover } }).embed();
    expect((await gapped.add(recover)).status).toBe(200);
    expect(journalsOf(site)).toEqual([]);
  }
  await gapped.killOwner();
  await expectLost(site, gapped, 'owner_exited');
});

test('sessions outlive a stop of the gateway and all its workers, and a journal goes with its record', async () => {
  const site = await startLedgers({ sessions: { close_retry_window: '300ms' } });
  const ledger = await openLedger(site, 'a');
  await site.cli('stop');
  await site.start();
  expect((await ledger.add('b')).json.items).toEqual(['a', 'b']);
  expect((await ledger.post('/close')).status).toBe(200);
  await expect.poll(() => journalsOf(site)).toEqual([]);
  expect((await site.status()).recovery.journal_bytes).toBe(0);
});

test('with recovery off nothing is stored, and --move is refused', async () => {
  const site = await embedLedgers({ sessions: { recover: undefined } });
  await openLedger(site, 'a');
  expect(fs.existsSync(`${site.runtimeDir}/journals`)).toBe(false);
  expect((await site.status()).recovery).toBeNull();
  expect(await site.cli('restart', '--move')).toMatchObject({ code: 1, stderr: expect.stringContaining('--recover') });
});

test('in a fleet a session is rebuilt on its own host, and a host without recovery is refused its swapped ID', async () => {
  const { hosts } = await embedFleet(2, LEDGERS);
  const [home, other] = hosts;
  const id = (await other.send('/open', { json: {}, headers: await on(home) })).json.ledger;
  const add = (item) => other.send('/add', { json: { ledger: id, item } });
  await home.killWorker((await add('a')).owner);
  expect(await add('b')).toMatchObject({ owner: home.owner(id).owner, json: { ledger: id, items: ['a', 'b'] } });
  await other.stop({ keepWorkers: true });
  await other.configure({ sessions: { recover: 'off' } }).embed();
  await whole(hosts);
  expect(await add('c')).toMatchObject({ status: 503, text: expect.stringContaining('without sessions.recover') });
});

test('calls that overlapped keep their order, even if their replies do not show it', async () => {
  const site = await embedLedgers();
  const ledger = await openLedger(site);
  const slow = ledger.add('a', { workMs: 300, gate: 'a', quiet: true });
  await expect.poll(() => site.events({ item: 'a' }).length).toBe(1);
  // The second call comes well after the first has taken effect, and before its reply.
  await (await openLedger(site)).post('/read', { workMs: 700 });
  await ledger.add('b', { quiet: true });
  site.openGate('a');
  await slow;
  await ledger.killOwner();
  expect((await ledger.post('/read')).json.items).toEqual(['a', 'b']);
});

test('a GET whose client left may have changed the session, which is therefore not rebuilt without it', async () => {
  const site = await embedLedgers();
  const ledger = await openLedger(site, 'a');
  const leaving = new AbortController();
  const left = fetch(`${site.url}/add?ledger=${ledger.id}&item=b&gate=b`, leaving).catch(() => {});
  await expect.poll(() => site.events({ item: 'b' }).length).toBe(1);
  leaving.abort();
  await left;
  await expect.poll(async () => (await site.status()).recovery.unrecoverable).toBe(1);
  await openLedger(site);
  expect((await site.cli('replay', '--check')).stderr).toContain('1 further session had no journal');
  await ledger.killOwner();
  expect((await ledger.post('/read')).kind).toBe('session_lost');
});
