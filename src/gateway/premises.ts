// What must be in order before any worker starts: the runtime directory and the ports.
import fs from 'node:fs';
import net from 'node:net';
import { dirname } from 'node:path';
import { type DirectoryLock, DirectoryLocked, lockDirectory } from '../owners/directory-lock.js';
import { type Address, formatAddress } from '../sessions/worker.js';
import { codeOf, messageOf } from '../system/log.js';
import { tryPort } from '../system/ports.js';
import { sleep } from '../system/wait.js';

/** A killed gateway's fronts hold its port, and a warden its lock, for a moment. */
const HANDOVER_MS = 1000;

async function patiently<Result>(
  attempt: () => Promise<Result> | Result,
  isPassing: (error: unknown) => boolean,
): Promise<Result> {
  const deadlineMs = performance.now() + HANDOVER_MS;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (!isPassing(error) || performance.now() > deadlineMs) throw error;
      await sleep(25);
    }
  }
}

/** It is private to its user, since a session ID can be a credential. */
export async function takeDirectory(runtimeDir: string, onLost: () => void): Promise<DirectoryLock> {
  try {
    fs.mkdirSync(runtimeDir, { recursive: true, mode: 0o700 });
    const { uid, mode } = fs.statSync(runtimeDir);
    if (uid !== process.getuid?.()) throw new Error('it belongs to another user');
    if (mode & 0o1000) throw new Error('it is a shared directory. Name a directory inside it');
    fs.chmodSync(runtimeDir, 0o700);
    return await patiently(
      () => lockDirectory(runtimeDir, onLost),
      (error) => error instanceof DirectoryLocked,
    );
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
    return await patiently(
      () => vacant(address),
      (error) => codeOf(error) === 'EADDRINUSE',
    );
  } catch (error) {
    throw listenError(key, address, error);
  }
}

async function vacant(address: Address): Promise<Address> {
  if ('port' in address) return { host: address.host, port: await tryPort(address.host, address.port) };
  const stats = fs.lstatSync(address.path, { throwIfNoEntry: false });
  if (!fs.existsSync(dirname(address.path))) throw new Error('its directory does not exist');
  if (!stats) return address;
  if (!stats.isSocket()) throw new Error('a file that is no socket is in the way');
  const refused = await new Promise<boolean>((resolve) => {
    const socket = net.connect(address.path, () => resolve(!socket.destroy()));
    socket.on('error', (error) => resolve(codeOf(error) === 'ECONNREFUSED'));
  });
  if (!refused) throw Object.assign(new Error(), { code: 'EADDRINUSE' });
  fs.unlinkSync(address.path);
  return address;
}
