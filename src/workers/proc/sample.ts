// Idle connections to an address, and the sockets at their other ends, by which /proc shows who has accepted them.
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import { basename, isAbsolute } from 'node:path';
import type { Address } from '../../sessions/worker.js';
import { settlesWithin, sleep } from '../../system/wait.js';
import { isShortage } from '../shortage.js';
import { unlessAbsent } from './process-table.js';
import { listensFor, tcpListeners, tcpSockets, unixSockets } from './socket-tables.js';

const CONNECTIONS = 10;

export interface Sockets {
  /** The worker's ends of the sample's connections. */
  readonly accepted: string[];
  readonly listeners: string[];
  /** `sharers` are the listeners among which the kernel shares out the connections, as with SO_REUSEPORT. */
  readonly port?: { readonly number: number; readonly host: string; readonly sharers: string[] };
}

export class Sample {
  /** False once the worker has closed or refused any of the connections. */
  isIntact = true;
  readonly #connections: net.Socket[] = [];
  readonly #fileName: string;
  /** The table of Unix sockets does not say who is at the other end, so whatever is new is taken for ours. */
  readonly #earlier: Set<string>;
  readonly #paths = new Map<string, string>();
  #shortage: unknown;

  constructor(private readonly address: Address) {
    const path = 'path' in address ? address.path : undefined;
    const real = path && unlessAbsent(() => fs.realpathSync(path));
    const names = [real ?? '', path ?? ''].map((each) => basename(each));
    this.#fileName = names.find((name) => name && unixSockets(name).length > 0) ?? '';
    this.#earlier = new Set(this.#fileName ? unixSockets(this.#fileName).map(({ name }) => name) : []);
  }

  /** Whether the kernel's tables show a socket at the address. */
  isListed(): boolean {
    return 'path' in this.address ? this.#fileName !== '' : tcpListeners(this.address.port).length > 0;
  }

  /** Whether something listens there that the tables still do not show. */
  async connects(): Promise<boolean> {
    const connection = this.#connect();
    await settlesWithin(once(connection, 'connect'), 1000);
    if (this.#shortage) throw this.#shortage;
    return !connection.destroyed && !new Sample(this.address).isListed();
  }

  /** Whether any connection was accepted in time. */
  async take(timeoutMs: number): Promise<boolean> {
    const deadlineMs = performance.now() + timeoutMs;
    const first = this.#connect();
    for (let waitMs = 2; ; waitMs = Math.min(100, waitMs * 2)) {
      await sleep(waitMs);
      if (this.#shortage) throw this.#shortage;
      if (this.sockets().accepted.length > 0) break;
      if (!this.isIntact || performance.now() >= deadlineMs) return false;
      // With TCP_DEFER_ACCEPT, a server hears of a connection only at its first byte.
      if (waitMs === 64) first.write('G');
    }
    while (this.#connections.length < CONNECTIONS) {
      this.#connect();
      await sleep(1);
    }
    await sleep(5);
    return true;
  }

  sockets(): Sockets {
    const address = this.address;
    if ('path' in address) {
      const all = unixSockets(this.#fileName);
      for (const { name, path } of all) this.#paths.set(name, path);
      return {
        accepted: all.flatMap(({ name, listening }) => (listening || this.#earlier.has(name) ? [] : [name])),
        listeners: all.flatMap(({ name, listening }) => (listening ? [name] : [])),
      };
    }
    const all = tcpSockets('all').filter(({ port }) => port === address.port);
    const accepted = all.filter(({ peerPort }) => this.#connections.some(({ localPort }) => localPort === peerPort));
    const listeners = all.filter((socket) => socket.listening && accepted.some((one) => listensFor(socket, one)));
    // The most exact address gets the connections, and IPv4 comes before IPv6.
    const rank = (host: string) => (/^0+$/.test(host) ? 100 : 0) + host.length;
    const [best] = listeners.map(({ host }) => host).sort((a, b) => rank(a) - rank(b));
    const sharers = listeners.flatMap(({ host, name }) => (host === best ? [name] : []));
    return {
      accepted: accepted.map(({ name }) => name),
      listeners: listeners.map(({ name }) => name),
      port: { number: address.port, host: best ?? '', sharers },
    };
  }

  /** Other directories may hold sockets with the same file name. */
  isOurs(socket: string, pid: number): boolean {
    const path = this.#paths.get(socket);
    if (path === undefined || !('path' in this.address) || path === this.address.path) return true;
    const [ours, theirs] = [this.address.path, `/proc/${pid}/${isAbsolute(path) ? 'root' : 'cwd'}/${path}`].map(
      (each) => unlessAbsent(() => fs.statSync(each)),
    );
    return ours !== undefined && ours.ino === theirs?.ino && ours.dev === theirs.dev;
  }

  close(): void {
    for (const connection of this.#connections) connection.destroy();
  }

  #connect(): net.Socket {
    const connection = net.connect({ ...this.address }).resume();
    connection.on('error', (error) => {
      if (isShortage(error)) this.#shortage = error;
    });
    connection.on('close', () => {
      this.isIntact = false;
    });
    this.#connections.push(connection);
    return connection;
  }
}
