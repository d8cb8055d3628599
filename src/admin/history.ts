import type { Entry } from '../owners/entry.js';
import type { LossLog } from '../owners/loss-log.js';
import type { WorkerNames } from '../runtime/worker-names.js';
import { shortHash } from '../sessions/ids.js';
import { type Cause, EXPIRY_CAUSES, LOSS_CAUSES, type Session } from '../sessions/lifecycle.js';
import { nowMs } from '../system/clock.js';
import type { Log } from '../system/log.js';
import { RESTART_REASONS } from '../workers/context.js';
import type { PoolWorker } from '../workers/pool-worker.js';
import type { Exit, Loss } from './status.js';

const RECENT_LOSSES = 50;
/** Sessions that one worker loses to one cause within this time are shown as one loss. */
const SAME_LOSS_MS = 2000;
const RECENT_EXITS = 20;

function zeroes<Key extends string>(keys: readonly Key[]): Record<Key, number> {
  return Object.fromEntries(keys.map((key) => [key, 0])) as Record<Key, number>;
}

/** What has happened to sessions and workers since the gateway started. */
export class History {
  readonly lost = zeroes(LOSS_CAUSES);
  readonly expired = zeroes(EXPIRY_CAUSES);
  readonly restarts = zeroes(RESTART_REASONS);
  /** Newest first. */
  readonly losses: Loss[] = [];
  /** Newest first. A worker that failed to boot, or that the gateway stopped with no open session, is not among them. */
  readonly exits: Exit[] = [];
  /** How many workers have left each slot. */
  readonly #departures = new Map<number, number>();

  constructor(
    private readonly log: Log,
    private readonly names: WorkerNames,
    private readonly lossLog: LossLog,
  ) {}

  nameOf(workerId: string): string | undefined {
    return this.names.get(workerId);
  }

  workerLeft({ name, state, slot, launch, load, isForChecks }: PoolWorker): void {
    if (slot !== undefined && !isForChecks) this.#departures.set(slot, this.restartsOf(slot) + 1);
    const sessions = load.lostByExit(nowMs());
    if ((state === 'stopping' || state === 'starting') && sessions === 0) return;
    const how = state === 'stopping' ? 'was stopped' : (launch?.exit ?? 'is gone');
    this.exits.unshift({ at: new Date().toISOString(), worker: name, how, sessions });
    this.exits.length = Math.min(this.exits.length, RECENT_EXITS);
  }

  restartsOf(slot: number): number {
    return this.#departures.get(slot) ?? 0;
  }

  sessionChanged({ hash, aliases = [], session: after }: Entry, before: Session | undefined): void {
    if (!before || !after?.cause) return;
    for (const name of [{ hash }, ...aliases]) this.lossLog.add(name.hash, after, this.nameOf(after.owner) ?? null);
    if (after.cause === 'released') return;
    // A session that nobody seeded is no loss when its worker goes.
    if (after.cause === 'owner_exited' && before.state === 'unseeded') return;
    const counts: Partial<Record<Cause, number>> = after.state === 'lost' ? this.lost : this.expired;
    counts[after.cause] = (counts[after.cause] ?? 0) + 1;
    const worker = this.nameOf(after.owner) ?? after.owner.slice(0, 8);
    const session = shortHash(hash);
    const same = this.losses.find(
      ({ cause, at, worker: name }) =>
        cause === after.cause && name === worker && after.changedAtMs - Date.parse(at) < SAME_LOSS_MS,
    );
    const at = new Date(after.changedAtMs).toISOString();
    if (same) same.count++;
    else this.losses.unshift({ at, cause: after.cause, worker, count: 1, session });
    this.losses.length = Math.min(this.losses.length, RECENT_LOSSES);
    // A worker's exit is logged once, with the number of its sessions.
    const level = after.cause === 'owner_exited' || same ? 'debug' : after.state === 'lost' ? 'warn' : 'info';
    this.log[level]({ session, worker, cause: after.cause }, `session ${after.state}`);
  }
}
