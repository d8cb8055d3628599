import type { Gap } from '../sessions/gaps.js';
import type { BudgetShare } from './body-budget.js';

/** A copy of a request's body, made as the body streams to its worker. It is given up rather than hold the body back. */
export class BodyCopy {
  pieces: Buffer[] = [];
  /** Set once the copy has been given up. */
  gap: Gap | undefined = undefined;
  #bytes = 0;

  /** `length` is -1 if it is unknown. A known length is paid for at once, so that many copies do not all fail near their ends. */
  constructor(
    private readonly share: BudgetShare,
    private readonly length: number,
    private readonly maxBytes: number,
  ) {
    if (length > 0 && !share.keep(length)) this.gap = 'no_room';
  }

  /** Pays for the next piece, and says whether the copy goes on. */
  accept(bytes: number): boolean {
    this.#bytes += bytes;
    if (this.#bytes > this.maxBytes) this.gap ??= 'too_large';
    else if (!this.gap && this.length < 0 && !this.share.keep(bytes)) this.gap = 'no_room';
    if (!this.gap) return true;
    this.pieces = [];
    this.share.releaseKept();
    return false;
  }
}
