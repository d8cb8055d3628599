// Keeps as many started workers as there should be. Commands, reloads and exits only change what is wanted or what
// exists. `#fit` compares the two, and boots or drains workers to make up the difference.
import type { StartedSettings } from '../../config/pool-settings.js';
import { randomId } from '../../sessions/ids.js';
import { seats } from '../../sessions/placement.js';
import type { Address } from '../../sessions/worker.js';
import { nowMs } from '../../system/clock.js';
import { messageOf } from '../../system/log.js';
import { workerSocket } from '../../system/paths.js';
import { mebibytes } from '../../system/text.js';
import { until } from '../../system/wait.js';
import type { DriverContext } from '../context.js';
import type { PoolWorker } from '../pool-worker.js';
import type { WorkerRecord } from '../records.js';
import { reportFailure } from '../shortage.js';
import { Backoff } from './backoff.js';
import { awaitBoot, BootCancelled, BootFailure, FinalBootFailure } from './boot.js';
import { Elastic } from './elastic.js';
import { findFreePort, WORKER_HOST } from './free-port.js';
import { hashSeedOf, Launch } from './launch.js';
import { StartedWorker, type Supervisor } from './worker.js';

const BOOT_TRIES_AT_START = 3;
const RECYCLE_RETRY_MS = 60_000;
const START_PROGRESS_MS = 3000;

export class Scaler implements Supervisor {
  /** How many workers there should be, apart from those that drain or stop. */
  size: number;
  /** Why the last boot failed, with the worker's output. It is cleared when a worker becomes ready. */
  bootError: Error | undefined;
  /** Why the last `restart` stopped, and when by the wall clock. It is cleared when one succeeds. */
  failedRestart: { readonly message: string; readonly atMs: number } | undefined;
  readonly #backoff = new Backoff();
  readonly #elastic = new Elastic();
  /** Replacements that still boot. They count toward the size only once they are ready. */
  readonly #replacements = new Set<StartedWorker>();
  /** Boots under way. A failed boot counts until the backoff knows of it, so that it is not repeated at once. */
  #booting = 0;
  readonly #movedForMemoryAtMs = new WeakMap<PoolWorker, number>();
  #recycleNotBeforeMs = 0;
  /** Whether a boot failed in a way that trying again would not mend, while no other worker was ready. */
  #cannotBoot = false;
  /** An exit launches no worker before the first tick, since the gateway may yet refuse to start. */
  #hasTicked = false;

  constructor(private readonly context: DriverContext<StartedSettings>) {
    this.size = context.settings().count;
  }

  get elastic() {
    return this.context.settings().elastic;
  }

  get readyCount(): number {
    return this.active.filter(({ state }) => state !== 'starting').length;
  }

  /** The longest that it can take to get workers ready, or to find that they cannot boot. */
  get bootLimitMs(): number {
    return BOOT_TRIES_AT_START * (this.context.settings().startTimeoutMs + 10_000);
  }

  /** A registry holds workers of one kind only. */
  get workers(): StartedWorker[] {
    return [...this.context.registry.all()] as StartedWorker[];
  }

  /** The workers that count toward the size. */
  get active(): StartedWorker[] {
    return this.workers.filter((worker) => worker.active && !this.#replacements.has(worker));
  }

  /** Waits until the whole pool is ready, or boots keep failing. Throws if the gateway cannot serve by then. */
  async awaitFirstWorkers(): Promise<void> {
    const { registry, isStopped, log } = this.context;
    const failedRounds = () => Math.max(this.#backoff.bootFailures, this.#backoff.shortages);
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

  tick(now: number): void {
    const { log, onRestart, settings } = this.context;
    const { killUnhealthyAfterMs, recycleAfter } = settings();
    this.#hasTicked = true;
    this.#fit(now);
    for (const worker of this.workers) {
      if (worker.state === 'unhealthy' && now - worker.stateSinceMs >= killUnhealthyAfterMs) {
        log.warn({ worker: worker.name }, 'unhealthy for workers.kill_unhealthy_after: killing it');
        onRestart('unhealthy');
        void worker.stop('unhealthy', 0);
      } else if (worker.state === 'ready' && worker.load.opened >= recycleAfter)
        void this.#recycle(worker, now, 'recycled');
      else if (worker.state === 'ready' && !worker.isTooLargeAtStart && this.#excessMemory(worker))
        void this.#recycle(worker, now, 'memory');
    }
  }

  onExit(crashedAfterMs: number | undefined): void {
    if (crashedAfterMs !== undefined) this.#backoff.crashed(crashedAfterMs, nowMs());
    // The replacement is launched now and not at the next tick, so that a new seed waits instead of being refused.
    if (this.#hasTicked && !this.context.isStopped()) this.#fit(nowMs());
  }

  /** Returns the workers that now drain. */
  resize(size: number): PoolWorker[] {
    const before = this.active;
    this.size = size;
    this.forgetFailures();
    this.#fit(nowMs());
    return before.filter((worker) => !worker.active);
  }

  /** Drains the old worker once a new one is ready. If the new one cannot boot, this throws and the old one stays. */
  async replace(old: PoolWorker, deadlineAfterMs: number, moves: boolean): Promise<PoolWorker> {
    const worker = await this.#launch(old.slot);
    this.#replacements.add(worker);
    await this.#awaitReady(worker).finally(() => this.#replacements.delete(worker));
    old.movesSessions ||= moves;
    old.drainAndStop?.(nowMs() + deadlineAfterMs);
    return worker;
  }

  /** Boots a worker that gets no session. It counts as draining, and so stops once `release` has been called. */
  async startForChecks(): Promise<{ worker: PoolWorker; release: () => void }> {
    const worker = await this.#launch(0);
    this.#replacements.add(worker);
    worker.isForChecks = true;
    worker.load.inFlight++;
    await this.#awaitReady(worker, 'draining').finally(() => this.#replacements.delete(worker));
    return { worker, release: () => void worker.load.inFlight-- };
  }

  /** Replaces one worker at a time. */
  async #recycle(worker: PoolWorker, now: number, reason: 'recycled' | 'memory'): Promise<void> {
    if (now < this.#recycleNotBeforeMs) return;
    this.#recycleNotBeforeMs = Infinity;
    if (reason === 'memory')
      this.context.log.warn({ worker: worker.name }, `${this.#excessMemory(worker)}: replacing it`);
    try {
      // If the sessions that were moved here have filled this worker at once, they would fill the next one too.
      const isFutile =
        reason === 'memory' && now - (this.#movedForMemoryAtMs.get(worker) ?? -Infinity) < RECYCLE_RETRY_MS;
      const moves = this.context.settings().recycleMoves && !isFutile;
      await this.replace(worker, Infinity, moves);
      if (moves && reason === 'memory') for (const each of this.active) this.#movedForMemoryAtMs.set(each, nowMs());
      this.context.onRestart(reason);
      this.#recycleNotBeforeMs = 0;
    } catch (error) {
      this.context.log.error({ worker: worker.name }, `cannot be recycled yet: ${messageOf(error)}`);
      this.#recycleNotBeforeMs = nowMs() + RECYCLE_RETRY_MS;
    }
  }

  /** Says how much memory the worker uses, if that is too much. */
  #excessMemory(worker: PoolWorker): string | undefined {
    const { maxMemoryBytes, probeIntervalMs } = this.context.settings();
    const bytes = maxMemoryBytes === Infinity ? 0 : (worker.rssBytes(probeIntervalMs) ?? 0);
    return bytes > maxMemoryBytes ? `uses ${mebibytes(bytes)}, which is past workers.max_memory` : undefined;
  }

  forgetFailures(): void {
    this.#backoff.reset();
    this.bootError = undefined;
  }

  #fit(now: number): void {
    const { log, policy, queuedSeeds, settings } = this.context;
    const active = this.active;
    if (this.elastic) {
      const sessions = active.reduce((sum, { load }) => sum + seats(load), queuedSeeds());
      const demand = { size: this.size, sessions, maxSessions: policy().maxSessions, nowMs: now };
      const size = this.#elastic.wanted(this.elastic, demand);
      if (size !== this.size) log.info({ sessions }, `resizing the pool from ${this.size} to ${size}`);
      this.size = size;
    }
    // Slots stay those from 0 up, each taken once, since they may stand for GPUs.
    const isMisplaced = (worker: StartedWorker) =>
      settings().usesSlot &&
      (worker.slot >= this.size || this.active.findLast(({ slot }) => slot === worker.slot) !== worker);
    const order = (a: StartedWorker, b: StartedWorker) =>
      Number(isMisplaced(b)) - Number(isMisplaced(a)) || worth(a) - worth(b);
    const surplus = active.length > this.size ? active.reverse().sort(order) : [];
    for (const worker of surplus.slice(0, active.length - this.size)) worker.drainAndStop(Infinity);
    if (now < this.#backoff.notBeforeMs) return;
    const present = this.active.filter(({ state, isSuccessor }) => state !== 'starting' || isSuccessor);
    // While boots fail, a single boot at a time is enough to find out whether they still do.
    const wanted = Math.min(this.size - present.length, this.#backoff.bootFailures > 0 ? 1 : Infinity);
    while (this.#booting < wanted) void this.boot();
  }

  /** Boots a new worker, or one whose launch runs already. A failure goes to the log and the backoff. */
  async boot(running?: StartedWorker): Promise<void> {
    const { log, onRestart, onTrouble, isStopped } = this.context;
    const launchedAtMs = nowMs();
    // `#fit` counts a successor as present, so that the worker is replaced as soon as its launch ends.
    const count = running?.isSuccessor ? 0 : 1;
    this.#booting += count;
    try {
      await this.#awaitReady(running ?? (await this.#launch()));
    } catch (error) {
      if (isStopped() || error instanceof BootCancelled) return;
      this.bootError = error as Error;
      if (error instanceof BootFailure) {
        this.#backoff.failedToBoot(launchedAtMs, nowMs());
        onRestart('boot_failed');
        log.error({}, error.message.split('\n')[0]?.replace(' Its last output:', '') ?? '');
      } else {
        reportFailure(onTrouble, 'start a worker', error);
        this.#backoff.ranShort(nowMs());
      }
    } finally {
      this.#booting -= count;
    }
  }

  /** Throws a `BootFailure` if the worker is at fault, and any other error if the gateway is. */
  async #awaitReady(worker: StartedWorker, state: 'ready' | 'draining' = 'ready'): Promise<void> {
    const { registry, log } = this.context;
    try {
      worker.setAnswerer(await awaitBoot(worker, this.context));
    } catch (error) {
      if (!(error instanceof BootFailure)) throw error;
      await worker.stop('unhealthy', 0);
      const tail = worker.launch.output?.tail ?? [];
      const output = tail.length > 0 ? ` Its last output:\n${tail.join('\n')}` : '';
      const failure = new BootFailure(`${worker.name} ${error.message}.${output}`);
      if (error instanceof FinalBootFailure) {
        this.#cannotBoot = !registry.ready;
        this.bootError = failure;
      }
      throw failure;
    }
    this.forgetFailures();
    worker.rssBytes(0);
    const excess = this.#excessMemory(worker);
    worker.isTooLargeAtStart = excess !== undefined;
    if (excess)
      log.error({ worker: worker.name }, `${excess} already, so it will not be replaced for that. Raise the limit`);
    log.info({ worker: worker.name, worker_id: worker.id, worker_pid: worker.pid }, 'ready');
    registry.setState(worker, state);
    worker.restoreFiles();
  }

  /** Runs the command, by default in the first free slot. The worker that this returns is still starting. */
  async #launch(givenSlot?: number): Promise<StartedWorker> {
    const { registry, settings, isStopped } = this.context;
    const id = randomId();
    const address = await this.#newAddress(id);
    if (isStopped()) throw new BootCancelled('the gateway is stopping');
    const names = this.workers.map(({ name }) => name);
    let number = 1;
    while (names.includes(`worker-${number}`)) number++;
    const taken = this.active.map(({ slot }) => slot);
    let slot = givenSlot ?? 0;
    while (givenSlot === undefined && taken.includes(slot)) slot++;
    const hashSeed = hashSeedOf(settings(), slot, this.context);
    const record: WorkerRecord = {
      version: 1,
      id,
      name: `worker-${number}`,
      address,
      state: 'starting',
      slot,
      hashSeed,
    };
    const launch = new Launch(record, this.context);
    launch.spawn(settings());
    const worker = new StartedWorker(record, launch, this.context, this);
    registry.add(worker);
    worker.saveRecord();
    return worker;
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

/** A pool that shrinks gives up the workers of least worth first, and the youngest among equals. */
function worth({ state, load }: PoolWorker): number {
  return state === 'starting' ? -2 : state === 'unhealthy' ? -1 : seats(load);
}
