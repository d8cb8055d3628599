import type { Socket } from 'node:net';
import { cutIfUnread, linger } from './closing.js';
import type { Exchange, ExchangeListener, PieceSource, Rejection, RequestHead } from './exchange.js';
import { hasNoBody } from './fast/heads.js';
import { answerHead, fieldValue } from './fields.js';
import type { ScannedHead } from './head-scanner.js';
import { pullPieces } from './streams.js';

const EMPTY = Buffer.alloc(0);

/** A request that HTTP's rules refuse. It can only be answered, and is the last of its connection. */
export class RejectedExchange implements Exchange {
  readonly request: RequestHead;
  readonly clientAddress: string;
  readonly selfContained = false;
  readonly sent = false;
  readonly #socket: Socket;
  readonly #rejected: Rejection;
  readonly #unreadTimeoutMs: number;
  #listener: ExchangeListener | undefined;
  #answered = false;

  constructor(socket: Socket, clientAddress: string, head: ScannedHead, rejected: Rejection, unreadTimeoutMs: number) {
    this.#socket = socket;
    this.#rejected = rejected;
    this.#unreadTimeoutMs = unreadTimeoutMs;
    this.clientAddress = clientAddress;
    this.request = {
      ...head,
      rejected,
      websocket: false,
      bodyBytes: 0,
      header: (name) => fieldValue(head.fields, name),
    };
    const left = () => this.#takeListener()?.onClientLeft();
    if (socket.destroyed) setImmediate(left);
    else socket.once('close', left);
  }

  listen(listener: ExchangeListener): void {
    this.#listener = listener;
  }

  peekBody(done: (start: Buffer) => void): void {
    done(EMPTY);
  }

  holdBody(_: unknown, done: (body: Buffer) => void): void {
    done(EMPTY);
  }

  /** No worker may see the request, whatever the caller thinks of it. */
  forward(): void {
    this.answer(this.#rejected.status, ['content-type', 'text/plain'], Buffer.from(`${this.#rejected.message}\n`));
  }

  rewind(): boolean {
    return false;
  }

  recall(): boolean {
    return true;
  }

  // There is never a worker's reply for these to act on.
  readReply(): void {}
  addReplyFields(): void {}
  relayPart(): void {}
  relay(): void {}

  answer(status: number, fields: string[], body: Buffer): void {
    this.answerInParts(status, fields, body.length, (give) => give(body));
  }

  answerInParts(status: number, fields: string[], bodyBytes: number, next: PieceSource): void {
    const socket = this.#socket;
    if (this.#answered) {
      socket.destroy();
      return;
    }
    this.#answered = true;
    const write = (piece: Buffer, flushed: () => void) => {
      socket.write(piece, (error) => error || socket.destroyed || flushed());
      cutIfUnread(socket, this.#unreadTimeoutMs);
    };
    const end = () => {
      linger(socket);
      this.#takeListener()?.onDone();
    };
    const head = Buffer.from(`${answerHead(status, fields, bodyBytes)}connection: close\r\n\r\n`, 'latin1');
    write(head, () => pullPieces(hasNoBody(this.request.method, status) ? 0 : bodyBytes, next, write, end));
  }

  abort(): void {
    this.#listener = undefined;
    this.#socket.destroy();
  }

  #takeListener(): ExchangeListener | undefined {
    const listener = this.#listener;
    this.#listener = undefined;
    return listener;
  }
}
