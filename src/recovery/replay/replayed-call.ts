// Sends one recorded request to a worker, and reads the reply as far as the journal asks for it.
import http from 'node:http';
import type { Socket } from 'node:net';
import { mayReuseAfter } from '../../proxy/connections.js';
import type { ReplyHead } from '../../proxy/exchange.js';
import { MessageSocket, messageToText } from '../../proxy/message-socket.js';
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
  readonly #reader = new EventReader((data, event) => this.#events.push([event, data]));
  readonly #text = new TextDecoder();
  #pieces: AsyncIterator<Buffer> | undefined;
  #readBytes = 0;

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
    for (let piece = await this.#next(); piece; piece = await this.#next()) pieces.push(piece);
    return this.#readBytes > this.maxBytes ? undefined : Buffer.concat(pieces);
  }

  async nextEvent(): Promise<RecordedEvent | undefined> {
    if (this.messages) {
      const message = await this.messages.next();
      if (!message && !this.messages.farewell) throw new Error('the WebSocket broke');
      return message && messageToText(message);
    }
    for (this.#readBytes = 0; this.#events.length === 0; ) {
      const piece = await this.#next();
      if (!piece) break;
      this.#reader.push(this.#text.decode(piece, { stream: true }));
    }
    return this.#events.shift();
  }

  destroy(): void {
    this.#request.destroy();
    this.messages?.socket.destroy();
  }

  async #next(): Promise<Buffer | undefined> {
    const piece: Buffer | undefined = (await this.#pieces?.next())?.value;
    this.#readBytes += piece?.length ?? 0;
    return this.#readBytes > this.maxBytes ? undefined : piece;
  }
}
