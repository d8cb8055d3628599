import type { Desk, Holder, Ticket } from '../routing/tickets.js';
import { hashId, isIdHash } from '../sessions/ids.js';
import type { Admission, Intent, Outcome } from '../sessions/intent.js';
import { isLive, type Policy, type Session, step, verdict } from '../sessions/lifecycle.js';
import { placePinned, placeRequest, placeSession } from '../sessions/placement.js';
import {
  AMBIGUOUS_PATH,
  MISMATCH,
  NO_SUCH_KEY,
  NO_SUCH_WORKER,
  NO_WORKER,
  noWholeReply,
  type Refusal,
  refusal,
  refusalFor,
} from '../sessions/refusals.js';
import type { Worker, Workers } from '../sessions/worker.js';
import { type Log, messageOf } from '../system/log.js';
import { sessionOf } from './entry.js';
import { Keys } from './keys.js';
import type { OwnerReader } from './store.js';

export interface AttachedContext {
  policy: Policy;
  readonly store: OwnerReader;
  readonly workers: Workers;
  readonly log: Log;
  /** Looks for a worker's socket right now, since its files can be seen before it is. */
  readonly discover: (id: string) => Worker | undefined;
}

const FILES_PER_SLICE = 500;

/** Attach mode: the workers write the owner files, and every request reads its own afresh. */
export class AttachedRouter implements Desk {
  readonly context: AttachedContext;
  /** Where seeds and other running work went whose files may not exist yet. */
  readonly #pending = new Keys();

  constructor(context: AttachedContext) {
    this.context = context;
  }

  ticket(intent: Intent, holder: Holder): Ticket {
    const name = intent.role === 'seed' || intent.group ? intent.id : intent.role === 'follow' ? undefined : intent.key;
    const seeds = intent.role === 'seed' ? 1 : 0;
    let worker: Worker | undefined;
    let unreachable: { id: string; refusal: Refusal } | undefined;
    let finished = false;
    const giveBack = () => {
      if (!worker) return;
      worker.load.inFlight--;
      worker.load.reserved -= seeds;
      if (name !== undefined) this.#pending.drop(name, worker.id);
      worker = undefined;
    };
    const admit = () => {
      if (finished) return;
      const choice = this.#guard(() => this.#choose(intent));
      let admission: Admission;
      if ('kind' in choice) admission = { refusal: choice };
      else if (choice.id === unreachable?.id) admission = { refusal: unreachable.refusal };
      else {
        worker = choice;
        worker.load.inFlight++;
        worker.load.reserved += seeds;
        if (name !== undefined) this.#pending.hold(name, worker.id);
        admission = { to: worker };
      }
      holder.onAdmission(admission);
    };
    return {
      admit,
      retry: (reason, wasSent) => {
        if (!worker) return;
        const { workers } = this.context;
        const { id } = worker;
        unreachable = { id, refusal: refusal('unavailable', `${worker.name} cannot be reached (${reason}).`) };
        giveBack();
        workers.verify(id, () => {
          if (wasSent && workers.get(id) && !finished) holder.onAdmission({ refusal: noWholeReply(reason) });
          else admit();
        });
      },
      withdraw: (problem) => {
        giveBack();
        if (problem) holder.onAdmission({ refusal: problem });
      },
      settle: (outcome, done) => {
        // Until the next count, so that a run of seeds spreads out.
        if (worker && outcome.succeeded) worker.load.sessions.open += seeds;
        done(this.#guard(() => this.#conflict(outcome, worker)));
      },
      touch: () => {},
      finish: (_, done) => {
        finished = true;
        giveBack();
        done?.();
      },
    };
  }

  /** Counts each worker's open sessions from the files, in slices. */
  async count(): Promise<void> {
    const { store, workers } = this.context;
    const open = new Map<string, number>();
    let seen = 0;
    for (const name of store.names()) {
      if (++seen % FILES_PER_SLICE === 0) await new Promise(setImmediate);
      try {
        const file = isIdHash(name) ? store.read(name) : undefined;
        if (file?.state === 'open') open.set(file.owner, (open.get(file.owner) ?? 0) + 1);
      } catch {
        // A broken file is reported when a request needs it.
      }
    }
    for (const worker of workers.all()) worker.load.sessions.open = open.get(worker.id) ?? 0;
  }

  #choose(intent: Intent): Worker | Refusal {
    const { workers, policy } = this.context;
    if (intent.refused) return intent.refused;
    if (intent.pinned) {
      const last = workers.get(this.#pending.ownerOf(intent.key ?? '') ?? '');
      return placePinned(workers.all(), last, true) ?? NO_WORKER;
    }
    if (intent.role === 'follow') {
      const key = intent.key ?? '';
      return this.#worker(this.#read(key)?.owner ?? this.#pending.ownerOf(key)) ?? NO_SUCH_KEY;
    }
    const id = intent.id ?? intent.maybeIds?.find((candidate) => this.#read(candidate));
    const session = id === undefined ? undefined : this.#read(id);
    const other = intent.otherId === undefined ? undefined : this.#read(intent.otherId);
    // The files do not say which names belong together, so only two owners prove two sessions.
    if (other && other.owner !== session?.owner) return intent.ambiguousPath ? AMBIGUOUS_PATH : MISMATCH;
    const asking = intent.role === 'seed' || intent.role === 'close' ? intent.role : 'other';
    if (session) {
      const owner = this.#worker(session.owner);
      const judged = owner ? session : step(session, { type: 'lose', cause: 'owner_exited' }, 0);
      const answer = verdict(judged, asking, policy);
      if (answer === 'owner' || answer === 'saved_reply' || answer === 'owner_if_alive') {
        if (asking === 'seed' && (intent.worker ?? session.owner) !== session.owner) {
          return refusalFor('session_owned', session);
        }
        return owner ?? refusalFor('owner_gone', judged);
      }
      if (answer !== 'acquire' && answer !== 'any_worker')
        return { ...refusalFor(answer, judged), worker: { id: session.owner } };
    }
    const seeding = id === undefined ? undefined : this.#worker(this.#pending.ownerOf(id));
    if (seeding) return seeding;
    const mayNameSession = id !== undefined || intent.maybeIds !== undefined;
    if (mayNameSession && asking === 'other' && !intent.firstSight) return refusalFor('session_lost', undefined);
    if (intent.worker !== undefined && !(id !== undefined && asking === 'close')) {
      return this.#worker(intent.worker) ?? NO_SUCH_WORKER;
    }
    const isNew = asking === 'seed' || (id !== undefined && asking === 'other');
    return (isNew ? placeSession(workers.all(), Infinity) : placeRequest(workers.all())) ?? NO_WORKER;
  }

  #conflict(outcome: Outcome, worker: Worker | undefined): Refusal | undefined {
    for (const id of outcome.ids) {
      const session = this.#read(id);
      if (session && isLive(session.state) && session.owner !== worker?.id) return refusalFor('session_owned', session);
    }
    return undefined;
  }

  #worker(id: string | undefined): Worker | undefined {
    return id === undefined ? undefined : (this.context.workers.get(id) ?? this.context.discover(id));
  }

  #read(id: string): Session | undefined {
    const { store, log } = this.context;
    const hash = hashId(id);
    try {
      const file = store.read(hash);
      return file && sessionOf(file);
    } catch (error) {
      log.error({}, `the owner file ${store.pathOf(hash)} cannot be used: ${messageOf(error)}`);
      throw error;
    }
  }

  #guard<Result>(work: () => Result): Result | Refusal {
    try {
      return work();
    } catch (error) {
      return refusal('unavailable', `This session's owner file cannot be used: ${messageOf(error).split(',')[0]}.`);
    }
  }
}
