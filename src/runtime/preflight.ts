// What must be in order before any worker starts: the runtime directory and the ports.
import fs from 'node:fs';
import { dirname } from 'node:path';
import { type Address, formatAddress } from '../sessions/worker.js';
import { networkFileSystem } from '../system/file-systems.js';
import { codeOf, type Log, messageOf } from '../system/log.js';
import { controlSocket } from '../system/paths.js';
import { checkPort, tryPort } from '../system/ports.js';
import { isListenedOn } from '../system/unix-sockets.js';
import { sleep } from '../system/wait.js';
import { type DirectoryLock, DirectoryLocked, hasLockFile, lockDirectory, STALE_MS } from './directory-lock.js';

/** For a moment after a gateway is killed, its fronts still hold its port, and its watchdog may hold its lock. */
const HANDOVER_MS = 1000;

async function retryBriefly<Result>(
  attempt: () => Promise<Result> | Result,
  isTemporary: (error: unknown) => boolean,
): Promise<Result> {
  const deadlineMs = performance.now() + HANDOVER_MS;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (!isTemporary(error) || performance.now() > deadlineMs) throw error;
      await sleep(25);
    }
  }
}

async function tryLock(runtimeDir: string, stoppedHeartbeatMs?: number): Promise<DirectoryLock> {
  // A gateway whose lock was removed a moment ago has not written it again yet.
  if (!hasLockFile(runtimeDir) && (await isListenedOn(controlSocket(runtimeDir))))
    throw new DirectoryLocked(
      `another gateway is already running on ${runtimeDir}. Stop it, or use another runtime_dir.`,
    );
  return lockDirectory(runtimeDir, stoppedHeartbeatMs);
}

/** A holder whose PID means nothing here is watched until its heartbeat either goes on or has gone stale. */
async function waitForLock(runtimeDir: string, log: Log, isCalledOff: () => boolean): Promise<DirectoryLock> {
  let first: { heartbeatMs: number; seenAtMs: number } | undefined;
  for (;;) {
    const stopped = first && performance.now() - first.seenAtMs > STALE_MS ? first.heartbeatMs : undefined;
    try {
      return await retryBriefly(
        () => tryLock(runtimeDir, stopped),
        (error) => error instanceof DirectoryLocked && error.heartbeatMs === undefined,
      );
    } catch (error) {
      const heartbeatMs = error instanceof DirectoryLocked ? error.heartbeatMs : undefined;
      if (heartbeatMs === undefined || (first && first.heartbeatMs !== heartbeatMs) || isCalledOff()) throw error;
      if (!first) {
        log.warn(
          {},
          `${runtimeDir} was locked in another container or before a reboot: ` +
            `waiting up to ${STALE_MS / 1000} s to see whether that gateway still runs`,
        );
      }
      first ??= { heartbeatMs, seenAtMs: performance.now() };
      await sleep(100);
    }
  }
}

/** Creates and locks the directory. It is private to its user, since a session ID can be a credential. */
export async function takeDirectory(runtimeDir: string, log: Log, isCalledOff: () => boolean): Promise<DirectoryLock> {
  try {
    fs.mkdirSync(runtimeDir, { recursive: true, mode: 0o700 });
    const { uid, mode } = fs.statSync(runtimeDir);
    if (uid !== process.getuid?.()) throw new Error('it belongs to another user');
    if (mode & 0o1000) throw new Error('it is a shared directory. Name a directory inside it');
    fs.chmodSync(runtimeDir, 0o700);
    const network = networkFileSystem(runtimeDir);
    if (network) {
      log.warn(
        {},
        `the runtime_dir ${runtimeDir} is on ${network}, a network file system, where its lock cannot be relied on ` +
          'and every stall of the server stalls the gateway. Put it on a local disk',
      );
    }
    return await waitForLock(runtimeDir, log, isCalledOff);
  } catch (error) {
    throw error instanceof DirectoryLocked
      ? error
      : new Error(`cannot use the runtime_dir ${runtimeDir}: ${messageOf(error)}`);
  }
}

const LISTEN_PROBLEMS: Record<string, string> = {
  EADDRINUSE: 'it is already in use (EADDRINUSE). Stop what listens there, or choose another',
  EADDRNOTAVAIL: 'this host has no such address',
  EACCES: 'permission denied',
};

export function listenError(key: string, address: Address, error: unknown): Error {
  return new Error(
    `cannot listen on ${formatAddress(address)} (${key}): ${LISTEN_PROBLEMS[codeOf(error) ?? ''] ?? messageOf(error)}`,
  );
}

/** Fails now rather than after the workers' long start. Gives the address with a real port in place of 0. */
export async function checkAddress(key: string, address: Address): Promise<Address> {
  try {
    return await retryBriefly(
      () => vacant(address),
      (error) => codeOf(error) === 'EADDRINUSE',
    );
  } catch (error) {
    throw listenError(key, address, error);
  }
}

async function vacant(address: Address): Promise<Address> {
  if ('port' in address) {
    if (address.port === 0) return { host: address.host, port: await tryPort(address.host, 0) };
    await checkPort(address.host, address.port);
    return address;
  }
  const stats = fs.lstatSync(address.path, { throwIfNoEntry: false });
  if (!fs.existsSync(dirname(address.path))) throw new Error('its directory does not exist');
  if (!stats) return address;
  if (!stats.isSocket()) throw new Error('a file that is no socket is in the way');
  if (await isListenedOn(address.path)) throw Object.assign(new Error(), { code: 'EADDRINUSE' });
  fs.unlinkSync(address.path);
  return address;
}
