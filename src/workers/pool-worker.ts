import { type Address, Load, type Use, type Worker, type WorkerState } from '../sessions/worker.js';
import { nowMs } from '../system/clock.js';
import type { ProcessIdentity } from '../system/process-identity.js';
import type { Answerer, Change } from './answerer.js';
import { proportionalBytes, residentBytes } from './proc/memory.js';
import { withDescendants } from './proc/process-table.js';

/** Why a worker went. `crash` is any exit that the gateway did not bring about, and `deadline` is that of a drain. */
export type ExitReason = 'crash' | 'deadline' | 'drain' | 'stop' | 'unhealthy' | 'memory';

/** A worker of any kind. Each kind supplies those of the optional methods that mean something for it. */
export class PoolWorker implements Worker {
  readonly load = new Load();
  /** The run of `workers.command` that the worker belongs to, if a gateway started it. */
  readonly launch?: { readonly id: string; readonly process: ProcessIdentity | undefined; readonly exit?: string };
  /** Of a started worker: its place in the pool, from 0, which its replacement takes over. */
  readonly slot?: number;
  /** It was started to try replays on, and takes no other worker's place. */
  isForChecks = false;
  readonly probes = { isUnderWay: false, failuresInARow: 0, lastAtMs: undefined as number | undefined };
  /** When it started, or for a worker that someone else started, when this gateway first saw it. */
  startedAtMs = Date.now();
  stateSinceMs = nowMs();
  pid: number | undefined;
  /** When a draining worker is stopped, whatever sessions it still holds. */
  drainDeadlineMs = Infinity;
  /** Holds once the worker has left the registry. */
  exitReason: ExitReason = 'crash';
  /** What an operator should know about it, as a sentence. */
  notice: string | undefined;
  movesSessions = false;
  isLeaving = false;
  hashSeed: string | undefined;
  randomSeed: string | undefined;
  isSeeded: true | undefined;
  use: Use | undefined;
  /** The process that answers at the worker's address, where that is known. */
  answerer: Answerer | undefined;
  /** Whether another process could take the address unnoticed, so that each request has to check the answerer. */
  needsConfirming = false;
  isSuccessor = false;
  /** The worker that took this one's place within the same launch. */
  successor: PoolWorker | undefined;
  /** When the worker's legacy record was written (adoption.ts). Cleared once the worker has been checked. */
  legacyRecordAtMs: number | undefined;

  /** Its share of the memory in use, with its children, as last measured. */
  readonly pss = { bytes: undefined as number | undefined, atMs: 0 };

  #memory: { bytes: number | undefined; atMs: number } | undefined;

  constructor(
    readonly id: string,
    readonly name: string,
    readonly address: Address,
    public state: WorkerState = 'starting',
  ) {}

  get active(): boolean {
    return this.state !== 'draining' && this.state !== 'stopping';
  }

  get isExiting(): boolean {
    return this.state === 'stopping' || this.answerer?.change() === 'exited';
  }

  /** With its children. It is measured anew if the last measure is older than `maxAgeMs`. */
  rssBytes(maxAgeMs: number): number | undefined {
    const pid = this.pid ?? this.answerer?.record.process.pid;
    if (pid !== undefined && maxAgeMs !== Infinity && (!this.#memory || nowMs() - this.#memory.atMs >= maxAgeMs))
      this.#memory = { bytes: residentBytes(pid), atMs: nowMs() };
    return this.#memory?.bytes;
  }

  /** Brings `pss` up to date, unless it is younger than `maxAgeMs`. */
  async measurePss(maxAgeMs: number): Promise<void> {
    const pid = this.pid ?? this.answerer?.record.process.pid;
    if (pid === undefined || nowMs() - this.pss.atMs < maxAgeMs) return;
    this.pss.atMs = nowMs();
    this.pss.bytes = await proportionalBytes(() => withDescendants(pid));
  }

  /** This worker, or the last of its successors. */
  get latest(): PoolWorker {
    let worker: PoolWorker = this;
    while (worker.successor) worker = worker.successor;
    return worker;
  }

  /** A probe found nothing listening at the worker's address. */
  onRefused?(): void;
  /** A request could not connect. A worker that turns out to be gone must leave the registry before this resolves. */
  onConnectFailed?(): Promise<unknown> | undefined;
  /** The address no longer leads to the worker's process alone. The worker must leave the registry at once. */
  onAnswererChanged?(change: Change): void;
  /** A worker with a legacy record has proved to be the recorded one. `answerer` is undefined if the system hides it. */
  onLegacyConfirmed?(answerer: Answerer | undefined): Promise<void> | void;
  /** No session needs the draining worker any longer. Called at every tick until the worker stops draining. */
  onDrained?(): void;
  /** The gateway is stopping. With `keep`, a worker that it started goes on running. */
  onPoolStopped?(keep: boolean): Promise<void> | void;
  /** Drains the worker, and stops it once it is drained or the deadline has passed. */
  drainAndStop?(deadlineMs: number): void;
  /** Writes again whatever is missing of the worker's files. A failure is reported, and never thrown. */
  restoreFiles?(): void;
}
