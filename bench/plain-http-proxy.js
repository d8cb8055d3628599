// http-proxy as it is commonly used, with no session logic.
import http from 'node:http';
import httpProxy from 'http-proxy';

const [port, ...sockets] = process.argv.slice(2);
const proxy = httpProxy.createProxyServer({ agent: new http.Agent({ keepAlive: true }) }).on('error', () => {});
let turn = 0;
const next = () => ({ target: { socketPath: sockets[turn++ % sockets.length] } });
http
  .createServer({ keepAliveTimeout: 600_000 }, (request, response) => proxy.web(request, response, next()))
  .on('upgrade', (request, socket, head) => proxy.ws(request, socket, head, next()))
  .listen({ port: Number(port), host: '127.0.0.1', backlog: 16_384 });
