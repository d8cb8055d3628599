// Bridges between the callback interface and `Router`, for the parts that do not speak `Router` yet.
import type { Admission, Ending, Intent, Outcome, ReplyPart } from '../sessions/intent.js';
import type { Refusal } from '../sessions/refusals.js';
import type { Router } from './router.js';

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

export function deskOf(router: Router): Desk {
  return {
    ticket(intent, holder) {
      let reservation: ReturnType<Router['reserve']>;
      let settled: (refusal: Refusal | undefined) => void;
      let transferred: (base64: string | null) => void;
      let finished: (() => void)[] | 'over' | undefined;
      return {
        admit() {
          reservation = router.reserve(intent, {
            receive(answer) {
              if (answer[0] === 'admission') holder.onAdmission(answer[1]);
              else if (answer[0] === 'settled') settled(answer[1] ?? undefined);
              else if (answer[0] === 'transferred') transferred(answer[1]);
              else if (answer[0] === 'cut') holder.onCut(answer[1]);
              else if (answer[0] === 'revoked') holder.onRevoked(answer[1]);
              else {
                const all = Array.isArray(finished) ? finished : [];
                finished = 'over';
                for (const done of all) done();
              }
            },
          });
        },
        retry: (reason, wasSent = false) => finished || reservation.send(['retry', reason, wasSent]),
        withdraw: (refusal) => finished || reservation.send(['withdraw', refusal ?? null]),
        settle(outcome, done) {
          settled = done;
          if (!finished) reservation.send(['settle', outcome]);
        },
        transfer(part, done) {
          transferred = done;
          if (!finished) reservation.send(['transfer', part]);
        },
        touch: () => finished || reservation.send(['touch']),
        markEndless: () => finished || reservation.send(['endless']),
        finish(ending, done) {
          if (finished === 'over') done?.();
          else if (finished) finished.push(done ?? (() => {}));
          else {
            finished = done ? [done] : 'over';
            reservation.send(['finish', ending, done !== undefined]);
          }
        },
      };
    },
  };
}
