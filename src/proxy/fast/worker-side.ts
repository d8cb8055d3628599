import { type IdleConnections, mayReuseAfter } from '../connections.js';
import type { Address, Upstream, WorkerListener, WorkerSide } from '../exchange.js';
import { endsWithConnection } from '../fields.js';
import { type FastReplyHead, PlainReply, type ReplyReceiver } from './heads.js';
import { MAX_WAITING_BYTES, owned } from './inbox.js';
import { whenFlushed, write } from './raw-socket.js';
import type { ReplyWriter } from './reply-writer.js';
import type { WorkerConnection } from './worker-connection.js';

export interface WorkerConnections {
  readonly idle: IdleConnections<WorkerConnection>;
  /** Returns how to cancel. */
  connect(address: Address, done: (result: WorkerConnection | Error) => void): () => void;
}

/** The part of a request's body that is still arriving. */
export interface BodySource {
  readonly bodyLeft: number;
  takeBody(): Buffer | undefined;
}

/** A reply whose head has come. Its body waits here until it is read or relayed. */
interface Reply {
  readonly head: FastReplyHead;
  readonly arrivedAtMs: number;
  readonly waiting: Buffer[];
  waitingBytes: number;
  /** Who gets the next piece: a caller of `readReply`, the client, or nobody yet. */
  taker: ((piece: Buffer | undefined) => void) | ReplyWriter | undefined;
  /** Set at the reply's end. */
  trailers: string[] | undefined;
}

function passEnd(reply: Reply, trailers: string[]): void {
  reply.trailers = trailers;
  if (typeof reply.taker === 'object') reply.taker.end(trailers);
  else reply.taker?.(undefined);
}

/** Sends one request to a worker, and reads the reply. Without a `writer` there is no client to relay the reply to. */
export class FastWorkerSide implements WorkerSide, ReplyReceiver {
  #upload: 'unsent' | 'flowing' | 'blocked' | 'done' = 'unsent';
  #method = '';
  #cancelConnect: (() => void) | undefined = undefined;
  /** Set from the request's first byte until the reply's last, unless this side is dropped. */
  #connection: WorkerConnection | undefined = undefined;
  #reply: Reply | undefined = undefined;

  constructor(
    private readonly connections: WorkerConnections,
    private readonly to: Upstream,
    private readonly source: BodySource,
    private readonly listener: WorkerListener,
    private readonly writer?: ReplyWriter,
  ) {}

  get sent(): boolean {
    return this.#upload !== 'unsent';
  }

  get replyHead(): FastReplyHead | undefined {
    return this.#reply?.head;
  }

  get arrivedBytes(): number | undefined {
    return this.#reply?.trailers && this.#reply.waitingBytes;
  }

  /** Whether nothing follows the pieces that have been read, so that the last of them can share a write with the body's end. */
  get isOver(): boolean {
    return this.#reply?.trailers?.length === 0 && this.#reply.waiting.length === 0;
  }

  send(method: string, head: string, heldBody: Buffer | undefined): void {
    this.#method = method;
    const idle = this.connections.idle.take(this.to.id);
    if (idle) this.#sendOn(idle, method, head, heldBody);
    else this.#connectAndSend(method, head, heldBody);
  }

  /** More of the request's body can be taken from the source. */
  onBody(): void {
    if (this.#connection && this.#upload === 'flowing') this.#write(this.#connection, '', undefined);
  }

  readReply(next: (piece: Buffer | undefined) => void): void {
    const reply = this.#reply;
    if (!reply) return;
    const piece = reply.waiting.shift();
    reply.waitingBytes -= piece?.length ?? 0;
    this.applyBackpressure();
    if (piece || reply.trailers) next(piece);
    else reply.taker = next;
  }

  /** Passes all of the body that has not been read to the writer, which must have begun. */
  relay(): void {
    const reply = this.#reply;
    const writer = this.writer;
    if (!reply || !writer) return;
    reply.taker = writer;
    for (let piece = reply.waiting.shift(); piece; piece = reply.waiting.shift())
      writer.writeOrHold(piece, this.isOver);
    reply.waitingBytes = 0;
    this.applyBackpressure();
    if (reply.trailers) writer.end(reply.trailers);
    // The head waits to share a write with the body only if the body is being read right now.
    else if (!this.#connection?.isPassingHead) process.nextTick(() => writer.flushHead());
  }

  applyBackpressure(): void {
    this.#connection?.setPaused(this.writer?.isBlocked || (this.#reply?.waitingBytes ?? 0) > MAX_WAITING_BYTES);
  }

  drop(): void {
    this.#cancelConnect?.();
    this.#connection?.destroy();
    this.#cancelConnect = this.#connection = this.#reply = undefined;
  }

  onInformation(statusLine: string, fields: string[]): void {
    if (this.#connection) this.writer?.inform(statusLine, fields);
  }

  onReplyHead(head: FastReplyHead): void {
    if (!this.#connection) return;
    const arrivedAtMs = performance.now();
    this.#reply = { head, arrivedAtMs, waiting: [], waitingBytes: 0, taker: undefined, trailers: undefined };
    this.listener.onReply(head);
  }

  onReplyPiece(piece: Buffer, isLast?: boolean): void {
    const reply = this.#reply;
    if (!reply) return;
    const { taker } = reply;
    this.listener.tap?.onReplyPiece(piece);
    if (typeof taker === 'object') taker.writeOrHold(piece, isLast);
    else if (taker) {
      reply.taker = undefined;
      taker(owned(piece));
    } else {
      reply.waiting.push(owned(piece));
      reply.waitingBytes += piece.length;
      this.applyBackpressure();
    }
  }

  onNothingMoreYet(): void {
    this.writer?.flushHead();
  }

  onReplyEnd(trailers: string[], isReusable: boolean): void {
    const connection = this.#connection;
    const reply = this.#reply;
    if (!connection || !reply) return;
    this.#connection = undefined;
    if (isReusable && this.#upload === 'done' && mayReuseAfter(reply.head.status)) {
      this.connections.idle.give(this.to.id, connection, reply.arrivedAtMs);
    } else connection.destroy();
    if (reply.head instanceof PlainReply || !endsWithConnection(this.#method, reply.head)) passEnd(reply, trailers);
    else this.listener.confirmEnd(() => this.#reply && passEnd(reply, trailers));
  }

  onReplyError(error: Error): void {
    if (!this.#connection) return;
    this.drop();
    this.listener.onWorkerFailed(error);
  }

  #connectAndSend(method: string, head: string, heldBody: Buffer | undefined): void {
    this.#cancelConnect = this.connections.connect(this.to.address, (result) => {
      this.#cancelConnect = undefined;
      if (result instanceof Error) this.listener.onUnsent(result);
      else this.#sendOn(result, method, head, heldBody);
    });
  }

  #sendOn(connection: WorkerConnection, method: string, head: string, heldBody: Buffer | undefined): void {
    this.#connection = connection;
    connection.expect(method, this);
    this.#write(connection, head, heldBody ?? this.#takeBody());
  }

  #takeBody(): Buffer | undefined {
    const piece = this.source.takeBody();
    if (piece) this.listener.tap?.onRequestPiece(piece);
    return piece;
  }

  /** Writes the head and the first piece, if given, and then the body for as long as the system takes it. */
  #write(connection: WorkerConnection, head: string, first: Buffer | undefined): void {
    const { socket, descriptor } = connection;
    let taken = head === '' || write(socket, descriptor, head, first);
    while (taken) {
      const piece = this.#takeBody();
      if (!piece) break;
      taken = write(socket, descriptor, '', piece);
    }
    if (!taken) {
      this.#upload = 'blocked';
      whenFlushed(socket, () => this.#connection && this.#write(connection, '', undefined));
    } else if (this.source.bodyLeft > 0) this.#upload = 'flowing';
    else {
      this.#upload = 'done';
      this.listener.onSent();
    }
  }
}
