// A client's connection in the general engine.
//
// Node's parser decides what is a request. It keeps nothing of a head that it refuses, yet the refusal must reach the
// session that the head names. So this class sees every piece after Node has, and gives the bytes that belong to no
// accepted request to a scanner. Once a request is refused, Node is fed no more, the scanner reads the head to its end,
// and the refused request goes to the front as soon as the replies before it are over.
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { ClientConnection } from '../client-cap.js';
import { linger } from '../closing.js';
import type { Client, Rejection } from '../exchange.js';
import { answerHead, clientOf, fieldValue } from '../fields.js';
import { bodyBytesOf, GeneralClientSide } from './client-side.js';
import { HeadScanner, type ScannedHead } from './head-scanner.js';
import { MessageBounds } from './message-bounds.js';
import { RejectedRequest } from './rejected-client-side.js';
import type { GeneralContext } from './worker-side.js';

/** Reading stops while more pipelined requests than this wait for their turn. */
const MAX_WAITING_REQUESTS = 16;
const TOO_SLOW: Rejection = { status: 408, message: "The request's head did not arrive within limits.header_timeout." };
const TOO_LARGE: Rejection = {
  status: 431,
  message: "The request's target and headers are larger than limits.headers.",
};

function ambiguityOf({ rawHeaders, httpVersion }: IncomingMessage): string | undefined {
  const coding = fieldValue(rawHeaders, 'transfer-encoding');
  const host = fieldValue(rawHeaders, 'host');
  if (coding !== undefined && (coding.toLowerCase() !== 'chunked' || httpVersion !== '1.1'))
    return 'The only Transfer-Encoding allowed is chunked, in HTTP/1.1.';
  if (host === undefined) return httpVersion === '1.1' ? 'The request has no Host.' : undefined;
  return host.includes('\n') ? 'The request has more than one Host.' : undefined;
}

function headOf({ method = '', url = '', rawHeaders }: IncomingMessage): ScannedHead {
  return { method, target: url, fields: rawHeaders };
}

/** A request whose reply is not over. */
interface Turn {
  readonly request: IncomingMessage;
  readonly response: ServerResponse;
  client?: GeneralClientSide;
}

export class GeneralConnection implements ClientConnection {
  readonly #client: Client;
  readonly #bounds = new MessageBounds();
  /** Oldest first. Only the first is being served. */
  readonly #turns: Turn[] = [];
  /** The latest request, for as long as its body may be incomplete. */
  #latest: IncomingMessage | undefined;
  #served = false;
  #quietSinceMs: number;
  #paused = false;
  #scanner: HeadScanner | undefined;
  #headTimer: NodeJS.Timeout | undefined;
  #rejected: Rejection | undefined;
  /** Set once all is known about the refused request, until the replies before it are over. */
  #refuse: (() => void) | undefined;

  /** Node's server must have the socket already. `sinceMs` is when the wait for the current head began. */
  constructor(
    private readonly engine: GeneralContext,
    readonly socket: Socket,
    sinceMs: number,
  ) {
    this.#client = clientOf(socket, engine.options.isTrustedProxy);
    this.#quietSinceMs = sinceMs;
    socket.on('data', this.#onData).on('close', () => {
      this.#turns.length = 0;
      this.#endScan();
      this.#refuseInTurn();
    });
    if (performance.now() - sinceMs >= engine.options.headerTimeoutMs) this.#startScanner();
    // Node's server calls this after a connection's last reply.
    const destroySoon = socket.destroySoon.bind(socket);
    socket.destroySoon = () => {
      if (this.#latest?.complete !== false && !this.#client.secure) return destroySoon();
      socket.removeAllListeners('data');
      linger(socket);
    };
  }

  get idleSinceMs(): number | undefined {
    return this.#turns.length > 0 || this.#rejected ? undefined : this.#quietSinceMs;
  }

  get awaitsHead(): boolean {
    return !this.#served || this.#scanner !== undefined;
  }

  onRequest(request: IncomingMessage, response: ServerResponse, websocket: boolean): void {
    if (this.#rejected) return;
    this.#dropScanner();
    this.#served = true;
    const message = ambiguityOf(request);
    if (message) {
      this.#rejectWhole(request, { status: 400, message });
      return;
    }
    const turn: Turn = { request, response };
    const serve = () => {
      if (!this.#turns.includes(turn) || this.socket.destroyed) return;
      turn.client = new GeneralClientSide(this.engine, this.#client, request, response, websocket);
      this.engine.options.onExchange(turn.client);
    };
    if (websocket) this.socket.off('data', this.#onData);
    this.#latest = websocket ? undefined : request;
    this.#bounds.onAccepted(bodyBytesOf(request));
    this.#turns.push(turn);
    response.on('finish', this.#onReplied);
    if (response.socket) serve();
    // Pipelined requests run in turn, as they would on the worker.
    else response.once('socket', () => queueMicrotask(serve));
  }

  /** Node's parser has refused something, its wait for a head is over, or the socket has failed. */
  onError({ code = '', reason }: Error & { code?: string; reason?: string }): void {
    if (code === 'ERR_HTTP_REQUEST_TIMEOUT') {
      // A head that has begun has a timer of its own.
      if (!this.#scanner && !this.#rejected && this.#turns.length === 0) this.#timeOut();
    } else if (!code.startsWith('HPE_')) this.socket.destroy();
    else if (this.#rejected) return;
    else if (code === 'HPE_INVALID_EOF_STATE') this.socket.destroy();
    // Bytes behind a request that said `Connection: close` are no request, and its reply ends the connection.
    else if (code === 'HPE_CLOSED_CONNECTION') this.socket.removeAllListeners('data');
    else if (this.#latest?.complete === false) this.#rejectBody(`The request's body is malformed (${reason}).`);
    else if (code === 'HPE_HEADER_OVERFLOW') this.#reject(TOO_LARGE);
    else this.#reject({ status: 400, message: `The request is not valid HTTP (${reason}).` });
  }

  onIdleTimeout(): void {
    if (!this.#scanner && !this.#rejected) this.socket.destroy();
  }

  readonly #onData = (bytes: Buffer): void => {
    if (this.#rejected && !this.#scanner) return;
    const headAt = this.#bounds.follow(bytes);
    if (headAt < bytes.length) this.#startScanner().add(bytes.subarray(headAt));
    if (this.#rejected) {
      if (this.#scanner?.done) this.#endScan();
    } else if (this.#turns.length > MAX_WAITING_REQUESTS) {
      this.#paused = true;
      this.socket.pause();
    } else if (this.#turns.length === 0 && !this.#scanner) {
      // Node counts any byte as activity, so an unwanted body or empty lines could keep the connection for ever.
      if (performance.now() - this.#quietSinceMs > this.engine.options.clientIdleMs) this.socket.destroy();
    }
  };

  readonly #onReplied = (): void => {
    this.#turns.shift();
    if (this.#paused && this.#turns.length <= 1) {
      this.#paused = false;
      // If Node's server has paused the socket too, only Node's server may resume it.
      if (!(this.socket as { _paused?: boolean })._paused) this.socket.resume();
    }
    if (this.#turns.length > 0) return;
    this.#quietSinceMs = performance.now();
    if (this.#latest?.complete) this.#latest = undefined;
    this.#refuseInTurn();
  };

  #startScanner(): HeadScanner {
    if (this.#scanner) return this.#scanner;
    const { headerBytes, headerTimeoutMs, isWantedName } = this.engine.options;
    const waitedMs = this.#served ? 0 : performance.now() - this.#quietSinceMs;
    // A pipelined head may be incomplete only because reading has stopped.
    const expire = () => (this.#turns.length > 0 && !this.#rejected ? this.#headTimer?.refresh() : this.#timeOut());
    this.#headTimer = setTimeout(expire, Math.max(0, headerTimeoutMs - waitedMs)).unref();
    this.#scanner = new HeadScanner(headerBytes, isWantedName);
    return this.#scanner;
  }

  #dropScanner(): void {
    clearTimeout(this.#headTimer);
    this.#scanner = this.#headTimer = undefined;
  }

  #timeOut(): void {
    if (!this.#rejected) this.#reject(TOO_SLOW);
    this.#endScan();
  }

  /** Takes the connection from Node's parser. The piece that Node is reading now still reaches `#onData`. */
  #reject(rejected: Rejection): void {
    this.#rejected = rejected;
    this.#startScanner();
    this.socket.removeAllListeners('data').removeAllListeners('end');
    this.socket.on('data', this.#onData).resume();
    this.socket.on('end', () => (this.#turns.length > 0 ? this.socket.destroy() : this.#endScan()));
  }

  #rejectWhole(request: IncomingMessage, rejected: Rejection): void {
    this.#reject(rejected);
    this.#dropScanner();
    this.#refuse = () => this.#offer(headOf(request), rejected);
    this.#refuseInTurn();
  }

  /** The request ends as if its client had left, and a rejected request with the same head takes its place. */
  #rejectBody(message: string): void {
    const turn = this.#turns.at(-1);
    if (!turn || turn.response.headersSent) {
      this.socket.destroy();
      return;
    }
    this.#turns.pop();
    turn.client?.disown();
    this.#rejectWhole(turn.request, { status: 400, message });
  }

  #endScan(): void {
    const scanner = this.#scanner;
    const rejected = this.#rejected;
    this.#dropScanner();
    if (!scanner || !rejected) return;
    this.#refuse = () => this.#offer(scanner.result(), rejected);
    this.#refuseInTurn();
  }

  #refuseInTurn(): void {
    const refuse = this.#refuse;
    if (!refuse || this.#turns.length > 0) return;
    this.#refuse = undefined;
    // Not from within Node's parser, nor before the front has heard that the reply before this one is over.
    queueMicrotask(refuse);
  }

  #offer(head: ScannedHead | undefined, rejected: Rejection): void {
    const { socket } = this;
    const { onExchange } = this.engine.options;
    socket.resume();
    if (head) onExchange(new RejectedRequest(socket, this.#client, head, rejected));
    else if (socket.writable) {
      socket.write(`${answerHead(rejected.status, [], 0)}connection: close\r\n\r\n`);
      linger(socket);
    }
  }
}
