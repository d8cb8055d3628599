import net from 'node:net';
import tls from 'node:tls';
import { ignore } from './connections.js';
import type { Address, EngineOptions } from './exchange.js';
import { GeneralEngine } from './general-engine.js';

export interface ListenerOptions extends EngineOptions {
  readonly address: Address;
  readonly tls: tls.SecureContextOptions | undefined;
  readonly maxConnections: number;
  readonly onError: (error: Error) => void;
}

const BACKLOG = 16_384;
/** Finds clients that vanished without a word. */
const TCP_KEEP_ALIVE = { keepAlive: true, keepAliveInitialDelay: 60_000 };

/** A port, and the connections that came through it. */
export class Listener {
  readonly #options: ListenerOptions;
  readonly #server: net.Server;
  readonly #general: GeneralEngine;
  readonly #sockets = new Set<net.Socket>();

  constructor(options: ListenerOptions) {
    this.#options = options;
    this.#general = new GeneralEngine(options);
    const shared = { noDelay: true, allowHalfOpen: true, ...TCP_KEEP_ALIVE };
    const accept = (socket: net.Socket) => this.#general.accept(socket);
    const secure = {
      ...shared,
      ...options.tls,
      ALPNProtocols: ['http/1.1'],
      handshakeTimeout: options.headerTimeoutMs,
    };
    this.#server = options.tls ? tls.createServer(secure, accept) : net.createServer(shared, accept);
    this.#server.maxConnections = options.maxConnections;
    this.#server.on('tlsClientError', (_, socket: net.Socket) => socket.destroy());
    const sockets = this.#sockets;
    function forget(this: net.Socket): void {
      sockets.delete(this);
    }
    this.#server.on('connection', (socket) => sockets.add(socket.on('error', ignore).on('close', forget)));
  }

  listen(): Promise<void> {
    return new Promise((resolve, reject) => {
      this.#server.once('error', reject).listen({ ...this.#options.address, backlog: BACKLOG }, () => {
        this.#server.off('error', reject).on('error', this.#options.onError);
        resolve();
      });
    });
  }

  setCertificate(context: tls.SecureContextOptions): void {
    if (this.#server instanceof tls.Server) this.#server.setSecureContext(context);
  }

  /** Takes no more connections, and no more requests on those that it has. */
  stopAccepting(): void {
    this.#server.close();
    this.#general.closeIdleConnections();
  }

  close(): void {
    this.stopAccepting();
    for (const socket of this.#sockets) socket.destroy();
    this.#general.close();
  }
}
