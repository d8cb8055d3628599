import { join } from 'node:path';
import type { Entry } from '../owners/entry.js';
import { LossLog } from '../owners/loss-log.js';
import { recordOf } from '../owners/table-listing.js';
import { WorkerNames } from '../runtime/worker-names.js';
import { shortHash } from '../sessions/ids.js';
import { type Cause, EXPIRY_CAUSES, LOSS_CAUSES, type Session } from '../sessions/lifecycle.js';
import { nowMs } from '../system/clock.js';
import { KeptFile } from '../system/kept-file.js';
import type { Log } from '../system/log.js';
import { RESTART_REASONS } from '../workers/context.js';
import type { PoolWorker } from '../workers/pool-worker.js';
import { type Exit, type Loss, RECENT_EXITS, RECENT_LOSSES } from './status.js';

/** Sessions that one worker loses to one cause within this time are shown as one loss. */
const SAME_LOSS_MS = 2000;
/** A crash loop is an exit after exits in this many different seconds of the last minute. */
const CRASH_LOOP_WAVES = 3;
const CRASH_LOOP_MS = 60_000;

function zeroes<Key extends string>(keys: readonly Key[]): Record<Key, number> {
  return Object.fromEntries(keys.map((key) => [key, 0])) as Record<Key, number>;
}

/**
 * What has happened to sessions and workers. The counts begin with this gateway. The latest losses and exits are kept in
 * `recent-losses.json`, since an operator most often looks for them after a restart.
 */
export class History {
  readonly lost = zeroes(LOSS_CAUSES);
  readonly expired = zeroes(EXPIRY_CAUSES);
  readonly restarts = zeroes(RESTART_REASONS);
  readonly names: WorkerNames;
  /** Newest first. A worker that failed to boot, or that the gateway stopped with no open session, is not among them. */
  exits: Exit[] = [];
  /** Newest first. Each list has its own bound, so that expiries cannot push a loss out. */
  readonly #recent: Record<'lost' | 'expired', Loss[]> = { lost: [], expired: [] };
  readonly #lossLog: LossLog;
  readonly #file: KeptFile;
  readonly #booted = new WeakSet<PoolWorker>();
  /** How many workers have served in each slot, and left it. */
  readonly #departures = new Map<number, number>();
  #isSaveDue = false;

  constructor(
    private readonly log: Log,
    runtimeDir: string,
  ) {
    this.names = new WorkerNames(runtimeDir);
    this.#lossLog = new LossLog(runtimeDir);
    this.#file = new KeptFile(join(runtimeDir, 'recent-losses.json'));
  }

  /** The caller must hold the directory's lock. */
  load(): void {
    this.names.load();
    try {
      const { losses, exits } = JSON.parse(this.#file.read() ?? '{}');
      this.#recent.lost = losses.filter(({ at }: Loss) => Date.parse(at));
      this.exits = exits.filter(({ at }: Exit) => Date.parse(at));
    } catch {
      // The file is missing or broken, and the lists start empty.
    }
  }

  restore(): void {
    this.names.restore();
    this.#file.restore();
  }

  /** Losses and expiries, newest first. */
  get losses(): Loss[] {
    return [...this.#recent.lost, ...this.#recent.expired].sort((a, b) => Date.parse(b.at) - Date.parse(a.at));
  }

  /** Set while workers crash again and again, though some worker may be ready at any one moment. */
  get crashLoop(): string | null {
    const lately = ({ at, exit_reason }: Exit) =>
      exit_reason === 'crash' && Date.now() - Date.parse(at) < CRASH_LOOP_MS;
    const [latest, ...others] = this.exits.filter(lately);
    const waves = new Set(others.map(({ at }) => at.slice(0, 19))).size;
    if (!latest || waves < CRASH_LOOP_WAVES) return null;
    return `workers keep crashing: at least ${others.length + 1} in the last minute. The latest, ${latest.worker}, ${latest.how}`;
  }

  workerChanged(worker: PoolWorker): void {
    this.names.add(worker.id, worker.name);
    if (worker.state !== 'starting' && worker.state !== 'stopping') this.#booted.add(worker);
  }

  workerLeft(worker: PoolWorker): void {
    const { id, name, state, slot, launch, load, isForChecks, exitReason } = worker;
    if (slot !== undefined && !worker.use && !isForChecks && this.#booted.has(worker))
      this.#departures.set(slot, this.restartsOf(slot) + 1);
    const sessions = load.lostByExit(nowMs());
    if (sessions + load.reserved + load.sessions.unseeded > 0) this.names.addExit(id, exitReason);
    if ((state === 'stopping' || state === 'starting') && sessions === 0) return;
    const how = state === 'stopping' ? 'was stopped' : (launch?.exit ?? 'is gone');
    const at = new Date().toISOString();
    this.exits.unshift({ at, worker: name, worker_id: id, how, exit_reason: exitReason, sessions });
    this.exits.length = Math.min(this.exits.length, RECENT_EXITS);
    this.#saveSoon();
  }

  restartsOf(slot: number): number {
    return this.#departures.get(slot) ?? 0;
  }

  /** `owner` is the session's worker, unless that has left the pool. */
  sessionChanged(entry: Entry, before: Session | undefined, owner: PoolWorker | undefined): void {
    const record = before && entry.session?.cause && recordOf(entry);
    if (!record?.cause) return;
    const { state, cause, owner: worker_id, changed_at: at } = record;
    const name = this.names.get(worker_id);
    const reason = cause === 'owner_exited' ? (owner?.exitReason ?? this.names.exitReasonOf(worker_id)) : undefined;
    for (const { hash } of [entry, ...(entry.aliases ?? [])])
      this.#lossLog.add({ ...record, hash }, name ?? null, reason);
    if (state !== 'lost' && state !== 'expired') return;
    // A session that nobody seeded is no loss when its worker goes.
    if (cause === 'owner_exited' && before?.state === 'unseeded') return;
    const counts: Partial<Record<Cause, number>> = this[state];
    counts[cause] = (counts[cause] ?? 0) + 1;
    const worker = name ?? worker_id.slice(0, 8);
    const session = shortHash(entry.hash);
    const recent = this.#recent[state];
    const same = recent.find(
      (loss) =>
        loss.cause === cause && loss.worker_id === worker_id && Date.parse(at) - Date.parse(loss.at) < SAME_LOSS_MS,
    );
    if (same) same.count++;
    else recent.unshift({ at, cause, exit_reason: reason ?? null, worker, worker_id, count: 1, session });
    recent.length = Math.min(recent.length, RECENT_LOSSES);
    if (state === 'lost') this.#saveSoon();
    // A worker's exit is logged once, with the number of its sessions.
    const level = cause === 'owner_exited' || same ? 'debug' : state === 'lost' ? 'warn' : 'info';
    this.log[level]({ session, worker, cause }, `session ${state}`);
  }

  /** A worker's sessions are lost together, and so are saved together. */
  #saveSoon(): void {
    if (this.#isSaveDue) return;
    this.#isSaveDue = true;
    queueMicrotask(() => {
      this.#isSaveDue = false;
      this.#file.set(JSON.stringify({ version: 1, losses: this.#recent.lost, exits: this.exits }));
    });
  }
}
