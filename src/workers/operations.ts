// What an operator asks of the pool. Each operation resolves when its effect is complete.
import { isDrained } from '../sessions/placement.js';
import { nowMs } from '../system/clock.js';
import { plural } from '../system/text.js';
import { until } from '../system/wait.js';
import type { PoolContext } from './context.js';
import { SessionSupervisor } from './per-session/supervisor.js';
import type { Pool } from './pool.js';
import type { PoolWorker } from './pool-worker.js';
import { Scaler } from './started/scaler.js';
import type { Supervisor } from './started/supervisor.js';

const PROGRESS_MS = 1000;
const MAX_LISTED = 16;

type Progress = (message: string) => void;

interface Restart {
  readonly workers: PoolWorker[];
  readonly deadlineAfterMs: number;
  readonly progress: Progress;
  readonly moves: boolean;
  readonly surge: number;
}

export class Operations {
  #restarting = false;

  constructor(
    private readonly pool: Pool,
    private readonly context: PoolContext,
    private readonly isStopping: () => boolean,
  ) {}

  async drain(names: string[], deadlineAfterMs: number, progress: Progress, moves = false): Promise<string> {
    const workers = this.#named(names);
    for (const worker of workers) this.pool.drain(worker, nowMs() + deadlineAfterMs, moves);
    const list = workers.map(({ name }) => name).join(', ');
    if (this.pool.supervisor) {
      await this.#awaitExit(workers, this.#adviser(deadlineAfterMs, moves, false, progress));
      return `Drained and stopped ${list}.${this.#cutShort(workers)}`;
    }
    const busy = await this.#awaitDrained((worker) => workers.includes(worker), deadlineAfterMs, progress);
    if (busy.length > 0)
      throw new Error(
        `the deadline has passed, and the gateway cannot stop these workers: ${busy.map(waitingFor).join('; ')}`,
      );
    return `Drained ${list}, which can be stopped now.`;
  }

  /** Waits until every worker could stop. Returns the number of sessions that are still open at the deadline. */
  async quiesce(deadlineAfterMs: number, progress: Progress): Promise<number> {
    return openSessions(await this.#awaitDrained(() => true, deadlineAfterMs, progress));
  }

  /** `surge` workers are replaced at a time. After a failure no further one is begun. */
  async restart(
    names: string[],
    deadlineAfterMs: number,
    progress: Progress,
    moves = false,
    surge = 1,
  ): Promise<string> {
    const supervisor = this.#supervisor('restart');
    const workers = names.length > 0 ? this.#named(names) : this.context.registry.list();
    if (this.#restarting)
      throw new Error('a restart is in progress already. To hurry it, use "drain WORKER --deadline 1m"');
    const plan = { workers, deadlineAfterMs, progress, moves, surge };
    this.#restarting = true;
    try {
      const result = await (supervisor instanceof SessionSupervisor
        ? this.#renew(supervisor, plan)
        : this.#replaceInTurn(supervisor, plan));
      supervisor.failedRestart = undefined;
      return result;
    } finally {
      this.#restarting = false;
    }
  }

  async #replaceInTurn(supervisor: Supervisor, { workers, deadlineAfterMs, progress, moves, surge }: Restart) {
    const { registry, onRestart } = this.context;
    const waiting = [...workers];
    const advise = this.#adviser(deadlineAfterMs, moves, surge < workers.length, progress);
    /** The first replacement imports a preloaded app anew, and the others are forked from that. */
    let first: Promise<PoolWorker> | undefined;
    const replace = async (old: PoolWorker) => {
      if (first && supervisor.preloader) await first;
      const replaced = supervisor.replace(old, deadlineAfterMs, moves, !first);
      first ??= replaced;
      return replaced;
    };
    const replaceNext = async () => {
      for (let worker = waiting.shift(); worker; worker = waiting.shift()) {
        // Under a master, another worker may have taken this one's place, and the successor runs the old command too.
        const old = worker.latest;
        if (registry.has(old) && old.active) {
          progress(`starting a replacement for ${old.name}`);
          const { name } = await replace(old).catch((error) => {
            waiting.length = 0;
            throw restartFailure(supervisor, `${old.name} goes on serving`, error);
          });
          onRestart('asked');
          progress(`${name} is ready`);
        } else this.pool.drain(old, nowMs() + deadlineAfterMs, moves);
        await this.#awaitExit([old], advise);
      }
    };
    for (const worker of workers) worker.latest.isLeaving = true;
    await Promise.all(Array.from({ length: Math.min(surge, workers.length) }, replaceNext)).finally(() => {
      for (const worker of workers) worker.latest.isLeaving = false;
    });
    return `Restarted ${plural(workers.length, 'worker')}.${this.#cutShort(workers)}`;
  }

  /** Where each session has a worker of its own, a restart waits for old sessions only if they are to move or have a deadline. */
  async #renew(supervisor: SessionSupervisor, { workers, deadlineAfterMs, progress, moves }: Restart) {
    const { registry, onRestart } = this.context;
    const isOfAll = workers.length === registry.list().length;
    await supervisor.renew().catch((error) => {
      throw restartFailure(supervisor, 'the present workers go on serving', error);
    });
    onRestart('asked');
    const old = (isOfAll ? registry.list() : workers).filter(
      (worker) => worker.use === 'taken' && registry.has(worker),
    );
    const ifRebuilt = this.context.policy().recovery?.rebuilds ? ' One whose worker dies is rebuilt on the new.' : '';
    if (!moves && deadlineAfterMs === Infinity)
      return `Restarted. New sessions get the new code, and ${plural(openSessions(old), 'open session')} will finish on the old.${ifRebuilt}`;
    for (const worker of old) this.pool.drain(worker, nowMs() + deadlineAfterMs, moves);
    await this.#awaitExit(old, this.#adviser(deadlineAfterMs, moves, false, progress));
    return `Restarted ${plural(old.length, 'worker')}.${this.#cutShort(old)}`;
  }

  async scale(count: number, deadlineAfterMs: number, progress: Progress, moves = false): Promise<string> {
    const scaler = this.#supervisor('scale');
    if (!(scaler instanceof Scaler))
      throw new Error(
        'with workers.per_session there is a worker for each session. Change workers.max or workers.warm',
      );
    const { elastic } = scaler;
    if (elastic && (count < elastic.min || count > elastic.max)) {
      throw new Error(
        `this pool is elastic, from ${elastic.min} to ${elastic.max} workers. Change workers.min or workers.max`,
      );
    }
    const before = scaler.size;
    const leaving = scaler.resize(count);
    for (const worker of leaving) this.pool.drain(worker, nowMs() + deadlineAfterMs, moves);
    const limitMs = nowMs() + scaler.bootLimitMs;
    const isReady = () => scaler.readyCount >= Math.min(count, scaler.size);
    const isOver = () => isReady() || scaler.bootError !== undefined || nowMs() >= limitMs;
    await this.#await(isOver, () => `${scaler.readyCount} of ${count} workers are ready`, progress);
    const failure = scaler.bootError ?? (isReady() ? undefined : new Error('its workers do not stay up'));
    if (failure) {
      scaler.resize(Math.max(Math.min(before, count), scaler.readyCount));
      throw new Error(`the pool stays at ${plural(scaler.size, 'worker')}: ${failure.message}`);
    }
    await this.#awaitExit(leaving, this.#adviser(deadlineAfterMs, moves, false, progress));
    return `The pool has ${plural(scaler.size, 'worker')}.${this.#cutShort(leaving)}`;
  }

  /** Returns those of the wanted workers that are not drained at the deadline. */
  #awaitDrained(wanted: (worker: PoolWorker) => boolean, deadlineAfterMs: number, progress: Progress) {
    const { registry, policy } = this.context;
    const isBusy = ({ load }: PoolWorker) => !isDrained(load, nowMs(), policy().closeRetryWindowMs);
    const busy = () => [...registry.all()].filter(wanted).filter(isBusy);
    return this.#awaitNone(busy, nowMs() + deadlineAfterMs, progress);
  }

  #awaitExit(workers: PoolWorker[], progress: Progress) {
    const left = () => workers.map(({ latest }) => latest).filter((worker) => this.context.registry.has(worker));
    return this.#awaitNone(left, Infinity, progress);
  }

  /** Waits until `left` returns no worker, and returns those that remain at the deadline. */
  async #awaitNone(left: () => PoolWorker[], deadlineMs: number, progress: Progress): Promise<PoolWorker[]> {
    const isOver = () => left().length === 0 || nowMs() >= deadlineMs;
    await this.#await(isOver, () => listOf(left()), progress);
    return left();
  }

  async #await(isOver: () => boolean, describe: () => string, progress: Progress): Promise<void> {
    let last = '';
    for (let waitMs = 200; !(await until(() => isOver() || this.isStopping(), waitMs)); waitMs = PROGRESS_MS) {
      const message = describe();
      // The number of requests changes all the time, and is no news.
      const news = message.replace(/\d+ requests?/g, '');
      if (news !== last) progress(message);
      last = news;
    }
    if (this.isStopping()) throw new Error('the gateway is stopping');
  }

  /** Passes progress on, and follows the first news of a draining worker with what would hurry it. */
  #adviser(deadlineAfterMs: number, moves: boolean, othersWait: boolean, progress: Progress): Progress {
    const canMove = this.context.policy().recovery?.rebuilds;
    const ways = [
      ...(deadlineAfterMs === Infinity
        ? ['"drain WORKER --deadline 1m" stops a worker then, whatever it still holds']
        : []),
      ...(canMove && !moves ? ['"drain WORKER --move" takes its sessions elsewhere'] : []),
      ...(othersWait ? ['"restart --surge all" would not have the other workers wait for it'] : []),
    ];
    return (message) => {
      progress(message);
      if (ways.length > 0 && message.includes('is draining')) progress(`To hurry: ${ways.splice(0).join('; ')}.`);
    };
  }

  #cutShort(workers: PoolWorker[]): string {
    const open = openSessions(workers);
    const unseeded = workers.reduce((sum, { load }) => sum + load.sessions.unseeded, 0);
    const counts = [
      open > 0 && plural(open, 'open session'),
      unseeded > 0 && plural(unseeded, 'quiet unseeded session'),
    ];
    const sessions = counts.filter(Boolean).join(' and ');
    if (!sessions) return '';
    return this.context.policy().recovery?.rebuilds ? ` Left ${sessions} to be rebuilt or lost.` : ` Lost ${sessions}.`;
  }

  #supervisor(verb: string): Supervisor {
    if (this.pool.supervisor) return this.pool.supervisor;
    throw new Error(
      `the gateway can ${verb} only workers that it starts (workers.command). Use drain, and ${verb} them yourself`,
    );
  }

  /** Finds workers by name, or by the start of a worker ID. */
  #named(names: string[]): PoolWorker[] {
    const all = this.context.registry.list();
    return [...new Set(names)].map((name) => {
      const [match, other] = all.filter(
        (worker) => worker.name === name || (name.length >= 4 && worker.id.startsWith(name)),
      );
      if (match && !other) return match;
      throw new Error(
        `"${name}" does not name one worker. The workers are ${all.map((worker) => worker.name).join(', ')}`,
      );
    });
  }
}

function restartFailure(supervisor: Supervisor, whatStays: string, error: Error): Error {
  const message = `the restart has stopped, and ${whatStays}: ${error.message}`;
  supervisor.failedRestart = { message, atMs: Date.now() };
  return new Error(message);
}

function waitingFor({ name, state, load, movesSessions }: PoolWorker): string {
  if (state === 'stopping') return `${name} is stopping`;
  if (load.sessions.open + load.inFlight > 0 || load.sessions.ended + load.sessions.unseeded === 0) {
    const left = `${plural(load.sessions.open, 'open session')}, ${plural(load.inFlight, 'request')}`;
    return `${name} is draining: ${left}${movesSessions ? '. If one cannot be moved, it stays and the log says why' : ''}`;
  }
  return `${name} is draining: its ended and unseeded sessions must be quiet for sessions.close_retry_window`;
}

function listOf(workers: PoolWorker[]): string {
  const more = workers.length > MAX_LISTED ? [`and ${workers.length - MAX_LISTED} more`] : [];
  return [...workers.slice(0, MAX_LISTED).map(waitingFor), ...more].join('; ');
}

function openSessions(workers: PoolWorker[]): number {
  return workers.reduce((sum, { load }) => sum + load.sessions.open, 0);
}
