// The session registry: the only writer of a gateway's owner files, and the router for its requests.
//
// All of its work is synchronous, so nothing can happen between a decision and its record on disk. It has no timer and
// reaches the outside only through its `Context`, which lets the tests' simulator run this same code.
import type { Transits } from '../routing/hand-over.js';
import type { Requester, Reservation } from '../routing/router.js';
import type { Sessions } from '../routing/sessions.js';
import { hashId, isHashStart } from '../sessions/ids.js';
import type { Intent } from '../sessions/intent.js';
import { isLive, type LossCause, type Session, type State } from '../sessions/lifecycle.js';
import type { RegistryPolicy } from '../sessions/policy.js';
import { queueRefusal, refusalFor } from '../sessions/refusals.js';
import type { Workers } from '../sessions/worker.js';
import { Assignments } from './assignments.js';
import type { Context } from './context.js';
import type { Entry } from './entry.js';
import { Leftovers } from './leftovers.js';
import { LossNotices } from './loss-notices.js';
import { OwnWorkers } from './own-workers.js';
import type { RegistryParts } from './parts.js';
import { Reaper } from './reaper.js';
import { NO_RECOVERY, type Recovery } from './recovery.js';
import { RegistryReservation } from './reservation.js';
import { Table } from './table.js';
import { RegistryTransits } from './transits.js';
import { WaitingRoom } from './waiting-room.js';

const SESSIONS_PER_TICK = 100;

export type CreateRecovery = (
  parts: Pick<RegistryParts, 'context' | 'table' | 'waiting' | 'transits' | 'leftovers'>,
) => Recovery;

function createParts(context: Context, table: Table, createRecovery: CreateRecovery): RegistryParts {
  const { workers } = context;
  const waiting = new WaitingRoom(context);
  const assignments = new Assignments();
  const transits = new RegistryTransits({ context, table, waiting, assignments });
  const leftovers = new Leftovers(context, table);
  const recovery = createRecovery({ context, table, waiting, transits, leftovers });
  const reaper = new Reaper(context, table, waiting, recovery, leftovers);
  const lossNotices = new LossNotices(context, reaper);
  waiting.beforeSeeds = () => recovery.takeSeats();
  const view: RegistryParts['view'] = {
    workers,
    get policy() {
      return context.policy;
    },
    get lastPinned() {
      return assignments.lastPinned;
    },
    canCoordinate: () => [...workers.all()].length <= 1,
    find: (id) => reaper.lookup(hashId(id)),
    isSameSession: (one, other) => one === other,
    savedReply: (entry) => table.savedReply(entry),
    lossBy: (entry, intent) => recovery.lossBy(entry, intent),
    needsRebuild: (entry) => recovery.needsRebuild(entry),
    leftoverOf: (id) => leftovers.of(hashId(id)),
    keyOwner: (key) => assignments.keyOwner(key),
    queueRefusal: ({ placement }) => queueRefusal(context.policy, waiting.queued, placement.cannotWait),
  };
  return {
    context,
    table,
    reaper,
    leftovers,
    lossNotices,
    recovery,
    assignments,
    waiting,
    transits,
    view,
    underWay: new Map(),
  };
}

export class SessionRegistry implements Sessions {
  /** Only the tests' simulator looks at these from outside. */
  readonly parts: RegistryParts;
  readonly ownWorkers: OwnWorkers;

  constructor(context: Context, table = new Table(context), createRecovery: CreateRecovery = () => NO_RECOVERY) {
    this.parts = createParts(context, table, createRecovery);
    table.onChange((entry, before) => this.#changed(entry, before));
    this.ownWorkers = new OwnWorkers(context, table, this.parts.reaper);
  }

  get policy(): RegistryPolicy {
    return this.parts.context.policy;
  }

  get workers(): Workers {
    return this.parts.context.workers;
  }

  get transits(): Transits {
    return this.parts.transits;
  }

  /** How many requests wait for room. */
  get queued(): number {
    return this.parts.waiting.queued;
  }

  /**
   * Takes over the sessions that an earlier gateway left. The workers that outlived it must be known by now. A session
   * that had a call in flight is lost unless recovery can mend that, and one that lasted only as long as a connection is over.
   */
  adopt(): void {
    const { table, context, recovery } = this.parts;
    table.load();
    const interrupted = context.slots.leftOver().flatMap((hash) => table.peek(hash) ?? []);
    for (const entry of recovery.adopt(interrupted)) table.apply(entry, { type: 'lose', cause: 'gateway_killed' });
    context.slots.forgetLeftOver();
    for (const entry of table.entries()) {
      if (entry.isNameless) table.apply(entry, { type: 'lose', cause: 'gateway_killed' });
      else if (entry.lasts === 'stream' && isLive(entry.session?.state)) table.apply(entry, { type: 'release' });
    }
    this.recheckAll();
  }

  reserve(intent: Intent, requester: Requester): Reservation {
    const reservation = new RegistryReservation(this.parts, intent, requester);
    reservation.admit();
    this.parts.waiting.wake();
    return reservation;
  }

  /** Call it several times a second, and again at once while it returns true. */
  tick(): boolean {
    const { context, table, reaper, recovery, waiting, underWay } = this.parts;
    for (const [request, sinceMs] of underWay) {
      if (context.now() - sinceMs < context.policy.lockTimeoutMs) break;
      request.timeOut();
    }
    waiting.wake();
    waiting.refuseOverdue();
    this.parts.lossNotices.tick();
    table.flush(SESSIONS_PER_TICK);
    const more = reaper.tick(SESSIONS_PER_TICK);
    const hasMoreToRecover = recovery.tick();
    waiting.wake();
    return more || hasMoreToRecover;
  }

  /** Has the next ticks look at every session. Call it when a worker is gone, or with a new policy. */
  recheckAll(policy = this.policy): void {
    this.parts.context.policy = policy;
    this.parts.reaper.sweepAll();
  }

  restoreLeftovers(): void {
    this.parts.leftovers.restore();
  }

  totals(): Record<State, number> {
    return { ...this.parts.table.totals };
  }

  /** Takes an ID, or the start of its hash. */
  find(idOrHash: string): { hash: string; session: Session } | undefined {
    const { table } = this.parts;
    const entry = table.find(hashId(idOrHash)) ?? (isHashStart(idOrHash) ? table.startingWith(idOrHash) : undefined);
    return entry?.session && { hash: entry.hash, session: entry.session };
  }

  /** Closes a session on its worker, then fences or forgets it. `done` gets the reason if that fails. */
  release(hash: string, fence: boolean, done: (failure?: string) => void): void {
    const entry = this.parts.reaper.lookup(hash);
    if (!entry) throw new Error('there is no such session');
    this.parts.reaper.releaseByHand(entry, fence, done);
  }

  has(hash: string): boolean {
    return this.parts.table.has(hash);
  }

  firstName(hash: string): string | undefined {
    return this.parts.table.peek(hash)?.hash;
  }

  hashes(): Generator<string> {
    return this.parts.table.hashes();
  }

  keyOwner(key: string): string | undefined {
    return this.parts.assignments.keyOwner(key);
  }

  lose(hash: string, cause: LossCause): void {
    const entry = this.parts.table.peek(hash);
    // The owner's exit came first, even if no tick has recorded it yet.
    if (entry?.session) this.parts.table.lose(entry, this.workers.get(entry.session.owner) ? cause : 'owner_exited');
  }

  loseAllOf(workerId: string, cause: LossCause): void {
    const { table } = this.parts;
    for (const entry of table.entries()) if (entry.session?.owner === workerId) table.lose(entry, cause);
  }

  onForgotten(listener: (hash: string) => void): void {
    this.parts.table.onChange((entry) => {
      if (!entry.session) for (const { hash } of [entry, ...(entry.aliases ?? [])]) listener(hash);
    });
  }

  #changed(entry: Entry, before: Session | undefined): void {
    const { context, assignments, waiting, underWay } = this.parts;
    const { key, session } = entry;
    const [lastHolder, holder] = [before, session].map((each) => (isLive(each?.state) ? each?.owner : undefined));
    if (key !== undefined && holder !== lastHolder) {
      if (lastHolder !== undefined) assignments.dropKey(key, lastHolder);
      if (holder !== undefined) assignments.holdKey(key, holder);
    }
    if (before?.state === 'open' && (session?.cause === 'worker_dropped_call' || session?.cause === 'owner_exited')) {
      context.workers.get(session.owner)?.load.countDropped(context.now());
    }
    // A repeated seed that is under way may open the session again, so its seat is not free yet.
    if (entry.lock === 'seed' && before?.state === 'open' && session?.state === 'ended') {
      for (const request of underWay.keys()) if (request.entry === entry) request.takeSeat();
    }
    // A worker's exit ends its connections anyway, and what it wrote before that is good.
    if (entry.running && session?.state === 'lost' && session.cause !== 'owner_exited') {
      entry.cutRunning(refusalFor('session_lost', session));
    }
    waiting.sessionChanged(entry);
  }
}
