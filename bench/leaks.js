// npm run bench:leaks [-- SESSIONS]: what is left after many sessions, and how long adopting 100,000 takes.
import fs from 'node:fs';
import http from 'node:http';
import { gym } from '../test/support/gym.js';
import { NODE_WORKER, Site, waitFor } from '../test/support/site.js';
import { REPORTING, report } from './usage.js';

const total = Number(process.argv[2] ?? 200_000);
const ADOPTED = 100_000;
const site = new Site();
const agent = new http.Agent({ keepAlive: true });
const { seed, call, close } = gym({ send: (path, options) => site.send(path, { ...options, agent }) });
let next = 0;

async function play(count, session) {
  const last = next + count;
  await Promise.all(
    Array.from({ length: 32 }, async () => {
      while (next < last) await session(`session-${next}`, next++);
    }),
  );
}

async function abandonATenth(id, index) {
  const replies = [await seed(id), await call(id), index % 10 === 0 ? undefined : await close(id)];
  if (replies.some((reply) => reply && reply.status !== 200)) throw new Error(`${id} was refused`);
}

async function measure() {
  const { pid } = site.gateway;
  const descriptors = () =>
    fs.readdirSync(`/proc/${pid}/fd`).filter((fd) => fs.existsSync(`/proc/${pid}/fd/${fd}`)).length;
  agent.destroy();
  await waitFor(() => site.ownerFiles().length === 0);
  const { heapUsed, rss } = await report(site);
  return {
    'heap MB': +(heapUsed / 1e6).toFixed(1),
    'RSS MB': Math.round(rss / 1e6),
    descriptors: descriptors(),
    'owner files': site.ownerFiles().length,
  };
}

try {
  site.env.NODE_OPTIONS = REPORTING;
  const workers = { command: NODE_WORKER, count: 2, env: { QUIET: '1', NODE_OPTIONS: '' } };
  const sessions = { preset: 'nemo-gym-resources', idle_timeout: '3s', close_retry_window: '1s' };
  await site.configure({ workers, sessions }).start();
  await play(5000, abandonATenth);
  const before = await measure();
  await play(total, abandonATenth);
  console.table({ 'after a warm-up': before, [`after ${total} more sessions`]: await measure() });

  await site.kill();
  await site.configure({ sessions: { idle_timeout: '2h' } }).start();
  await play(ADOPTED, (id) => seed(id));
  await site.kill();
  const startedAtMs = performance.now();
  await site.start();
  const seconds = ((performance.now() - startedAtMs) / 1000).toFixed(1);
  console.log(`From run to listening, with ${(await site.status()).sessions.open} open sessions adopted: ${seconds} s`);
} finally {
  agent.destroy();
  await site.dispose();
}
