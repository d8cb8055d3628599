// Rebuilds sessions on other workers: those whose owner has died or cannot be trusted, and those that are being moved.
//
// The guarantee is that every reply that a client has seen is one that the session's present owner gave too, and that
// each call counts once there. So a rebuild goes to a worker that has never held the session, nor holds an earlier one of its
// ID, and is recorded before it is tried. The owner file changes only after the last reply has matched. The session's
// requests wait meanwhile.
//
// A call that was in flight at a worker's death may have caused it, and is a *suspect*. Its session therefore waits for a worker that has
// started since, and such sessions go on there one at a time. If the call kills that worker too, no other call is blamed.

import type { Entry } from '../owners/entry.js';
import type { Declined } from '../routing/hand-over.js';
import { shortHash } from '../sessions/ids.js';
import { isLive, type LossCause } from '../sessions/lifecycle.js';
import { seats, takesSessions } from '../sessions/placement.js';
import { formatAddress, type Worker } from '../sessions/worker.js';
import { messageOf } from '../system/log.js';
import type { RecoveryContext, ReplayResult } from './context.js';
import { freeCopy } from './copies.js';
import type { Journals } from './journals.js';
import type { SessionJournal } from './session-journal.js';

/** A few at a time, so that a worker's own sessions are not starved. */
const REPLAYS_PER_WORKER = 16;
/** Where each session has a worker of its own, each move takes one more for a while. */
const OWN_MOVES_AT_ONCE = 16;
const MAX_TRIES = 5;
/** How long a dead worker's replacement may take to appear as starting. */
const REPLACEMENT_DUE_MS = 2000;
/** After this long a suspect no longer holds up the others, since it may be a call that never ends. */
const TURN_MS_BY_DEATHS = [0, 2000, 10_000];

const OVERTAKEN = { cause: undefined, message: 'its client has left a stream meanwhile, which makes that a call' };

/** One session's rebuild. */
interface Job {
  readonly entry: Entry;
  /** The cause with which the session would have been lost without recovery. */
  readonly why: LossCause | 'move';
  /** When the rebuild was found to be needed. */
  readonly sinceMs: number;
  /** The workers that were there when the job began or last failed, and when that was. A suspect waits for a newer one. */
  earlierWorkers: { ids: string[]; sinceMs: number };
  /** The worker on which it has a seat. */
  worker: Worker | undefined;
  /** How many workers have failed to answer its replay. */
  tries: number;
  /** A request waits for it, so it goes before the others. */
  isDemanded: boolean;
  /** `#replaceSuccessor` has acted for this job since it last had a seat, and must not do so again. */
  hasReplacedWorker?: boolean;
  /** Set if the session is moving in from another host, which still has it if this fails. */
  onOver?: (problem?: Declined) => void;
  /** Why its last replay failed. */
  problem?: string;
}

/** What a journal asks of the worker that replays it. */
type Needs = Pick<SessionJournal, 'held' | 'hashSeed' | 'randomSeed'>;

/** The jobs that have a seat on one worker. */
interface Line {
  readonly demanded: Set<Job>;
  readonly others: Set<Job>;
  /** Rebuilt, and waiting for their suspect call's turn. */
  readonly built: Map<Job, ReplayResult>;
  replaying: number;
  turn: { entry: Entry; sinceMs: number } | undefined;
}

export class Rebuilds {
  readonly #jobs = new Map<Entry, Job>();
  readonly #unseated = new Set<Job>();
  readonly #lines = new Map<Worker, Line>();

  constructor(
    private readonly parts: RecoveryContext,
    private readonly journals: Journals,
  ) {}

  get count(): number {
    return this.#jobs.size;
  }

  has(entry: Entry): boolean {
    return this.#jobs.has(entry);
  }

  /** Whether the session's owner cannot serve it, and a rebuild could. */
  isNeeded(entry: Entry): boolean {
    const { session } = entry;
    if (!this.journals.has(entry) || !this.journals.areReplayed || !session || entry.transit) return false;
    const journal = isLive(session.state) ? this.journals.of(entry) : undefined;
    return journal !== undefined && (journal.spoiledBy !== undefined || !this.parts.context.workers.get(session.owner));
  }

  /** `isDemanded` says that a request waits for it. */
  request(entry: Entry, isDemanded: boolean): void {
    const isOwnerAlive = this.parts.context.workers.get(entry.session?.owner ?? '') !== undefined;
    const why = (isOwnerAlive && this.journals.of(entry)?.spoiledBy) || 'owner_exited';
    const job = this.#jobs.get(entry) ?? this.#newJob(entry, why);
    job.isDemanded ||= isDemanded;
    const line = job.worker && this.#lines.get(job.worker);
    if (isDemanded && line?.others.delete(job)) line.demanded.add(job);
    // A dead worker's requests are about to fail by themselves.
    if (isOwnerAlive) recallRequests(entry);
    if (this.#unseated.has(job)) this.#seat(job);
  }

  /** Moves a session if it is between two calls, and a worker can take it right now. Says so if no worker can. */
  tryMove(entry: Entry): 'no room' | undefined {
    const journal = this.journals.of(entry);
    if (!journal || !isBetweenCalls(entry, journal) || journal.staysOn === entry.session?.owner) return;
    const { perSession } = this.parts.context.workers;
    if (perSession) {
      const own = this.count < OWN_MOVES_AT_ONCE && perSession.forRebuild(entry.hash, journal.randomSeed, true);
      return void (own && this.#takeOwn(this.#newJob(entry, 'move'), journal, own));
    }
    const worker = this.choose(journal, true);
    if (!worker || worker.isLeaving) return 'no room';
    if ((this.#lines.get(worker)?.replaying ?? 0) < REPLAYS_PER_WORKER) this.#take(this.#newJob(entry, 'move'), worker);
    return undefined;
  }

  /** Moves a session in from another host: onto `worker`, or without that onto a worker of its own. It is tried once. */
  takeIn(entry: Entry, worker: Worker | undefined, onOver: (problem?: Declined) => void): void {
    const job = Object.assign(this.#newJob(entry, 'move'), { onOver });
    if (worker) this.#take(job, worker);
    else this.#seat(job);
  }

  /** Finds workers for the jobs that have none, and lets those go on whose turn has come. */
  advance(): void {
    for (const job of this.#unseated) this.#seat(job);
    for (const [worker, line] of this.#lines) this.#work(worker, line);
  }

  #newJob(entry: Entry, why: Job['why']): Job {
    const sinceMs = this.parts.context.now();
    const job = {
      entry,
      why,
      sinceMs,
      earlierWorkers: this.#presentWorkers(),
      worker: undefined,
      tries: 0,
      isDemanded: false,
    };
    entry.rebuild = why === 'move' ? 'move' : 'recovery';
    this.#jobs.set(entry, job);
    this.#unseated.add(job);
    return job;
  }

  #presentWorkers(): Job['earlierWorkers'] {
    const ready = [...this.parts.context.workers.all()].filter(({ state }) => state !== 'starting');
    return { ids: ready.map(({ id }) => id), sinceMs: this.parts.context.now() };
  }

  #seat(job: Job): void {
    const { entry } = job;
    const { workers, policy, now } = this.parts.context;
    const journal = this.journals.peek(entry);
    if (!journal || !isLive(entry.session?.state)) return void this.#fail(job, 'rebuild_failed');
    const own = workers.perSession?.forRebuild(entry.hash, journal.randomSeed, false);
    const isOverdue = now() - job.sinceMs >= (policy.recovery?.timeoutMs ?? 0);
    // A suspect is known as such only once its front has reported the failure.
    if (hasUnrecordedReply(entry) && now() - job.sinceMs < REPLACEMENT_DUE_MS) return;
    recallRequests(entry);
    if (own && !hasUnrecordedReply(entry)) this.#takeOwn(job, journal, own);
    else if (!workers.perSession) this.#seatAmongShared(job, journal, isOverdue);
    else if (isOverdue) this.#fail(job, 'no_worker_to_rebuild');
  }

  #takeOwn(job: Job, journal: SessionJournal, worker: Worker): void {
    this.parts.context.workers.perSession?.take(worker);
    if (sharesSeeds(journal, worker)) this.#take(job, worker);
    else this.#failForSeeds(job, journal);
  }

  #seatAmongShared(job: Job, journal: SessionJournal, isOverdue: boolean): void {
    const { entry } = job;
    const { workers, now } = this.parts.context;
    const all = [...workers.all()];
    const isOwnerAlive = workers.get(entry.session?.owner ?? '') !== undefined;
    const isReplacementDue =
      now() - job.earlierWorkers.sinceMs < REPLACEMENT_DUE_MS || all.some(({ state }) => state === 'starting');
    const needsSeat = entry.session?.state === 'open';
    const mayHaveKilledOwner = isSuspect(journal) && !isOwnerAlive;
    const replacement = mayHaveKilledOwner ? this.choose(journal, needsSeat, job.earlierWorkers.ids) : undefined;
    const waitsForReplacement = mayHaveKilledOwner && isReplacementDue;
    const haveAllHeld = all.every((each) => hasHeld(journal, each));
    const worker = hasUnrecordedReply(entry)
      ? undefined
      : (replacement ?? (waitsForReplacement ? undefined : this.choose(journal, needsSeat)));
    if (worker) this.#take(job, worker);
    else if (all.length > 0 && !isReplacementDue && !all.some((each) => sharesSeeds(journal, each)))
      this.#failForSeeds(job, journal);
    else if (isOverdue || (isOwnerAlive && haveAllHeld)) this.#fail(job, 'no_worker_to_rebuild');
    else if (!job.hasReplacedWorker && haveAllHeld) this.#replaceSuccessor(job, journal);
  }

  /**
   * A master's next child may have run the call that was waiting for the dead one, so it cannot take the session. Yet it
   * fills the dead one's place, and no other worker would ever come. So the whole master is replaced.
   */
  #replaceSuccessor(job: Job, journal: SessionJournal): void {
    const { workers, log } = this.parts.context;
    const successor = [...workers.all()].find(({ id, state }) => state === 'ready' && !journal.held.includes(id));
    if (!successor || !workers.replace?.(successor.id)) return;
    job.hasReplacedWorker = true;
    const fields = { session: shortHash(job.entry.hash), worker: successor.name };
    log.warn(fields, 'may have run a call of a session that no other worker can rebuild, so it is replaced');
  }

  /** The emptiest worker that has room, has never held the session, and is none of `except`. One that stays comes first. */
  choose(journal: Needs, needsSeat: boolean, except?: string[]): Worker | undefined {
    const maxSessions = needsSeat ? this.parts.context.policy.maxSessions : Infinity;
    let best: Worker | undefined;
    for (const worker of this.parts.context.workers.all()) {
      if (!takesSessions(worker, maxSessions) || hasHeld(journal, worker) || except?.includes(worker.id)) continue;
      if (!sharesSeeds(journal, worker)) continue;
      const isBetter =
        best?.isLeaving === worker.isLeaving ? seats(worker.load) < seats((best ?? worker).load) : !worker.isLeaving;
      if (!best || isBetter) best = worker;
    }
    return best;
  }

  #take(job: Job, worker: Worker): void {
    const line = this.#lines.get(worker) ?? {
      demanded: new Set(),
      others: new Set(),
      built: new Map(),
      replaying: 0,
      turn: undefined,
    };
    this.#lines.set(worker, line);
    this.#unseated.delete(job);
    job.worker = worker;
    job.hasReplacedWorker = false;
    worker.load.reserved++;
    (job.isDemanded ? line.demanded : line.others).add(job);
    this.#work(worker, line);
  }

  #work(worker: Worker, line: Line): void {
    for (const jobs of [line.demanded, line.others]) {
      for (const job of jobs) {
        if (line.replaying >= REPLAYS_PER_WORKER) break;
        jobs.delete(job);
        this.#replay(job, worker, line);
      }
    }
    for (const [job, result] of line.built) {
      if (this.parts.context.workers.get(worker.id) && this.#isTurnTaken(line)) break;
      line.built.delete(job);
      line.turn = { entry: job.entry, sinceMs: this.parts.context.now() };
      this.#complete(job, worker, result);
    }
    const isIdle = line.replaying + line.built.size + line.demanded.size + line.others.size === 0;
    if (isIdle && !this.#isTurnTaken(line)) this.#lines.delete(worker);
  }

  #isTurnTaken({ turn }: Line): boolean {
    const journal = turn && this.journals.peek(turn.entry);
    // A session that is being rebuilt again has no call here, and may be waiting for the turn of one that waits for it.
    if (!journal || turn.entry.rebuild === 'recovery' || turn.entry.rebuild === 'move') return false;
    const takenMs = this.parts.context.now() - turn.sinceMs;
    return journal.open.some(({ deaths, awaits }) => awaits !== 'client' && takenMs < (TURN_MS_BY_DEATHS[deaths] ?? 0));
  }

  #replay(job: Job, worker: Worker, line: Line): void {
    const { entry, why } = job;
    const { workers, now } = this.parts.context;
    const journal = this.journals.peek(entry);
    if (!workers.confirm(worker.id, true)) return void this.#tryAgain(job);
    const isRecorded = this.journals.append(entry, { type: 'try', atMs: now(), worker: worker.id, why });
    if (!journal || !isRecorded) return void this.#fail(job, 'rebuild_failed');
    journal.held.push(worker.id);
    this.parts.leftovers.onCopying(entry, worker.id);
    line.replaying++;
    const awaited = journal.open.filter(({ awaits, effect }) => awaits && awaits !== 'nobody' && effect !== 'messages');
    const plan = { hash: entry.hash, calls: journal.calls, awaited: awaited.map(({ number }) => number) };
    const { leftStreams } = journal;
    this.parts.replayer.replay(plan, worker, (replayed) => {
      const result = journal.leftStreams === leftStreams ? replayed : { failure: OVERTAKEN, ...replayed };
      line.replaying--;
      if (result.failure === undefined && isSuspect(journal)) line.built.set(job, result);
      else this.#complete(job, worker, result);
      this.#work(worker, line);
      this.parts.waiting.wake();
    });
  }

  #complete(job: Job, worker: Worker, result: ReplayResult): void {
    const { entry } = job;
    const { workers, log, now } = this.parts.context;
    const { session, recovered } = entry;
    const isConfirmed = workers.confirm(worker.id);
    const { ids, eventIds, stale = [] } = result;
    const hasEnded = !this.journals.peek(entry);
    const problem =
      result.failure?.message ?? (!isConfirmed ? 'the worker exited' : hasEnded ? 'it has ended meanwhile' : undefined);
    this.journals.append(entry, {
      type: 'tried',
      atMs: now(),
      worker: worker.id,
      failure: problem,
      stale: stale.length > 0 ? stale : undefined,
    });
    if (isConfirmed && result.failure?.divergence) this.parts.tally.noteDivergence(result.failure.divergence);
    const journal = this.journals.peek(entry);
    const cause = isConfirmed ? result.failure?.cause : undefined;
    const discard = (why: string, isFinal: boolean) => {
      const outcome = isFinal
        ? 'cannot rebuild a session'
        : 'cannot rebuild a session on this worker, and may try another';
      log.warn({ session: shortHash(entry.hash), worker: worker.name }, `${outcome}: ${why}`);
      job.problem = why;
      result.relay?.discard();
      if (result.hasCopy) freeCopy(this.parts, entry, worker, result.ids);
    };
    if (problem !== undefined || !journal || !session) {
      discard(problem ?? 'its journal has been given up', cause !== undefined || !journal);
      // A session that was only waiting for its turn is not to blame for this worker's death.
      if (result.failure && !cause) this.#noteUnreachable(job, worker);
      if (cause || !journal) this.#fail(job, cause ?? 'rebuild_failed');
      else this.#tryAgain(job);
      return;
    }
    try {
      this.parts.table.move(entry, worker.id, { count: (recovered?.count ?? 0) + 1, ids, eventIds });
    } catch (error) {
      discard(`its owner file cannot be written: ${messageOf(error)}`, true);
      return void this.#fail(job, 'rebuild_failed');
    }
    journal.spoiledBy = undefined;
    journal.failedMoves = 0;
    this.journals.stale.set(entry, stale);
    journal.relay = result.relay?.address;
    recallRequests(entry);
    const previous = workers.get(session.owner);
    if (previous) freeCopy(this.parts, entry, previous, recovered?.ids ?? []);
    log.debug({ session: shortHash(entry.hash), worker: worker.name, cause: job.why }, 'rebuilt a session');
    this.#end(job, undefined);
  }

  #failForSeeds(job: Job, { randomSeed }: SessionJournal): void {
    const what = randomSeed ? 'a PYTHONHASHSEED, or with per_session and preload,' : 'a PYTHONHASHSEED';
    const problem = `cannot rebuild a session: it began under ${what} that no worker has now`;
    this.parts.context.log.warn({ session: shortHash(job.entry.hash) }, problem);
    job.problem = problem;
    this.#fail(job, 'no_worker_to_rebuild');
  }

  #noteUnreachable(job: Job, worker: Worker): void {
    const address = formatAddress(worker.address);
    job.tries++;
    this.journals.peek(job.entry)?.held.push(address);
    this.journals.append(job.entry, { type: 'avoid', address });
  }

  #tryAgain(job: Job): void {
    const journal = this.journals.peek(job.entry);
    // The session goes on where it is, until the next pass of moves finds it another worker.
    if (job.why === 'move' && journal && ++journal.failedMoves < MAX_TRIES)
      return void this.#end(job, 'rebuild_failed');
    if (job.why === 'move' || job.tries >= MAX_TRIES) return void this.#fail(job, 'rebuild_failed');
    this.#giveSeatBack(job);
    job.earlierWorkers = this.#presentWorkers();
    this.#unseated.add(job);
  }

  #fail(job: Job, cause: LossCause): void {
    const { entry } = job;
    const journal = this.journals.peek(entry);
    if (job.why !== 'move') this.parts.table.lose(entry, cause);
    else if (journal) journal.staysOn = entry.session?.owner;
    this.#end(job, cause);
  }

  #end(job: Job, failure: LossCause | undefined): void {
    const { entry, why, sinceMs } = job;
    this.#giveSeatBack(job);
    this.#jobs.delete(entry);
    this.#unseated.delete(job);
    entry.rebuild = undefined;
    this.parts.waiting.recheck(entry);
    if (failure) this.parts.tally.countFailure(failure);
    else this.parts.tally.countSuccess(why === 'move', this.parts.context.now() - sinceMs);
    this.parts.tickSoon();
    const isFinal = this.journals.peek(entry)?.staysOn !== undefined;
    job.onOver?.(failure && { declined: job.problem ?? 'no worker is ready for it', isFinal });
  }

  #giveSeatBack(job: Job): void {
    if (job.worker) job.worker.load.reserved--;
    job.worker = undefined;
  }
}

export function isBetweenCalls(entry: Entry, journal: SessionJournal | undefined): boolean {
  if (entry.isRebuilding || entry.lock || entry.hasFiniteRequest) return false;
  // A call that awaits nobody is whole in the journal, and its client may never send another.
  return !journal?.open.some(({ awaits, call }) => (awaits && awaits !== 'nobody') || call.state === 'sent');
}

export function recallRequests({ running }: Entry): void {
  for (const request of running ?? []) request.recall();
}

/** Whether a request of the session still needs its worker. */
function hasUnrecordedReply({ running }: Entry): boolean {
  return [...(running ?? [])].some(({ call }) => call.state !== 'answered');
}

/** Whether one of the session's calls may have killed its worker. */
function isSuspect({ open }: SessionJournal): boolean {
  return open.some(({ awaits, deaths }) => awaits === 'front' && deaths > 0);
}

/** Under other seeds, Python goes through a set in another order, and draws other numbers. A journal that names none goes anywhere. */
function sharesSeeds({ hashSeed, randomSeed }: Needs, worker: Worker): boolean {
  return (hashSeed ?? worker.hashSeed) === worker.hashSeed && (randomSeed ?? worker.randomSeed) === worker.randomSeed;
}

function hasHeld({ held }: Needs, { id, address, isSuccessor }: Worker): boolean {
  return held.includes(id) || (isSuccessor === true && held.includes(formatAddress(address)));
}
