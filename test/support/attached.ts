// Plays the part of a server that the gateway attaches to: it starts the workers, and writes the owner files.
import fs from 'node:fs';
import { join } from 'node:path';
import { NODE_WORKER, sha256, waitFor } from './site.js';
import { NO_COMMAND } from './sites.js';

export const ATTACHED = { workers: { ...NO_COMMAND, socket_dir: 'gym' } };

/** Starts a fixture worker on a port or a socket, without the gateway. */
export async function startByHand(site, where, id = '', env = {}) {
  const child = site.spawn([...NODE_WORKER.slice(0, 2), String(where)], {
    env: { ...site.env, SESSION_GATEWAY_WORKER_ID: id, ...env },
  });
  await waitFor(() => site.events({ event: 'listening', pid: child.pid }).length > 0);
  return child;
}

/** The server of a site that has the `ATTACHED` settings. */
export function attachedServer(site) {
  const directory = join(site.dir, ATTACHED.workers.socket_dir);
  const ownersDirectory = join(directory, 'session-owners');
  fs.mkdirSync(ownersDirectory, { recursive: true });
  const write = (id, text) => fs.writeFileSync(join(ownersDirectory, sha256(id)), text);
  return {
    directory,
    ownersDirectory,
    write,
    socketOf: (worker) => join(directory, `${worker}.sock`),
    start: (worker, env?) => startByHand(site, join(directory, `${worker}.sock`), worker, env),
    /** Without a state, the file holds just the worker's ID, as NeMo Gym writes it. */
    own(id, owner, state?, fields = {}) {
      const file = { version: 1, session_id: id, owner, state, acquired_at: new Date().toISOString(), ...fields };
      write(id, state ? JSON.stringify(file) : owner);
    },
    release: (id) => fs.rmSync(join(ownersDirectory, sha256(id))),
  };
}

/** Kills a worker that was started by hand, which leaves its socket behind, and waits until the gateway knows. */
export async function killAttached(site, child, worker) {
  child.kill('SIGKILL');
  await child.exited;
  // The gateway finds out when a connection is refused, which would otherwise take until its next probe.
  await site.send('/', { json: {}, headers: { 'x-ng-session-owner': worker } });
  await waitFor(async () => (await site.workers()).every(({ id }) => id !== worker));
}
