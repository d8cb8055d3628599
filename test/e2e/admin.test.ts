import { expect, test } from 'vitest';
import { openBrowser } from '../support/browser.js';
import { send } from '../support/client.js';
import { gym } from '../support/gym.js';
import { freePort, sha256 } from '../support/site.js';
import { start, startGym } from '../support/sites.js';

const HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script>';

test("metrics count clients' requests over all fronts, sessions, losses and restarts", async () => {
  const port = await freePort();
  const site = await startGym({}, { fronts: 2, admin: { listen: port }, workers: { probe_interval: '100ms' } });
  const seeds = await Promise.all(Array.from({ length: 20 }, (_, index) => gym(site).seed(`secret-${index}`)));
  await site.killWorker(seeds[0].owner);
  await gym(site).call('secret-0');
  const metrics = async () => (await send(`http://127.0.0.1:${port}`, '/metrics')).text;
  const expected = [
    'requests_total{status="2xx"} 20',
    'requests_total{status="4xx"} 1',
    'request_duration_seconds_bucket{le="+Inf"} 21',
    'refusals_total{kind="session_lost"} 1',
    'sessions{worker="gone",state="lost"} 10',
    'sessions_lost_total{cause="owner_exited"} 10',
    'worker_restarts_total{reason="exited"} 1',
    'queued_seeds 0',
  ];
  await expect
    .poll(async () => (await metrics()).split('\n'))
    .toEqual(expect.arrayContaining(expected.map((line) => `session_gateway_${line}`)));
  expect(await metrics()).toMatch(/sessions\{worker="worker-\d",state="open"\} 10/);
  expect((await site.send('/metrics')).owner).toBeDefined();
});

test('the admin port changes nothing, checks Host and its token, and shows no whole ID', async () => {
  const port = await freePort();
  const site = await startGym({}, { admin: { listen: port, token: 'key', hosts: ['ops.test'] } });
  await gym(site).seed('top-secret');
  const admin = (path, headers = {}, method = 'GET') =>
    send(`http://127.0.0.1:${port}`, path, { method, headers: { authorization: 'Bearer key', ...headers } });
  expect((await admin('/status', { authorization: 'Bearer wrong' })).status).toBe(401);
  expect((await admin('/readyz', { authorization: '' })).status).toBe(200);
  expect([(await admin('/', { host: 'evil.test' })).status, (await admin('/', { host: 'ops.test:1' })).status]).toEqual(
    [403, 200],
  );
  expect((await admin('/status', {}, 'POST')).status).toBe(405);
  for (const path of ['/status', '/metrics', '/owner?id=top-secret']) {
    expect(await admin(path)).toMatchObject({ status: 200, text: expect.not.stringContaining('top-secret') });
  }
  await expect(start({ admin: { listen: '0.0.0.0:1' } })).rejects.toThrow('needs admin.token');
});

test('in Chromium, the page shows workers, plots, losses and a search, and hostile text stays text', async () => {
  const port = await freePort();
  const site = await startGym(
    {},
    { admin: { listen: port, token: 'key' }, workers: { max_sessions: 8, env: { BOOT_ERROR: HOSTILE } } },
  );
  const [kept, lost] = [await gym(site).seed(HOSTILE), await gym(site).seed('lost')];
  const browser = await openBrowser();
  const page = await browser.newPage({ httpCredentials: { username: '', password: 'key' } });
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
  await site.cli('stop');
  await text('#state').toBe('unreachable');
});
