const GROW_ABOVE = 0.8;
const SHRINK_BELOW = 0.6;

export interface Demand {
  readonly size: number;
  /** Open sessions, seeds under way and seeds that wait. */
  readonly sessions: number;
  readonly maxSessions: number;
  readonly nowMs: number;
}

/**
 * The size that an elastic pool should have. It grows at once, and shrinks by one worker at a time, only after the
 * smaller pool would have been comfortable for a whole `shrinkAfterMs`: the gap and the wait keep it from flapping.
 */
export class Elastic {
  #roomySinceMs: number | undefined;

  wanted(
    range: { min: number; max: number; shrinkAfterMs: number },
    { size, sessions, maxSessions, nowMs }: Demand,
  ): number {
    const needed = Math.ceil(sessions / (maxSessions * GROW_ABOVE));
    let wanted = Math.max(size, needed);
    if (sessions > (size - 1) * maxSessions * SHRINK_BELOW) this.#roomySinceMs = undefined;
    else {
      this.#roomySinceMs ??= nowMs;
      if (nowMs - this.#roomySinceMs >= range.shrinkAfterMs) {
        wanted = size - 1;
        this.#roomySinceMs = undefined;
      }
    }
    return Math.min(range.max, Math.max(range.min, wanted));
  }
}
