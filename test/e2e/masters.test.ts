// A worker is the process that answers, whatever master or launcher stands before it.
import fs from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { runRecipe } from '../support/recipes.js';
import { FIXTURES, freePort, isAlive, NODE_WORKER } from '../support/site.js';
import { NO_COMMAND, newSite } from '../support/sites.js';

const python = (...words) => [process.env.PYTHON, '-m', ...words];
const gunicorn = (bind, ...flags) =>
  python(
    'gunicorn',
    flags.includes(UVICORN_CLASS) ? 'tally:asgi' : 'tally:app',
    '-b',
    bind,
    '--no-control-socket',
    ...flags,
  );
const uvicorn = (...flags) => python('uvicorn', 'tally:asgi', '--uds', '{socket}', '--log-level', 'warning', ...flags);
const uwsgi = (...flags) => [
  join(dirname(process.env.PYTHON), 'uwsgi'),
  // uWSGI looks in the module's dictionary, so it misses `app`, which the module makes on demand.
  ...['--module', 'tally:flask_app()', '--need-app', '--master', '--die-on-term', '--stats', 'stats.sock', ...flags],
];
const UVICORN_CLASS = 'uvicorn.workers.UvicornWorker';
const [SOCKET, PORT] = ['unix:{socket}', '127.0.0.1:{port}'];
const SEVERAL = /several processes that answer at one address.*--workers 1/s;

function siteOf(workers) {
  const site = newSite({ workers: { count: 1, ...workers } });
  site.env.PYTHONPATH = FIXTURES;
  return site;
}

const count = (site, id, path = '/count') => site.send(path, { headers: { 'x-session-id': id } });
const ids = async (site) => (await site.workers()).map(({ id }) => id);

/** Gives the PID of the process that answered. */
async function countTwice(site, id) {
  const replies = [await count(site, id), await count(site, id)];
  expect(replies.map(({ json, text }) => json?.count ?? text)).toEqual([1, 2]);
  return replies[0].json.pid;
}

async function listed(kind, ...flags) {
  const site = siteOf(NO_COMMAND);
  // The socket's path is relative for gunicorn, as people write it.
  const address = kind === 'port' ? `127.0.0.1:${await freePort()}` : 'unix:w.sock';
  const master = site.spawn(gunicorn(address, ...flags));
  return { site: site.configure({ workers: { addresses: [address] } }), master };
}

/** Makes the records look like those of the release that knew nothing of masters. */
function forgetAnswerers(site) {
  const directory = `${site.runtimeDir}/workers`;
  for (const file of fs.readdirSync(directory).filter((name) => name.endsWith('.json'))) {
    const path = `${directory}/${file}`;
    const { atime, mtime } = fs.statSync(path);
    const { answerer, launch, noIdleConnection, ...record } = JSON.parse(fs.readFileSync(path, 'utf8'));
    fs.rmSync(path);
    fs.writeFileSync(`${directory}/${record.id}.json`, JSON.stringify(record));
    fs.utimesSync(`${directory}/${record.id}.json`, atime, mtime);
  }
}

describe('when the answering process is replaced', () => {
  test.each([
    ['a sync gunicorn', gunicorn(SOCKET, '--preload')],
    ['a threaded gunicorn on a port', gunicorn(PORT, '--threads', '4')],
    ["gunicorn with uvicorn's worker", gunicorn(SOCKET, '-k', UVICORN_CLASS)],
    ['gunicorn with --reuse-port', gunicorn(PORT, '--reuse-port')],
    ['uWSGI', uwsgi('--http-socket', PORT)],
    ["uWSGI's router", uwsgi('--http', PORT)],
    ['a loop in a shell', ['sh', '-c', 'while :; do "$0" "$@"; done', ...NODE_WORKER.slice(0, 2), '{port}']],
  ])('under %s, its sessions are lost and a new worker follows', async (_, command) => {
    const site = await siteOf({ command }).embed();
    const [before] = await site.workers();
    const { json } = await count(site, 'old');
    process.kill(json.pid, 'SIGKILL');
    await expect.poll(() => isAlive(json.pid), { interval: 1 }).toBe(false);
    expect((await count(site, 'old')).kind).toBe('session_lost');
    const fresh = await count(site, 'new');
    expect(fresh.status).toBe(200);
    expect(fresh.owner).not.toBe(before.id);
    expect(await site.workers()).toMatchObject([{ name: before.name, pid: before.pid, state: 'ready' }]);
    await site.stop();
    expect([isAlive(before.pid), isAlive(fresh.json.pid)]).toEqual([false, false]);
  });

  test('under a script that ends with it, a new session waits for the next worker', async () => {
    const site = await siteOf({ command: ['sh', '-c', '"$0" "$@"; sleep 0.3', ...NODE_WORKER] }).embed();
    process.kill((await count(site, 'old')).json.pid, 'SIGKILL');
    await expect.poll(() => site.owner('old').state).toBe('lost');
    expect((await count(site, 'new')).status).toBe(200);
    expect(site.logged(/before it was ready/)).toEqual([]);
  });

  test('by --max-requests, no count is ever wrong', async () => {
    const site = await siteOf({ command: gunicorn(SOCKET, '--preload', '--max-requests', '5') }).embed();
    const owners = new Set();
    for (let session = 0; owners.size < 4; session++) {
      for (let expected = 1; ; expected++) {
        const reply = await count(site, `s${session}`);
        if (reply.status !== 200) break;
        expect(reply.json.count).toBe(expected);
        owners.add(reply.owner);
      }
    }
  });

  test('by --max-requests, requests without a session wait for the next child', async () => {
    const site = await siteOf({ command: gunicorn(SOCKET, '--preload', '--max-requests', '4') }).embed();
    for (const pids = new Set(); pids.size < 4; ) {
      const reply = await site.send('/count');
      expect(reply.status).toBe(200);
      pids.add(reply.json.pid);
    }
  });

  test('by --max-requests, a new session waits for the next child while the last is slow to exit', async () => {
    const site = siteOf({ command: gunicorn(SOCKET, '--max-requests', '3'), probe_interval: '1h' });
    const hook = 'import time\ndef worker_exit(server, worker):\n  print("leaving"); time.sleep(1)\n';
    fs.writeFileSync(`${site.dir}/gunicorn.conf.py`, hook);
    const pid = await countTwice(await site.embed(), 'old');
    await expect.poll(() => site.logged(/^leaving/)).toHaveLength(1);
    expect(await countTwice(site, 'new')).not.toBe(pid);
  });

  test('by --timeout, a session that was idle is lost too', async () => {
    const site = await siteOf({ command: gunicorn(SOCKET, '--timeout', '1') }).embed();
    await countTwice(site, 'idle');
    const before = await ids(site);
    expect((await count(site, 'slow', '/hang')).status).not.toBe(200);
    await expect.poll(() => ids(site)).not.toEqual(before);
    expect((await count(site, 'idle')).kind).toBe('session_lost');
  });

  test('by HUP, calls that race with it are right or refused', async () => {
    const site = await siteOf({ command: gunicorn(SOCKET, '--preload', '--threads', '2') }).embed();
    await countTwice(site, 'a');
    process.kill((await site.workers())[0].pid, 'SIGHUP');
    for (let expected = 3, reply = await count(site, 'a'); reply.status === 200; reply = await count(site, 'a'))
      expect(reply.json.count).toBe(expected++);
    await expect.poll(async () => (await count(site, 'a')).kind).toBe('session_lost');
    await countTwice(site, 'b');
  });

  test('by uvicorn --reload, it is noticed without any request', async () => {
    const site = siteOf({ command: uvicorn('--reload') });
    const edit = () => fs.appendFileSync(`${site.dir}/edited.py`, '#\n');
    edit();
    await countTwice(await site.embed(), 'a');
    await expect.poll(() => edit() ?? site.owner('a').state, { interval: 300 }).toBe('lost');
  });

  test.each(['this', 'the last'])('while no gateway runs, records of %s release show it', async (release) => {
    const site = await siteOf({ command: gunicorn(SOCKET), count: 2 }).start();
    const [replaced] = [await countTwice(site, 'replaced'), await countTwice(site, 'kept')];
    await site.killAtRest();
    if (release === 'the last') forgetAnswerers(site);
    process.kill(replaced, 'SIGKILL');
    await site.start();
    const kept = await count(site, 'kept');
    expect([(await count(site, 'replaced')).kind, kept.json.count]).toEqual(['session_lost', 3]);
    process.kill(kept.json.pid, 'SIGKILL');
    await expect.poll(() => site.owner('kept').state).toBe('lost');

    await countTwice(site, 'later');
    await site.killAtRest();
    expect((await count(await site.embed(), 'later')).json.count).toBe(3);
  });

  test.each(['port', 'socket'])('at a listed %s, it is noticed, and a sync worker is never blocked', async (kind) => {
    const { site } = await listed(kind);
    await site.start();
    process.kill(await countTwice(site, 'a'), 'SIGKILL');
    await expect.poll(() => site.owner('a').state).toBe('lost');
    const pid = await countTwice(site, 'b');
    await site.killAtRest();
    forgetAnswerers(site);
    expect((await count(await site.start(), 'b')).json.count).toBe(3);
    await site.killAtRest();
    process.kill(pid, 'SIGKILL');
    expect((await count(await site.embed(), 'b')).kind).toBe('session_lost');
    expect(site.logged(/unhealthy|cannot tell/)).toEqual([]);
  });
});

describe('several processes at one address', () => {
  test.each([
    ["gunicorn's own file", gunicorn(SOCKET, '--preload'), {}, 'workers = 3'],
    ['GUNICORN_CMD_ARGS', gunicorn(PORT, '--reuse-port'), { GUNICORN_CMD_ARGS: '--workers 3' }, ''],
    ["uWSGI's --processes", uwsgi('--http', PORT, '--processes', '3'), {}, ''],
    ['UVICORN_WORKERS', uvicorn(), { UVICORN_WORKERS: '3' }, ''],
  ])('are refused when %s asks for them', async (_, command, env, file) => {
    const site = siteOf({ command });
    Object.assign(site.env, env);
    fs.writeFileSync(`${site.dir}/gunicorn.conf.py`, file);
    await expect(site.embed()).rejects.toThrow(SEVERAL);
  });

  test('are refused at a listed address', async () => {
    const { site } = await listed('socket', '--workers', '2');
    await expect(site.embed()).rejects.toThrow(SEVERAL);
  });

  test('are refused when one is added later, and the command is run anew', async () => {
    const site = await siteOf({ command: gunicorn(SOCKET) }).embed();
    await countTwice(site, 'a');
    const [{ pid }] = await site.workers();
    process.kill(pid, 'SIGTTIN');
    await expect.poll(() => site.owner('a').state).toBe('lost');
    await countTwice(site, 'b');
    expect([isAlive(pid), site.logged(SEVERAL).length]).toEqual([false, 1]);
  });

  test('are refused when another server joins a listed port, until it leaves', async () => {
    const { site } = await listed('port', '--reuse-port');
    await countTwice(await site.embed(), 'a');
    const other = site.spawn(gunicorn(site.config.workers.addresses[0], '--reuse-port'));
    await expect.poll(() => site.logged(SEVERAL)).toHaveLength(1);
    expect((await count(site, 'a')).kind).toBe('session_lost');
    other.kill();
    await expect.poll(() => site.workers()).toMatchObject([{ state: 'ready' }]);
  });
});

test.each([
  ['uvicorn', uvicorn()],
  ['gunicorn', gunicorn(SOCKET)],
  ['gunicorn --preload', gunicorn(PORT, '--preload')],
])('helpers that the app or a hook forks under %s are no rivals', async (_, command) => {
  const site = siteOf({ command, env: { HELPER_AT_IMPORT: '1' } });
  const hook = 'import os, time\ndef when_ready(server):\n  if os.fork() == 0: time.sleep(600); os._exit(0)\n';
  fs.writeFileSync(`${site.dir}/gunicorn.conf.py`, hook);
  await countTwice(await site.start(), 'a');
  const { helper } = (await count(site, 'a', '/fork')).json;
  await site.killAtRest();
  expect((await count(await site.embed(), 'a')).json.count).toBe(4);
  expect(isAlive(helper)).toBe(true);
  expect(site.logs.filter(({ level }) => level !== 'info')).toEqual([]);
});

test('a stop gives the server its time, though the script that started it is gone at once', async () => {
  const command = ['sh', '-c', '"$0" "$@"; echo done', ...uvicorn()];
  const site = await siteOf({ command, stop_timeout: '20s', env: { SAVE_AT_SHUTDOWN: 'state' } }).embed();
  const pid = await countTwice(site, 'a');
  await site.stop();
  expect([fs.readFileSync(`${site.dir}/state`, 'utf8'), isAlive(pid)]).toEqual(['saved', false]);
});

test.each([
  ['flask', 'flask_site', '/count'],
  ['django', 'django_site', '/login'],
])(
  "the manual's recipe for %s keeps each visitor's count, and lets one go on after a loss",
  async (preset, app, path) => {
    const site = await runRecipe(siteOf({}), 'gunicorn', app, ['--preset', preset]);
    const visitor = () => {
      let cookie = '';
      return async (to = '/count') => {
        const reply = await site.send(to, { headers: cookie ? { cookie } : {} });
        cookie = reply.headers['set-cookie']?.[0].split(';')[0].replace(/.*=$/, '') ?? cookie;
        return reply;
      };
    };
    const visitors = Array.from({ length: 6 }, visitor);
    for (const [index, to] of ['/count', '/count', path, '/count', '/count'].entries()) {
      const replies = await Promise.all(visitors.map((visit) => visit(to)));
      expect(replies.map(({ json, text }) => json?.count ?? text)).toEqual(Array(6).fill(index + 1));
    }
    expect((await site.status()).sessions.open).toBe(6);
    const [visit] = visitors;
    await site.killWorker((await visit()).owner);
    expect([(await visit()).kind, (await visit()).json.count, (await visit()).json.count]).toEqual([
      'session_lost',
      1,
      2,
    ]);
  },
);
