import type { Socket } from 'node:net';
import type { EngineOptions } from './exchange.js';
import type { Client } from './fields.js';

export function clientOf(socket: Socket, options: EngineOptions): Client {
  const address = socket.remoteAddress?.replace(/^::ffff:(?=\d+\.)/, '') ?? '';
  const { isTrustedProxy } = options;
  return { address, secure: 'encrypted' in socket, trusted: isTrustedProxy(address), isTrustedProxy };
}
