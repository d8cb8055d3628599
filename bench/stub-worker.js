// A worker that costs as little as possible, so that the proxy in front of it is what gets measured.
import { randomUUID } from 'node:crypto';
import net from 'node:net';
import { WebSocketServer } from 'ws';
import { signedCookie } from '../test/fixtures/signing.cjs';
import { eventOf, PAGE } from './clients.js';
import { COOKIE } from './peers.js';
import { messages } from './wire.js';

const [path, name] = process.argv.slice(2);
const sockets = new WebSocketServer({ noServer: true });
const HEAD = `HTTP/1.1 200 OK\r\ndate: Thu, 01 Jan 2026 00:00:00 GMT\r\nserver: uvicorn\r\nx-worker: ${name}\r\n`;
const MEBIBYTE = Buffer.alloc(1 << 20, 'x');

async function answer(socket, head, body) {
  const target = head.slice(head.indexOf(' ') + 1, head.indexOf(' HTTP'));
  if (target === '/park') return;
  if (target === '/ws') {
    const headers = Object.fromEntries(
      head
        .split('\r\n')
        .map((line) => line.split(': '))
        .map(([key, value]) => [key.toLowerCase(), value]),
    );
    socket.removeAllListeners('data');
    return sockets.handleUpgrade({ method: 'GET', headers, socket }, socket, Buffer.alloc(0), (client) =>
      client.on('message', (data) => client.send(data)).on('error', () => {}),
    );
  }
  if (target === '/events') {
    socket.write(`${HEAD}content-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n`);
    const timer = setInterval(() => socket.write(`6c\r\ndata: ${'x'.repeat(100)}\n\n\r\n`), 10);
    return socket.on('close', () => clearInterval(timer));
  }
  if (target === '/mcp') {
    const id = /\nmcp-session-id: ([^\r]*)/i.exec(head)?.[1] ?? randomUUID();
    const event = eventOf(body);
    // uvicorn writes the head, each event and the end one by one.
    socket.write(
      `${HEAD}cache-control: no-cache, no-transform\r\nconnection: keep-alive\r\ncontent-type: text/event-stream\r\nmcp-session-id: ${id}\r\nx-accel-buffering: no\r\ntransfer-encoding: chunked\r\n\r\n`,
    );
    socket.write(`${event.length.toString(16)}\r\n${event}\r\n`);
    return socket.write('0\r\n\r\n');
  }
  if (target.startsWith('/page'))
    return socket.write(
      `${HEAD}content-length: ${PAGE.length}\r\ncontent-type: text/html; charset=utf-8\r\n\r\n${PAGE}`,
    );
  if (target === '/gigabyte') {
    socket.write(`${HEAD}content-length: ${1024 * MEBIBYTE.length}\r\n\r\n`);
    for (let count = 0; count < 1024; count++) await new Promise((resolve) => socket.write(MEBIBYTE, resolve));
    return;
  }
  const named = target === '/seed_session' || target === '/close_session';
  const cookie =
    /\ncookie: ([^\r]*)/i.exec(head)?.[1] ??
    `${COOKIE}=${signedCookie({ session_id: named ? JSON.parse(body).resources_session_id : randomUUID() }, COOKIE)}`;
  socket.cork();
  socket.write(
    `${HEAD}content-length: ${body.length}\r\ncontent-type: application/json\r\nset-cookie: ${cookie}; path=/; Max-Age=1209600; httponly; samesite=lax\r\n\r\n`,
  );
  socket.write(body);
  socket.uncork();
}

net
  .createServer((socket) =>
    socket
      .on('error', () => {})
      .on(
        'data',
        messages((head, body) => answer(socket, head, body)),
      ),
  )
  .listen({ path, backlog: 16_384 });
