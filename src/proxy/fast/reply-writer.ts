import type { Socket } from 'node:net';
import { endToEnd, fieldLines, headText } from '../fields.js';
import { replyAtTurnEnd } from '../turn-end.js';
import { owned } from './inbox.js';
import { whenFlushed, write } from './raw-socket.js';

const MAX_HELD_BYTES = 4096;

export interface WriterListener {
  /** `isBlocked` has changed. */
  onBackpressure(): void;
  /** The whole reply has been handed to the system. */
  onWritten(): void;
}

/** Writes one reply to a client. The head waits for the body's first piece, so that both leave in one system call. */
export class ReplyWriter {
  /** The system has not taken all that was written. */
  isBlocked = false;
  hasEnded = false;
  onPiece: ((piece: Buffer) => void) | undefined = undefined;
  /** Undefined until `begin`, and empty once the head has been written. */
  #head: string | undefined = undefined;
  #isChunked = false;
  /** All of the body, while it waits for the end of the turn. */
  #held: Buffer | undefined = undefined;

  constructor(
    private readonly socket: Socket,
    private readonly descriptor: number,
    private readonly listener: WriterListener,
  ) {}

  get hasBegun(): boolean {
    return this.#head !== undefined;
  }

  /** Passes on a 1xx reply. A plain request has no Expect, so its client gets no 100. */
  inform(statusLine: string, fields: string[]): void {
    if (!statusLine.startsWith('HTTP/1.1 100')) this.#write(headText(statusLine, endToEnd(fields, [])));
  }

  begin(head: string, isChunked: boolean): void {
    this.#head = head;
    this.#isChunked = isChunked;
  }

  flushHead(): void {
    if (this.#head && !this.#held) this.#write('');
  }

  /** The piece may be in the shared buffer. With `isLast`, the end of a chunked body shares its system call. */
  write(piece: Buffer, isLast = false): void {
    if (piece.length === 0) return;
    this.onPiece?.(piece);
    this.#writePiece(piece, isLast);
  }

  /**
   * Like `write`, but a short body that has come whole leaves at the end of the turn, together with the others. A client that
   * gets its replies one by one goes to sleep in between, and waking it each time costs a tenth of a small call's CPU.
   * A recorded reply must not wait like this, since its journal says that it may have been delivered.
   */
  writeOrHold(piece: Buffer, isLast = false): void {
    if (!isLast || !this.#head || piece.length > MAX_HELD_BYTES) return void this.write(piece, isLast);
    this.onPiece?.(piece);
    this.#held = owned(piece);
    replyAtTurnEnd(() => this.writeHeld() && this.hasEnded && this.end([]));
  }

  /** Says whether there was anything to write. */
  writeHeld(): boolean {
    const held = this.#held;
    this.#held = undefined;
    if (held) this.#writePiece(held, true);
    return held !== undefined;
  }

  end(trailers: string[]): void {
    const socket = this.socket;
    this.hasEnded = true;
    if (this.#held) return;
    if (this.#isChunked) this.#write(`0\r\n${fieldLines(trailers)}\r\n`);
    else this.flushHead();
    if (socket.writableLength > 0) whenFlushed(socket, () => this.listener.onWritten());
    // A socket that broke under the last write will emit `close`, which counts as the client's leaving.
    else if (!socket.destroyed && !socket.errored) this.listener.onWritten();
  }

  #writePiece(piece: Buffer, isLast: boolean): void {
    if (!this.#isChunked) this.#write('', piece);
    else this.#write(`${piece.length.toString(16)}\r\n`, piece, isLast ? '\r\n0\r\n\r\n' : '\r\n');
    if (isLast) this.#isChunked = false;
  }

  #write(text: string, bytes?: Buffer, tail?: string): void {
    const taken = write(this.socket, this.descriptor, (this.#head ?? '') + text, bytes, tail);
    if (this.#head) this.#head = '';
    if (!taken && !this.isBlocked) this.#checkBlocked();
  }

  #checkBlocked(): void {
    this.isBlocked = this.socket.writableLength > 0;
    if (this.isBlocked) whenFlushed(this.socket, () => this.#checkBlocked());
    this.listener.onBackpressure();
  }
}
