import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import { codeOf } from './log.js';

/** Linux's flag for a descriptor that only points at a file. Node has no name for it. */
const O_PATH = 0o10000000;

/** False only if it is certain that nothing listens on the path. */
export function isListenedOn(path: string): Promise<boolean> {
  return new Promise((resolve) => {
    const socket = net.connect(path, () => resolve(Boolean(socket.destroy())));
    socket.on('error', (error) => resolve(!['ECONNREFUSED', 'ENOENT'].includes(codeOf(error) ?? '')));
  });
}

/** Makes a server's socket file again if it has vanished. Open connections are not disturbed. */
export async function restoreSocket(server: net.Server, path: string): Promise<void> {
  if (fs.existsSync(path)) return;
  // Closing a server removes the file at its path, so the server must close before it listens anew.
  if (server.listening) server.close();
  await once(server.listen({ path, exclusive: true }), 'listening');
}

/**
 * Restores the path of a listening socket that other processes share, and that therefore cannot be bound again. A
 * socket whose file was removed still takes connections through an open descriptor of that file. So the relay keeps
 * such a descriptor, listens at the path itself, and passes each connection on.
 */
export class SocketRelay {
  readonly #fd: number | undefined;
  readonly #server = net.createServer({ allowHalfOpen: true }, (client) => this.#pass(client)).on('error', () => {});
  #closed = false;

  /** The socket must be at `path` now. */
  constructor(private readonly path: string) {
    this.#fd = process.platform === 'linux' ? fs.openSync(path, O_PATH) : undefined;
  }

  async restore(): Promise<void> {
    if (this.#closed || fs.existsSync(this.path)) return;
    if (this.#fd === undefined) throw new Error('it was removed. Run "stop --keep-workers" and then "run"');
    await restoreSocket(this.#server, this.path);
  }

  close(): void {
    if (this.#closed) return;
    this.#closed = true;
    this.#server.close();
    if (this.#fd !== undefined) fs.closeSync(this.#fd);
  }

  #pass(client: net.Socket): void {
    const inner = net.connect({ path: `/proc/self/fd/${this.#fd}`, allowHalfOpen: true });
    for (const [from, to] of [
      [client, inner],
      [inner, client],
    ] as const) {
      from.unref().pipe(to);
      from.on('error', () => to.destroy()).on('close', () => to.destroySoon());
    }
  }
}
