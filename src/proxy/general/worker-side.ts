import type { ClientRequest, IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { Writable } from 'node:stream';
import { connect, type IdleConnections, mayReuseAfter } from '../connections.js';
import type { AnswerWatch, EngineOptions, Tap, Upstream, WorkerListener, WorkerSide } from '../exchange.js';
import { endsWithConnection, endToEnd } from '../fields.js';
import { pairs, readPiece, replyHead } from '../streams.js';
import { ConnectionAgent, proxyRequest, replaceHead } from './http-proxy.js';

/** What a request needs of its engine. */
export interface GeneralContext {
  readonly options: EngineOptions;
  readonly idle: IdleConnections<ConnectionAgent>;
  readonly isClosing: boolean;
}

export interface OutgoingRequest {
  readonly incoming: IncomingMessage;
  readonly response: ServerResponse;
  readonly target: string;
  readonly fields: string[];
  readonly websocket: boolean;
  /** Undefined if the body is still to be read from `incoming`. */
  readonly wholeBody: Buffer | undefined;
  onInformation(status: number, message: string, fields: string[]): void;
}

/** Sends one request to a worker through http-proxy, and reads the reply. */
export class GeneralWorkerSide implements WorkerSide {
  sent = false;
  /** Whether the last byte of the request has left. */
  isUploaded = false;
  reply: { readonly message: IncomingMessage; readonly socket: Socket; readonly arrivedAtMs: number } | undefined;
  /** Undefined once this side is dropped. */
  #listener: WorkerListener | undefined;
  /** Set while a connection is being opened or used. */
  #closeConnection: (() => void) | undefined;
  /** Set while the reply is one that ends with its connection, and the listener has not confirmed that end. */
  #isEndInDoubt = false;

  constructor(
    private readonly engine: GeneralContext,
    to: Upstream,
    request: OutgoingRequest,
    listener: WorkerListener,
  ) {
    this.#listener = listener;
    const idle = engine.idle.take(to.id);
    if (idle) {
      this.#send(to, idle, request);
      return;
    }
    engine.options.beforeConnect();
    this.#closeConnection = connect(to.address, (result) => {
      if (result instanceof Error) listener.onUnsent(result);
      else this.#send(to, new ConnectionAgent(result, engine.options.headerBytes), request);
    });
  }

  get answers(): AnswerWatch | undefined {
    return this.#listener?.answers;
  }

  readReply(next: (piece: Buffer | undefined) => void): void {
    if (this.reply) readPiece(this.reply.message, (piece) => (piece ? next(piece) : this.whenWhole(() => next(piece))));
  }

  /** Call it at the reply's end. It never calls back if the reply turns out to be cut. */
  whenWhole(done: () => void): void {
    if (!this.#isEndInDoubt) done();
    else {
      this.#listener?.confirmEnd(() => {
        this.#isEndInDoubt = false;
        if (this.#listener) done();
      });
    }
  }

  drop(): void {
    this.#closeConnection?.();
    this.#closeConnection = this.#listener = undefined;
  }

  fail(error: Error): void {
    const listener = this.#listener;
    this.drop();
    listener?.onWorkerFailed(error);
  }

  #send(to: Upstream, agent: ConnectionAgent, request: OutgoingRequest): void {
    const { socket } = agent;
    const free = () => {
      const { reply } = this;
      this.#closeConnection = undefined;
      if (!reply || !mayReuseAfter(reply.message.statusCode ?? 500) || socket.readableLength > 0) socket.destroy();
      else {
        socket.on('data', destroyIdle).resume();
        this.engine.idle.give(to.id, agent, reply.arrivedAtMs);
      }
    };
    this.sent = true;
    socket.off('data', destroyIdle).once('free', free);
    this.#closeConnection = () => socket.off('free', free).destroy();
    proxyRequest(request.incoming, request.response, agent, (outgoing, body) => {
      if (!this.#listener) return;
      this.#watch(outgoing, socket, request);
      try {
        replaceHead(outgoing, request.target, request.fields);
        upload(request, outgoing, body, this.#listener.tap);
      } catch (error) {
        this.fail(error as Error);
      }
    });
  }

  #watch(outgoing: ClientRequest, socket: Socket, request: OutgoingRequest): void {
    const failed = (error: Error) => this.reply?.message.complete || this.fail(error);
    const unasked = () => this.fail(new Error('it switched protocols unasked'));
    const replied = (message: IncomingMessage) => {
      this.reply = { message: message.on('error', failed), socket, arrivedAtMs: performance.now() };
      const tap = this.#listener?.tap;
      // A stream that is paused by hand does not start to flow for a new listener.
      if (tap) message.pause().on('data', (piece) => tap.onReplyPiece(piece));
      const head = replyHead(message);
      this.#isEndInDoubt = endsWithConnection(outgoing.method, head);
      this.#listener?.onReply(head);
    };
    outgoing.on('error', failed).once('finish', () => {
      this.isUploaded = true;
      this.#listener?.onSent();
    });
    outgoing.on('information', (info) => request.onInformation(info.statusCode, info.statusMessage, info.rawHeaders));
    outgoing.once('response', (message) => (message.statusCode === 101 ? unasked() : replied(message)));
    outgoing.once('upgrade', (message, _, head) => {
      if (head.length > 0) socket.unshift(head);
      if (request.websocket) replied(message);
      else unasked();
    });
  }
}

function upload({ incoming, wholeBody }: OutgoingRequest, outgoing: ClientRequest, body: Writable, tap?: Tap): void {
  const end = () => {
    if (incoming.rawTrailers.length > 0) outgoing.addTrailers(pairs(endToEnd(incoming.rawTrailers, [])));
    body.end(wholeBody);
  };
  if (wholeBody) end();
  else {
    incoming.once('end', end).pipe(body, { end: false });
    if (tap) incoming.on('data', (piece) => tap.onRequestPiece(piece));
    if (incoming.readableLength === 0) outgoing.flushHeaders();
  }
}

/** Bytes on an idle connection belong to no request. */
function destroyIdle(this: Socket): void {
  this.destroy();
}
