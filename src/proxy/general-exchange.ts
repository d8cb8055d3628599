import type { ClientRequest, IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { cutIfUnread, isHeldBody } from './closing.js';
import { connect, ignore, mayReuseAfter } from './connections.js';
import {
  type Exchange,
  type ExchangeListener,
  PEEK_BYTES,
  type PieceSource,
  type RequestHead,
  type Upstream,
} from './exchange.js';
import { hasNoBody } from './fast/heads.js';
import { type Client, endToEnd, fieldValue, headText, requestFields } from './fields.js';
import type { GeneralEngine } from './general-engine.js';
import { sendThrough } from './http-proxy-adapter.js';
import { forNode, joinSockets, pairs, pullPieces, readPiece, replyHead } from './streams.js';

const WEBSOCKET = ['Connection', 'Upgrade', 'Upgrade', 'websocket'];

/** -1 if the body is chunked. */
export function bodyBytesOf({ headers }: IncomingMessage): number {
  return headers['transfer-encoding'] === undefined ? Number(headers['content-length'] ?? 0) : -1;
}

export class GeneralExchange implements Exchange {
  readonly request: RequestHead;
  sent = false;
  readonly #engine: GeneralEngine;
  readonly #incoming: IncomingMessage;
  readonly #response: ServerResponse;
  readonly #socket: Socket;
  readonly #client: Client;
  #listener: ExchangeListener | undefined;
  #held: Buffer | undefined;
  #uploaded: boolean;
  #hasLeft = false;
  #disowned = false;
  #sending: ClientRequest | undefined;
  #continued = false;
  #stamp: string[] = [];
  #addedFields: string[] = [];
  /** Set while `peekBody` or `holdBody` waits. */
  #stopReading: (() => void) | undefined;
  #reply: IncomingMessage | undefined;
  #workerSocket: Socket | undefined;
  /** Set while there is a worker's side. */
  #dropWorker: (() => void) | undefined;

  constructor(
    engine: GeneralEngine,
    client: Client,
    incoming: IncomingMessage,
    response: ServerResponse,
    websocket: boolean,
  ) {
    this.#engine = engine;
    this.#incoming = incoming;
    this.#response = response;
    this.#socket = incoming.socket;
    this.#client = client;
    const fields = incoming.rawHeaders;
    this.request = {
      method: incoming.method ?? '',
      target: incoming.url ?? '',
      websocket,
      bodyBytes: bodyBytesOf(incoming),
      fields,
      header: (name) => fieldValue(fields, name),
    };
    this.#uploaded = this.request.bodyBytes === 0;
    incoming.on('error', ignore);
    response.on('error', ignore);
    // Node also says that a reply is finished when its connection breaks under the last write.
    response.once('finish', () => (this.#socket.destroyed || this.#socket.errored ? this.#left() : this.#done()));
    response.once('close', () => this.#left());
    if (websocket) this.#socket.once('end', this.#hangUp);
  }

  get clientAddress(): string {
    return this.#client.address;
  }

  get selfContained(): boolean {
    return this.#uploaded || this.#held !== undefined;
  }

  listen(listener: ExchangeListener): void {
    this.#listener = listener;
  }

  peekBody(done: (start: Buffer) => void): void {
    const onData = (piece: Buffer) => {
      this.#stopReading?.();
      this.#incoming.unshift(piece);
      done(piece.subarray(0, PEEK_BYTES));
    };
    const onEnd = () => {
      this.#held ??= Buffer.alloc(0);
      done(this.#held.subarray(0, PEEK_BYTES));
    };
    this.#readBody(onData, onEnd);
  }

  holdBody(accept: (bytes: number) => boolean, done: (body: Buffer | undefined) => void): void {
    const pieces: Buffer[] = [];
    const onEnd = () => {
      this.#held = pieces.length === 1 ? pieces[0] : Buffer.concat(pieces);
      pieces.length = 0;
      done(this.#held);
    };
    const onData = (piece: Buffer) => {
      if (accept(piece.length)) {
        pieces.push(piece);
        return;
      }
      this.#stopReading?.();
      done(undefined);
    };
    this.#readBody(onData, onEnd);
  }

  forward(to: Upstream, stamp: string[]): void {
    this.#stamp = stamp;
    const idle = this.#engine.idle.take(to.id);
    if (idle) {
      this.#send(to, idle.off('data', destroyIdle));
      return;
    }
    this.#engine.options.beforeConnect();
    this.#dropWorker = connect(to.address, (result) => {
      this.#dropWorker = undefined;
      if (result instanceof Error) this.#listener?.onUnsent(result);
      else this.#send(to, result);
    });
  }

  recall(): boolean {
    if (!this.sent) this.#dropWorkerSide();
    return !this.sent;
  }

  rewind(body: Buffer | undefined): boolean {
    if (this.#response.headersSent) return false;
    this.#dropWorkerSide();
    this.#held = body;
    this.sent = false;
    this.#reply = this.#sending = undefined;
    this.#addedFields = [];
    return true;
  }

  readReply(next: (piece: Buffer | undefined) => void): void {
    if (this.#reply) readPiece(this.#reply, next);
  }

  addReplyFields(fields: string[]): void {
    this.#addedFields.push(...fields);
  }

  relayPart(pieces: Buffer[], flushed: () => void): void {
    if (!this.#writeHead()) return;
    const response = this.#response;
    if (pieces.every((piece) => piece.length === 0) || response.write(Buffer.concat(pieces))) flushed();
    else response.once('drain', flushed);
    if (isHeldBody(pieces)) this.#cutIfUnread();
  }

  relay(pieces: Buffer[] = []): void {
    const reply = this.#reply;
    if (reply?.statusCode === 101) {
      this.#tunnel(reply);
      return;
    }
    if (!reply || !this.#writeHead()) return;
    const response = this.#response;
    for (const piece of pieces) response.write(piece);
    if (isHeldBody(pieces)) this.#cutIfUnread();
    const end = () => {
      if (reply.rawTrailers.length > 0) response.addTrailers(pairs(reply.rawTrailers));
      response.end();
    };
    if (reply.readableEnded) end();
    else reply.once('end', end).pipe(response, { end: false });
    // A stream's head must not wait for its first event.
    process.nextTick(() => reply.complete || reply.readableDidRead || response.flushHeaders());
  }

  answer(status: number, fields: string[], body: Buffer, close = false): void {
    if (close) this.#response.shouldKeepAlive = false;
    if (this.#beginAnswer(status, fields, body.length)) this.#response.end(body);
    this.#cutIfUnread();
  }

  answerInParts(status: number, fields: string[], bodyBytes: number, next: PieceSource): void {
    if (!this.#beginAnswer(status, fields, bodyBytes)) return;
    const response = this.#response;
    const write = (piece: Buffer, flushed: () => void) => {
      response.write(piece, (error) => error || flushed());
      this.#cutIfUnread();
    };
    pullPieces(hasNoBody(this.request.method, status) ? 0 : bodyBytes, next, write, () => response.end());
  }

  abort(): void {
    this.#listener = undefined;
    this.#dropWorkerSide();
    if (this.#disowned) return;
    // Without framing, only a reset tells a cut reply from a whole one.
    const unframed = this.#incoming.httpVersion === '1.0' && this.#response.headersSent;
    if (unframed && !this.#client.secure && this.#client.address && !this.#socket.destroyed)
      this.#socket.resetAndDestroy();
    else this.#socket.destroy();
  }

  /** Ends the exchange as if its client had left, but leaves the client's connection open. No reply may have begun. */
  disown(): void {
    this.#disowned = true;
    this.#stopReading?.();
    this.#incoming.unpipe();
    this.#response.detachSocket(this.#socket);
    this.#takeListener()?.onClientLeft();
    this.#dropWorkerSide();
  }

  #cutIfUnread(): void {
    cutIfUnread(this.#socket, this.#engine.options.unreadTimeoutMs);
  }

  readonly #hangUp = () => this.#socket.destroy();

  #send(to: Upstream, socket: Socket): void {
    const { request } = this;
    const chunked = request.bodyBytes < 0;
    const fields = requestFields(request.fields, this.#stamp, this.#client);
    if (request.websocket) fields.push(...WEBSOCKET);
    if (chunked) fields.push('Transfer-Encoding', 'chunked');
    const outgoing = {
      method: request.method,
      target: request.target,
      fields: forNode(fields, chunked),
      body: { pipe: <Target>(target: Target) => this.#upload(target as ClientRequest) as Target },
      headerBytes: this.#engine.options.headerBytes,
    };
    let current = true;
    let repliedAtMs = 0;
    const failed = (error: Error) => {
      if (!current || this.#reply?.complete) return;
      this.#dropWorkerSide();
      this.#listener?.onWorkerFailed(error);
    };
    const free = () => {
      this.#dropWorker = undefined;
      const clean = mayReuseAfter(this.#reply?.statusCode ?? 500) && socket.readableLength === 0;
      if (clean) this.#engine.idle.give(to.id, socket.on('data', destroyIdle).resume(), repliedAtMs);
      else socket.destroy();
    };
    const replied = (reply: IncomingMessage) => {
      repliedAtMs = performance.now();
      this.#reply = reply.on('error', failed);
      if (current) this.#listener?.onReply(replyHead(reply));
    };
    this.sent = true;
    this.#workerSocket = socket.once('free', free);
    this.#dropWorker = () => {
      current = false;
      socket.off('free', free).destroy();
    };
    let sending: ClientRequest;
    try {
      sending = sendThrough(socket, outgoing, failed);
    } catch (error) {
      failed(error as Error);
      return;
    }
    this.#sending = sending;
    sending.once('finish', () => this.#listener?.onSent());
    sending.on('information', ({ statusCode, statusMessage, rawHeaders }) => {
      if (statusCode === 100) this.#continue();
      else if (this.#incoming.httpVersion === '1.1' && !this.#response.headersSent) {
        this.#socket.write(headText(`HTTP/1.1 ${statusCode} ${statusMessage}`, endToEnd(rawHeaders, [])), 'latin1');
      }
    });
    const unasked = () => {
      this.#dropWorkerSide();
      this.#listener?.onWorkerFailed(new Error('it switched protocols unasked'));
    };
    sending.once('response', (reply) => (reply.statusCode === 101 ? unasked() : replied(reply)));
    sending.once('upgrade', (reply, _, head) => {
      if (head.length > 0) socket.unshift(head);
      if (request.websocket) replied(reply);
      else unasked();
    });
  }

  #upload(sending: ClientRequest): ClientRequest {
    const incoming = this.#incoming;
    const end = (last?: Buffer) => {
      this.#uploaded = true;
      this.#held = undefined;
      if (incoming.rawTrailers.length > 0) sending.addTrailers(pairs(endToEnd(incoming.rawTrailers, [])));
      // Given to `end`, it would tell Node the length ahead of the fields: see `forNode`.
      if (last) sending.write(last);
      sending.end();
    };
    if (this.selfContained) end(this.#held);
    else {
      incoming.once('end', () => end()).pipe(sending, { end: false });
      if (incoming.readableLength === 0) sending.flushHeaders();
    }
    return sending;
  }

  /** Reads the request's body until it ends, or `#stopReading` is called. */
  #readBody(onData: (piece: Buffer) => void, onEnd: () => void): void {
    const incoming = this.#incoming;
    const ended = () => {
      this.#stopReading?.();
      onEnd();
    };
    this.#stopReading = () => {
      this.#stopReading = undefined;
      incoming.pause().off('data', onData).off('end', ended);
    };
    this.#continue();
    if (incoming.readableEnded) ended();
    else incoming.on('data', onData).on('end', ended).resume();
  }

  /** False if a reply has begun already, and the connection was broken instead. */
  #beginAnswer(status: number, fields: string[], bodyBytes: number): boolean {
    const response = this.#response;
    if (response.headersSent) {
      this.#socket.destroy();
      return false;
    }
    this.#dropWorkerSide();
    this.#stopReading?.();
    if (this.#engine.closing) response.shouldKeepAlive = false;
    response.writeHead(status, hasNoBody('', status) ? fields : [...fields, 'content-length', String(bodyBytes)]);
    return true;
  }

  #continue(): void {
    if (this.#continued || this.#response.headersSent) return;
    this.#continued = true;
    if (/100-continue/i.test(this.#incoming.headers.expect ?? '') && this.#incoming.httpVersion === '1.1') {
      this.#response.writeContinue();
    }
  }

  #writeHead(): boolean {
    const reply = this.#reply;
    const response = this.#response;
    if (response.headersSent || !reply) return response.headersSent;
    const fields = endToEnd(reply.rawHeaders, this.#stamp).concat(this.#addedFields);
    const hasBody = this.request.method !== 'HEAD' && reply.statusCode !== 204 && reply.statusCode !== 304;
    const chunked = hasBody && reply.headers['content-length'] === undefined && this.#incoming.httpVersion === '1.1';
    if (this.#engine.closing) response.shouldKeepAlive = false;
    response.sendDate = false;
    try {
      response.writeHead(reply.statusCode ?? 502, reply.statusMessage, forNode(fields, chunked));
      return true;
    } catch (error) {
      response.statusMessage = '';
      this.#dropWorkerSide();
      this.#listener?.onWorkerFailed(error as Error);
      return false;
    }
  }

  #tunnel(reply: IncomingMessage): void {
    const client = this.#socket.off('end', this.#hangUp);
    this.#response.detachSocket(client);
    const fields = [...endToEnd(reply.rawHeaders, this.#stamp), ...this.#addedFields, ...WEBSOCKET];
    client.write(headText(`HTTP/1.1 101 ${reply.statusMessage}`, fields), 'latin1');
    joinSockets(
      client,
      this.#workerSocket as Socket,
      () => this.#listener?.onClientData(),
      () => this.#takeListener()?.onDone(),
    );
  }

  #left(): void {
    if (this.#hasLeft) return;
    this.#hasLeft = true;
    this.#listener?.onClientLeft();
  }

  #done(): void {
    // The worker answered without waiting for the rest of the upload, which has nowhere to go now.
    if (!this.#uploaded || this.#sending?.writableFinished === false) {
      this.#dropWorkerSide();
      this.#incoming.unpipe().resume();
    }
    this.#takeListener()?.onDone();
  }

  #takeListener(): ExchangeListener | undefined {
    const listener = this.#listener;
    this.#listener = undefined;
    return listener;
  }

  #dropWorkerSide(): void {
    this.#dropWorker?.();
    this.#dropWorker = undefined;
  }
}

/** Bytes on an idle connection belong to no request. */
function destroyIdle(this: Socket): void {
  this.destroy();
}
