// The status page and the page of a refusal, in Chromium.
import fs from 'node:fs';
import { describe, expect, test } from 'vitest';
import { sharedBrowser } from '../support/browser.js';
import { newHost, newStore, whole } from '../support/fleets.js';
import { gym } from '../support/gym.js';
import { embedLedgers, openLedger } from '../support/ledgers.js';
import { freePort, sha256 } from '../support/site.js';
import { embed, embedGym, sharedSite } from '../support/sites.js';

const HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script>';
const newPage = sharedBrowser();

async function openStatusPage(site) {
  const page = await newPage({ httpCredentials: { username: '', password: 'key' } });
  await page.goto(`http://127.0.0.1:${site.config.admin.listen}/`);
  const text = (selector) => expect.poll(() => page.innerText(selector));
  await text('#workers').toContain('worker-');
  const lookUp = async (typed) => {
    await page.fill('#id', typed);
    await page.press('#id', 'Enter');
  };
  return { page, text, lookUp };
}

test('the page shows workers, plots, losses and a search, and hostile text stays text', async () => {
  const port = await freePort();
  const site = await embedGym(
    {},
    { admin: { listen: port, token: 'key' }, workers: { max_sessions: 8, env: { BOOT_ERROR: HOSTILE } } },
  );
  const [kept, lost] = [await gym(site).seed(HOSTILE), await gym(site).seed('lost')];
  const page = await newPage({ httpCredentials: { username: '', password: 'key' } });
  const hosts = new Set();
  const errors = [];
  page
    .on('request', (request) => hosts.add(new URL(request.url()).host))
    .on('pageerror', (error) => errors.push(error));
  await page.goto(`http://127.0.0.1:${port}/`);
  const text = (selector) => expect.poll(() => page.innerText(selector));
  await text('#workers').toMatch(/worker-1\s+ready\s+1 of 8.*worker-2/s);

  site.openGate('broken');
  await site.killWorker(lost.owner);
  await text('#losses').toContain('the worker that held it exited');
  await text('#lately').toMatch(/1 worker exited, the latest \d+ s ago. 1 session was lost/);
  await text('#exits').toMatch(/worker-\d .*SIGKILL.*, with 1 open session/);
  await gym(site).call('lost');
  await text('#errors').toMatch(/1\s+The session was lost or unknown session_lost/);
  await text('#workers').toMatch(/\d+ MiB/);
  await page.setViewportSize({ width: 360, height: 740 });
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(360);
  await text('#boot-error').toContain(HOSTILE);
  for (const plot of ['#sessions-plot', '#requests-plot']) {
    await expect
      .poll(() => page.locator(`${plot} polyline`).first().getAttribute('points'))
      .toMatch(/^[\d.]+,[\d.]+ [\d.]+,/);
  }
  for (const [typed, answer] of [
    [HOSTILE, kept.owner],
    [sha256('lost').slice(0, 12), 'is lost'],
    [`${HOSTILE}?`, 'No session'],
  ]) {
    await page.fill('#id', typed);
    await page.press('#id', 'Enter');
    await text('#found').toContain(answer);
  }
  expect([await page.title(), await page.locator('body img, body script').count(), errors]).toEqual([
    'session-gateway',
    0,
    [],
  ]);
  expect([...hosts]).toEqual([`127.0.0.1:${port}`]);
});

describe('when things go wrong', async () => {
  const site = sharedSite({
    admin: { listen: await freePort(), token: 'key' },
    sessions: { preset: 'nemo-gym-resources' },
    workers: { count: 2 },
  });
  const { seed } = gym(site);
  const allReady = () => expect.poll(() => site.workers()).toMatchObject([{ state: 'ready' }, { state: 'ready' }]);
  const reload = (changes) => site.configure(changes).command({ command: 'reload' });

  test('a restart whose code cannot boot gives a notice until one succeeds, and counts as no restart', async () => {
    const { page, text } = await openStatusPage(site);
    site.openGate('broken');
    await expect(site.command({ command: 'restart', workers: [], surge: 2 })).rejects.toThrow('has stopped');
    await text('#restart').toMatch(/The last restart failed.*goes on serving.*ImportError/s);
    await text('#state').toContain('the last restart failed');
    await allReady();
    await expect.poll(() => page.locator('#workers [data-label=Restarts]').allInnerTexts()).toEqual(['0', '0']);
    expect((await site.cli('status')).stdout).toMatch(/A restart failed .* ago: .*goes on serving/);
    fs.rmSync(`${site.dir}/gate-broken`);
    await site.command({ command: 'restart', workers: [], surge: 2 });
    await text('#state').toBe('ready');
    await expect.poll(() => page.locator('#workers [data-label=Restarts]').allInnerTexts()).toEqual(['1', '1']);
  });

  test('a search takes a hash as it was pasted, and follows its session; selected text stays selected', async () => {
    const { page, text, lookUp } = await openStatusPage(site);
    const { owner } = await seed('crashed');
    const hash = sha256('crashed').slice(0, 12);
    for (const typed of [' crashed ', ` ${hash.slice(0, 4)} ${hash.slice(4)} `.toUpperCase()]) {
      await lookUp(hash.slice(0, 4));
      await text('#found').toContain('give at least 6 digits');
      await lookUp(typed);
      await text('#found').toContain(`${hash} is open`);
    }
    await site.killWorker(owner);
    await text('#found').toContain('is lost: the worker that held it exited unexpectedly');
    for (const part of ['#found', '#losses']) {
      await page.locator(`${part} code`, { hasText: hash }).selectText();
      // A new row above it must not disturb the selection either.
      if (part === '#losses') await site.killWorker((await seed('later')).owner);
      await text(part).not.toBe(await page.innerText(part));
      if (part === '#losses') await text(part).toContain(sha256('later').slice(0, 12));
      expect(await page.evaluate(() => String(getSelection()))).toBe(hash);
    }
  });

  test('hung workers, a changed token and a gateway that is gone all show at the top', async () => {
    const { page, text } = await openStatusPage(site);
    await allReady();
    await reload({ workers: { probe_interval: '200ms', probe_failures: 1 } });
    const [{ pid }] = await site.workers();
    process.kill(pid, 'SIGSTOP');
    await text('#state')
      .toBe('1 of 2 workers unhealthy')
      .finally(() => process.kill(pid, 'SIGCONT'));
    await text('#state').toBe('ready');
    const opacity = () => page.locator('main').evaluate((main) => getComputedStyle(main).opacity);
    await reload({ admin: { token: 'another' }, workers: { probe_interval: '5s', probe_failures: 3 } });
    await text('#state').toBe('token refused');
    await text('#stale').toMatch(/another admin.token.*The figures below are from .*\d:\d\d:\d\d/);
    expect(await opacity()).toBe('0.5');
    await reload({ admin: { token: 'key' } });
    await page.reload();
    await text('#state').toBe('ready');
    await site.kill();
    await text('#state').toBe('unreachable');
    await text('#stale').toMatch(/has stopped.*The figures below are from/);
    await site.start();
    await text('#state').toBe('ready');
    expect([await opacity(), await page.isVisible('#stale')]).toEqual(['1', false]);
  });

  test('losses outlast expiries and the gateway, and say why their workers went', async () => {
    const { page, text } = await openStatusPage(site);
    const crashed = await seed('by-crash');
    await site.killWorker(crashed.owner);
    const drained = await seed('by-deadline');
    await site.command({ command: 'drain', workers: [drained.owner], deadlineMs: 0 });
    await reload({ sessions: { idle_timeout: '100ms' } });
    await seed('idle');
    await text('#expiries').toContain('idle_timeout');
    await reload({ sessions: { idle_timeout: '1h' } });
    const stopped = await seed('by-stop');
    await site.command({ command: 'stop', keepWorkers: false });
    await site.gateway.exited;
    await site.start();
    const row = ({ owner }) => text(`#losses tr:has([title="${owner}"])`);
    await row(stopped).toMatch(/exited when the gateway was stopped owner_exited/);
    await row(drained).toMatch(/exited at the deadline of a drain owner_exited/);
    await row(crashed).toMatch(/exited unexpectedly owner_exited/);
    expect(await page.innerText('#losses')).not.toContain('idle_timeout');
    await text('#lately').toMatch(/sessions were lost/);
    expect((await site.cli('owners', 'by-deadline')).stdout).toContain('exited (deadline)');
    expect((await site.cli('status')).stdout).toMatch(new RegExp(`owner_exited \\(stop\\) +${stopped.owner}`));
  });
});

test('a session that was rebuilt shows the workers that held it', async () => {
  const site = await embedLedgers({ admin: { listen: await freePort() } });
  const { text, lookUp } = await openStatusPage(site);
  const ledger = await openLedger(site, 'a');
  const first = site.owner(ledger.id).owner;
  await ledger.killOwner();
  const second = (await ledger.add('b')).owner;
  await site.command({ command: 'drain', workers: [second], move: true });
  const third = (await ledger.add('c')).owner;
  await lookUp(ledger.id);
  await text('#found').toMatch(
    new RegExp(`is open.*began.*${first}.*in a recovery.*${second}.*in a move.*${third}`, 's'),
  );
  expect(site.owner(ledger.id).former_owners).toMatchObject([{ owner: first }, { owner: second }]);
});

test("a worker's notice shows at the top, and in status", async () => {
  const site = await embedGym({}, { admin: { listen: await freePort() } });
  const { text } = await openStatusPage(site);
  const [sick, well] = await site.workers();
  const { owner } = await gym(site).seed('keeps-it-from-being-replaced', { 'x-ng-session-owner': sick.id });
  for (let turn = 0; turn < 3; turn++) {
    await gym(site).seed(`accepted-${turn}`, { 'x-ng-session-owner': well.id });
    await gym(site).seed(`refused-${turn}`, { 'x-ng-session-owner': owner, 'x-status': '500' });
  }
  await text('#notices').toContain(`${sick.name}: keeps turning new sessions away`);
  await text('#state').toBe('1 worker with a notice');
  expect((await site.cli('status')).stdout).toContain(`${sick.name}: keeps turning new sessions away`);
});

test("the fleet's table shows each host, and the store's trouble", async () => {
  const store = await newStore().start();
  const config = { workers: { count: 1 } };
  const here = await (await newHost(store, { ...config, admin: { listen: await freePort() } })).embed();
  const there = await (await newHost(store, config)).embed();
  await whole([here, there]);
  await gym(there).seed('a', { 'x-ng-session-owner': (await there.workers())[0].id });
  const { text } = await openStatusPage(here);
  await text('#hosts').toMatch(new RegExp(`:${here.config.fleet.listen} \\(this one\\)\\s+ready\\s+0\\s+1`));
  await text('#hosts').toMatch(new RegExp(`:${there.config.fleet.listen}\\s+ready\\s+1\\s+1`));
  await text('#store').toContain('store ready');
  await store.kill();
  await text('#store').toContain('store unreachable');
  await text('#state').toContain('in trouble');
});

test('a form that is posted after a loss leads to a page with a link that starts anew, in dark mode too', async () => {
  const site = await embed({ sessions: { preset: 'browser' } });
  const page = await newPage({ colorScheme: 'dark' });
  await page.goto(`${site.url}/form`);
  for (const link of ['the page that you were on', 'the home page']) {
    // This load has the cookie already, so the browser may keep its reply.
    const loaded = await page.goto(`${site.url}/form?${link.length}`);
    await site.killWorker(loaded.headers()['x-ng-session-owner']);
    await page.click('button');
    await page.getByRole('heading', { name: 'Your session has ended' }).waitFor();
    expect(await page.evaluate(() => getComputedStyle(document.body).color)).toBe('rgb(255, 255, 255)');
    const [anew] = await Promise.all([page.waitForEvent('response'), page.getByRole('link', { name: link }).click()]);
    const path = link === 'the home page' ? '/' : '/form';
    expect([anew.status(), new URL(anew.url()).pathname]).toEqual([200, path]);
    expect((await page.request.post(`${site.url}/save`)).status()).toBe(200);
  }
});
