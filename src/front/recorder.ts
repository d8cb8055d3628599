// All that a front knows of recovery. recovery/recording/ implements it, and `NO_RECORDER` stands in while it is off.
import type { AcceptedClientSide, AnswerWatch, ReplyHead } from '../proxy/exchange.js';
import type { Answer } from '../routing/router.js';
import type { ReplyKind } from '../rules/classify.js';
import type { ReplyMatch } from '../rules/read-reply.js';
import type { Gap } from '../sessions/gaps.js';
import type { Ending } from '../sessions/intent.js';
import type { Recorded, RecordedReply, Recording, RecoveryOrders } from '../sessions/recorded.js';
import type { MatchedRequest } from './matched-request.js';
import type { RouterChannel } from './router-channel.js';
import type { WholeEvents } from './whole-events.js';

export interface Recorder {
  /** What the journal of the request's session is to keep of it. */
  recordRequest(request: MatchedRequest, client: AcceptedClientSide): Recording | undefined;
  /** Undefined if nothing is wanted of this try at a worker. */
  follow(request: MatchedRequest, orders: RecoveryOrders | undefined, router: RouterChannel): TryRecorder | undefined;
}

/** Records one try at a worker. */
export interface TryRecorder {
  /** Fields to add to the request. */
  readonly requestFields: string[] | undefined;
  /** The router must hear of the reply even if it concerns no session. */
  readonly needsSettling: boolean;
  /** Records a body that did not travel with its request, or the reason why it cannot be. Call it before the reply is settled. */
  recordUpload(body: () => Buffer[] | Gap): Promise<void> | undefined;
  /** `events` is set for an event stream that can be read. `sessionCookie` is the name of the rules' own cookie. */
  recordReply(reply: ReplyToRecord, events: WholeEvents | undefined, sessionCookie: string | undefined): ReplyRecorder;
  /** Whether the reply is a stream that changes nothing, and can go on with another worker's at any time. */
  readonly isRenewable: boolean;
  /** Call it right before the reply's first byte goes to the client. */
  onPassing(): void;
  /** Passes a WebSocket's handshake on, and then each of its messages once that is recorded. */
  relayMessages(
    client: AcceptedClientSide,
    fields: string[],
    owner: RelayOwner,
    answers: AnswerWatch | undefined,
  ): Relay | undefined;
}

export interface ReplyToRecord {
  readonly head: ReplyHead;
  readonly kind: ReplyKind;
  readonly found: ReplyMatch;
  /** The fields that replace those of their names on the way to the client. */
  readonly addedFields: string[] | undefined;
}

/** Records one reply, whole or a part at a time. */
export interface ReplyRecorder {
  /** Set if the head is all that there is to record: a WebSocket's handshake, or a stream that is left out. */
  readonly headOnly: Recorded<RecordedReply> | undefined;
  /** Whether more than noise has come since the last part. Noise is any event that says nothing about the session. */
  readonly hasNews: boolean;
  /** `coding` is the body's, which a translation may have changed. */
  whole(body: Buffer, coding: string | undefined): Recorded<RecordedReply>;
  /** The next part of a reply that streams. Undefined if these pieces bring nothing to record. */
  part(pieces: Buffer[], isLast: boolean): Promise<Recorded<RecordedReply> | undefined>;
}

export interface RelayOwner {
  onClientData(): void;
  onOver(ending: Ending): void;
}

/** Takes a request's place towards the router, once that request has become a recorded WebSocket. */
export interface Relay {
  receive(answer: Answer): void;
  stop(): void;
}

export const NO_RECORDER: Recorder = { recordRequest: () => undefined, follow: () => undefined };
