// One run of `workers.command` under `preload`: the process that has imported the app, and forks the workers.
//
// The command runs unchanged. python/preload is put on its PYTHONPATH, and takes over where uvicorn would start to serve.
// The two then exchange lines of JSON on descriptor 3. The process has no record and is never adopted: once that socket
// is closed, it exits by itself after its last fork. The forks have sessions of their own, and do not need it.

import { spawn } from 'node:child_process';
import fs from 'node:fs';
import type { Socket } from 'node:net';
import { delimiter } from 'node:path';
import { createInterface } from 'node:readline';
import type { StartedSettings } from '../../config/pool-settings.js';
import { randomId } from '../../sessions/ids.js';
import { ensureSubdirectory, removeQuietly } from '../../system/files.js';
import { PRELOAD_DIR } from '../../system/installed-code.js';
import { workerDir, workerSocket, workersDir } from '../../system/paths.js';
import { whyNotSpawned } from '../../system/spawn-error.js';
import { describeExit, plural } from '../../system/text.js';
import { until } from '../../system/wait.js';
import type { PoolContext } from '../context.js';
import { removeOwnDir } from '../own-dirs.js';
import { otherThreadsOfParent } from '../proc/process-table.js';
import { isStartShortage } from '../shortage.js';
import { BootCancelled, BootFailure, FinalBootFailure } from './boot-errors.js';
import { commandFor, hashSeedOf } from './command.js';
import { Output } from './output.js';
import { sendSignal } from './processes.js';

export interface ForkOrder {
  readonly id: string;
  readonly socket: string;
  readonly log: string;
  readonly cwd: string | null;
  readonly env: NodeJS.ProcessEnv;
  readonly seed: string | null;
}

type OnExit = (code: number | null, signal: string | null) => void;

type Message =
  | { type: 'imported' }
  | { type: 'refused'; message: string }
  | { type: 'forked'; id: string; pid: number }
  | { type: 'failed'; id: string; code: string; message: string }
  | { type: 'exited'; id: string; code: number | null; signal: string | null };

const NAME = 'import';
const THREADS_ADVICE =
  'which the workers will lack. A library such as OpenMP or DuckDB may then hang, or give every worker the same random ' +
  "numbers. Import or first use it in the app's lifespan, or turn workers.preload off";
const FORK_TIMEOUT_MS = 30_000;
const EXIT_WAIT_MS = 2000;

export class Importer {
  readonly id = randomId();
  readonly hashSeed: string | undefined;
  readonly output: Output;
  /** Rejects with a `BootFailure`, or with the gateway's own shortage. */
  readonly imported: Promise<void>;
  pid: number | undefined;
  /** It forks no more, and reports no exits. */
  isGone = false;
  #channel: Socket | undefined;
  #hasImported = false;
  #hasForked = false;
  #isRetired = false;
  #failure: Error | undefined;
  readonly #forks = new Map<string, { resolve(pid: number): void; reject(error: Error): void; onExit: OnExit }>();

  /** Throws if its files cannot be written. */
  constructor(
    readonly settings: StartedSettings,
    private readonly context: PoolContext,
  ) {
    const { runtimeDir } = context;
    ensureSubdirectory(workersDir(runtimeDir));
    this.hashSeed = hashSeedOf(settings, 0, context);
    this.output = new Output(this.id, NAME, context).unlink(this.id);
    this.#spawn();
    this.imported = this.#awaitImport();
  }

  /** Gives the fork's PID. */
  fork(order: ForkOrder, onExit: OnExit): Promise<number> {
    const overdue = setTimeout(() => this.#kill(), FORK_TIMEOUT_MS).unref();
    return new Promise<number>((resolve, reject) => {
      if (this.isGone || this.#isRetired) return reject(new BootCancelled('the importing process has gone'));
      this.#forks.set(order.id, { resolve, reject, onExit });
      this.#channel?.write(`${JSON.stringify(order)}\n`);
    }).finally(() => clearTimeout(overdue));
  }

  retire(): void {
    this.#isRetired = true;
    if (this.#hasImported) this.#channel?.end();
    else this.#kill();
  }

  /** With `keep`, its forks go on running, and so does it. */
  async stop(keep: boolean): Promise<void> {
    this.retire();
    if (!keep && !(await until(() => this.isGone, EXIT_WAIT_MS, 5))) this.#kill();
    this.#onGone();
  }

  #spawn(): void {
    const { settings, context, id, hashSeed, output } = this;
    const identity = { id, name: NAME, address: { path: workerSocket(context.runtimeDir, id) }, hashSeed };
    const { program, args, env } = commandFor(settings, identity, context.runtimeDir);
    const late = Object.keys(settings.env).filter((name) => /\{(dir|slot)\}/.test(settings.env[name] ?? ''));
    const environ: NodeJS.ProcessEnv = { ...process.env, ...env, TMPDIR: workerDir(context.runtimeDir, id) };
    environ.PYTHONPATH = [PRELOAD_DIR, environ.PYTHONPATH].filter(Boolean).join(delimiter);
    environ.SESSION_GATEWAY_PRELOAD = JSON.stringify({ fd: 3, late: late.filter((name) => name !== 'TMPDIR') });
    const failed = (error: unknown) => {
      const why = whyNotSpawned(error, program, settings.appDir, environ);
      this.#failure = isStartShortage(error) ? (error as Error) : new BootFailure(`the app could not start: ${why}`);
      this.#onGone();
    };
    try {
      fs.mkdirSync(workerDir(context.runtimeDir, id), 0o700);
      const stdio = ['ignore', output.fd, output.fd, 'pipe'] as const;
      const child = spawn(program, args, { cwd: settings.appDir, env: environ, detached: true, stdio: [...stdio] });
      child.on('error', failed).unref();
      child.on('exit', (code, signal) => this.#onExit(describeExit(code, signal)));
      this.pid = child.pid;
      // The error follows. Without a descriptor to spare, there is no channel either.
      if (child.pid === undefined) return;
      this.#channel = (child.stdio[3] as Socket).on('error', () => {});
      createInterface({ input: this.#channel })
        .on('error', () => {})
        .on('line', (line) => this.#onLine(line));
    } catch (error) {
      failed(error);
    }
  }

  async #awaitImport(): Promise<void> {
    const socket = workerSocket(this.context.runtimeDir, this.id);
    const isOver = () => this.#hasImported || this.isGone || this.#failure !== undefined || fs.existsSync(socket);
    await until(isOver, this.settings.startTimeoutMs, 10);
    if (this.#hasImported) return;
    const needsUvicorn = 'workers.preload needs a command that runs uvicorn, and this one';
    this.#failure ??= new FinalBootFailure(
      fs.existsSync(socket)
        ? `${needsUvicorn} has begun to serve in some other way`
        : `${needsUvicorn} did not get that far within workers.start_timeout`,
    );
    this.#kill();
    this.#onGone();
    throw this.#isRetired ? new BootCancelled('the import was given up') : this.#failure;
  }

  #onLine(line: string): void {
    let message: Message;
    try {
      message = { ...JSON.parse(line) };
    } catch {
      // Some other program of the command has written there.
      return;
    }
    const fork = 'id' in message ? this.#forks.get(message.id) : undefined;
    if (message.type === 'imported') this.#hasImported = true;
    else if (message.type === 'refused')
      this.#failure = new FinalBootFailure(`workers.preload cannot fork this app: ${message.message}`);
    else if (message.type === 'forked') {
      this.#warnOfThreads(message.pid);
      fork?.resolve(message.pid);
    } else if (fork) {
      this.#forks.delete(message.id);
      if (message.type === 'failed') fork.reject(Object.assign(new Error(message.message), { code: message.code }));
      // The fork's PID must have been taken note of first.
      else setImmediate(() => fork.onExit(message.code, message.signal));
    }
  }

  /** A library that is ready for forks, as NumPy's is, has stopped its threads by the time of the first. */
  #warnOfThreads(forkPid: number): void {
    if (this.#hasForked) return;
    this.#hasForked = true;
    const count = otherThreadsOfParent(forkPid).filter((name) => !name.startsWith('jemalloc')).length;
    if (count > 0)
      this.context.log.warn({}, `the import has left ${plural(count, 'native thread')}, ${THREADS_ADVICE}`);
  }

  #onExit(how: string): void {
    this.#kill();
    this.pid = undefined;
    if (this.#hasImported && !this.#isRetired)
      this.context.log.warn(
        {},
        `the importing process ${how}. Its workers go on, and the app is imported again, as it is on disk now`,
      );
    // Its last line may still be on the way.
    void until(() => this.#channel?.readableEnded !== false, 100, 5).then(() => {
      this.#onGone();
      this.#failure ??= new BootFailure(`the import of the app ${how}.${this.output.lastLines}`);
    });
  }

  #kill(): void {
    if (this.pid !== undefined) sendSignal(-this.pid, 'SIGKILL');
  }

  #onGone(): void {
    if (this.isGone) return;
    const { runtimeDir } = this.context;
    this.isGone = true;
    this.#channel?.destroy();
    this.output.finish();
    for (const { reject } of this.#forks.values()) reject(new BootCancelled('the importing process has gone'));
    removeQuietly(workerSocket(runtimeDir, this.id));
    removeOwnDir(workerDir(runtimeDir, this.id));
  }
}
