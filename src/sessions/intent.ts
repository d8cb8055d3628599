// What a request and its reply mean for sessions. The rules produce these values, and a router acts on them. All of it
// is plain data, since it crosses between processes. Between hosts it is spelled as fleet/wire-format.ts says.
import type { Recorded, RecordedReply, Recording, Recovered, RecoveryOrders } from './recorded.js';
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
  /** The ID of the session that the request names. */
  id: string | undefined;
  /** In place of `id` while the session cookie's name is unknown: each cookie's ID. The first with a record counts. */
  maybeIds?: string[];
  /**
   * A second ID in the request, which must not name another session than `id`. With `isDecodedPath`, `id` is in the path
   * as written, and this one is what a server would read that decodes the path first.
   */
  second?: { readonly id: string; readonly isDecodedPath?: true };
  /** An ID that has no owner starts a session, instead of being refused as lost. */
  firstSight?: boolean;
  /** Other workers may understand the request's IDs too. So an unknown ID goes to any, and two may give out the same. */
  maybeShared?: true;
  /**
   * Set if the request brings inner IDs, which a worker gives out within a session. It is refused unless its own session
   * was given them all. With `closes`, a success frees them.
   */
  inner?: { readonly hashes: string[]; readonly closes?: boolean };
  /** The IDs in the reply start no sessions. They are further names of the request's session, or inner IDs of it. */
  learnsAs?: 'name' | 'inner_id';
  /** The client is sure to notice this request's refusal. So a session that is refused as lost or expired is then forgotten. */
  tellsLoss?: true;
  /** The session is over when this request is. */
  lastsAsStream?: boolean;
  /**
   * The session is a group of requests. It lasts while any of them runs, and is lost if one leaves early. `member` tells
   * this request from the others, where the rules can.
   */
  group?: { readonly member?: number };
  /** The route says that an event stream in reply only ends when its client leaves, so a drain does not wait for it. */
  endless?: true;
  /** A name for running work. A `follow` goes to the key's holder, and any other request makes its worker hold it. */
  key?: string;
  placement: Placement;
  /**
   * Set exactly if the call is tracked, so that its interruption or refusal loses its session. It is a hash of the method, the
   * target and the body's length, by which to recognise a resend without reading the body.
   */
  signature?: number;
  /**
   * Set on a close. `caller` is the hash of its Authorization header, since only the same caller gets the saved reply.
   * `takesParts` says that its front can fetch a long saved reply in parts, which a host of this project's first release cannot.
   */
  close?: { readonly caller: string; readonly takesParts?: true };
  /** Values that only the seed has, such as its Authorization, kept as JSON to fill in the app's close. */
  closeValues?: string;
  /** What the session's journal keeps of the request. Undefined if the request concerns no session. */
  recording?: Recording;
  /** The front has refused the request already. It still tells the router, as a refused call can lose its session. */
  refused?: Refusal;
}

/** What bears on the choice of a worker, for a request whose session has no owner yet or that has no session. */
export interface Placement {
  /** The ID of the worker that the client asked for. */
  worker?: string;
  /** The request goes to the one worker that gets all such requests. */
  pinned?: true;
  /** Set when the request has both a browser's cookie and an ID of the app's, so that a tab starts on its browser's worker. */
  browserCookie?: string;
  /** The session belongs to a browser's cookie, and has no seed. It is open once its client has returned the cookie, and never waits for room. */
  visitor?: true;
  /** The hash of the lost session whose place this request's session takes. */
  replaces?: string;
  /** The route's `rerun` sends the request again if its worker dies, so it waits for a worker if none is ready. */
  reruns?: true;
  /** The front cannot hold this request's body for as long as a queue may take. */
  cannotWait?: boolean;
  /** No reply on the request's route can start a session, so it needs no worker of its own. */
  startsNone?: true;
  /** In a fleet: no host has the request's session, and this host was chosen for the request. */
  placed?: boolean;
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

/** The request may go to a worker. */
export interface Forwarding {
  readonly to: Destination;
  /** The router can save a long reply to this close in parts, which a host of this project's first release cannot. */
  readonly takesParts?: true;
  /** The request has no session yet, and has taken a worker that will be discarded unless it starts one. */
  readonly takesWorker?: true;
  /** Set if the session has been rebuilt. The front must then swap its IDs, even if recovery is off by now. */
  readonly recovered?: Recovered;
  /** Undefined while recovery is off. */
  readonly recovery?: RecoveryOrders;
}

/** The router's answer to a request: it goes to a worker, is refused, or gets the saved reply of an earlier close. */
export type Admission =
  Forwarding | { readonly refusal: Refusal } | { readonly saved: SavedReply; readonly owner: string };

/** What a reply, or a part of one, means for sessions. */
export interface Outcome {
  /** The reply passes the route's `success`, which by default is a status of 2xx. */
  readonly succeeded: boolean;
  /** IDs that the reply names, other than the request's own. */
  readonly ids: string[];
  /** `firstSight` and `closeValues` are as in `Intent`, for the sessions that these IDs start. */
  readonly firstSight?: boolean;
  readonly closeValues?: string;
  /** Set on the reply to a close that succeeded. */
  readonly saved?: SavedReply;
  /** What the journal keeps of the reply, or of its first part. */
  readonly reply?: Recorded<RecordedReply>;
  /** Nothing is to be recorded yet. This only asks whether the session has been closed or lost meanwhile. */
  readonly isEarly?: true;
  /** The reply replaces or deletes the cookie that named the request's session. */
  readonly replacesCookie?: boolean;
  /** The request has not taken effect yet, as after a redirect, so it ends no session. */
  readonly unfinished?: boolean;
  /** The worker's server refused the request before the app saw it, which counts as any other refusal of a call. */
  readonly turnedAway?: boolean;
  /** In a fleet: why these IDs cannot be this host's. */
  readonly barred?: Refusal;
}

/** An outcome that records nothing, and only asks whether the session has been closed or lost meanwhile. */
export const NOTHING_YET: Outcome = { succeeded: true, ids: [], unfinished: true, isEarly: true };

/**
 * How a request ended. With `done`, the client has all that it was meant to get, be that a reply, a refusal or a cut.
 * `client_left` and `worker_dropped` happen before the whole reply has passed. `unseen` means that
 * the reply was recorded, but its client had left by then.
 */
export type Ending =
  'done' | 'unseen' | 'client_left' | 'worker_dropped' | 'front_killed' | 'gateway_stopped' | 'link_broke';

/** How a worker has turned a seed away: by saying that it has no room, or with an error that may have any cause. */
export type SeedRefusal = 'full' | 'failed';
