// What an engine offers the front, tried in both engines between a bare client and a small worker.
import { once } from 'node:events';
import http from 'node:http';
import { describe, expect, onTestFinished, test } from 'vitest';
import { Listener } from '../../src/proxy/listener.js';
import { connect, send } from '../support/client.js';
import { freePort } from '../support/site.js';

describe.each([
  ['the fast lane', true],
  ['the general engine', false],
])('%s', (_, fastLane) => {
  /** `serve` gets each client side, and a function that forwards its request to a worker that echoes the body. */
  async function rig(serve, limits = {}) {
    const worker = http.createServer((request, response) => request.pipe(response.setHeader('set-cookie', 'a=1')));
    worker.on('upgrade', (_, socket) => {
      socket.on('error', () => {}).write('HTTP/1.1 101 OK\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n');
      socket.pipe(socket);
    });
    await once(worker.listen(0, '127.0.0.1'), 'listening');
    const to = { id: 'w', address: { host: '127.0.0.1', port: worker.address().port } };
    const port = await freePort();
    const endings = [];
    const listener = new Listener({
      address: { host: '127.0.0.1', port },
      fastLane,
      headerBytes: 4096,
      headerTimeoutMs: 60_000,
      clientIdleMs: 60_000,
      workerIdleMs: 0,
      maxConnections: 100,
      clientsThatFit: () => 100,
      unreadTimeoutMs: 60_000,
      isWantedName: (name) => name === 'x-session-id',
      isTrustedProxy: () => false,
      onError: expect.unreachable,
      ...limits,
      onExchange(client) {
        client.listen({
          onClientLeft() {
            endings.push('left');
            client.abort();
          },
          onClientData() {},
          onDone: () => endings.push('done'),
        });
        serve(client, (heldBody, replyFields = []) =>
          client.forward(to, [], heldBody, {
            onReply: () => client.relay(replyFields),
            onSent() {},
            onWorkerFailed: () => client.abort(),
          }),
        );
      },
    });
    await listener.listen();
    onTestFinished(() => void [listener.close(), worker.close()]);
    return { port, url: `http://127.0.0.1:${port}`, endings };
  }

  test("adds fields to a reply's own", async () => {
    const { url } = await rig((_, forward) => forward(undefined, ['set-cookie', 'b=2']));
    expect((await send(url, '/')).cookie).toBe('a=1; b=2');
  });

  test.each(['held', 'streamed'])('a body that was peeked at is still %s whole', async (how) => {
    const starts = [];
    const { url } = await rig((client, forward) =>
      client.peekBody((start) => {
        starts.push(start.toString());
        if (how === 'held') client.holdBody(() => true, forward);
        else setImmediate(forward);
      }),
    );
    for (const body of ['', '{}', 'x'.repeat(1 << 20)]) {
      for (const headers of [{ 'content-length': body.length }, { 'transfer-encoding': 'chunked' }]) {
        expect((await send(url, '/', { body, headers })).text === body).toBe(true);
        expect(starts.pop()).toBe(body.slice(0, 1024));
      }
    }
  });

  test('answers in parts, and asks for none under HEAD', async () => {
    let asked = 0;
    const { url, endings } = await rig((client) =>
      client.answerInParts(200, [], 20 << 20, (give) => give(Buffer.alloc(1 << 20, asked++))),
    );
    const { bytes } = await send(url, '/');
    expect([bytes.length, bytes[0], bytes.at(-1)]).toEqual([20 << 20, 0, 19]);
    expect((await send(url, '/', { method: 'HEAD' })).headers['content-length']).toBe(String(20 << 20));
    expect(asked).toBe(20);
    await expect.poll(() => endings).toEqual(['done', 'done']);
  });

  test('an answer can close the connection under a body that has stalled', async () => {
    let calledBack = false;
    const { port } = await rig((client) => {
      client.holdBody(
        () => true,
        () => (calledBack = true),
      );
      setImmediate(() => client.answer(408, [], Buffer.from('slow'), true));
    });
    const socket = await connect(port, 'POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nx');
    await expect.poll(() => socket.closed).toBe(true);
    expect(socket.text).toMatch(/^HTTP\/1.1 408.*connection: close.*slow$/is);
    expect(calledBack).toBe(false);
  });

  test.each([3, 50, 100_000])(
    'a refused head is made out behind other requests, in pieces of %i bytes',
    async (size) => {
      const refused = [];
      const { port } = await rig((client, forward) => {
        const { rejection, request } = client;
        if (!rejection) return forward();
        refused.push([rejection.status, request.method, request.target, request.header('x-session-id')]);
        client.answer(rejection.status, [], Buffer.from(rejection.message));
      });
      const decoy = 'GET /decoy HTTP/1.1\r\nx-session-id: decoy\r\n\r\n';
      const text =
        `POST / HTTP/1.1\r\nHost: a\r\nContent-Length: ${decoy.length}\r\n\r\n${decoy}` +
        `POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n${decoy.length.toString(16)};a=b\r\n${decoy}\r\n0\r\nT: 1\r\n\r\n` +
        `\r\nPUT /a?b=1&big=${'x'.repeat(5000)}&c=2 HTTP/1.1\r\nHost: a\r\nX-Session-Id: real\r\n\r\n${decoy}`;
      const socket = await connect(port);
      for (let at = 0; at < text.length; at += size)
        await new Promise((resolve) => socket.write(text.slice(at, at + size), () => setImmediate(resolve)));
      await expect.poll(() => socket.closed).toBe(true);
      expect(socket.text.match(/HTTP\/1.1 \d+/g)).toEqual(['HTTP/1.1 200', 'HTTP/1.1 200', 'HTTP/1.1 431']);
      expect(refused).toEqual([[431, 'PUT', '/a?b=1&c=2', 'real']]);
    },
  );

  test('bytes that are no request get a bare 400', async () => {
    const { port, endings } = await rig(expect.unreachable);
    const socket = await connect(port, '\x16\x03\x01');
    await expect.poll(() => socket.closed).toBe(true);
    expect([socket.text.slice(0, 12), endings]).toEqual(['HTTP/1.1 400', []]);
  });

  test('a long pipeline is answered whole and in order', async () => {
    const { port } = await rig((client) =>
      setImmediate(() => client.answer(200, [], Buffer.from(`<${client.request.target}>`))),
    );
    const targets = Array.from({ length: 3000 }, (_, index) => `/${index}`);
    const socket = await connect(port, targets.map((target) => `GET ${target} HTTP/1.1\r\nHost: a\r\n\r\n`).join(''));
    await expect.poll(() => socket.text.endsWith('</2999>')).toBe(true);
    expect(socket.text.match(/(?<=<)[^>]+/g)).toEqual(targets);
    socket.destroy();
  });

  test('a client that reads nothing is cut from an answer, a stream and a WebSocket, and a slow one is not', async () => {
    const body = Buffer.alloc(32 << 20);
    const { port, endings } = await rig(
      (client, forward) => (client.request.target === '/answer' ? client.answer(200, [], body) : forward()),
      { unreadTimeoutMs: 1600 },
    );
    const open = async (start, fields = '') => {
      const socket = await connect(port, `${start} HTTP/1.1\r\nHost: a\r\n${fields}\r\n`);
      onTestFinished(() => void socket.destroy());
      if (fields) socket.write(body);
      return socket.removeAllListeners('data').pause();
    };
    const stream = () => open('POST /', `Content-Length: ${body.length}\r\n`);
    const slow = await stream();
    // At this pace the system's buffer drains too slowly for Node to hear of it within the limit.
    const sipping = setInterval(() => slow.read(80 << 10), 150);
    onTestFinished(() => clearInterval(sipping));

    await Promise.all([open('GET /answer'), stream()]);
    await expect.poll(() => endings).toEqual(['left', 'left']);
    await open('GET /', 'Connection: upgrade\r\nUpgrade: websocket\r\n');
    await expect.poll(() => endings).toEqual(['left', 'left', 'done']);
    slow.resume();
    await expect.poll(() => endings).toEqual(['left', 'left', 'done', 'done']);
  });

  test('the rest of an answered request is not read for ever', async () => {
    const { port } = await rig((client) => client.answer(404, [], Buffer.alloc(0)), { clientIdleMs: 200 });
    const socket = await connect(port, 'POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000000\r\n\r\n');
    const dripping = setInterval(() => socket.write('x'), 20);
    onTestFinished(() => clearInterval(dripping));
    await expect.poll(() => socket.closed).toBe(true);
    expect(socket.text).toMatch(/^HTTP\/1.1 404/);
  });
});
