// Under `starts_anew: next`, a lost or expired session is forgotten once its client has been refused.
//
// A client may send several such requests side by side. If the first were refused at once, the others would start anew
// before the client knew of the loss. So that refusal is held back for a moment, and all that arrive meanwhile get it too.
import { type Context, diskRefusal } from './context.js';
import type { Reaper } from './reaper.js';

const HOLD_MS = 500;

export interface LossNotice {
  /** False once the request's client has left. */
  isAwaited(): boolean;
  /** `isLast` says that the session has been forgotten, so that its ID is free. */
  tell(isLast: boolean): void;
}

export class LossNotices {
  /** By the session's hash, oldest first. */
  readonly #held = new Map<string, { sinceMs: number; notices: LossNotice[] }>();

  constructor(
    private readonly context: Context,
    private readonly reaper: Reaper,
  ) {}

  hold(hash: string, notice: LossNotice): void {
    const held = this.#held.get(hash) ?? { sinceMs: this.context.now(), notices: [] };
    this.#held.set(hash, held);
    held.notices.push(notice);
  }

  tick(): void {
    for (const [hash, { sinceMs, notices }] of this.#held) {
      if (this.context.now() - sinceMs < HOLD_MS) return;
      this.#held.delete(hash);
      const awaited = notices.filter((notice) => notice.isAwaited());
      const isLast = awaited.length > 0 && this.#forget(hash);
      for (const notice of awaited) notice.tell(isLast);
    }
  }

  #forget(hash: string): boolean {
    try {
      const entry = this.reaper.lookup(hash);
      return !entry || this.reaper.forget(entry);
    } catch (error) {
      diskRefusal(this.context, hash, error);
      return false;
    }
  }
}
