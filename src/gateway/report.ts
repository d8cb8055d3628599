// The gateway as its status and metrics show it.
import type { AdminSource } from '../admin/server.js';
import type { Status } from '../admin/status.js';
import { LATENCY_BOUNDS_MS } from '../front/request-metrics.js';
import { noSessions } from '../sessions/lifecycle.js';
import { formatAddress } from '../sessions/worker.js';
import { VERSION } from '../system/version.js';
import type { Gateway } from './gateway.js';

export async function statusOf(gateway: Gateway): Promise<Status> {
  await gateway.fronts?.report();
  const { config, keeper, pool, adminAddress } = gateway;
  const { maxSessions } = config.policy;
  return {
    pid: process.pid,
    version: VERSION,
    listen: formatAddress(gateway.address),
    admin: adminAddress ? formatAddress(adminAddress) : null,
    preset: config.preset,
    started_at: gateway.startedAt,
    ready: gateway.isReady,
    fronts: (gateway.fronts?.pids() ?? []).map((pid) => ({ pid })),
    workers: gateway.workerRegistry.list().map(({ id, name, pid, state, load, address }) => ({
      id,
      name,
      pid: pid ?? null,
      state,
      sessions: load.sessions.open,
      in_flight: load.inFlight,
      address: formatAddress(address),
    })),
    max_sessions: maxSessions === Infinity ? null : maxSessions,
    sessions: keeper?.totals() ?? noSessions(),
    queued: gateway.queued,
    requests: gateway.metrics.counts.statuses.reduce((sum, count) => sum + count),
    recent_losses: gateway.history.losses,
    boot_error: pool.bootError?.message || null,
    troubles: gateway.troubles.list(),
    dropped_output_bytes: gateway.workerRegistry.droppedOutputBytes,
    fleet: gateway.host?.status() ?? null,
  };
}

export function adminSource(gateway: Gateway): AdminSource {
  return {
    settings() {
      const { token, hosts = [], listen } = gateway.config.admin ?? {};
      return { token, hosts: listen && 'host' in listen ? [...hosts, listen.host.toLowerCase()] : hosts };
    },
    measures: async () => ({
      status: await statusOf(gateway),
      workerRegistry: gateway.workerRegistry,
      history: gateway.history,
      failedCloses: gateway.keeper?.failedCloses() ?? 0,
      requests: gateway.metrics.counts,
      latencyBoundsMs: LATENCY_BOUNDS_MS,
    }),
    find: (idOrHash) => gateway.keeper?.find(idOrHash),
  };
}
