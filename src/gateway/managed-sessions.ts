// Puts the real disk, clock and workers behind the session registry, and gives it its ticks.
import { join } from 'node:path';
import type { History } from '../admin/history.js';
import type { Config } from '../config/config.js';
import { HttpAppCloser } from '../front/app-closer.js';
import type { Context } from '../owners/context.js';
import { FileCheck } from '../owners/file-check.js';
import type { OwnerRecord } from '../owners/listing.js';
import { type CreateRecovery, SessionRegistry } from '../owners/registry.js';
import { SavedBodies } from '../owners/saved-bodies.js';
import { SlotFile } from '../owners/slot-file.js';
import { Slots } from '../owners/slots.js';
import { SpareFiles } from '../owners/spare-files.js';
import { DiskStore } from '../owners/store.js';
import { Table } from '../owners/table.js';
import { listTable, recordOf } from '../owners/table-listing.js';
import { descriptorLimit, journalsThatFit } from '../proxy/client-cap.js';
import { atTurnEnd } from '../proxy/turn-end.js';
import { JournalFiles } from '../recovery/journal/files.js';
import { JournalRecovery } from '../recovery/recovery.js';
import { type CheckReport, type CheckWorkers, checkReplay } from '../recovery/replay/check.js';
import { JournalReplayer } from '../recovery/replay/replayer.js';
import { RiskyTools } from '../recovery/risky-tools.js';
import { RebuildTally } from '../recovery/tally.js';
import { compileRules, type Rules } from '../rules/rules.js';
import type { Session } from '../sessions/lifecycle.js';
import { nowMs } from '../system/clock.js';
import { LineFile } from '../system/line-file.js';
import type { Log } from '../system/log.js';
import type { ReportTrouble } from '../system/troubles.js';
import type { WorkerRegistry } from '../workers/worker-registry.js';

const TICK_MS = 100;
const FILE_CHECK_MS = 1000;
const LAST_WRITES_MS = 300;
const LAST_RESTORING_MS = 30_000;

export const RELEASE_WHILE_ATTACHED =
  'in attach mode the workers release sessions, and the gateway writes no owner file';

/** The worker still counts the requests of a lost group, and would count them into the next group. */
function retireOwner(session: Session, workers: WorkerRegistry, log: Log): void {
  const retire = () => {
    const owner = workers.get(session.owner);
    if (!owner?.active) return;
    log.warn({ worker: owner.name }, 'holds requests of a lost group, which it would count into the next: draining it');
    workers.retire(owner);
  };
  // A dropped call is most often the first sign of the worker's death.
  if (session.cause === 'worker_dropped_call') workers.verify(session.owner, retire);
  else retire();
}

export class ManagedSessions {
  readonly registry: SessionRegistry;
  readonly closer: HttpAppCloser;
  readonly riskyTools: RiskyTools;
  /** Undefined while recovery is off. */
  recovery: JournalRecovery | undefined;
  /** Lists sessions for an operator on another host. */
  readonly list: (kind: string, digits: string) => Promise<OwnerRecord[]>;
  /** Takes an ID, or the start of its hash. */
  readonly find: (idOrHash: string) => OwnerRecord | undefined;
  readonly checkReplay: (
    workers: CheckWorkers,
    limit: number,
    progress: (message: string) => void,
  ) => Promise<CheckReport>;
  readonly #slotFile: SlotFile;
  readonly #slots: Slots;
  readonly #spares: SpareFiles;
  readonly #fileCheck: FileCheck;
  readonly #journals: JournalFiles;
  readonly #replayer: JournalReplayer;
  #rules: Rules;
  #checkedAtMs = 0;
  #timer: NodeJS.Timeout | undefined;
  #soon: NodeJS.Immediate | undefined;

  constructor(
    config: Config,
    workers: WorkerRegistry,
    log: Log,
    onTrouble: ReportTrouble,
    history?: History,
    cookieName?: () => string | undefined,
  ) {
    const { runtimeDir, policy } = config;
    this.#spares = new SpareFiles(runtimeDir);
    this.#spares.adopt();
    const store = new DiskStore(runtimeDir, this.#spares);
    store.prepare();
    this.#slotFile = new SlotFile(join(runtimeDir, 'in-flight'));
    // Other processes' requests come in batches, and the answers to one batch should leave together.
    const slots = new Slots(this.#slotFile, config.fronts > 1 ? queueMicrotask : atTurnEnd);
    // Each record needs one close at most. Only closes of sessions that left no record can pass this number.
    const maxWaiting = () => this.registry.policy.sessionLimit + this.registry.policy.pastSessionLimit;
    const closer = new HttpAppCloser(() => this.#rules.close, maxWaiting, workers, log);
    const savedBodies = new SavedBodies(runtimeDir);
    const nameOf = (id: string) => history?.names.get(id);
    const journals = new JournalFiles(runtimeDir, journalsThatFit(descriptorLimit()));
    const riskyTools = new RiskyTools(join(runtimeDir, 'risky-tools'));
    const settings = () => ({
      rules: this.#rules,
      cookieName: cookieName?.(),
      timeoutMs: this.registry.policy.recovery?.timeoutMs ?? 0,
      riskyTools,
      socketDirectory: config.fronts > 1 ? runtimeDir : undefined,
    });
    const replayer = new JournalReplayer(journals, settings);
    this.checkReplay = (checkWorkers, limit, progress) =>
      checkReplay({
        journals,
        workers: checkWorkers,
        settings: settings(),
        maxSessions: this.registry.policy.maxSessions,
        isPerSession: workers.perSession !== undefined,
        limit,
        gaps: this.recovery?.counts.tally.gaps ?? {},
        stateOf: (hash) => table.find(hash)?.session?.state,
        progress,
      });
    const leftoverFile = new LineFile(join(runtimeDir, 'leftovers'));
    const isInFleet = config.fleet !== undefined;
    const context: Context = {
      policy,
      store,
      savedBodies,
      slots,
      leftoverFile,
      isInFleet,
      workers,
      nameOf,
      closer,
      log,
      now: nowMs,
    };
    const createRecovery: CreateRecovery = (parts) => {
      const tickSoon = () => this.#tickSoon();
      this.recovery = new JournalRecovery({
        ...parts,
        files: journals,
        replayer,
        riskyTools,
        tickSoon,
        tally: new RebuildTally(),
      });
      return this.recovery;
    };
    // Journals that this gateway does not keep up would have gaps.
    if (!policy.recovery) for (const [hash] of journals.list()) journals.remove(hash);
    this.#journals = journals;
    this.#replayer = replayer;
    const table = new Table(context);
    this.registry = new SessionRegistry(context, table, policy.recovery && createRecovery);
    this.closer = closer;
    this.riskyTools = riskyTools;
    this.#slots = slots;
    this.list = (kind, digits) => listTable(table, store, kind, digits);
    this.find = (idOrHash) => {
      const found = this.registry.find(idOrHash);
      return found && recordOf(table.peek(found.hash));
    };
    this.#rules = compileRules(config.rules, config.ruleOptions);
    this.#fileCheck = new FileCheck(table, store, this.#slotFile, onTrouble);
    table.onChange((entry, before) => {
      const { lasts, session } = entry;
      history?.sessionChanged(entry, before, session?.cause && workers.get(session.owner));
      if (lasts === 'group' && session?.state === 'lost') retireOwner(session, workers, log);
    });
    workers.onChange((event) => {
      if (event === 'removed') this.registry.recheckAll();
      this.#tickSoon();
    });
    this.registry.adopt();
    // Outside its fleet, a gateway cannot learn how a hand-over ended.
    for (const [[hash = '']] of config.fleet ? [] : this.registry.transits.all()) {
      this.registry.lose(hash, 'hand_over_failed');
      this.registry.transits.keep(hash);
    }
  }

  start(): void {
    this.#timer = setInterval(() => this.#tickSoon(), TICK_MS);
    this.#tickSoon();
  }

  configure(config: Config): void {
    this.#rules = compileRules(config.rules, config.ruleOptions);
    this.registry.recheckAll(config.policy);
    this.#tickSoon();
  }

  release(hash: string, fence: boolean): Promise<void> {
    return new Promise((resolve, reject) =>
      this.registry.release(hash, fence, (failure) =>
        failure === undefined ? resolve() : reject(new Error(`the session was not released: ${failure}`)),
      ),
    );
  }

  /** Whatever is not written within a moment is worked out by the next gateway, and by `owners`. */
  stop(): void {
    const hasStarted = this.#timer !== undefined;
    clearInterval(this.#timer);
    clearImmediate(this.#soon);
    this.#timer = undefined;
    this.closer.stop();
    this.#replayer.stop();
    const deadlineMs = nowMs() + LAST_WRITES_MS;
    while (hasStarted && this.registry.tick() && nowMs() < deadlineMs);
    // The next gateway would not know sessions whose files are missing. The first check finds them, the second restores.
    for (let turn = 0; hasStarted && turn < 2; turn++) this.#fileCheck.check();
    while (this.#fileCheck.restoreSome() && nowMs() < deadlineMs + LAST_RESTORING_MS);
    this.#journals.closeAll();
    this.#slots.tryToWrite();
    this.#slotFile.close();
    this.#spares.clear();
  }

  #tickSoon(): void {
    if (!this.#timer) return;
    this.#soon ??= setImmediate(() => {
      this.#soon = undefined;
      if (nowMs() - this.#checkedAtMs >= FILE_CHECK_MS) {
        this.#checkedAtMs = nowMs();
        this.#fileCheck.check();
        this.#spares.trim();
      }
      const isRestoring = this.#fileCheck.restoreSome();
      if (this.registry.tick() || isRestoring) this.#tickSoon();
    });
  }
}
