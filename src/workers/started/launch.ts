import { spawn } from 'node:child_process';
import fs from 'node:fs';
import type { StartedSettings } from '../../config/pool-settings.js';
import { nowMs } from '../../system/clock.js';
import { messageOf } from '../../system/log.js';
import { workerDir, workerSocket } from '../../system/paths.js';
import { identify, isRunning, type ProcessIdentity } from '../../system/process-identity.js';
import { whyNotSpawned } from '../../system/spawn-error.js';
import { describeExit } from '../../system/text.js';
import type { PoolContext } from '../context.js';
import { removeRecord, type WorkerRecord, workerFile, writeRecord } from '../records.js';
import { isStartShortage, reportFailure } from '../shortage.js';
import { BootCancelled } from './boot-errors.js';
import { commandFor } from './command.js';
import type { Importer } from './importer.js';
import { Output } from './output.js';
import { killLeftovers, terminate, watchedLeaders } from './processes.js';

/**
 * One run of `workers.command`, by this gateway or an earlier one: a process group and its output. It holds one worker
 * at a time, and several in turn if it has a master that replaces its child.
 */
export class Launch {
  /** The ID of its first worker, which names its files and marks its processes. */
  readonly id: string;
  readonly sinceMs = nowMs();
  pid: number | undefined;
  /** The leader, which is the process that the gateway started. Undefined until its identity could be read. */
  process: ProcessIdentity | undefined;
  /** How the launch ended, once it has. */
  exit: string | undefined = undefined;
  /** Why the command never ran, if the gateway itself was the cause. */
  shortage: unknown = undefined;
  /** Undefined if the output file could not be opened at adoption. */
  output: Output | undefined;
  onExit: () => void = () => {};
  /** Of a fork: resolves once its process is known, or has failed to start. */
  started: Promise<void> | undefined;
  #importer: Importer | undefined;
  #reaped = false;
  #stopping = false;
  #watched = true;

  constructor(
    /** The record as it was at the beginning. It names a process only if the launch was adopted. */
    private readonly record: WorkerRecord,
    private readonly context: PoolContext,
  ) {
    this.id = record.launch ?? record.id;
    this.process = record.process;
    this.pid = record.process?.pid;
    if (this.pid !== undefined) watchedLeaders.add(this.pid);
  }

  openOutput(): Output {
    this.output ??= new Output(this.id, this.record.name, this.context, this.pid);
    return this.output;
  }

  /** Throws if the launch's files cannot be written. A command that cannot be run is reported as an exit. */
  spawn(settings: StartedSettings): void {
    const fd = this.#createFiles(settings);
    const { runtimeDir } = this.context;
    const { program, args, cwd, env } = commandFor(settings, this.record, runtimeDir);
    const environ = { ...process.env, ...env };
    const failed = (error: unknown) => this.#failedToStart(error, whyNotSpawned(error, program, cwd, environ));
    try {
      const child = spawn(program, args, {
        cwd,
        env: environ,
        // In a process group of its own, the worker can be ended with its children, and gets no Ctrl-C of the gateway's.
        detached: true,
        stdio: ['ignore', fd, fd],
      });
      child.on('error', failed).unref();
      child.on('exit', (code, signal) => this.#onReaped(code, signal));
      this.#onStarted(child.pid);
    } catch (error) {
      process.nextTick(failed, error);
    }
  }

  /** Like `spawn`, but the process comes a moment later, when `started` resolves. */
  fork(importer: Importer, randomSeed: string | undefined): void {
    const { settings } = importer;
    const { runtimeDir } = this.context;
    const { cwd, env } = commandFor(settings, this.record, runtimeDir);
    const [socket, log] = [workerSocket(runtimeDir, this.id), workerFile(runtimeDir, this.id, 'log')];
    this.#createFiles(settings);
    this.#importer = importer;
    const order = {
      id: this.id,
      socket,
      log,
      cwd: cwd === settings.appDir ? null : cwd,
      env,
      seed: randomSeed ?? null,
    };
    this.started = importer
      .fork(order, (code, signal) => this.#onReaped(code, signal))
      .then(
        (pid) => this.#onStarted(pid),
        (error) => this.#failedToStart(error, messageOf(error)),
      );
  }

  get isForked(): boolean {
    return this.#importer !== undefined;
  }

  poll(): void {
    if (this.exit !== undefined || this.pid === undefined) return;
    if (this.#isUnreported && !this.#leaderRuns()) this.#leaderExited('exited');
    try {
      if (!this.#reaped) this.process ??= identify(this.pid);
    } catch (error) {
      reportFailure(this.context.onTrouble, `identify the process of ${this.record.name}`, error);
    }
  }

  async terminate(timeoutMs: number): Promise<void> {
    this.#stopping = true;
    if (this.pid === undefined) await this.started;
    const { id, pid, record } = this;
    if (pid !== undefined && this.exit === undefined)
      await terminate(
        { id, pid, leaderRuns: () => this.#leaderRuns(), isOneOfMany: record.use !== undefined },
        timeoutMs,
      );
    this.#exited('was stopped');
  }

  /** Leaves the processes running, for the next gateway. */
  abandon(): void {
    if (this.exit === undefined && this.#watched) {
      this.output?.relay(1);
      this.output?.close();
      this.output = undefined;
    }
    this.#watched = false;
    watchedLeaders.delete(this.pid ?? 0);
  }

  /** The record is written before the command runs, so that no worker ever runs unrecorded. */
  #createFiles({ hasOwnDir }: StartedSettings): number {
    try {
      writeRecord(this.context.runtimeDir, this.record);
      if (hasOwnDir) fs.mkdirSync(workerDir(this.context.runtimeDir, this.id), 0o700);
      return this.openOutput().fd;
    } catch (error) {
      removeRecord(this.context.runtimeDir, this.record);
      throw error;
    }
  }

  /** Whether its exit has to be looked for, since the process that started it has gone. */
  get #isUnreported(): boolean {
    return this.record.process !== undefined || this.#importer?.isGone === true;
  }

  #leaderRuns(): boolean {
    return !this.#reaped && (!this.#isUnreported || (this.process !== undefined && isRunning(this.process)));
  }

  #onStarted(pid: number | undefined): void {
    this.pid = pid;
    if (pid !== undefined && this.exit === undefined) watchedLeaders.add(pid);
    this.poll();
  }

  #failedToStart(error: unknown, why: string): void {
    if (isStartShortage(error) || error instanceof BootCancelled) this.shortage = error;
    this.#exited(`could not start: ${why}`);
  }

  #onReaped(code: number | null, signal: string | null): void {
    this.#reaped = true;
    this.#leaderExited(describeExit(code, signal));
  }

  /** In a stop, a script can be gone long before the server that it started has shut down. */
  #leaderExited(how: string): void {
    if (!this.#stopping) this.#exited(how);
  }

  #exited(how: string): void {
    if (this.exit !== undefined || !this.#watched) return;
    this.exit = how;
    watchedLeaders.delete(this.pid ?? 0);
    if (this.pid !== undefined || this.isForked) killLeftovers(this.id, this.pid);
    this.output?.finish();
    this.onExit();
  }
}
