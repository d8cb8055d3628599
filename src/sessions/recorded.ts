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

/** What a session keeps of its rebuilds. */
export interface Recovered {
  readonly count: number;
  /** Pairs of an ID that the client knows, and the one that the present owner has chosen in its place. */
  readonly ids: [client: string, worker: string][];
}

/** Where and what a front appends to say that it is about to pass a reply on (see journal/entries.ts). */
export interface DeliveryMark {
  readonly path: string;
  readonly line: string;
}
