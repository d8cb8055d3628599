import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { AnswerGate } from '../answer-gate.js';
import { linger } from '../closing.js';
import { ignore } from '../connections.js';
import {
  type AcceptedClientSide,
  type Client,
  type ClientListener,
  PEEK_BYTES,
  type PieceSource,
  type RequestHead,
  type Upstream,
  type WorkerListener,
  type WorkerSide,
} from '../exchange.js';
import { endToEnd, fieldValue, hasNoBody, headText, requestFields } from '../fields.js';
import { closeFrame, FrameFollower } from '../frame-splitter.js';
import { forNode, joinSockets, pairs, pullPieces } from '../streams.js';
import { type GeneralContext, GeneralWorkerSide } from './worker-side.js';

const EMPTY = Buffer.alloc(0);
const WEBSOCKET = ['Connection', 'Upgrade', 'Upgrade', 'websocket'];

/** -1 if the body is chunked. */
export function bodyBytesOf({ headers }: IncomingMessage): number {
  return headers['transfer-encoding'] === undefined ? Number(headers['content-length'] ?? 0) : -1;
}

/** The client's side of a request that Node's server has accepted. */
export class GeneralClientSide implements AcceptedClientSide {
  readonly request: RequestHead;
  readonly #socket: Socket;
  #listener: ClientListener | undefined;
  #worker: GeneralWorkerSide | undefined;
  /** Set while `peekBody` or `holdBody` waits. */
  #stopReading: (() => void) | undefined;
  /** Set once a WebSocket's bytes pass. It follows those that go to the client. */
  #frames: FrameFollower | undefined;
  #hasContinued = false;
  #isDisowned = false;

  constructor(
    private readonly engine: GeneralContext,
    readonly client: Client,
    private readonly incoming: IncomingMessage,
    private readonly response: ServerResponse,
    websocket: boolean,
  ) {
    this.#socket = incoming.socket;
    const fields = incoming.rawHeaders;
    this.request = {
      method: incoming.method ?? '',
      target: incoming.url ?? '',
      websocket,
      bodyBytes: bodyBytesOf(incoming),
      fields,
      header: (name) => fieldValue(fields, name),
    };
    incoming.on('error', ignore);
    response.on('error', ignore);
    // Node also says that a reply is finished when its connection breaks under the last write.
    response.once('finish', () =>
      this.#socket.destroyed || this.#socket.errored ? this.#takeListener()?.onClientLeft() : this.#done(),
    );
    response.once('close', () => this.#takeListener()?.onClientLeft());
    if (websocket) this.#socket.once('end', this.#hangUp);
  }

  get hasWholeRequest(): boolean {
    return this.request.bodyBytes === 0 || this.incoming.readableEnded;
  }

  get hasReplyBegun(): boolean {
    return this.response.headersSent;
  }

  listen(listener: ClientListener): void {
    this.#listener = listener;
  }

  peekBody(done: (start: Buffer) => void): void {
    const onData = (piece: Buffer) => {
      this.#stopReading?.();
      this.incoming.unshift(piece);
      done(piece.subarray(0, PEEK_BYTES));
    };
    this.#readBody(onData, () => done(EMPTY));
  }

  holdBody(accept: (bytes: number) => boolean, done: (body: Buffer | undefined) => void): void {
    const pieces: Buffer[] = [];
    this.incoming.unpipe();
    const onData = (piece: Buffer) => {
      if (accept(piece.length)) {
        pieces.push(piece);
        return;
      }
      this.#stopReading?.();
      done(undefined);
    };
    this.#readBody(onData, () => done(pieces.length === 1 ? pieces.pop() : Buffer.concat(pieces.splice(0))));
  }

  forward(
    to: Upstream,
    addedFields: string[],
    heldBody: Buffer | undefined,
    listener: WorkerListener,
    target = this.request.target,
  ): WorkerSide {
    const { websocket, bodyBytes } = this.request;
    const fields = requestFields(this.request.fields, addedFields, this.client);
    if (websocket) fields.push(...WEBSOCKET);
    if (bodyBytes < 0) fields.push('Transfer-Encoding', 'chunked');
    // http-proxy aborts a request whose client leaves before it was read to its end, but a seed or close must run on.
    if (bodyBytes === 0 && !websocket) this.incoming.resume();
    const request = {
      incoming: this.incoming,
      response: this.response,
      target,
      fields: forNode(fields, bodyBytes < 0),
      websocket,
      wholeBody: heldBody ?? (this.hasWholeRequest ? EMPTY : undefined),
      onInformation: this.#inform.bind(this),
    };
    this.#worker = new GeneralWorkerSide(this.engine, to, request, listener);
    return this.#worker;
  }

  relayPart(addedFields: string[], pieces: Buffer[], flushed: () => void): void {
    if (!this.#writeHead(addedFields)) return;
    const response = this.response;
    if (response.write(Buffer.concat(pieces))) flushed();
    else response.once('drain', flushed);
  }

  relay(addedFields: string[], pieces: Buffer[] = [], onRest?: (piece: Buffer) => void): void {
    const worker = this.#worker;
    if (!worker?.reply) return;
    const { message: reply, socket } = worker.reply;
    if (reply.statusCode === 101) {
      this.#switchProtocols(reply, addedFields);
      const { answers } = worker;
      const frames = new FrameFollower();
      this.#frames = frames;
      joinSockets(
        this.#socket,
        socket.on('data', (bytes: Buffer) => frames.follow(bytes)),
        () => this.#listener?.onClientData(),
        () => this.#takeListener()?.onDone(),
        answers && new AnswerGate(this.#socket, socket, answers),
      );
      return;
    }
    if (!this.#writeHead(addedFields)) return;
    const response = this.response;
    for (const piece of pieces) response.write(piece);
    const end = () => {
      if (reply.rawTrailers.length > 0) response.addTrailers(pairs(reply.rawTrailers));
      worker.whenWhole(() => response.end());
    };
    if (reply.readableEnded) end();
    else reply.once('end', end).pipe(response, { end: false });
    if (onRest) reply.on('data', onRest);
    // A stream's head must not wait for its first event.
    process.nextTick(() => reply.complete || reply.readableDidRead || response.flushHeaders());
  }

  endReply(piece: Buffer): void {
    if (this.response.writableEnded) return;
    this.#worker?.reply?.message.unpipe(this.response);
    this.#worker?.drop();
    this.response.end(piece);
  }

  takeSockets(addedFields: string[]): { client: Socket; worker: Socket } | undefined {
    const reply = this.#worker?.reply;
    if (!reply) return undefined;
    this.#listener = undefined;
    this.#switchProtocols(reply.message, addedFields);
    return { client: this.#socket, worker: reply.socket };
  }

  answer(status: number, fields: string[], body: Buffer, close = false): void {
    if (close) this.response.shouldKeepAlive = false;
    if (this.#beginAnswer(status, fields, body.length)) this.response.end(body);
  }

  answerInParts(status: number, fields: string[], bodyBytes: number, next: PieceSource): void {
    if (!this.#beginAnswer(status, fields, bodyBytes)) return;
    const response = this.response;
    const write = (piece: Buffer, flushed: () => void) => response.write(piece, (error) => error || flushed());
    pullPieces(hasNoBody(this.request.method, status) ? 0 : bodyBytes, next, write, () => response.end());
  }

  abort(closeCode?: number): void {
    this.#listener = undefined;
    this.#worker?.drop();
    if (this.#isDisowned) return;
    if (closeCode && this.#frames?.isBetweenFrames && this.#socket.writable) {
      this.#socket.write(closeFrame(closeCode));
      linger(this.#socket);
      return;
    }
    // Without framing, only a reset tells a cut reply from a whole one.
    const unframed = this.incoming.httpVersion === '1.0' && this.response.headersSent;
    if (unframed && !this.client.secure && this.client.address && !this.#socket.destroyed)
      this.#socket.resetAndDestroy();
    else this.#socket.destroy();
  }

  /** Ends the request as if its client had left, but leaves the client's connection open. No reply may have begun. */
  disown(): void {
    this.#isDisowned = true;
    this.#stopReading?.();
    this.incoming.unpipe();
    this.response.detachSocket(this.#socket);
    this.#takeListener()?.onClientLeft();
    this.#worker?.drop();
  }

  readonly #hangUp = () => this.#socket.destroy();

  /** Reads the request's body until it ends, or `#stopReading` is called. */
  #readBody(onData: (piece: Buffer) => void, onEnd: () => void): void {
    const incoming = this.incoming;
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
    const response = this.response;
    if (response.headersSent) {
      this.#socket.destroy();
      return false;
    }
    this.#worker?.drop();
    this.#stopReading?.();
    if (this.engine.isClosing || this.engine.options.endsKeepAlive?.()) response.shouldKeepAlive = false;
    response.writeHead(status, hasNoBody('', status) ? fields : [...fields, 'content-length', String(bodyBytes)]);
    return true;
  }

  #continue(): void {
    if (this.#hasContinued || this.response.headersSent) return;
    this.#hasContinued = true;
    if (/100-continue/i.test(this.incoming.headers.expect ?? '') && this.incoming.httpVersion === '1.1') {
      this.response.writeContinue();
    }
  }

  #inform(status: number, message: string, fields: string[]): void {
    if (status === 100) this.#continue();
    else if (this.incoming.httpVersion === '1.1' && !this.response.headersSent) {
      this.#socket.write(headText(`HTTP/1.1 ${status} ${message}`, endToEnd(fields, [])), 'latin1');
    }
  }

  #writeHead(addedFields: string[]): boolean {
    const reply = this.#worker?.reply?.message;
    const response = this.response;
    if (response.headersSent || !reply) return response.headersSent;
    const status = reply.statusCode ?? 502;
    const hasLength = hasNoBody(this.request.method, status) || reply.headers['content-length'] !== undefined;
    const chunked = !hasLength && this.incoming.httpVersion === '1.1';
    if (this.engine.isClosing || this.engine.options.endsKeepAlive?.()) response.shouldKeepAlive = false;
    response.sendDate = false;
    try {
      response.writeHead(status, reply.statusMessage, forNode(endToEnd(reply.rawHeaders, addedFields), chunked));
      return true;
    } catch (error) {
      response.statusMessage = '';
      this.#worker?.fail(error as Error);
      return false;
    }
  }

  #switchProtocols(reply: IncomingMessage, addedFields: string[]): void {
    const client = this.#socket.off('end', this.#hangUp);
    this.response.detachSocket(client);
    const fields = [...endToEnd(reply.rawHeaders, addedFields), ...WEBSOCKET];
    client.write(headText(`HTTP/1.1 101 ${reply.statusMessage}`, fields), 'latin1');
  }

  #done(): void {
    // The worker answered without waiting for the rest of the upload, which has nowhere to go now.
    if (!this.hasWholeRequest || this.#worker?.isUploaded === false) {
      this.#worker?.drop();
      this.incoming.unpipe().resume();
    }
    this.#takeListener()?.onDone();
  }

  #takeListener(): ClientListener | undefined {
    const listener = this.#listener;
    this.#listener = undefined;
    return listener;
  }
}
