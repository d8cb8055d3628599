// Starts workers, waits until they are ready, and keeps track of the boots that fail. How many there should be is up to a
// subclass: scaler.ts for a pool of shared workers, and ../per-session/supervisor.ts for a worker for each session.

import { randomBytes } from 'node:crypto';
import type { StartedSettings } from '../../config/pool-settings.js';
import { randomId } from '../../sessions/ids.js';
import type { Address, Use } from '../../sessions/worker.js';
import { nowMs } from '../../system/clock.js';
import { workerSocket } from '../../system/paths.js';
import { mebibytes } from '../../system/text.js';
import { until } from '../../system/wait.js';
import type { DriverContext } from '../context.js';
import { ownDirsRemoved } from '../own-dirs.js';
import type { PoolWorker } from '../pool-worker.js';
import type { WorkerRecord } from '../records.js';
import { reportFailure } from '../shortage.js';
import { Backoff } from './backoff.js';
import { awaitBoot } from './boot.js';
import { BootCancelled, BootFailure, FinalBootFailure } from './boot-errors.js';
import { hashSeedOf } from './command.js';
import { findFreePort, WORKER_HOST } from './free-port.js';
import type { Importer } from './importer.js';
import { Launch } from './launch.js';
import { Preloader } from './preloader.js';
import { leftoversKilled } from './processes.js';
import { StartedWorker, type WorkerOwner } from './worker.js';

const BOOT_TRIES_AT_START = 3;
const START_PROGRESS_MS = 3000;

/** What is settled about a worker before it is launched. */
export interface Plan {
  /** By default the first free one. */
  readonly slot?: number;
  readonly use?: Use;
  /** The seed of the session that it is to replay. Any other worker that needs a seed gets a new one. */
  readonly randomSeed?: string;
  /** Under `preload`, an import to fork from in place of the present one. */
  readonly importer?: Importer;
}

export abstract class Supervisor implements WorkerOwner {
  /** Why the last boot failed, with the worker's output. It is cleared when a worker becomes ready. */
  bootError: Error | undefined;
  /** Why the last `restart` stopped, and when by the wall clock. It is cleared when one succeeds. */
  failedRestart: { readonly message: string; readonly atMs: number } | undefined;
  readonly preloader: Preloader | undefined;
  protected readonly backoff = new Backoff();
  /** Replacements that still boot. They count toward the size only once they are ready. */
  protected readonly replacements = new Set<StartedWorker>();
  /** Whether a boot failed in a way that trying again would not mend, while no other worker was ready. */
  #cannotBoot = false;

  constructor(protected readonly context: DriverContext<StartedSettings>) {
    this.preloader = context.settings().preload ? new Preloader(context) : undefined;
  }

  /** How many workers the gateway waits for at its start. */
  abstract readonly size: number;
  abstract tick(nowMs: number): void;
  abstract boot(running: StartedWorker): Promise<void>;
  abstract onExit(worker: StartedWorker, crashedAfterMs: number | undefined): void;
  /** The workers of an earlier gateway are in the registry. */
  abstract onAdopted(): void;
  protected abstract nextNumber(): number;

  /** A registry holds workers of one kind only. */
  get workers(): StartedWorker[] {
    return [...this.context.registry.all()] as StartedWorker[];
  }

  /** The workers that count toward the size. */
  get active(): StartedWorker[] {
    return this.workers.filter((worker) => worker.active && !this.replacements.has(worker));
  }

  get readyCount(): number {
    return this.active.filter(({ state }) => state !== 'starting').length;
  }

  /** The longest that it can take to get workers ready, or to find that they cannot boot. */
  get bootLimitMs(): number {
    return BOOT_TRIES_AT_START * (this.context.settings().startTimeoutMs + 10_000);
  }

  onReload(_previous: StartedSettings): void {
    this.forgetFailures();
  }

  forgetFailures(): void {
    this.backoff.reset();
    this.bootError = undefined;
  }

  /** Waits until the whole pool is ready, or boots keep failing. Throws if the gateway cannot serve by then. */
  async awaitFirstWorkers(): Promise<void> {
    const { registry, isStopped, log } = this.context;
    const failedRounds = () => Math.max(this.backoff.bootFailures, this.backoff.shortages);
    const isOver = () =>
      isStopped() || this.readyCount >= this.size || this.#cannotBoot || failedRounds() >= BOOT_TRIES_AT_START;
    const sinceMs = nowMs();
    const tell = () =>
      log.info(
        {},
        `starting: ${this.readyCount} of ${this.size} workers are ready after ${Math.round((nowMs() - sinceMs) / 1000)} s`,
      );
    const timer = setInterval(tell, START_PROGRESS_MS);
    if (!(await until(isOver, this.bootLimitMs).finally(() => clearInterval(timer))) && !registry.ready)
      throw this.bootError ?? new Error('no worker stayed up for long enough to serve');
    if (this.bootError && (this.#cannotBoot || !registry.ready)) throw this.bootError;
  }

  /**
   * Drains the old worker once a new one is ready. If the new one cannot boot, this throws and the old one stays. With
   * `isNewCode`, a preloaded app is imported anew first.
   */
  async replace(old: Partial<PoolWorker>, deadlineAfterMs: number, moves: boolean, isNewCode = false) {
    const boot = (importer?: Importer) => this.#bootApart({ slot: old.slot, use: old.use, importer }, 'ready');
    const worker = await (isNewCode && this.preloader ? this.preloader.renew(boot) : boot());
    old.movesSessions ||= moves;
    old.drainAndStop?.(nowMs() + deadlineAfterMs);
    return worker;
  }

  /** Boots a worker that gets no session. It counts as draining, and so stops once `release` has been called. */
  async startForChecks(randomSeed: string | undefined): Promise<{ worker: PoolWorker; release: () => void }> {
    const use = this.context.registry.perSession && 'standby';
    const worker = await this.#bootApart({ slot: 0, use, randomSeed }, 'draining');
    // A copy with a live session's seed makes up that session's names, and its cleaning up would free what they name.
    return { worker, release: () => void (worker.randomSeed ? worker.stop('drain', 0) : worker.load.inFlight--) };
  }

  /** Call it once the workers have stopped, or with `keep` have been left running. */
  async stop(keep: boolean): Promise<void> {
    await this.preloader?.stop(keep);
    await leftoversKilled();
    await ownDirsRemoved();
  }

  /** Says how much memory the worker uses, if that is too much. A fork is not charged for all that it shares. */
  protected excessMemory(worker: PoolWorker, maxAgeMs: number): string | undefined {
    const { maxMemoryBytes, preload } = this.context.settings();
    let bytes = maxMemoryBytes === Infinity ? 0 : (worker.rssBytes(maxAgeMs) ?? 0);
    if (preload && bytes > maxMemoryBytes) {
      void worker.measurePss(maxAgeMs);
      bytes = worker.pss.bytes ?? 0;
    }
    return bytes > maxMemoryBytes ? `uses ${mebibytes(bytes)}, which is past workers.max_memory` : undefined;
  }

  /** Waits for a worker's boot. A failure goes to the log and the backoff, and gives no worker. */
  protected async tryBoot(launch: () => StartedWorker | Promise<StartedWorker>): Promise<StartedWorker | undefined> {
    const { log, onRestart, onTrouble, isStopped, registry } = this.context;
    const launchedAtMs = nowMs();
    try {
      return await this.#awaitReady(await launch(), 'ready');
    } catch (error) {
      if (isStopped() || error instanceof BootCancelled) return undefined;
      this.bootError = error as Error;
      this.#cannotBoot ||= error instanceof FinalBootFailure && !registry.ready;
      if (error instanceof BootFailure) {
        this.backoff.failedToBoot(launchedAtMs, nowMs());
        onRestart('boot_failed');
        log.error({}, error.message.split('\n')[0]?.replace(/ Its last output:.*/, '') ?? '');
      } else {
        reportFailure(onTrouble, 'start a worker', error);
        this.backoff.ranShort(nowMs());
      }
      return undefined;
    }
  }

  /** Runs the command, or forks. The worker that this returns is still starting. */
  protected async launch(plan: Plan = {}): Promise<StartedWorker> {
    const { registry, settings, isStopped, policy } = this.context;
    const { use } = plan;
    const id = randomId();
    const importer = plan.importer ?? (await this.preloader?.ready());
    const address = await this.#newAddress(id);
    if (isStopped()) throw new BootCancelled('the gateway is stopping');
    const slot = plan.slot ?? this.#freeSlot();
    const isSeeded = importer && use && use !== 'shared' && policy().recovery ? true : undefined;
    const randomSeed = isSeeded && (plan.randomSeed ?? randomBytes(32).toString('hex'));
    const record: WorkerRecord = {
      version: 1,
      id,
      name: `worker-${this.nextNumber()}`,
      address,
      state: 'starting',
      slot,
      hashSeed: importer ? importer.hashSeed : hashSeedOf(settings(), slot, this.context),
      use: use && (use === 'shared' ? 'shared' : 'taken'),
      isSeeded,
    };
    const launch = new Launch(record, this.context);
    if (importer) launch.fork(importer, randomSeed);
    else launch.spawn(settings());
    const worker = Object.assign(new StartedWorker(record, launch, this.context, this), { use, randomSeed });
    registry.add(worker);
    worker.saveRecord();
    return worker;
  }

  /** Boots a worker that does not count toward the size until then, and throws if that fails. */
  async #bootApart(plan: Plan, state: 'ready' | 'draining'): Promise<StartedWorker> {
    const worker = await this.launch(plan);
    this.replacements.add(worker);
    worker.isForChecks = state === 'draining';
    if (worker.isForChecks) worker.load.inFlight++;
    return this.#awaitReady(worker, state).finally(() => this.replacements.delete(worker));
  }

  /** Throws a `BootFailure` if the worker is at fault, and any other error if the gateway is. */
  async #awaitReady(worker: StartedWorker, state: 'ready' | 'draining'): Promise<StartedWorker> {
    const { registry, log } = this.context;
    try {
      worker.setAnswerer(await awaitBoot(worker, this.context));
    } catch (error) {
      if (!(error instanceof BootFailure)) throw error;
      await worker.stop('unhealthy', 0);
      const Failure = error instanceof FinalBootFailure ? FinalBootFailure : BootFailure;
      throw new Failure(`${worker.name} ${error.message}.${worker.launch.output?.lastLines ?? ''}`);
    }
    this.forgetFailures();
    if (this.preloader && this.context.settings().maxMemoryBytes !== Infinity) await worker.measurePss(0);
    if (worker.state === 'stopping') throw new BootCancelled(`${worker.name} was stopped before it was ready`);
    const excess = this.excessMemory(worker, 0);
    worker.isTooLargeAtStart = excess !== undefined;
    if (excess)
      log.error({ worker: worker.name }, `${excess} already, so it will not be replaced for that. Raise the limit`);
    log[worker.routineLevel]({ worker: worker.name, worker_id: worker.id, worker_pid: worker.pid }, 'ready');
    registry.setState(worker, state);
    worker.restoreFiles();
    return worker;
  }

  /** The shared worker beside per-session workers takes no slot from them, since a slot may stand for a GPU. */
  #freeSlot(): number {
    const holders = this.context.registry.perSession ? this.workers.filter(({ use }) => use !== 'shared') : this.active;
    const taken = new Set(holders.map(({ slot }) => slot));
    let slot = 0;
    while (taken.has(slot)) slot++;
    return slot;
  }

  async #newAddress(id: string): Promise<Address> {
    const { listensOn, portRanges } = this.context.settings();
    if (listensOn === 'socket') return { path: workerSocket(this.context.runtimeDir, id) };
    const isTaken = (port: number) => this.workers.some(({ address }) => 'port' in address && address.port === port);
    const port = await findFreePort(portRanges, isTaken);
    if (port !== undefined) return { host: WORKER_HOST, port };
    throw new BootFailure(`no free port was found for a new worker${portRanges ? ' in workers.port_range' : ''}`);
  }
}
