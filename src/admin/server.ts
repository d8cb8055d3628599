// The admin port, with health checks, metrics and the status page. No request to it changes anything, and no reply has
// a whole session ID, since an ID is often all that is needed to use a session. Commands go through control.ts instead.
import { timingSafeEqual } from 'node:crypto';
import { once } from 'node:events';
import fs from 'node:fs';
import http from 'node:http';
import { isIP, type Socket } from 'node:net';
import { descriptorLimit } from '../proxy/client-cap.js';
import { hashId } from '../sessions/ids.js';
import { EXPIRY_CAUSES } from '../sessions/lifecycle.js';
import { CAUSE_TEXT } from '../sessions/refusals.js';
import type { Address } from '../sessions/worker.js';
import { messageOf } from '../system/log.js';
import { restoreSocket } from '../system/unix-sockets.js';
import { fewWorkers } from './few-workers.js';
import { METRICS_TYPE, type Measures, renderMetrics } from './metrics.js';
import { type Found, type Overview, RECENT_EXITS, RECENT_LOSSES, type Sample } from './status.js';

export interface AdminSource {
  settings(): { readonly token: string | undefined; readonly hosts: string[] };
  measures(): Promise<Measures>;
  /** Takes an ID or the start of its hash, as a person has typed it. */
  find(typed: string): Found | undefined;
}

const SAMPLE_MS = 1000;
const SAMPLES = 300;
/** Connections come out of the descriptors that the gateway sets aside from clients, so they get a small share. */
const MAX_CONNECTIONS = 32;
const DESCRIPTORS_PER_CONNECTION = 32;
const MAX_REQUESTS_PER_CONNECTION = 100;
const TIMEOUT_MS = 10_000;
const JSON_TYPE = 'application/json';
const PAGE_FILES: Record<string, [file: string, type: string]> = {
  '/': ['index.html', 'text/html; charset=utf-8'],
  '/page.css': ['page.css', 'text/css; charset=utf-8'],
  '/page.js': ['page.js', 'text/javascript; charset=utf-8'],
  '/draw.js': ['draw.js', 'text/javascript; charset=utf-8'],
  '/words.js': ['words.js', 'text/javascript; charset=utf-8'],
};
const SAFE_FIELDS = {
  'cache-control': 'no-store',
  'x-content-type-options': 'nosniff',
  'content-security-policy':
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'",
};

type Reply = [status: number, type: string, body: string | Buffer];

export class AdminServer {
  readonly #samples: Sample[] = [];
  readonly #server: http.Server;
  /** In the order of their last requests. */
  readonly #connections = new Set<Socket>();
  /** The files are read at the start, so that neither a shortage of descriptors nor an upgrade can break the page. */
  readonly #page = new Map<string, Reply>(
    Object.entries(PAGE_FILES).map(([path, [file, type]]) => [
      path,
      [200, type, fs.readFileSync(new URL(`../admin/page/${file}`, import.meta.url))],
    ]),
  );
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly source: AdminSource,
    timeoutMs = TIMEOUT_MS,
  ) {
    const limits = {
      headersTimeout: timeoutMs,
      requestTimeout: timeoutMs,
      connectionsCheckingInterval: 1000,
      maxHeaderSize: 65_536,
    };
    this.#server = http.createServer(limits, async (request, response) => {
      const { socket } = request;
      if (this.#connections.delete(socket)) this.#connections.add(socket);
      // A client that reads its reply slowly, or not at all, loses its connection.
      const deadline = setTimeout(() => socket.destroy(), 3 * timeoutMs).unref();
      response.once('close', () => clearTimeout(deadline));
      const [status, type, body] = await this.#answer(request).catch(
        (error): Reply => [500, 'text/plain', messageOf(error)],
      );
      // A browser would hold the page's own request behind a dialog, and the page could not say what is wrong.
      if (status === 401 && request.headers['x-requested-with'] !== 'status-page')
        response.setHeader('www-authenticate', 'Basic realm="session-gateway"');
      if (status === 405) response.setHeader('allow', 'GET, HEAD');
      response.writeHead(status, { ...SAFE_FIELDS, 'content-type': type }).end(body);
    });
    this.#server.maxRequestsPerSocket = MAX_REQUESTS_PER_CONNECTION;
    const maxConnections = Math.min(MAX_CONNECTIONS, Math.ceil(descriptorLimit() / DESCRIPTORS_PER_CONNECTION));
    this.#server.on('connection', (socket) => this.#admit(socket, maxConnections));
  }

  /** The connection that has been quiet for longest gives way, so that idle ones cannot keep a health check out. */
  #admit(socket: Socket, maxConnections: number): void {
    const [quietest] = this.#connections;
    if (quietest && this.#connections.size >= maxConnections) this.#connections.delete(quietest.destroy());
    this.#connections.add(socket.once('close', () => this.#connections.delete(socket)));
  }

  async listen(address: Address): Promise<void> {
    await once(this.#server.listen({ ...address, exclusive: true }), 'listening');
    this.#server.on('error', () => {});
    this.#timer = setInterval(() => void this.#sample().catch(() => {}), SAMPLE_MS);
    await this.#sample();
  }

  /** Makes the file of the admin port's Unix socket again if it has vanished. */
  restore(path: string): Promise<void> {
    return restoreSocket(this.#server, path);
  }

  close(): void {
    clearInterval(this.#timer);
    this.#server.close().closeAllConnections();
  }

  async #sample(): Promise<void> {
    const measures = await this.source.measures();
    const { sessions, queued, requests, app_errors, refusals } = measures.status;
    const errors = Object.values(refusals).reduce((sum, count) => sum + count, app_errors);
    const latencies = [...measures.requests.latencies];
    if (this.#samples.push({ at: Date.now(), open: sessions.open, queued, requests, errors, latencies }) > SAMPLES)
      this.#samples.shift();
  }

  async #answer({ method, url = '', headers }: http.IncomingMessage): Promise<Reply> {
    const { token, hosts } = this.source.settings();
    const [path = '', query] = url.split(/\?(.*)/s);
    // This guards against DNS rebinding: a web page can point its own name here, but cannot choose the Host it sends.
    const host = (headers.host ?? '')
      .toLowerCase()
      .replace(/:\d*$/, '')
      .replace(/^\[(.*)\]$/, '$1');
    if (!isIP(host) && host !== 'localhost' && !hosts.includes(host))
      return [403, 'text/plain', 'This Host is not in admin.hosts.\n'];
    if (method !== 'GET' && method !== 'HEAD') return [405, 'text/plain', 'The admin port changes nothing.\n'];
    if (path === '/livez') return [200, JSON_TYPE, '{"status":"ok"}'];
    if (path === '/readyz') {
      const { ready } = (await this.source.measures()).status;
      return ready ? [200, JSON_TYPE, '{"status":"ok"}'] : [503, JSON_TYPE, '{"status":"not ready"}'];
    }
    if (token !== undefined && !hasToken(headers.authorization, token)) {
      return [401, 'text/plain', 'Give admin.token as a Bearer token, or as the password.\n'];
    }
    const page = this.#page.get(path);
    if (page) return page;
    if (path === '/metrics') return [200, METRICS_TYPE, await renderMetrics(await this.source.measures())];
    if (path === '/owner') {
      const found = this.source.find(new URLSearchParams(query).get('id') ?? '');
      return [found ? 200 : 404, JSON_TYPE, JSON.stringify(found ?? null)];
    }
    if (path !== '/status') return [404, 'text/plain', 'Not found.\n'];
    const { status, latencyBoundsMs } = await this.source.measures();
    const { rows, summary } = fewWorkers(status);
    const overview: Overview = {
      ...status,
      workers: rows,
      workers_summary: summary,
      samples: this.#samples,
      latency_bounds_ms: latencyBoundsMs,
      causes: CAUSE_TEXT,
      expiry_causes: EXPIRY_CAUSES,
      max_recent_exits: RECENT_EXITS,
      max_recent_losses: RECENT_LOSSES,
    };
    return [200, JSON_TYPE, JSON.stringify(overview)];
  }
}

function hasToken(authorization: string | undefined, token: string): boolean {
  const [, scheme = '', value = ''] = /^(\w+) +(.*)$/.exec(authorization ?? '') ?? [];
  const given = /^basic$/i.test(scheme)
    ? Buffer.from(value, 'base64')
        .toString()
        .replace(/^[^:]*:/, '')
    : value;
  return timingSafeEqual(Buffer.from(hashId(given)), Buffer.from(hashId(token)));
}
