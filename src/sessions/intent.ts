// What a front asks of whoever keeps the sessions. All of it is plain data, so it can cross between processes.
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
  /** The second ID is how servers that decode the path read the first. */
  ambiguousPath?: true;
  /** IDs that it may name, as in cookies while the session cookie's name is unknown. The first with a record counts. */
  maybeIds?: string[];
  /** An ID with no owner is acquired rather than lost. */
  firstSight?: boolean;
  /** The session is over when this request is. */
  lastsAsStream?: boolean;
  /** Its session is a group: it lasts while any of its requests runs, and is lost if one of them leaves early. */
  group?: true;
  /** Which member of its group it is, where the rules can tell. */
  member?: number;
  /** It goes to the one worker that gets all such requests. */
  pinned?: true;
  /** It is sent again if its worker dies, and waits for a worker if none is ready. */
  reruns?: true;
  /** The worker that the client asked for. */
  worker?: string;
  /** A further key: the one to follow, or the one that the worker will own. */
  key?: string;
  /** What a call that changes state looks like. Set only where an interruption loses the session. */
  call?: number;
  /** The hash of a close's Authorization. */
  caller?: string;
  /** The front of a close can fetch a long saved reply in parts. */
  takesParts?: true;
  /** What the app's close will need from this seed. */
  carried?: string;
  /** The front cannot hold this request's body for as long as a queue may take. */
  cannotWait?: boolean;
  /** In a fleet: no other host has its session, and this one was chosen for it. */
  placed?: boolean;
  /** The front has refused the request already; its session may have to know. */
  refused?: Refusal;
}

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

/** A host of the first release leaves out `takesParts`. */
export type Admission =
  | { readonly to: Destination; readonly takesParts?: true }
  | { readonly refusal: Refusal }
  | { readonly saved: SavedReply; readonly owner: string };

/** What a reply, or a part of one, means for sessions. */
export interface Outcome {
  readonly succeeded: boolean;
  /** IDs that the reply names, other than the request's own. */
  readonly ids: string[];
  readonly firstSight?: boolean;
  readonly carried?: string;
  readonly saved?: SavedReply;
  /** The request has not taken effect yet, as after a redirect, so it ends no session. */
  readonly unfinished?: boolean;
  /** The worker's server refused the request before the app saw it. */
  readonly turnedAway?: boolean;
  /** In a fleet: why these IDs cannot be this host's. */
  readonly barred?: Refusal;
}

/** `client_left` and `worker_dropped`: before the whole reply had passed. `unseen`: the client saw none of it. */
export type Ending =
  'done' | 'unseen' | 'client_left' | 'worker_dropped' | 'front_killed' | 'gateway_stopped' | 'link_broke';
