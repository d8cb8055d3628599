// The one place that knows http-proxy. It gets the client's real request and response, and a real agent.
//
// WebSocket handshakes go through `web()` too. `ws()` writes the worker's answer to the client the moment it comes,
// whereas a reply must wait until the router has recorded it, and may be replaced by a refusal.
import http from 'node:http';
import { createRequire } from 'node:module';
import type { Socket } from 'node:net';
import { PassThrough, type Writable } from 'node:stream';
import type HttpProxy from 'http-proxy';
import { ignore } from '../connections.js';
import { pairs } from '../streams.js';

/** http-proxy takes `util._extend` as it loads, and calling that prints a deprecation warning on Node 22 and later. */
function load(): typeof HttpProxy {
  const require = createRequire(import.meta.url);
  const util = require('node:util');
  const original = util._extend;
  util._extend = Object.assign;
  try {
    return require('http-proxy');
  } finally {
    util._extend = original;
  }
}

declare module 'http' {
  interface Agent {
    addRequest(request: ClientRequest, options: RequestOptions): void;
  }
}

/**
 * An agent with one connection, which is open already. Node's own pool cannot prove that a failed request never left,
 * and knows workers only by their address, so agents wait in the gateway's pool instead.
 */
export class ConnectionAgent extends http.Agent {
  readonly socket: Socket;

  constructor(
    socket: Socket,
    private readonly headerBytes: number,
  ) {
    super({ keepAlive: true });
    // Node writes a head that goes ahead of its body in the default encoding, which would garble bytes above 127.
    this.socket = socket.setDefaultEncoding('latin1');
  }

  get writable(): boolean {
    return this.socket.writable;
  }

  override createConnection(): Socket {
    return this.socket;
  }

  override keepSocketAlive(): boolean {
    return true;
  }

  /** `limits.headers` bounds a reply's head too. http-proxy has no option for that, and its hook comes too late. */
  override addRequest(request: http.ClientRequest, options: http.RequestOptions): void {
    super.addRequest(Object.assign(request, { maxHeaderSize: this.headerBytes, maxHeadersCount: 0 }), options);
  }
}

interface Options extends HttpProxy.ServerOptions {
  onRequest?(outgoing: http.ClientRequest): void;
}

const proxy = load().createProxyServer({
  target: { host: 'localhost', port: 80 },
  selfHandleResponse: true,
  toProxy: true,
  ignorePath: true,
  // http-proxy skips its hook for a request that has Expect. The hook puts the client's own Expect back.
  headers: { expect: '' },
});
proxy.on('proxyReq', (outgoing, _request, _response, options: Options) => options.onRequest?.(outgoing));

/** http-proxy would collapse `//` in the path, lowercase and merge fields, and drop the body of a chunked DELETE. */
export function replaceHead(outgoing: http.ClientRequest, target: string, fields: string[]): void {
  outgoing.path = target;
  for (const name of outgoing.getHeaderNames()) outgoing.removeHeader(name);
  for (const [name, value] of pairs(fields)) outgoing.appendHeader(name, value);
  if (!outgoing.hasHeader('host')) outgoing.setHeader('host', 'localhost');
  if (!outgoing.hasHeader('connection')) outgoing.setHeader('connection', 'keep-alive');
  // Node would otherwise announce a chunked body for a POST that has none.
  outgoing.useChunkedEncodingByDefault = false;
}

/**
 * Starts a request, and gives it to `onRequest` before any of it is written. The body must be written to `body`, which
 * lets a body that was held be sent like any other.
 *
 * Errors must be taken from the request itself: http-proxy hides a worker's reset once the client has left, yet a
 * seed or close that runs on without its client must still end.
 */
export function proxyRequest(
  request: http.IncomingMessage,
  response: http.ServerResponse,
  agent: ConnectionAgent,
  onRequest: (outgoing: http.ClientRequest, body: Writable) => void,
): void {
  const buffer = new PassThrough();
  const options: Options = { agent, buffer, onRequest: (outgoing) => onRequest(outgoing, buffer) };
  // Each rerun adds http-proxy's listeners to the request once more.
  proxy.web(request.setMaxListeners(0), response, options, ignore);
}
