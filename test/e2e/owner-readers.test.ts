import fs from 'node:fs';
import { json } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { playEpisodes } from '../support/episodes.js';
import { sized } from '../support/long-form.js';
import { FIXTURES, waitFor } from '../support/site.js';
import { startGym } from '../support/sites.js';

test("under load, a program that reads owner files never sees a torn one or another session's", async () => {
  const site = await startGym({ close_retry_window: '200ms' }, { workers: { env: { QUIET: '1' } } });
  const program = [process.execPath, `${FIXTURES}/owner-reader.js`, `${site.runtimeDir}/session-owners`];
  const reader = site.spawn(['nice', ...program], { stdio: ['ignore', 'pipe', 'inherit'] });
  // Spares are named by a count and used in turn, so the load goes on until this many have been written again.
  const enough = sized(250, 1000);
  const spares = `${site.runtimeDir}/spare-files`;
  const numbers = () => fs.readdirSync(spares).map((name) => Number(name.split('-')[1]));
  const play = async (count) =>
    expect((await playEpisodes(site.url, { count, atOnce: 8, named: true })).right).toBe(count);
  do await play(enough / 5);
  while (Math.max(...numbers()) < enough);
  // Spares rest before they are used. Until the first has been, a trickle of episodes will do.
  await waitFor(async () => {
    await play(1);
    return Math.min(...numbers()) > 0;
  });
  while (Math.min(...numbers()) < enough) await play(enough / 5);
  fs.writeFileSync(`${site.dir}/enough`, '');
  const { reads, bad } = await json(reader.stdout);
  expect(bad).toEqual([]);
  expect(reads).toBeGreaterThan(1000);
});
