// The status page's program, which runs in the browser. It asks for the gateway's status every second.
import type { FailureKind } from '../../sessions/refusals.js';
import type { Found, Overview, Sample } from '../status.js';
import { byId, type Cell, element, fillTable, plot } from './draw.js';
import { counted, duration, mebibytes, REFUSAL_KINDS, SESSION_STATES } from './words.js';

const LATELY_MS = 15 * 60_000;
/** The figures above the plots are those of this many samples. */
const RECENT_SAMPLES = 5;
let latest: Overview | undefined;

/** By the gateway's clock, which a phone's need not agree with. */
function elapsedMs(since: string): number {
  return (latest?.samples.at(-1)?.at ?? Date.now()) - Date.parse(since);
}

const age = (since: string) => duration(Math.max(1000, elapsedMs(since)));
const ago = (at: string) => element('time', { datetime: at, title: new Date(at).toLocaleString() }, `${age(at)} ago`);
const stateCell = (state: string) => element('span', { class: 'state', 'data-state': state }, state);

function showState(state: string): void {
  byId('state').textContent = state;
  byId('state').dataset.state = state;
}

function showAlert(section: string, id: string, text: string): void {
  byId(section).hidden = text === '';
  byId(id).textContent = text;
}

function showAlerts({ troubles, warnings, boot_error, recent_exits, recent_losses, expiry_causes }: Overview): void {
  const lines = troubles.map(({ kind, cause, since }) => `${kind}, for ${age(since)}: ${cause}`);
  showAlert('trouble', 'troubles', lines.join('\n'));
  showAlert('warning', 'warnings', warnings.join('\n\n'));
  showAlert('boot', 'boot-error', boot_error ?? '');
  const exits = recent_exits.filter(({ at }) => elapsedMs(at) < LATELY_MS);
  const lost = recent_losses
    .filter(({ at, cause }) => elapsedMs(at) < LATELY_MS && !expiry_causes.includes(cause))
    .reduce((sum, { count }) => sum + count, 0);
  const news = [
    exits[0] && `${counted(exits.length, 'worker')} exited, the latest ${age(exits[0].at)} ago.`,
    lost > 0 && `${counted(lost, 'session')} ${lost === 1 ? 'was' : 'were'} lost.`,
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

function showWorkers({ workers, max_sessions, max_memory_bytes }: Overview): void {
  const gauge = (value: number, max: number | null, text: (amount: number) => string): Cell =>
    max === null
      ? text(value)
      : element('span', {}, `${text(value)} of ${text(max)}`, element('meter', { value, max }));
  fillTable(
    'workers',
    workers.map(({ id, name, state, sessions, in_flight, rss_bytes, started_at, restarts, pid }) => [
      element('span', { title: id }, name),
      stateCell(state),
      gauge(sessions, max_sessions, String),
      String(in_flight),
      rss_bytes === null ? '–' : gauge(rss_bytes, max_memory_bytes, mebibytes),
      age(started_at),
      String(restarts ?? '–'),
      String(pid ?? '–'),
    ]),
  );
}

function showFailures({ refusals, app_errors, recent_exits, recent_losses, causes }: Overview): void {
  const errors = Object.entries(refusals).map(([kind, count]): [number, Cell] => [
    count,
    element('span', {}, `${REFUSAL_KINDS[kind as FailureKind]} `, element('code', {}, kind)),
  ]);
  if (app_errors > 0) errors.push([app_errors, 'The app itself answered with a status of 5xx']);
  fillTable(
    'errors',
    errors.sort(([a], [b]) => b - a).map(([count, what]) => [count.toLocaleString(), what]),
  );
  fillTable(
    'exits',
    recent_exits
      .slice(0, 5)
      .map(({ at, worker, how, sessions }) => [ago(at), `${worker} ${how}, with ${counted(sessions, 'open session')}`]),
  );
  fillTable(
    'losses',
    recent_losses
      .slice(0, 10)
      .map(({ at, count, worker, cause, session }) => [
        ago(at),
        count.toLocaleString(),
        worker,
        element('code', {}, session),
        element('span', {}, `${causes[cause]} `, element('code', {}, cause)),
      ]),
  );
}

function showFleet({ fleet }: Overview): void {
  byId('fleet').hidden = fleet === null;
  if (!fleet) return;
  byId('store').textContent = `${fleet.name} · store ${fleet.store}`;
  fillTable(
    'hosts',
    fleet.hosts.map(({ id, address, state, sessions, workers, name }) => [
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
  fillTable('rebuilds', [[...[recovered, moved, rebuilding].map(String), ...times, failures.join(', ') || '0']]);
}

function show(overview: Overview): void {
  showState(overview.ready ? 'ready' : 'not ready');
  byId('summary').textContent = `${overview.listen} · preset ${overview.preset} · up for ${age(overview.started_at)}`;
  for (const part of [showAlerts, showPlots, showWorkers, showFleet, showFailures, showRecovery]) part(overview);
}

/** The page's own address can hold the token as a password, and fetch refuses an address that does. */
async function get<Result>(path: string): Promise<Result> {
  const reply = await fetch(new URL(path, location.origin + location.pathname), {
    signal: AbortSignal.timeout(10_000),
  });
  return reply.json();
}

async function search(id: string): Promise<string> {
  const found = await get<Found | null>(`owner?${new URLSearchParams({ id })}`);
  if (!found) return 'No session has this ID, or a hash that starts so.';
  const cause = found.cause ? `: ${latest?.causes[found.cause]}` : '';
  return (
    `Session ${found.session} ${SESSION_STATES[found.state]}${cause}. It began ${age(found.acquired_at)} ago on ` +
    `${found.worker ?? 'a worker'} (${found.owner}), and last changed ${age(found.changed_at)} ago.`
  );
}

byId('search').addEventListener('submit', async (event) => {
  event.preventDefault();
  byId('found').textContent = await search((byId('id') as HTMLInputElement).value).catch(
    () => 'The gateway did not answer.',
  );
});

for (;;) {
  try {
    latest = await get<Overview>('status');
    show(latest);
  } catch {
    showState('unreachable');
  }
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
