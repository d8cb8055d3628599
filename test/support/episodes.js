// Episodes against a per-session counter, played the way NeMo Gym's client does.
import http from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { send } from './client.js';

const RESEND_LIMIT_MS = 60_000;
let episodeCount = 0;

/**
 * Seed, three calls, verify, and with `named` a close. The client keeps only the last reply's cookies, resends
 * when a connection fails, and never retries a status. A result of `wrong` is a 200 with an unmasked reward of 0.
 */
async function playEpisode(url, { agent, named = false, pause } = {}) {
  const id = `episode-${process.pid}-${++episodeCount}`;
  const episode = { id, result: 'right', owners: new Set(), refusals: [], resends: 0, startedAtMs: Date.now() };
  let cookie;
  const post = async (path, json, withCookie = true) => {
    for (const deadline = Date.now() + RESEND_LIMIT_MS; ; await sleep(25)) {
      try {
        const headers = cookie && withCookie ? { cookie } : {};
        const reply = await send(typeof url === 'function' ? url() : url, path, { json, agent, headers });
        cookie = reply.cookie;
        if (reply.owner && withCookie) episode.owners.add(reply.owner);
        if (reply.status !== 200 || reply.kind)
          episode.refusals.push({ path, status: reply.status, kind: reply.kind, text: reply.text });
        return reply;
      } catch (error) {
        episode.resends++;
        if (Date.now() > deadline) throw error;
      }
    }
  };
  const name = named ? { resources_session_id: id, episode_id: { rollout_id: id, attempt: 0 } } : {};
  const initial = episodeCount % 1000;
  if ((await post('/seed_session', { ...name, initial_count: initial })).status !== 200) episode.result = 'failed';
  else {
    for (const count of [1, 2, 4]) {
      await post('/increment_counter', { count });
      await pause?.();
    }
    const verdict = await post('/verify', { expected_count: initial + 7 });
    if (verdict.status !== 200) episode.result = 'failed';
    else if (verdict.json.mask_sample) episode.result = 'masked';
    else if (verdict.json.reward !== 1) episode.result = 'wrong';
  }
  if (named) await post('/close_session', name, false);
  episode.endedAtMs = Date.now();
  return episode;
}

/** Plays `count` episodes, or goes on while `more()`. Half of them name their session, unless `named` is given. */
export async function playEpisodes(url, { count = Infinity, more = () => true, atOnce = 64, named, pause } = {}) {
  const agent = new http.Agent({ keepAlive: true, scheduling: 'fifo' });
  const episodes = [];
  let started = 0;
  const player = async () => {
    while (started < count && more())
      episodes.push(await playEpisode(url, { agent, pause, named: (started++ % 2 === 0 && named !== false) || named }));
  };
  await Promise.all(Array.from({ length: atOnce }, player)).finally(() => agent.destroy());
  const having = (result) => episodes.filter((episode) => episode.result === result).length;
  return {
    episodes,
    right: having('right'),
    wrong: having('wrong'),
    masked: having('masked'),
    failed: having('failed'),
  };
}
