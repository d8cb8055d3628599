// The gateway as its status and metrics show it.
import type { AdminSource } from '../admin/server.js';
import type { Found, Status, WorkerStatus } from '../admin/status.js';
import { LATENCY_BOUNDS_MS } from '../front/request-metrics.js';
import { findOwner, findTyped, judgeRecord } from '../owners/listing.js';
import { findLoss } from '../owners/loss-log.js';
import { shortHash } from '../sessions/ids.js';
import { noSessions, type State } from '../sessions/lifecycle.js';
import { formatAddress } from '../sessions/worker.js';
import { VERSION } from '../system/version.js';
import type { PoolWorker } from '../workers/pool-worker.js';
import { proportionalBytes } from '../workers/proc/memory.js';
import type { GatewayParts } from './parts.js';

const MEMORY_AGE_MS = 2000;
/** In a large pool, a status spends about this long on the workers whose memory was measured longest ago. */
const MEASURING_MS = 15;
const MEASURED_AT_ONCE = 4;
const SMALL_POOL = 32;

/** In attach mode the counts of sessions can lag, so the owner files are counted first. */
export async function freshStatus(gateway: GatewayParts): Promise<Status> {
  await gateway.attached?.recount();
  return statusOf(gateway);
}

async function statusOf(gateway: GatewayParts): Promise<Status> {
  const { config, pool, adminAddress } = gateway;
  const importerPid = pool.supervisor?.preloader?.pid;
  const [importerBytes] = await Promise.all([
    importerPid && proportionalBytes(() => [importerPid]),
    measureMemory(gateway),
    gateway.fronts?.report(),
  ]);
  const { maxSessions } = config.policy;
  const failedRestart = pool.supervisor?.failedRestart;
  const maxMemoryBytes = config.workers.kind === 'started' ? config.workers.maxMemoryBytes : Infinity;
  const { statuses, withoutSession, refusals, appErrors } = gateway.metrics.counts;
  const requests = statuses.reduce((sum, count) => sum + count);
  return {
    pid: process.pid,
    version: VERSION,
    listen: formatAddress(gateway.address),
    admin: adminAddress ? formatAddress(adminAddress) : null,
    preset: config.preset,
    started_at: gateway.startedAt,
    ready: gateway.isReady,
    fronts: (gateway.fronts?.pids() ?? []).map((pid) => ({ pid })),
    workers: gateway.workerRegistry.list().map((worker) => workerStatus(worker, gateway)),
    per_session: (config.workers.kind === 'started' && config.workers.perSession) || null,
    importer: importerPid ? { pid: importerPid, pss_bytes: importerBytes || null } : null,
    max_sessions: maxSessions === Infinity ? null : maxSessions,
    sessions: (gateway.managed?.registry ?? gateway.attached)?.totals() ?? noSessions(),
    queued: gateway.queued,
    requests,
    requests_without_session: withoutSession,
    share_without_session: withoutSession / Math.max(1, requests),
    warnings: [...gateway.warnings.list(), ...(gateway.managed?.recovery?.counts.tally.warnings ?? [])],
    recent_losses: gateway.history.losses,
    recent_exits: gateway.history.exits,
    crash_loop: gateway.history.crashLoop,
    app_errors: appErrors,
    refusals,
    max_memory_bytes: maxMemoryBytes === Infinity ? null : maxMemoryBytes,
    boot_error: pool.supervisor?.bootError?.message || null,
    failed_restart: failedRestart
      ? { at: new Date(failedRestart.atMs).toISOString(), message: failedRestart.message }
      : null,
    troubles: gateway.troubles.list(),
    dropped_output_bytes: gateway.workerRegistry.droppedOutputBytes,
    fleet: gateway.host?.status() ?? null,
    recovery: recoveryOf(gateway),
  };
}

async function measureMemory({ workerRegistry }: GatewayParts): Promise<void> {
  const oldestFirst = [...workerRegistry.all()].sort((a, b) => a.pss.atMs - b.pss.atMs);
  const untilMs = performance.now() + MEASURING_MS;
  const isSmall = oldestFirst.length <= SMALL_POOL;
  do {
    const workers = oldestFirst.splice(0, MEASURED_AT_ONCE);
    for (const worker of workers) worker.rssBytes(MEMORY_AGE_MS);
    await Promise.all(workers.map((worker) => worker.measurePss(MEMORY_AGE_MS)));
  } while (oldestFirst.length > 0 && (isSmall || performance.now() < untilMs));
}

function workerStatus(worker: PoolWorker, { history }: GatewayParts): WorkerStatus {
  const { id, name, pid, state, load, address, slot, use } = worker;
  return {
    id,
    name,
    pid: pid ?? null,
    state,
    sessions: load.sessions.open,
    copies: load.copies,
    in_flight: load.inFlight,
    address: formatAddress(address),
    slot: slot ?? null,
    restarts: slot === undefined || use ? null : history.restartsOf(slot),
    started_at: new Date(worker.startedAtMs).toISOString(),
    rss_bytes: worker.rssBytes(use ? Infinity : MEMORY_AGE_MS) ?? null,
    pss_bytes: worker.pss.bytes ?? null,
    use: use === 'standby' ? 'unused' : (use ?? null),
    notice: worker.notice ?? null,
  };
}

function recoveryOf({ config, managed }: GatewayParts): Status['recovery'] {
  const { recovery } = config.policy;
  if (!recovery || !managed?.recovery) return null;
  const { rebuilding, journalBytes, unrecoverable, tally } = managed.recovery.counts;
  const { recovered, moved, failed, totalMs, longestMs } = tally;
  const mode = recovery.rebuilds ? 'replay' : 'record';
  return {
    mode,
    rebuilding,
    recovered,
    moved,
    failed,
    total_ms: totalMs,
    longest_ms: longestMs,
    journal_bytes: journalBytes,
    unrecoverable,
    unrecoverable_by_cause: tally.gaps,
  };
}

export function adminSource(gateway: GatewayParts): AdminSource {
  return {
    settings() {
      const { token, hosts = [], listen } = gateway.config.admin ?? {};
      return { token, hosts: listen && 'host' in listen ? [...hosts, listen.host.toLowerCase()] : hosts };
    },
    measures: async () => ({
      status: await statusOf(gateway),
      workerRegistry: gateway.workerRegistry,
      history: gateway.history,
      failedCloses: gateway.managed?.closer.failures ?? 0,
      requests: gateway.metrics.counts,
      latencyBoundsMs: LATENCY_BOUNDS_MS,
    }),
    find: (typed) => findSession(gateway, typed),
  };
}

/** A session on record, or else the last loss of one. */
function findSession({ managed, history, config, workerRegistry }: GatewayParts, typed: string): Found | undefined {
  const { workers, runtimeDir } = config;
  const { names } = history;
  const onRecord = (idOrHash: string) => {
    if (workers.kind !== 'attached') return managed?.find(idOrHash);
    const record = findOwner(workers.socketDir, idOrHash);
    return record && judgeRecord(record, (owner) => workerRegistry.get(owner) !== undefined);
  };
  const record = findTyped(typed, onRecord);
  const loss = record ? undefined : findTyped(typed, (text) => findLoss(runtimeDir, text));
  const found = record ?? loss;
  if (!found) return undefined;
  const { hash, owner, state, cause, acquired_at, changed_at, rebuilds = 0, former_owners = [] } = found;
  return {
    session: shortHash(hash),
    owner,
    worker: loss?.worker ?? names.get(owner) ?? null,
    state,
    cause,
    exit_reason: cause === 'owner_exited' ? (loss?.exit_reason ?? names.exitReasonOf(owner) ?? null) : null,
    acquired_at,
    changed_at,
    rebuilds,
    former_owners: former_owners.map((former) => ({ ...former, worker: names.get(former.owner) ?? null })),
  };
}

/** Answers an operator who asks on another host. The topics are `status`, `owners XX` and `owner HASH`. */
export async function reportToPeer(gateway: GatewayParts, topic: string): Promise<unknown> {
  const [kind = '', digits = ''] = topic.split(' ');
  if (kind === 'status') return statusOf(gateway);
  const records = (await gateway.managed?.list(kind, digits)) ?? [];
  return records.map((record) => ({ ...record, worker: gateway.workerRegistry.get(record.owner)?.name ?? null }));
}

/** How many sessions in the whole fleet have requests that still go to their owner. */
export async function countRoutedSessions({ attached, host, workerRegistry, queued }: GatewayParts): Promise<number> {
  const routed = ({ open, unseeded, ended }: Record<State, number>) => open + unseeded + ended;
  await attached?.recount();
  const reports = ((await host?.survey('status', () => {})) ?? []).map(({ report }) => report as Status);
  const fleet = host?.status();
  let count = queued;
  for (const { id, sessions } of fleet?.hosts.filter(({ id }) => id !== fleet.host) ?? []) {
    const report = reports.find((each) => each.fleet?.host === id);
    count += Math.max(sessions, report ? routed(report.sessions) : 0);
  }
  // Counted by worker, since the sessions of a worker that is gone may not have been marked lost yet.
  for (const { load } of workerRegistry.all()) count += routed(load.sessions) + load.reserved;
  return count;
}
