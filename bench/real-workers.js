// The case of `npm run bench` with real uvicorn workers, which cost more than any proxy in front of them.
import { python } from '../scripts/tools.js';
import { FIXTURES, freePort, Site } from '../test/support/site.js';
import { closedLoop, lasting } from './loads.js';
import { answers } from './peers.js';
import { Rig } from './rig.js';

const RUN_MS = 2000;
const [EMPTY, ONE] = ['{}', '{"count":1}'].map((text) => Buffer.from(text));

function uvicorn(program, ...flags) {
  const app = ['--app-dir', FIXTURES, 'counter:app', '--log-level', 'warning'];
  return ['env', 'PYTHONDONTWRITEBYTECODE=1', program, '-m', 'uvicorn', ...app, ...flags];
}

/** Each call is on any free connection, as with a client's pool, and its count is checked. */
async function countCalls(proxy) {
  const idle = [];
  let wrong = 0;
  const startMs = performance.now();
  const done = await closedLoop(proxy, lasting(RUN_MS), async (caller) => {
    const session = idle.length >= 64 ? idle.shift() : { count: 0 };
    if (!session.cookie) await caller.post('/seed_session', EMPTY, session, null);
    else {
      const { body } = await caller.post('/increment_counter', ONE, session, null);
      if (JSON.parse(body).count !== ++session.count) wrong++;
    }
    idle.push(session);
  });
  return { rate: (done * 1000) / (performance.now() - startMs), wrong: wrong / done };
}

export async function realWorkers(inRounds) {
  const program = await python();
  const [rig, site, port] = [new Rig(), new Site(), await freePort()];
  try {
    await rig.startWorkers((path) => uvicorn(program, '--uds', path));
    site.spawn(uvicorn(program, '--port', String(port), '--workers', '2'));
    await answers(port);
    const alone = { name: 'uvicorn --workers 2', address: { host: '127.0.0.1', port } };
    const proxies = [await rig.start('session-gateway'), await rig.start('HAProxy'), alone];
    const results = await inRounds(proxies, countCalls);
    const row = ({ rate, wrong }) => ({ 'a second': Math.round(rate), '% wrong': Math.round(wrong * 100) });
    console.log('Calls to two real uvicorn workers');
    console.table(Object.fromEntries(proxies.map(({ name }, index) => [name, row(results[index])])));
  } finally {
    await Promise.all([rig.dispose(), site.dispose()]);
  }
}
