import { once } from 'node:events';
import http from 'node:http';
import net from 'node:net';

/** Sends one request. The promise has `abort()`, and rejects if the reply is cut short. */
export function send(url, path, { method, headers = {}, json, body, agent = false, socketPath } = {}) {
  const payload = json === undefined ? body : JSON.stringify(json);
  const { hostname, port } = new URL(url);
  const type = json === undefined ? {} : { 'content-type': 'application/json' };
  const options = {
    host: hostname,
    port,
    path,
    agent,
    socketPath,
    maxHeaderSize: 1 << 20,
    headers: { ...type, ...headers },
  };
  const request = http.request({ ...options, method: method ?? (payload === undefined ? 'GET' : 'POST') });
  const result = new Promise((resolve, reject) => {
    request.on('error', reject).on('response', (reply) => {
      const pieces = [];
      reply.on('error', reject).on('data', (piece) => pieces.push(piece));
      reply.on('end', () => {
        const bytes = Buffer.concat(pieces);
        resolve({
          status: reply.statusCode,
          headers: reply.headers,
          rawHeaders: reply.rawHeaders,
          trailers: reply.trailers,
          owner: reply.headers['x-ng-session-owner'],
          kind: reply.headers['x-ng-gateway-error'],
          cookie: reply.headers['set-cookie']?.map((line) => line.split(';')[0]).join('; '),
          bytes,
          get text() {
            return bytes.toString();
          },
          get json() {
            return JSON.parse(bytes.toString());
          },
        });
      });
    });
  });
  request.end(payload);
  result.abort = () => {
    result.catch(() => {});
    request.destroy();
  };
  return result;
}

/** Sends a request, and resolves at the reply's head. The reply's `text` grows as the body arrives. */
export async function stream(url, path, { body, ...options } = {}) {
  const [reply] = await once(http.request(`${url}${path}`, { agent: false, ...options }).end(body), 'response');
  reply.text = '';
  reply
    .on('error', () => {})
    .on('data', (piece) => {
      reply.text += piece;
    });
  return reply;
}

/** A bare connection. Its `text` grows as bytes arrive. */
export async function connect(port, text = '') {
  const socket = net.connect({ port, host: '127.0.0.1', noDelay: true }).on('error', () => {});
  socket.text = '';
  socket.on('data', (piece) => {
    socket.text += piece.toString('latin1');
  });
  await once(socket, 'connect');
  socket.write(text, 'latin1');
  return socket;
}
