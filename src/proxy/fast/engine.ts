import type { Socket } from 'node:net';
import { clientOf } from '../client.js';
import { connect, IdleConnections, ignore } from '../connections.js';
import type { Address, EngineOptions } from '../exchange.js';
import { Connection, type ConnectionHost } from './connection.js';
import { FastExchange } from './exchange.js';
import type { PlainRequest } from './heads.js';
import { READ_BUFFER } from './inbox.js';
import { Link } from './link.js';
import { readingShared } from './wire.js';

/** As in Node's server: a client that goes by the announced limit then never meets a closing connection. */
const IDLE_GRACE_MS = 1000;

/** `sinceMs` is when the wait for the current head began. */
type HandOver = (socket: Socket, sinceMs: number) => void;

/** Takes plain requests straight from the socket. At the first that is not, the connection goes to `general` for good. */
export class FastEngine implements ConnectionHost {
  readonly idle: IdleConnections<Link>;
  readonly headerBytes: number;
  readonly keepAliveLines: string;
  readonly unreadTimeoutMs: number;
  closing = false;
  readonly #options: EngineOptions;
  readonly #general: HandOver;
  /** With how to stop listening to each. */
  readonly #connections = new Map<Connection, () => void>();
  readonly #timer: NodeJS.Timeout;

  constructor(options: EngineOptions, general: HandOver) {
    this.#options = options;
    this.#general = general;
    this.idle = new IdleConnections(options);
    this.headerBytes = options.headerBytes;
    this.unreadTimeoutMs = options.unreadTimeoutMs;
    this.keepAliveLines = `connection: keep-alive\r\nkeep-alive: timeout=${Math.floor(options.clientIdleMs / 1000)}\r\n\r\n`;
    // One sweep rather than a timer for each connection, which every request would have to reset.
    this.#timer = setInterval(() => this.#sweep(), Math.min(1000, options.headerTimeoutMs / 2)).unref();
  }

  /** Gives the socket that stands for the connection from now on. */
  accept(accepted: Socket): Socket {
    const client = clientOf(accepted, this.#options);
    let isOurs = true;
    const shared = readingShared(accepted, (length) => {
      if (!isOurs) return socket.push(Buffer.from(READ_BUFFER.subarray(0, length)));
      connection.onBytes(READ_BUFFER, length);
      return true;
    });
    const socket = shared ?? accepted;
    const connection = new Connection(this, socket, client);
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

  get connections(): Iterable<Connection> {
    return this.#connections.keys();
  }

  serve(connection: Connection, request: PlainRequest): void {
    const exchange = new FastExchange(this, connection, request);
    connection.conversation = exchange;
    this.#options.onExchange(exchange);
  }

  handOver(connection: Connection, bytes: Buffer, sinceMs: number): void {
    const { socket } = connection;
    this.#connections.get(connection)?.();
    this.#connections.delete(connection);
    this.#general(socket, sinceMs);
    socket.resume().emit('data', bytes);
  }

  connect(address: Address, done: (result: Link | Error) => void): () => void {
    this.#options.beforeConnect();
    const link = new Link(this.headerBytes);
    const callback = (length: number) => {
      link.onBytes(READ_BUFFER, length);
      return true;
    };
    const connected = (result: Socket | Error) => {
      if (!(result instanceof Error)) link.attach(result);
      done(result instanceof Error ? result : link);
    };
    return connect(address, connected, { buffer: READ_BUFFER, callback });
  }

  closeIdleConnections(): void {
    this.closing = true;
    for (const { conversation, socket } of this.#connections.keys()) if (!conversation) socket.destroy();
  }

  close(): void {
    clearInterval(this.#timer);
    this.idle.close();
  }

  #sweep(): void {
    const nowMs = performance.now();
    const { headerTimeoutMs, clientIdleMs } = this.#options;
    for (const connection of this.#connections.keys()) {
      if (connection.conversation || connection.isClosing) continue;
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
