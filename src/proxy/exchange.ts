// All that an engine offers the phases of a request. Engines move bytes, and know nothing of sessions.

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
  /** -1 if it is chunked. */
  readonly bodyBytes: number;
  /**
   * Set if HTTP's own rules refuse the request, which must then be answered and never forwarded. The method, target
   * and fields are what could be made out, there is no body, and the connection closes after the answer.
   */
  readonly rejected?: Rejection;
}

export interface Rejection {
  readonly status: 400 | 408 | 431;
  readonly message: string;
}

/** The most that `peekBody` gives. */
export const PEEK_BYTES = 1024;

/** Asks for the next piece of a body. */
export type PieceSource = (give: (piece: Buffer) => void) => void;

export interface ReplyHead extends Head {
  readonly status: number;
}

export interface ExchangeListener {
  /** No byte left the gateway, and the request can be forwarded again. */
  onUnsent(error: Error): void;
  /** The whole request has left. */
  onSent(): void;
  /** The reply waits until it is read, relayed or replaced by an answer. */
  onReply(reply: ReplyHead): void;
  /** The request may have run, and its reply is missing or cut short. */
  onWorkerFailed(error: Error): void;
  /** The worker's side stays as it is until `abort`. */
  onClientLeft(): void;
  /** The client sent something through a WebSocket. */
  onClientData(): void;
  /** The whole reply has been handed to the system, or the WebSocket is over. */
  onDone(): void;
}

/** One request and its reply. */
export interface Exchange {
  readonly request: RequestHead;
  readonly clientAddress: string;
  /** Whether the request can still reach a worker whole, should its client leave. */
  readonly selfContained: boolean;
  /** Whether any of the request has left. */
  readonly sent: boolean;
  listen(listener: ExchangeListener): void;
  /** Waits for the body's first bytes, and leaves them unread. They are valid only during the call; none means no body. */
  peekBody(done: (start: Buffer) => void): void;
  /** Reads the whole body, which `forward` then sends. Gives undefined once `accept` refuses a piece. */
  holdBody(accept: (bytes: number) => boolean, done: (body: Buffer | undefined) => void): void;
  /** `stamp` holds lowercase names and values, which replace those fields in the request and in its reply. */
  forward(to: Upstream, stamp: string[]): void;
  /** Calls a `forward` off, if nothing has left yet, and says whether it did. */
  recall(): boolean;
  /** Forgets the worker's side, so that `forward` can send the request again with this body. False if a reply has begun. */
  rewind(body: Buffer | undefined): boolean;
  /** The next piece of the reply's body, or undefined at its end. */
  readReply(next: (piece: Buffer | undefined) => void): void;
  /** Appends fields to the worker's reply, and replaces none. Call it before the reply is relayed. */
  addReplyFields(fields: string[]): void;
  /** Sends the reply's head, if it has not gone yet, and pieces that were read. */
  relayPart(pieces: Buffer[], flushed: () => void): void;
  /** Sends the head, the pieces that were read and all the rest. */
  relay(pieces?: Buffer[]): void;
  /**
   * Replies in the worker's stead, and drops the worker's side. If a reply has begun, it aborts. A pending `peekBody`
   * or `holdBody` never calls back. With `close`, the connection ends without waiting for the rest of the request.
   */
  answer(status: number, fields: string[], body: Buffer, close?: boolean): void;
  /** Like `answer`, but asks for each piece once the last has left, until `bodyBytes` have gone or it is aborted. */
  answerInParts(status: number, fields: string[], bodyBytes: number, next: PieceSource): void;
  /** Breaks both sides, so that neither sees a clean end. The listener hears nothing more. */
  abort(): void;
}

export interface EngineOptions {
  readonly headerBytes: number;
  readonly headerTimeoutMs: number;
  readonly clientIdleMs: number;
  /** How long an idle connection to a worker may be used again. */
  readonly workerIdleMs: number;
  /** How long a client may take nothing of an answer, or of a reply that was held. */
  readonly unreadTimeoutMs: number;
  /** Takes the lowercase name of a field, cookie or query parameter: these are kept first from a head that is too large. */
  readonly isWantedName: (name: string) => boolean;
  readonly isTrustedProxy: (address: string) => boolean;
  /** Called before each new connection to a worker, to make room for it. */
  readonly beforeConnect: () => void;
  readonly onExchange: (exchange: Exchange) => void;
}
