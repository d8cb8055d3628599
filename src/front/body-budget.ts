/** The memory that held bodies may take together, in one front. */
export class BodyBudget {
  /** Held by seeds that have not been admitted yet. */
  waitingBytes = 0;
  #heldBytes = 0;
  readonly #front: { readonly settings: { readonly bodyBudgetBytes: number } };

  constructor(front: { readonly settings: { readonly bodyBudgetBytes: number } }) {
    this.#front = front;
  }

  /** The other half is kept for the requests of open sessions, which are what makes room for waiters. */
  get waitersOverdrawn(): boolean {
    return this.waitingBytes * 2 > this.#front.settings.bodyBudgetBytes;
  }

  take(bytes: number): boolean {
    if (this.#heldBytes + bytes > this.#front.settings.bodyBudgetBytes) return false;
    this.#heldBytes += bytes;
    return true;
  }

  give(bytes: number): void {
    this.#heldBytes -= bytes;
  }
}
