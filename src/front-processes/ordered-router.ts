// What the primary puts between one of several fronts and the router, so that a resend through this front cannot overtake
// the news of another front's death (routing/calls-in-flight.ts).
import { postAnswer } from '../routing/answers.js';
import { type Caller, type CallsInFlight, endsTheWait, mustCountOnce } from '../routing/calls-in-flight.js';
import type { Requester, Reservation, Router, Step } from '../routing/router.js';
import type { Intent } from '../sessions/intent.js';

export class OrderedRouter implements Router {
  constructor(
    readonly router: Router,
    /** All fronts share it. */
    readonly calls: CallsInFlight,
    readonly front: Caller,
  ) {}

  reserve(intent: Intent, requester: Requester): Reservation {
    // A resend names its session just as the first call did, so no further name of the session matters.
    const session = mustCountOnce(intent) ? (intent.id ?? intent.maybeIds?.[0]) : undefined;
    if (session === undefined) return this.router.reserve(intent, requester);
    return new OrderedCall(this, session, intent, requester);
  }
}

class OrderedCall implements Reservation {
  #reservation: Reservation | undefined = undefined;
  /** The steps that came while the call waited. */
  #early: Step[] | undefined = undefined;
  #isListed = true;

  constructor(
    private readonly way: OrderedRouter,
    private readonly session: string,
    private readonly intent: Intent,
    private readonly requester: Requester,
  ) {
    way.calls.afterOthers(session, way.front, () => {
      if (!this.#isListed) return;
      this.#reservation = way.router.reserve(intent, requester);
      for (const step of this.#early ?? []) this.#reservation.send(step);
    });
    way.calls.add(session, way.front);
  }

  send(step: Step): void {
    if (this.#isListed && endsTheWait(step, this.intent)) {
      this.#isListed = false;
      this.way.calls.remove(this.session, this.way.front);
    }
    if (this.#reservation) this.#reservation.send(step);
    else if (step[0] !== 'finish') this.#early = [...(this.#early ?? []), step];
    else if (step[2]) postAnswer(this.requester, ['finished']);
  }
}
