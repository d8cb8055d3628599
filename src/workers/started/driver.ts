// Started workers come from `workers.command`. scaler.ts keeps their number right, and worker.ts looks after each one.
import type { StartedSettings } from '../../config/pool-settings.js';
import { canAdoptStarted } from '../adoption.js';
import { Answerer } from '../answerer.js';
import type { DriverContext } from '../context.js';
import type { Driver } from '../driver.js';
import { legacyRecordAtMs } from '../records.js';
import { Launch } from './launch.js';
import { relayAll } from './output.js';
import { startedRecords, stopOrphans } from './processes.js';
import { Scaler } from './scaler.js';
import { StartedWorker } from './worker.js';

export class StartedDriver implements Driver<StartedSettings> {
  readonly tickMs = 100;
  readonly scaler: Scaler;
  #hasAdopted = false;

  constructor(private readonly context: DriverContext<StartedSettings>) {
    this.scaler = new Scaler(context);
    context.registry.onChange((event, worker) => event === 'changed' && (worker as StartedWorker).saveRecord());
  }

  adopt(): void {
    const { runtimeDir, log, registry, records, settings } = this.context;
    const recorded = startedRecords(runtimeDir);
    const living = recorded.filter(canAdoptStarted);
    const others = recorded.filter((record) => !living.includes(record));
    for (const { id, name, state } of others)
      if (state !== 'stopping') log.warn({ worker: name, worker_id: id }, 'exited or was cut off while no gateway ran');
    void stopOrphans(runtimeDir, others, settings().stopTimeoutMs);
    for (const record of living) {
      const worker = new StartedWorker(record, new Launch(record, this.context), this.context, this.scaler);
      registry.add(worker);
      log.info({ worker: worker.name, worker_id: worker.id, worker_pid: worker.pid }, 'adopted');
      if (record.answerer) worker.setAnswerer(new Answerer(record.answerer));
      records.assumeWritten(worker.record());
      if (worker.state === 'starting') void this.scaler.boot(worker);
      else worker.legacyRecordAtMs = legacyRecordAtMs(runtimeDir, record);
    }
    // A pool that an operator scaled up keeps its size. Nobody asked for those workers to be drained.
    this.scaler.size = Math.max(this.scaler.size, this.scaler.active.length);
    this.#hasAdopted = registry.ready;
  }

  /** The gateway waits for the whole pool, unless adopted workers have sessions to serve already. */
  async start(): Promise<void> {
    if (!this.#hasAdopted || !this.context.registry.ready) await this.scaler.awaitFirstWorkers();
  }

  beforeTick(): void {
    for (const { launch } of this.scaler.workers) launch.poll();
    relayAll(this.scaler.workers.flatMap(({ launch }) => launch.output ?? []));
  }

  tick(nowMs: number): void {
    this.scaler.tick(nowMs);
  }

  onReload(previous: StartedSettings): void {
    const { count, elastic } = this.context.settings();
    if (count !== previous.count || (previous.elastic && !elastic)) this.scaler.size = count;
    this.scaler.forgetFailures();
  }
}
