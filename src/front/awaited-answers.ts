// Follows a WebSocket whose messages are calls, and tells the router of a worker that does not answer or has no room.
import type { AnswerWatch } from '../proxy/exchange.js';
import type { RouterChannel } from './router-channel.js';

/** How long a worker may go on with a call whose client has left, before the call counts as hung. */
const ABANDONED_MS = 5000;

export class AwaitedAnswers implements AnswerWatch {
  #isLastACall = false;
  #calls = 0;
  #answers = 0;
  #timer: NodeJS.Timeout | undefined;

  /** `isAnswered` is the route's `answered`. `timeoutMs` bounds the wait for each answer. */
  constructor(
    private readonly router: RouterChannel,
    private readonly isAnswered: boolean,
    private readonly timeoutMs: number,
  ) {}

  get isWaiting(): boolean {
    return this.isAnswered && this.#isLastACall;
  }

  onCall(): void {
    this.#calls++;
    this.#isLastACall = true;
    if (this.timeoutMs !== Infinity) this.#timer ??= setTimeout(() => this.router.send(['overdue']), this.timeoutMs);
  }

  onAnswer(): void {
    this.#answers++;
    this.#isLastACall = false;
    this.stop();
  }

  /** A server that is full accepts the handshake, perhaps says so in one message, and closes. */
  onWorkerLeft(): void {
    if (this.isAnswered && this.#answers <= 1 && this.#calls <= this.#answers)
      this.router.send(['turned away', 'full']);
  }

  onAbandoned(): void {
    this.stop();
    this.#timer = setTimeout(() => this.router.send(['hung']), ABANDONED_MS);
  }

  stop(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }
}
