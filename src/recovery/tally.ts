import { type LossCause, REBUILD_FAILURES } from '../sessions/lifecycle.js';

type Failures = Record<(typeof REBUILD_FAILURES)[number], number>;

/** How rebuilds have gone since the gateway started. */
export class RebuildTally {
  recovered = 0;
  moved = 0;
  totalMs = 0;
  longestMs = 0;
  readonly failed = Object.fromEntries(REBUILD_FAILURES.map((cause) => [cause, 0])) as Failures;

  countSuccess(isMove: boolean, durationMs: number): void {
    this[isMove ? 'moved' : 'recovered']++;
    this.totalMs += durationMs;
    this.longestMs = Math.max(this.longestMs, durationMs);
  }

  countFailure(cause: LossCause): void {
    const failed: Partial<Record<LossCause, number>> = this.failed;
    failed[cause] = (failed[cause] ?? 0) + 1;
  }
}
