// Whoever keeps the sessions: the session registry, or in attach mode the workers' own files.
import { join } from 'node:path';
import type { History } from '../admin/history.js';
import type { Config } from '../config/config.js';
import { HttpAppCloser } from '../front/app-closer.js';
import { AttachedRouter } from '../owners/attached-router.js';
import { sessionOf } from '../owners/entry.js';
import { FileCheck } from '../owners/file-check.js';
import { SessionRegistry } from '../owners/registry.js';
import { SavedBodies } from '../owners/saved-bodies.js';
import { SlotFile } from '../owners/slots.js';
import { DiskStore } from '../owners/store.js';
import type { Desk } from '../routing/tickets.js';
import { compileRules } from '../rules/rules.js';
import { hashId, isHashStart } from '../sessions/ids.js';
import { noSessions, type Session, type State } from '../sessions/lifecycle.js';
import type { Worker } from '../sessions/worker.js';
import { nowMs } from '../system/clock.js';
import { type Log, messageOf } from '../system/log.js';
import type { ReportTrouble } from '../system/troubles.js';
import { sleep } from '../system/wait.js';
import type { WorkerRegistry } from '../workers/worker-registry.js';

const TICK_MS = 100;
const FILE_CHECK_MS = 1000;
const LAST_WRITES_MS = 300;
const LAST_RESTORING_MS = 30_000;

export interface Keeper {
  readonly desk: Desk;
  /** The directory that holds `session-owners/`. */
  readonly directory: string;
  start(): void;
  configure(config: Config): void;
  totals(): Record<State, number>;
  queued(): number;
  failedCloses(): number;
  /** Brings the workers' counts up to date, where they can lag. */
  recount(): Promise<void>;
  /** Takes an ID, or the start of its hash. */
  find(idOrHash: string): { hash: string; session: Session } | undefined;
  release(hash: string, fence: boolean): Promise<void>;
  stop(): void;
}

export class LedgerKeeper implements Keeper {
  readonly desk: SessionRegistry;
  readonly directory: string;
  readonly #slots: SlotFile;
  readonly #closer: HttpAppCloser;
  readonly #fileCheck: FileCheck;
  #close;
  #checkedAtMs = 0;
  #timer: NodeJS.Timeout | undefined;
  #soon: NodeJS.Immediate | undefined;
  #stopped = false;

  constructor(config: Config, workerRegistry: WorkerRegistry, log: Log, onTrouble: ReportTrouble, history?: History) {
    this.directory = config.runtimeDir;
    const store = new DiskStore(config.runtimeDir);
    store.prepare();
    this.#slots = new SlotFile(join(config.runtimeDir, 'in-flight'));
    this.#close = compileRules(config.rules, config.ruleOptions).close;
    // Each record needs one close at most. Only closes of sessions that left no record can pass this number.
    const maxWaiting = () => this.desk.context.policy.sessionLimit + this.desk.context.policy.pastSessionLimit;
    this.#closer = new HttpAppCloser(() => this.#close, maxWaiting, workerRegistry, log);
    const { policy } = config;
    this.desk = new SessionRegistry({
      policy,
      store,
      savedBodies: new SavedBodies(config.runtimeDir),
      slots: this.#slots,
      workers: workerRegistry,
      nameOf: (id) => history?.nameOf(id),
      closer: this.#closer,
      log,
      now: nowMs,
    });
    this.#fileCheck = new FileCheck(this.desk.table, store, this.#slots, onTrouble);
    this.desk.table.onChange((entry, before) => history?.sessionChanged(entry.hash, before, entry.session));
    this.desk.table.onChange(({ group, session }) => {
      if (!group || session?.state !== 'lost') return;
      const retire = () => {
        const owner = workerRegistry.get(session.owner);
        if (!owner?.active) return;
        log.warn(
          { worker: owner.name },
          'holds requests of a lost group, which it would count into the next: draining it',
        );
        workerRegistry.retire(owner);
      };
      // A dropped call is most often the first sign of the worker's death.
      if (session.cause === 'worker_dropped_call') workerRegistry.verify(session.owner, retire);
      else retire();
    });
    workerRegistry.onChange((event) => {
      if (event === 'removed') this.desk.reaper.sweepAll();
      this.#tickSoon();
    });
    this.desk.adopt();
  }

  start(): void {
    this.#timer = setInterval(() => this.#tickSoon(), TICK_MS);
    this.#tickSoon();
  }

  configure(config: Config): void {
    this.desk.context.policy = config.policy;
    this.#close = compileRules(config.rules, config.ruleOptions).close;
    this.desk.reaper.sweepAll();
    this.#tickSoon();
  }

  totals(): Record<State, number> {
    return { ...this.desk.table.totals };
  }

  queued(): number {
    return this.desk.queue.size;
  }

  failedCloses(): number {
    return this.#closer.failures;
  }

  async recount(): Promise<void> {}

  find(idOrHash: string): { hash: string; session: Session } | undefined {
    const { table } = this.desk;
    const entry = table.find(hashId(idOrHash)) ?? (isHashStart(idOrHash) ? table.startingWith(idOrHash) : undefined);
    return entry?.session && { hash: entry.hash, session: entry.session };
  }

  release(hash: string, fence: boolean): Promise<void> {
    return new Promise((resolve, reject) => {
      const entry = this.desk.lookup(hash);
      if (!entry) throw new Error('there is no such session');
      this.desk.reaper.releaseByHand(entry, fence, (failure) =>
        failure === undefined ? resolve() : reject(new Error(`the session was not released: ${failure}`)),
      );
    });
  }

  /** What is not written in a moment is worked out by the next gateway, and by `owners`. */
  stop(): void {
    this.#stopped = true;
    clearInterval(this.#timer);
    clearImmediate(this.#soon);
    this.#closer.stop();
    const deadlineMs = nowMs() + LAST_WRITES_MS;
    while (this.#timer && this.desk.tick() && nowMs() < deadlineMs);
    // The next gateway would not know the sessions whose files are missing. One check misses them, and a second restores.
    for (let turn = 0; this.#timer && turn < 2; turn++) this.#fileCheck.check();
    while (this.#fileCheck.restoreSome() && nowMs() < deadlineMs + LAST_RESTORING_MS);
    this.#slots.close();
  }

  #tickSoon(): void {
    if (!this.#timer || this.#stopped) return;
    this.#soon ??= setImmediate(() => {
      this.#soon = undefined;
      if (nowMs() - this.#checkedAtMs >= FILE_CHECK_MS) {
        this.#checkedAtMs = nowMs();
        this.#fileCheck.check();
      }
      const isRestoring = this.#fileCheck.restoreSome();
      if (this.desk.tick() || isRestoring) this.#tickSoon();
    });
  }
}

export class AttachedKeeper implements Keeper {
  readonly desk: AttachedRouter;
  readonly directory: string;
  readonly #workerRegistry: WorkerRegistry;
  #stopped = false;

  constructor(
    config: Config,
    socketDir: string,
    workerRegistry: WorkerRegistry,
    log: Log,
    discover: (id: string) => Worker | undefined,
  ) {
    this.directory = socketDir;
    this.#workerRegistry = workerRegistry;
    this.desk = new AttachedRouter({
      policy: config.policy,
      store: new DiskStore(socketDir),
      workers: workerRegistry,
      log,
      discover,
    });
  }

  start(): void {
    void (async () => {
      while (!this.#stopped) {
        const startedAtMs = nowMs();
        await this.recount();
        // However many files there are, counting takes a twentieth of the time at most.
        await sleep(Math.max(1000, (nowMs() - startedAtMs) * 20), undefined, { ref: false });
      }
    })();
  }

  configure(config: Config): void {
    this.desk.context.policy = config.policy;
  }

  totals(): Record<State, number> {
    return {
      ...noSessions(),
      open: this.#workerRegistry.list().reduce((sum, { load }) => sum + load.sessions.open, 0),
    };
  }

  queued(): number {
    return 0;
  }

  failedCloses(): number {
    return 0;
  }

  recount(): Promise<void> {
    return this.desk
      .count()
      .catch((error) => this.desk.context.log.error({}, `cannot count sessions: ${messageOf(error)}`));
  }

  find(id: string): { hash: string; session: Session } | undefined {
    const hash = hashId(id);
    const file = this.desk.context.store.read(hash);
    return file && { hash, session: sessionOf(file) };
  }

  async release(): Promise<void> {
    throw new Error(RELEASE_WHILE_ATTACHED);
  }

  stop(): void {
    this.#stopped = true;
  }
}

export const RELEASE_WHILE_ATTACHED =
  'in attach mode the workers release sessions, and the gateway writes no owner file';
