// The watchdog stops the workers if the gateway goes and no other adopts them.
//
// Until then it is a shell that waits on a pipe, which costs next to nothing; only when the pipe breaks does it become a
// Node process. The runtime directory may be gone by then, so the shell is also told who the workers are, and holds the
// directory open as descriptor 3. Its program is read from disk at that moment and may be another release's, so
// arguments are only ever added at the end.
import { type ChildProcess, spawn } from 'node:child_process';
import type { Socket } from 'node:net';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { StartedSettings } from '../config/pool-settings.js';
import { randomId } from '../sessions/ids.js';
import { KeptFile } from '../system/kept-file.js';
import { withReserve } from '../system/reserve.js';
import type { WorkerRegistry } from '../workers/worker-registry.js';

const PROGRAM = fileURLToPath(new URL('../gateway/warden-main.js', import.meta.url));
/** Each line lists the workers anew, and an empty line dismisses the watchdog. */
const SCRIPT = 'w=[]; while read -r line; do [ -n "$line" ] || exit; w=$line; done; exec "$0" "$@" "$w"';

/** The list becomes one argument of the watchdog's program, and Linux runs none with an argument of over 128 KiB. */
const MAX_TOLD = 1000;
const PROMPTLY_TOLD = 16;
const QUIET_MS_EACH = 10;

/** The ID of a worker's launch, with its leader's PID and start time once they are known. */
export type KnownWorker = [id: string, pid?: number, started?: string];

/** This file holds the token of the watchdog in charge. Any other watchdog finds that out, and exits. */
export function watchdogFile(runtimeDir: string): string {
  return join(runtimeDir, 'warden');
}

export class OrphanWatchdog {
  readonly #token = randomId();
  readonly #file: KeptFile;
  /** What the shell should be running with. Undefined while no watchdog is wanted. */
  #wanted: { args: string[]; directoryFd: number } | undefined;
  #quietUntilMs = 0;
  #shell: { process: ChildProcess; args: string; told: string } | undefined;

  constructor(
    private readonly runtimeDir: string,
    private readonly workerRegistry: WorkerRegistry,
  ) {
    this.#file = new KeptFile(watchdogFile(runtimeDir));
    workerRegistry.onChange(() => queueMicrotask(() => this.#quietly(() => this.#tell())));
  }

  /** Takes charge from any earlier watchdog. What cannot be done now is left to `restore`, which says why. */
  watch({ orphanTimeoutMs, stopTimeoutMs }: StartedSettings, directoryFd: number): void {
    const args = [process.execPath, PROGRAM, this.runtimeDir, this.#token, `${orphanTimeoutMs}`, `${stopTimeoutMs}`];
    this.#wanted = { args, directoryFd };
    this.#file.set(this.#token);
    this.#quietly(() => this.restore());
  }

  /** Replaces a shell that was killed or has old arguments, and a file that has vanished. */
  restore(): void {
    if (!this.#wanted) return;
    if (this.#shell?.args !== this.#wanted.args.join()) this.#start(this.#wanted.args, this.#wanted.directoryFd);
    this.#tell();
    withReserve(this.runtimeDir, () => this.#file.restore());
  }

  /** The gateway is leaving its workers running, so the wait for a new gateway starts now. */
  startCountdown(): void {
    this.#shell?.process.stdin?.end();
    this.#shell = this.#wanted = undefined;
  }

  dismiss(): void {
    this.#shell?.process.stdin?.end('\n');
    this.#shell = this.#wanted = undefined;
  }

  #start(args: string[], directoryFd: number): void {
    const shell = spawn('/bin/sh', ['-c', SCRIPT, ...args], {
      detached: true,
      cwd: '/',
      stdio: ['pipe', 'ignore', 'ignore', directoryFd],
    });
    shell.on('error', () => {}).unref();
    if (shell.pid === undefined) throw new Error('/bin/sh could not be started');
    (shell.stdin as Socket).on('error', () => {}).unref();
    shell.once('exit', () => {
      if (this.#shell?.process === shell) this.#shell = undefined;
    });
    this.#shell?.process.stdin?.end('\n');
    this.#shell = { process: shell, args: args.join(), told: '' };
  }

  #tell(): void {
    const shell = this.#shell;
    // A shell that is not reading is told at a later round, rather than having every list queued for it.
    if (!shell || shell.process.stdin?.writableLength) return;
    if (performance.now() < this.#quietUntilMs && shell.told !== '') return;
    const launches = [...this.workerRegistry.all()].slice(0, MAX_TOLD).flatMap(({ launch }) => launch ?? []);
    const line = JSON.stringify(
      launches.map(({ id, process }): KnownWorker => (process ? [id, process.pid, process.started] : [id])),
    );
    // A shell reads a byte at a time, so it is told of a large pool less often. The workers' records have the rest.
    if (launches.length > PROMPTLY_TOLD) this.#quietUntilMs = performance.now() + launches.length * QUIET_MS_EACH;
    if (line !== shell.told) shell.process.stdin?.write(`${line}\n`);
    shell.told = line;
  }

  #quietly(action: () => void): void {
    try {
      action();
    } catch {
      // `restore` is called every second, and its caller reports a failure that lasts.
    }
  }
}
