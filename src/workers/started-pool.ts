import type { PoolSettings, StartedSettings } from '../config/pool-settings.js';
import { randomId } from '../sessions/ids.js';
import { isDrained, seats } from '../sessions/placement.js';
import type { Address } from '../sessions/worker.js';
import { nowMs } from '../system/clock.js';
import { messageOf } from '../system/log.js';

import { workerSocket } from '../system/paths.js';

import { isRunning } from '../system/process-identity.js';
import { until } from '../system/wait.js';
import { Answerer, type Change } from './answerer.js';
import { Backoff } from './backoff.js';
import { awaitBoot, BootFailure, Dismissed } from './boot.js';
import { Child } from './child.js';
import { Elastic } from './elastic.js';
import { FreePorts, WORKER_HOST } from './free-port.js';
import { HealthWatch } from './health.js';
import { CHANGES, Identification, lostSessions } from './identification.js';
import { inherit } from './inherit.js';
import { Launch } from './launch.js';
import { relayAll } from './output.js';
import type { Pool, PoolContext } from './pool.js';
import { isEnding, startedRecords, stopOrphans } from './processes.js';
import { recordedAtMs, removeRecord, type WorkerRecord, writeRecord } from './records.js';
import { reportFailure } from './shortage.js';
import { isPinLink } from './socket-pin.js';
import { Upkeep } from './upkeep.js';
import type { PoolWorker } from './worker-registry.js';

const TICK_MS = 100;
const BOOT_TRIES_AT_START = 3;
const RECYCLE_RETRY_MS = 60_000;

/** Workers that the gateway starts. Events only change what is wanted; one loop makes what is match it. */
export class StartedPool implements Pool {
  settings: StartedSettings;
  /** How many workers there should be, apart from those on their way out. */
  size: number;
  /** The last failure to boot, with the worker's output, until a worker comes up. */
  bootError: Error | undefined;
  readonly #context: PoolContext;
  readonly #children = new Set<Child>();
  /** Replacements, which count only once they are ready. */
  readonly #candidates = new Set<Child>();
  readonly #backoff = new Backoff();
  readonly #elastic = new Elastic();
  readonly #ports = new FreePorts((port) =>
    [...this.#children].some(({ address }) => 'port' in address && address.port === port),
  );
  readonly #health: HealthWatch;
  readonly #identification: Identification;
  readonly #upkeep: Upkeep;
  #timer: NodeJS.Timeout | undefined;
  /** Boots under way, each counted until its failure has been taken into account. */
  #filling = 0;
  #recycleNotBeforeMs = 0;
  #adoptedAny = false;
  #hopeless = false;
  #stopped = false;

  constructor(settings: StartedSettings, context: PoolContext) {
    this.settings = settings;
    this.size = settings.count;
    this.#context = context;
    this.#health = new HealthWatch(context, () => this.settings);
    this.#identification = new Identification(context);
    this.#upkeep = new Upkeep(context, (child) => {
      context.log.error(
        { worker: child.name },
        'the file of its socket is gone, so it cannot be reached: replacing it',
      );
      context.onRestart('unhealthy');
      void this.#retire(child);
    });
    context.registry.examine = async (worker) => {
      // A killed process closes its sockets a moment before its exit can be seen.
      await until(() => this.#hasExited(worker as Child), 500, 10);
    };
    context.registry.onAnswererChanged = (worker, change) => this.#answererChanged(worker as Child, change);
    context.registry.onChange((event, worker) => event === 'changed' && this.#upkeep.save(worker as Child));
  }

  adopt(): void {
    const { runtimeDir, log, registry } = this.#context;
    const records = startedRecords(runtimeDir);
    const living = records.filter(
      ({ state, process, address }) =>
        state !== 'stopping' && process && isRunning(process) && !('path' in address && isPinLink(address.path)),
    );
    void stopOrphans(
      runtimeDir,
      records.filter((record) => !living.includes(record)),
      this.settings.stopTimeoutMs,
    );
    for (const record of living) {
      const child = this.#enrol(new Child(record, new Launch(record, this.#context)));
      log.info({ worker: child.name, worker_id: child.id, worker_pid: child.pid }, 'adopted');
      if (record.answerer) this.#bind(child, new Answerer(record.answerer));
      this.#upkeep.records.adopt(child.record());
      if (child.state === 'starting') void this.#fill(child);
      else if (record.answerer === undefined) child.inheritedAtMs = recordedAtMs(runtimeDir, record);
    }
    // A pool that was scaled keeps its size, rather than draining workers that nobody asked it to.
    this.size = Math.max(this.size, this.#active().length);
    this.#adoptedAny = registry.ready;
    registry.checkAnswerers();
    this.restoreFiles();
  }

  async start(): Promise<void> {
    const { registry } = this.#context;
    this.#timer = setInterval(() => this.#reconcile(), TICK_MS);
    this.#reconcile();
    await Promise.all([...this.#children].map((child) => this.#inherit(child)));
    if (this.#adoptedAny && registry.ready) return;
    const givenUp = () =>
      this.#hopeless || Math.max(this.#backoff.bootFailures, this.#backoff.shortages) >= BOOT_TRIES_AT_START;
    const isOver = () => this.#stopped || this.readyCount >= this.size || givenUp();
    if (!(await until(isOver, this.bootLimitMs)) && !registry.ready)
      throw this.bootError ?? new Error('no worker stayed up for long enough to serve');
    if (this.bootError && (this.#hopeless || !registry.ready)) throw this.bootError;
  }

  /** The longest that it can take to get workers up, or to find that they cannot boot. */
  get bootLimitMs(): number {
    return BOOT_TRIES_AT_START * (this.settings.startTimeoutMs + 10_000);
  }

  restoreFiles(): void {
    if (!this.#stopped) for (const child of this.#children) this.#upkeep.restore(child);
  }

  get readyCount(): number {
    return this.#active().filter(({ state }) => state !== 'starting').length;
  }

  configure(settings: PoolSettings): void {
    if (settings.kind !== 'started') return;
    if (settings.count !== this.settings.count || (this.settings.elastic && !settings.elastic))
      this.size = settings.count;
    this.settings = settings;
    this.#tryAgainNow();
  }

  /** Gives the workers that are on their way out. */
  resize(size: number): PoolWorker[] {
    const before = this.#active();
    this.size = size;
    this.#tryAgainNow();
    this.#fitSize(nowMs());
    return before.filter((child) => !child.active);
  }

  #tryAgainNow(): void {
    this.#backoff.booted();
    this.bootError = undefined;
  }

  drain(given: PoolWorker, deadlineMs: number): void {
    const worker = (given as Child).latest;
    worker.drainDeadlineMs = Math.min(worker.drainDeadlineMs, deadlineMs);
    if (worker.state === 'starting') void this.#retire(worker);
    else if (worker.active) {
      this.#context.log.info({ worker: worker.name, sessions: worker.load.sessions.open }, 'draining');
      this.#context.registry.setState(worker, 'draining');
    }
  }

  /** Drains the old worker once a new one is ready. If that cannot boot, this throws and the old one stays. */
  async replace(old: PoolWorker, deadlineAfterMs: number): Promise<PoolWorker> {
    const child = await this.#launch();
    this.#candidates.add(child);
    try {
      await this.#boot(child);
    } finally {
      this.#candidates.delete(child);
    }
    this.drain(old, nowMs() + deadlineAfterMs);
    return child;
  }

  async stop(keep: boolean): Promise<void> {
    this.#stopped = true;
    clearInterval(this.#timer);
    const children = [...this.#children];
    if (!keep) await Promise.all(children.map((child) => this.#retire(child)));
    for (const child of keep ? children : []) {
      this.#upkeep.save(child);
      child.launch.abandon();
      child.answerer?.close();
      child.pin?.release();
    }
  }

  /** Does not wait out `stop_timeout`. */
  kill(): void {
    for (const child of this.#children) if (child.state === 'stopping') void child.launch.terminate(0);
  }

  #reconcile(): void {
    for (const { launch } of this.#children) launch.poll();
    relayAll([...this.#children].flatMap(({ launch }) => launch.output ?? []));
    if (this.#stopped) return;
    this.#context.registry.checkAnswerers();
    const now = nowMs();
    const { closeRetryWindowMs } = this.#context.policy();
    this.#health.tick(now);
    this.#fitSize(now);
    for (const child of this.#children) {
      if (
        child.state === 'draining' &&
        (now >= child.drainDeadlineMs || isDrained(child.load, now, closeRetryWindowMs))
      ) {
        void this.#retire(child);
      } else if (child.state === 'unhealthy' && now - child.stateSinceMs >= this.settings.killUnhealthyAfterMs) {
        this.#context.log.warn({ worker: child.name }, 'unhealthy for workers.kill_unhealthy_after: killing it');
        this.#context.onRestart('unhealthy');
        void this.#retire(child, 0);
      } else if (child.state === 'ready' && child.load.opened >= this.settings.recycleAfter) this.#recycle(child, now);
    }
  }

  #fitSize(now: number): void {
    const { elastic } = this.settings;
    const active = this.#active();
    if (elastic) {
      const sessions = active.reduce((sum, { load }) => sum + seats(load), this.#context.queuedSeeds());
      const { maxSessions } = this.#context.policy();
      const size = this.#elastic.wanted(elastic, { size: this.size, sessions, maxSessions, nowMs: now });
      if (size !== this.size) this.#context.log.info({ sessions }, `resizing the pool from ${this.size} to ${size}`);
      this.size = size;
    }
    const cost = ({ state, load }: PoolWorker) =>
      state === 'starting' ? -2 : state === 'unhealthy' ? -1 : seats(load);
    const surplus = active.length > this.size ? active.reverse().sort((a, b) => cost(a) - cost(b)) : [];
    for (const child of surplus.slice(0, active.length - this.size)) this.drain(child, Infinity);
    if (now < this.#backoff.notBeforeMs) return;
    // While boots fail, one at a time finds out whether they still do.
    const settled = this.#active().filter(({ state, isSuccessor }) => state !== 'starting' || isSuccessor);
    const atOnce = Math.min(this.size - settled.length, this.#backoff.bootFailures > 0 ? 1 : Infinity);
    while (this.#filling < atOnce) void this.#fill();
  }

  /** Boots a new worker, or one whose launch runs already. */
  async #fill(running?: Child): Promise<void> {
    const launchedAtMs = nowMs();
    // A successor holds its predecessor's place for as long as its launch lives, and no longer.
    const places = running?.isSuccessor ? 0 : 1;
    this.#filling += places;
    try {
      await this.#boot(running ?? (await this.#launch()));
    } catch (error) {
      if (this.#stopped || error instanceof Dismissed) return;
      this.bootError = error as Error;
      if (!(error instanceof BootFailure)) {
        reportFailure(this.#context.onTrouble, 'start a worker', error);
        this.#backoff.lacked(nowMs());
        return;
      }
      this.#backoff.failedToBoot(launchedAtMs, nowMs());
      this.#context.onRestart('boot_failed');
      this.#context.log.error({}, messageOf(error).split('\n')[0]?.replace(' Its last output:', '') ?? '');
    } finally {
      this.#filling -= places;
    }
  }

  #recycle(child: Child, now: number): void {
    if (now < this.#recycleNotBeforeMs) return;
    this.#recycleNotBeforeMs = Infinity;
    this.replace(child, Infinity).then(
      () => {
        this.#context.onRestart('recycled');
        this.#recycleNotBeforeMs = 0;
      },
      (error) => {
        this.#context.log.error({ worker: child.name }, `cannot be recycled yet: ${messageOf(error)}`);
        this.#recycleNotBeforeMs = nowMs() + RECYCLE_RETRY_MS;
      },
    );
  }

  async #launch(): Promise<Child> {
    const id = randomId();
    const address = await this.#newAddress(id);
    if (this.#stopped) throw new Dismissed('the gateway is stopping');
    const names = [...this.#children].map(({ name }) => name);
    let number = 1;
    while (names.includes(`worker-${number}`)) number++;
    const record: WorkerRecord = { version: 1, id, name: `worker-${number}`, address, state: 'starting' };
    const launch = new Launch(record, this.#context);
    try {
      // Before it starts, so that no worker ever runs unrecorded.
      writeRecord(this.#context.runtimeDir, record);
      launch.openOutput();
    } catch (error) {
      removeRecord(this.#context.runtimeDir, record);
      throw error;
    }
    launch.spawn(this.settings);
    const child = this.#enrol(new Child(record, launch));
    this.#upkeep.save(child);
    return child;
  }

  async #newAddress(id: string): Promise<Address> {
    if (this.settings.listensOn === 'socket') return { path: workerSocket(this.#context.runtimeDir, id) };
    const { portRanges } = this.settings;
    const port = await this.#ports.find(portRanges);
    if (port !== undefined) return { host: WORKER_HOST, port };
    throw new BootFailure(`no free port was found for a new worker${portRanges ? ' in workers.port_range' : ''}`);
  }

  #enrol(child: Child): Child {
    child.launch.onExit = () => this.#exited(child);
    this.#children.add(child);
    this.#context.registry.add(child);
    return child;
  }

  #bind(child: Child, answerer: Answerer | undefined): void {
    child.answerer = answerer;
    child.hidden = answerer === undefined;
    child.needsConfirming = answerer !== undefined && answerer.record.process.pid !== child.launch.pid;
  }

  /** Throws a `BootFailure` if the worker is at fault, and any other error if the gateway is. */
  async #boot(child: Child): Promise<void> {
    const { registry, log } = this.#context;
    const isWanted = () => child.state !== 'stopping' && !this.#stopped;
    try {
      this.#bind(child, await awaitBoot(child, this.settings, this.#context, this.#identification, isWanted));
    } catch (error) {
      if (!(error instanceof BootFailure)) throw error;
      await this.#retire(child, 0);
      const tail = child.launch.output?.tail ?? [];
      const output = tail.length > 0 ? ` Its last output:\n${tail.join('\n')}` : '';
      const failure = new BootFailure(`${child.name} ${error.message}.${output}`);
      if (error.isFinal) {
        this.#hopeless = !registry.ready;
        this.bootError = failure;
      }
      throw failure;
    }
    this.#tryAgainNow();
    log.info({ worker: child.name, worker_id: child.id, worker_pid: child.pid }, 'ready');
    registry.setState(child, 'ready');
    this.#upkeep.restore(child);
  }

  async #inherit(child: Child): Promise<void> {
    if (child.inheritedAtMs === undefined) return;
    const isWanted = () => !this.#stopped && this.#children.has(child);
    await inherit(child, child.inheritedAtMs, this.#identification, isWanted, {
      keep: (answerer) => {
        child.inheritedAtMs = undefined;
        this.#bind(child, answerer);
        this.#upkeep.save(child);
      },
      lose: (change) => this.#answererChanged(child, change),
    });
  }

  /** The launch goes on, and whatever answers next at its address is a new worker. */
  #answererChanged(old: Child, change: Change): void {
    const { registry, log, onRestart } = this.#context;
    // The exit of the process that the gateway started is reported with its cause, a moment later.
    const leader = old.launch.process;
    if (change === 'exited' && !old.needsConfirming && leader && isEnding(leader)) return;
    const { active } = old;
    if (old.state !== 'stopping') {
      log.warn({ worker: old.name, worker_id: old.id }, `${CHANGES[change]}${lostSessions(old)}`);
      onRestart('exited');
    }
    const record = { ...old.record(), id: randomId(), answerer: undefined };
    const child = new Child({ ...record, state: active ? 'starting' : 'stopping' }, old.launch);
    old.successor = child;
    this.#upkeep.save(child);
    // The new worker comes first, so that requests wait for it instead of finding no worker at all.
    this.#enrol(child);
    this.#forget(old);
    if (active) void this.#fill(child);
    else if (old.state === 'draining') void this.#retire(child);
    registry.remove(old);
  }

  async #retire(child: Child, timeoutMs = this.settings.stopTimeoutMs): Promise<void> {
    if (child.launch.exit !== undefined) return;
    this.#context.registry.setState(child, 'stopping');
    await child.launch.terminate(timeoutMs);
  }

  #exited(child: Child): void {
    const { registry, log, onRestart } = this.#context;
    const fields = { worker: child.name, worker_id: child.id };
    const hasServed = child.state !== 'starting' || child.isSuccessor;
    if (child.state === 'stopping') log.info(fields, `stopped${lostSessions(child)}`);
    else if (hasServed) {
      log.error(fields, `${child.launch.exit}${lostSessions(child)}`);
      this.#backoff.crashed(nowMs() - (child.isSuccessor ? child.launch.sinceMs : child.stateSinceMs), nowMs());
      // A successor's predecessor has been counted already.
      if (child.state !== 'starting') onRestart('exited');
    }
    this.#forget(child);
    this.#upkeep.records.remove(child.record());
    registry.remove(child);
    // With its replacement in the worker registry, a new seed waits instead of being refused.
    if (this.#timer && !this.#stopped && hasServed) this.#fitSize(nowMs());
  }

  #forget(child: Child): void {
    this.#children.delete(child);
    child.pin?.release();
  }

  #hasExited(child: Child): boolean {
    child.launch.poll();
    return !this.#context.registry.confirm(child.id);
  }

  #active(): Child[] {
    return [...this.#children].filter((child) => child.active && !this.#candidates.has(child));
  }
}
