// The gateway's own cookie, one request at a time. presets/web-apps.test.ts has real apps in a real browser.
import { once } from 'node:events';
import fs from 'node:fs';
import { expect, test } from 'vitest';
import { WebSocket } from 'ws';
import { embedFleet } from '../support/fleets.js';
import { embed, NO_COMMAND, newSite, start } from '../support/sites.js';

const PAGE = { accept: 'text/html,*/*', 'sec-fetch-mode': 'navigate', 'sec-fetch-dest': 'document' };
const BROWSER = { sessions: { preset: 'browser' } };
const ownLine = ({ headers }) => headers['set-cookie']?.find((line) => line.startsWith('session-gateway-'));
const ownCookie = (reply) => ownLine(reply)?.split(';')[0];
const stateOf = (site, cookie) => site.owner(cookie.split('=')[1]).state;

/** Loads a page, and comes back with the cookie. */
async function newVisitor(site) {
  const reply = await site.send('/page', { headers: PAGE });
  const cookie = ownCookie(reply);
  await site.send('/style', { headers: { cookie } });
  return { cookie, owner: reply.owner };
}

test("the cookie keeps a client on its worker, and leaves the app's cookies alone", async () => {
  const site = await embed(BROWSER);
  const first = await site.send('/page', { headers: { 'x-reply-headers': '{"cache-control": "public, max-age=60"}' } });
  const cookie = ownCookie(first);
  expect(ownLine(first)).toMatch(/^session-gateway-\w{8}=[0-9a-f]{32}; Path=\/; HttpOnly; SameSite=Lax$/);
  expect(first.headers).toMatchObject({ 'cache-control': 'no-store', 'set-cookie': { length: 2 } });
  expect(stateOf(site, cookie)).toBe('unseeded');
  for (let turn = 0; turn < 4; turn++) {
    const reply = await site.send('/inspect', { headers: { cookie: `theme=dark; ${cookie}` } });
    expect([reply.owner, ownLine(reply), reply.json.headers.cookie]).toEqual([
      first.owner,
      undefined,
      `theme=dark; ${cookie}`,
    ]);
  }
  expect([stateOf(site, cookie), (await site.status()).sessions.open]).toEqual(['open', 1]);
});

test('after a loss only a page load starts anew, and tabs that do so together meet on one worker', async () => {
  const routes = [{ match: 'GET /socket', starts_anew: true }];
  const site = await embed({ workers: { count: 3 }, sessions: { preset: 'browser', routes } });
  const { cookie, owner } = await newVisitor(site);
  await site.killWorker(owner);
  for (const options of [
    {},
    { headers: { accept: 'text/html', 'sec-fetch-dest': 'empty' } },
    { body: 'a', headers: PAGE },
  ]) {
    const reply = await site.send('/data', { ...options, headers: { ...options.headers, cookie } });
    expect([reply.status, reply.kind, reply.headers['set-cookie']]).toEqual([404, 'session_lost', undefined]);
  }
  await expect.poll(async () => (await site.workers()).filter(({ state }) => state === 'ready')).toHaveLength(3);
  const tabs = [];
  for (const headers of [PAGE, { accept: 'text/html' }, PAGE])
    tabs.push(await site.send('/', { headers: { ...headers, cookie } }));
  const socket = new WebSocket(`ws://${site.address}/socket`, { headers: { cookie } });
  const [upgrade] = await once(
    socket.on('error', () => {}),
    'upgrade',
  );
  socket.terminate();
  expect(tabs.map(({ status, owner }) => [status, owner])).toEqual(
    Array(3).fill([200, upgrade.headers['x-ng-session-owner']]),
  );
  expect(new Set([cookie, ...[...tabs, upgrade].map(ownCookie)]).size).toBe(5);
  expect((await site.cli('explain', '/', '-b', cookie, '-H', 'accept: text/html')).stdout).toContain(
    'without its lost session',
  );
  const damaged = await site.send('/', { headers: { ...PAGE, cookie: `${cookie}${'x'.repeat(5000)}` } });
  expect([damaged.status, ownCookie(damaged)]).toEqual([200, expect.any(String)]);
});

test('a request from which a browser may have withheld the cookie gets none', async () => {
  const site = await embed(BROWSER);
  const crossSite = { 'sec-fetch-site': 'cross-site' };
  const getsCookie = async (headers, method = 'GET') =>
    ownLine(await site.send('/', { method, headers })) !== undefined;
  expect({
    link: await getsCookie({ ...PAGE, ...crossSite }),
    ownForm: await getsCookie({ origin: site.url }, 'POST'),
    form: await getsCookie({ ...PAGE, ...crossSite }, 'POST'),
    frame: await getsCookie({ ...PAGE, ...crossSite, 'sec-fetch-dest': 'iframe' }),
    image: await getsCookie({ ...crossSite, 'sec-fetch-mode': 'no-cors', 'sec-fetch-dest': 'image' }),
    formOverPlainHttp: await getsCookie({ origin: 'http://other.test' }, 'POST'),
    preflight: await getsCookie({ origin: site.url, 'access-control-request-method': 'PUT' }, 'OPTIONS'),
  }).toEqual({
    link: true,
    ownForm: true,
    form: false,
    frame: false,
    image: false,
    formOverPlainHttp: false,
    preflight: false,
  });
});

test('the cookie is Secure if a trusted proxy says HTTPS, and a proxy that is not trusted is pointed out once', async () => {
  const site = await start(BROWSER);
  const isSecure = async () =>
    ownLine(await site.send('/', { headers: { 'x-forwarded-proto': 'https' } })).endsWith('; Secure');
  expect([await isSecure(), await isSecure()]).toEqual([false, false]);
  await site.configure({ trusted_proxies: ['127.0.0.1'] }).cli('reload');
  expect(await isSecure()).toBe(true);
  expect(site.logged(/set trusted_proxies: \["127.0.0.1"\]/)).toHaveLength(1);
});

test("the cookie's name outlasts runtime_dir, differs between gateways, and cannot change under sessions", async () => {
  const [site, other] = await Promise.all([start(BROWSER), start(BROWSER)]);
  const { cookie } = await newVisitor(site);
  const [name] = cookie.split('=');
  expect((await newVisitor(other)).cookie).not.toContain(name);
  await site.cli('stop', '--keep-workers');
  await expect(site.configure({ sessions: { gateway_cookie_name: 'mine' } }).start()).rejects.toThrow(
    `gateway_cookie_name (from ${name})`,
  );
  await site.cli('stop');
  // A watchdog may still take the directory's lock, which would make its removal fail.
  fs.renameSync(site.runtimeDir, `${site.dir}/old`);
  await site.configure({ sessions: { gateway_cookie_name: undefined } }).start();
  expect((await site.send('/data', { headers: { cookie } })).kind).toBe('session_lost');
});

test('new visitors go where there is room, and are served even where there is none', async () => {
  const site = await embed({ ...BROWSER, workers: { max_sessions: 1 } });
  const { owner } = await newVisitor(site);
  for (let turn = 0; turn < 3; turn++) expect((await site.send('/')).owner).not.toBe(owner);
  for (let turn = 0; turn < 3; turn++) await newVisitor(site);
  expect((await site.status()).sessions).toMatchObject({ open: 4, unseeded: 3 });
});

test("in a fleet every host knows the cookie, and a tab's session starts on its browser's worker", async () => {
  const routes = [{ match: '/tab', id: { query: 'tab', first_sight: 'seed' } }];
  const { hosts } = await embedFleet(2, { sessions: { preset: 'browser', routes }, workers: { max_sessions: 1 } });
  const { cookie, owner } = await newVisitor(hosts[0]);
  for (const [index, path] of ['/', '/', '/tab?tab=a', '/tab?tab=b'].entries())
    expect((await hosts[index % 2].send(path, { headers: { cookie } })).owner).toBe(owner);
  await hosts[0].killWorker(owner);
  expect((await hosts[1].send('/tab?tab=c', { headers: { cookie } })).kind).toBe('session_lost');
  const fresh = ownCookie(await hosts[1].send('/', { headers: { ...PAGE, cookie } }));
  // A tab from before the loss must not go on with empty state under the new cookie.
  expect((await hosts[0].send('/tab?tab=a', { headers: { cookie: fresh } })).kind).toBe('session_lost');
  expect((await hosts[0].send('/tab?tab=d', { headers: { cookie: fresh } })).status).toBe(200);
});

test('attach mode cannot record the cookie, and says so', async () => {
  const site = newSite({ ...BROWSER, workers: { ...NO_COMMAND, socket_dir: 'sockets' } });
  expect((await site.cli('check')).stderr).toContain("cannot use the gateway's cookie in attach mode");
});

test("the app's own cookie gives no warning when it comes back with a lost session", async () => {
  const site = await embed(BROWSER);
  const first = await site.send('/page', { headers: PAGE });
  await site.killWorker(first.owner);
  expect((await site.send('/page', { headers: { ...PAGE, cookie: first.cookie } })).status).toBe(200);
  expect((await site.cli('suggest', '--json')).json().notes).toEqual([]);
});
