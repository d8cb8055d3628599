import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import type { Socket } from 'node:net';
import type { FleetSettings } from '../config/fleet-settings.js';
import { clientCount, closeIdleClient, descriptorLimit, handshakesThatFit, ports } from '../proxy/client-cap.js';
import { connect, ignore } from '../proxy/connections.js';
import { headText } from '../proxy/fields.js';
import { TUNNEL_ERROR } from '../proxy/host-tunnel.js';
import { joinSockets } from '../proxy/streams.js';
import { OWNER_HEADER, randomId } from '../sessions/ids.js';
import { codeOf } from '../system/log.js';
import type { ReportTrouble } from '../system/troubles.js';
import type { Fleet } from './fleet.js';
import { GUEST, isProof, LINK_PATH, NONCE, PROOF, PROTOCOL, proofOf, TUNNEL_PATH, upgradeHead } from './handshake.js';
import type { ToGuest } from './messages.js';
import { SocketWire } from './socket-wire.js';

const HANDSHAKE_TIMEOUT_MS = 5000;
const SWITCHING = 'HTTP/1.1 101 Switching Protocols';
const NOT_FOR_CLIENTS = 'This port is fleet.listen, for the gateways of a fleet alone.\n';

function turnAway(socket: Socket, status: number, fields: string[] = []): void {
  socket.write(headText(`HTTP/1.1 ${status} ${http.STATUS_CODES[status]}`, ['content-length', '0', ...fields]));
  socket.destroySoon();
}

export interface PortOwner {
  /** How many clients and tunnels together this process has descriptors for. */
  clientsThatFit(): number;
  readonly onTrouble: ReportTrouble;
}

/** `fleet.listen`: each peer's link, and the tunnels through which its fronts reach this host's workers. */
export class FleetPort {
  readonly #server: http.Server | https.Server;
  /** The tunnels of each open link, by its pass. */
  readonly #tunnels = new Map<string, Set<Socket>>();
  /** The tunnels of all links, which count as clients of this process. */
  readonly #port = { sockets: new Set<Socket>() };
  /** Connections that have become neither a link nor a tunnel yet, oldest first. */
  readonly #handshaking = new Set<Socket>();
  readonly #maxHandshakes = handshakesThatFit(descriptorLimit());

  constructor(
    private readonly settings: FleetSettings,
    private readonly fleet: Fleet,
    private readonly owner: PortOwner,
  ) {
    const { tls } = settings;
    const options = { requestTimeout: HANDSHAKE_TIMEOUT_MS, connectionsCheckingInterval: 1000, noDelay: true };
    this.#server = tls
      ? https.createServer({ ...options, ...tls, handshakeTimeout: HANDSHAKE_TIMEOUT_MS })
      : http.createServer(options);
    this.#server.on('connection', (socket: Socket) => this.#accept(socket));
    this.#server.on('request', (_, response) => response.writeHead(401, { connection: 'close' }).end(NOT_FOR_CLIENTS));
    this.#server.on('upgrade', ({ url = '', headers }: http.IncomingMessage, socket: Socket) => {
      socket.on('error', ignore);
      this.#handshaking.delete((socket as { _parent?: Socket })._parent ?? socket);
      if (url === TUNNEL_PATH) this.#pass(socket, headers);
      else this.#link(socket, url, headers);
    });
  }

  async listen(): Promise<void> {
    await once(this.#server.listen({ ...this.settings.listen, backlog: 16_384, exclusive: true }), 'listening');
    ports.add(this.#port);
    this.#server.on('error', (error) => this.fleet.context.log.error({}, `cannot accept a peer: ${error.message}`));
  }

  setCertificate({ tls }: FleetSettings): void {
    if (tls && this.#server instanceof https.Server) this.#server.setSecureContext(tls);
  }

  close(): void {
    ports.delete(this.#port);
    this.#server.close();
    this.#server.closeAllConnections();
  }

  /** The oldest handshake gives way, so that connections which stay silent cannot keep a peer out. */
  #accept(socket: Socket): void {
    const handshaking = this.#handshaking;
    handshaking.add(socket.once('close', () => handshaking.delete(socket)));
    const [oldest] = handshaking;
    if (oldest && handshaking.size > this.#maxHandshakes) handshaking.delete(oldest.destroy());
  }

  #makeRoomForTunnel(): boolean {
    const fitting = this.owner.clientsThatFit();
    if (clientCount() < fitting) return true;
    const room = `the limit of open files leaves room for ${fitting} clients and tunnels`;
    this.owner.onTrouble('descriptors', `closing idle or new connections, since ${room}`);
    return closeIdleClient();
  }

  #link(socket: Socket, url: string, headers: http.IncomingHttpHeaders): void {
    const { secret } = this.settings;
    const { id } = this.fleet.membership;
    const guest = String(headers[GUEST]);
    const nonce = String(headers[NONCE]);
    if (!isProof(headers[PROOF], proofOf(secret, 'guest', guest, nonce))) turnAway(socket, 401);
    else if (headers.upgrade !== PROTOCOL) turnAway(socket, 426);
    else if (url !== `${LINK_PATH}/${id}`) turnAway(socket, 410);
    else {
      const ownNonce = randomId();
      const pass = proofOf(secret, 'passage', id, nonce, ownNonce);
      const tunnels = new Set<Socket>();
      this.#tunnels.set(pass, tunnels);
      socket.write(upgradeHead(SWITCHING, [NONCE, ownNonce, PROOF, proofOf(secret, 'host', id, nonce)]));
      // The link's reservations end with it, and no request may reach a worker without one.
      const wire = new SocketWire<ToGuest>(socket, () => {
        this.#tunnels.delete(pass);
        for (const tunnel of tunnels) tunnel.destroy();
      });
      wire.listen(this.fleet.welcome(guest, wire), this.fleet.context.log);
    }
  }

  #pass(socket: Socket, headers: http.IncomingHttpHeaders): void {
    const tunnels = this.#tunnels.get(String(headers[PROOF]));
    const worker = this.fleet.context.sessions.workers.get(String(headers[OWNER_HEADER]));
    if (!tunnels) turnAway(socket, 401);
    else if (!worker) turnAway(socket, 502, [TUNNEL_ERROR, 'ECONNREFUSED']);
    // The guest has sent nothing of its request, and tries again in a moment.
    else if (!this.#makeRoomForTunnel()) turnAway(socket, 503);
    else {
      const cancel = connect(worker.address, (result) => {
        if (result instanceof Error) return turnAway(socket, 502, [TUNNEL_ERROR, codeOf(result) ?? 'EIO']);
        socket.write(upgradeHead(SWITCHING, []));
        joinSockets(socket, result, ignore, ignore);
      });
      tunnels.add(socket);
      this.#port.sockets.add(socket);
      // A guest stops sending only when it has dropped the request.
      socket.once('end', () => socket.destroySoon());
      socket.once('close', () => {
        tunnels.delete(socket);
        this.#port.sockets.delete(socket);
        cancel();
      });
    }
  }
}
