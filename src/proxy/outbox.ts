import { atTurnEnd } from './turn-end.js';

/**
 * Sends all the messages of one turn of the event loop in one write, which makes a message to another process cheap.
 */
export class Outbox<Message> {
  #batch: Message[] = [];

  constructor(private readonly send: (batch: Message[]) => void) {}

  post(message: Message): void {
    if (this.#batch.push(message) === 1) atTurnEnd(this.flush);
  }

  readonly flush = (): void => {
    const batch = this.#batch;
    this.#batch = [];
    if (batch.length > 0) this.send(batch);
  };
}
