import type { HealthSettings } from '../config/pool-settings.js';
import type { Log } from '../system/log.js';
import type { ReportTrouble } from '../system/troubles.js';
import type { PoolContext } from './pool.js';
import { probe } from './probe.js';
import { reportFailure } from './shortage.js';
import type { PoolWorker, WorkerRegistry } from './worker-registry.js';

/** Health is not life: failing probes only keeps new sessions away from a worker. */
export class HealthWatch {
  readonly #registry: WorkerRegistry;
  readonly #settings: () => HealthSettings;
  readonly #log: Log;
  readonly #onTrouble: ReportTrouble;
  readonly #onRefused: (worker: PoolWorker) => void;
  readonly #lastProbeMs = new WeakMap<PoolWorker, number>();
  readonly #probing = new WeakSet<PoolWorker>();

  constructor(
    { registry, log, onTrouble }: PoolContext,
    settings: () => HealthSettings,
    onRefused: (worker: PoolWorker) => void = () => {},
  ) {
    this.#registry = registry;
    this.#settings = settings;
    this.#log = log;
    this.#onTrouble = onTrouble;
    this.#onRefused = onRefused;
  }

  tick(nowMs: number): void {
    for (const worker of this.#registry.all()) {
      if (worker.state === 'starting' || worker.state === 'stopping' || this.#probing.has(worker)) continue;
      if (nowMs - (this.#lastProbeMs.get(worker) ?? worker.stateSinceMs) < this.#settings().probeIntervalMs) continue;
      this.#lastProbeMs.set(worker, nowMs);
      void this.#check(worker);
    }
  }

  async #check(worker: PoolWorker): Promise<void> {
    const { healthPath, probeIntervalMs, probeFailures } = this.#settings();
    this.#probing.add(worker);
    const { problem, refused, shortage } = await probe(worker.address, healthPath, probeIntervalMs);
    this.#probing.delete(worker);
    if (shortage) {
      reportFailure(this.#onTrouble, `probe ${worker.name}`, shortage);
      // Due again at once, so that the trouble is reported for as long as it lasts.
      this.#lastProbeMs.set(worker, 0);
      return;
    }
    worker.failures = problem === undefined ? 0 : worker.failures + 1;
    if (refused) this.#onRefused(worker);
    if (!this.#registry.has(worker)) return;
    if (worker.state === 'unhealthy' && problem === undefined) {
      this.#registry.setState(worker, 'ready');
      this.#log.info({ worker: worker.name }, 'healthy again');
    } else if (worker.state === 'ready' && worker.failures >= probeFailures) {
      this.#registry.setState(worker, 'unhealthy');
      this.#log.warn({ worker: worker.name }, `unhealthy (${problem}): it keeps its sessions, and gets no new ones`);
    }
  }
}
