// Requests and replies as a journal keeps them. They hold the IDs that the client knows, whatever a later worker calls
// the session.

import type { Gap } from './gaps.js';

/** `skip` leaves a call out of the journal. */
export type Recorded<What> = What | 'skip' | Gap;

/** A body up to this length travels with its request. A longer one, or one of unknown length, follows in parts. */
export const INLINE_BODY_BYTES = 64 * 1024;

/** What an MCP request is, as far as recovery cares. */
export interface RpcCall {
  /** Its JSON-RPC ID, as JSON. */
  readonly id?: string;
  /** The ID of the call that it cancels. */
  readonly cancels?: string;
  /** The tools that it calls, unless a route says whether it may be replayed. */
  readonly tools?: string[];
  /** It answers a question of the server's. */
  readonly isAnswer?: true;
  /** It opens the stream on which the server may ask a question, or resumes a call's stream. */
  readonly listens?: true;
}

export interface RecordedRequest {
  readonly method: string;
  readonly target: string;
  readonly fields: string[];
  /** Undefined if the body follows in parts. */
  readonly body: Buffer | undefined;
  /** It changes no state, so a replay can leave it out if its reply never came. */
  readonly isSafe?: true;
  /** It opens a WebSocket whose messages are the session's calls. */
  readonly hasMessages?: true;
  readonly rpc?: RpcCall;
}

/**
 * A server-sent event, or `text` or `binary` and a WebSocket's message. An event that says nothing about the session has
 * the empty name and no data, and is kept only for its ID, with which a client can resume the stream.
 */
export type RecordedEvent = [name: string, data: Buffer, id?: string];

/** What a journal keeps of a whole body, decompressed. */
export interface RecordedBody {
  readonly body?: Buffer;
  /** In place of a long body: the hash of its bytes, and of its JSON without the ignored fields. */
  readonly hashes?: [bytes: string, json?: string];
  /** In place of `hashes`, in journals of the first version. */
  readonly digest?: string;
}

/** A whole reply, or as much of a stream as the client is about to see. */
export interface RecordedReply extends RecordedBody {
  /** The status and the next five are only in a reply's first part. */
  readonly status?: number;
  /** The IDs that the reply names, other than the request's own. */
  readonly ids?: string[];
  /** Those of `ids` that are in no cookie. Another worker may choose others in their place. */
  readonly minted?: string[];
  /** The session cookie that the reply sets, as `name=value`. */
  readonly cookie?: string;
  /** The values in its head that a later request might bring back. */
  readonly given?: [field: string, value: string][];
  /** It is a stream that may stay open for as long as its client does. */
  readonly isOpenEnded?: true;
  readonly events?: RecordedEvent[];
  /** In place of `events`, for any other body that streams: the length and the hash of its next bytes, decompressed. */
  readonly piece?: [bytes: number, hash: string];
  /** More of the reply will follow. */
  readonly goesOn?: true;
  /** The tools that an MCP server lists in this reply, each with whether a second call of it could do harm. */
  readonly tools?: [name: string, isRisky: boolean][];
}

/** A further part of a reply that streams, a message from a WebSocket's client, or a part of a request's body. */
export type RecordedPart =
  Recorded<RecordedReply> | { readonly message: RecordedEvent } | { readonly upload: Buffer; readonly rpc?: RpcCall };

/**
 * What a front tells the router of a request, for its session's journal. With `marksDelivery` the front is another process
 * on the same host, and wants a `DeliveryMark`.
 *
 * Hosts of the first release cannot translate IDs, and look like hosts with recovery off. So a request from a `host without
 * recovery` leaves a gap, and may not reach a session whose ID changed in a rebuild.
 */
export type Recording =
  Recorded<{ readonly request: RecordedRequest; readonly marksDelivery?: boolean }> | 'host without recovery';

/** Whether recovery takes the request for a call that may change its session, be it one that a journal can hold or not. */
export function mayChange({ recording }: { readonly recording?: Recording }): boolean {
  if (typeof recording === 'object') return !recording.request.isSafe;
  return recording !== undefined && !['skip', 'stream', 'host without recovery'].includes(recording);
}

/** Whether the request opens a stream on which an MCP client listens. */
export function listens({ recording }: { readonly recording?: Recording }): boolean {
  return typeof recording === 'object' && recording.request.rpc?.listens === true;
}

/** What the router asks of the front that sends a call. */
export interface RecoveryOrders {
  /** The journal wants the reply, if the request has a session by then. */
  readonly isRecorded: boolean;
  /** If the worker fails, the front may ask to send the request again, as the session can be rebuilt. */
  readonly mayResend: boolean;
  readonly deliveryMark?: DeliveryMark;
}

/** A line that a front appends to a journal right before it passes a reply on (see recovery/journal/entries.ts). */
export interface DeliveryMark {
  readonly path: string;
  readonly line: string;
}

/** What a session keeps of its rebuilds. */
export interface Recovered {
  readonly count: number;
  /** Pairs of an ID that the client knows, and the one that the present owner has chosen in its place. */
  readonly ids: [client: string, worker: string][];
  /** The same for the last event of each of its latest streams. The empty ID stands for no event. */
  readonly eventIds?: [client: string, worker: string][];
}
