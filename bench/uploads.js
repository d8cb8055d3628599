// npm run bench:uploads
// What 16 large uploads at once cost the gateway in memory, and another session in waiting, with recovery off and on.
import http from 'node:http';
import { fileURLToPath } from 'node:url';
import { FIXTURES, Site } from '../test/support/site.js';
import { memoryBytes, total } from './usage.js';

const UPLOADS = 16;
const BYTES = 15_000_000;

/** Runs in a process of its own, so that it does not hold up the client that is timed. */
async function upload(url, isChunked) {
  const body = Buffer.alloc(BYTES);
  const one = (_, index) =>
    new Promise((resolve, reject) => {
      const headers = { 'x-session-id': `upload ${index}`, ...(isChunked && { 'transfer-encoding': 'chunked' }) };
      const onReply = (reply) => (reply.resume().statusCode === 200 ? resolve() : reject(new Error(reply.statusCode)));
      http.request(`${url}/upload`, { method: 'POST', headers }, onReply).on('error', reject).end(body);
    });
  await Promise.all(Array.from({ length: UPLOADS }, one));
}

async function measure(recover, fronts, framing) {
  const site = new Site();
  const workers = { command: [process.execPath, `${FIXTURES}/shop.js`, '{socket}'], count: 2 };
  const agent = new http.Agent({ keepAlive: true });
  try {
    await site.configure({ fronts, workers, sessions: { preset: 'header', recover } }).start();
    // The timed session has a worker to itself, so that only the gateway can hold it up.
    const call = () => site.send('/add', { headers: { 'x-session-id': 'other' }, agent });
    const { owner } = await call();
    const other = (await site.workers()).find(({ id }) => id !== owner).id;
    for (let index = 0; index < UPLOADS; index++)
      await site.send('/add', { headers: { 'x-session-id': `upload ${index}`, 'x-ng-session-owner': other } });
    const pids = [...new Set([site.gateway.pid, ...(await site.status()).fronts.map(({ pid }) => pid)])];
    const before = total(pids, memoryBytes);
    const uploader = site.spawn([process.execPath, fileURLToPath(import.meta.url), site.url, framing], {
      stdio: 'inherit',
    });
    let [longestMs, peak] = [0, before];
    while (uploader.exitCode === null) {
      const startMs = performance.now();
      await call();
      longestMs = Math.max(longestMs, performance.now() - startMs);
      peak = Math.max(peak, total(pids, memoryBytes));
    }
    if (uploader.exitCode !== 0) throw new Error('an upload was not served');
    const unrecoverable = (await site.status()).recovery?.unrecoverable;
    return {
      'longest other call, ms': Math.round(longestMs),
      'RSS growth, MB': Math.round((peak - before) / 1e6),
      unrecoverable,
    };
  } finally {
    agent.destroy();
    await site.dispose();
  }
}

if (process.argv[2]) await upload(process.argv[2], process.argv[3] === 'chunked');
else {
  const rows = {};
  for (const fronts of [1, 2])
    for (const framing of ['with a length', 'chunked'])
      for (const recover of ['off', 'replay'])
        rows[`fronts: ${fronts}, ${framing}, recover: ${recover}`] = await measure(recover, fronts, framing);
  console.table(rows);
}
