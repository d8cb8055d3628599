// Holds `explain` to what the running gateway does. Each generated request is first explained and then sent, and gets
// sessions of its own, because sending a request changes the sessions that it names.
import { describe, expect, test } from 'vitest';
import { ATTACHED, attachedServer, killAttached } from '../support/attached.js';
import { runCommand } from '../support/commands.js';
import { cookieFor, gym } from '../support/gym.js';
import { sha256, waitFor } from '../support/site.js';
import { newSite } from '../support/sites.js';

const ROUNDS = Number(process.env.ROUNDS ?? 1);
const TIMEOUT_MS = 240_000 * ROUNDS;
const OWNER = 'x-ng-session-owner';
const NO_SUCH_WORKER = 'f'.repeat(32);

const SESSIONS = {
  preset: 'nemo-gym-resources',
  linger: '1h',
  close_retry_window: '1h',
  routes: [
    { match: 'POST /start', role: 'seed', id: [{ json: 'resources_session_id' }, { signed_cookie: 'session_id' }] },
    { match: 'POST /visit', id: { signed_cookie: 'session_id', first_sight: 'seed' } },
    { match: 'POST /docs', role: 'stateless' },
    { match: 'POST /admin', role: 'pinned' },
    { match: 'POST /compare', role: 'group', key: '{json.resources_session_id}' },
    { match: 'POST /cancel', role: 'follow', key: '{json.resources_session_id}' },
  ],
};

const SESSION_PATHS = ['/seed_session', '/start', '/increment_counter', '/verify', '/close_session', '/visit'];
const OTHER_PATHS = ['/docs', '/admin', '/compare', '/cancel', '/ng-control/v1/checkpoint/save'];
const READS_BODY = ['/seed_session', '/start', '/close_session', '/compare', '/cancel'];
const WORKERS = ['first', 'second', 'draining', 'dead'];

/**
 * A request of each role for a session in each of `states`, for an unknown ID and for no ID. The rest is drawn, with `name`
 * as the seed: the session's worker, a second ID, and a worker that the client picks. A `plain` round draws none of that.
 */
function round(name, states, { plain = false } = {}) {
  let draws = 0;
  const draw = (choices) =>
    choices[plain ? 0 : Number.parseInt(sha256(`${name} ${draws++}`).slice(0, 8), 16) % choices.length];
  const allStates = ['unknown', undefined, ...states];
  const pairs = [
    ...SESSION_PATHS.flatMap((path) => allStates.map((state) => [path, state])),
    ...OTHER_PATHS.flatMap((path) => [undefined, draw(allStates), draw(states)].map((state) => [path, state])),
  ];
  return pairs.map(([path, state], index) => {
    const named = state && { id: `${name}-${index}`, state, worker: draw(WORKERS) };
    const other = { id: `${name}-${index}-other`, state: draw(['unknown', ...states]), worker: draw(WORKERS) };
    return {
      path,
      inBody: READS_BODY.includes(path) ? named : undefined,
      inCookie: READS_BODY.includes(path) ? draw([undefined, undefined, named, other]) : named,
      picks: draw([undefined, undefined, undefined, 'unknown', ...WORKERS]),
    };
  });
}

const rounds = (name, states, count) =>
  Array.from({ length: count }, (_, index) => round(`${name}-${index}`, states)).flat();

const sessionsOf = (cases) =>
  [...new Set(cases.flatMap(({ inBody, inCookie }) => [inBody, inCookie]))].filter(
    (session) => session && session.state !== 'unknown',
  );

async function reload(site, changes) {
  expect(await runCommand(site.configure(changes), 'reload')).toMatchObject({ code: 0 });
}

async function startDraining(site, worker) {
  void site.cli('drain', worker);
  await waitFor(async () => (await site.workers()).some(({ id, state }) => id === worker && state === 'draining'));
}

/** Sends a request, and says what became of it: `queued`, `refused`, `saved` or `answered`. */
async function observe(site, path, options, savedReplies) {
  const sending = site.send(path, options);
  let isOver = false;
  const isQueued = async () => (await site.status()).queued > 0;
  const reply = await Promise.race([sending, waitFor(async () => isOver || (await isQueued())).then(() => undefined)]);
  isOver = true;
  if (!reply) {
    sending.abort();
    await waitFor(async () => !(await isQueued()));
    return { fate: 'queued' };
  }
  if (reply.kind) return { fate: 'refused', kind: reply.kind };
  return savedReplies.has(reply.text) ? { fate: 'saved' } : { fate: 'answered', worker: reply.json.worker };
}

/** Whether explain's words describe what happened. `workers` is the pool as it was just before the request. */
function describes(outcome, { fate, kind, worker }, { workers, pinnedTo, keyOwner }) {
  const ready = workers.filter(({ state }) => state === 'ready');
  const answerer = workers.find(({ id }) => id === worker);
  const meanings = [
    [/^is refused as (\w+)/, (said) => kind === said],
    [/^waits in the queue/, () => fate === 'queued'],
    [/^gets the first close's reply$/, () => fate === 'saved'],
    [/^goes to (worker-\w+)$/, (name) => answerer?.name === name],
    [/^goes to the one worker that gets all pinned requests$/, () => worker === pinnedTo],
    [
      /^goes to the worker that owns the key .*, or is refused as session_lost$/,
      () => (keyOwner ? worker === keyOwner : kind === 'session_lost'),
    ],
    // The command fails and names the file, which is as true an answer as the refusal.
    [/^error: the owner file .* cannot be used/, () => kind === 'unavailable'],
    [/^goes to any worker, and fences the ID/, () => ready.includes(answerer)],
    [/^goes to the worker with the fewest requests in flight$/, () => ready.includes(answerer)],
    [
      /^goes to the worker with the fewest open sessions$/,
      () => ready.includes(answerer) && ready.every(({ sessions }) => sessions >= answerer.sessions),
    ],
  ];
  return meanings.some(([words, holds]) => words.test(outcome) && holds(words.exec(outcome)[1]));
}

/** Gives the requests on which the two disagree, and each different thing that the gateway did. */
async function compare(site, cases, { workerIds, savedReplies = new Set(), ownerOfKey = (_) => undefined }) {
  const pinnedTo = (await site.send('/admin', { json: {} })).owner;
  const disagreements = [];
  const seen = new Set();
  for (const request of cases) {
    const { path, inBody, inCookie, picks } = request;
    const json = { resources_session_id: inBody?.id, count: 1 };
    const headers = {
      ...(inCookie && { cookie: cookieFor(inCookie.id) }),
      ...(picks && { [OWNER]: workerIds[picks] ?? NO_SUCH_WORKER }),
    };
    const workers = await waitFor(async () => {
      const now = await site.workers();
      return now.every(({ in_flight }) => in_flight === 0) && now;
    });
    const flags = Object.entries(headers).flatMap((pair) => ['-H', pair.join(': ')]);
    const { code, stdout, stderr } = await runCommand(
      site,
      'explain',
      path,
      '-d',
      JSON.stringify(json),
      '--json',
      ...flags,
    );
    const explained = code === 0 ? JSON.parse(stdout).outcome : stderr;
    const observed = await observe(site, path, { json, headers }, savedReplies);
    seen.add(observed.kind ?? observed.fate);
    const agree = describes(explained, observed, { workers, pinnedTo, keyOwner: inBody && ownerOfKey(inBody) });
    if (!agree) disagreements.push({ ...request, explained, observed });
  }
  return { disagreements, seen: [...seen] };
}

/** No disagreement, among requests that were varied enough to meet these fates and the common ones. */
function agreementOn(...fates) {
  const common = ['answered', 'owner_gone', 'session_closed', 'session_expired', 'session_lost'];
  return { disagreements: [], seen: expect.arrayContaining([...common, ...fates]) };
}

describe('explain says what the gateway then does with generated requests', { timeout: TIMEOUT_MS }, () => {
  test('on workers that the gateway starts, with room and with a full pool', async () => {
    const sessions = { ...SESSIONS, idle_timeout: '100ms' };
    const site = await newSite({ workers: { count: WORKERS.length }, sessions }).start();
    const workerIds = Object.fromEntries((await site.workers()).map(({ id }, index) => [WORKERS[index], id]));
    const { seed, call, verify, close } = gym(site);
    const savedReplies = new Set();
    const seededThen = (next) => async (id, on) => {
      await seed(id, on);
      await next(id);
    };
    const makers = {
      expired: seed,
      open: seed,
      unseeded: (id, on) => site.send('/anything', { headers: { 'x-new-id': id, ...on } }),
      'a further name': (id, on) => seed(`first name of ${id}`, { 'x-new-id': id, ...on }),
      ended: seededThen(verify),
      closed: seededThen(async (id) => savedReplies.add((await close(id)).text)),
      released: seededThen((id) => runCommand(site, 'owners', 'release', id)),
      lost: seededThen((id) => call(id, { 'x-drop': '1' })),
    };
    const states = Object.keys(makers);
    const withRoom = [...round('plain', states, { plain: true }), ...rounds('room', states, 2 * ROUNDS)];
    const whenFull = rounds('full', states, ROUNDS);
    const make = async (list) => {
      for (const { id, state, worker } of list) await makers[state](id, { [OWNER]: workerIds[worker] });
    };

    const all = sessionsOf([...withRoom, ...whenFull]);
    const expiring = all.filter(({ state }) => state === 'expired');
    await make(expiring);
    await waitFor(() => expiring.every(({ id }) => site.owner(id).app_closed));
    await reload(site, { sessions: { idle_timeout: '1h' } });
    await make(all.filter(({ state }) => state !== 'expired'));
    await seed('keeps its worker draining', { [OWNER]: workerIds.draining });
    await startDraining(site, workerIds.draining);
    await site.killWorker(workerIds.dead);
    // The draining worker and the dead one are both replaced.
    const ready = await waitFor(async () => {
      const workers = (await site.workers()).filter(({ state }) => state === 'ready');
      return workers.length === WORKERS.length && workers;
    });
    for (const { id } of ready) await seed(`keeps ${id} full`, { [OWNER]: id });

    const pool = { workerIds, savedReplies };
    expect(await compare(site, withRoom, pool)).toEqual(
      agreementOn('saved', 'session_mismatch', 'session_owned', 'no_capacity', 'needs_one_worker'),
    );
    await reload(site, { workers: { max_sessions: 1 } });
    expect(await compare(site, whenFull, pool)).toEqual(agreementOn('queued'));
  });

  test('in attach mode', async () => {
    const site = newSite({ ...ATTACHED, sessions: SESSIONS });
    const server = attachedServer(site);
    const workerIds = Object.fromEntries(WORKERS.map((name) => [name, sha256(name).slice(0, 32)]));
    const children = await Promise.all(WORKERS.map((name) => server.start(workerIds[name])));
    const states = ['a worker ID', 'open', 'unseeded', 'ended', 'fenced', 'lost', 'expired', 'broken'];
    const cases = [...round('plain', states, { plain: true }), ...rounds('attached', states, ROUNDS)];
    for (const { id, state, worker } of sessionsOf(cases)) {
      if (state === 'broken') server.write(id, 'junk');
      else server.own(id, workerIds[worker], state === 'a worker ID' ? undefined : state);
    }
    server.own('keeps its worker draining', workerIds.draining);
    await site.embed();
    await waitFor(async () => (await site.workers()).length === WORKERS.length);
    await killAttached(site, children[WORKERS.indexOf('dead')], workerIds.dead);
    await startDraining(site, workerIds.draining);

    // In this mode a key can have an owner file, as a session does.
    const ownerOfKey = ({ state, worker }) =>
      state === 'unknown' || worker === 'dead' ? undefined : workerIds[worker];
    expect(await compare(site, cases, { workerIds, ownerOfKey })).toEqual(
      agreementOn('session_mismatch', 'unavailable'),
    );
  });
});
