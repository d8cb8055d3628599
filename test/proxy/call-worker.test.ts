import { once } from 'node:events';
import http from 'node:http';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { callWorker } from '../../src/proxy/call-worker.js';

const GET = { method: 'GET', target: '/', fields: [], timeoutMs: 60_000 };

async function startWorker(handle) {
  const server = http.createServer(handle).listen(0, '127.0.0.1');
  onTestFinished(() => void server.close().closeAllConnections());
  await once(server, 'listening');
  return { server, address: { host: '127.0.0.1', port: server.address().port } };
}

test('a call sends its method, target, fields and body, and gives the status and fields of the reply', async () => {
  let seen: unknown;
  const { address } = await startWorker(async (request, response) => {
    seen = [request.method, request.url, request.headers, await text(request)];
    response.writeHead(201, ['set-cookie', 'a=1', 'set-cookie', 'b=2']).end();
  });
  const call = { ...GET, method: 'POST', target: '/a//b', fields: ['x-a', '1'], body: Buffer.from('hi') };
  const reply = await callWorker(address, { ...call, waitForBody: true });
  const headers = {
    host: `127.0.0.1:${address.port}`,
    'x-a': '1',
    'x-forwarded-for': '127.0.0.1',
    connection: 'close',
    'content-length': '2',
  };
  expect(seen).toEqual(['POST', '/a//b', headers, 'hi']);
  expect([reply.status, reply.header('set-cookie')]).toEqual([201, 'a=1\nb=2']);
});

test('a body that is cut short fails only a call that waits for it', async () => {
  const { address } = await startWorker((_, response) => response.write('a', () => response.destroy()));
  expect((await callWorker(address, GET)).status).toBe(200);
  await expect(callWorker(address, { ...GET, waitForBody: true })).rejects.toMatchObject({ code: 'ECONNRESET' });
});

test('a refused connection and an invalid field keep their codes', async () => {
  const { server, address } = await startWorker(() => {});
  await expect(callWorker(address, { ...GET, fields: ['a', '\n'] })).rejects.toMatchObject({
    code: 'ERR_INVALID_CHAR',
  });
  server.close();
  await expect(callWorker(address, GET)).rejects.toMatchObject({ code: 'ECONNREFUSED' });
});

test('a timeout or an abort ends the call, and closes its connection', async () => {
  const { server, address } = await startWorker(() => {});
  const aborting = new AbortController();
  const aborted = callWorker(address, { ...GET, signal: aborting.signal }).catch((error) => error.name);
  const [request] = await once(server, 'request');
  aborting.abort();
  await once(request.socket, 'close');
  expect(await aborted).toBe('AbortError');
  await expect(callWorker(address, { ...GET, timeoutMs: 10 })).rejects.toThrow('no reply in 0.01s');
});
