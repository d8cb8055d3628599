import fs from 'node:fs';
import { json } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { playEpisodes } from '../support/episodes.js';
import { FIXTURES } from '../support/site.js';
import { startGym } from '../support/sites.js';

test("under load, a program that reads owner files never sees a torn one or another session's", async () => {
  const site = await startGym({ close_retry_window: '200ms' }, { workers: { env: { QUIET: '1' } } });
  const program = [process.execPath, `${FIXTURES}/owner-reader.js`, `${site.runtimeDir}/session-owners`];
  const reader = site.spawn(['nice', ...program], { stdio: ['ignore', 'pipe', 'inherit'] });
  // Spares are named by a count and used in turn, so the load goes on until a thousand have been written again.
  const spares = `${site.runtimeDir}/spare-files`;
  const numbers = () => fs.readdirSync(spares).map((name) => Number(name.split('-')[1]));
  const play = () => playEpisodes(site.url, { count: 200, atOnce: 8, named: true });
  do expect((await play()).right).toBe(200);
  while (Math.min(...numbers()) < 1000);
  fs.writeFileSync(`${site.dir}/enough`, '');
  const { reads, bad } = await json(reader.stdout);
  expect(bad).toEqual([]);
  expect(reads).toBeGreaterThan(1000);
});
