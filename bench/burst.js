// npm run bench:burst [-- SEEDS]: 10,000 seeds against 256 slots.
import { once } from 'node:events';
import { clientsThatFit, descriptorLimit } from '../dist/proxy/client-cap.js';
import { connect } from '../test/support/client.js';
import { gym } from '../test/support/gym.js';
import { NODE_WORKER, Site, waitFor } from '../test/support/site.js';
import { memoryBytes } from './usage.js';

const SEEDS = Number(process.argv[2] ?? 10_000);
const WORKERS = 4;
const CAP = 64;
const fitting = clientsThatFit(descriptorLimit(), WORKERS);
if (SEEDS > fitting)
  throw new Error(`The gateway has descriptors for ${fitting} connections. Raise ulimit -Hn, or ask for fewer seeds.`);

const site = new Site();
try {
  const workers = { command: NODE_WORKER, count: WORKERS, max_sessions: CAP };
  await site.configure({ workers, sessions: { preset: 'nemo-gym-resources', queue_limit: SEEDS } }).start();
  // Connected first, and written to in order, so that the order of arrival is known.
  const sockets = [];
  while (sockets.length < SEEDS) sockets.push(await connect(site.port));
  const replies = sockets.map((socket) => once(socket, 'data'));
  for (const [index, socket] of sockets.entries()) {
    const body = JSON.stringify({ resources_session_id: String(index) });
    await new Promise((resolve) =>
      socket.write(`POST /seed_session HTTP/1.1\r\nHost: a\r\nContent-Length: ${body.length}\r\n\r\n${body}`, resolve),
    );
  }
  await waitFor(async () => (await site.status()).queued === SEEDS - WORKERS * CAP);
  // Each close frees one slot, and the next close is of the seed that is next in line: any other order would stall.
  const acquiredAt = [];
  for (const [index, reply] of replies.entries()) {
    await reply;
    if (!sockets[index].text.startsWith('HTTP/1.1 200')) throw new Error(`seed ${index} was refused`);
    sockets[index].destroy();
    acquiredAt.push(site.owner(String(index)).acquired_at);
    await gym(site).close(String(index));
  }
  const held = new Map();
  let most = 0;
  for (const { worker, path } of site.events({ event: 'request' })) {
    held.set(worker, (held.get(worker) ?? 0) + (path === '/seed_session' ? 1 : -1));
    most = Math.max(most, held.get(worker));
  }
  const outOfOrder = acquiredAt.filter((time, index) => time < acquiredAt[index - 1]).length;
  const peakMB = Math.round(memoryBytes(site.gateway.pid, 'VmHWM') / 1e6);
  console.table({
    burst: { seeds: SEEDS, cap: CAP, 'most on one worker': most, 'out of order': outOfOrder, 'peak RSS MB': peakMB },
  });
  if (most > CAP || outOfOrder > 0 || peakMB > 300) process.exitCode = 1;
} finally {
  await site.dispose();
}
