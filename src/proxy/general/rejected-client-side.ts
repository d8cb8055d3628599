import type { Socket } from 'node:net';
import { linger } from '../closing.js';
import type { Client, ClientListener, RejectedClientSide, Rejection, RequestHead } from '../exchange.js';
import { answerHead, fieldValue, hasNoBody } from '../fields.js';
import type { ScannedHead } from './head-scanner.js';

/** Node's server has given up on this request's connection, so the answer is written straight to the socket. */
export class RejectedRequest implements RejectedClientSide {
  readonly request: RequestHead;
  #listener: ClientListener | undefined;

  constructor(
    private readonly socket: Socket,
    readonly client: Client,
    head: ScannedHead,
    readonly rejection: Rejection,
  ) {
    this.request = { ...head, websocket: false, bodyBytes: 0, header: (name) => fieldValue(head.fields, name) };
    const left = () => this.#listener?.onClientLeft();
    if (socket.destroyed) setImmediate(left);
    else socket.once('close', left);
  }

  listen(listener: ClientListener): void {
    this.#listener = listener;
  }

  answer(status: number, fields: string[], body: Buffer): void {
    const socket = this.socket;
    const head = Buffer.from(`${answerHead(status, fields, body.length)}connection: close\r\n\r\n`, 'latin1');
    socket.write(hasNoBody(this.request.method, status) ? head : Buffer.concat([head, body]), (error) => {
      if (error || socket.destroyed) return;
      linger(socket);
      this.#listener?.onDone();
      this.#listener = undefined;
    });
  }

  abort(): void {
    this.#listener = undefined;
    this.socket.destroy();
  }
}
