import type { Socket } from 'node:net';
import { StringDecoder } from 'node:string_decoder';
import { Outbox } from '../proxy/outbox.js';
import { type Log, messageOf } from '../system/log.js';
import type { Wire, WireEnd } from './messages.js';

const LAST_WORDS_MS = 200;
/** A batch is split into lines of about this length, so that only one long message can make a long line. */
const LINE_LENGTH = 1024 * 1024;
/** Of an unfinished line, and of unwritten output. A host of the first release sends a saved reply in one message. */
const MAX_HELD = 256 * 1024 * 1024;

/** A wire over a socket: each line is a JSON array of messages. It closes rather than hold too much either way. */
export class SocketWire<Out> implements Wire<Out> {
  readonly #outbox: Outbox<Out>;
  #log: Log | undefined;

  constructor(
    private readonly socket: Socket,
    private readonly onClose?: () => void,
    private readonly maxHeld = MAX_HELD,
  ) {
    this.#outbox = new Outbox((batch) => this.#write(batch));
  }

  listen<In>(end: WireEnd<In>, log: Log): void {
    const socket = this.socket;
    const decoder = new StringDecoder();
    let unfinished = '';
    this.#log = log;
    socket.on('data', (bytes: Buffer) => {
      const lines = decoder.write(bytes).split('\n');
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop() ?? '';
      try {
        for (const line of lines) for (const message of JSON.parse(line)) end.receive(message);
        if (unfinished.length > this.maxHeld) throw new Error(`it is longer than ${this.maxHeld} bytes`);
      } catch (error) {
        this.#fail(`whose message cannot be used: ${messageOf(error)}`);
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
    this.socket.destroySoon();
    setTimeout(() => this.socket.destroy(), LAST_WORDS_MS).unref();
    this.onClose?.();
  }

  #write(batch: Out[]): void {
    const socket = this.socket;
    let line = '';
    for (const [index, message] of batch.entries()) {
      if (!socket.writable) return;
      line += `${line ? ',' : '['}${JSON.stringify(message)}`;
      if (line.length < LINE_LENGTH && index < batch.length - 1) continue;
      if (socket.writableLength > this.maxHeld) this.#fail(`which has left over ${this.maxHeld} bytes unread`);
      else socket.write(`${line}]\n`);
      line = '';
    }
  }

  #fail(why: string): void {
    this.#log?.error({}, `closing a link to another host, ${why}`);
    this.socket.destroy();
  }
}
