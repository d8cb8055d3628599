import { type Refusal, refusal } from '../sessions/refusals.js';

export const TOO_LARGE = refusal('too_large', "The body is larger than limits.body, and this route's rules read it.");
const NO_BUDGET = refusal('unavailable', 'Held bodies fill limits.body_budget. Nothing was sent; try again.');

/** The memory that held bodies may take together, in one front. */
export class BodyBudget {
  heldBytes = 0;
  /** The part of `heldBytes` that belongs to seeds which have not been admitted yet. */
  waitingBytes = 0;

  constructor(private readonly front: { readonly settings: { readonly bodyBudgetBytes: number } }) {}

  get limitBytes(): number {
    return this.front.settings.bodyBudgetBytes;
  }
}

/** What one request has taken from the budget. */
export class BudgetShare {
  /** For a body that must be held: first the request's, and later the reply's. */
  heldBytes = 0;
  /** For a request's body that is kept only in case a refusal or a rerun has to repeat it. */
  keptBytes = 0;
  #waitingBytes = 0;

  constructor(private readonly budget: BodyBudget) {}

  hold(bytes: number, bodyLimitBytes: number): Refusal | undefined {
    if (this.heldBytes + bytes > bodyLimitBytes) return TOO_LARGE;
    if (this.budget.heldBytes + bytes > this.budget.limitBytes) return NO_BUDGET;
    this.budget.heldBytes += bytes;
    this.heldBytes += bytes;
    return undefined;
  }

  /** Like `hold`, for a body that need not be held, and so leaves half of the budget to those that must. */
  holdIfEasy(bytes: number, bodyLimitBytes: number): boolean {
    return (this.budget.heldBytes + bytes) * 2 <= this.budget.limitBytes && !this.hold(bytes, bodyLimitBytes);
  }

  /** Succeeds only while half of the budget stays free for bodies that must be held. */
  keep(bytes: number): boolean {
    if ((this.budget.heldBytes + bytes) * 2 > this.budget.limitBytes) return false;
    this.budget.heldBytes += bytes;
    this.keptBytes += bytes;
    return true;
  }

  /**
   * Says whether a seed may queue for room on a worker. Queued seeds get only half of the budget, because room appears
   * only if the requests of open sessions can go on.
   */
  startWaiting(): boolean {
    this.#waitingBytes = this.heldBytes;
    this.budget.waitingBytes += this.heldBytes;
    return this.heldBytes === 0 || this.budget.waitingBytes * 2 <= this.budget.limitBytes;
  }

  stopWaiting(): void {
    this.budget.waitingBytes -= this.#waitingBytes;
    this.#waitingBytes = 0;
  }

  releaseAll(): void {
    this.stopWaiting();
    this.releaseHeld();
    this.releaseKept();
  }

  releaseHeld(): void {
    this.budget.heldBytes -= this.heldBytes;
    this.heldBytes = 0;
  }

  releaseKept(): void {
    this.budget.heldBytes -= this.keptBytes;
    this.keptBytes = 0;
  }
}
