import net from 'node:net';
import tls from 'node:tls';
import { ignore } from './connections.js';
import type { Address, EngineOptions } from './exchange.js';
import { FastEngine } from './fast/engine.js';
import { GeneralEngine } from './general-engine.js';

export interface ListenerOptions extends EngineOptions {
  readonly address: Address;
  readonly tls: tls.SecureContextOptions | undefined;
  readonly fastLane: boolean;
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
  readonly #fast: FastEngine | undefined;
  readonly #sockets = new Set<net.Socket>();

  constructor(options: ListenerOptions) {
    this.#options = options;
    this.#general = new GeneralEngine(options);
    this.#fast = options.fastLane ? new FastEngine(options, (socket) => this.#general.accept(socket)) : undefined;
    const shared = { noDelay: true, allowHalfOpen: true, ...TCP_KEEP_ALIVE };
    const secure = {
      ...shared,
      ...options.tls,
      ALPNProtocols: ['http/1.1'],
      handshakeTimeout: options.headerTimeoutMs,
    };
    this.#server = options.tls
      ? tls.createServer(secure, (socket) => this.#serve(socket))
      : net.createServer({ ...shared, pauseOnConnect: true });
    this.#server.on('tlsClientError', (_, socket: net.Socket) => socket.destroy());
    const sockets = this.#sockets;
    function forget(this: net.Socket): void {
      sockets.delete(this);
    }
    this.#server.on('connection', (accepted) => {
      if (sockets.size >= options.maxConnections) accepted.destroy();
      else sockets.add((options.tls ? accepted : this.#serve(accepted)).on('error', ignore).on('close', forget));
    });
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
    this.#fast?.closeIdleConnections();
  }

  close(): void {
    this.stopAccepting();
    for (const socket of this.#sockets) socket.destroy();
    this.#general.close();
    this.#fast?.close();
  }

  #serve(socket: net.Socket): net.Socket {
    if (this.#fast) return this.#fast.accept(socket);
    this.#general.accept(socket);
    return socket.resume();
  }
}
