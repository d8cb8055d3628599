import { afterReplyPart, type CallEvent, type CallState, nextCallState } from '../sessions/call-states.js';
import type { Slots } from './slots.js';

/** One sending of a request to a worker: its state, and its mark in the file `in-flight`. */
export class Call {
  /** Its mark has been gathered, and nothing has had it written at once. */
  awaitsMark = false;
  #slot: number | undefined = undefined;

  constructor(
    private readonly slots: Slots,
    public state: CallState = 'admitted',
  ) {}

  step(event: CallEvent): void {
    this.state = nextCallState(this.state, event);
  }

  onReplyPart(isLast: boolean): void {
    this.state = afterReplyPart(this.state, isLast);
  }

  /** Tells the next gateway, should this one be killed, that the session had a call in doubt. Says whether the mark is on disk. */
  mark(sessionHash: string): boolean {
    try {
      if (this.#slot === undefined) this.#slot = this.slots.mark(sessionHash);
      else this.slots.write();
    } catch {
      return false;
    }
    this.awaitsMark = false;
    return true;
  }

  /** Like `mark`, but the call must then wait for the end of the turn, when all gathered marks are written. It throws if there is no slot. */
  gatherMark(sessionHash: string): void {
    this.#slot = this.slots.gather(sessionHash);
    this.awaitsMark = true;
  }

  /** Call it once the call is delivered, or once what its interruption means for the session is on disk. */
  clearMark(): void {
    if (this.#slot === undefined) return;
    this.slots.clear(this.#slot);
    this.#slot = undefined;
    // A mark that was written at once is cleared at once, since a kill in between can cost a session that could have gone on.
    if (!this.awaitsMark) this.slots.tryToWrite();
  }
}
