import type { Socket } from 'node:net';
import type { ReplyHead } from '../exchange.js';
import { readReplyHead } from './heads.js';
import { INCOMPLETE, Inbox } from './inbox.js';
import { NodeParsedReply } from './node-parsed-reply.js';
import { descriptorOf } from './wire.js';

export interface ReplySink {
  onInformation(statusLine: string, fields: string[]): void;
  /** `statusLine` is given for a reply that Node has parsed. */
  onReplyHead(head: ReplyHead, statusLine?: string): void;
  /** The piece may be in the shared buffer. */
  onReplyPiece(piece: Buffer): void;
  onReplyEnd(trailers: string[] | undefined, reusable: boolean): void;
  onReplyError(error: Error): void;
  /** All that has arrived has been passed on. */
  onReplyLull(): void;
}

/** A connection to a worker, which reads one reply at a time. */
export class Link {
  socket!: Socket;
  descriptor = -1;
  /** A plain head is being passed on, and the bytes behind it come next. */
  delivering = false;
  readonly #inbox = new Inbox();
  readonly #headerBytes: number;
  #sink: ReplySink | undefined = undefined;
  #method = '';
  /** -1 until the head has been read. */
  #bodyLeft = -1;
  #reusable = false;
  #parsed: NodeParsedReply | undefined = undefined;
  #paused = false;

  constructor(headerBytes: number) {
    this.#headerBytes = headerBytes;
  }

  get writable(): boolean {
    return this.socket.writable;
  }

  attach(socket: Socket): void {
    let failure: Error | undefined;
    this.socket = socket;
    this.descriptor = descriptorOf(socket);
    socket.on('error', (error) => {
      failure = error;
    });
    socket.on('close', () => {
      const error = failure ?? Object.assign(new Error('the connection closed'), { code: 'ECONNRESET' });
      if (this.#parsed && !failure) this.#parsed.push(null);
      // What has arrived may be a whole reply that Node's parser has yet to pass on.
      else if (this.#parsed) setImmediate(() => this.#sink?.onReplyError(error));
      else this.#sink?.onReplyError(error);
    });
  }

  expect(method: string, sink: ReplySink): void {
    this.#method = method;
    this.#sink = sink;
    this.#bodyLeft = -1;
  }

  onBytes(bytes: Buffer, length: number): void {
    const sink = this.#sink;
    const inbox = this.#inbox;
    if (!sink) {
      // Bytes on an idle connection belong to no request.
      this.destroy();
      return;
    }
    inbox.add(bytes, length);
    if (this.#bodyLeft < 0 && !this.#parsed) this.#readHead(sink);
    if (this.#parsed) this.#parsed.push(inbox.drain());
    else if (this.#bodyLeft >= 0) this.#readBody(sink);
    inbox.keep();
  }

  setPaused(paused: boolean): void {
    if (paused === this.#paused) return;
    this.#paused = paused;
    if (paused) this.socket.pause();
    else this.socket.resume();
  }

  destroy(): void {
    this.#sink = undefined;
    this.#parsed?.destroy();
    this.socket.destroy();
  }

  #readHead(sink: ReplySink): void {
    const text = this.#inbox.peekHead(this.#headerBytes);
    if (text === INCOMPLETE) return;
    const head = text === undefined ? undefined : readReplyHead(text, this.#method);
    if (!head) {
      this.#parsed = new NodeParsedReply(this.#method, this.#headerBytes, sink, (trailers, reusable) => {
        this.#parsed = undefined;
        if (this.#sink === sink) this.#end(sink, trailers, reusable);
      });
      return;
    }
    this.#inbox.skip(head.text.length + 2);
    this.#bodyLeft = head.bodyBytes;
    this.#reusable = !head.closes;
    this.delivering = true;
    sink.onReplyHead(head);
    this.delivering = false;
  }

  #readBody(sink: ReplySink): void {
    while (this.#sink === sink) {
      const piece = this.#inbox.take(this.#bodyLeft);
      if (!piece) break;
      this.#bodyLeft -= piece.length;
      sink.onReplyPiece(piece);
    }
    if (this.#sink !== sink) return;
    if (this.#bodyLeft === 0) this.#end(sink, undefined, this.#reusable && this.#inbox.size === 0);
    else sink.onReplyLull();
  }

  #end(sink: ReplySink, trailers: string[] | undefined, reusable: boolean): void {
    this.#sink = undefined;
    this.setPaused(false);
    sink.onReplyEnd(trailers, reusable);
  }
}
