// What a request and its reply mean for sessions. The rules produce these values, and a router acts on them. All of it
// is plain data that crosses between processes and hosts, so a field is only ever added, and never renamed.
import type { DeliveryMark, Recorded, RecordedReply, RecordedRequest, Recovered } from './recorded.js';
import type { Refusal } from './refusals.js';
import type { Destination } from './worker.js';

/**
 * `follow` goes to the worker that owns a key, and `coordinated` would need all workers at once.
 * A request that ignores sessions is a `use` with no ID.
 */
export type Role = 'seed' | 'use' | 'end' | 'close' | 'follow' | 'coordinated';

/** What a request means for sessions. */
export interface Intent {
  role: Role;
  id: string | undefined;
  /** A second ID beside the one in the body. It must not name another session. */
  otherId?: string;
  /** `id` is in the path as written, and `otherId` is what a server that decodes the path first would read. */
  ambiguousPath?: true;
  /** IDs that the request may name, while the session cookie's name is unknown. The first with a record counts. */
  maybeIds?: string[];
  /** An ID that has no owner starts a session, instead of being refused as lost. */
  firstSight?: boolean;
  /** The session is over when this request is. */
  lastsAsStream?: boolean;
  /** The session is a group of requests. It lasts while any of them runs, and is lost if one leaves early. */
  group?: true;
  /** Which member of its group the request is, where the rules can tell. */
  member?: number;
  /** The request goes to the one worker that gets all such requests. */
  pinned?: true;
  /** The request is sent again if its worker dies, and waits for a worker if none is ready. */
  reruns?: true;
  /** The session is a cookie's. It is open once its client has returned the cookie, and never waits for room. */
  visitor?: true;
  /** The gateway's cookie in a request that names its session otherwise. A new session starts on that cookie's worker. */
  beside?: string;
  /** The hash of the lost session whose place this request's session takes. */
  replaces?: string;
  /** Other workers may understand the request's IDs too. So an unknown ID goes to any, and two may give out the same. */
  maybeShared?: true;
  /** An event stream in reply only ends when its client leaves, and its client opens another when it is cut. */
  endless?: true;
  /** The worker that the client asked for. */
  worker?: string;
  /** A name for running work. A `follow` goes to the key's holder, and any other request makes its worker hold it. */
  key?: string;
  /** Set on a "tracked call", whose interruption or refusal loses its session: a hash by which to recognise a resend. */
  call?: number;
  /** The hash of a close's Authorization header. Only the same caller gets the saved reply. */
  caller?: string;
  /** The front that has this close can fetch a long saved reply in parts. */
  takesParts?: true;
  /** What the app's close will need from this seed. */
  carried?: string;
  /** What the session's journal keeps of the request. Undefined means `never`. */
  journal?: Recorded<RecordedRequest>;
  /** The front is another process on this host, and marks a reply in the journal before it passes that reply on. */
  marksDelivery?: true;
  /** The front is on a host without recovery, which may be of a release that cannot swap a rebuilt session's IDs. */
  mayNotSwapIds?: true;
  /** The front cannot hold this request's body for as long as a queue may take. */
  cannotWait?: boolean;
  /** In a fleet: no host has the request's session, and this host was chosen for the request. */
  placed?: boolean;
  /** The front has refused the request already. It still tells the router, as a refused call can lose its session. */
  refused?: Refusal;
}

/** The reply to a session's first close, which a repeated close gets again. */
export interface SavedReply {
  readonly status: number;
  readonly headers: string[];
  /** Base64. Empty if the body is stored in parts. */
  readonly body: string;
  /** The length of a body that is stored in parts. */
  readonly bytes?: number;
  readonly caller: string;
}

export const REPLY_PART_BYTES = 64 * 1024;

/** A long saved reply crosses between processes in parts, so that no process holds copies of all of it. */
export type ReplyPart = { readonly append: string } | { readonly readAt: number };

export interface Forwarding {
  readonly to: Destination;
  readonly takesParts?: true;
  readonly recovered?: Recovered;
  /** The journal wants the reply, if the request has a session by then. */
  readonly isRecorded?: boolean;
  /** If the worker fails, the front may ask to send the request again, as the session can be rebuilt. */
  readonly mayResend?: boolean;
  readonly mark?: DeliveryMark;
}

/** Where a request goes. Only a host that sends `takesParts` can save a long reply in parts. Older ones do not. */
export type Admission =
  Forwarding | { readonly refusal: Refusal } | { readonly saved: SavedReply; readonly owner: string };

/** What a reply, or a part of one, means for sessions. */
export interface Outcome {
  readonly succeeded: boolean;
  /** IDs that the reply names, other than the request's own. */
  readonly ids: string[];
  /** `firstSight` and `carried` are as in `Intent`, for the sessions that these IDs start. */
  readonly firstSight?: boolean;
  readonly carried?: string;
  readonly saved?: SavedReply;
  /** What the journal keeps of the reply, or of its first part. Undefined means `never`. */
  readonly reply?: Recorded<RecordedReply>;
  /** Nothing is to be recorded yet. This only asks whether the session is still whole. */
  readonly isEarly?: true;
  /** The reply replaces or deletes the cookie that named the request's session. */
  readonly replacesCookie?: boolean;
  /** The request has not taken effect yet, as after a redirect, so it ends no session. */
  readonly unfinished?: boolean;
  /** The worker's server refused the request before the app saw it. */
  readonly turnedAway?: boolean;
  /** In a fleet: why these IDs cannot be this host's. */
  readonly barred?: Refusal;
}

/**
 * How a request ended. `client_left` and `worker_dropped` happen before the whole reply has passed. `unseen` means that
 * the reply was recorded, but its client had left by then.
 */
export type Ending =
  'done' | 'unseen' | 'client_left' | 'worker_dropped' | 'front_killed' | 'gateway_stopped' | 'link_broke';
