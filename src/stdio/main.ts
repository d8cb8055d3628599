// The bridge behind `workers.stdio`. To the gateway it is a worker that holds one session of Streamable HTTP, and to an MCP
// server, which is its child, it is a client on stdio.
//
//   endpoint.ts        checks each HTTP request
//   session.ts         starts the session, and ends it with its server
//   streams.ts         chooses the stream for each of the server's messages
//   server-process.ts  runs the server, and reads its lines
//
// Every session pays for what this program loads, so it uses no package. The SDK's transports would not fit anyway: they
// drop a message for which no stream is open, and parse and print each message anew.
import { createServer } from 'node:http';
import { messageOf } from '../system/log.js';
import { Endpoint } from './endpoint.js';
import { prepareServer } from './first-run.js';
import { type BridgeOrder, ORDER_VARIABLE } from './launch.js';
import { Session } from './session.js';

const order: BridgeOrder = JSON.parse(process.env[ORDER_VARIABLE] ?? '');
const session = order.isShared ? undefined : new Session(order);
const endpoint = new Endpoint(session, order.messageBytes);
// The only client is the gateway, which has timeouts and limits of its own.
const limits = { requestTimeout: 0, keepAliveTimeout: 0, maxHeaderSize: 2 ** 24 };
const http = createServer(limits, (request, response) => void endpoint.serve(request, response));

if (session) {
  process.on('SIGTERM', () => {
    // From here on the bridge looks dead, so that recovery records no error of its own. It stays only to reap its server.
    http.on('connection', (socket) => socket.destroy()).closeAllConnections();
    void session.close(order.stopTimeoutMs).then(() => process.exit());
  });
  http.listen(order.socket);
} else {
  prepareServer(order).then(
    () => http.listen(order.socket),
    (error) => {
      console.error(messageOf(error));
      process.exit(1);
    },
  );
}
