import http from 'node:http';
import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { linger } from '../closing.js';
import { IdleConnections, ignore } from '../connections.js';
import type { EngineOptions } from '../exchange.js';
import { tokensOf } from '../fields.js';
import { GeneralConnection } from './connection.js';
import type { ConnectionAgent } from './http-proxy.js';
import type { GeneralContext } from './worker-side.js';

const offered = Symbol('offered');

/** Node stops parsing at any offer of an upgrade. Only WebSockets are tunnelled; the rest are plain requests. */
class Request extends http.IncomingMessage {
  declare [offered]: boolean;

  get upgrade(): boolean {
    if (!this[offered] || this.method === 'CONNECT') return this[offered];
    const hasBody = this.headers['transfer-encoding'] !== undefined || Number(this.headers['content-length']) > 0;
    return this.method === 'GET' && !hasBody && tokensOf(this.headers.upgrade).includes('websocket');
  }

  set upgrade(value: boolean) {
    this[offered] = value;
  }
}

/** The engine for all of HTTP/1: Node's server towards clients, and http-proxy towards workers. */
export class GeneralEngine implements GeneralContext {
  readonly idle: IdleConnections<ConnectionAgent>;
  /** Replies tell their clients to take the next request elsewhere. */
  isClosing = false;
  readonly #server: http.Server;
  readonly #connections = new Map<Duplex, GeneralConnection>();

  constructor(readonly options: EngineOptions) {
    this.idle = new IdleConnections(options);
    this.#server = http.createServer({
      IncomingMessage: Request,
      maxHeaderSize: options.headerBytes,
      keepAliveTimeout: options.clientIdleMs,
      requestTimeout: 0,
      requireHostHeader: false,
      connectionsCheckingInterval: Math.min(1000, options.headerTimeoutMs),
    });
    const server = this.#server;
    server.headersTimeout = options.headerTimeoutMs;
    server.maxHeadersCount = 0;
    for (const event of ['request', 'checkContinue', 'checkExpectation']) {
      server.on(event, (request, response) =>
        this.#connections.get(request.socket)?.onRequest(request, response, false),
      );
    }
    server.on('clientError', (error, socket) => this.#connections.get(socket)?.onError(error));
    server.on('timeout', (socket: Socket) => this.#connections.get(socket)?.onIdleTimeout());
    server.on('upgrade', (request, socket: Socket, head) => {
      socket.on('error', ignore).setTimeout(0);
      if (head.length > 0) socket.unshift(head);
      const response = new http.ServerResponse(request);
      response.shouldKeepAlive = false;
      try {
        response.assignSocket(socket);
      } catch {
        // The handshake was pipelined behind a request that is still being answered.
        socket.destroy();
        return;
      }
      response.once('finish', () => socket.destroySoon());
      socket.on('drain', () => response.emit('drain'));
      this.#connections.get(socket)?.onRequest(request, response, true);
    });
    server.on('connect', (_, socket: Socket) => {
      socket
        .removeAllListeners('data')
        .on('error', ignore)
        .write('HTTP/1.1 405 Method Not Allowed\r\nconnection: close\r\ncontent-length: 0\r\n\r\n');
      linger(socket);
    });
    // This server is handed its connections, and starts timing their headers only once it thinks it listens.
    server.emit('listening');
  }

  get connections(): Iterable<GeneralConnection> {
    return this.#connections.values();
  }

  /** `sinceMs` is when the wait for the connection's current head began. */
  accept(socket: Socket, sinceMs: number): void {
    // Node writes a head that goes ahead of its body in the default encoding, which would garble bytes above 127.
    this.#server.emit('connection', socket.setDefaultEncoding('latin1'));
    this.#connections.set(socket, new GeneralConnection(this, socket, sinceMs));
    socket.on('close', () => this.#connections.delete(socket));
  }

  closeIdleConnections(): void {
    this.isClosing = true;
    this.#server.closeIdleConnections();
  }

  close(): void {
    this.#server.close();
    this.idle.close();
  }
}
