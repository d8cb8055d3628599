import { once } from 'node:events';
import net from 'node:net';

/** Binds a port and lets it go. Port 0 gives a free one; any other throws if it is taken. */
export async function tryPort(host: string, port: number): Promise<number> {
  const server = net.createServer((socket) => socket.destroy()).listen({ host, port, exclusive: true });
  await once(server, 'listening');
  const bound = (server.address() as net.AddressInfo).port;
  await once(server.close(), 'close');
  return bound;
}
