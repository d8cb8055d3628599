// Attached workers write the owner files themselves, and announce themselves by listening on `<worker ID>.sock` in one
// directory. The directory is scanned at every tick. Watching it only makes that quicker, since events can be dropped.
import fs from 'node:fs';
import { join } from 'node:path';
import { type FSWatcher, watch } from 'chokidar';
import type { AttachedSettings } from '../../config/pool-settings.js';
import { isWorkerId } from '../../sessions/ids.js';
import { messageOf } from '../../system/log.js';
import { until } from '../../system/wait.js';
import type { DriverContext } from '../context.js';
import type { Driver } from '../driver.js';
import { PoolWorker } from '../pool-worker.js';
import { findConflict, probe } from '../probe.js';
import { isShortage, reportFailure } from '../shortage.js';

export class AttachedDriver implements Driver<AttachedSettings> {
  readonly tickMs = 250;
  readonly #probing = new Set<string>();
  /** The IDs of killed workers whose socket files are still there. */
  readonly #dead = new Set<string>();
  #watcher: FSWatcher | undefined;
  /** Set once a worker's first reply has contradicted the configuration. */
  #conflict: Error | undefined;

  constructor(private readonly context: DriverContext<AttachedSettings>) {}

  async start(): Promise<void> {
    const { registry, log, settings, isStopped } = this.context;
    const { socketDir, startTimeoutMs } = settings();
    const ignored = (path: string) => path.startsWith(`${socketDir}/`) && !path.endsWith('.sock');
    this.#watcher = watch(socketDir, { depth: 0, ignoreInitial: true, ignored })
      .on('all', () => this.tick())
      .on('error', (error) => log.debug({}, `cannot watch: ${messageOf(error)}`));
    const isOver = () => isStopped() || this.#conflict !== undefined || registry.ready;
    if (!(await until(isOver, 1000))) log.warn({}, `waiting for a worker's socket in ${socketDir}`);
    if (!(await until(isOver, startTimeoutMs))) {
      throw new Error(
        `no worker answered on a socket named <worker ID>.sock in ${socketDir} within workers.start_timeout`,
      );
    }
    await until(() => this.#probing.size === 0, 1000);
    if (this.#conflict) throw this.#conflict;
  }

  tick(): void {
    const { registry, onTrouble, settings } = this.context;
    const { socketDir } = settings();
    let ids: string[];
    try {
      const names = fs.existsSync(socketDir) ? fs.readdirSync(socketDir) : [];
      ids = names.flatMap((name) => (name.endsWith('.sock') ? name.slice(0, -'.sock'.length) : [])).filter(isWorkerId);
    } catch (error) {
      if (isShortage(error)) reportFailure(onTrouble, `list ${socketDir}`, error);
      return;
    }
    for (const worker of registry.all()) if (!ids.includes(worker.id)) this.#remove(worker);
    for (const id of this.#dead) if (!ids.includes(id)) this.#dead.delete(id);
    for (const id of ids) if (!registry.get(id) && !this.#probing.has(id)) void this.#addIfReady(id);
  }

  async stop(): Promise<void> {
    await this.#watcher?.close();
  }

  discover(id: string): PoolWorker | undefined {
    const known = this.context.registry.get(id);
    if (known || !isWorkerId(id) || this.#dead.has(id) || !fs.existsSync(this.#addressOf(id).path)) return known;
    return this.#add(id);
  }

  #remove(worker: PoolWorker): void {
    const { registry, log } = this.context;
    if (!registry.has(worker)) return;
    this.#dead.add(worker.id);
    log.warn({ worker: worker.name, worker_id: worker.id }, 'is gone, and its sessions are lost');
    registry.remove(worker);
  }

  async #addIfReady(id: string): Promise<void> {
    const { registry, log, settings, isStopped } = this.context;
    this.#probing.add(id);
    const reply = await probe(this.#addressOf(id), settings(), settings().probeIntervalMs);
    this.#probing.delete(id);
    if (reply.problem !== undefined || isStopped() || registry.get(id)) return;
    const conflict = findConflict(reply, this.context);
    if (conflict === undefined) this.#add(id);
    else {
      if (!this.#conflict) log.error({ worker_id: id }, conflict);
      this.#conflict = new Error(`the worker ${id} ${conflict}`);
    }
  }

  #add(id: string): PoolWorker {
    const worker = new PoolWorker(id, `worker-${id.slice(0, 8)}`, this.#addressOf(id), 'ready');
    worker.onRefused = () => this.#remove(worker);
    this.#dead.delete(id);
    this.context.log.info({ worker: worker.name, worker_id: id }, 'attached');
    this.context.registry.add(worker);
    return worker;
  }

  #addressOf(id: string): { path: string } {
    return { path: join(this.context.settings().socketDir, `${id}.sock`) };
  }
}
