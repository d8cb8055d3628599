import { lookup } from 'node:dns/promises';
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

/**
 * Throws if a port could not be listened on. It never listens, since a client that got through would take the port for
 * open. Node's only other way to bind is for an outgoing connection, so the port connects to itself.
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
