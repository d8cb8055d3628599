import { randomId } from '../sessions/ids.js';
import { isDrained, seats } from '../sessions/placement.js';
import type { PoolSettings, StartedSettings } from '../sessions/pool-settings.js';
import type { Address } from '../sessions/worker.js';
import { nowMs } from '../system/clock.js';
import { messageOf } from '../system/log.js';
import { workerSocket } from '../system/paths.js';
import { tryPort } from '../system/ports.js';
import { isRunning } from '../system/process-identity.js';
import { sleep, until } from '../system/wait.js';
import { Backoff } from './backoff.js';
import { Child } from './child.js';
import { Elastic } from './elastic.js';
import type { Pool, PoolContext } from './pool.js';
import { HealthWatch, probe } from './probe.js';
import { startedRecords, stopOrphans } from './processes.js';
import type { WorkerRecord } from './records.js';
import type { Member } from './roster.js';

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
  readonly #health: HealthWatch;
  #timer: NodeJS.Timeout | undefined;
  /** Boots under way, each counted until its failure has been taken into account. */
  #filling = 0;
  #recycleNotBeforeMs = 0;
  #hopeless = false;
  #stopped = false;

  constructor(settings: StartedSettings, context: PoolContext) {
    this.settings = settings;
    this.size = settings.count;
    this.#context = context;
    this.#health = new HealthWatch(context.roster, () => this.settings, context.log);
    // A killed process closes its sockets a moment before its exit can be seen.
    context.roster.examine = async (member) => void (await until(() => this.#hasExited(member), 500, 10));
    context.roster.onChange((event, member) => event === 'changed' && this.#save(member as Child));
  }

  adopt(): void {
    const { runtimeDir, log } = this.#context;
    const records = startedRecords(runtimeDir);
    const living = records.filter(
      (record) => record.state !== 'stopping' && record.process && isRunning(record.process),
    );
    void stopOrphans(
      runtimeDir,
      records.filter((record) => !living.includes(record)),
      this.settings.stopTimeoutMs,
    );
    for (const record of living) {
      const child = this.#enrol(record);
      log.info({ worker: child.name, worker_id: child.id, worker_pid: child.pid }, 'adopted');
      if (child.state === 'starting') void this.#fill(child);
    }
    // A pool that was scaled keeps its size, rather than draining workers that nobody asked it to.
    this.size = Math.max(this.size, this.#active().length);
  }

  async start(): Promise<void> {
    const { roster } = this.#context;
    const adoptedAny = roster.ready;
    this.#timer = setInterval(() => this.#reconcile(), TICK_MS);
    this.#reconcile();
    if (adoptedAny) return;
    const givenUp = () => this.#hopeless || this.#backoff.bootFailures >= BOOT_TRIES_AT_START;
    await until(() => this.#stopped || this.readyCount >= this.size || givenUp());
    if (this.bootError && (this.#hopeless || !roster.ready)) throw this.bootError;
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
  resize(size: number): Member[] {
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

  drain(member: Member, deadlineMs: number): void {
    member.drainDeadlineMs = Math.min(member.drainDeadlineMs, deadlineMs);
    if (member.state === 'starting') void this.#retire(member as Child);
    else if (member.active) {
      this.#context.log.info({ worker: member.name, sessions: member.load.sessions.open }, 'draining');
      this.#context.roster.setState(member, 'draining');
    }
  }

  /** Drains the old worker once a new one is ready. If that cannot boot, this throws and the old one stays. */
  async replace(old: Member, deadlineAfterMs: number): Promise<Member> {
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
    if (keep) for (const child of children) child.abandon();
    else await Promise.all(children.map((child) => this.#retire(child)));
  }

  /** Does not wait out `stop_timeout`. */
  kill(): void {
    for (const child of this.#children) if (child.state === 'stopping') void child.terminate(0);
  }

  #reconcile(): void {
    for (const child of this.#children) child.poll();
    if (this.#stopped) return;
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
    const cost = ({ state, load }: Member) => (state === 'starting' ? -2 : state === 'unhealthy' ? -1 : seats(load));
    const surplus = active.length > this.size ? active.reverse().sort((a, b) => cost(a) - cost(b)) : [];
    for (const child of surplus.slice(0, active.length - this.size)) this.drain(child, Infinity);
    if (now < this.#backoff.notBeforeMs) return;
    // While boots fail, one at a time finds out whether they still do.
    const atOnce = Math.min(this.size - this.readyCount, this.#backoff.bootFailures > 0 ? 1 : Infinity);
    while (this.#filling < atOnce) void this.#fill();
  }

  async #fill(adopted?: Child): Promise<void> {
    const launchedAtMs = nowMs();
    this.#filling++;
    try {
      await this.#boot(adopted ?? (await this.#launch()));
    } catch (error) {
      if (this.#stopped || error instanceof Dismissed) return;
      this.bootError = error as Error;
      this.#backoff.failedToBoot(launchedAtMs, nowMs());
      this.#context.onRestart('boot_failed');
      this.#context.log.error({}, messageOf(error).split('\n')[0]?.replace(' Its last output:', '') ?? '');
    } finally {
      this.#filling--;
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
    const child = this.#enrol({ version: 1, id, name: `worker-${number}`, address, state: 'starting' });
    child.spawn(this.settings);
    return child;
  }

  async #newAddress(id: string): Promise<Address> {
    if (this.settings.listensOn === 'socket') return { path: workerSocket(this.#context.runtimeDir, id) };
    for (;;) {
      const port = await tryPort('127.0.0.1', 0);
      // A worker that is still booting has not bound its port yet.
      if (![...this.#children].some(({ address }) => 'port' in address && address.port === port))
        return { host: '127.0.0.1', port };
    }
  }

  #enrol(record: WorkerRecord): Child {
    const { runtimeDir, log, roster } = this.#context;
    const child = new Child(runtimeDir, record, log, (exited) => this.#exited(exited));
    this.#children.add(child);
    roster.add(child);
    return child;
  }

  async #boot(child: Child): Promise<void> {
    const { roster, log, onFirstReply } = this.#context;
    const { healthPath, startTimeoutMs } = this.settings;
    const deadlineMs = nowMs() + startTimeoutMs;
    const fail = async (cause: string) => {
      await this.#retire(child, 0);
      const output = child.output.tail.length > 0 ? ` Its last output:\n${child.output.tail.join('\n')}` : '';
      return new Error(`${child.name} ${cause}.${output}`);
    };
    for (let waitMs = 10; ; waitMs = Math.min(100, waitMs + 10)) {
      const { problem, setCookie } = await probe(child.address, healthPath, Math.max(1, deadlineMs - nowMs()));
      if (child.state === 'stopping' || this.#stopped)
        throw new Dismissed(`${child.name} was stopped before it was ready`);
      if (child.exit !== undefined) throw await fail(`${child.exit}${child.pid ? ' before it was ready' : ''}`);
      try {
        if (problem !== undefined && nowMs() >= deadlineMs)
          throw new Error(`was not ready within workers.start_timeout (${problem})`);
        if (problem === undefined) onFirstReply(setCookie);
      } catch (error) {
        const failure = await fail(messageOf(error));
        this.#hopeless = !roster.ready;
        this.bootError = failure;
        throw failure;
      }
      if (problem === undefined) break;
      await sleep(waitMs);
    }
    this.#tryAgainNow();
    log.info({ worker: child.name, worker_id: child.id, worker_pid: child.pid }, 'ready');
    roster.setState(child, 'ready');
  }

  async #retire(child: Child, timeoutMs = this.settings.stopTimeoutMs): Promise<void> {
    if (child.exit !== undefined) return;
    this.#context.roster.setState(child, 'stopping');
    await child.terminate(timeoutMs);
  }

  #exited(child: Child): void {
    const { roster, log, onRestart } = this.#context;
    const { open } = child.load.sessions;
    const lost = open > 0 ? `; its ${open} open session${open > 1 ? 's are' : ' is'} lost` : '';
    const fields = { worker: child.name, worker_id: child.id };
    if (child.state === 'stopping') log.info(fields, `stopped${lost}`);
    else if (child.state !== 'starting') {
      log.error(fields, `${child.exit}${lost}`);
      this.#backoff.crashed(nowMs() - child.stateSinceMs, nowMs());
      onRestart('exited');
    }
    this.#children.delete(child);
    roster.remove(child);
    // With its replacement in the roster, a new seed waits instead of being refused.
    if (this.#timer && !this.#stopped && child.state !== 'starting') this.#fitSize(nowMs());
  }

  #hasExited(member: Member): boolean {
    (member as Child).poll();
    return !this.#context.roster.has(member);
  }

  #active(): Child[] {
    return [...this.#children].filter((child) => child.active && !this.#candidates.has(child));
  }

  #save(child: Child): void {
    try {
      child.save();
    } catch (error) {
      this.#context.log.error({ worker: child.name }, `cannot update its record: ${messageOf(error)}`);
    }
  }
}

/** A worker was no longer wanted before it was ready, which is no failure. */
class Dismissed extends Error {}
