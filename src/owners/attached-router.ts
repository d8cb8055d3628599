// Attach mode. The workers write the owner files themselves, so the gateway reads a request's file afresh each time,
// and writes nothing. It has no locks, queue, caps or expiry: those are the workers' own business.
import { postAnswer } from '../routing/answers.js';
import type { Answer, Requester, Reservation, Router, Step } from '../routing/router.js';
import { decide, type Known, type SessionView } from '../sessions/decide.js';
import { hashId, isIdHash } from '../sessions/ids.js';
import type { Intent, Outcome } from '../sessions/intent.js';
import { isLive, noSessions, type Session, type State, step } from '../sessions/lifecycle.js';
import { chooseWorker, type PlacementView } from '../sessions/placement.js';
import type { RegistryPolicy } from '../sessions/policy.js';
import {
  NO_WORKER,
  noWholeReply,
  type Refusal,
  RefusalError,
  refusalFor,
  refusalIn,
  unreachable,
} from '../sessions/refusals.js';
import type { Worker, Workers } from '../sessions/worker.js';
import { type Log, messageOf } from '../system/log.js';
import { sleep } from '../system/wait.js';
import { Assignments } from './assignments.js';
import { sessionOf } from './entry.js';
import type { OwnerReader } from './store.js';

export interface AttachedContext {
  policy: RegistryPolicy;
  readonly store: OwnerReader;
  readonly workers: Workers;
  readonly log: Log;
  /** Looks for a worker's socket right now, since an owner file can name a worker before its socket has been seen. */
  readonly discover?: (id: string) => Worker | undefined;
}

const FILES_PER_SLICE = 500;

function readSession({ store, log }: AttachedContext, id: string): Session | undefined {
  const hash = hashId(id);
  try {
    const file = store.read(hash);
    return file && sessionOf(file);
  } catch (error) {
    log.error({}, `the owner file ${store.pathOf(hash)} cannot be used: ${messageOf(error)}`);
    // What follows the comma in a system error is a path, which is not for clients.
    const cause = messageOf(error).split(',')[0];
    throw new RefusalError('unavailable', `This session's owner file cannot be used: ${cause}.`);
  }
}

/** `running` holds the IDs and keys of requests in progress, whose owner files may not exist yet. */
export function attachedView(context: AttachedContext, running: Assignments): SessionView<Known> & PlacementView {
  const { workers } = context;
  return {
    policy: { ...context.policy, maxSessions: Infinity },
    workers: { get: (id) => workers.get(id) ?? context.discover?.(id), all: () => workers.all() },
    lastPinned: running.lastPinned,
    canCoordinate: () => true,
    find(id) {
      const owner = workers.get(running.keyOwner(id) ?? '')?.id;
      const session = readSession(context, id) ?? (owner && step(undefined, { type: 'appear', owner }, 0));
      return session ? { session } : undefined;
    },
    // The files do not say which names belong together, so only two owners prove two sessions.
    isSameSession: (one, other) => one.session?.owner === other.session?.owner,
    keyOwner: (key) => readSession(context, key)?.owner ?? running.keyOwner(key),
    queueRefusal: () => NO_WORKER,
  };
}

class AttachedReservation implements Reservation {
  /** The worker that has the request, with the ID and key that lead other requests to it meanwhile. */
  #sentTo: { worker: Worker; names: string[] } | undefined;
  #isFinished = false;

  constructor(
    private readonly context: AttachedContext,
    private readonly running: Assignments,
    private readonly intent: Intent,
    private readonly requester: Requester,
  ) {
    this.#admit();
  }

  send(step: Step): void {
    const { workers } = this.context;
    const worker = this.#sentTo?.worker;
    if (step[0] === 'retry' || step[0] === 'withdraw' || step[0] === 'finish') this.#giveBack();
    if (step[0] === 'retry' && worker) {
      const [, reason, wasSent] = step;
      workers.verify(worker.id, () => {
        if (wasSent && workers.get(worker.id)) this.#refuse(noWholeReply(reason));
        else if (!this.#isFinished) this.#admit({ worker, reason });
      });
    } else if (step[0] === 'withdraw' && step[1]) this.#refuse(step[1]);
    else if (step[0] === 'settle') this.#answer(['settled', this.#settle(step[1], worker) ?? null]);
    else if (step[0] === 'check exit') this.#answer(['exit checked', !worker || workers.hasExited(worker.id)]);
    else if (step[0] === 'finish') {
      this.#isFinished = true;
      if (step[2]) this.#answer(['finished']);
    }
  }

  #admit(failed?: { worker: Worker; reason: string }): void {
    const intent = this.intent;
    const view = attachedView(this.context, this.running);
    try {
      const decision = decide(view, intent);
      if (decision.action === 'refuse') {
        const id = decision.known?.session?.owner;
        this.#refuse({ ...decision.refusal, worker: id === undefined ? undefined : { id } });
      } else if (decision.action === 'owner' || decision.action === 'place') {
        const choice = chooseWorker(view, intent, decision);
        if (!('worker' in choice)) this.#refuse('refusal' in choice ? choice.refusal : NO_WORKER);
        else if (choice.worker === failed?.worker) this.#refuse(unreachable(failed.worker, failed.reason));
        else {
          if (decision.action === 'place') this.running.notePlaced(choice.worker, decision);
          this.#sendTo(choice.worker);
        }
      }
    } catch (error) {
      this.#refuse(refusalIn(error));
    }
  }

  #sendTo(worker: Worker): void {
    const { role, id, key, firstSight } = this.intent;
    const held = [role === 'seed' || firstSight ? id : undefined, role === 'follow' ? undefined : key];
    const names = held.filter((name) => name !== undefined);
    this.#sentTo = { worker, names };
    worker.load.inFlight++;
    if (role === 'seed') worker.load.reserved++;
    for (const name of names) this.running.holdKey(name, worker.id);
    this.#answer(['admission', { to: worker }]);
  }

  #giveBack(): void {
    if (!this.#sentTo) return;
    const { worker, names } = this.#sentTo;
    this.#sentTo = undefined;
    worker.load.inFlight--;
    if (this.intent.role === 'seed') worker.load.reserved--;
    for (const name of names) this.running.dropKey(name, worker.id);
  }

  /** Refuses a reply that names another worker's session. */
  #settle({ succeeded, ids }: Outcome, worker: Worker | undefined): Refusal | undefined {
    // This stands until the next count of the files, so that a run of seeds spreads out.
    if (worker && succeeded && this.intent.role === 'seed') worker.load.sessions.open++;
    try {
      const sessions = ids.map((id) => readSession(this.context, id));
      const foreign = sessions.find((session) => isLive(session?.state) && session?.owner !== worker?.id);
      return foreign && refusalFor('session_owned', foreign);
    } catch (error) {
      return refusalIn(error);
    }
  }

  #refuse(problem: Refusal): void {
    this.#answer(['admission', { refusal: problem }]);
  }

  #answer(answer: Answer): void {
    postAnswer(this.requester, answer);
  }
}

export class AttachedRouter implements Router {
  readonly #running = new Assignments();
  #isStopped = false;

  constructor(private readonly context: AttachedContext) {}

  reserve(intent: Intent, requester: Requester): Reservation {
    return new AttachedReservation(this.context, this.#running, intent, requester);
  }

  configure({ policy }: { policy: RegistryPolicy }): void {
    this.context.policy = policy;
  }

  /** Keeps counting the files. However many there are, that takes a twentieth of the time at most. */
  async start(): Promise<void> {
    while (!this.#isStopped) {
      const startedAtMs = performance.now();
      await this.recount();
      await sleep(Math.max(1000, (performance.now() - startedAtMs) * 20), undefined, { ref: false });
    }
  }

  stop(): void {
    this.#isStopped = true;
  }

  totals(): Record<State, number> {
    const open = [...this.context.workers.all()].reduce((sum, { load }) => sum + load.sessions.open, 0);
    return { ...noSessions(), open };
  }

  /** Counts each worker's open sessions from the files, in slices. */
  async recount(): Promise<void> {
    const { store, workers, log } = this.context;
    const open = new Map<string, number>();
    let seen = 0;
    try {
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
    } catch (error) {
      log.error({}, `cannot count sessions: ${messageOf(error)}`);
    }
  }
}
