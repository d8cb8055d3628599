// Opens connections to workers, and keeps idle connections for reuse.
import net from 'node:net';
import type { Address } from './exchange.js';
import { openHostTunnel, SOCKET_OPTIONS } from './host-tunnel.js';

const BACKLOG_WAIT_MS = 50;
const CONNECT_TIMEOUT_MS = 120_000;
const SWEEP_MS = 250;

type Written = (error?: Error | null) => void;

/**
 * A worker may reply and close without reading the whole request. Node destroys a socket whose write fails, and the
 * reply that waits in it. So such a write stays pending until the socket closes, and reading tells how it ended.
 */
function keepReadingAfterFailedWrite(socket: net.Socket): net.Socket {
  const { _write: write, _writev: writev } = socket;
  const unlessClosed = (written: Written) => (error?: NodeJS.ErrnoException | null) => {
    const hasHungUp = error?.code === 'EPIPE' || error?.code === 'ECONNRESET';
    if (hasHungUp && !socket.readableEnded && !socket.destroyed) socket.once('close', () => written(error));
    else written(error);
  };
  socket._write = (bytes, encoding, written) => write.call(socket, bytes, encoding, unlessClosed(written));
  socket._writev = (pieces, written) => writev?.call(socket, pieces, unlessClosed(written));
  // Node would wait for the pending write before it closed the socket.
  return socket.on('end', () => socket.writableLength > 0 && socket.destroy());
}

function dial(address: Address, done: (result: net.Socket | Error) => void, onread?: net.OnReadOpts): () => void {
  let socket: net.Socket | undefined;
  let timer: NodeJS.Timeout | undefined;
  const attempt = () => {
    const trying = net.connect({ ...address, ...SOCKET_OPTIONS, onread });
    socket = trying;
    trying.on('error', ignore);
    const failed = (error: NodeJS.ErrnoException) => {
      // A Unix socket whose backlog is full belongs to a busy worker, not a dead one.
      if (error.code === 'EAGAIN') timer = setTimeout(attempt, BACKLOG_WAIT_MS);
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

/** Connects before any byte is written, so that a failure proves that nothing was sent. Returns how to cancel. */
export function connect(
  address: Address,
  done: (result: net.Socket | Error) => void,
  onread?: net.OnReadOpts,
): () => void {
  const connected = (result: net.Socket | Error) => {
    clearTimeout(timer);
    done(result instanceof Error ? result : keepReadingAfterFailedWrite(result));
  };
  const cancel =
    'port' in address && address.tunnel
      ? openHostTunnel(address, address.tunnel, connected, onread)
      : dial(address, connected, onread);
  const timer = setTimeout(() => {
    cancel();
    done(Object.assign(new Error('it accepted no connection'), { code: 'ETIMEDOUT' }));
  }, CONNECT_TIMEOUT_MS);
  return () => {
    clearTimeout(timer);
    cancel();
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
 * Idle connections, newest first. A connection is reused only for a short while: a request that met a worker closing
 * an idle connection could not be proved unsent, and would have to fail.
 */
export class IdleConnections<Connection extends Closable> {
  readonly #stacks = new Map<string, { connection: Connection; sinceMs: number }[]>();
  readonly #timer = setInterval(() => this.#sweep(this.options.workerIdleMs), SWEEP_MS).unref();
  #closed = false;

  constructor(private readonly options: { readonly workerIdleMs: number }) {}

  take(id: string): Connection | undefined {
    const stack = this.#stacks.get(id);
    const oldestMs = performance.now() - this.options.workerIdleMs;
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

  get size(): number {
    let size = 0;
    for (const stack of this.#stacks.values()) size += stack.length;
    return size;
  }

  /** Closes the oldest connection of some worker, and says whether there was any. */
  closeOne(): boolean {
    for (const stack of this.#stacks.values()) {
      const oldest = stack.shift();
      oldest?.connection.destroy();
      if (oldest) return true;
    }
    return false;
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
