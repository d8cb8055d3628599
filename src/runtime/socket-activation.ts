// Takes up a listening socket that systemd has passed to this process (sd_listen_fds). systemd keeps that socket open
// between two gateways, so that connections wait in its queue instead of being refused.
import fs from 'node:fs';
import net from 'node:net';
import type { ListenAddress } from '../sessions/worker.js';

const FIRST_DESCRIPTOR = 3;

/** Also removes systemd's variables, which a worker could take for its own. */
export function takeActivatedSocket(): ListenAddress | undefined {
  const { LISTEN_PID: pid, LISTEN_FDS: count } = process.env;
  for (const name of ['LISTEN_PID', 'LISTEN_FDS', 'LISTEN_FDNAMES']) delete process.env[name];
  if (pid !== String(process.pid) || !count) return undefined;
  if (count !== '1')
    throw new Error(`systemd has passed ${count} sockets, and the gateway takes one. Keep one ListenStream`);
  const fd = FIRST_DESCRIPTOR;
  // This only asks for the address. It is never closed, since that would close the descriptor.
  const local = new net.Socket({ fd, readable: false, writable: false }).unref().address();
  return 'port' in local ? { host: local.address, port: local.port, fd } : { path: unixPathOf(fd), fd };
}

function unixPathOf(fd: number): string {
  const line = new RegExp(`^(?:\\S+ +){6}${fs.fstatSync(fd).ino} (.*)$`, 'm');
  return line.exec(fs.readFileSync('/proc/net/unix', 'utf8'))?.[1] ?? `/dev/fd/${fd}`;
}
