// A worker that counts each session's requests in its own memory, as a stateful server does.
import http from 'node:http';

const counts = new Map();

http
  .createServer((request, response) => {
    const session = request.headers['x-session-id'];
    if (session) counts.set(session, (counts.get(session) ?? 0) + 1);
    response.setHeader('content-type', 'application/json');
    response.end(
      `${JSON.stringify({ session, count: counts.get(session), worker: process.env.SESSION_GATEWAY_WORKER_NAME })}\n`,
    );
  })
  .listen(Number(process.argv[2]), '127.0.0.1');
