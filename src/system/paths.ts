// Where things are in a runtime directory.
import { join } from 'node:path';

export const DEFAULT_RUNTIME_DIR = '.session-gateway';
/** What fits in sockaddr_un. Node silently cuts a longer path short. */
export const MAX_SOCKET_PATH_BYTES = process.platform === 'linux' ? 107 : 103;

export function controlSocket(runtimeDir: string): string {
  return join(runtimeDir, 'control.sock');
}

export function workersDir(runtimeDir: string): string {
  return join(runtimeDir, 'workers');
}

/** A worker's private directory. The name is short, since an app may put sockets there. */
export function workerDir(runtimeDir: string, workerId: string): string {
  return join(workersDir(runtimeDir), `${workerId.slice(0, 10)}.d`);
}

/**
 * The name is short, to leave room for the directory, and new at every start, so that no request reaches a successor.
 */
export function workerSocket(runtimeDir: string, workerId: string): string {
  return join(workersDir(runtimeDir), `${workerId.slice(0, 10)}.sock`);
}
