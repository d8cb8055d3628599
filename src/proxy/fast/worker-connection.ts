import type { Socket } from 'node:net';
import { ChunkReader } from './chunks.js';
import { type ReplyReceiver, readReplyHead } from './heads.js';
import { INCOMPLETE, Inbox } from './inbox.js';
import { NodeParsedReply } from './node-parsed-reply.js';
import { descriptorOf } from './raw-socket.js';

const NO_TRAILERS: string[] = [];

/** A connection to a worker, which reads one reply at a time. */
export class WorkerConnection {
  socket!: Socket;
  descriptor = -1;
  /** A plain head is being passed on, and the bytes behind it come next. */
  isPassingHead = false;
  readonly #inbox = new Inbox();
  #receiver: ReplyReceiver | undefined = undefined;
  #method = '';
  /** -1 until the head has been read. */
  #bodyLeft = -1;
  #chunks: ChunkReader | undefined = undefined;
  #reusable = false;
  #parsed: NodeParsedReply | undefined = undefined;
  #paused = false;

  constructor(private readonly headerBytes: number) {}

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
      else if (this.#parsed) setImmediate(() => this.#receiver?.onReplyError(error));
      else this.#receiver?.onReplyError(error);
    });
  }

  expect(method: string, receiver: ReplyReceiver): void {
    this.#method = method;
    this.#receiver = receiver;
    this.#bodyLeft = -1;
  }

  onBytes(bytes: Buffer, length: number): void {
    const receiver = this.#receiver;
    const inbox = this.#inbox;
    if (!receiver) {
      // Bytes on an idle connection belong to no request.
      this.destroy();
      return;
    }
    inbox.add(bytes, length);
    if (this.#bodyLeft < 0 && !this.#parsed) this.#readHead(receiver);
    if (this.#bodyLeft >= 0 && !this.#parsed) this.#readBody(receiver);
    this.#parsed?.push(inbox.drain());
    inbox.keep();
  }

  setPaused(paused: boolean): void {
    if (paused === this.#paused) return;
    this.#paused = paused;
    if (paused) this.socket.pause();
    else this.socket.resume();
  }

  destroy(): void {
    this.#receiver = undefined;
    this.#parsed?.destroy();
    this.socket.destroy();
  }

  #readHead(receiver: ReplyReceiver): void {
    const text = this.#inbox.peekHead(this.headerBytes);
    if (text === INCOMPLETE) return;
    const head = text === undefined ? undefined : readReplyHead(text, this.#method);
    if (!head) {
      this.#parseWithNode(receiver);
      return;
    }
    this.#inbox.skip(head.text.length + 2);
    this.#bodyLeft = head.bodyBytes;
    this.#chunks = head.isChunked ? new ChunkReader() : undefined;
    this.#reusable = !head.closes;
    this.isPassingHead = true;
    receiver.onReplyHead(head);
    this.isPassingHead = false;
  }

  #readBody(receiver: ReplyReceiver): void {
    const chunks = this.#chunks;
    const inbox = this.#inbox;
    while (this.#receiver === receiver) {
      const piece = chunks ? chunks.take(inbox) : inbox.take(this.#bodyLeft);
      if (!piece) break;
      if (!chunks) this.#bodyLeft -= piece.length;
      if (piece.length > 0) receiver.onReplyPiece(piece, chunks ? chunks.isOver : this.#bodyLeft === 0);
    }
    if (this.#receiver !== receiver) return;
    if (chunks?.leadUp !== undefined) this.#parseWithNode(receiver, chunks.leadUp);
    if (chunks ? chunks.isOver : this.#bodyLeft === 0)
      this.#end(receiver, NO_TRAILERS, this.#reusable && inbox.size === 0);
    else receiver.onNothingMoreYet();
  }

  /** With `leadUp`, the head has been passed on already, and only the rest of a chunked body is left to read. */
  #parseWithNode(receiver: ReplyReceiver, leadUp?: string): void {
    const onEnd = (trailers: string[], reusable: boolean) => {
      this.#parsed = undefined;
      if (this.#receiver === receiver)
        this.#end(receiver, trailers, reusable && (leadUp === undefined || this.#reusable));
    };
    this.#parsed = new NodeParsedReply(this.#method, this.headerBytes, receiver, onEnd, leadUp);
  }

  #end(receiver: ReplyReceiver, trailers: string[], reusable: boolean): void {
    this.#receiver = undefined;
    this.setPaused(false);
    receiver.onReplyEnd(trailers, reusable);
  }
}
