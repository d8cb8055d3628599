import type { FailureKind } from '../sessions/refusals.js';

export const LATENCY_BOUNDS_MS = [1, 5, 10, 25, 50, 100, 250, 1000, 5000, 30_000, 300_000, 1_800_000];

export interface Counts {
  /** By the status's first digit. 0 is for a request that got no reply. */
  readonly statuses: number[];
  /** A count for each of `LATENCY_BOUNDS_MS`, and a last count for slower requests. */
  readonly latencies: number[];
  latencySumMs: number;
  /** Requests that named no session, apart from health checks. */
  withoutSession: number;
  /** Replies with a status of 5xx that are not the gateway's refusals. */
  appErrors: number;
  readonly refusals: Partial<Record<FailureKind, number>>;
}

function noCounts(): Counts {
  const latencies = Array(LATENCY_BOUNDS_MS.length + 1).fill(0);
  return { statuses: Array(10).fill(0), latencies, latencySumMs: 0, withoutSession: 0, appErrors: 0, refusals: {} };
}

function add(counts: number[], index: number, by: number): void {
  counts[index] = (counts[index] ?? 0) + by;
}

/** Counts of clients' requests, in plain numbers that are cheap to raise and to send to the primary. */
export class RequestMetrics {
  counts = noCounts();

  record(status: number, durationMs: number, refusal: FailureKind | undefined): void {
    const { counts } = this;
    add(counts.statuses, Math.floor(status / 100), 1);
    let bucket = 0;
    while (durationMs > (LATENCY_BOUNDS_MS[bucket] ?? Infinity)) bucket++;
    add(counts.latencies, bucket, 1);
    counts.latencySumMs += durationMs;
    if (refusal) counts.refusals[refusal] = (counts.refusals[refusal] ?? 0) + 1;
    else if (status >= 500) counts.appErrors++;
  }

  /** Hands over the counts, and starts again from nothing. */
  take(): Counts {
    const { counts } = this;
    this.counts = noCounts();
    return counts;
  }

  merge(other: Counts): void {
    const { counts } = this;
    for (const [index, count] of other.statuses.entries()) add(counts.statuses, index, count);
    for (const [index, count] of other.latencies.entries()) add(counts.latencies, index, count);
    counts.latencySumMs += other.latencySumMs;
    counts.withoutSession += other.withoutSession;
    counts.appErrors += other.appErrors;
    for (const [kind, count] of Object.entries(other.refusals) as [FailureKind, number][]) {
      counts.refusals[kind] = (counts.refusals[kind] ?? 0) + count;
    }
  }
}
