import {
  type AcceptedClientSide,
  type Client,
  type ClientListener,
  type EngineOptions,
  PEEK_BYTES,
  type PieceSource,
  type Upstream,
  type WorkerListener,
} from '../exchange.js';
import { answerHead, hasNoBody } from '../fields.js';
import { pullPieces } from '../streams.js';
import type { FastClientConnection, RequestInProgress } from './client-connection.js';
import { replyText, requestText } from './head-texts.js';
import { PlainReply, type PlainRequest } from './heads.js';
import { owned } from './inbox.js';
import { whenFlushed } from './raw-socket.js';
import { ReplyWriter, type WriterListener } from './reply-writer.js';
import { FastWorkerSide, type WorkerConnections } from './worker-side.js';

/** What a request needs of its engine. */
export interface FastContext extends WorkerConnections {
  readonly options: EngineOptions;
  /** The end of a reply's head that keeps the connection open. */
  readonly keepAliveLines: string;
  readonly isClosing: boolean;
}

/** The client's side of a plain request. */
export class FastClientSide implements AcceptedClientSide, RequestInProgress, WriterListener {
  readonly #writer: ReplyWriter;
  #listener: ClientListener | undefined = undefined;
  #worker: FastWorkerSide | undefined = undefined;
  /** Set while `peekBody` or `holdBody` waits. */
  #readBody: (() => void) | undefined = undefined;
  #closesConnection: boolean;

  constructor(
    private readonly engine: FastContext,
    private readonly connection: FastClientConnection,
    readonly request: PlainRequest,
  ) {
    this.#writer = new ReplyWriter(connection.socket, connection.descriptor, this);
    this.#closesConnection = request.closes;
  }

  get client(): Client {
    return this.connection.client;
  }

  get hasWholeRequest(): boolean {
    return this.connection.bodyLeft === 0;
  }

  get hasReplyBegun(): boolean {
    return this.#writer.hasBegun;
  }

  listen(listener: ClientListener): void {
    this.#listener = listener;
  }

  peekBody(done: (start: Buffer) => void): void {
    this.#readBody = () => {
      const start = this.connection.peekBody(PEEK_BYTES);
      if (!start && this.connection.bodyLeft > 0) return;
      this.#readBody = undefined;
      done(start ?? Buffer.alloc(0));
    };
    this.#readBody();
  }

  holdBody(accept: (bytes: number) => boolean, done: (body: Buffer | undefined) => void): void {
    const connection = this.connection;
    const pieces: Buffer[] = [];
    this.#readBody = () => {
      for (let piece = connection.takeBody(); piece; piece = connection.takeBody()) {
        if (!accept(piece.length)) {
          this.#readBody = undefined;
          return done(undefined);
        }
        pieces.push(owned(piece));
      }
      if (connection.bodyLeft > 0) return;
      this.#readBody = undefined;
      done(pieces.length === 1 ? pieces[0] : Buffer.concat(pieces));
    };
    this.#readBody();
  }

  forward(
    to: Upstream,
    addedFields: string[],
    heldBody: Buffer | undefined,
    listener: WorkerListener,
    target?: string,
  ): FastWorkerSide {
    const worker = new FastWorkerSide(this.engine, to, this.connection, listener, this.#writer);
    this.#worker = worker;
    worker.send(this.request.method, requestText(this.request, addedFields, this.connection.client, target), heldBody);
    return worker;
  }

  relayPart(addedFields: string[], pieces: Buffer[], flushed: () => void): void {
    this.#beginReply(addedFields);
    for (const piece of pieces) this.#writer.write(piece);
    this.#writer.flushHead();
    whenFlushed(this.connection.socket, flushed);
  }

  relay(addedFields: string[], pieces?: Buffer[], onRest?: (piece: Buffer) => void): void {
    this.#beginReply(addedFields);
    pieces?.forEach((piece, index) => {
      this.#writer.write(piece, index === pieces.length - 1 && this.#worker?.isOver);
    });
    this.#writer.onPiece = onRest;
    this.#worker?.relay();
  }

  endReply(piece: Buffer): void {
    if (this.#writer.hasEnded) return;
    this.#worker?.drop();
    this.#writer.write(piece);
    this.#writer.end([]);
  }

  answer(status: number, fields: string[], body: Buffer, close = false): void {
    this.#closesConnection ||= close;
    if (!this.#beginAnswer(status, fields, body.length)) return;
    if (!hasNoBody(this.request.method, status)) this.#writer.write(body);
    this.#writer.end([]);
  }

  answerInParts(status: number, fields: string[], bodyBytes: number, next: PieceSource): void {
    if (!this.#beginAnswer(status, fields, bodyBytes)) return;
    const write = (piece: Buffer, flushed: () => void) => {
      this.#writer.write(piece);
      whenFlushed(this.connection.socket, flushed);
    };
    pullPieces(hasNoBody(this.request.method, status) ? 0 : bodyBytes, next, write, () => this.#writer.end([]));
  }

  abort(): void {
    this.#listener = undefined;
    this.#worker?.drop();
    this.#writer.writeHeld();
    this.connection.socket.destroy();
  }

  onBody(): void {
    if (this.#readBody) this.#readBody();
    else this.#worker?.onBody();
  }

  onClientLeft(): void {
    this.#listener?.onClientLeft();
  }

  onBackpressure(): void {
    this.#worker?.applyBackpressure();
  }

  onWritten(): void {
    const listener = this.#listener;
    this.#listener = undefined;
    listener?.onDone();
    this.connection.next(this.#closesConnection || this.engine.isClosing);
  }

  /** False if a reply has begun already, and the connection was broken instead. */
  #beginAnswer(status: number, fields: string[], bodyBytes: number): boolean {
    if (this.#writer.hasBegun) {
      this.connection.socket.destroy();
      return false;
    }
    this.#worker?.drop();
    this.#readBody = undefined;
    this.#writer.begin(answerHead(status, fields, bodyBytes) + this.#lastLines(), false);
    return true;
  }

  #beginReply(addedFields: string[]): void {
    const head = this.#worker?.replyHead;
    if (!head || this.#writer.hasBegun) return;
    const hasLength = head instanceof PlainReply ? !head.isChunked : head.header('content-length') !== undefined;
    const isChunked = !hasLength && !hasNoBody(this.request.method, head.status);
    this.#writer.begin(replyText(head, addedFields, isChunked) + this.#lastLines(), isChunked);
  }

  #lastLines(): string {
    this.#closesConnection ||= this.engine.isClosing || this.engine.options.endsKeepAlive?.() === true;
    return this.#closesConnection ? 'connection: close\r\n\r\n' : this.engine.keepAliveLines;
  }
}
