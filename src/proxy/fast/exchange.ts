import { cutIfUnread, isHeldBody } from '../closing.js';
import { mayReuseAfter } from '../connections.js';
import {
  type Exchange,
  type ExchangeListener,
  PEEK_BYTES,
  type PieceSource,
  type ReplyHead,
  type Upstream,
} from '../exchange.js';
import { answerHead, endToEnd, fieldLines, headText } from '../fields.js';
import { pullPieces } from '../streams.js';
import type { Connection, Conversation } from './connection.js';
import type { FastEngine } from './engine.js';
import { replyText, requestText } from './head-texts.js';
import { hasNoBody, type PlainRequest } from './heads.js';
import { owned } from './inbox.js';
import type { Link, ReplySink } from './link.js';
import { whenFlushed, write } from './wire.js';

const MAX_WAITING_BYTES = 64 * 1024;
const NO_STAMP: string[] = [];
const EMPTY = Buffer.alloc(0);
const CRLF = Buffer.from('\r\n');

/** A plain request and its reply. Nothing is copied that can be written at once. */
export class FastExchange implements Exchange, Conversation, ReplySink {
  readonly request: PlainRequest;
  sent = false;
  readonly #engine: FastEngine;
  readonly #connection: Connection;
  #listener: ExchangeListener | undefined = undefined;
  #stamp = NO_STAMP;
  #upstreamId = '';
  #link: Link | undefined = undefined;
  #cancelConnect: (() => void) | undefined = undefined;

  #held: Buffer | undefined = undefined;
  #holding: (() => void) | undefined = undefined;
  #uploadBlocked = false;
  #uploaded = false;

  #reply: ReplyHead | undefined = undefined;
  #statusLine: string | undefined = undefined;
  #addedLines = '';
  #repliedAtMs = 0;
  #waiting: Buffer[] | undefined = undefined;
  #waitingBytes = 0;
  #reader: ((piece: Buffer | undefined) => void) | undefined = undefined;
  #trailers: string[] | undefined = undefined;
  #replyEnded = false;
  #relaying = false;
  /** Undefined until the reply to the client has begun; then what of its head is still to be written. */
  #unwritten: string | undefined = undefined;
  #chunked = false;
  #closes: boolean;
  #clientBlocked = false;

  constructor(engine: FastEngine, connection: Connection, request: PlainRequest) {
    this.#engine = engine;
    this.#connection = connection;
    this.request = request;
    this.#closes = request.closes;
  }

  get clientAddress(): string {
    return this.#connection.client.address;
  }

  get selfContained(): boolean {
    return this.#connection.bodyLeft === 0;
  }

  listen(listener: ExchangeListener): void {
    this.#listener = listener;
  }

  peekBody(done: (start: Buffer) => void): void {
    this.#holding = () => {
      const start = this.#held?.subarray(0, PEEK_BYTES) ?? this.#connection.peekBody(PEEK_BYTES);
      if (!start && this.#connection.bodyLeft > 0) return;
      this.#holding = undefined;
      done(start ?? EMPTY);
    };
    this.#holding();
  }

  holdBody(accept: (bytes: number) => boolean, done: (body: Buffer | undefined) => void): void {
    const connection = this.#connection;
    const pieces: Buffer[] = [];
    this.#holding = () => {
      for (let piece = connection.takeBody(); piece; piece = connection.takeBody()) {
        if (!accept(piece.length)) {
          this.#holding = undefined;
          return done(undefined);
        }
        pieces.push(owned(piece));
      }
      if (connection.bodyLeft > 0) return;
      this.#holding = undefined;
      this.#held = pieces.length === 1 ? pieces[0] : Buffer.concat(pieces);
      done(this.#held);
    };
    this.#holding();
  }

  forward(to: Upstream, stamp: string[]): void {
    this.#stamp = stamp;
    this.#upstreamId = to.id;
    const idle = this.#engine.idle.take(to.id);
    if (idle) {
      this.#send(idle);
      return;
    }
    this.#cancelConnect = this.#engine.connect(to.address, (result) => {
      this.#cancelConnect = undefined;
      if (result instanceof Error) this.#listener?.onUnsent(result);
      else this.#send(result);
    });
  }

  onBody(): void {
    if (this.#holding) this.#holding();
    else if (this.#link && !this.#uploadBlocked) this.#upload(this.#link, '', this.#connection.takeBody());
  }

  onClientGone(): void {
    this.#listener?.onClientLeft();
  }

  onInformation(statusLine: string, fields: string[]): void {
    if (this.#link && !statusLine.startsWith('HTTP/1.1 100'))
      this.#write(headText(statusLine, endToEnd(fields, NO_STAMP)));
  }

  onReplyHead(reply: ReplyHead, statusLine?: string): void {
    if (!this.#link) return;
    this.#reply = reply;
    this.#statusLine = statusLine;
    this.#repliedAtMs = performance.now();
    this.#listener?.onReply(reply);
  }

  onReplyPiece(piece: Buffer): void {
    const reader = this.#reader;
    if (!this.#link) return;
    this.#reader = undefined;
    if (reader) reader(owned(piece));
    else if (this.#relaying) this.#writePiece(piece);
    else {
      this.#waiting ??= [];
      this.#waiting.push(owned(piece));
      this.#waitingBytes += piece.length;
      this.#regulate();
    }
  }

  onReplyLull(): void {
    if (this.#unwritten) this.#write('');
  }

  onReplyEnd(trailers: string[] | undefined, reusable: boolean): void {
    const link = this.#link;
    const reader = this.#reader;
    if (!link) return;
    this.#link = this.#reader = undefined;
    this.#replyEnded = true;
    this.#trailers = trailers;
    if (reusable && this.#uploaded && mayReuseAfter(this.#reply?.status ?? 500)) {
      this.#engine.idle.give(this.#upstreamId, link, this.#repliedAtMs);
    } else link.destroy();
    if (reader) reader(undefined);
    else if (this.#relaying) this.#endReply();
  }

  onReplyError(error: Error): void {
    if (!this.#link) return;
    this.#dropWorkerSide();
    this.#listener?.onWorkerFailed(error);
  }

  recall(): boolean {
    if (!this.sent) this.#dropWorkerSide();
    return !this.sent;
  }

  rewind(body: Buffer | undefined): boolean {
    if (this.#unwritten !== undefined) return false;
    this.#dropWorkerSide();
    this.#held = body;
    this.sent = this.#uploaded = this.#uploadBlocked = this.#replyEnded = false;
    this.#reply = this.#waiting = this.#reader = this.#trailers = undefined;
    this.#waitingBytes = 0;
    this.#addedLines = '';
    return true;
  }

  readReply(next: (piece: Buffer | undefined) => void): void {
    const piece = this.#waiting?.shift();
    this.#waitingBytes -= piece?.length ?? 0;
    this.#regulate();
    if (piece || this.#replyEnded) next(piece);
    else this.#reader = next;
  }

  addReplyFields(fields: string[]): void {
    this.#addedLines += fieldLines(fields);
  }

  relayPart(pieces: Buffer[], flushed: () => void): void {
    this.#beginReply();
    for (const piece of pieces) this.#writePiece(piece);
    if (isHeldBody(pieces)) this.#cutIfUnread();
    whenFlushed(this.#connection.socket, flushed);
  }

  relay(pieces?: Buffer[]): void {
    this.#beginReply();
    this.#relaying = true;
    const earlier = pieces ? [...pieces, ...(this.#waiting ?? [])] : this.#waiting;
    this.#waiting = undefined;
    this.#waitingBytes = 0;
    if (earlier) for (const piece of earlier) this.#writePiece(piece);
    if (pieces && isHeldBody(pieces)) this.#cutIfUnread();
    this.#regulate();
    if (this.#replyEnded) this.#endReply();
    // The head waits to share a write with the body only if that is being read right now.
    else if (this.#unwritten && !this.#link?.delivering) process.nextTick(() => this.onReplyLull());
  }

  answer(status: number, fields: string[], body: Buffer, close = false): void {
    this.#closes ||= close;
    if (!this.#beginAnswer(status, fields, body.length)) return;
    if (!hasNoBody(this.request.method, status)) this.#writePiece(body);
    this.#endReply();
    this.#cutIfUnread();
  }

  answerInParts(status: number, fields: string[], bodyBytes: number, next: PieceSource): void {
    if (!this.#beginAnswer(status, fields, bodyBytes)) return;
    const write = (piece: Buffer, flushed: () => void) => {
      this.#writePiece(piece);
      this.#cutIfUnread();
      whenFlushed(this.#connection.socket, flushed);
    };
    pullPieces(hasNoBody(this.request.method, status) ? 0 : bodyBytes, next, write, () => this.#endReply());
  }

  abort(): void {
    this.#listener = undefined;
    this.#dropWorkerSide();
    this.#connection.socket.destroy();
  }

  #send(link: Link): void {
    const body = this.#held ?? this.#connection.takeBody();
    this.sent = true;
    this.#link = link;
    this.#held = undefined;
    link.expect(this.request.method, this);
    this.#upload(link, requestText(this.request, this.#stamp, this.#connection.client), body);
  }

  #upload(link: Link, head: string, first: Buffer | undefined): void {
    const connection = this.#connection;
    let taken = (head === '' && !first) || write(link.socket, link.descriptor, head, first);
    while (taken) {
      const piece = connection.takeBody();
      if (!piece) break;
      taken = write(link.socket, link.descriptor, '', piece);
    }
    this.#uploadBlocked = !taken;
    if (!taken) whenFlushed(link.socket, () => this.#link === link && this.#upload(link, '', undefined));
    else if (connection.bodyLeft === 0 && !this.#uploaded) {
      this.#uploaded = true;
      this.#listener?.onSent();
    }
  }

  /** False if a reply has begun already, and the connection was broken instead. */
  #beginAnswer(status: number, fields: string[], bodyBytes: number): boolean {
    if (this.#unwritten !== undefined) {
      this.#connection.socket.destroy();
      return false;
    }
    this.#dropWorkerSide();
    this.#holding = this.#held = this.#waiting = undefined;
    this.#unwritten = answerHead(status, fields, bodyBytes) + this.#lastLines();
    return true;
  }

  #beginReply(): void {
    const reply = this.#reply;
    if (!reply || this.#unwritten !== undefined) return;
    const isParsed = this.#statusLine !== undefined;
    this.#chunked =
      isParsed && !hasNoBody(this.request.method, reply.status) && reply.header('content-length') === undefined;
    this.#unwritten =
      replyText(reply, this.#statusLine, this.#stamp, this.#chunked) + this.#addedLines + this.#lastLines();
  }

  #lastLines(): string {
    this.#closes ||= this.#engine.closing;
    return this.#closes ? 'connection: close\r\n\r\n' : this.#engine.keepAliveLines;
  }

  #writePiece(piece: Buffer): void {
    if (piece.length === 0) return;
    if (!this.#chunked) this.#write('', piece);
    else this.#write(`${piece.length.toString(16)}\r\n`, Buffer.concat([piece, CRLF]));
  }

  #write(text: string, bytes?: Buffer): void {
    const { socket, descriptor } = this.#connection;
    const taken = write(socket, descriptor, (this.#unwritten ?? '') + text, bytes);
    if (this.#unwritten) this.#unwritten = '';
    if (taken || this.#clientBlocked) return;
    this.#clientBlocked = true;
    this.#regulate();
    const check = () => {
      if (socket.writableLength > 0) return whenFlushed(socket, check);
      this.#clientBlocked = false;
      this.#regulate();
    };
    whenFlushed(socket, check);
  }

  #cutIfUnread(): void {
    cutIfUnread(this.#connection.socket, this.#engine.unreadTimeoutMs);
  }

  #regulate(): void {
    this.#link?.setPaused(this.#clientBlocked || this.#waitingBytes > MAX_WAITING_BYTES);
  }

  #endReply(): void {
    if (this.#chunked) this.#write(`0\r\n${fieldLines(this.#trailers ?? [])}\r\n`);
    else this.onReplyLull();
    const { socket } = this.#connection;
    if (socket.writableLength > 0) whenFlushed(socket, () => this.#done());
    // A socket that broke under the last write will say so, and then the client has left.
    else if (!socket.destroyed && !socket.errored) this.#done();
  }

  #done(): void {
    const listener = this.#listener;
    this.#listener = undefined;
    listener?.onDone();
    this.#connection.next(this.#closes || this.#engine.closing);
  }

  #dropWorkerSide(): void {
    this.#cancelConnect?.();
    this.#link?.destroy();
    this.#link = this.#cancelConnect = undefined;
  }
}
