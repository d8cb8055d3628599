// All that a front decides about one request. Nothing here does I/O, reads a clock or waits.
//
// `step` takes the request's state and one event, and gives the next state and the actions to carry out, in their order.
// proxied-request.ts turns the news of the client, the worker and the router into events, and carries out the actions.
// Each change of phase goes through the table in request-phases.ts, so news that comes too late gives no action.
import type { Step } from '../routing/router.js';
import type { Admission, Ending, Forwarding, SavedReply } from '../sessions/intent.js';
import { noWholeReply, type Refusal, refusal } from '../sessions/refusals.js';
import { awaitsClearance, nextPhase, type Phase, type PhaseEvent } from './request-phases.js';

export interface RequestState {
  readonly phase: Phase;
  /** How many times the request has been sent again after it had reached a worker, for a route's `rerun` or a rebuild. */
  readonly resends: number;
  readonly hasClientLeft: boolean;
  /** While the router records an early end: how the request ends, and the refusal that its client is to get. */
  readonly end: { readonly ending: Ending; readonly refusal: Refusal } | undefined;
}

export const START: RequestState = { phase: 'identifying', resends: 0, hasClientLeft: false, end: undefined };

/** What is true of the request when an event comes. A step only reads it. */
export interface RequestFacts {
  /** These two are as in `CallKind`. */
  readonly isTracked: boolean;
  readonly outlivesClient: boolean;
  /** It has an ID, whether or not a session has that ID. */
  readonly namesSession: boolean;
  /** How many reruns its route allows. */
  readonly rerunLimit: number;
  /** The router has said that the request's session could be rebuilt. */
  readonly mayResend: boolean;
  /** Some of the request has left for its present worker. */
  readonly wasSent: boolean;
  /** All of the request has been read from its client. */
  readonly hasWholeRequest: boolean;
  /** All of its body is at hand, and its client has seen nothing of a reply but a stream's head and noise. */
  readonly isRepeatable: boolean;
  /** Its reply is a stream that can go on with another worker's even while it passes. */
  readonly isRenewable: boolean;
  /** Of a stream that is recorded as it passes: whether more is to come, or only its end is still to be written. */
  readonly recordedStream: 'passing' | 'passed' | undefined;
  /** Whether this refusal should not stop the request, but have it go on as if it had named no session. */
  goesOnWithoutSession(problem: Refusal): boolean;
}

/**
 * What must come next, before the client may see a reply. An event stream's early events pass before its outcome is known,
 * so with `early check` the router first checks that its session is still whole.
 */
export type ReplyNeed = 'early check' | 'body' | 'settling' | 'nothing';

export type RequestEvent =
  /** The rules have read all that they need of the request. */
  | [name: 'identified']
  /** The request is a health check that no worker need see. */
  | [name: 'identified health check']
  // From the router, as in `Answer`.
  | [name: 'admission', admission: Admission]
  | [name: 'settled', problem: Refusal | null]
  | [name: 'cut', problem: Refusal]
  | [name: 'revoked', problem: Refusal]
  | [name: 'finished']
  /** No byte reached the worker. `reason` is the system's code for why. */
  | [name: 'unsent', reason: string]
  /** The request may have run, and its reply is missing or cut short. */
  | [name: 'worker failed', reason: string]
  | [name: 'reply began']
  /** The rules have read the reply's head, or its body too. */
  | [name: 'reply needs', need: ReplyNeed]
  /** The worker has finished the request, and its reply is one that the route's `rerun.on_reply` describes. */
  | [name: 'run failed', problem: Refusal]
  /** The request's body had to be held after its admission, and could not be. */
  | [name: 'body failed', problem: Refusal]
  /** The rules cannot pass the reply on. */
  | [name: 'reply withheld', problem: Refusal, ending: Ending]
  | [name: 'reply overdue']
  /** All pieces of a recorded stream have passed. With `wasMissed`, the client had left before one of its events. */
  | [name: 'stream passed', wasMissed: boolean]
  /** The end of a recorded stream has not followed its client's leaving in time. */
  | [name: 'stream end overdue']
  /** A long saved reply has been released, or cannot be read, before all of it has passed. */
  | [name: 'saved reply gone']
  | [name: 'client left']
  /** The gateway is stopping, and can wait no longer. */
  | [name: 'stop']
  /** The reply has left in full, or the WebSocket is over. */
  | [name: 'over', ending: Ending];

export type Action =
  | [name: 'reserve']
  /** Reads the request again as if it had named no session. */
  | [name: 'forget session']
  | [name: 'tell router', step: Step]
  | [name: 'forward', forwarding: Forwarding]
  /** Closes the connection to the worker. */
  | [name: 'drop worker']
  /** Forgets the last try, before another. `hadReply` says that the bytes which the request holds are that reply's. */
  | [name: 'forget try', why: string, hadReply: boolean]
  | [name: 'read head']
  | [name: 'read body']
  /** Asks the router whether the reply's session has been closed or lost. */
  | [name: 'check early']
  /** Gives the router the reply's outcome. */
  | [name: 'settle']
  | [name: 'relay']
  | [name: 'end stream']
  | [name: 'await stream end']
  | [name: 'repeat', saved: SavedReply, owner: string]
  | [name: 'answer health check']
  | [name: 'answer refusal', problem: Refusal]
  /** Closes the client's connection and the worker's, so that neither sees a clean end. A stream may first say why. */
  | [name: 'abort', problem?: Refusal]
  /** Frees what the request holds, and logs it. Every request ends with this, once. */
  | [name: 'clean up', ending: Ending];

export interface StepResult extends RequestState {
  readonly actions: readonly Action[];
}

/** The router gives up sooner on a call that is to blame. */
const MAX_RESENDS = 8;
const MAX_SEED_RESENDS = 2;
const OWN_SHORTAGES = ['EMFILE', 'ENFILE', 'ENOBUFS', 'ENOMEM', 'EADDRNOTAVAIL'];
const STOPPED_UNSENT = refusal('unavailable', 'The gateway is stopping. Nothing was sent; try again.');
const STOPPED_SENT = refusal('worker_failed', 'The gateway stopped before the reply came. The request may have run.');

export function step(state: RequestState, event: RequestEvent, facts: RequestFacts): StepResult {
  const next = new NextStep(state, facts);
  next.take(event);
  return next;
}

/** A copy of the state that one event changes, and the actions so far. */
class NextStep implements StepResult {
  phase: Phase;
  resends: number;
  hasClientLeft: boolean;
  end: RequestState['end'];
  readonly actions: Action[] = [];
  readonly #facts: RequestFacts;

  constructor(state: RequestState, facts: RequestFacts) {
    this.phase = state.phase;
    this.resends = state.resends;
    this.hasClientLeft = state.hasClientLeft;
    this.end = state.end;
    this.#facts = facts;
  }

  take(event: RequestEvent): unknown {
    switch (event[0]) {
      case 'identified':
        return this.phase === 'identifying' && this.#enter('admit', ['reserve']);
      case 'identified health check':
        return this.#enter('answer', ['answer health check']);
      case 'admission':
        return this.phase === 'admitting' && this.#onAdmission(event[1]);
      case 'reply began':
        return this.phase === 'forwarding' && this.#enter('inspect', ['read head']);
      case 'reply needs':
        return this.phase === 'inspecting' && this.#onReplyNeeds(event[1]);
      case 'settled':
        return this.#onSettled(event[1]);
      case 'over':
        return this.#finish(event[1]);
      case 'unsent':
        return this.#onUnsent(event[1]);
      case 'worker failed':
        return this.#onWorkerFailed(event[1]);
      case 'run failed':
        return this.#onRunFailed(event[1]);
      case 'reply withheld':
        return this.#refuse(event[1], event[2]);
      case 'body failed':
        return this.phase === 'forwarding' && this.#enter('admit', ['tell router', ['withdraw', event[1]]]);
      case 'reply overdue':
        if (this.phase === 'forwarding') this.#tell(['overdue']);
        return this.#interrupt(noWholeReply('limits.reply_timeout passed'), 'worker_dropped');
      case 'cut':
        return this.#followsSession(event[1]) || this.#interrupt(event[1], 'done');
      case 'revoked':
        return this.#onRevoked(event[1]);
      case 'finished':
        return this.#onEndingRecorded();
      case 'stream passed':
        return this.hasClientLeft ? this.#abort(event[1] ? 'client_left' : 'done') : this.actions.push(['end stream']);
      case 'stream end overdue':
        return this.#abort('client_left');
      case 'saved reply gone':
        return this.#abort('done');
      case 'client left':
        return this.#onClientLeft();
      case 'stop':
        return this.#interrupt(
          this.#facts.wasSent || this.resends > 0 ? STOPPED_SENT : STOPPED_UNSENT,
          'gateway_stopped',
        );
    }
  }

  /** The only place where the phase changes. If the event applies in this phase, adds the action and says so. */
  #enter(event: PhaseEvent, action?: Action): boolean {
    const next = nextPhase(this.phase, event);
    if (!next) return false;
    this.phase = next;
    if (action) this.actions.push(action);
    return true;
  }

  #tell(message: Step): void {
    this.actions.push(['tell router', message]);
  }

  #onAdmission(admission: Admission): void {
    if ('to' in admission) this.#enter('forward', ['forward', admission]);
    else if ('saved' in admission) {
      // A long saved reply is fetched a part at a time, for which the reservation must stay.
      const isInParts = admission.saved.bytes !== undefined;
      if (!isInParts) this.#tell(['finish', 'done', false]);
      this.#enter(isInParts ? 'relay' : 'answer', ['repeat', admission.saved, admission.owner]);
    } else if (admission.refusal.hangUp) this.#abort('done');
    else if (this.#facts.goesOnWithoutSession(admission.refusal)) {
      this.#tell(['finish', 'done', false]);
      this.actions.push(['forget session'], ['reserve']);
    } else this.#refuse(admission.refusal, 'done');
  }

  #onReplyNeeds(need: ReplyNeed): void {
    if (need === 'early check') this.#enter('check', ['check early']);
    else if (need === 'body') this.actions.push(['read body']);
    else if (need === 'settling') this.#enter('settle', ['settle']);
    else this.#relay();
  }

  #onSettled(problem: Refusal | null): void {
    if (this.phase !== 'checking' && this.phase !== 'settling') return;
    if (problem) this.#followsSession(problem) || this.#refuse(problem, 'done');
    else if (this.phase === 'checking') this.#enter('inspect', ['read body']);
    else this.#relay();
  }

  #relay(): void {
    if (this.hasClientLeft) this.#abort('unseen');
    else this.#enter('relay', ['relay']);
  }

  #onUnsent(reason: string): void {
    if (this.phase !== 'forwarding' || !this.#enter('admit')) return;
    if (this.hasClientLeft) this.#abort('client_left');
    // The gateway's own shortage says nothing about the worker, and would meet the request at any other too.
    else if (OWN_SHORTAGES.includes(reason))
      this.#tell([
        'withdraw',
        refusal('unavailable', `The gateway cannot open a connection (${reason}). Nothing was sent.`),
      ]);
    else this.#tell(['retry', reason, false]);
  }

  #onWorkerFailed(reason: string): void {
    if (this.#leavesToBeResent(`no whole reply came (${reason})`)) this.#tell(['retry', reason, true]);
    else if (this.phase !== 'refusing') this.#interrupt(noWholeReply(reason), 'worker_dropped');
  }

  /** No part of the request is still running on its worker, so a request without a session can go to any other. */
  #onRunFailed(problem: Refusal): void {
    if (this.#facts.namesSession || !this.#leavesToBeResent(problem.message))
      return void this.#refuse(problem, 'worker_dropped');
    this.#tell(['finish', 'done', false]);
    this.actions.push(['reserve']);
  }

  /** If the refusal only says that the session is leaving its worker, the request follows it. Says whether it does. */
  #followsSession({ sendAgain, message }: Refusal): boolean {
    if (!sendAgain) return false;
    if (this.#leavesToBeResent(message)) this.#tell(['retry', message, this.#facts.wasSent]);
    // A request that is being admitted again has left that worker, whether just now or earlier.
    return this.phase === 'admitting';
  }

  /** Takes the request from its worker, if it may be sent once more, and says whether it did. */
  #leavesToBeResent(why: string): boolean {
    const { mayResend, namesSession, rerunLimit, isRepeatable } = this.#facts;
    const resendLimit = mayResend ? (namesSession ? MAX_RESENDS : MAX_SEED_RESENDS) : 0;
    if (this.resends >= Math.max(resendLimit, rerunLimit)) return false;
    const mayLeave = awaitsClearance(this.phase) || (this.phase === 'relaying' && this.#facts.isRenewable);
    if (!mayLeave || this.hasClientLeft || !isRepeatable) return false;
    this.resends++;
    this.actions.push(['drop worker'], ['forget try', why, this.phase !== 'forwarding']);
    return this.#enter('admit');
  }

  #onRevoked(problem: Refusal): void {
    if (this.phase === 'forwarding' && !this.#facts.wasSent) {
      this.actions.push(['drop worker']);
      this.#onUnsent(problem.message);
    } else if (this.phase !== 'admitting') this.#interrupt(problem, 'link_broke');
  }

  #onClientLeft(): void {
    const { outlivesClient, hasWholeRequest, recordedStream } = this.#facts;
    this.hasClientLeft = true;
    if (recordedStream === 'passed') this.#abort('done');
    // A client may hang up on a stream once it has the last event. The journal needs the stream's end, which follows at once.
    else if (recordedStream === 'passing' && this.phase === 'relaying') this.actions.push(['await stream end']);
    else if (!(awaitsClearance(this.phase) && outlivesClient && hasWholeRequest)) this.#abort('client_left');
  }

  /** Ends the request early: with a refusal if the client can still get one, and otherwise by closing on it. */
  #interrupt(problem: Refusal, ending: Ending): void {
    if (this.#enter('cut', ['tell router', ['finish', ending, true]])) this.end = { ending, refusal: problem };
    else if (this.phase === 'cutting' || this.phase === 'finished') return;
    else if (!nextPhase(this.phase, 'refuse')) this.#abort(ending);
    else if (this.#facts.wasSent) this.#refuse(problem, ending);
    // The router may be out of reach, so a refusal might go unrecorded. A closed connection makes the client resend.
    else if (this.#facts.isTracked && ending !== 'done') this.#abort(ending);
    else {
      this.actions.push(['drop worker']);
      this.#tell(['withdraw', null]);
      this.#refuse(problem, ending);
    }
  }

  /** The client gets the refusal only once the router has recorded the ending. */
  #refuse(problem: Refusal, ending: Ending): void {
    if (this.#enter('refuse', ['tell router', ['finish', ending, true]])) this.end = { ending, refusal: problem };
  }

  #onEndingRecorded(): void {
    const { end } = this;
    if (end && this.phase === 'cutting') this.#abort(end.ending, end.refusal);
    else if (!end || this.phase !== 'refusing') return;
    else if (this.hasClientLeft) this.#abort('client_left');
    else this.#enter('answer', ['answer refusal', end.refusal]);
  }

  #abort(ending: Ending, problem?: Refusal): void {
    if (this.phase === 'finished') return;
    if (!this.#facts.wasSent) this.#tell(['withdraw', null]);
    this.actions.push(['abort', problem]);
    this.#finish(ending);
  }

  #finish(ending: Ending): void {
    if (this.#enter('finish', ['tell router', ['finish', ending, false]])) this.actions.push(['clean up', ending]);
  }
}
