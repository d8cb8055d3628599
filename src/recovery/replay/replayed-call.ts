// Sends one recorded request to a worker, and reads the reply as far as the journal asks for it.
import http from 'node:http';
import type { Socket } from 'node:net';
import { canUnpack, Unpacker } from '../../front/unpacker.js';
import { mayReuseAfter } from '../../proxy/connections.js';
import type { ReplyHead } from '../../proxy/exchange.js';
import { MessageSocket } from '../../proxy/message-socket.js';
import { replyHead } from '../../proxy/streams.js';
import { EventReader } from '../../rules/events.js';
import type { RecordedEvent } from '../../sessions/recorded.js';
import type { Address } from '../../sessions/worker.js';

export interface Outgoing {
  readonly method: string;
  readonly target: string;
  readonly fields: string[];
  readonly body: Buffer;
}

export interface ReplayedCall {
  readonly head: Promise<ReplyHead>;
  /** Resolves once the worker has done with the call, as far as that shows without reading the reply. */
  readonly answered: Promise<unknown>;
  /** Set once a WebSocket's handshake has succeeded. */
  readonly messages: MessageSocket | undefined;
  /** Undefined if the body passes the limit. */
  wholeBody(): Promise<Buffer | undefined>;
  /** The next event or message. Undefined at the end of the stream. */
  nextEvent(): Promise<RecordedEvent | undefined>;
  /** The next bytes of the body, decompressed: at most `count`, and none only at its end. */
  nextBytes(count: number): Promise<Buffer>;
  /** Reads the rest and drops it, so that the worker is not held up. It never rejects. */
  drain(): Promise<void>;
  destroy(): void;
}

/** One replay's connections to a worker. */
export interface Connections {
  send(outgoing: Outgoing): ReplayedCall;
  close(): void;
}

export type Connect = (address: Address, maxBytes: number) => Connections;

export const connectByHttp: Connect = (address, maxBytes) => {
  const agent = new http.Agent({ keepAlive: true });
  return { send: (outgoing) => new HttpCall(address, agent, outgoing, maxBytes), close: () => agent.destroy() };
};

class HttpCall implements ReplayedCall {
  readonly head: Promise<ReplyHead>;
  readonly answered: Promise<unknown>;
  messages: MessageSocket | undefined;
  readonly #request: http.ClientRequest;
  readonly #events: RecordedEvent[] = [];
  readonly #reader = new EventReader((data, name, id) => this.#events.push([name, Buffer.from(data, 'latin1'), id]));
  #unpacker: Unpacker | undefined;
  #unread: Buffer = Buffer.alloc(0);
  #pieces: AsyncIterator<Buffer> | undefined;

  constructor(
    address: Address,
    agent: http.Agent,
    { method, target, fields, body }: Outgoing,
    private readonly maxBytes: number,
  ) {
    const where = 'path' in address ? { socketPath: address.path } : { host: address.host, port: address.port };
    // Node takes a list of names and values too, and then sends them as they are.
    const headers = fields as unknown as http.OutgoingHttpHeaders;
    const request = http.request({ ...where, agent, method, path: target, headers, maxHeaderSize: maxBytes });
    this.#request = request;
    this.head = new Promise((resolve, reject) => {
      request.on('error', reject).on('response', (reply) => {
        if (!mayReuseAfter(reply.statusCode ?? 0)) request.shouldKeepAlive = false;
        this.#pieces = reply.on('error', reject)[Symbol.asyncIterator]();
        resolve(replyHead(reply));
      });
      request.on('upgrade', (reply, socket: Socket, start) => {
        if (start.length > 0) socket.unshift(start);
        this.messages = new MessageSocket(socket, 'client', maxBytes);
        resolve(replyHead(reply));
      });
    });
    this.answered = new Promise((resolve) => {
      request.on('close', resolve).on('response', ({ headers }) => headers['content-length'] && resolve(undefined));
    });
    // The journal may ask for this reply only after others.
    this.head.catch(() => {});
    request.end(body);
  }

  async wholeBody(): Promise<Buffer | undefined> {
    const pieces: Buffer[] = [];
    let bytes = 0;
    for (let piece = await this.#pieces?.next(); piece?.value; piece = await this.#pieces?.next()) {
      bytes += piece.value.length;
      if (bytes > this.maxBytes) return undefined;
      pieces.push(piece.value);
    }
    return Buffer.concat(pieces);
  }

  async nextEvent(): Promise<RecordedEvent | undefined> {
    if (this.messages) {
      const message = await this.messages.next();
      if (!message && !this.messages.farewell && !this.messages.isUnread) throw new Error('the WebSocket broke');
      return message;
    }
    for (let bytes = 0; this.#events.length === 0 && bytes <= this.maxBytes; ) {
      const piece = await this.#nextPlain();
      bytes += piece?.length ?? 0;
      // A last event that lacks its empty line counts, as it did when it was recorded.
      this.#reader.push(piece?.toString('latin1') ?? '\n\n');
      if (!piece) break;
    }
    return this.#events.shift();
  }

  async nextBytes(count: number): Promise<Buffer> {
    const bytes = this.#unread.length > 0 ? this.#unread : ((await this.#nextPlain()) ?? this.#unread);
    this.#unread = bytes.subarray(count);
    return bytes.subarray(0, count);
  }

  async drain(): Promise<void> {
    try {
      while ((await this.#pieces?.next())?.value);
    } catch {
      // Nothing depends on how the rest ends.
    }
  }

  destroy(): void {
    this.#request.destroy();
    this.messages?.socket.destroy();
  }

  async #nextPlain(): Promise<Buffer | undefined> {
    const coding = (await this.head).header('content-encoding');
    this.#unpacker ??= new Unpacker(canUnpack(coding) ? coding : undefined);
    for (;;) {
      const plain = await this.#unpacker.read();
      if (plain) return plain;
      const piece: Buffer | undefined = (await this.#pieces?.next())?.value;
      if (!piece) return undefined;
      this.#unpacker.write(piece);
    }
  }
}
