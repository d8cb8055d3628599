// Started workers come from `workers.command`. scaler.ts keeps their number right, and worker.ts looks after each one.
import type { StartedSettings } from '../../config/pool-settings.js';
import { canAdoptStarted } from '../adoption.js';
import { Answerer } from '../answerer.js';
import type { DriverContext } from '../context.js';
import type { Driver } from '../driver.js';
import { legacyRecordAtMs, removeUnrecordedFiles } from '../records.js';
import { Launch } from './launch.js';
import { relayAll } from './output.js';
import { startedRecords, stopOrphans } from './processes.js';
import { Scaler } from './scaler.js';
import type { Supervisor } from './supervisor.js';
import { StartedWorker } from './worker.js';

export class StartedDriver implements Driver<StartedSettings> {
  readonly tickMs = 100;
  #hasAdopted = false;

  constructor(
    protected readonly context: DriverContext<StartedSettings>,
    readonly supervisor: Supervisor = new Scaler(context),
  ) {
    context.registry.onChange((event, worker) => event === 'changed' && (worker as StartedWorker).saveRecord());
  }

  adopt(): void {
    const { runtimeDir, log, registry, records, settings } = this.context;
    const recorded = startedRecords(runtimeDir);
    const living = recorded.filter(canAdoptStarted);
    const others = recorded.filter((record) => !living.includes(record));
    for (const { id, name, state } of others)
      if (state !== 'stopping') log.warn({ worker: name, worker_id: id }, 'exited or was cut off while no gateway ran');
    removeUnrecordedFiles(runtimeDir, recorded);
    void stopOrphans(runtimeDir, others, settings().stopTimeoutMs);
    for (const record of living) {
      const worker = new StartedWorker(record, new Launch(record, this.context), this.context, this.supervisor);
      registry.add(worker);
      log.info({ worker: worker.name, worker_id: worker.id, worker_pid: worker.pid }, 'adopted');
      if (record.answerer) worker.setAnswerer(new Answerer(record.answerer));
      records.assumeWritten(worker.record());
      if (worker.state === 'starting') void this.supervisor.boot(worker);
      else worker.legacyRecordAtMs = legacyRecordAtMs(runtimeDir, record);
    }
    this.supervisor.onAdopted();
    this.#hasAdopted = registry.ready;
  }

  /** The gateway waits for the whole pool, unless adopted workers have sessions to serve already. */
  async start(): Promise<void> {
    if (!this.#hasAdopted || !this.context.registry.ready) await this.supervisor.awaitFirstWorkers();
  }

  beforeTick(): StartedWorker[] {
    const workers = this.dueForChecks();
    for (const { launch } of workers) launch.poll();
    const outputs = workers.flatMap(({ launch }) => (launch.exit === undefined && launch.output) || []);
    relayAll([...outputs, ...(this.supervisor.preloader?.outputs ?? [])]);
    return workers.filter((worker) => this.context.registry.has(worker));
  }

  tick(nowMs: number): void {
    this.supervisor.tick(nowMs);
  }

  onReload(previous: StartedSettings): void {
    this.supervisor.onReload(previous);
  }

  protected dueForChecks(): StartedWorker[] {
    return this.supervisor.workers;
  }
}
