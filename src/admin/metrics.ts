import { Counter, Gauge, type Metric, Registry } from 'prom-client';
import { noSessions, STATES } from '../sessions/lifecycle.js';
import { REFUSALS } from '../sessions/refusals.js';
import { WORKER_STATES } from '../sessions/worker.js';
import { TROUBLE_KINDS } from '../system/troubles.js';
import type { WorkerRegistry } from '../workers/worker-registry.js';
import type { History } from './history.js';
import { HOST_STATES, type Status } from './status.js';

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

/** Every label has a bounded set of values: workers go by name, and names are used again. */
export function renderMetrics(measures: Measures): Promise<string> {
  const { status, workerRegistry, history, requests } = measures;
  const registry = new Registry();
  const add = (name: string, help: string, samples: Sample[]) => {
    const options = {
      name: `session_gateway_${name}`,
      help,
      labelNames: Object.keys(samples[0]?.[0] ?? {}),
      registers: [registry],
    };
    const metric = name.endsWith('_total') ? new Counter(options) : new Gauge(options);
    if (samples.length === 0) metric.remove({});
    for (const [labels, value] of samples) metric.inc(labels, value);
  };
  const by = (label: string, counts: Record<string, number>) =>
    Object.entries(counts).map(([key, value]): Sample => [{ [label]: key }, value]);
  const workers = workerRegistry.list();
  const ownerless = noSessions();
  for (const state of STATES)
    ownerless[state] = workers.reduce((left, { load }) => left - load.sessions[state], status.sessions[state]);
  const holders = [
    ...workers.map(({ name, load }) => ({ name, counts: load.sessions })),
    { name: 'gone', counts: ownerless },
  ];

  add(
    'requests_total',
    "Clients' requests, by the class of their status; none if there was no reply",
    requests.statuses.slice(0, 6).map((count, digit) => [{ status: digit === 0 ? 'none' : `${digit}xx` }, count]),
  );
  registry.registerMetric(latency(measures));
  add(
    'refusals_total',
    "The gateway's own refusals",
    Object.keys(REFUSALS).map((kind) => [{ kind }, requests.refusals[kind] ?? 0]),
  );
  add(
    'sessions',
    'Sessions on record',
    holders.flatMap(({ name, counts }) => STATES.map((state): Sample => [{ worker: name, state }, counts[state]])),
  );
  add('sessions_lost_total', 'Sessions lost', by('cause', history.lost));
  add('sessions_expired_total', 'Sessions expired', by('cause', history.expired));
  add('failed_closes_total', "The app's closes that failed all their tries", [[{}, measures.failedCloses]]);
  add('queued_seeds', 'Seeds that wait for room', [[{}, status.queued]]);
  add(
    'requests_in_flight',
    'Requests with a worker',
    workers.map(({ name, load }) => [{ worker: name }, load.inFlight]),
  );
  add(
    'workers',
    'Workers',
    WORKER_STATES.map((state) => [{ state }, workers.filter((worker) => worker.state === state).length]),
  );
  add('worker_restarts_total', 'Workers replaced', by('reason', history.restarts));
  add('dropped_output_bytes_total', "Workers' output that was not logged", [[{}, status.dropped_output_bytes]]);
  add(
    'trouble',
    'Whether the gateway itself has this trouble at present',
    TROUBLE_KINDS.map((kind) => [{ kind }, Number(status.troubles.some((trouble) => trouble.kind === kind))]),
  );
  const { fleet } = status;
  if (fleet) {
    const count = (state: string) => fleet.hosts.filter((host) => host.state === state).length;
    add(
      'fleet_hosts',
      'Hosts, as this one sees them',
      HOST_STATES.map((state) => [{ state }, count(state)]),
    );
    add('fleet_store_ready', 'Whether new sessions can start', [[{}, Number(fleet.store === 'ready')]]);
  }
  return registry.metrics();
}

/** prom-client's histogram takes only single observations, and the fronts have counted theirs already. */
function latency({ requests, latencyBoundsMs }: Measures): Metric {
  const name = 'session_gateway_request_duration_seconds';
  let count = 0;
  const buckets = requests.latencies.map((inBucket, index) => {
    count += inBucket;
    const boundMs = latencyBoundsMs[index];
    return {
      metricName: `${name}_bucket`,
      labels: { le: boundMs === undefined ? '+Inf' : boundMs / 1000 },
      value: count,
    };
  });
  const totals = [
    { metricName: `${name}_sum`, labels: {}, value: requests.latencySumMs / 1000 },
    { metricName: `${name}_count`, labels: {}, value: count },
  ];
  const help = "From a request's head to the end of its reply";
  return { name, get: () => ({ name, help, type: 'histogram', values: [...buckets, ...totals] }) } as unknown as Metric;
}
