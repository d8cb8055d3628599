// What an engine offers the front, tried in both engines between a bare client and a small worker.
import { once } from 'node:events';
import http from 'node:http';
import { describe, expect, onTestFinished, test } from 'vitest';
import { Listener } from '../dist/proxy/listener.js';
import { connect, send } from './support/client.js';
import { freePort } from './support/site.js';

describe.each([
  ['the fast lane', true],
  ['the general engine', false],
])('%s', (_, fastLane) => {
  /** `serve` gets each exchange, and a function that forwards it to a worker that echoes the body. */
  async function rig(serve, limits = {}) {
    const worker = http.createServer((request, response) => request.pipe(response.setHeader('set-cookie', 'a=1')));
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
      isTrustedProxy: () => false,
      onError: expect.unreachable,
      ...limits,
      onExchange(exchange) {
        exchange.listen({
          onReply: () => exchange.relay(),
          onSent() {},
          onWorkerFailed: () => exchange.abort(),
          onClientLeft() {
            endings.push('left');
            exchange.abort();
          },
          onDone: () => endings.push('done'),
        });
        serve(exchange, () => exchange.forward(to, []));
      },
    });
    await listener.listen();
    onTestFinished(() => void [listener.close(), worker.close()]);
    return { port, url: `http://127.0.0.1:${port}`, endings };
  }

  test("adds fields to a reply's own", async () => {
    const { url } = await rig((exchange, forward) => {
      exchange.addReplyFields(['set-cookie', 'b=2']);
      forward();
    });
    expect((await send(url, '/')).cookie).toBe('a=1; b=2');
  });

  test.each(['held', 'streamed'])('a body that was peeked at is still %s whole', async (how) => {
    const starts = [];
    const { url } = await rig((exchange, forward) =>
      exchange.peekBody((start) => {
        starts.push(start.toString());
        if (how === 'held') exchange.holdBody(() => true, forward);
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
    const { url, endings } = await rig((exchange) =>
      exchange.answerInParts(200, [], 20 << 20, (give) => give(Buffer.alloc(1 << 20, asked++))),
    );
    const { bytes } = await send(url, '/');
    expect([bytes.length, bytes[0], bytes.at(-1)]).toEqual([20 << 20, 0, 19]);
    expect((await send(url, '/', { method: 'HEAD' })).headers['content-length']).toBe(String(20 << 20));
    expect(asked).toBe(20);
    await expect.poll(() => endings).toEqual(['done', 'done']);
  });

  test('an answer can close the connection under a body that has stalled', async () => {
    let calledBack = false;
    const { port } = await rig((exchange) => {
      exchange.holdBody(
        () => true,
        () => (calledBack = true),
      );
      setImmediate(() => exchange.answer(408, [], Buffer.from('slow'), true));
    });
    const socket = await connect(port, 'POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nx');
    await expect.poll(() => socket.closed).toBe(true);
    expect(socket.text).toMatch(/^HTTP\/1.1 408.*connection: close.*slow$/is);
    expect(calledBack).toBe(false);
  });
});
