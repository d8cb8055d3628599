import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { playEpisodes } from '../support/episodes.js';
import { cookieFor, gym } from '../support/gym.js';
import { sized } from '../support/long-form.js';
import { uvicorn } from '../support/site.js';
import { embed, embedGym, startGym } from '../support/sites.js';

const EPISODES = sized(200, 1000);
const workers = { command: uvicorn('counter:app'), count: 4 };

test('episodes, 64 at once, over 4 uvicorn workers and 2 fronts are all right', async () => {
  const site = await startGym({ secret: 'Counter___counter' }, { fronts: 2, workers });
  const { episodes, right } = await playEpisodes(site.url, { count: EPISODES });
  expect(right).toBe(EPISODES);
  expect(episodes.flatMap(({ refusals }) => refusals)).toEqual([]);
  expect(episodes.every(({ owners }) => owners.size === 1)).toBe(true);
  const used = new Set(episodes.flatMap(({ owners }) => [...owners]));
  expect(used).toEqual(new Set((await site.workers()).map(({ id }) => id)));
  expect(site.stderr).toBe('');
});

test('control: most such episodes go wrong when no rule routes them', async () => {
  const site = await embed({
    workers: { ...workers, command: uvicorn('counter:light') },
    sessions: { preset: 'none' },
  });
  const { wrong } = await playEpisodes(site.url, { count: EPISODES / 2 });
  expect(wrong).toBeGreaterThan(EPISODES / 4);
});

test("a session keeps its worker while its cookie's bytes change, and uvicorn sees the true client", async () => {
  const site = await embedGym({}, { workers: { command: uvicorn('counter:light'), count: 2 } });
  const seeded = await gym(site).seed('padded-id');
  let reply = seeded;
  let calls = 0;
  while (reply.cookie === seeded.cookie) {
    // aiohttp quotes a value that holds "=".
    const cookie = reply.cookie.replace(/=(.*)/, '="$1"');
    reply = await site.send('/increment_counter', { json: { count: 1 }, headers: { cookie } });
    expect(reply).toMatchObject({ owner: seeded.owner, json: { count: ++calls } });
    await sleep(50);
  }
  expect((await gym(site).call('padded-id', { 'x-forwarded-for': '192.0.2.1' })).json.client).toBe('127.0.0.1');
  expect((await site.send('/x', { headers: { cookie: cookieFor('never-seeded') } })).kind).toBe('session_lost');
});

test('a worker that exits with 0 by itself is replaced, and its sessions are lost', async () => {
  const site = await embedGym(
    {},
    { workers: { command: uvicorn('counter:light', '--limit-max-requests', '5'), count: 1 } },
  );
  const { owner } = await gym(site).seed('a');
  await expect.poll(async () => (await gym(site).call('a')).kind).toBe('session_lost');
  await expect.poll(() => site.logged(/exited with code 0/).length).toBeGreaterThan(0);
  const reply = await gym(site).seed('b');
  expect(reply.status).toBe(200);
  expect(reply.owner).not.toBe(owner);
});
