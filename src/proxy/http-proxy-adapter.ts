// The one place that knows http-proxy, and covers its faults.
import type { ClientRequest, IncomingMessage, ServerResponse } from 'node:http';
import { createRequire } from 'node:module';
import type { Socket } from 'node:net';
import type { Readable } from 'node:stream';
import type HttpProxy from 'http-proxy';

/** It takes `util._extend` as it loads, and calling that prints a deprecation warning on Node 22 and later. */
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

const proxy = load().createProxyServer({ selfHandleResponse: true, toProxy: true });

export interface Outgoing {
  readonly method: string;
  readonly target: string;
  readonly fields: string[];
  readonly body: Pick<Readable, 'pipe'>;
  readonly headerBytes: number;
}

/** It would tie the worker's request to the client's, and the reply to a response: the exchange decides both. */
const DETACHED = { on: () => {}, socket: { destroyed: false }, url: '/' };
const NO_RESPONSE = { finished: true } as ServerResponse;

/**
 * Sends a request, or a WebSocket handshake, over a connected socket.
 *
 * http-proxy collapses `//` in paths, lowercases and merges headers, drops the body of a chunked DELETE, and skips
 * its own hook under `Expect`. So it is shown a bare request, and the real target and fields are put in when Node
 * hands its request to the agent, which is before anything is written.
 */
export function sendThrough(socket: Socket, outgoing: Outgoing, onError: (error: Error) => void): ClientRequest {
  let sent: ClientRequest | undefined;
  const agent = {
    keepAlive: true,
    protocol: 'http:',
    defaultPort: 80,
    addRequest(request: ClientRequest) {
      sent = request;
      Object.assign(request, { path: outgoing.target, maxHeaderSize: outgoing.headerBytes, maxHeadersCount: 0 });
      request.removeHeader('host');
      const { fields } = outgoing;
      // Node would otherwise announce a chunked body for a POST that has none.
      request.useChunkedEncodingByDefault = false;
      for (let index = 0; index < fields.length; index += 2) {
        request.appendHeader(fields[index] as string, fields[index + 1] as string);
      }
      if (!request.hasHeader('host')) request.setHeader('host', 'localhost');
      if (!request.hasHeader('connection')) request.setHeader('connection', 'keep-alive');
      // For a head that goes ahead of its body, as towards clients.
      request.onSocket(socket.setDefaultEncoding('latin1'));
    },
  };
  const bare = { ...DETACHED, method: 'POST', headers: {} } as unknown as IncomingMessage;
  const options = { target: { host: 'localhost', port: 80 }, method: outgoing.method, agent, buffer: outgoing.body };
  proxy.web(bare, NO_RESPONSE, options as HttpProxy.ServerOptions, onError);
  return sent as ClientRequest;
}
