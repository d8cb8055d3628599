import net from 'node:net';
import tls from 'node:tls';
import { type ClientConnection, clientCount, closeIdleClient, IdleClients, ports } from './client-cap.js';
import { ignore } from './connections.js';
import type { Address, EngineOptions } from './exchange.js';
import { FastEngine } from './fast/engine.js';
import { GeneralEngine } from './general/engine.js';
import { cutUnread } from './unread.js';

export interface ListenerOptions extends Omit<EngineOptions, 'beforeConnect'> {
  readonly address: Address & { readonly fd?: number };
  readonly tls: tls.SecureContextOptions | undefined;
  readonly fastLane: boolean;
  readonly maxConnections: number;
  /** How long a client may take none of the bytes that wait for it. */
  readonly unreadTimeoutMs: number;
  /** How many clients there are descriptors for, each with a connection to a worker. */
  readonly clientsThatFit: () => number;
  /** A client's connection was closed for want of descriptors. */
  readonly onShed: () => void;
  readonly onError: (error: Error) => void;
}

/** Idle connections to workers that may use the gateway's own descriptors, so that reuse goes on at the cap on clients. */
const EXTRA_IDLE_CONNECTIONS = 16;
const BACKLOG = 16_384;
/** Finds clients that vanished without a word. */
const TCP_KEEP_ALIVE = { keepAlive: true, keepAliveInitialDelay: 60_000 };

/** Listens on one address, and gives each connection to an engine. */
export class Listener {
  readonly #server: net.Server;
  readonly #general: GeneralEngine;
  readonly #fast: FastEngine | undefined;
  readonly #sockets = new Set<net.Socket>();
  /** Connections whose TLS handshake is not over, which no engine has yet. */
  readonly #handshaking = new Map<net.Socket | undefined, ClientConnection>();
  readonly #port = { sockets: this.#sockets, idle: new IdleClients(() => this.#connections()) };
  #unreadSweep: NodeJS.Timeout | undefined;

  constructor(private readonly options: ListenerOptions) {
    const forEngines = { ...options, beforeConnect: () => this.#makeRoomForWorker() };
    const general = new GeneralEngine(forEngines);
    this.#general = general;
    this.#fast = options.fastLane ? new FastEngine(forEngines, general.accept.bind(general)) : undefined;
    const shared = { noDelay: true, allowHalfOpen: true, ...TCP_KEEP_ALIVE };
    const secure = {
      ...shared,
      ...options.tls,
      ALPNProtocols: ['http/1.1'],
      handshakeTimeout: options.headerTimeoutMs,
    };
    this.#server = options.tls
      ? tls.createServer(secure, (socket) => {
          this.#handshaking.delete((socket as { _parent?: net.Socket })._parent);
          this.#serve(socket);
        })
      : net.createServer({ ...shared, pauseOnConnect: true });
    this.#server.on('tlsClientError', (_, socket: net.Socket) => socket.destroy());
    const sockets = this.#sockets;
    const handshaking = this.#handshaking;
    function forget(this: net.Socket): void {
      handshaking.delete(this);
      sockets.delete(this);
    }
    this.#server.on('connection', (accepted) => {
      if (!this.#makeRoomForClient()) {
        accepted.destroy();
        return;
      }
      if (options.tls)
        handshaking.set(accepted, { socket: accepted, idleSinceMs: performance.now(), awaitsHead: true });
      sockets.add((options.tls ? accepted : this.#serve(accepted)).on('error', ignore).on('close', forget));
    });
  }

  listen(): Promise<void> {
    return new Promise((resolve, reject) => {
      this.#server.once('error', reject).listen({ ...this.options.address }, BACKLOG, () => {
        this.#server.off('error', reject).on('error', this.options.onError);
        const sockets = () => this.#connections().map(({ socket }) => socket);
        this.#unreadSweep = cutUnread(sockets, this.options.unreadTimeoutMs);
        ports.add(this.#port);
        resolve();
      });
    });
  }

  setCertificate(context: tls.SecureContextOptions): void {
    if (this.#server instanceof tls.Server) this.#server.setSecureContext(context);
  }

  /** Takes no more connections. */
  stopListening(): void {
    this.#server.close();
  }

  /** Whether a client is about to send a request, and would take a closed connection for a failure. */
  get awaitsHead(): boolean {
    return this.#connections().some(({ awaitsHead, idleSinceMs }) => awaitsHead && idleSinceMs !== undefined);
  }

  /** Whether a client has been sent its last bytes, and has yet to close its side. */
  get awaitsClose(): boolean {
    return this.#connections().some(({ socket }) => socket.writableEnded);
  }

  /** Takes no more connections, and no more requests on the connections that are open. */
  stopAccepting(): void {
    this.stopListening();
    this.#general.closeIdleConnections();
    this.#fast?.closeIdleConnections();
  }

  close(): void {
    this.stopAccepting();
    clearInterval(this.#unreadSweep);
    ports.delete(this.#port);
    for (const socket of this.#sockets) socket.destroy();
    this.#general.close();
    this.#fast?.close();
  }

  #connections(): ClientConnection[] {
    return [...this.#handshaking.values(), ...this.#general.connections, ...(this.#fast?.connections ?? [])];
  }

  /** At the operator's own limit, a client that is yet to finish its head keeps its place until `header_timeout`. */
  #makeRoomForClient(): boolean {
    const { maxConnections, clientsThatFit, onShed } = this.options;
    const fitting = clientsThatFit();
    if (this.#sockets.size >= maxConnections) return this.#port.idle.closeOne(false);
    if (clientCount() < fitting) return true;
    onShed();
    return closeIdleClient();
  }

  /** Any client may be using a connection to a worker, so idle ones get only the descriptors that are left over. */
  #makeRoomForWorker(): void {
    const fast = this.#fast?.idle;
    const general = this.#general.idle;
    const allowed = 2 * (this.options.clientsThatFit() - clientCount()) + EXTRA_IDLE_CONNECTIONS;
    let excess = general.size + (fast?.size ?? 0) - allowed;
    while (excess > 0 && (general.closeOne() || fast?.closeOne())) excess--;
  }

  #serve(socket: net.Socket): net.Socket {
    if (this.#fast) return this.#fast.accept(socket);
    this.#general.accept(socket, performance.now());
    return socket.resume();
  }
}
