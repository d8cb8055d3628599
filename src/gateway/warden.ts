import { type ChildProcess, spawn } from 'node:child_process';
import type { Socket } from 'node:net';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { randomId } from '../sessions/ids.js';
import type { StartedSettings } from '../sessions/pool-settings.js';
import { replaceFile } from '../system/files.js';

const PROGRAM = fileURLToPath(new URL('./warden-main.js', import.meta.url));

/** Names the warden in charge. Any other finds that out, and exits. */
export function wardenFile(runtimeDir: string): string {
  return join(runtimeDir, 'warden');
}

/**
 * Stops the workers if the gateway goes and no other adopts them. Until then it is a shell that waits on a pipe,
 * which costs next to nothing; only when the pipe breaks does it become a Node process.
 */
export class Warden {
  readonly #runtimeDir: string;
  #shell: ChildProcess | undefined;

  constructor(runtimeDir: string) {
    this.#runtimeDir = runtimeDir;
  }

  post({ orphanTimeoutMs, stopTimeoutMs }: StartedSettings): void {
    const token = randomId();
    const args = [process.execPath, PROGRAM, this.#runtimeDir, token, String(orphanTimeoutMs), String(stopTimeoutMs)];
    replaceFile(wardenFile(this.#runtimeDir), token);
    const shell = spawn('/bin/sh', ['-c', 'read dismissed || exec "$0" "$@"', ...args], {
      detached: true,
      cwd: '/',
      stdio: ['pipe', 'ignore', 'ignore'],
    });
    shell.on('error', () => {}).unref();
    (shell.stdin as Socket | null)?.on('error', () => {}).unref();
    this.dismiss();
    this.#shell = shell;
  }

  /** The workers stay: the wait for a new gateway starts now. */
  alert(): void {
    this.#shell?.stdin?.destroy();
    this.#shell = undefined;
  }

  dismiss(): void {
    this.#shell?.stdin?.end('\n');
    this.#shell = undefined;
  }
}
