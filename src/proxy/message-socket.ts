// One end of a WebSocket whose handshake is over, and which has no extension, read and written as whole messages.
import { createRequire } from 'node:module';
import type { Socket } from 'node:net';
import type { Writable } from 'node:stream';
import { linger } from './closing.js';
import { ignore } from './connections.js';

/** The parts of the package ws that frame messages. It exports them without types. */
interface Framing {
  Receiver: new (options: { isServer: boolean; maxPayload: number }) => Writable;
  Sender: new (
    socket: Socket,
  ) => {
    send(data: Buffer, options: { binary: boolean; fin: true; mask: boolean }, done: () => void): void;
    ping(data: Buffer, mask: boolean): void;
    pong(data: Buffer, mask: boolean): void;
    close(code: number | undefined, reason: Buffer, mask: boolean): void;
  };
}

/** A close frame without a code. */
const NO_CODE = 1005;

export type SocketMessage = [kind: 'text' | 'binary', data: Buffer];

export interface Farewell {
  readonly code: number;
  readonly reason: Buffer;
}

export class MessageSocket {
  /** Set once the other end has sent a close frame. */
  farewell: Farewell | undefined;
  /** Hears of every ping and pong. A ping is answered without it. */
  onSignOfLife: (isPing: boolean) => void = ignore;
  readonly #sender: InstanceType<Framing['Sender']>;
  readonly #arrived: SocketMessage[] = [];
  #isOver = false;
  #wake: () => void = ignore;

  constructor(
    readonly socket: Socket,
    private readonly role: 'server' | 'client',
    maxMessageBytes: number,
  ) {
    // Only a gateway that records WebSockets pays for loading the package.
    const { Receiver, Sender }: Framing = createRequire(import.meta.url)('ws');
    const end = () => {
      this.#isOver = true;
      this.#wake();
    };
    this.#sender = new Sender(socket);
    const receiver = new Receiver({ isServer: role === 'server', maxPayload: maxMessageBytes })
      .on('message', (data: Buffer, isBinary: boolean) => {
        // One message may wait while the last is dealt with, so that pings behind it are still answered.
        if (this.#arrived.push([isBinary ? 'binary' : 'text', data]) > 1) socket.pause();
        this.#wake();
      })
      .on('ping', (data: Buffer) => {
        if (socket.writable && !socket.writableNeedDrain) this.#sender.pong(data, role === 'client');
        this.onSignOfLife(true);
      })
      .on('pong', () => this.onSignOfLife(false))
      .on('conclude', (code: number, reason: Buffer) => {
        this.farewell = { code, reason };
        end();
      })
      .on('error', () => socket.destroy());
    socket.on('error', ignore).on('end', end).on('close', end);
    socket.on('data', (bytes) => this.#isOver || receiver.write(bytes)).resume();
    if (socket.destroyed) end();
  }

  /** Undefined once the other end has closed or gone. */
  async next(): Promise<SocketMessage | undefined> {
    while (this.#arrived.length === 0 && !this.#isOver) {
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
      });
    }
    if (this.#arrived.length <= 2) this.socket.resume();
    return this.#arrived.shift();
  }

  /** Resolves once the system has taken the message, or the socket has broken. */
  send([kind, data]: SocketMessage): Promise<void> {
    const options = { binary: kind === 'binary', fin: true, mask: this.role === 'client' } as const;
    return new Promise((resolve) =>
      this.socket.writable ? this.#sender.send(data, options, () => resolve()) : resolve(),
    );
  }

  ping(): void {
    if (this.socket.writable && !this.socket.writableNeedDrain)
      this.#sender.ping(Buffer.alloc(0), this.role === 'client');
  }

  /** Without a farewell the connection is broken, as the one that it stands for was. */
  close(farewell: Farewell | undefined): void {
    if (!farewell || !this.socket.writable) return void this.socket.destroy();
    this.#sender.close(farewell.code === NO_CODE ? undefined : farewell.code, farewell.reason, this.role === 'client');
    this.#isOver = true;
    linger(this.socket);
  }
}

/** An offer of an extension that no server knows, in place of the client's, so that frames are not compressed. */
export const NO_EXTENSIONS = ['sec-websocket-extensions', 'x-none'];

export function messageToText([kind, data]: SocketMessage): [string, string] {
  return [kind, data.toString(kind === 'text' ? 'utf8' : 'latin1')];
}

export function messageFromText([kind, text]: [string, string]): SocketMessage {
  return kind === 'text' ? ['text', Buffer.from(text)] : ['binary', Buffer.from(text, 'latin1')];
}
