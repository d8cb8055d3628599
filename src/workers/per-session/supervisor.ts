// Gives each session a worker of its own. No process ever holds two sessions, and none that holds one serves anything else.
//
// A worker's `use` (sessions/worker.ts) keeps that promise. Placement sends a request that could start a session only to an
// `unused` worker, which is `taken` before the request leaves and never becomes unused again. An adopted worker counts as
// taken. `workers.max` holds because no more workers are ever `unused` than there is room for; the rest are on `standby`.
//
// As in a shared pool, events only change what exists or what is wanted, and `#fit` makes up the difference. It goes through
// all the workers, but reads only their counts in memory.
import { availableParallelism } from 'node:os';
import type { SessionWorkers, Use, Worker } from '../../sessions/worker.js';
import { nowMs } from '../../system/clock.js';
import { mebibytes } from '../../system/text.js';
import { freeMemoryBytes } from '../proc/memory.js';
import { describeShortage } from '../shortage.js';
import { type Plan, Supervisor } from '../started/supervisor.js';
import type { StartedWorker } from '../started/worker.js';

/** With less than this, a further worker would have the system kill one that holds a session. */
const MIN_FREE_BYTES = 128 * 1024 * 1024;
const BOOTS_AT_ONCE = Math.max(8, 4 * availableParallelism());
const MAX_ORDERS_FOR_MOVES = 8;
const ORDER_LASTS_MS = 5000;
/** How long a shared worker that has been replaced for failing its probes may go on with its requests. */
const UNHEALTHY_SHARED_MS = 60_000;
const MEMORY_EVERY_MS = 1000;

/** A worker that a rebuild has asked for. */
interface Order {
  readonly randomSeed: string | undefined;
  askedAtMs: number;
  isBooting: boolean;
  worker: StartedWorker | undefined;
}

export class SessionSupervisor extends Supervisor implements SessionWorkers {
  room = 0;
  /** By the hash of the session. */
  readonly #orders = new Map<string, Order>();
  /** The ready workers that no request has reached, and that no rebuild has asked for. */
  readonly #idle = new Set<StartedWorker>();
  readonly #booting = { idle: 0, shared: 0, all: 0 };
  /** Counts the restarts, so that a worker which boots across one is known to run the old code. */
  #generation = 0;
  #lastNumber = 0;
  #hasTicked = false;
  #soon: NodeJS.Immediate | undefined;

  /** The shared worker and the warm ones. */
  get size(): number {
    return 1 + this.#limits.warm;
  }

  /** One failed boot may be chance, and the requests that wait can wait for another. */
  get problem(): string | undefined {
    const { bootFailures, shortages, notBeforeMs } = this.backoff;
    if ((bootFailures < 2 && shortages === 0) || nowMs() >= notBeforeMs) return undefined;
    return shortages > 0 ? describeShortage(this.bootError) : 'the app fails to boot, and "status" shows why';
  }

  get #limits(): { max: number; warm: number } {
    return this.context.settings().perSession ?? { max: 0, warm: 0 };
  }

  onAdopted(): void {
    for (const worker of this.workers) {
      worker.use ??= 'taken';
      this.#lastNumber = Math.max(this.#lastNumber, Number(/\d+$/.exec(worker.name)));
    }
  }

  /** An adopted worker that was still starting may or may not have been meant for a rebuild. */
  async boot(running: StartedWorker): Promise<void> {
    await running.stop('drain', 0);
  }

  tick(): void {
    this.#hasTicked = true;
    this.#fit();
  }

  onExit({ use }: StartedWorker, crashedAfterMs: number | undefined): void {
    // A session's own crash says nothing about the next worker.
    if (crashedAfterMs !== undefined && use !== 'taken') this.backoff.crashed(crashedAfterMs, nowMs());
    this.#fit();
  }

  onWaiting(): void {
    this.#soon ??= setImmediate(() => {
      this.#soon = undefined;
      this.#fit();
    });
  }

  /** Its replacement is left to the next tick, so that the session's first request has the machine to itself. */
  take(worker: Worker): void {
    const taken = worker as StartedWorker;
    taken.use = 'taken';
    this.room = Math.max(0, this.room - 1);
    this.#idle.delete(taken);
    for (const [hash, order] of this.#orders) if (order.worker === taken) this.#orders.delete(hash);
  }

  discard(worker: Worker, withinMs: number): void {
    (worker as StartedWorker).drainAndStop(nowMs() + withinMs);
    this.onWaiting();
  }

  kill(worker: Worker): void {
    void (worker as StartedWorker).stop('drain', 0);
  }

  makeRoom(): boolean {
    const hasRoom = this.#freePlaces(this.#survey()) > 0;
    if (!hasRoom) this.context.sessions.giveWay(1);
    this.onWaiting();
    return hasRoom && this.problem === undefined;
  }

  forRebuild(sessionHash: string, randomSeed: string | undefined, isMove: boolean): Worker | undefined {
    let order = this.#orders.get(sessionHash);
    if (!order && isMove && this.#orders.size >= MAX_ORDERS_FOR_MOVES) return undefined;
    if (!order) {
      order = { randomSeed, askedAtMs: 0, isBooting: false, worker: undefined };
      this.#orders.set(sessionHash, order);
      this.onWaiting();
    }
    order.askedAtMs = nowMs();
    return order.worker?.state === 'ready' && this.context.registry.has(order.worker) ? order.worker : undefined;
  }

  /** Replaces every worker that holds no session. If the new code cannot boot, this throws and changes nothing. */
  async renew(): Promise<void> {
    this.#booting.shared++;
    const shared = await this.replace({ use: 'shared', slot: 0 }, 0, false, true).finally(() => this.#booting.shared--);
    this.#generation++;
    // One may have come up meanwhile, and a gateway that was killed in a restart leaves two.
    for (const old of this.workers) if (old.use === 'shared' && old !== shared) old.drainAndStop(Infinity);
    for (const worker of this.#idle) void worker.stop('drain');
    for (const { worker } of this.#orders.values()) void worker?.stop('drain', 0);
    this.#fit();
  }

  checkMemory(worker: StartedWorker): void {
    const { log, sessions, onRestart } = this.context;
    const excess =
      worker.state !== 'stopping' && !worker.isTooLargeAtStart && this.excessMemory(worker, MEMORY_EVERY_MS);
    if (!excess || worker.state === 'starting') return;
    log.warn({ worker: worker.name }, `${excess}: killing it`);
    onRestart('memory');
    void worker.stop('memory', 0);
    sessions.loseAllOf(worker.id, 'max_memory');
  }

  protected nextNumber(): number {
    return ++this.#lastNumber;
  }

  #fit(): void {
    const { sessions, queuedSeeds, isStopped, registry } = this.context;
    if (!this.#hasTicked || isStopped()) return;
    const { warm } = this.#limits;
    const { taken, leaving, lingering, open, hasShared } = this.#survey();
    const free = this.#freePlaces({ taken, open });
    const queued = queuedSeeds();
    const wanted = warm + Math.min(queued, free + leaving);
    this.room = free + leaving + lingering;
    let index = 0;
    for (const worker of this.#idle) {
      if (index >= wanted) void worker.stop('drain');
      if (worker.state === 'ready' && registry.has(worker)) worker.use = index++ < free ? 'unused' : 'standby';
      else this.#idle.delete(worker);
    }
    if (queued > free + leaving && lingering > 0) sessions.giveWay(queued - free - leaving);
    if (!hasShared && this.#booting.shared === 0 && this.#mayBoot()) void this.#bootShared();
    // The shared worker may be downloading a stdio server, which several must not do at once.
    if (this.#booting.shared > 0 && this.context.settings().stdio) return;
    for (const [hash, order] of this.#orders) this.#fill(hash, order);
    while (this.#idle.size + this.#booting.idle < wanted && this.#mayBoot()) void this.#bootIdle();
  }

  /** A session whose worker has died keeps its place while it is rebuilt. */
  #freePlaces({ taken, open }: { taken: number; open: number }): number {
    return Math.max(0, this.#limits.max - taken - (this.context.sessions.countOpen() - open));
  }

  /** Counts the workers, and stops those that are no longer of use. */
  #survey() {
    const { killUnhealthyAfterMs } = this.context.settings();
    const counts = { taken: 0, leaving: 0, lingering: 0, open: 0, hasShared: false };
    for (const worker of this.context.registry.all() as Iterable<StartedWorker>) {
      const { load, use, state } = worker;
      counts.open += load.sessions.open;
      if (use === 'shared') {
        counts.hasShared ||= worker.active;
        // It holds no session, so nothing is gained by waiting for it.
        if (state === 'unhealthy') worker.drainAndStop(nowMs() + Math.min(killUnhealthyAfterMs, UNHEALTHY_SHARED_MS));
      }
      if (use !== 'taken') continue;
      counts.taken++;
      if (load.holdsSession) counts.lingering += Number(load.sessions.open + load.reserved === 0);
      else if (!worker.active || load.inFlight === 0) {
        counts.leaving++;
        if (load.inFlight === 0 && state !== 'stopping') void worker.stop('drain');
      }
    }
    return counts;
  }

  /** While boots fail, a single boot at a time is enough to find out whether they still do. */
  #mayBoot(): boolean {
    const { bootFailures, shortages, notBeforeMs } = this.backoff;
    return nowMs() >= notBeforeMs && this.#booting.all < (bootFailures + shortages > 0 ? 1 : BOOTS_AT_ONCE);
  }

  #fill(hash: string, order: Order): void {
    if (order.isBooting) return;
    if (nowMs() - order.askedAtMs >= ORDER_LASTS_MS) {
      this.#orders.delete(hash);
      void order.worker?.stop('drain', 0);
    } else if (order.worker?.state !== 'ready' || !this.context.registry.has(order.worker)) {
      const [idle] = order.randomSeed === undefined ? this.#idle : [];
      order.worker = idle;
      if (idle) {
        idle.use = 'standby';
        this.#idle.delete(idle);
      } else if (this.#mayBoot()) void this.#bootFor(order);
    }
  }

  async #bootFor(order: Order): Promise<void> {
    order.isBooting = true;
    order.worker = await this.#boot('standby', order);
    order.isBooting = false;
  }

  async #bootShared(): Promise<void> {
    this.#booting.shared++;
    await this.#boot('shared', { slot: 0 });
    this.#booting.shared--;
  }

  async #bootIdle(): Promise<void> {
    this.#booting.idle++;
    const worker = await this.#boot('standby', {});
    this.#booting.idle--;
    if (!worker) return;
    this.#idle.add(worker);
    this.#fit();
  }

  async #boot(use: Use, { slot, randomSeed }: Plan): Promise<StartedWorker | undefined> {
    const generation = this.#generation;
    this.#booting.all++;
    const worker = await this.tryBoot(() => {
      const free = freeMemoryBytes();
      if (free >= MIN_FREE_BYTES) return this.launch({ use, slot, randomSeed });
      throw Object.assign(new Error(`only ${mebibytes(free)} of memory is free`), { code: 'ENOMEM' });
    });
    this.#booting.all--;
    if (generation === this.#generation) return worker;
    void worker?.stop('drain');
    return undefined;
  }
}
