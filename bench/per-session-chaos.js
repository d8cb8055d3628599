// npm run bench:per-session-chaos [-- KILLS [SEED]]
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { random } from '../test/support/random.js';
import { confine } from '../test/support/shortages.js';
import { waitFor } from '../test/support/site.js';
import { ownSite, post } from './own-site.js';
import { belongsTo, leftovers } from './usage.js';

const KILLS = Number(process.argv[2] ?? 100);
const dice = random(Number(process.argv[3] ?? 1));
const MAX = 12;
/** More than `MAX`, so that some always wait for room. */
const PLAYERS = 16;
const CALM_MS = 200;
const VICTIMS = ['taken', 'unused', 'gateway', 'booting', 'taken', 'importer', 'shared', 'taken'];
const WORKERS = { max: MAX, cwd: '{dir}', orphan_timeout: '10s' };

/** The client resends when a connection fails, and gives up at any refusal. */
async function playEpisode(site) {
  const episode = { id: randomUUID(), draws: [], startedAtMs: Date.now() };
  const call = (path) => waitFor(() => post(site, episode.id, path).catch(() => undefined));
  for (const path of ['/seed', '/draw', '/draw', '/draw', '/show']) {
    const sentAtMs = performance.now();
    const reply = await call(path);
    if (reply.status !== 200) {
      Object.assign(episode, { refusal: `${path} ${reply.status} ${reply.text}`, isByApp: !reply.kind });
      break;
    }
    episode.openFromMs ??= performance.now();
    episode.openUntilMs = Math.max(sentAtMs, episode.openFromMs);
    if (path === '/show') episode.shown = reply.json;
    else episode.draws.push({ worker: reply.owner, count: reply.json.count });
    await sleep(dice.below(150));
  }
  episode.endedAtMs = Date.now();
  await call('/close');
  return episode;
}

async function kill(site, kind) {
  if (kind === 'gateway') {
    await site.kill();
    const atMs = Date.now();
    await site.start();
    return { kind, atMs };
  }
  const fits = ({ state, use, sessions }) =>
    kind === 'booting' ? state === 'starting' : state === 'ready' && use === kind && (use !== 'taken' || sessions > 0);
  for (const deadline = Date.now() + 60_000; Date.now() < deadline; await sleep(10)) {
    const { workers, importer } = await site.status();
    // While every seat is taken, a spare worker also shows as unused.
    const victim = kind === 'importer' ? importer : dice.pick(workers.filter(fits));
    try {
      if (belongsTo(site, victim?.pid) && process.kill(victim.pid, 'SIGKILL'))
        return { kind, id: victim.id, atMs: Date.now() };
    } catch {
      // It has just exited by itself.
    }
  }
  throw new Error(`found no ${kind} process to kill`);
}

/** Compares what the clients saw with what the app noted. */
function judge(episodes, events, killed) {
  const cards = new Map();
  const sessionsOf = new Map();
  const workersOf = new Map();
  for (const { worker, pid, session, count, card } of events) {
    cards.set(`${worker} ${count}`, card);
    sessionsOf.set(worker, (sessionsOf.get(worker) ?? new Set()).add(`${pid} ${session}`));
    workersOf.set(session, (workersOf.get(session) ?? new Set()).add(worker));
  }
  const isWrong = ({ draws, shown, isByApp }) =>
    isByApp ||
    draws.some(({ count }, index) => count !== index + 1) ||
    (shown &&
      (shown.file !== draws.length ||
        shown.cards.join() !== draws.map(({ worker, count }) => cards.get(`${worker} ${count}`)).join()));
  const dealt = episodes.flatMap(({ shown }) => shown?.cards ?? []);
  const wrong = episodes.filter(isWrong);
  const lost = episodes.filter(({ refusal, draws }) => refusal && draws.length > 0);
  const isExplained = ({ id, startedAtMs, endedAtMs }) =>
    killed.some((kill) =>
      kill.kind === 'gateway' ? kill.atMs >= startedAtMs && kill.atMs <= endedAtMs : workersOf.get(id).has(kill.id),
    );
  const unexplained = lost.filter((episode) => !isExplained(episode));
  const refused = episodes.filter(({ draws }) => draws.length === 0);
  const openAt = (atMs) => episodes.filter((each) => each.openFromMs <= atMs && atMs <= each.openUntilMs).length;
  for (const episode of [...wrong, ...unexplained].slice(0, 5)) console.error(episode);
  console.error(new Set([...lost, ...refused].map(({ refusal }) => refusal.replace(/[\da-f]{8,}|worker-\d+/g, '…'))));
  return {
    episodes: episodes.length,
    rebuilt: episodes.filter(({ id, shown }) => shown && workersOf.get(id).size > 1).length,
    'seed refused': refused.length,
    'reported lost': lost.length,
    'lost without cause': unexplained.length,
    wrong: wrong.length + dealt.length - new Set(dealt).size,
    'processes with two sessions': [...sessionsOf.values()].filter(({ size }) => size > 1).length,
    'most open at once': Math.max(...episodes.map(({ openFromMs }) => openAt(openFromMs))),
  };
}

async function chaos(site) {
  await site.start();
  const episodes = [];
  const killed = [];
  const playing = Array.from({ length: PLAYERS }, async () => {
    while (killed.length < KILLS) {
      episodes.push(await playEpisode(site));
      if (episodes.at(-1).refusal) await sleep(100);
    }
  });
  while (killed.length < KILLS) {
    await sleep(CALM_MS + dice.below(CALM_MS));
    killed.push(await kill(site, VICTIMS[killed.length % VICTIMS.length]));
  }
  await Promise.all(playing);
  const row = { kills: KILLS, ...judge(episodes, site.events(), killed) };
  const openOne = () => waitFor(async () => (await post(site, randomUUID(), '/seed')).status === 200);
  await openOne();
  await site.cli('stop');
  row['left after stop'] = await leftovers(site);

  await site.configure({ workers: { orphan_timeout: '1s' } }).start();
  await openOne();
  const { importer } = await site.status();
  // Held still, the importing process cannot clear away its own directory when the gateway dies.
  process.kill(importer.pid, 'SIGSTOP');
  await site.kill();
  process.kill(importer.pid, 'SIGKILL');
  row['left by the watchdog'] = await leftovers(site);
  return row;
}

async function shortages(site) {
  const kinds = await confine(site);
  await site.start();
  for (const [kind, begin] of Object.entries(kinds)) {
    const old = randomUUID();
    assert.equal((await post(site, old, '/seed')).status, 200);
    const end = await begin();
    const ids = Array.from({ length: 6 }, () => randomUUID());
    const replies = await Promise.all(ids.map((id) => post(site, id, '/seed')));
    const refusals = replies.filter((reply) => reply.kind);
    assert.ok(refusals.length >= 4, 'only the two warm workers may take a session');
    for (const { status, text } of refusals) assert.match(`${status} ${text}`, new RegExp(`^503 .*${kind}`));
    assert.equal((await post(site, old, '/show')).json.cards.length, 1);
    end();
    const endedAtMs = performance.now();
    await waitFor(async () => (await post(site, `after-${kind}`, '/seed')).status === 200);
    console.error(`out of ${kind}: ${refusals[0].text} Over after ${Math.round(performance.now() - endedAtMs)} ms.`);
    assert.equal((await post(site, old, '/draw')).json.count, 2);
    for (const id of [old, `after-${kind}`, ...ids]) await post(site, id, '/close');
  }
}

async function on(recover, run) {
  // A call that the client sends again would otherwise count twice. Gym's presets set this too.
  const site = ownSite('cards:app', WORKERS, { recover, interrupted: 'lose' });
  try {
    return await run(site);
  } finally {
    await site.dispose();
  }
}

const rows = {};
for (const recover of ['replay', 'off']) {
  const row = await on(recover, chaos);
  const faults = Object.keys(row).filter((name) => /^(wrong|left|processes|lost without)/.test(name) && row[name] > 0);
  if (faults.length > 0 || row['most open at once'] > MAX) process.exitCode = 1;
  if (recover === 'replay' && row['reported lost'] > 0) process.exitCode = 1;
  rows[`recover: ${recover}`] = row;
  console.error(row);
  await on(recover, shortages);
}
console.table(rows);
