import { spawn } from 'node:child_process';
import type { StartedSettings } from '../sessions/pool-settings.js';
import type { Address } from '../sessions/worker.js';
import type { Log } from '../system/log.js';
import { identify, isRunning, type ProcessIdentity } from '../system/process-identity.js';
import { Output } from './output.js';
import { ID_VARIABLE, killLeftovers, terminate } from './processes.js';
import { removeRecord, type WorkerRecord, writeRecord } from './records.js';
import { Member } from './roster.js';
import { whyNotSpawned } from './spawn-error.js';

/** One run of a worker that a gateway started, this one or an earlier one. */
export class Child extends Member {
  /** How it ended, once it has. */
  exit: string | undefined = undefined;
  readonly output: Output;
  readonly #runtimeDir: string;
  readonly #onExit: (child: Child) => void;
  #process: ProcessIdentity | undefined;
  #adopted = false;
  #watched = true;

  constructor(runtimeDir: string, record: WorkerRecord, log: Log, onExit: (child: Child) => void) {
    super(record.id, record.name, record.address);
    this.#runtimeDir = runtimeDir;
    this.#onExit = onExit;
    this.state = record.state === 'unhealthy' ? 'ready' : record.state;
    this.#process = record.process;
    this.#adopted = record.process !== undefined;
    this.pid = record.process?.pid;
    // Before it starts, so that no worker ever runs unrecorded.
    if (!this.#adopted) this.save();
    this.output = new Output(runtimeDir, this.id, (line) => log.info({ worker: this.name, output: true }, line));
  }

  spawn({ command, env, cwd }: StartedSettings): void {
    const [program = '', ...args] = command.map((word) => fill(word, this.address));
    const own = Object.fromEntries(Object.entries(env).map(([name, value]) => [name, fill(value, this.address)]));
    const environ = { ...environment(this), ...own, [ID_VARIABLE]: this.id };
    const failed = (error: unknown) => this.#exited(`could not start: ${whyNotSpawned(error, program, cwd, environ)}`);
    try {
      const child = spawn(program, args, {
        cwd,
        env: environ,
        // A group of its own: its children end with it, and a Ctrl-C reaches the gateway alone.
        detached: true,
        stdio: ['ignore', this.output.fd, this.output.fd],
      });
      child.on('error', failed).unref();
      child.on('exit', (code, signal) => this.#exited(signal ? `was killed by ${signal}` : `exited with code ${code}`));
      this.pid = child.pid;
      this.#process = child.pid === undefined ? undefined : identify(child.pid);
      this.save();
    } catch (error) {
      process.nextTick(failed, error);
    }
  }

  save(): void {
    if (this.exit === undefined) writeRecord(this.#runtimeDir, this.#record());
  }

  /** An adopted worker is no child of this process, so its exit has to be looked for. */
  poll(): void {
    if (this.exit !== undefined) return;
    this.output.relay();
    if (this.#adopted && this.#process && !isRunning(this.#process)) this.#exited('exited');
  }

  async terminate(timeoutMs: number): Promise<void> {
    if (this.#process) await terminate(this.#process, timeoutMs);
    this.#exited('was stopped');
  }

  /** Leaves it running, for the next gateway. */
  abandon(): void {
    if (this.exit === undefined && this.#watched) this.output.close();
    this.#watched = false;
  }

  #exited(how: string): void {
    if (this.exit !== undefined || !this.#watched) return;
    this.exit = how;
    killLeftovers(this.id, this.pid);
    this.output.close();
    removeRecord(this.#runtimeDir, this.#record());
    this.#onExit(this);
  }

  #record(): WorkerRecord {
    const { id, name, address, state } = this;
    return { version: 1, id, name, address, state, process: this.#process };
  }
}

function fill(text: string, address: Address): string {
  return 'path' in address
    ? text.replaceAll('{socket}', () => address.path)
    : text.replaceAll('{port}', String(address.port));
}

function environment({ name, address }: Member): NodeJS.ProcessEnv {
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
