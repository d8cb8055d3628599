import type { Socket } from 'node:net';
import type { ClientConnection } from '../client-cap.js';
import { linger } from '../closing.js';
import type { Client } from '../exchange.js';
import { type PlainRequest, readRequestHead } from './heads.js';
import { INCOMPLETE, Inbox, MAX_WAITING_BYTES } from './inbox.js';
import { descriptorOf } from './raw-socket.js';

export interface RequestInProgress {
  /** More of the request's body can be taken. */
  onBody(): void;
  onClientLeft(): void;
}

export interface ConnectionHost {
  readonly options: { readonly headerBytes: number };
  /** Sets the connection's `current`. */
  serve(connection: FastClientConnection, request: PlainRequest): void;
  /** From here on the connection is Node's, starting with these untouched bytes. */
  handOver(connection: FastClientConnection, bytes: Buffer, sinceMs: number): void;
}

/** A client's connection, read one plain request at a time. */
export class FastClientConnection implements ClientConnection {
  readonly descriptor: number;
  current: RequestInProgress | undefined = undefined;
  /** How many bytes of the request's body have not been taken yet. */
  bodyLeft = 0;
  /** When the connection opened, its last reply ended, or its next head began. */
  quietSinceMs = performance.now();
  /** Whether the connection has carried any request. */
  #served = false;
  readonly #inbox = new Inbox();
  /** Whether the current head was found incomplete before. */
  #awaitedHead = false;
  #reading = false;
  #paused = false;
  #isClosing = false;

  constructor(
    private readonly host: ConnectionHost,
    readonly socket: Socket,
    readonly client: Client,
  ) {
    this.descriptor = descriptorOf(socket);
  }

  get awaitsHead(): boolean {
    return !this.#served || this.#inbox.size > 0;
  }

  get idleSinceMs(): number | undefined {
    return this.current ? undefined : this.quietSinceMs;
  }

  get isClosing(): boolean {
    return this.#isClosing;
  }

  /** Gives the connection, and the bytes that wait in it, to Node's parser. The head began at `sinceMs`. */
  handOver(sinceMs: number): void {
    this.#isClosing = true;
    this.#paused = false;
    this.host.handOver(this, this.#inbox.drain(), sinceMs);
  }

  onBytes(bytes: Buffer, length: number): void {
    if (this.#isClosing) return;
    this.#inbox.add(bytes, length);
    this.#read();
    this.#inbox.keep(this.current !== undefined && this.bodyLeft > 0);
    this.#applyBackpressure();
  }

  /** The piece may be in the shared buffer. */
  takeBody(): Buffer | undefined {
    const piece = this.#inbox.take(this.bodyLeft);
    if (piece) this.bodyLeft -= piece.length;
    if (this.#paused) this.#applyBackpressure();
    return piece;
  }

  /** Like `takeBody`, but the piece stays unread. */
  peekBody(limit: number): Buffer | undefined {
    return this.#inbox.peek(Math.min(limit, this.bodyLeft));
  }

  /** The reply is over. What is left of its request's body is read and dropped, while the connection counts as idle. */
  next(close: boolean): void {
    this.current = undefined;
    this.quietSinceMs = performance.now();
    this.#isClosing ||= close;
    // TLS has a closing message to send, which needs a deadline too.
    if (close && (this.client.secure || this.bodyLeft + this.#inbox.size > 0)) linger(this.socket);
    else if (close) this.socket.destroySoon();
    else if (this.#inbox.size > 0) this.#read();
    this.#applyBackpressure();
  }

  onClosed(): void {
    this.#isClosing = true;
    this.current?.onClientLeft();
  }

  #read(): void {
    // A request that is answered at once calls `next` from within this loop.
    if (this.#reading) return;
    this.#reading = true;
    try {
      if (this.bodyLeft > 0) this.current?.onBody();
      while (!this.current && !this.#isClosing && this.#inbox.size > 0) {
        if (this.bodyLeft > 0) this.takeBody();
        else if (!this.#readHead()) break;
      }
    } finally {
      this.#reading = false;
    }
  }

  #readHead(): boolean {
    const text = this.#inbox.peekHead(this.host.options.headerBytes);
    if (text === INCOMPLETE) {
      if (!this.#awaitedHead && this.#served) this.quietSinceMs = performance.now();
      this.#awaitedHead = true;
      return false;
    }
    const request = text === undefined ? undefined : readRequestHead(text);
    if (!request) {
      this.handOver(this.#awaitedHead || !this.#served ? this.quietSinceMs : performance.now());
      return false;
    }
    this.#inbox.skip(request.text.length + 2);
    this.bodyLeft = request.bodyBytes;
    this.#served = true;
    this.#awaitedHead = false;
    this.host.serve(this, request);
    return true;
  }

  /** Reading goes on during a request, because only a read shows that the client has left. */
  #applyBackpressure(): void {
    const paused = this.current !== undefined && this.#inbox.size > MAX_WAITING_BYTES;
    if (paused === this.#paused) return;
    this.#paused = paused;
    if (paused) this.socket.pause();
    else this.socket.resume();
  }
}
