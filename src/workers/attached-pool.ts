import fs from 'node:fs';
import { join } from 'node:path';
import { type FSWatcher, watch } from 'chokidar';
import type { AttachedSettings, PoolSettings } from '../config/pool-settings.js';
import { isWorkerId } from '../sessions/ids.js';
import { nowMs } from '../system/clock.js';
import { messageOf } from '../system/log.js';
import { until } from '../system/wait.js';
import { HealthWatch } from './health.js';
import type { Pool, PoolContext } from './pool.js';
import { probe } from './probe.js';
import { isShortage, reportFailure } from './shortage.js';
import { PoolWorker } from './worker-registry.js';

const SCAN_MS = 250;

/** Workers that appear as `<worker ID>.sock`. Watching only makes that quicker: events can be dropped. */
export class AttachedPool implements Pool {
  readonly #context: PoolContext;
  readonly #health: HealthWatch;
  readonly #probing = new Set<string>();
  /** Sockets that a killed worker left behind. */
  readonly #dead = new Set<string>();
  #settings: AttachedSettings;
  #timer: NodeJS.Timeout | undefined;
  #watcher: FSWatcher | undefined;
  #contradiction: Error | undefined;
  #stopped = false;

  constructor(settings: AttachedSettings, context: PoolContext) {
    this.#settings = settings;
    this.#context = context;
    this.#health = new HealthWatch(
      context,
      () => this.#settings,
      (worker) => this.#gone(worker),
    );
    context.registry.examine = async (worker) => {
      if ((await probe(worker.address, this.#settings.healthPath, 500)).refused) this.#gone(worker);
    };
  }

  adopt(): void {}

  async start(): Promise<void> {
    const { registry, log } = this.#context;
    const { socketDir, startTimeoutMs } = this.#settings;
    this.#timer = setInterval(() => this.#scan(), SCAN_MS);
    const ignored = (path: string) => path.startsWith(`${socketDir}/`) && !path.endsWith('.sock');
    this.#watcher = watch(socketDir, { depth: 0, ignoreInitial: true, ignored });
    this.#watcher
      .on('all', () => this.#scan())
      .on('error', (error) => log.debug({}, `cannot watch: ${messageOf(error)}`));
    this.#scan();
    const over = () => this.#stopped || this.#contradiction !== undefined || registry.ready;
    if (!(await until(over, 1000))) log.warn({}, `waiting for a worker's socket in ${socketDir}`);
    if (!(await until(over, startTimeoutMs))) {
      throw new Error(
        `no worker answered on a socket named <worker ID>.sock in ${socketDir} within workers.start_timeout`,
      );
    }
    await until(() => this.#probing.size === 0, 1000);
    if (this.#contradiction) throw this.#contradiction;
  }

  configure(settings: PoolSettings): void {
    if (settings.kind === 'attached') this.#settings = settings;
  }

  /** For an owner that a file names and no scan has met yet. */
  discover(id: string): PoolWorker | undefined {
    const known = this.#context.registry.get(id);
    if (known || !isWorkerId(id) || this.#dead.has(id) || !fs.existsSync(this.#socketOf(id))) return known;
    return this.#enrol(id);
  }

  drain(worker: PoolWorker): void {
    this.#context.registry.setState(worker, 'draining');
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    clearInterval(this.#timer);
    await this.#watcher?.close();
  }

  #scan(): void {
    const { registry } = this.#context;
    const { socketDir } = this.#settings;
    let ids: string[];
    try {
      const names = fs.existsSync(socketDir) ? fs.readdirSync(socketDir) : [];
      ids = names
        .filter((name) => name.endsWith('.sock'))
        .map((name) => name.slice(0, -5))
        .filter(isWorkerId);
    } catch (error) {
      if (isShortage(error)) reportFailure(this.#context.onTrouble, `list ${socketDir}`, error);
      return;
    }
    for (const worker of registry.all()) if (!ids.includes(worker.id)) this.#gone(worker);
    for (const id of this.#dead) if (!ids.includes(id)) this.#dead.delete(id);
    for (const id of ids) if (!registry.get(id) && !this.#probing.has(id)) void this.#look(id);
    this.#health.tick(nowMs());
  }

  async #look(id: string): Promise<void> {
    const { registry, log, onFirstReply } = this.#context;
    this.#probing.add(id);
    const { problem, setCookie } = await probe(
      { path: this.#socketOf(id) },
      this.#settings.healthPath,
      this.#settings.probeIntervalMs,
    );
    this.#probing.delete(id);
    if (problem !== undefined || this.#stopped || registry.get(id)) return;
    try {
      onFirstReply(setCookie);
      this.#dead.delete(id);
      this.#enrol(id);
    } catch (error) {
      if (!this.#contradiction) log.error({ worker_id: id }, messageOf(error));
      this.#contradiction = new Error(`the worker ${id} ${messageOf(error)}`);
    }
  }

  #enrol(id: string): PoolWorker {
    const worker = new PoolWorker(id, `worker-${id.slice(0, 8)}`, { path: this.#socketOf(id) });
    worker.state = 'ready';
    this.#context.log.info({ worker: worker.name, worker_id: id }, 'attached');
    this.#context.registry.add(worker);
    return worker;
  }

  #gone(worker: PoolWorker): void {
    const { registry, log } = this.#context;
    if (!registry.has(worker)) return;
    this.#dead.add(worker.id);
    log.warn({ worker: worker.name, worker_id: worker.id }, 'is gone, and its sessions are lost');
    registry.remove(worker);
  }

  #socketOf(id: string): string {
    return join(this.#settings.socketDir, `${id}.sock`);
  }
}
