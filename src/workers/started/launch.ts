import { spawn } from 'node:child_process';
import type { StartedSettings } from '../../config/pool-settings.js';
import type { Address } from '../../sessions/worker.js';
import { nowMs } from '../../system/clock.js';
import { identify, isRunning, type ProcessIdentity } from '../../system/process-identity.js';
import type { PoolContext } from '../context.js';
import { removeRecord, type WorkerRecord, writeRecord } from '../records.js';
import { isShortage, reportFailure } from '../shortage.js';
import { Output } from './output.js';
import { ID_VARIABLE, killLeftovers, terminate } from './processes.js';
import { whyNotSpawned } from './spawn-error.js';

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
  }

  openOutput(): Output {
    this.output ??= new Output(this.id, this.record.name, this.context, this.pid);
    return this.output;
  }

  /** Throws if the launch's files cannot be written. A command that cannot be run is reported as an exit. */
  spawn({ command, env, cwd }: StartedSettings): void {
    const { name, address, slot = 0, hashSeed } = this.record;
    const fd = this.#createFiles();
    const [program = '', ...args] = command.map((word) => fill(word, address, slot));
    const own = Object.fromEntries(Object.entries(env).map(([key, value]) => [key, fill(value, address, slot)]));
    const environ = {
      ...environment(name, address),
      ...own,
      ...(hashSeed && { PYTHONHASHSEED: hashSeed }),
      [ID_VARIABLE]: this.id,
    };
    const failed = (error: unknown) => {
      if (isShortage(error)) this.shortage = error;
      this.#exited(`could not start: ${whyNotSpawned(error, program, cwd, environ)}`);
    };
    try {
      const child = spawn(program, args, {
        cwd,
        env: environ,
        // In a process group of its own, the worker can be ended with its children, and gets no Ctrl-C of the gateway's.
        detached: true,
        stdio: ['ignore', fd, fd],
      });
      child.on('error', failed).unref();
      child.on('exit', (code, signal) => {
        this.#reaped = true;
        this.#leaderExited(signal ? `was killed by ${signal}` : `exited with code ${code}`);
      });
      this.pid = child.pid;
    } catch (error) {
      process.nextTick(failed, error);
    }
    this.poll();
  }

  poll(): void {
    if (this.exit !== undefined || this.pid === undefined) return;
    // An adopted process is no child of this one, so its exit has to be looked for.
    if (this.record.process && !this.#leaderRuns()) this.#leaderExited('exited');
    try {
      if (!this.#reaped) this.process ??= identify(this.pid);
    } catch (error) {
      reportFailure(this.context.onTrouble, `identify the process of ${this.record.name}`, error);
    }
  }

  async terminate(timeoutMs: number): Promise<void> {
    this.#stopping = true;
    if (this.pid !== undefined && this.exit === undefined)
      await terminate({ id: this.id, pid: this.pid, leaderRuns: () => this.#leaderRuns() }, timeoutMs);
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
  }

  /** The record is written before the command runs, so that no worker ever runs unrecorded. */
  #createFiles(): number {
    try {
      writeRecord(this.context.runtimeDir, this.record);
      return this.openOutput().fd;
    } catch (error) {
      removeRecord(this.context.runtimeDir, this.record);
      throw error;
    }
  }

  #leaderRuns(): boolean {
    return this.record.process ? isRunning(this.record.process) : !this.#reaped;
  }

  /** In a stop, a script can be gone long before the server that it started has shut down. */
  #leaderExited(how: string): void {
    if (!this.#stopping) this.#exited(how);
  }

  #exited(how: string): void {
    if (this.exit !== undefined || !this.#watched) return;
    this.exit = how;
    if (this.pid !== undefined) void killLeftovers(this.id, this.pid);
    this.output?.finish();
    this.onExit();
  }
}

/** The user's seed, or else the gateway's. Undefined if the user has asked for a random one in each process. */
export function hashSeedOf({ env }: StartedSettings, slot: number, context: PoolContext): string | undefined {
  const seed =
    (env.PYTHONHASHSEED?.replaceAll('{slot}', String(slot)) ?? process.env.PYTHONHASHSEED) || context.hashSeed();
  return /^\d+$/.test(seed) ? seed : undefined;
}

function fill(template: string, address: Address, slot: number): string {
  const text = template.replaceAll('{slot}', String(slot));
  return 'path' in address
    ? text.replaceAll('{socket}', () => address.path)
    : text.replaceAll('{port}', String(address.port));
}

function environment(name: string, address: Address): NodeJS.ProcessEnv {
  return {
    ...process.env,
    PYTHONUNBUFFERED: '1',
    // Over a Unix socket uvicorn believes X-Forwarded-* only with this. Only the gateway can reach that socket.
    ...('path' in address ? { FORWARDED_ALLOW_IPS: '*', UVICORN_FORWARDED_ALLOW_IPS: undefined } : {}),
    // uvicorn would start this many processes behind one address.
    WEB_CONCURRENCY: undefined,
    SESSION_GATEWAY_WORKER_NAME: name,
  };
}
