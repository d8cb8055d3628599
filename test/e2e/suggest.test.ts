// The gateway finds missing rules on one worker, and the rules that it writes are then tried on four.
import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { send } from '../support/client.js';
import { freePort, uvicorn } from '../support/site.js';
import { embed, newSite } from '../support/sites.js';

const FORM = { 'content-type': 'application/x-www-form-urlencoded' };

/** Each starts a session, and gives a function that counts once more in it. */
const WAYS = {
  async path(site) {
    const { id } = (await site.send('/jobs', { json: {} })).json.job;
    return () => site.send(`/jobs/${id}/step`);
  },
  async location(site) {
    const { location } = (await site.send('/exports', { json: {}, headers: { 'accept-encoding': 'gzip' } })).headers;
    return () => site.send(location);
  },
  async header(site) {
    const table = (await site.send('/tables', { json: {} })).headers['x-table'];
    return () => site.send('/deal', { headers: { 'x-table': table } });
  },
  async form(site) {
    // Node's own client asks for a compressed reply, and unpacks it.
    const { quiz } = await (await fetch(`${site.url}/quizzes`, { method: 'POST' })).json();
    return () => site.send('/answer', { body: `text=a+b&quiz=${quiz}`, headers: FORM });
  },
  async json(site) {
    let id = null;
    return async () => {
      const reply = await site.send('/chat', { json: { chat_id: id } });
      id = reply.json.chat_id;
      return reply;
    };
  },
  async cookie(site) {
    let headers = {};
    return async () => {
      const reply = await site.send('/cart', { headers });
      headers = { cookie: reply.cookie ?? headers.cookie };
      return reply;
    };
  },
};

/** Gives each way's counts. */
async function use(site) {
  const counts = {};
  for (const [way, begin] of Object.entries(WAYS)) {
    const next = await begin(site);
    counts[way] = [];
    for (let turn = 0; turn < 3; turn++) counts[way].push((await next()).json.count);
  }
  return counts;
}

const ALL_RIGHT = Object.fromEntries(Object.keys(WAYS).map((way) => [way, [1, 2, 3]]));
const appSite = (config) => newSite({ workers: { command: uvicorn('unruled:app'), count: 1 } }).configure(config);

test.each([
  ['one front', {}],
  ['two fronts on the general engine', { fronts: 2, engine: 'general' }],
])('with %s, the rules that suggest writes after a little traffic make four workers right', async (_, config) => {
  const port = await freePort();
  const own = { routes: [{ match: 'GET /docs', role: 'stateless' }], idle_timeout: `\${IDLE:-1h}` };
  const site = await appSite({ ...config, admin: { listen: port }, sessions: own }).start();
  expect([await use(site), await use(site)]).toEqual([ALL_RIGHT, ALL_RIGHT]);
  const { warnings, share_without_session } = await site.status();
  expect([warnings.length, share_without_session]).toEqual([6, 1]);
  expect(warnings[0]).toMatch(
    /^POST \/jobs gives out an ID in the field job.id, .* of GET \/jobs\/\{id\}\/step\. .*"path":"\/jobs\/\{id\}\/\*"/,
  );
  expect(site.logged(/No rule reads it/).map(({ msg }) => msg)).toEqual(warnings);
  expect((await site.cli('status')).stdout).toContain(`100% without a session\nWarning: ${warnings[0]}`);
  expect((await send(`http://127.0.0.1:${port}`, '/metrics')).text).toMatch(
    /requests_without_session_total 44\n.*warnings 6\n/s,
  );

  const { stdout } = await site.cli('suggest');
  const { sessions } = parse(stdout);
  expect(stdout).toContain('# POST /tables gives out an ID in the header x-table');
  expect((await site.cli('suggest', '--json')).json().sessions).toEqual(sessions);
  expect([sessions.routes[0], sessions.idle_timeout]).toEqual([own.routes[0], own.idle_timeout]);

  await site.cli('scale', '4');
  expect(await use(site)).not.toEqual(ALL_RIGHT);
  expect((await site.configure({ sessions }).cli('reload')).code).toBe(0);
  for (let round = 0; round < 4; round++) expect(await use(site)).toEqual(ALL_RIGHT);
  expect((await site.send('/jobs/stats')).status).toBe(200);
  expect((await site.status()).warnings).toEqual([]);
});

test('API keys, constants, IDs that never come back and stateless routes draw no warning', async () => {
  const site = await appSite({ sessions: { routes: [{ match: '/jobs/*', role: 'stateless' }] } }).embed();
  for (let user = 0; user < 4; user++) {
    const { key, request_id } = (await site.send('/keys', { json: {} })).json;
    const headers = {
      'x-api-key': key,
      authorization: `Bearer ${key}`,
      'x-request-id': request_id,
      'x-account': randomUUID(),
    };
    for (let turn = 0; turn < 3; turn++) {
      const { assets } = (await site.send(`/me?api_key=${key}`, { headers })).json;
      await site.send(`/assets/${assets}`, { headers });
    }
    await site.send('/tables', { json: {} });
    await (await WAYS.path(site))();
  }
  expect((await site.status()).warnings).toEqual([]);
  expect(await site.cli('suggest')).toMatchObject({ code: 0, stderr: expect.stringContaining('No missing rule') });
});

test("OAuth's clients are pointed out as state that must be shared, and get no rule", async () => {
  const site = await appSite({ sessions: { preset: 'mcp' } }).embed();
  const { client_id } = (await site.send('/register', { json: {} })).json;
  await site.send(`/authorize?client_id=${client_id}`);
  expect((await site.status()).warnings).toEqual([expect.stringMatching(/client_id.*OAuth.*database/)]);
  expect((await site.cli('suggest', '--json')).json().sessions).toEqual({ preset: 'mcp' });
});

test.each([
  ['flask', ['-m', 'gunicorn', 'flask_site:app'], '/count'],
  ['django', ['-m', 'gunicorn', 'django_site:app'], '/count'],
  ['starlette', ['-m', 'gunicorn', 'visits:app', '-k', 'uvicorn.workers.UvicornWorker'], '/visit'],
])("the advice for %s's cookie is its preset", async (preset, words, path) => {
  const command = [process.env.PYTHON, ...words, '--bind', 'unix:{socket}', '--no-control-socket'];
  const site = await embed({ workers: { command, count: 1, env: { PYTHONPATH: fs.realpathSync('test/fixtures') } } });
  const { cookie } = await site.send(path);
  expect((await site.status()).warnings).toEqual([]);
  await site.send(path, { headers: { cookie } });
  expect((await site.status()).warnings).toEqual([
    expect.stringMatching(new RegExp(`Try sessions.preset: ${preset}$`)),
  ]);
  expect((await site.cli('suggest', '--json')).json().sessions).toEqual({ preset });
});
