// A host leaves its fleet: for `drain --host`, or on a signal.
import type { Progress } from '../admin/control.js';
import { isDrained } from '../sessions/placement.js';
import { nowMs } from '../system/clock.js';
import { plural } from '../system/text.js';
import { until } from '../system/wait.js';
import type { FleetHost } from './fleet-host.js';
import type { GatewayParts } from './parts.js';

/** A load balancer gets at least the first of these to notice that /readyz fails, and the second while it still sends requests. */
const LEAST_NOTICE_MS = 5000;
const MOST_NOTICE_MS = 15_000;
const QUIET_MS = 2000;
const PROGRESS_MS = 1000;
/** How long past the deadline the sessions that have been let go may take to be confirmed. */
const LAST_COMMITS_MS = 1000;

export interface Left {
  /** The open sessions that other hosts have taken, and those that are still here. */
  readonly moved: number;
  readonly lost: number;
}

/** Resolves just before the gateway begins to stop. With `moves`, the sessions go to other hosts where they can. */
export async function leave(
  gateway: GatewayParts,
  { fleet }: FleetHost,
  { deadlineAfterMs, moves }: { deadlineAfterMs: number; moves: boolean },
  progress: Progress,
): Promise<Left> {
  const { placer, giver, taker } = fleet;
  const startMs = nowMs();
  const leftMs = () => startMs + deadlineAfterMs - nowMs();
  const open = () => gateway.managed?.registry.totals().open ?? 0;
  const isNoticed = () =>
    nowMs() >= Math.min(startMs + MOST_NOTICE_MS, Math.max(startMs + LEAST_NOTICE_MS, fleet.acceptedAtMs + QUIET_MS));
  const isEmpty = () => {
    const { closeRetryWindowMs } = gateway.config.policy;
    const areDrained = gateway.workerRegistry.list().every(({ load }) => isDrained(load, nowMs(), closeRetryWindowMs));
    return areDrained && open() === 0 && giver.isIdle && taker.isIdle && !giver.hasMore;
  };
  const isOver = () => placer.isStopping || leftMs() <= 0 || (isNoticed() && isEmpty());
  placer.isDraining = true;
  if (moves) giver.start();
  else await gateway.operations.quiesce(deadlineAfterMs, progress);
  for (let last = ''; !(await until(isOver, PROGRESS_MS, 50)); ) {
    const outlook = giver.obstacle ? `Waiting, since ${giver.obstacle}` : 'If one cannot be moved, it stays';
    const message = isEmpty()
      ? 'forwarding requests until the load balancer has noticed'
      : `${plural(giver.given, 'session')} handed over, ${open()} still open here. ${outlook}`;
    if (message !== last) progress(message);
    last = message;
  }
  giver.stop();
  await until(() => placer.isStopping || (giver.isIdle && taker.isIdle), LAST_COMMITS_MS);
  if (placer.isStopping) throw new Error('the gateway is stopping');
  // A call that is being forwarded belongs to a session that goes on, so it may take until the deadline.
  const timeoutMs = Number.isFinite(deadlineAfterMs) ? Math.max(leftMs(), gateway.config.stopTimeoutMs) : undefined;
  setImmediate(() => void gateway.stop({ timeoutMs }));
  return { moved: giver.given, lost: open() };
}
