// Keeps as many started workers as there should be. Commands, reloads and exits only change what is wanted or what
// exists. `#fit` compares the two, and boots or drains workers to make up the difference.
import type { StartedSettings } from '../../config/pool-settings.js';
import { seats } from '../../sessions/placement.js';
import { nowMs } from '../../system/clock.js';
import { messageOf } from '../../system/log.js';
import type { DriverContext } from '../context.js';
import type { PoolWorker } from '../pool-worker.js';
import { Elastic } from './elastic.js';
import { Supervisor } from './supervisor.js';
import type { StartedWorker } from './worker.js';

const RECYCLE_RETRY_MS = 60_000;

export class Scaler extends Supervisor {
  /** How many workers there should be, apart from those that drain or stop. */
  size: number;
  readonly #elastic = new Elastic();
  /** Boots under way. A failed boot counts until the backoff knows of it, so that it is not repeated at once. */
  #booting = 0;
  readonly #movedForMemoryAtMs = new WeakMap<PoolWorker, number>();
  #recycleNotBeforeMs = 0;
  /** An exit launches no worker before the first tick, since the gateway may yet refuse to start. */
  #hasTicked = false;

  constructor(context: DriverContext<StartedSettings>) {
    super(context);
    this.size = context.settings().count;
  }

  get elastic() {
    return this.context.settings().elastic;
  }

  onAdopted(): void {
    // The last gateway gave each session a worker of its own, and those end with their sessions.
    for (const worker of this.workers) if (worker.use) worker.drainAndStop(Infinity);
    // A pool that an operator scaled up keeps its size. Nobody asked for those workers to be drained.
    this.size = Math.max(this.size, this.active.length);
  }

  override onReload(previous: StartedSettings): void {
    const { count, elastic } = this.context.settings();
    if (count !== previous.count || (previous.elastic && !elastic)) this.size = count;
    super.onReload(previous);
  }

  tick(now: number): void {
    const { log, onRestart, settings } = this.context;
    const { killUnhealthyAfterMs, recycleAfter, probeIntervalMs } = settings();
    this.#hasTicked = true;
    this.#fit(now);
    for (const worker of this.workers) {
      if (worker.state === 'unhealthy' && now - worker.stateSinceMs >= killUnhealthyAfterMs) {
        log.warn({ worker: worker.name }, 'unhealthy for workers.kill_unhealthy_after: killing it');
        onRestart('unhealthy');
        void worker.stop('unhealthy', 0);
      } else if (worker.state === 'ready' && worker.load.opened >= recycleAfter)
        void this.#recycle(worker, now, 'recycled');
      else if (worker.state === 'ready' && !worker.isTooLargeAtStart && this.excessMemory(worker, probeIntervalMs))
        void this.#recycle(worker, now, 'memory');
    }
  }

  onExit(_worker: StartedWorker, crashedAfterMs: number | undefined): void {
    if (crashedAfterMs !== undefined) this.backoff.crashed(crashedAfterMs, nowMs());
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

  /** Replaces one worker at a time. */
  async #recycle(worker: PoolWorker, now: number, reason: 'recycled' | 'memory'): Promise<void> {
    if (now < this.#recycleNotBeforeMs) return;
    this.#recycleNotBeforeMs = Infinity;
    if (reason === 'memory')
      this.context.log.warn({ worker: worker.name }, `${this.excessMemory(worker, Infinity)}: replacing it`);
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
    if (now < this.backoff.notBeforeMs) return;
    const present = this.active.filter(({ state, isSuccessor }) => state !== 'starting' || isSuccessor);
    // While boots fail, a single boot at a time is enough to find out whether they still do.
    const wanted = Math.min(this.size - present.length, this.backoff.bootFailures > 0 ? 1 : Infinity);
    while (this.#booting < wanted) void this.boot();
  }

  /** Boots a new worker, or one whose launch runs already. A failure goes to the log and the backoff. */
  async boot(running?: StartedWorker): Promise<void> {
    // `#fit` counts a successor as present, so that the worker is replaced as soon as its launch ends.
    const count = running?.isSuccessor ? 0 : 1;
    this.#booting += count;
    await this.tryBoot(() => running ?? this.launch());
    this.#booting -= count;
  }

  protected nextNumber(): number {
    const names = new Set(this.workers.map(({ name }) => name));
    let number = 1;
    while (names.has(`worker-${number}`)) number++;
    return number;
  }
}

/** A pool that shrinks gives up the workers of least worth first, and the youngest among equals. */
function worth({ state, load }: PoolWorker): number {
  return state === 'starting' ? -2 : state === 'unhealthy' ? -1 : seats(load);
}
