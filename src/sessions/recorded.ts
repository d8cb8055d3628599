// Requests and replies as a journal keeps them. They hold the IDs that the client knows, whatever a later worker calls
// the session. A body has one character for each byte.

export interface RecordedRequest {
  readonly method: string;
  readonly target: string;
  readonly fields: string[];
  readonly body: string;
  /** It changes no state, so a replay can leave it out if its reply never came. */
  readonly isSafe?: true;
  /** It opens a WebSocket whose messages are the session's calls. */
  readonly hasMessages?: true;
}

/** A server-sent event's name and data, or `text` or `binary` and a WebSocket's message. */
export type RecordedEvent = [name: string, data: string];

/** A whole reply, or as much of a stream as the client is about to see. */
export interface RecordedReply {
  /** The status and the next three are only in a reply's first part. */
  readonly status?: number;
  /** The IDs that the reply names, other than the request's own. */
  readonly ids?: string[];
  /** Those of `ids` that are in no cookie. Another worker may choose others in their place. */
  readonly minted?: string[];
  /** The session cookie that the reply sets, as `name=value`. */
  readonly cookie?: string;
  /** Decompressed. A long body has only its `digest`. */
  readonly body?: string;
  readonly digest?: string;
  readonly events?: RecordedEvent[];
  /** More of the reply will follow. */
  readonly goesOn?: true;
}

/** `skip` leaves a call out of the journal. After `never`, the session cannot be rebuilt. */
export type Recorded<What> = What | 'skip' | 'never';

/**
 * What a front tells the router of a request, for its session's journal. With `marksDelivery` the front is another process
 * on the same host, and wants a `DeliveryMark`.
 *
 * Hosts of the first release cannot translate IDs, and look like hosts with recovery off. So a request from a `host without
 * recovery` counts as `never`, and may not reach a session whose ID changed in a rebuild.
 */
export type Recording =
  Recorded<{ readonly request: RecordedRequest; readonly marksDelivery?: boolean }> | 'host without recovery';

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
}
