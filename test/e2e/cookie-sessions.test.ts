// Sessions of an app's own cookie, and what else the gateway owes to a real site. The workers are real uvicorn.
import fs from 'node:fs';
import { expect, test } from 'vitest';
import { loadConfig } from '../../src/config/load.js';
import { sharedBrowser } from '../support/browser.js';
import { uvicorn } from '../support/site.js';
import { newSite } from '../support/sites.js';

const newPage = sharedBrowser();

const GAMES = {
  preset: 'header',
  id: { path: '/games/{id}' },
  routes: [
    { match: 'POST /games', role: 'seed', learn: { json: 'id' } },
    { match: 'DELETE /games/{id}', role: 'close' },
  ],
};

function siteOf(config = {}) {
  return newSite({ workers: { command: uvicorn('visits:app') }, sessions: { preset: 'starlette' } }).configure(config);
}

async function newVisitor(site) {
  const { cookie, owner } = await site.send('/visit');
  const visit = (path = '/visit') => site.send(path, { headers: { cookie } });
  expect((await visit()).json).toEqual({ visits: 2 });
  return { owner, visit };
}

test('visitors are counted, their loss is reported, a logout ends one, and restart waits for the rest', async () => {
  const site = await siteOf({ workers: { count: 4 }, sessions: { close_retry_window: '100ms' } }).embed();
  const visitors = [];
  for (let count = 0; count < 24; count++) visitors.push(await newVisitor(site));
  expect((await site.workers()).map(({ sessions }) => sessions)).toEqual([6, 6, 6, 6]);
  await site.killWorker(visitors[0].owner);
  await expect
    .poll(() => site.status())
    .toMatchObject({
      sessions: { open: 18 },
      recent_losses: [{ count: 6, cause: 'owner_exited' }],
      warnings: [],
    });

  const { owner } = visitors[1];
  const [last, ...others] = visitors.filter((visitor) => visitor.owner === owner);
  const restart = site.cli('restart', owner);
  await expect.poll(async () => (await site.workers()).find(({ id }) => id === owner).state).toBe('draining');
  for (const { visit } of others) await visit('/logout');
  expect((await site.workers()).find(({ id }) => id === owner).sessions).toBe(1);
  expect((await last.visit()).json).toEqual({ visits: 3 });
  await last.visit('/logout');
  expect((await restart).code).toBe(0);
  expect(await site.status()).toMatchObject({ sessions: { open: 12 }, recent_losses: [{ count: 6 }] });
});

test("a crawler's sessions give way and lapse, and a visitor's lasts for idle_timeout", async () => {
  const site = await siteOf({ limits: { sessions: 10 }, sessions: { idle_timeout: '14d', linger: '2s' } }).embed();
  const { visit } = await newVisitor(site);
  for (let count = 0; count < 30; count++) expect((await site.send('/visit')).status).toBe(200);
  await expect.poll(async () => (await site.status()).sessions).toMatchObject({ open: 1, unseeded: 0 });
  expect((await visit()).json).toEqual({ visits: 3 });
});

test('a linger that was raised to keep such sessions still keeps them', () => {
  const idleMs = (sessions) => loadConfig(siteOf({ sessions }).file).policy.idleTimeoutMs;
  const day = 86_400_000;
  expect([
    idleMs({ linger: '1d' }),
    idleMs({ linger: '1d', idle_timeout: '2d' }),
    idleMs({ idle_timeout: '1s' }),
  ]).toEqual([day, 2 * day, 1000]);
});

test.each([
  ['a deep path', { COOKIE_PATH: '/shop/a/b/c' }, false],
  ['a domain and a path', { COOKIE_PATH: '/shop', COOKIE_DOMAIN: 'site.test' }, false],
  ['a domain, and a gateway that has never seen it set', { COOKIE_DOMAIN: 'site.test' }, true],
])('a lost session whose cookie has %s shows one plain page, and a reload starts anew', async (_, env, forgets) => {
  const site = await siteOf({ workers: { env, count: 1 } }).embed();
  const page = await newPage();
  const load = async () => [
    (await page.goto(`http://www.site.test:${site.port}/shop/a/b/c/visit`)).status(),
    await page.innerText('body'),
  ];
  await load();
  expect(await load()).toEqual([200, expect.stringContaining('{"visits":2}')]);
  await site.stop();
  if (forgets) fs.rmSync(site.runtimeDir, { recursive: true });
  await site.embed();
  expect([await load(), await load(), await load()]).toEqual([
    [404, expect.stringMatching(/^Your session has ended/)],
    [200, expect.stringContaining('{"visits":1}')],
    [200, expect.stringContaining('{"visits":2}')],
  ]);
});

test('a page of another origin can read a refusal if the app allows that origin, and no other can', async () => {
  const site = siteOf({ fronts: 2, sessions: GAMES });
  const home = await newSite({ workers: { count: 1 } }).embed();
  const origin = `http://app.test:${home.port}`;
  await site.configure({ workers: { env: { ORIGINS: origin } } }).start();
  const page = await newPage();
  await page.goto(origin);
  const call = (method, path) =>
    page.evaluate(
      ([url, method]) => fetch(url, { method }).then(async (reply) => [reply.status, await reply.json()], String),
      [`http://api.test:${site.port}${path}`, method],
    );
  const [, { id }] = await call('POST', '/games');
  await site.cli('stop');
  await site.start();
  // A PUT needs a preflight, whose path names the lost session too.
  expect(await call('PUT', `/games/${id}`)).toMatchObject([404, { detail: { failure_kind: 'session_lost' } }]);
  const corsFor = async (from) =>
    Object.entries((await site.send(`/games/${id}`, { headers: { origin: from } })).headers).filter(([name]) =>
      name.startsWith('access-control'),
    );
  expect(await corsFor(origin)).toEqual([
    ['access-control-allow-origin', origin],
    ['access-control-expose-headers', 'x-total'],
  ]);
  await site.send('/games', { json: {}, headers: { origin: 'http://other.test' } });
  expect(await corsFor('http://other.test')).toEqual([]);
});

test("a health route gets the app's answer where the app has it, and otherwise the gateway's", async () => {
  const site = await siteOf().embed();
  const check = async (path) => {
    const { status, text, kind } = await site.send(path);
    return [status, text, kind];
  };
  expect(await check('/health')).toEqual([200, "the app's own", undefined]);
  fs.writeFileSync(`${site.dir}/sick`, '');
  expect(await check('/health')).toEqual([503, "the app's own", undefined]);
  for (const path of ['/readyz', '/readyz', '/livez'])
    expect(await check(path)).toEqual([200, '{"status":"ok"}', undefined]);
  for (const { pid } of await site.workers()) process.kill(pid, 'SIGSTOP');
  expect(await check('/livez')).toEqual([200, '{"status":"ok"}', undefined]);
  for (const { pid } of await site.workers()) process.kill(pid, 'SIGCONT');
  expect(await site.status()).toMatchObject({ requests_without_session: 0, sessions: { open: 0, unseeded: 0 } });
});

test("probes and the app's close pass middleware that reads the client's address and checks the Host", async () => {
  const workers = { count: 1, env: { HOSTS: 'site.test' }, health_path: '/health', start_timeout: '60s' };
  const site = siteOf({ workers, sessions: { ...GAMES, idle_timeout: '100ms' } });
  await site.configure({ workers: { health_headers: { Host: 'site.test' }, probe_interval: '200ms' } }).start();
  const { id } = (await site.send('/games', { json: {}, headers: { host: 'site.test' } })).json;
  await expect.poll(() => fs.existsSync(`${site.dir}/closed-${id}`)).toBe(true);
  site.configure({ workers: { health_headers: undefined } });
  await expect.poll(() => site.logged(/gave 400 .*workers.health_headers/)).not.toEqual([]);
});
