// What the primary and a front in another process say to each other.
import v8 from 'node:v8';
import type { Config } from '../config/config.js';
import type { FrontNews } from '../front/front.js';
import type { Counts } from '../front/tally.js';
import type { Unread } from '../front/unread.js';
import type { Admission, Ending, Intent, Outcome } from '../sessions/desk.js';
import type { Refusal } from '../sessions/refusals.js';
import type { Address } from '../sessions/worker.js';

/** The number after the name is the ticket's, or for an order the one that its `done` repeats. */
export type TicketMessage =
  | ['admit', number, Intent]
  | ['retry', number, string]
  | ['withdraw', number, Refusal | null]
  | ['settle', number, Outcome]
  | ['touch', number]
  | ['finish', number, Ending, boolean];

export type ToPrimary =
  | TicketMessage
  | ['hello']
  | ['cookie', string]
  | ['unread', Unread]
  | ['log', string]
  | ['counts', Counts]
  | ['done', number, string | null];

export type TicketAnswer =
  | ['admission', number, Admission]
  | ['settled', number, Refusal | null]
  | ['finished', number]
  | ['cut', number, Refusal];

export type Order =
  | { order: 'listen'; config: string; address: Address; news: FrontNews }
  | { order: 'configure'; config: string }
  | { order: 'report' | 'drain' | 'close' };

export type ToFront = TicketAnswer | ['news', FrontNews] | ['order', number, Order];

/** JSON would turn a limit of Infinity into null. */
export function packConfig(config: Config): string {
  return v8.serialize(config).toString('base64');
}

export function unpackConfig(text: string): Config {
  return v8.deserialize(Buffer.from(text, 'base64'));
}

/** Sends all the messages of one turn of the event loop in one write, which is what makes asking the primary cheap. */
export class Outbox<Message> {
  readonly #send: (batch: Message[]) => void;
  #batch: Message[] = [];

  constructor(send: (batch: Message[]) => void) {
    this.#send = send;
  }

  post(message: Message): void {
    if (this.#batch.push(message) === 1) setImmediate(this.flush);
  }

  readonly flush = (): void => {
    const batch = this.#batch;
    this.#batch = [];
    if (batch.length > 0) this.#send(batch);
  };
}
