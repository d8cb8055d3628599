// A session that is a WebSocket lives in the connection that replayed it, which belongs to the primary. This hands that
// connection to the session's front. A front in the primary takes it as it is, which costs no further descriptor. A front
// in another process connects to a socket that takes one connection, and the primary passes the bytes on.
import { once } from 'node:events';
import net from 'node:net';
import { join } from 'node:path';
import { ignore } from '../../proxy/connections.js';
import { joinUnread, MessageSocket } from '../../proxy/message-socket.js';
import { randomId } from '../../sessions/ids.js';
import type { Address } from '../../sessions/worker.js';

/** How long a rebuilt WebSocket waits for its front. */
const WAIT_MS = 60_000;

/** How to take each waiting connection, by the path that its front is given. */
const waiting = new Map<string, () => MessageSocket>();

export function takeRebuiltSocket(address: Address): MessageSocket | undefined {
  return 'path' in address ? waiting.get(address.path)?.() : undefined;
}

/** `directory` is for the socket, and undefined if the front is in the primary. `onGone` hears when the primary has let go. */
export async function offerRebuiltSocket(worker: MessageSocket, directory: string | undefined, onGone: () => void) {
  const path = join(directory ?? '', `${randomId().slice(0, 7)}.sock`);
  const server = net.createServer((socket) => {
    stopWaiting();
    void joinUnread(new MessageSocket(socket, 'server', 0).stopReading(), worker.stopReading(), ignore, onGone);
  });
  const stopWaiting = () => {
    clearTimeout(timer);
    waiting.delete(path);
    if (server.listening) server.close();
  };
  const discard = () => {
    stopWaiting();
    worker.socket.destroy();
    onGone();
  };
  const timer = setTimeout(discard, WAIT_MS);
  waiting.set(path, () => {
    stopWaiting();
    onGone();
    return worker;
  });
  try {
    if (directory !== undefined) await once(server.listen({ path, exclusive: true }), 'listening');
  } catch (error) {
    discard();
    throw error;
  }
  return { address: { path }, discard };
}
