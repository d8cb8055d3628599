// All that an engine offers a front. Engines move bytes, and know nothing of sessions.
//
// An exchange is one request and its reply, and has two sides. The client side reads the request and writes the reply.
// A worker side sends the request to one worker and reads that worker's reply. A request that is tried again gets a new
// worker side, and a request that the gateway answers itself has none.
import type { Socket } from 'node:net';

/** How to have the gateway at an address pass a connection on to one of its workers. */
export interface HostTunnel {
  readonly handshake: string;
  readonly tls: { readonly ca: string | undefined } | undefined;
}

export type Address =
  { readonly path: string } | { readonly host: string; readonly port: number; readonly tunnel?: HostTunnel };

export interface Upstream {
  /** Connections are shared only under one ID, never merely under one address. */
  readonly id: string;
  readonly address: Address;
}

export interface Head {
  /** Takes a lowercase name. The values of a repeated header are joined by a line feed. */
  header(name: string): string | undefined;
  /** Names and values in turn, as they came. */
  readonly fields: string[];
}

export interface RequestHead extends Head {
  readonly method: string;
  readonly target: string;
  readonly websocket: boolean;
  /** -1 if the body is chunked. */
  readonly bodyBytes: number;
}

export interface Rejection {
  readonly status: 400 | 408 | 431;
  readonly message: string;
}

/** The most that `peekBody` gives. */
export const PEEK_BYTES = 1024;

/** The code with which a server that stops closes its WebSockets, as uvicorn does. */
export const SERVICE_RESTART = 1012;
/** The code with which the gateway closes a WebSocket whose session cannot go on. */
export const SERVER_ERROR = 1011;

/** Asks for the next piece of a body. */
export type PieceSource = (give: (piece: Buffer) => void) => void;

export interface ReplyHead extends Head {
  readonly status: number;
}

/** Sees the bodies pass, and holds nothing back. A piece is valid only during the call. */
export interface Tap {
  /** Not called for a body that was held. */
  onRequestPiece(piece: Buffer): void;
  onReplyPiece(piece: Buffer): void;
}

export interface Client {
  /** Empty for a client on a Unix socket. */
  readonly address: string;
  readonly secure: boolean;
  /** Whether it is a proxy whose word on a request's origin is believed. */
  readonly trusted: boolean;
  readonly isTrustedProxy: (address: string) => boolean;
}

/** Follows a WebSocket on which the worker answers each of the client's messages. */
export interface AnswerWatch {
  /** Whether the last message was the client's. */
  readonly isWaiting: boolean;
  onCall(): void;
  onAnswer(): void;
  /** The worker has closed while the client was still there. */
  onWorkerLeft(): void;
  /** The client has left while `isWaiting`, so the worker's side stays open until it answers or closes. */
  onAbandoned(): void;
}

export interface WorkerListener {
  readonly tap?: Tap;
  /** Read when a WebSocket's handshake is relayed. */
  readonly answers?: AnswerWatch;
  /** No byte left the gateway, so the request can be forwarded again. */
  onUnsent(error: Error): void;
  /** The whole request has left. This is the only call that may come before `forward` returns. */
  onSent(): void;
  /** The reply waits until it is read, relayed or dropped. */
  onReply(reply: ReplyHead): void;
  /**
   * A reply with neither a length nor chunks has ended with its connection, as it also does when its worker dies.
   * Its end passes only once `whole` is called.
   */
  confirmEnd(whole: () => void): void;
  /** The request may have run, and its reply is missing or cut short. */
  onWorkerFailed(error: Error): void;
}

export interface WorkerSide {
  /** Whether any of the request has left. */
  readonly sent: boolean;
  /** How many bytes of the reply's body wait to be read, if all of it is known to have arrived. `readReply` then calls back at once. */
  readonly arrivedBytes?: number;
  /** Gives the next piece of the reply's body, or undefined at its end. */
  readReply(next: (piece: Buffer | undefined) => void): void;
  /** Closes the connection, unless its reply is over. The listener hears nothing more. */
  drop(): void;
}

export interface ClientListener {
  /** The worker side goes on until `abort`. */
  onClientLeft(): void;
  /** The client sent something through a WebSocket. */
  onClientData(): void;
  /** The whole reply has been handed to the system, or the WebSocket is over. */
  onDone(): void;
}

interface AnyClientSide {
  readonly request: RequestHead;
  readonly client: Client;
  listen(listener: ClientListener): void;
  /**
   * Replies in a worker's stead, and drops the worker side. If a reply has begun, the connection is broken instead. A
   * pending read of the body never calls back. With `close`, the connection ends without waiting for that body.
   */
  answer(status: number, fields: string[], body: Buffer, close?: boolean): void;
  /**
   * Breaks the client side and the worker side, so that neither sees a clean end. Listeners hear nothing more.
   * The client of a WebSocket gets `closeCode` first, unless it has only a part of a frame.
   */
  abort(closeCode?: number): void;
}

/**
 * A request that HTTP's own rules refuse, which can only be answered. Its method, target and fields are what could be
 * made out, it has no body, and its connection closes after the answer.
 */
export interface RejectedClientSide extends AnyClientSide {
  readonly rejection: Rejection;
}

/** `addedFields` holds lowercase names and values. Each replaces the fields of its name, except that cookies add up. */
export interface AcceptedClientSide extends AnyClientSide {
  readonly rejection?: undefined;
  /** Whether all of the request has been read, so that it can reach a worker whole even if the client leaves. */
  readonly hasWholeRequest: boolean;
  readonly hasReplyBegun: boolean;
  /** Waits for the body's first bytes, and leaves them unread. They are valid only during the call; none means no body. */
  peekBody(done: (start: Buffer) => void): void;
  /** Reads the whole body, or the rest of it after a worker side that has failed. Gives undefined once `accept` refuses a piece. */
  holdBody(accept: (bytes: number) => boolean, done: (body: Buffer | undefined) => void): void;
  /** Starts a worker side, in place of any that has failed or was dropped. `heldBody` is what `holdBody` gave, if anything. */
  forward(
    to: Upstream,
    addedFields: string[],
    heldBody: Buffer | undefined,
    listener: WorkerListener,
    target?: string,
  ): WorkerSide;
  /** Sends the head of the worker side's reply, if it has not gone yet, and pieces that were read from that reply. */
  relayPart(addedFields: string[], pieces: Buffer[], flushed: () => void): void;
  /** Like `relayPart`, and then sends all the rest of the reply. `onRest` sees each piece of that rest leave. */
  relay(addedFields: string[], pieces?: Buffer[], onRest?: (piece: Buffer) => void): void;
  /** Ends a reply that has begun, and has no length, with this piece in place of the worker side's rest, if any is left. */
  endReply(piece: Buffer): void;
  /** Like `relay` for a WebSocket's handshake, but leaves both sockets to the caller. No listener hears any more. */
  takeSockets?(addedFields: string[]): { client: Socket; worker: Socket } | undefined;
  /** Like `answer`, but asks for each piece once the last has left, until `bodyBytes` have gone or it is aborted. */
  answerInParts(status: number, fields: string[], bodyBytes: number, next: PieceSource): void;
}

export type ClientSide = AcceptedClientSide | RejectedClientSide;

export interface EngineOptions {
  readonly headerBytes: number;
  readonly headerTimeoutMs: number;
  readonly clientIdleMs: number;
  /** How long an idle connection to a worker may be used again. */
  readonly workerIdleMs: number;
  /** Takes the lowercase name of a field, cookie or query parameter: these are kept first from a head that is too large. */
  readonly isWantedName: (name: string) => boolean;
  readonly isTrustedProxy: (address: string) => boolean;
  /** Called before each new connection to a worker, to free a descriptor for that connection. */
  readonly beforeConnect: () => void;
  /** Whether each reply should tell its client to use a new connection for the next request. */
  readonly endsKeepAlive?: () => boolean;
  readonly onExchange: (client: ClientSide) => void;
}
