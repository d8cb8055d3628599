// The fast lane: a proxy for plain HTTP/1.1 requests that works straight on sockets.
//
// Nearly all calls are small, with a Content-Length and nothing unusual in their heads. On such a call Node's HTTP
// server and client spend far more time building objects and streams than moving bytes. So the fast lane:
//
// - reads every socket into one shared buffer, and copies only the bytes that cannot be passed on at once (inbox.ts);
// - keeps a head as the text that came in, and forwards that text with a few lines added (heads.ts, head-texts.ts);
// - writes a head and its body with one system call (raw-socket.ts).
//
// Two parsers that disagree on where a message ends would let one request be smuggled inside another. So the fast lane
// takes only a strict subset of HTTP, and never refuses anything. At the first request outside that subset, the
// connection and its untouched bytes go to the general engine for good. A reply outside the subset is read by Node's
// parser (node-parsed-reply.ts). test/proxy/differential.test.ts holds both engines to the same results.
import type { Socket } from 'node:net';
import { connect, IdleConnections, ignore } from '../connections.js';
import type { Address, EngineOptions } from '../exchange.js';
import { clientOf } from '../fields.js';
import { type ConnectionHost, FastClientConnection } from './client-connection.js';
import { FastClientSide, type FastContext } from './client-side.js';
import type { PlainRequest } from './heads.js';
import { READ_BUFFER } from './inbox.js';
import { readingShared } from './raw-socket.js';
import { WorkerConnection } from './worker-connection.js';

/** Added to the announced idle limit, as in Node's server, so that a client never meets a closing connection. */
const IDLE_GRACE_MS = 1000;

/** `sinceMs` is when the wait for the current head began. */
type HandOver = (socket: Socket, sinceMs: number) => void;

export class FastEngine implements ConnectionHost, FastContext {
  readonly idle: IdleConnections<WorkerConnection>;
  readonly keepAliveLines: string;
  isClosing = false;
  /** Each connection, with a function that stops listening to its socket. */
  readonly #connections = new Map<FastClientConnection, () => void>();
  readonly #timer: NodeJS.Timeout;

  constructor(
    readonly options: EngineOptions,
    private readonly general: HandOver,
  ) {
    this.idle = new IdleConnections(options);
    this.keepAliveLines = `connection: keep-alive\r\nkeep-alive: timeout=${Math.floor(options.clientIdleMs / 1000)}\r\n\r\n`;
    // One sweep rather than a timer for each connection, which every request would have to reset.
    this.#timer = setInterval(() => this.#sweep(), Math.min(1000, options.headerTimeoutMs / 2)).unref();
  }

  /** Gives the socket that stands for the connection from now on. */
  accept(accepted: Socket): Socket {
    const client = clientOf(accepted, this.options.isTrustedProxy);
    let isOurs = true;
    const shared = readingShared(accepted, (length) => {
      if (!isOurs) return socket.push(Buffer.from(READ_BUFFER.subarray(0, length)));
      connection.onBytes(READ_BUFFER, length);
      return true;
    });
    const socket = shared ?? accepted;
    const connection = new FastClientConnection(this, socket, client);
    const onData = (bytes: Buffer) => connection.onBytes(bytes, bytes.length);
    const onClose = () => {
      this.#connections.delete(connection);
      connection.onClosed();
    };
    if (!shared) socket.on('data', onData);
    socket.on('error', ignore).on('end', hangUp).on('close', onClose).resume();
    this.#connections.set(connection, () => {
      isOurs = false;
      socket.off('data', onData).off('end', hangUp).off('close', onClose);
    });
    return socket;
  }

  get connections(): Iterable<FastClientConnection> {
    return this.#connections.keys();
  }

  serve(connection: FastClientConnection, request: PlainRequest): void {
    const client = new FastClientSide(this, connection, request);
    connection.current = client;
    this.options.onExchange(client);
  }

  handOver(connection: FastClientConnection, bytes: Buffer, sinceMs: number): void {
    const { socket } = connection;
    this.#connections.get(connection)?.();
    this.#connections.delete(connection);
    this.general(socket, sinceMs);
    socket.resume().emit('data', bytes);
  }

  connect(address: Address, done: (result: WorkerConnection | Error) => void): () => void {
    this.options.beforeConnect();
    const connection = new WorkerConnection(this.options.headerBytes);
    const callback = (length: number) => {
      connection.onBytes(READ_BUFFER, length);
      return true;
    };
    const connected = (result: Socket | Error) => {
      if (!(result instanceof Error)) connection.attach(result);
      done(result instanceof Error ? result : connection);
    };
    return connect(address, connected, { buffer: READ_BUFFER, callback });
  }

  closeIdleConnections(): void {
    this.isClosing = true;
    for (const { current, socket } of this.#connections.keys()) if (!current) socket.destroy();
  }

  close(): void {
    clearInterval(this.#timer);
    this.idle.close();
  }

  #sweep(): void {
    const nowMs = performance.now();
    const { headerTimeoutMs, clientIdleMs } = this.options;
    for (const connection of this.#connections.keys()) {
      if (connection.current || connection.isClosing) continue;
      const { awaitsHead, quietSinceMs, socket } = connection;
      if (nowMs - quietSinceMs < (awaitsHead ? headerTimeoutMs : clientIdleMs + IDLE_GRACE_MS)) continue;
      // The general engine makes every refusal, and finds this head overdue at once.
      if (awaitsHead) connection.handOver(quietSinceMs);
      else socket.destroy();
    }
  }
}

/** As in Node's server, a client that has stopped sending has left. */
function hangUp(this: Socket): void {
  this.destroy();
}
