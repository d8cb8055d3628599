// Connections to workers.
import net from 'node:net';
import type { Address } from './exchange.js';
import { openPassage, SOCKET_OPTIONS } from './passage.js';

const BACKLOG_WAIT_MS = 50;
const CONNECT_TIMEOUT_MS = 120_000;
const SWEEP_MS = 250;

/** Connects before any byte is written, so that a failure proves that nothing was sent. Returns how to cancel. */
export function connect(
  address: Address,
  done: (result: net.Socket | Error) => void,
  onread?: net.OnReadOpts,
): () => void {
  if ('port' in address && address.passage) return openPassage(address, address.passage, done, onread);
  const deadline = performance.now() + CONNECT_TIMEOUT_MS;
  let socket: net.Socket | undefined;
  let timer: NodeJS.Timeout | undefined;
  const attempt = () => {
    const trying = net.connect({ ...address, ...SOCKET_OPTIONS, onread });
    socket = trying;
    trying.on('error', ignore);
    const failed = (error: NodeJS.ErrnoException) => {
      // A Unix socket whose backlog is full belongs to a busy worker, not a dead one.
      if (error.code === 'EAGAIN' && performance.now() < deadline) timer = setTimeout(attempt, BACKLOG_WAIT_MS);
      else done(error);
    };
    trying.once('error', failed).once('connect', () => {
      trying.off('error', failed);
      socket = undefined;
      done(trying);
    });
  };
  attempt();
  return () => {
    clearTimeout(timer);
    socket?.destroy();
  };
}

export function ignore(): void {}

/** uvicorn closes the connection after an app's exception without announcing it, so a 500 is its last reply. */
export function mayReuseAfter(status: number): boolean {
  return status !== 500;
}

interface Closable {
  readonly writable: boolean;
  destroy(): void;
}

/**
 * Idle connections, newest first. One is used again only for a short while: a request that met a worker closing
 * an idle connection could not be proved unsent, and would have to fail.
 */
export class IdleConnections<Connection extends Closable> {
  readonly #stacks = new Map<string, { connection: Connection; sinceMs: number }[]>();
  readonly #options: { readonly workerIdleMs: number };
  readonly #timer = setInterval(() => this.#sweep(this.#options.workerIdleMs), SWEEP_MS).unref();
  #closed = false;

  constructor(options: { readonly workerIdleMs: number }) {
    this.#options = options;
  }

  take(id: string): Connection | undefined {
    const stack = this.#stacks.get(id);
    const oldestMs = performance.now() - this.#options.workerIdleMs;
    for (let idle = stack?.pop(); idle; idle = stack?.pop()) {
      if (idle.sinceMs > oldestMs && idle.connection.writable) return idle.connection;
      idle.connection.destroy();
    }
    return undefined;
  }

  /** `sinceMs` is the earliest that the worker can have finished its reply. */
  give(id: string, connection: Connection, sinceMs: number): void {
    const stack = this.#stacks.get(id);
    if (this.#closed) connection.destroy();
    else if (stack) stack.push({ connection, sinceMs });
    else this.#stacks.set(id, [{ connection, sinceMs }]);
  }

  close(): void {
    this.#closed = true;
    clearInterval(this.#timer);
    this.#sweep(-1);
  }

  #sweep(maxIdleMs: number): void {
    const oldestMs = performance.now() - maxIdleMs;
    for (const [id, stack] of this.#stacks) {
      const fresh = stack.filter(({ sinceMs }) => sinceMs > oldestMs);
      for (const { connection, sinceMs } of stack) if (sinceMs <= oldestMs) connection.destroy();
      if (fresh.length > 0) this.#stacks.set(id, fresh);
      else this.#stacks.delete(id);
    }
  }
}
