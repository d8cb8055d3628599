import { spawn } from 'node:child_process';
import type { StartedSettings } from '../config/pool-settings.js';
import type { Address } from '../sessions/worker.js';
import { nowMs } from '../system/clock.js';
import { identify, isRunning, type ProcessIdentity } from '../system/process-identity.js';
import { Output } from './output.js';
import type { PoolContext } from './pool.js';
import { ID_VARIABLE, killLeftovers, terminate } from './processes.js';
import type { WorkerRecord } from './records.js';
import { isShortage, reportFailure } from './shortage.js';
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
  /** Undefined until it could be read. */
  process: ProcessIdentity | undefined;
  /** How it ended, once it has. */
  exit: string | undefined = undefined;
  /** Why it never ran, if the gateway itself was the cause. */
  shortage: unknown = undefined;
  /** Undefined if its file could not be opened at adoption. */
  output: Output | undefined;
  onExit: () => void = () => {};
  readonly #name: string;
  readonly #address: Address;
  readonly #context: PoolContext;
  readonly #adopted: boolean;
  #reaped = false;
  #stopping = false;
  #watched = true;

  constructor(record: WorkerRecord, context: PoolContext) {
    this.id = record.launch ?? record.id;
    this.process = record.process;
    this.pid = record.process?.pid;
    this.#name = record.name;
    this.#address = record.address;
    this.#context = context;
    this.#adopted = record.process !== undefined;
  }

  openOutput(): Output {
    const { runtimeDir, log, registry } = this.#context;
    const sink = {
      line: (text: string) => log.info({ worker: this.#name, output: true }, text),
      dropped: (bytes: number) => {
        registry.droppedOutputBytes += bytes;
      },
    };
    this.output ??= new Output(runtimeDir, this.id, sink, this.pid);
    return this.output;
  }

  spawn({ command, env, cwd }: StartedSettings): void {
    const [program = '', ...args] = command.map((word) => fill(word, this.#address));
    const own = Object.fromEntries(Object.entries(env).map(([name, value]) => [name, fill(value, this.#address)]));
    const environ = { ...environment(this.#name, this.#address), ...own, [ID_VARIABLE]: this.id };
    const failed = (error: unknown) => {
      if (isShortage(error)) this.shortage = error;
      this.#exited(`could not start: ${whyNotSpawned(error, program, cwd, environ)}`);
    };
    try {
      const { fd } = this.openOutput();
      const child = spawn(program, args, {
        cwd,
        env: environ,
        // A group of its own: its children end with it, and a Ctrl-C reaches the gateway alone.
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
    if (this.#adopted && !this.#leaderRuns()) this.#leaderExited('exited');
    try {
      if (!this.#reaped) this.process ??= identify(this.pid);
    } catch (error) {
      reportFailure(this.#context.onTrouble, `identify the process of ${this.#name}`, error);
    }
  }

  async terminate(timeoutMs: number): Promise<void> {
    this.#stopping = true;
    if (this.pid !== undefined && this.exit === undefined)
      await terminate({ id: this.id, pid: this.pid, leaderRuns: () => this.#leaderRuns() }, timeoutMs);
    this.#exited('was stopped');
  }

  /** Leaves it running, for the next gateway. */
  abandon(): void {
    if (this.exit === undefined && this.#watched) {
      this.output?.relay(1);
      this.output?.close();
      this.output = undefined;
    }
    this.#watched = false;
  }

  #leaderRuns(): boolean {
    return this.#adopted && this.process ? isRunning(this.process) : !this.#reaped;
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

function fill(text: string, address: Address): string {
  return 'path' in address
    ? text.replaceAll('{socket}', () => address.path)
    : text.replaceAll('{port}', String(address.port));
}

function environment(name: string, address: Address): NodeJS.ProcessEnv {
  return {
    PYTHONUNBUFFERED: '1',
    // Over a Unix socket uvicorn believes X-Forwarded-* only with this. Only the gateway can reach that socket.
    ...('path' in address ? { FORWARDED_ALLOW_IPS: '*' } : {}),
    ...process.env,
    // uvicorn would start this many processes behind one address.
    WEB_CONCURRENCY: undefined,
    SESSION_GATEWAY_WORKER_NAME: name,
  };
}
