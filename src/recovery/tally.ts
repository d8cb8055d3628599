import { GAPS, type Gap } from '../sessions/gaps.js';
import { type LossCause, REBUILD_FAILURES } from '../sessions/lifecycle.js';

const MAX_DIVERGENCES = 8;

type Failures = Record<(typeof REBUILD_FAILURES)[number], number>;

/** How rebuilds have gone since the gateway started. */
export class RebuildTally {
  recovered = 0;
  moved = 0;
  totalMs = 0;
  longestMs = 0;
  readonly failed = Object.fromEntries(REBUILD_FAILURES.map((cause) => [cause, 0])) as Failures;

  /** How many sessions have gone on without a journal, by why. */
  readonly gaps = Object.fromEntries(Object.keys(GAPS).map((gap) => [gap, 0])) as Record<Gap, number>;
  /** One for each route and field in which a replay has differed. */
  readonly warnings = new Set<string>();

  noteDivergence({ route, field }: { route: string; field: string }): void {
    if (this.warnings.size >= MAX_DIVERGENCES) return;
    this.warnings.add(
      `this app may not be safe to recover: a replay of ${route} differed in ${field}. ` +
        'Its state may then differ even where its replies agree. See "session-gateway replay --check"',
    );
  }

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
