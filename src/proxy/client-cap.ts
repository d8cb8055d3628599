// How many clients a front takes, and which of them gives way to a new one.
//
// Each client costs a descriptor, and its request another for the connection to a worker. Were clients to take them
// all, the gateway could not write an owner file, probe or start a worker. So a share is set aside, and clients get
// half of the rest. A tunnel from another host costs the same two descriptors, and so counts as a client.
import fs from 'node:fs';
import type { Socket } from 'node:net';

const RESERVED_DESCRIPTORS = 96;
/** For a worker's output, probes and closes. */
const DESCRIPTORS_PER_WORKER = 4;
const RESORT_MS = 250;

export interface ClientConnection {
  readonly socket: Socket;
  /** Undefined while a request is in progress. */
  readonly idleSinceMs: number | undefined;
  /** Whether the client has yet to finish its first head, or has begun another. */
  readonly awaitsHead: boolean;
}

/** Infinity where the system does not say. Node has raised the soft limit as far as it can by now. */
export function descriptorLimit(): number {
  if (!fs.existsSync('/proc/self/limits')) return Infinity;
  return Number(/^Max open files +(\d+)/m.exec(fs.readFileSync('/proc/self/limits', 'latin1'))?.[1] ?? Infinity);
}

/** Opening a journal for each call costs as much as writing to it, so some descriptors go to keeping journals open. */
export function journalsThatFit(descriptors: number): number {
  return Math.min(4096, Math.ceil(descriptors / 16));
}

/** In a fleet, some descriptors go to connections that have yet to show that they come from a peer. */
export function handshakesThatFit(descriptors: number): number {
  return Math.min(4096, Math.ceil(descriptors / 16));
}

export function clientsThatFit(descriptors: number, workers: number): number {
  const reserved = Math.min(descriptors / 2, RESERVED_DESCRIPTORS + workers * DESCRIPTORS_PER_WORKER);
  return Math.floor((descriptors - reserved) / 2);
}

/** Closes connections that carry no request, the longest idle first. Requests pay nothing to keep that order. */
export class IdleClients {
  /** As of the last sorting, with the longest idle last. */
  #order: { connection: ClientConnection; sinceMs: number }[] = [];
  #sortedAtMs = 0;

  constructor(private readonly all: () => ClientConnection[]) {}

  /** Says whether it found a connection to close. */
  closeOne(evenAwaitingHead: boolean): boolean {
    const sinceOf = ({ socket, awaitsHead, idleSinceMs }: ClientConnection) =>
      socket.destroyed || (awaitsHead && !evenAwaitingHead) ? undefined : idleSinceMs;
    const closeNext = () => {
      for (let next = this.#order.pop(); next; next = this.#order.pop()) {
        if (sinceOf(next.connection) !== next.sinceMs) continue;
        next.connection.socket.destroy();
        return true;
      }
      return false;
    };
    if (performance.now() - this.#sortedAtMs < RESORT_MS && closeNext()) return true;
    this.#sortedAtMs = performance.now();
    this.#order = [];
    for (const connection of this.all()) {
      const sinceMs = sinceOf(connection);
      if (sinceMs !== undefined) this.#order.push({ connection, sinceMs });
    }
    this.#order.sort((a, b) => b.sinceMs - a.sinceMs);
    return closeNext();
  }
}

/** The ports of this process whose connections count as clients. Descriptors belong to a process, so they share one cap. */
export const ports = new Set<{ readonly sockets: ReadonlySet<Socket>; readonly idle?: IdleClients }>();

export function clientCount(): number {
  let count = 0;
  for (const { sockets } of ports) count += sockets.size;
  return count;
}

/** Frees the descriptors of one client of any port, and says whether it could. */
export function closeIdleClient(): boolean {
  return [...ports].some(({ idle }) => idle?.closeOne(true));
}
