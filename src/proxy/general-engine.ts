import http from 'node:http';
import type { Socket } from 'node:net';
import { IdleConnections, ignore } from './connections.js';
import type { EngineOptions } from './exchange.js';
import { fieldValue, tokensOf } from './fields.js';
import { GeneralExchange } from './general-exchange.js';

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

function isAmbiguous({ rawHeaders, httpVersion }: http.IncomingMessage): boolean {
  const coding = fieldValue(rawHeaders, 'transfer-encoding');
  if (coding !== undefined && (coding.toLowerCase() !== 'chunked' || httpVersion !== '1.1')) return true;
  return fieldValue(rawHeaders, 'host')?.includes('\n') === true;
}

/** Node's parser towards clients, and http-proxy towards workers. It takes all of HTTP/1. */
export class GeneralEngine {
  readonly options: EngineOptions;
  readonly idle: IdleConnections<Socket>;
  /** Replies tell their clients to take the next request elsewhere. */
  closing = false;
  readonly #server: http.Server;

  constructor(options: EngineOptions) {
    this.options = options;
    this.idle = new IdleConnections(options);
    this.#server = http.createServer({
      IncomingMessage: Request,
      maxHeaderSize: options.headerBytes,
      keepAliveTimeout: options.clientIdleMs,
      requestTimeout: 0,
      connectionsCheckingInterval: Math.min(1000, options.headerTimeoutMs),
    });
    const server = this.#server;
    server.headersTimeout = options.headerTimeoutMs;
    server.maxHeadersCount = 0;
    for (const event of ['request', 'checkContinue', 'checkExpectation']) {
      server.on(event, (request, response) => this.#serve(request, response));
    }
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
      this.#serve(request, response, true);
    });
    server.on('connect', (_, socket: Socket) => {
      socket
        .on('error', ignore)
        .end('HTTP/1.1 405 Method Not Allowed\r\nconnection: close\r\ncontent-length: 0\r\n\r\n');
      socket.destroySoon();
    });
    // This server is handed its connections, and starts timing their headers only once it thinks it listens.
    server.emit('listening');
  }

  accept(socket: Socket): void {
    // Node writes a head that goes ahead of its body in the default encoding, which would garble bytes above 127.
    this.#server.emit('connection', socket.setDefaultEncoding('latin1'));
  }

  closeIdleConnections(): void {
    this.closing = true;
    this.#server.closeIdleConnections();
  }

  close(): void {
    this.#server.close();
    this.idle.close();
  }

  #serve(request: http.IncomingMessage, response: http.ServerResponse, websocket = false): void {
    if (isAmbiguous(request)) {
      response.writeHead(400, { connection: 'close', 'content-type': 'text/plain' });
      response.end('The request has more than one Host, or a Transfer-Encoding other than chunked.\n');
    } else if (response.socket) this.options.onExchange(new GeneralExchange(this, request, response, websocket));
    // Pipelined requests run in turn, as they would on the worker.
    else response.once('socket', () => queueMicrotask(() => this.#serve(request, response)));
  }
}
