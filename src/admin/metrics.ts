// The Prometheus metrics. The gateway keeps its own counts, so a registry is filled from them anew for each scrape.
import { Counter, Gauge, type Metric, Registry } from 'prom-client';
import { STATES } from '../sessions/lifecycle.js';
import { REFUSALS } from '../sessions/refusals.js';
import { WORKER_STATES } from '../sessions/worker.js';
import { TROUBLE_KINDS } from '../system/troubles.js';
import type { WorkerRegistry } from '../workers/worker-registry.js';
import type { History } from './history.js';
import { HOST_STATES, type Status } from './status.js';

/** Everything that the admin port reports, at one moment. */
export interface Measures {
  readonly status: Status;
  readonly workerRegistry: WorkerRegistry;
  readonly history: History;
  readonly failedCloses: number;
  /** Clients' requests, summed over the fronts. */
  readonly requests: {
    readonly statuses: number[];
    readonly latencies: number[];
    readonly latencySumMs: number;
    readonly refusals: Partial<Record<string, number>>;
  };
  readonly latencyBoundsMs: number[];
}

type Sample = [labels: Record<string, string>, value: number];

export const METRICS_TYPE = Registry.PROMETHEUS_CONTENT_TYPE;

/** Every label has a bounded set of values: workers go by name, and names are used again (see `labelOf`). */
export function renderMetrics(measures: Measures): Promise<string> {
  const { status, workerRegistry, history, requests } = measures;
  const registry = new Registry();
  const add = (name: string, help: string, samples: Sample[]) => {
    const labelNames = Object.keys(samples[0]?.[0] ?? {});
    const options = { name: `session_gateway_${name}`, help, labelNames, registers: [registry] };
    const metric = name.endsWith('_total') ? new Counter(options) : new Gauge(options);
    if (samples.length === 0) metric.remove({});
    for (const [labels, value] of samples) metric.inc(labels, value);
  };
  const workers = workerRegistry.list();
  const { fleet, recovery } = status;

  add(
    'requests_total',
    "Clients' requests, by the class of their status; none if there was no reply",
    requests.statuses.slice(0, 6).map((count, digit) => [{ status: digit === 0 ? 'none' : `${digit}xx` }, count]),
  );
  add('requests_without_session_total', 'Requests that named no session', [[{}, status.requests_without_session]]);
  add('warnings', 'Signs that the rules miss some sessions', [[{}, status.warnings.length]]);
  registry.registerMetric(latencyHistogram(measures));
  const refusals = byLabel('kind', Object.keys(REFUSALS), (kind) => requests.refusals[kind] ?? 0);
  add('refusals_total', "The gateway's own refusals", refusals);
  add('sessions', 'Sessions on record', sessionsByWorker(measures));
  add('sessions_lost_total', 'Sessions lost', fromCounts('cause', history.lost));
  add('sessions_expired_total', 'Sessions expired', fromCounts('cause', history.expired));
  add('failed_closes_total', "The app's closes that failed all their tries", [[{}, measures.failedCloses]]);
  add('queued_seeds', 'Seeds that wait for room', [[{}, status.queued]]);
  const inFlight = workers.map((worker): Sample => [{ worker: labelOf(worker) }, worker.load.inFlight]);
  add('requests_in_flight', 'Requests with a worker', inFlight);
  const memory = (field: 'rss_bytes' | 'pss_bytes') =>
    status.workers.flatMap((worker): Sample[] => (worker[field] ? [[{ worker: labelOf(worker) }, worker[field]]] : []));
  add('worker_rss_bytes', "A worker's resident memory, with its children", memory('rss_bytes'));
  add('worker_pss_bytes', 'The same, with each shared page counted once', memory('pss_bytes'));
  add('workers', 'Workers', countByState(WORKER_STATES, workers));
  add('worker_restarts_total', 'Workers replaced', fromCounts('reason', history.restarts));
  add('dropped_output_bytes_total', "Workers' output that was not logged", [[{}, status.dropped_output_bytes]]);
  const troubles = byLabel('kind', TROUBLE_KINDS, (kind) => Number(status.troubles.some((each) => each.kind === kind)));
  add('trouble', 'Whether the gateway itself has this trouble at present', troubles);
  if (recovery) {
    add(
      'rebuilds_total',
      'Sessions rebuilt',
      fromCounts('reason', { recovered: recovery.recovered, moved: recovery.moved }),
    );
    add('rebuild_seconds_total', 'The time that those took', [[{}, recovery.total_ms / 1000]]);
    add('rebuild_failures_total', 'Rebuilds and moves that failed', fromCounts('cause', recovery.failed));
    add('rebuilds_in_progress', 'Sessions that are being rebuilt, or wait to be', [[{}, recovery.rebuilding]]);
    add('journal_bytes', 'The size of all journals', [[{}, recovery.journal_bytes]]);
    add('unrecoverable_sessions_total', 'Sessions that went on without their journals', [[{}, recovery.unrecoverable]]);
    add('journals_given_up_total', 'The same, by cause', fromCounts('cause', recovery.unrecoverable_by_cause));
  }
  if (fleet) {
    add('fleet_hosts', 'Hosts, as this one sees them', countByState(HOST_STATES, fleet.hosts));
    add('fleet_store_ready', 'Whether new sessions can start', [[{}, Number(fleet.store === 'ready')]]);
  }
  return registry.metrics();
}

/** Workers that hold one session each are added up under one label. */
function labelOf({ name, use }: { name: string; use?: string | null }): string {
  return use ? (use === 'shared' ? 'shared' : 'per-session') : name;
}

function byLabel(label: string, values: readonly string[], count: (value: string) => number): Sample[] {
  return values.map((value) => [{ [label]: value }, count(value)]);
}

function fromCounts(label: string, counts: Record<string, number>): Sample[] {
  return byLabel(label, Object.keys(counts), (value) => counts[value] ?? 0);
}

function countByState(states: readonly string[], items: readonly { state: string }[]): Sample[] {
  return byLabel('state', states, (state) => items.filter((item) => item.state === state).length);
}

/** Sessions whose owner has left the pool are counted under the worker "gone". */
function sessionsByWorker({ status, workerRegistry }: Measures): Sample[] {
  const workers = workerRegistry.list();
  const gone = STATES.map((state): Sample => {
    const owned = workers.reduce((sum, { load }) => sum + load.sessions[state], 0);
    return [{ worker: 'gone', state }, status.sessions[state] - owned];
  });
  return workers
    .flatMap((each) => STATES.map((state): Sample => [{ worker: labelOf(each), state }, each.load.sessions[state]]))
    .concat(gone);
}

/** prom-client's histogram takes only single observations, and the fronts have counted theirs already. */
function latencyHistogram({ requests, latencyBoundsMs }: Measures): Metric {
  const name = 'session_gateway_request_duration_seconds';
  let count = 0;
  const buckets = requests.latencies.map((inBucket, index) => {
    count += inBucket;
    const boundMs = latencyBoundsMs[index];
    const le = boundMs === undefined ? '+Inf' : boundMs / 1000;
    return { metricName: `${name}_bucket`, labels: { le }, value: count };
  });
  const totals = [
    { metricName: `${name}_sum`, labels: {}, value: requests.latencySumMs / 1000 },
    { metricName: `${name}_count`, labels: {}, value: count },
  ];
  const help = "From a request's head to the end of its reply";
  return { name, get: () => ({ name, help, type: 'histogram', values: [...buckets, ...totals] }) } as unknown as Metric;
}
