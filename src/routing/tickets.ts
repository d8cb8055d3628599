// Bridges between the callback interface and `Router`, for the parts that do not speak `Router` yet.
import type { Admission, Ending, Intent, Outcome, ReplyPart } from '../sessions/intent.js';
import type { Refusal } from '../sessions/refusals.js';
import { postAnswer } from './answers.js';
import { DeskServer, RemoteDesk, type TicketAnswer, type TicketMessage } from './remote-router.js';
import type { Answer, Reservation, Router, Step } from './router.js';

/** The front's side of one request. Any call may come before the call that caused it returns. */
export interface Holder {
  onAdmission(admission: Admission): void;
  /** The request must stop now. */
  onCut(refusal: Refusal): void;
  /** The host that admitted it is out of reach: `retry` if nothing has left, else stop with this refusal. */
  onRevoked(refusal: Refusal): void;
}

/** One request's place with the sessions, from `admit` to `finish`. */
export interface Ticket {
  admit(): void;
  /** Admits the request anew. It provably never left, or with `wasSent` it goes again only if its worker is dead. */
  retry(reason: string, wasSent?: boolean): void;
  /** The request never left, and the front gives up on it. A refusal comes back as its admission. */
  withdraw(refusal?: Refusal): void;
  /** Records an outcome. The reply may pass once `done` is called with no refusal. */
  settle(outcome: Outcome, done: (refusal: Refusal | undefined) => void): void;
  /** Stores or fetches one part of a long saved reply. `done` gets the part in base64, or null after a failure. */
  transfer?(part: ReplyPart, done: (base64: string | null) => void): void;
  /** The request is a WebSocket whose client has just been heard: from now on, only that keeps it from idling. */
  touch(): void;
  /** The request is a stream that nothing waits for: no stopping gateway, no other request, and no app's close. */
  markEndless?(): void;
  /** Gives back all that the reservation holds. Only the first call counts. `done` says that the ending is recorded. */
  finish(ending: Ending, done?: () => void): void;
}

export interface Desk {
  ticket(intent: Intent, holder: Holder): Ticket;
}

export function routerOf(desk: Desk): Router {
  return {
    reserve(intent, requester) {
      const server = new DeskServer(desk, ([name, , value]) => postAnswer(requester, [name, value] as Answer));
      server.receive(['admit', 0, intent]);
      return { send: ([name, ...values]) => server.receive([name, 0, ...values] as TicketMessage) };
    },
  };
}

export function deskOf(router: Router): Desk {
  return {
    ticket(intent, holder) {
      let reservation: Reservation;
      const receive = ([name, value]: Answer) => desk.receive([name, 1, value] as TicketAnswer);
      const desk = new RemoteDesk(([name, , ...values]) => {
        if (name === 'admit') reservation = router.reserve(intent, { receive });
        else reservation.send([name, ...values] as Step);
      });
      return desk.ticket(intent, holder);
    },
  };
}
