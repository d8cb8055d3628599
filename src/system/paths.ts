// Where things are in a runtime directory.
import { join } from 'node:path';

export const DEFAULT_RUNTIME_DIR = '.session-gateway';
/** What fits in sockaddr_un. Node cuts a longer path short without a word. */
export const MAX_SOCKET_PATH_BYTES = process.platform === 'linux' ? 107 : 103;

export function controlSocket(runtimeDir: string): string {
  return join(runtimeDir, 'control.sock');
}

export function workersDir(runtimeDir: string): string {
  return join(runtimeDir, 'workers');
}

/** Short, to leave room for the directory. It is new at every start, so nothing meant for one worker finds the next. */
export function workerSocket(runtimeDir: string, workerId: string): string {
  return join(workersDir(runtimeDir), `${workerId.slice(0, 10)}.sock`);
}
