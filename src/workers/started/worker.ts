// A worker that this gateway or an earlier one started, and what each event means for it.
import type { StartedSettings } from '../../config/pool-settings.js';
import { randomId } from '../../sessions/ids.js';
import { nowMs } from '../../system/clock.js';
import { ensureSubdirectory } from '../../system/files.js';
import { workersDir } from '../../system/paths.js';
import { until } from '../../system/wait.js';
import { type Answerer, CHANGE_MESSAGES, type Change } from '../answerer.js';
import { type DriverContext, fateOfSessions } from '../context.js';
import { type ExitReason, PoolWorker } from '../pool-worker.js';
import type { WorkerRecord } from '../records.js';
import { reportFailure } from '../shortage.js';
import type { Launch } from './launch.js';
import { afterLeftoversKilled, isEnding } from './processes.js';
import { SocketPin } from './socket-pin.js';

/** What a worker needs from its supervisor (supervisor.ts). */
export interface WorkerOwner {
  boot(successor: StartedWorker): Promise<void>;
  /** A launch that had served is over. `crashedAfterMs` is undefined if it was told to stop. */
  onExit(worker: StartedWorker, crashedAfterMs: number | undefined): void;
}

export class StartedWorker extends PoolWorker {
  override readonly launch: Launch;
  override readonly slot: number;
  /** It was past `workers.max_memory` as soon as it was ready, so a replacement would be too. */
  isTooLargeAtStart = false;
  readonly #pin: SocketPin | undefined;
  /** Whether the system does not show which process answers. */
  #isAnswererHidden: boolean;

  /** The new worker takes over the launch from its predecessor, if it has one. */
  constructor(
    record: WorkerRecord,
    launch: Launch,
    private readonly context: DriverContext<StartedSettings>,
    private readonly supervisor: WorkerOwner,
  ) {
    super(record.id, record.name, record.address, record.state === 'unhealthy' ? 'ready' : record.state);
    this.launch = launch;
    this.slot = record.slot ?? (Number(/\d+$/.exec(record.name)) || 1) - 1;
    this.startedAtMs = record.startedAtMs ?? this.startedAtMs;
    this.pid = launch.pid;
    this.hashSeed = record.hashSeed;
    this.use = record.use;
    this.isSeeded = record.isSeeded;
    this.isSuccessor = record.id !== launch.id;
    this.#pin = 'path' in record.address ? new SocketPin(record.address.path) : undefined;
    this.#isAnswererHidden = record.answerer === null;
    launch.onExit = () => this.#onExit();
  }

  /** The level at which its start and its stop are logged. One session's worker is no more news than that session. */
  get routineLevel(): 'debug' | 'info' {
    return (this.use ?? 'shared') === 'shared' ? 'info' : 'debug';
  }

  /** Requests need not check the process that the gateway started, since nothing can replace it unnoticed. */
  setAnswerer(answerer: Answerer | undefined): void {
    this.answerer = answerer;
    this.#isAnswererHidden = answerer === undefined;
    this.needsConfirming = answerer !== undefined && answerer.record.process.pid !== this.launch.pid;
  }

  record(): WorkerRecord {
    const { id, name, address, state, launch, slot, startedAtMs, hashSeed } = this;
    const answerer = this.#isAnswererHidden ? null : this.answerer?.record;
    return {
      version: 1,
      id,
      name,
      address,
      state,
      process: launch.process,
      launch: launch.id,
      slot,
      startedAtMs,
      hashSeed,
      // Nothing on disk says whether it has had a request, so the next gateway must take it that it has.
      use: this.use && (this.use === 'shared' ? 'shared' : 'taken'),
      isSeeded: this.isSeeded,
      answerer,
    };
  }

  saveRecord(): void {
    // The next gateway stops a per-session worker without a session whatever its record says, and each write waits for the disk.
    const isSpent = (this.use ?? 'shared') !== 'shared' && !this.active && !this.load.holdsSession && !this.isSuccessor;
    if (!isSpent && this.launch.exit === undefined && this.legacyRecordAtMs === undefined)
      this.context.records.save(this.record());
  }

  override restoreFiles(): void {
    const { runtimeDir, registry, log, onRestart, onTrouble } = this.context;
    if (!registry.has(this)) return;
    this.saveRecord();
    try {
      ensureSubdirectory(workersDir(runtimeDir));
      const isServing = this.state !== 'starting' && this.state !== 'stopping';
      if (isServing && this.#pin?.keep() === false) {
        log.error({ worker: this.name }, 'the file of its socket is gone, so it cannot be reached: replacing it');
        onRestart('unhealthy');
        void this.stop('unhealthy');
      } else this.launch.openOutput();
    } catch (error) {
      reportFailure(onTrouble, `keep the files of ${this.name}`, error);
    }
  }

  override drainAndStop(deadlineMs: number): void {
    const worker = this.latest as StartedWorker;
    worker.drainDeadlineMs = Math.min(worker.drainDeadlineMs, deadlineMs);
    if (worker.state === 'starting') void worker.stop('drain');
    else if (worker.active) {
      this.context.log[worker.routineLevel]({ worker: worker.name, sessions: worker.load.sessions.open }, 'draining');
      this.context.registry.setState(worker, 'draining');
    }
  }

  async stop(reason: ExitReason, timeoutMs = this.context.settings().stopTimeoutMs): Promise<void> {
    if (this.launch.exit !== undefined) return;
    if (this.state !== 'stopping') this.exitReason = reason;
    this.context.registry.setState(this, 'stopping');
    await this.launch.terminate(timeoutMs);
  }

  override onDrained(): void {
    void this.stop(nowMs() >= this.drainDeadlineMs ? 'deadline' : 'drain');
  }

  override async onPoolStopped(keep: boolean): Promise<void> {
    if (!keep) return this.stop('stop');
    this.saveRecord();
    this.launch.abandon();
    this.answerer?.close();
    this.#pin?.release();
  }

  /** A killed process closes its sockets a moment before its exit can be seen, so this waits for that moment. */
  override onConnectFailed(): Promise<boolean> {
    const hasExited = () => {
      this.launch.poll();
      return !this.context.registry.confirm(this.id);
    };
    return until(hasExited, 500, 10);
  }

  override onLegacyConfirmed(answerer: Answerer | undefined): void {
    this.legacyRecordAtMs = undefined;
    this.setAnswerer(answerer);
    this.saveRecord();
  }

  /** The launch goes on, and whatever answers next at its address is a new worker: this one's successor. */
  override onAnswererChanged(change: Change): void {
    const { registry, log, onRestart } = this.context;
    const { launch } = this;
    // What follows one session's process under a master is no unused worker, since it has the same directory.
    const active = this.active && this.use === undefined;
    // If the launched process itself is exiting, `#onExit` follows in a moment, and can name the cause.
    if (change === 'exited' && !this.needsConfirming && launch.process && isEnding(launch.process)) return;
    if (this.state !== 'stopping') {
      log.warn({ worker: this.name, worker_id: this.id }, `${CHANGE_MESSAGES[change]}${this.#lostSessions()}`);
      onRestart('exited');
    }
    const state = active ? 'starting' : 'stopping';
    const record: WorkerRecord = {
      ...this.record(),
      id: randomId(),
      answerer: undefined,
      startedAtMs: undefined,
      state,
    };
    const successor = new StartedWorker(record, launch, this.context, this.supervisor);
    this.successor = successor;
    successor.isLeaving = this.isLeaving;
    successor.saveRecord();
    // The successor is added first, so that requests wait for it instead of finding no worker at all.
    registry.add(successor);
    this.#pin?.release();
    if (active) void this.supervisor.boot(successor);
    else if (this.state !== 'stopping') void successor.stop('drain');
    registry.remove(this);
  }

  #onExit(): void {
    const { registry, log, records, onRestart } = this.context;
    const { state, launch, isSuccessor } = this;
    const fields = { worker: this.name, worker_id: this.id };
    // A launch that ends before it has served is a failed boot, which the scaler reports.
    const hasServed = state !== 'starting' || isSuccessor;
    if (state === 'stopping')
      log[this.load.sessions.open > 0 ? 'info' : this.routineLevel](fields, `stopped${this.#lostSessions()}`);
    else if (hasServed) {
      log.error(fields, `${launch.exit}${this.#lostSessions()}`);
      // For a successor that still starts, the restart was counted when its predecessor exited.
      if (state !== 'starting') onRestart('exited');
    }
    this.#pin?.release();
    if (this.use !== undefined || launch.isForked) afterLeftoversKilled(() => records.remove(this.record()));
    else records.remove(this.record());
    registry.remove(this);
    const ranForMs = nowMs() - (isSuccessor ? launch.sinceMs : this.stateSinceMs);
    if (hasServed) this.supervisor.onExit(this, state === 'stopping' ? undefined : ranForMs);
  }

  #lostSessions(): string {
    const open = this.load.lostByExit(nowMs());
    return open > 0 ? `; its ${open} open session${open > 1 ? 's are' : ' is'} ${fateOfSessions(this.context)}` : '';
  }
}
