// Looks after the workers, whatever their kind. At every tick the pool checks the process that answers for each worker,
// probes the workers that are due, lets the driver (driver.ts) add and remove workers, and finds those that have drained.
import type { PoolSettings } from '../config/pool-settings.js';
import { isDrained } from '../sessions/placement.js';
import { nowMs } from '../system/clock.js';
import { checkLegacyWorker } from './adoption.js';
import type { DriverContext, PoolContext } from './context.js';
import type { Driver } from './driver.js';
import type { PoolWorker } from './pool-worker.js';
import { isUnreachable, probe } from './probe.js';
import { AnswererFinder } from './proc/find-answerer.js';
import { RecordWriter } from './records.js';
import { Rota } from './rota.js';
import { SeatWatch } from './seat-watch.js';
import { reportFailure } from './shortage.js';

const EXAMINE_PROBE_MS = 500;

export class Pool<Settings extends PoolSettings = PoolSettings> {
  readonly #context: DriverContext<Settings>;
  readonly #driver: Driver<Settings>;
  readonly #seats: SeatWatch;
  readonly #toRestore: Rota;
  #settings: Settings;
  #timer: NodeJS.Timeout | undefined;
  #stopped = false;

  constructor(settings: Settings, context: PoolContext, Kind: new (_: DriverContext<Settings>) => Driver<Settings>) {
    this.#settings = settings;
    this.#context = {
      ...context,
      records: new RecordWriter(context.runtimeDir, context.onTrouble),
      answerers: new AnswererFinder(context.log, context.onTrouble),
      settings: () => this.#settings,
      isStopped: () => this.#stopped,
    };
    this.#seats = new SeatWatch(context);
    this.#toRestore = new Rota(context.registry);
    this.#driver = new Kind(this.#context);
    context.registry.examine = (worker) => this.#examine(worker);
  }

  /** Undefined unless the gateway starts the workers. */
  get supervisor() {
    return this.#driver.supervisor;
  }

  /** A copy, since whatever is done to one worker may add or remove others. */
  get #workers(): PoolWorker[] {
    return [...this.#context.registry.all()];
  }

  /** Puts into the registry the workers of an earlier gateway whose identity can be proved. */
  adopt(): void {
    this.#driver.adopt?.();
    this.#checkAnswerers(this.#workers);
    this.restoreFiles(this.#workers);
  }

  /** Resolves when there are workers to serve, or the pool was stopped. */
  async start(): Promise<void> {
    this.#timer = setInterval(() => this.#tick(), this.#driver.tickMs);
    this.#tick();
    await Promise.all(this.#workers.map((worker) => checkLegacyWorker(worker, this.#context)));
    await this.#driver.start();
  }

  configure(settings: PoolSettings): void {
    const previous = this.#settings;
    if (settings.kind !== previous.kind) return;
    this.#settings = settings as Settings;
    this.#driver.onReload?.(previous);
  }

  /** The worker takes no new sessions from now on. The deadline holds only for a worker that the gateway can stop. */
  drain(worker: PoolWorker, deadlineMs: number, moves = false): void {
    worker.movesSessions ||= moves;
    if (worker.drainAndStop) worker.drainAndStop(deadlineMs);
    else this.#context.registry.setState(worker, 'draining');
  }

  /** Looks right now for a worker that an owner file names, since the file can be seen before the worker is. */
  discover(id: string): PoolWorker | undefined {
    return this.#driver.discover?.(id);
  }

  /** Writes again, from memory, whatever is missing of the workers' files in the runtime directory. */
  restoreFiles(workers = this.#toRestore.next()): void {
    if (!this.#stopped) for (const worker of workers) worker.restoreFiles?.();
  }

  /** With `keep`, workers that the gateway started go on running. */
  async stop(keep: boolean): Promise<void> {
    this.#stopped = true;
    clearInterval(this.#timer);
    await Promise.all([this.#driver.stop?.(), ...this.#workers.map((worker) => worker.onPoolStopped?.(keep))]);
    await this.supervisor?.stop(keep);
  }

  /** Ends the workers that are stopping, without waiting out `stop_timeout`. */
  kill(): void {
    for (const { state, launch } of this.supervisor?.workers ?? []) if (state === 'stopping') void launch.terminate(0);
  }

  #tick(): void {
    const now = nowMs();
    const workers = this.#driver.beforeTick?.() ?? this.#workers;
    this.#checkAnswerers(workers);
    // A probe could reach a worker after its session's first request, and draw from that session's random numbers.
    for (const worker of workers) if ((worker.use ?? 'shared') === 'shared') void this.#probeIfDue(worker, now);
    for (const worker of workers) if (worker.use === undefined) this.#seats.check(worker, now);
    this.#driver.tick(now);
    const { closeRetryWindowMs } = this.#context.policy();
    for (const worker of this.#workers.filter(({ state }) => state === 'draining'))
      if (now >= worker.drainDeadlineMs || isDrained(worker.load, now, closeRetryWindowMs)) worker.onDrained?.();
  }

  /** Requests check their own worker's process. This covers the workers that get no requests. */
  #checkAnswerers(workers: PoolWorker[]): void {
    for (const worker of workers) {
      const { answerer, state } = worker;
      if (!answerer || state === 'stopping' || !this.#context.registry.has(worker)) continue;
      const change = answerer.change() ?? (answerer.sharesItsPort() ? 'rival' : undefined);
      if (change) worker.onAnswererChanged?.(change);
    }
  }

  /** A worker that fails its probes may only be busy, so it keeps its sessions and merely gets no new ones. */
  async #probeIfDue(worker: PoolWorker, now: number): Promise<void> {
    const { registry, log, onTrouble } = this.#context;
    const { probeIntervalMs, probeFailures } = this.#settings;
    const { probes, name } = worker;
    if (worker.state === 'starting' || worker.state === 'stopping' || probes.isUnderWay) return;
    if (now - (probes.lastAtMs ?? worker.stateSinceMs) < probeIntervalMs) return;
    probes.isUnderWay = true;
    const { problem, refused, shortage } = await probe(worker.address, this.#settings, probeIntervalMs);
    probes.isUnderWay = false;
    // After a shortage the next probe is due at once, so that the shortage is reported for as long as it lasts.
    probes.lastAtMs = shortage ? 0 : now;
    if (shortage) return reportFailure(onTrouble, `probe ${name}`, shortage);
    probes.failuresInARow = problem === undefined ? 0 : probes.failuresInARow + 1;
    if (refused) worker.onRefused?.();
    if (!registry.has(worker)) return;
    if (worker.state === 'unhealthy' && problem === undefined) {
      registry.setState(worker, 'ready');
      log.info({ worker: name }, 'healthy again');
    } else if (worker.state === 'ready' && probes.failuresInARow >= probeFailures) {
      registry.setState(worker, 'unhealthy');
      log.warn({ worker: name }, `unhealthy (${problem}): it keeps its sessions, and gets no new ones`);
    }
  }

  async #examine(worker: PoolWorker): Promise<void> {
    // The pool connects again itself, since the request may have failed only because its front had no descriptor.
    const [unreachable] = await Promise.all([isUnreachable(worker.address), this.#removeIfGone(worker)]);
    // A worker that lives but takes no connections gets no new sessions until a probe succeeds.
    if (unreachable && worker.state === 'ready') this.#context.registry.setState(worker, 'unhealthy');
  }

  async #removeIfGone(worker: PoolWorker): Promise<void> {
    if (worker.onRefused && (await probe(worker.address, this.#settings, EXAMINE_PROBE_MS)).refused) worker.onRefused();
    else await worker.onConnectFailed?.();
  }
}
