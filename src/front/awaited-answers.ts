// Follows a WebSocket whose route says `answered`, and tells the router what the worker's own count of seats must be.
import type { AnswerWatch } from '../proxy/exchange.js';
import type { RouterChannel } from './router-channel.js';

/** How long a worker may go on with a call whose client has left, before the call counts as hung. */
const ABANDONED_MS = 5000;

export class AwaitedAnswers implements AnswerWatch {
  isWaiting = false;
  #calls = 0;
  #answers = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(private readonly router: RouterChannel) {}

  onCall(): void {
    this.#calls++;
    this.isWaiting = true;
  }

  onAnswer(): void {
    this.#answers++;
    this.isWaiting = false;
  }

  /** A server that is full accepts the handshake, perhaps says so in one message, and closes. */
  onWorkerLeft(): void {
    if (this.#answers <= 1 && this.#calls <= this.#answers) this.router.send(['turned away', 'full']);
  }

  onAbandoned(): void {
    this.#timer = setTimeout(() => this.router.send(['hung']), ABANDONED_MS);
  }

  stop(): void {
    clearTimeout(this.#timer);
  }
}
