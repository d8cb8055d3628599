const QUICK_EXIT_MS = 5000;
const SHORTAGE_RETRY_MS = 500;

/** When the next worker may start. A failed boot is likely to fail again, so it is followed by a longer pause than a crash. */
export class Backoff {
  /** Rounds of failed boots since a worker last came up. Workers that started together fail as one round. */
  bootFailures = 0;
  /** Rounds in which the gateway itself lacked a descriptor or the disk space to start a worker. */
  shortages = 0;
  notBeforeMs = 0;
  #quickExits = 0;
  #failedAtMs = 0;

  reset(): void {
    if (this.bootFailures > 0) this.notBeforeMs = 0;
    this.bootFailures = 0;
    this.shortages = 0;
  }

  ranShort(nowMs: number): void {
    if (nowMs >= this.notBeforeMs) this.shortages++;
    this.notBeforeMs = Math.max(this.notBeforeMs, nowMs + SHORTAGE_RETRY_MS);
  }

  failedToBoot(launchedAtMs: number, nowMs: number): void {
    if (launchedAtMs <= this.#failedAtMs && this.bootFailures > 0) return;
    this.#failedAtMs = nowMs;
    this.notBeforeMs = nowMs + Math.min(30_000, 500 * 2 ** this.bootFailures++);
  }

  crashed(readyForMs: number, nowMs: number): void {
    this.#quickExits = readyForMs < QUICK_EXIT_MS ? this.#quickExits + 1 : 0;
    if (this.#quickExits > 1)
      this.notBeforeMs = Math.max(this.notBeforeMs, nowMs + Math.min(1000, 25 * 2 ** this.#quickExits));
  }
}
