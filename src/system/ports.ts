import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import net from 'node:net';

/** Listens on a port, closes it and returns its number. Port 0 picks a free port. Throws if the port is taken. */
export async function tryPort(host: string, port: number): Promise<number> {
  const server = net.createServer((socket) => socket.destroy()).listen({ host, port, exclusive: true });
  await once(server, 'listening');
  const bound = (server.address() as net.AddressInfo).port;
  await once(server.close(), 'close');
  return bound;
}

/**
 * Throws if a port could not be listened on. This check never listens, since a client that connected would conclude
 * that the gateway is up. Node's only other way to bind is for an outgoing connection, so the port connects to itself.
 */
export async function checkPort(host: string, port: number): Promise<void> {
  const { address } = await lookup(host);
  const socket = net.connect({ host: address, port, localAddress: address, localPort: port });
  try {
    await once(socket, 'connect', { signal: AbortSignal.timeout(1000) });
    await once(socket.resetAndDestroy(), 'close');
  } catch (error) {
    socket.destroy();
    if ((error as NodeJS.ErrnoException).syscall === 'bind') throw error;
  }
}
