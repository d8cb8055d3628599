// The status page's program, which runs in the browser. It asks for the gateway's status every second.
import type { FailureKind } from '../../sessions/refusals.js';
import type { Found, Loss, Overview, Sample } from '../status.js';
import { byId, type Cell, element, fillTable, plot, update } from './draw.js';
import { counted, duration, mebibytes, REFUSAL_KINDS, SESSION_STATES, whyExited } from './words.js';

const LATELY_MS = 15 * 60_000;
/** The figures above the plots are those of this many samples. */
const RECENT_SAMPLES = 5;
const ANSWER_TIMEOUT_MS = 5000;
let latest: Overview | undefined;
let latestAt: Date | undefined;
/** The last search, and the last that is known of its session. */
let search: { typed: string; found?: Found; isOver: boolean } | undefined;

/** By the gateway's clock, which a phone's need not agree with. */
function elapsedMs(since: string): number {
  return (latest?.samples.at(-1)?.at ?? Date.now()) - Date.parse(since);
}

const age = (since: string) => duration(Math.max(1000, elapsedMs(since)));
const ago = (at: string) => element('time', { datetime: at, title: new Date(at).toLocaleString() }, `${age(at)} ago`);
const stateCell = (state: string) => element('span', { class: 'state', 'data-state': state }, state);

const code = (text: string) => element('code', {}, text);

function showState(text: string, state: 'ready' | 'degraded' | 'failing'): void {
  update(byId('state'), text);
  byId('state').dataset.state = state;
}

function showAlert(section: string, id: string, ...parts: Cell[]): void {
  byId(section).hidden = !parts.some(Boolean);
  update(byId(id), ...parts);
}

/** The top of the page is green only while nothing is known to be wrong. */
function showHealth({ ready, workers, troubles, boot_error, crash_loop, failed_restart, fleet }: Overview): void {
  const unhealthy = workers.filter(({ state }) => state === 'unhealthy').length;
  const noticed = workers.filter(({ notice }) => notice).length;
  const away = fleet?.hosts.filter(({ state }) => state === 'unreachable').length ?? 0;
  const problems = [
    !ready && 'not ready',
    unhealthy > 0 && `${unhealthy} of ${counted(workers.length, 'worker')} unhealthy`,
    noticed > 0 && `${counted(noticed, 'worker')} with a notice`,
    crash_loop && 'workers keep crashing',
    boot_error && 'a worker cannot start',
    failed_restart && 'the last restart failed',
    troubles.length > 0 && 'in trouble',
    away > 0 && `${counted(away, 'host')} unreachable`,
  ].filter(Boolean);
  if (problems.length === 0) showState('ready', 'ready');
  else showState(problems.join(' · '), !ready || unhealthy * 2 >= workers.length ? 'failing' : 'degraded');
}

function showAlerts({ troubles, warnings, boot_error, failed_restart: failed, workers }: Overview): void {
  const lines = troubles.flatMap(({ kind, cause, since }) => [`${kind}, for ${age(since)}: `, `${cause}\n`]);
  showAlert('trouble', 'troubles', ...lines);
  showAlert('warning', 'warnings', warnings.join('\n\n'));
  showAlert('boot', 'boot-error', boot_error ?? '');
  showAlert('restart', 'restart-error', ...(failed ? [ago(failed.at), `, ${failed.message}`] : []));
  showAlert('notice', 'notices', ...workers.flatMap(({ name, notice }) => (notice ? `${name}: ${notice}\n` : [])));
}

function showLately(overview: Overview): void {
  const { recent_exits, recent_losses, expiry_causes, max_recent_losses, max_recent_exits } = overview;
  const exits = recent_exits.filter(({ at }) => elapsedMs(at) < LATELY_MS);
  const losses = recent_losses.filter(({ at, cause }) => elapsedMs(at) < LATELY_MS && !expiry_causes.includes(cause));
  const lost = losses.reduce((sum, { count }) => sum + count, 0);
  const atLeast = losses.length >= max_recent_losses ? 'At least ' : '';
  const news = [
    exits[0] &&
      `${exits.length >= max_recent_exits ? 'At least ' : ''}${counted(exits.length, 'worker')} exited, the latest ${age(exits[0].at)} ago.`,
    lost > 0 && `${atLeast}${counted(lost, 'session')} ${lost === 1 ? 'was' : 'were'} lost.`,
  ];
  showAlert('lately', 'lately-text', news.filter(Boolean).join(' '));
}

/** The bound that 95% of the requests between two samples kept to, or 0 if there were none. */
function latencyMs(from: Sample, to: Sample, bounds: number[]): number {
  const counts = to.latencies.map((count, index) => count - (from.latencies[index] ?? 0));
  let missing = 0.95 * counts.reduce((sum, count) => sum + count, 0);
  if (missing === 0) return 0;
  const index = counts.findIndex((count) => {
    missing -= count;
    return missing <= 0;
  });
  return bounds[Math.min(index, bounds.length - 1)] ?? 0;
}

function showPlots({ samples, sessions, queued, latency_bounds_ms: bounds }: Overview): void {
  const times = samples.map(({ at }) => at);
  byId('open').textContent = sessions.open.toLocaleString();
  byId('queued').textContent = queued > 0 ? `${queued.toLocaleString()} waiting for room` : '';
  const waiting = samples.map((sample) => sample.queued);
  plot('sessions-plot', times, [samples.map(({ open }) => open), ...(waiting.some(Boolean) ? [waiting] : [])]);

  /** Plots a measure for each step between samples, and gives it for the latest few together. */
  const series = (id: string, measure: (from: Sample, to: Sample) => number) => {
    plot(id, times.slice(1), [samples.slice(1).map((to, index) => measure(samples[index] ?? to, to))]);
    const [from, to] = [samples.at(-1 - RECENT_SAMPLES) ?? samples[0], samples.at(-1)];
    return from && to ? measure(from, to) : 0;
  };
  const rateOf = (key: 'requests' | 'errors') => (from: Sample, to: Sample) =>
    ((to[key] - from[key]) * 1000) / Math.max(1, to.at - from.at);
  const shown = (rate: number) => rate.toLocaleString(undefined, { maximumFractionDigits: rate < 10 ? 1 : 0 });
  byId('rate').textContent = shown(series('requests-plot', rateOf('requests')));
  const errorRate = series('errors-plot', rateOf('errors'));
  byId('error-rate').textContent = shown(errorRate);
  byId('error-tile').dataset.failing = String(errorRate > 0);
  const latency = series('latency-plot', (from, to) => latencyMs(from, to, bounds));
  byId('latency').textContent = latency > 0 ? duration(latency) : '–';
}

function showWorkers({ workers, workers_summary, importer, max_sessions, max_memory_bytes }: Overview): void {
  const memory = (bytes: number | null) => (bytes === null ? '–' : gauge(bytes, max_memory_bytes, mebibytes));
  showAlert('workers-summary', 'workers-summary', workers_summary ?? '');
  const gauge = (value: number, max: number | null, text: (amount: number) => string): Cell =>
    max === null
      ? text(value)
      : element('span', {}, `${text(value)} of ${text(max)}`, element('meter', { value, max }));
  fillTable(
    'workers',
    workers.map(({ id, name, state, sessions, in_flight, rss_bytes, pss_bytes, started_at, restarts, pid }) => [
      id,
      element('span', { title: id }, name),
      stateCell(state),
      gauge(sessions, max_sessions, String),
      String(in_flight),
      memory(importer ? pss_bytes : rss_bytes),
      age(started_at),
      String(restarts ?? '–'),
      String(pid ?? '–'),
    ]),
  );
}

function showFailures({ refusals, app_errors, recent_exits }: Overview): void {
  const errors = Object.entries(refusals).map(([kind, count]): [string, number, Cell] => [
    kind,
    count,
    element('span', {}, `${REFUSAL_KINDS[kind as FailureKind]} `, code(kind)),
  ]);
  if (app_errors > 0) errors.push(['app', app_errors, 'The app itself answered with a status of 5xx']);
  fillTable(
    'errors',
    errors.sort(([, a], [, b]) => b - a).map(([kind, count, what]) => [kind, count.toLocaleString(), what]),
  );
  fillTable(
    'exits',
    recent_exits.slice(0, 5).map(({ at, worker, worker_id, how, exit_reason, sessions }) => {
      const what = `${worker} ${how}, with ${counted(sessions, 'open session')} `;
      return [worker_id, ago(at), element('span', { title: worker_id }, what, code(exit_reason))];
    }),
  );
}

const workerCell = (name: string | null, id: string) =>
  element('span', { title: id }, `${name ?? 'a worker'} `, code(id.slice(0, 8)));

function showLosses({ recent_losses, expiry_causes, causes }: Overview): void {
  const row = ({ at, count, worker, worker_id, cause, exit_reason, session }: Loss): [string, ...Cell[]] => [
    `${at} ${session}`,
    ago(at),
    count.toLocaleString(),
    workerCell(worker, worker_id),
    code(session),
    element('span', {}, `${causes[cause]}${whyExited(exit_reason)} `, code(cause)),
  ];
  const expiries = recent_losses.filter(({ cause }) => expiry_causes.includes(cause));
  const losses = recent_losses.filter((loss) => !expiries.includes(loss));
  fillTable('losses', losses.map(row));
  fillTable('expiries', expiries.slice(0, 5).map(row));
  byId('expired').hidden = expiries.length === 0;
}

function showFleet({ fleet }: Overview): void {
  byId('fleet').hidden = fleet === null;
  if (!fleet) return;
  byId('store').textContent = `${fleet.name} · store ${fleet.store}`;
  fillTable(
    'hosts',
    fleet.hosts.map(({ id, address, state, sessions, workers, name }) => [
      id,
      id === fleet.host ? `${address} (this one)` : address,
      stateCell(state),
      String(sessions),
      String(workers),
      name,
    ]),
  );
}

function showRecovery({ recovery }: Overview): void {
  byId('recovery').hidden = recovery === null;
  if (!recovery) return;
  const { mode, recovered, moved, rebuilding, total_ms, longest_ms, journal_bytes, unrecoverable } = recovery;
  const failures = Object.entries(recovery.failed).flatMap(([cause, count]) => (count > 0 ? `${count} ${cause}` : []));
  const times = [total_ms / Math.max(1, recovered + moved), longest_ms].map((ms) => `${Math.round(ms)} ms`);
  byId('journals').textContent =
    `${mode} · ${Math.ceil(journal_bytes / 1024).toLocaleString()} KiB of journals · ${unrecoverable} went on without one`;
  fillTable('rebuilds', [['all', ...[recovered, moved, rebuilding].map(String), ...times, failures.join(', ') || '0']]);
}

function show(overview: Overview): void {
  const { listen, preset, started_at } = overview;
  update(byId('summary'), `${listen} · preset ${preset} · up for `, age(started_at));
  const parts = [
    showHealth,
    showAlerts,
    showLately,
    showPlots,
    showWorkers,
    showFleet,
    showFailures,
    showLosses,
    showRecovery,
  ];
  for (const part of parts) part(overview);
}

/** Why the gateway gave no figures: in a word or two for the top of the page, and in a sentence. */
class NoAnswer extends Error {
  constructor(
    readonly state: string,
    message: string,
  ) {
    super(message);
  }
}

/** The page's own address can hold the token as a password, and fetch refuses an address that does. */
async function get<Result>(path: string): Promise<Result> {
  const signal = AbortSignal.timeout(ANSWER_TIMEOUT_MS);
  const url = new URL(path, location.origin + location.pathname);
  const fail = (): never => {
    if (!signal.aborted) throw new NoAnswer('unreachable', 'The gateway has stopped, or the network to it is down.');
    throw new NoAnswer('not answering', `The gateway has not answered within ${duration(ANSWER_TIMEOUT_MS)}.`);
  };
  const reply = await fetch(url, { signal, headers: { 'x-requested-with': 'status-page' } }).catch(fail);
  const text = await reply.text().catch(fail);
  if (reply.status === 401)
    throw new NoAnswer('token refused', 'The gateway asks for another admin.token. Reload the page to give it.');
  if (reply.headers.get('content-type') === 'application/json') return JSON.parse(text);
  throw new NoAnswer(`error ${reply.status}`, `The admin port answered: ${text.slice(0, 200)}`);
}

function describeSession(found: Found): Element[] {
  const { session, state, cause, exit_reason, acquired_at, changed_at, rebuilds, former_owners } = found;
  const owners = [...former_owners, found];
  const on = (index: number) => [
    ` on ${owners[index]?.worker ?? 'a worker'} (`,
    code(owners[index]?.owner ?? ''),
    ').',
  ];
  const why = cause ? `: ${latest?.causes[cause]}${whyExited(exit_reason)}` : '';
  // Only the first owner and the latest few are on record, and an earlier release recorded none.
  const unlisted = rebuilds - former_owners.length;
  const steps = former_owners.map(({ until, left_by }, index) => [
    `It was rebuilt in a ${left_by} `,
    ago(until),
    ...(index === 0 && unlisted > 0 ? ['.'] : on(index + 1)),
  ]);
  return [
    ['Session ', code(session), ` ${SESSION_STATES[state]}${why}.`, ' Its state last changed ', ago(changed_at), '.'],
    ['It began ', ago(acquired_at), ...(unlisted > 0 && steps.length === 0 ? ['.'] : on(0))],
    ...steps,
    ...(unlisted > 0 ? [[`In all it was rebuilt ${counted(rebuilds, 'time')}, last`, ...on(steps.length)]] : []),
  ].map((parts) => element('p', {}, ...parts));
}

function describeMiss(typed: string): string {
  const none = `No session${latest?.fleet ? ' on this host' : ''} has this ID`;
  const isShortHash = /^[0-9a-f]{1,5}$/i.test(typed.replace(/\s/g, ''));
  return isShortHash
    ? `${none}. To find one by its hash, give at least 6 digits.`
    : `${none}, or a hash that starts so.`;
}

/** Asks again for as long as the session can change. A search for one that is gone reads the whole record of losses. */
async function followSearch(): Promise<void> {
  const asked = search;
  if (!asked) return;
  const found = asked.isOver
    ? asked.found
    : await get<Found | null>(`owner?${new URLSearchParams({ id: asked.typed })}`);
  if (asked !== search) return;
  if (found) update(byId('found'), ...describeSession(found));
  else if (!asked.isOver) {
    const gone = asked.found && `Session ${asked.found.session} is over, and is no longer on record.`;
    update(byId('found'), element('p', {}, gone ?? describeMiss(asked.typed)));
  }
  asked.found = found ?? undefined;
  asked.isOver = !found || found.cause !== null;
}

function showSearchFailure({ message }: Error): void {
  update(byId('found'), element('p', {}, message));
}

byId('search').addEventListener('submit', (event) => {
  event.preventDefault();
  search = { typed: (byId('id') as HTMLInputElement).value, isOver: false };
  followSearch().catch(showSearchFailure);
});

for (;;) {
  try {
    latest = await get<Overview>('status');
    show(latest);
    latestAt = new Date();
    showAlert('stale', 'stale-text');
    await followSearch().catch(showSearchFailure);
  } catch (error) {
    showState(error instanceof NoAnswer ? error.state : 'error', 'failing');
    const since = latestAt ? ` The figures below are from ${latestAt.toLocaleString()}.` : '';
    showAlert('stale', 'stale-text', `${(error as Error).message}${since}`);
  }
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
