// One end of a WebSocket whose handshake is over, and which has no extension, read and written as whole messages.
import { createRequire } from 'node:module';
import type { Socket } from 'node:net';
import type { Writable } from 'node:stream';
import { linger } from './closing.js';
import { ignore } from './connections.js';
import { FrameSplitter } from './frame-splitter.js';
import { joinSockets } from './streams.js';

/** The parts of the package ws that frame messages. It exports them without types. */
interface Framing {
  Receiver: new (options: { isServer: boolean }) => Writable;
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
const PROTOCOL_ERROR = 1002;
const INVALID_TEXT = 1007;

/** The kind is `text` or `binary`. */
export type SocketMessage = [kind: string, data: Buffer];

export interface Farewell {
  readonly code: number;
  readonly reason: Buffer;
}

export class MessageSocket {
  /** Set once the other end has sent a close frame, or has broken the protocol. */
  farewell: Farewell | undefined;
  /** Set once no further message will be read, because one was too long or `stopReading` was called. */
  isUnread = false;
  onPing: (data: Buffer) => void = (data) => this.pong(data);
  onPong: (data: Buffer) => void = ignore;
  readonly #sender: InstanceType<Framing['Sender']>;
  readonly #splitter: FrameSplitter;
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
    const end = (farewell?: Farewell) => {
      this.farewell ??= farewell;
      this.#isOver = true;
      this.#wake();
    };
    this.#sender = new Sender(socket);
    const receiver = new Receiver({ isServer: role === 'server' })
      .on('message', (data: Buffer, isBinary: boolean) => {
        // One message may wait while the last is dealt with, so that pings behind it are still answered.
        if (this.#arrived.push([isBinary ? 'binary' : 'text', data]) > 1) socket.pause();
        this.#wake();
      })
      .on('ping', (data: Buffer) => this.onPing(data))
      .on('pong', (data: Buffer) => this.onPong(data))
      .on('conclude', (code: number, reason: Buffer) => end({ code, reason }))
      .on('error', ({ code }: NodeJS.ErrnoException) =>
        end({ code: code === 'WS_ERR_INVALID_UTF8' ? INVALID_TEXT : PROTOCOL_ERROR, reason: Buffer.alloc(0) }),
      );
    this.#splitter = new FrameSplitter(maxMessageBytes, (frames) => {
      for (const frame of frames) if (!this.#isOver) receiver.write(frame);
    });
    // The receiver reports an error a tick after the write, and that must come before the end.
    socket
      .on('error', ignore)
      .on('end', () => setImmediate(end))
      .on('close', () => setImmediate(end));
    socket.on('data', this.#onData).resume();
    if (socket.destroyed) end();
  }

  readonly #onData = (bytes: Buffer) => {
    if (!this.#isOver) this.#splitter.push(bytes);
    if (this.#splitter.isOversized) this.stopReading();
  };

  /** Undefined once the other end has closed or gone, or once it `isUnread` and all earlier messages have been given. */
  async next(): Promise<SocketMessage | undefined> {
    while (this.#arrived.length === 0 && !this.#isOver && !this.isUnread) {
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
      });
    }
    if (this.#arrived.length <= 2 && !this.isUnread) this.socket.resume();
    return this.#arrived.shift();
  }

  /** Leaves all that has not been read as a message on the socket, for `joinUnread`. */
  stopReading(): this {
    if (this.isUnread) return this;
    this.isUnread = true;
    const { held } = this.#splitter;
    this.socket.pause().off('data', this.#onData);
    if (held.length > 0 && !this.socket.readableEnded) this.socket.unshift(held);
    this.#wake();
    return this;
  }

  /** Resolves once the system has taken the message, or the socket has broken. */
  send([kind, data]: SocketMessage): Promise<void> {
    const options = { binary: kind === 'binary', fin: true, mask: this.role === 'client' } as const;
    return new Promise((resolve) =>
      this.socket.writable ? this.#sender.send(data, options, () => resolve()) : resolve(),
    );
  }

  ping(data: Buffer): void {
    if (this.socket.writable && !this.socket.writableNeedDrain) this.#sender.ping(data, this.role === 'client');
  }

  pong(data: Buffer): void {
    if (this.socket.writable && !this.socket.writableNeedDrain) this.#sender.pong(data, this.role === 'client');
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

/** Passes on the messages that the two have read, and from then on their bytes. Both must have stopped reading. */
export async function joinUnread(
  client: MessageSocket,
  worker: MessageSocket,
  onClientData: () => void,
  onOver: () => void,
): Promise<void> {
  for (let message = await worker.next(); message; message = await worker.next()) await client.send(message);
  if (worker.farewell) client.close(worker.farewell);
  joinSockets(client.socket, worker.socket, onClientData, onOver);
}
