import type { Socket } from 'node:net';
import { StringDecoder } from 'node:string_decoder';
import { type Log, messageOf } from '../system/log.js';
import { Outbox } from '../system/outbox.js';
import type { Wire, WireEnd } from './messages.js';

const LAST_WORDS_MS = 200;

/** A wire over a socket: one line of JSON for each batch of messages. */
export class SocketWire<Out> implements Wire<Out> {
  readonly #socket: Socket;
  readonly #outbox: Outbox<Out>;
  readonly #onClose: (() => void) | undefined;

  constructor(socket: Socket, onClose?: () => void) {
    this.#socket = socket;
    this.#onClose = onClose;
    this.#outbox = new Outbox((batch) => socket.writable && socket.write(`${JSON.stringify(batch)}\n`));
  }

  listen<In>(end: WireEnd<In>, log: Log): void {
    const socket = this.#socket;
    const decoder = new StringDecoder();
    let unfinished = '';
    socket.on('data', (bytes: Buffer) => {
      const lines = decoder.write(bytes).split('\n');
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop() ?? '';
      try {
        for (const line of lines) for (const message of JSON.parse(line)) end.receive(message);
      } catch (error) {
        log.error({}, `closing a link to another host, whose message cannot be used: ${messageOf(error)}`);
        socket.destroy();
      }
    });
    socket.on('end', () => end.closed()).on('close', () => end.closed());
  }

  send(message: Out): void {
    this.#outbox.post(message);
  }

  /** What has been said still goes out, since a call whose end is never heard counts as interrupted. */
  close(): void {
    this.#outbox.flush();
    this.#socket.destroySoon();
    setTimeout(() => this.#socket.destroy(), LAST_WORDS_MS).unref();
    this.#onClose?.();
  }
}
