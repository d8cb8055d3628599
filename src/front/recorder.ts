// All that a front knows of recovery. recovery/recording/ implements it, and `NO_RECORDER` stands in while it is off.
import type { AcceptedClientSide, ReplyHead } from '../proxy/exchange.js';
import type { Answer } from '../routing/router.js';
import type { ReplyMatch } from '../rules/read-reply.js';
import type { Translation } from '../rules/translate.js';
import type { Ending } from '../sessions/intent.js';
import type { Recorded, RecordedReply, Recording, RecoveryOrders } from '../sessions/recorded.js';
import type { MatchedRequest } from './matched-request.js';
import type { RouterChannel } from './router-channel.js';

export interface Recorder {
  /** What the journal of the request's session is to keep of it. */
  recordRequest(request: MatchedRequest, client: AcceptedClientSide): Recording | undefined;
  /** Undefined if the router wants nothing recorded of this try at a worker. */
  follow(
    request: MatchedRequest,
    orders: RecoveryOrders | undefined,
    translation?: Translation,
  ): TryRecorder | undefined;
}

/** Records one try at a worker. */
export interface TryRecorder {
  /** Fields to add to the request. */
  readonly requestFields: string[];
  recordReply(head: ReplyHead, found: ReplyMatch): ReplyRecorder;
  /** Call it right before the reply's first byte goes to the client. */
  onPassing(): void;
  /** Passes a WebSocket's handshake on, and then each of its messages once that is recorded. */
  relayMessages(
    client: AcceptedClientSide,
    fields: string[],
    router: RouterChannel,
    owner: RelayOwner,
  ): Relay | undefined;
}

/** Records one reply, whole or a part at a time. */
export interface ReplyRecorder {
  /** `coding` is the body's, which a translation may have changed. */
  whole(body: Buffer, coding: string | undefined): Recorded<RecordedReply>;
  /** A WebSocket's handshake, or the head of an endless stream. */
  endless(): Recorded<RecordedReply>;
  /** The events that these pieces of a stream complete. Undefined if there is nothing new to record. */
  events(pieces: Buffer[], isLast: boolean): Recorded<RecordedReply> | undefined;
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
