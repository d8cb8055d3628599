// The one interface between a front, which moves a request's bytes, and whoever decides where the request goes.
//
// A front asks a router to reserve a place for a request. From then on the two exchange messages: the front sends the
// request's steps, and the router sends answers. Both are plain data, so the same messages cross between processes and
// between hosts (see remote-router.ts), where their names are part of the protocol (see fleet/wire-format.ts).
//
// An answer never arrives before `reserve` or `send` has returned (see answers.ts), so neither side has to guard against being
// entered twice. Answers arrive in the order in which they were given, and one may still arrive after `finish`.
import type { Admission, Ending, Intent, Outcome, ReplyPart, SeedRefusal } from '../sessions/intent.js';
import type { RecordedPart } from '../sessions/recorded.js';
import type { Refusal } from '../sessions/refusals.js';

export type Step =
  /** Asks for a new admission. The request never left, or, with `wasSent`, may go again only if its worker is dead. */
  | [name: 'retry', reason: string, wasSent: boolean]
  /** The request never left, and the front gives up on it. A refusal comes back as its admission. */
  | [name: 'withdraw', refusal: Refusal | null]
  /** Records what the reply means. The client may see the reply once `settled` has come with no refusal. */
  | [name: 'settle', outcome: Outcome]
  /** Adds a further part of the request or of its reply to the journal. `recorded` answers it. */
  | [name: 'record', part: RecordedPart]
  /** Stores or fetches one part of a long saved reply, and is answered by `transferred`. */
  | [name: 'transfer', part: ReplyPart]
  /** The request is a WebSocket whose client has just sent something. Only that now keeps its session from idling. */
  | [name: 'touch']
  /** The request is a stream that nothing should wait for: no stopping gateway, no other request, no app's close. */
  | [name: 'endless']
  /** The worker has turned this seed away. */
  | [name: 'turned away', how: SeedRefusal]
  /** The worker has left a WebSocket's message unanswered for too long. The session is lost, and keeps its seat until `finish`. */
  | [name: 'hung']
  /** Asks whether the worker has exited, since a reply has ended with its connection. `exit checked` answers it. */
  | [name: 'check exit']
  /** `limits.reply_timeout` has passed. A session that has a worker of its own is then lost. */
  | [name: 'overdue']
  /** Gives back all that the request holds. Send it once, and nothing after it. `finished` answers it if asked to. */
  | [name: 'finish', ending: Ending, wantsAnswer: boolean];

export type Answer =
  /** Answers the reservation itself, a `retry`, or a `withdraw` with a refusal. It may come after a long wait. */
  | [name: 'admission', admission: Admission]
  | [name: 'settled', refusal: Refusal | null]
  /** False if the request's worker has lost the session, so that the part must not be passed on. */
  | [name: 'recorded', isRecorded: boolean]
  /** The part in base64, or null after a failure. */
  | [name: 'transferred', base64: string | null]
  /** False also where the worker's process cannot be seen. */
  | [name: 'exit checked', hasExited: boolean]
  /** The ending is recorded, so the client's next request will meet its consequences. */
  | [name: 'finished']
  /** The request must stop now, because its session can no longer be trusted. */
  | [name: 'cut', refusal: Refusal]
  /** The host that admitted the request is out of reach. Send `retry` if nothing has left, and otherwise stop. */
  | [name: 'revoked', refusal: Refusal];

/** The front's side of one request. */
export interface Requester {
  receive(answer: Answer): void;
}

/** The router's side of one request. */
export interface Reservation {
  send(step: Step): void;
}

export interface Router {
  reserve(intent: Intent, requester: Requester): Reservation;
}
