import fs from 'node:fs';
import { expect, test } from 'vitest';
import { readOwners } from '../../src/owners/listing.js';
import { startPair } from '../support/fleets.js';
import { BIN, sha256 } from '../support/site.js';
import { newSite } from '../support/sites.js';

const COUNT = 1000;
/** The IDs are long, so that a thousand files are more than the heap holds. */
const idOf = (index) => `é${index}`.padEnd(24_000, '-');
const SMALL_HEAP = '--max-old-space-size=48';

/**
 * Writes sessions that were lost so long ago that a gateway keeps only their hashes in memory. Many have the same age, and
 * every tenth has two further names.
 */
function fill(site, count = COUNT) {
  fs.mkdirSync(`${site.runtimeDir}/session-owners`, { recursive: true });
  const startMs = Date.now() - 3 * 3_600_000;
  for (let index = 0; index < count; index++) {
    const acquired_at = new Date(startMs - ((index * 7919) % 100)).toISOString();
    const file = { version: 1, owner: 'a'.repeat(32), state: 'lost', cause: 'owner_exited', acquired_at };
    const write = (session_id, alias_of?) =>
      fs.writeFileSync(
        site.ownerPath(session_id),
        JSON.stringify({ ...file, first_sight: true, session_id, alias_of }),
      );
    write(idOf(index));
    if (index % 10 === 0) for (const name of ['x', 'y']) write(`${name}${index}`, sha256(idOf(index)));
  }
  return readOwners(site.runtimeDir).map((record) => ({ ...record, worker: null, worker_name: null }));
}

const digest = (records) => sha256(`${JSON.stringify(records, null, 2)}\n`);

test('owners lists and follows more sessions than its heap holds, oldest first and with their further names', async () => {
  const site = newSite();
  const records = fill(site);
  site.env.NODE_OPTIONS = SMALL_HEAP;
  const json = await site.cli('owners', '--json');
  expect([json.code, json.stderr, sha256(json.stdout)]).toEqual([0, '', digest(records)]);
  expect((await site.cli('owners', '--json', '--state', 'open')).stdout).toBe('[]\n');
  expect((await site.cli('owners')).stdout.split('\n')).toEqual([
    `${'ID'.padEnd(64)}  WORKER    STATE  AGE  CAUSE`,
    ...records.map(({ session_id }) => `${session_id?.slice(0, 63)}…  aaaaaaaa  lost   3h   owner_exited`),
    '',
  ]);

  const watcher = site.spawn([process.execPath, BIN, 'owners', '--watch'], { stdio: ['ignore', 'pipe', 'ignore'] });
  let watched = '';
  watcher.stdout.setEncoding('utf8').on('data', (text) => {
    watched += text;
  });
  await expect.poll(() => watched.split('\n').length).toBe(COUNT + 2);
  fs.rmSync(site.ownerPath(idOf(7)));
  await expect
    .poll(() => watched.split('\n').slice(COUNT + 1, -1), { timeout: 60_000 })
    .toEqual([expect.stringMatching(/^é7-.* released /)]);
});

test('owners lists all sessions where it cannot write a temporary file', async () => {
  const site = newSite();
  const records = fill(site, 200);
  site.env.TMPDIR = `${site.dir}/absent`;
  const { stdout, stderr } = await site.cli('owners', '--json');
  expect([sha256(stdout), stderr]).toEqual([digest(records), expect.stringContaining('sorted in memory')]);
});

test('owners --fleet lists more sessions than its heap holds', async () => {
  const [a, b] = (await startPair({ workers: { count: 1 }, fleet: { lease: '10m' } })).hosts;
  await b.cli('stop', '--keep-workers');
  b.configure({ sessions: { close_retry_window: '1s' } });
  const records = fill(b);
  await b.start();
  await expect.poll(async () => (await a.status()).fleet.hosts.every(({ state }) => state === 'ready')).toBe(true);
  a.env.NODE_OPTIONS = SMALL_HEAP;
  const listed = (await a.cli('owners', '--fleet', '--json')).json();
  const summary = ({ hash, aliases }) => [hash, ...aliases.sort()].join();
  expect(listed.map(summary).sort()).toEqual(records.map(summary).sort());
  expect(listed.map(({ acquired_at }) => acquired_at)).toEqual(records.map(({ acquired_at }) => acquired_at));
});
