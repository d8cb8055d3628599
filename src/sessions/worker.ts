import { noSessions } from './lifecycle.js';

export interface TcpAddress {
  readonly host: string;
  readonly port: number;
  /** Set for a worker on another host, whose gateway is at this address. */
  readonly tunnel?: { readonly handshake: string; readonly tls: { readonly ca: string | undefined } | undefined };
}

export type Address = { readonly path: string } | TcpAddress;

export function formatAddress(address: Address): string {
  if ('path' in address) return `unix:${address.path}`;
  return `${address.host.includes(':') ? `[${address.host}]` : address.host}:${address.port}`;
}

export function isLoopback(address: Address): boolean {
  return 'path' in address || /^(localhost|::1|127(\.\d+){3})$/.test(address.host);
}

export const WORKER_STATES = ['starting', 'ready', 'unhealthy', 'draining', 'stopping'] as const;
export type WorkerState = (typeof WORKER_STATES)[number];

/** All that a front needs to reach a worker. */
export interface Destination {
  readonly id: string;
  /** A host of the first release does not tell it. */
  readonly name?: string;
  readonly address: Address;
}

const EXIT_SEEN_WITHIN_MS = 2000;

/** What a worker is holding and doing. Only the router writes it. */
export class Load {
  readonly sessions = noSessions();
  /** Seeds on their way whose sessions are not yet counted as open. */
  reserved = 0;
  /** Copies of sessions that it does not own, which a move or a failed rebuild has left and the app has not freed. */
  copies = 0;
  /** Sessions that are over for the gateway, while the app still works on a call of theirs. */
  hung = 0;
  /** Those of the copies and the hung sessions that the app may never free. */
  stranded = 0;
  /** How many new sessions in a row it has turned away (see `noteSeed` in owners/assignments.ts). */
  turnedAway = 0;
  inFlight = 0;
  /** The part of `inFlight` that a drain does not wait for: hung calls, and endless streams that belong to no session. */
  endlessStreams = 0;
  /** When one of its ended or unseeded sessions was last used. */
  lingeringActiveAtMs = 0;
  /** Sessions opened over the worker's whole life. */
  opened = 0;
  /** The number of the last placement that chose it. Equally loaded workers take turns by this. */
  turn = 0;
  #dropped = 0;
  #droppedAtMs = 0;

  /** An open session was lost because the worker dropped its call or its WebSocket. */
  countDropped(nowMs: number): void {
    this.#dropped = this.#droppedLately(nowMs) + 1;
    this.#droppedAtMs = nowMs;
  }

  get holdsSession(): boolean {
    return this.sessions.open + this.sessions.unseeded + this.sessions.ended + this.reserved > 0;
  }

  /** How many sessions its exit takes. A dying worker drops its calls a moment before its exit can be seen. */
  lostByExit(nowMs: number): number {
    return this.sessions.open + this.#droppedLately(nowMs);
  }

  #droppedLately(nowMs: number): number {
    return nowMs - this.#droppedAtMs < EXIT_SEEN_WITHIN_MS ? this.#dropped : 0;
  }
}

/**
 * What a worker is for, where each session has its own. An `unused` one may take a new session, and one on `standby` may not
 * yet. It is `taken` from its first request on, and for good. The `shared` one serves the requests that can start no session.
 */
export type Use = 'unused' | 'standby' | 'taken' | 'shared';

export interface Worker extends Destination {
  /** Undefined in a pool of shared workers. */
  readonly use?: Use;
  /** The secret from which all of its randomness comes, if it was forked with one. */
  readonly randomSeed?: string;
  /** Also set for a worker with such a secret that was adopted, and whose secret only its session's journal has. */
  readonly isSeeded?: true;
  readonly name: string;
  readonly state: WorkerState;
  /** Whether it follows another worker under the same master, which has kept the address open meanwhile. */
  readonly isSuccessor?: boolean;
  /** A restart that is under way will replace it, so no session is moved to it. */
  readonly isLeaving?: boolean;
  /** Its PYTHONHASHSEED, if the gateway started it with one. */
  readonly hashSeed?: string;
  /** While it drains, its open sessions are rebuilt elsewhere. */
  readonly movesSessions?: boolean;
  /** It has exited, has begun to, or has been told to. Its sockets close a moment before it leaves the pool. */
  readonly isExiting?: boolean;
  readonly load: Load;
}

/** A pool that gives each session a worker of its own (workers/per-session/). */
export interface SessionWorkers {
  /** How many more sessions it can take, if need be in place of ended and unseeded ones. */
  readonly room: number;
  /** Why no worker can be started just now, if none can. */
  readonly problem: string | undefined;
  /** A request has begun to wait for a worker. */
  onWaiting(): void;
  /** Call it before anything is sent to a worker that is not the shared one. */
  take(worker: Worker): void;
  /** The worker holds no session any more. It stops once its requests are over, or when this time has passed. */
  discard(worker: Worker, withinMs: number): void;
  /** Ends the worker without letting it clean up. */
  kill(worker: Worker): void;
  /** Says whether a session from another host fits now. If it does not, an ended or unseeded one is asked to give way. */
  makeRoom(): boolean;
  /** A worker for this session's rebuild, once one is ready. Keep asking, or it is given up. */
  forRebuild(sessionHash: string, randomSeed: string | undefined, isMove: boolean): Worker | undefined;
}

/** The living workers. */
export interface WorkerList {
  readonly perSession?: SessionWorkers;
  get(id: string): Worker | undefined;
  all(): Iterable<Worker>;
}

/** The living workers, with the checks that a router makes on them. */
export interface Workers extends WorkerList {
  /** A connection failed: find out whether the worker is gone, and then call back. */
  verify(id: string, done: () => void): void;
  /**
   * Whether all that this worker's address has answered until now came from the worker's own process. It is asked
   * before each request and again when its reply begins. If the answer is no, the worker is gone when this returns.
   * With `willSend`, the answer is also no if that process is known to take no further request.
   */
  confirm(id: string, willSend?: boolean): boolean;
  /** Whether the worker is gone, or its process is seen to be exiting. A process shows that before its sockets close. */
  hasExited(id: string): boolean;
  /** Drains the worker and starts another in its place. Says no, and does nothing, if the gateway did not start it. */
  replace?(id: string): boolean;
}

/** Where the gateway listens. With `fd`, the socket is open already, and belongs to whoever passed it. */
export type ListenAddress = Address & { readonly fd?: number };
