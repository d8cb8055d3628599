import { GAPS, type Gap } from './gaps.js';
import type { Cause, Session } from './lifecycle.js';
import type { RegistryPolicy } from './policy.js';

export const REFUSALS = {
  bad_request: { status: 400, retryable: false },
  malformed_request: { status: 400, retryable: false },
  bad_signature: { status: 403, retryable: false },
  untrusted_client: { status: 403, retryable: false },
  forbidden_origin: { status: 403, retryable: false },
  session_lost: { status: 404, retryable: false },
  session_expired: { status: 404, retryable: false },
  request_timeout: { status: 408, retryable: true },
  session_owned: { status: 409, retryable: true },
  session_closed: { status: 409, retryable: false },
  session_mismatch: { status: 409, retryable: false },
  owner_gone: { status: 410, retryable: false },
  too_large: { status: 413, retryable: false },
  headers_too_large: { status: 431, retryable: false },
  misconfigured: { status: 500, retryable: false },
  needs_one_worker: { status: 501, retryable: false },
  worker_failed: { status: 502, retryable: false },
  no_capacity: { status: 503, retryable: true },
  unavailable: { status: 503, retryable: true },
} as const;

export type FailureKind = keyof typeof REFUSALS;

export interface Refusal {
  readonly kind: FailureKind;
  readonly message: string;
  /**
   * The client gets a closed connection and no reply. This is for a call that never left, and whose session cannot be
   * told that it was refused: a client carries on after an error status, but resends after a closed connection.
   */
  readonly hangUp?: true;
  /** The worker that held the session, or had the request. */
  readonly worker?: { readonly id: string; readonly name?: string };
  /** The worker has run the request, so it must not be sent again, whatever its kind allows. */
  readonly hasRun?: true;
  /** The session is being rebuilt. A front that can send the request again asks to, and its client sees no refusal. */
  readonly sendAgain?: true;
}

export function refusal(kind: FailureKind, message: string): Refusal {
  return { kind, message };
}

/** Thrown where a request turns out to be unacceptable. */
export class RefusalError extends Error {
  readonly refusal: Refusal;

  constructor(kind: FailureKind, message: string) {
    super(message);
    this.refusal = refusal(kind, message);
  }
}

/** The refusal in a `RefusalError`. Any other error is thrown on. */
export function refusalIn(error: unknown): Refusal {
  if (error instanceof RefusalError) return error.refusal;
  throw error;
}

const UNTRUSTED = 'so nobody knows whether that call ran';

export const CAUSE_TEXT: Record<Cause, string> = {
  owner_exited: 'the worker that held it exited',
  worker_dropped_call: `its worker dropped a call without a whole reply, ${UNTRUSTED}`,
  call_refused: "the gateway or the worker's server had to refuse one of its calls, so its state lacks that call",
  front_killed: `a front of the gateway was killed during one of its calls, ${UNTRUSTED}`,
  gateway_killed: `the gateway was killed or stopped during one of its calls, ${UNTRUSTED}`,
  call_resent: 'a call whose connection broke was followed by one that looks the same, which could apply it twice',
  lock_timeout: 'a seed or close got no reply within sessions.lock_timeout',
  broken_owner_file: "its owner file is broken (the gateway's log names the file)",
  link_broke: `the link between two hosts broke during one of its calls, ${UNTRUSTED}`,
  lease_ended: 'its host left the fleet, or was out of reach for longer than fleet.lease',
  two_hosts: "the fleet's store gave its ID to two hosts while it failed over",
  member_left: 'a request of its group left or came twice, and its worker would still have counted it',
  call_not_resent: 'one of its calls was interrupted, and the next request was not that same call again',
  call_hung: 'its worker did not answer one of its calls in time',
  max_memory: 'its worker used more than workers.max_memory',
  hand_over_failed: 'its host was leaving, and a failure came just as another host was taking it over',
  gave_way: 'it had ended or was never seeded, and a new session needed its room (workers.max)',
  replay_diverged:
    "it had to be rebuilt on another worker, which gave different replies to its calls (the gateway's log names the first)",
  call_kills_workers: 'one of its calls was in flight at the death of three workers',
  no_worker_to_rebuild:
    "it had to be rebuilt, after its worker's exit or an interrupted call, and no worker that has never held it could take it in time",
  rebuild_failed: "it had to be rebuilt on another worker, and that failed (the gateway's log says why)",
  released: 'an operator released it',
  idle_timeout: 'it was idle for too long (sessions.idle_timeout)',
  max_lifetime: 'it reached sessions.max_lifetime',
  abandoned_seed: "its seed's client left before it could learn the ID",
};

function fate(session: Session | undefined): string {
  const because = session?.cause ? `: ${CAUSE_TEXT[session.cause]}` : '';
  switch (session?.state) {
    case undefined:
      return 'No worker owns this session: it was never seeded here, or it is long over';
    case 'fenced':
      return `This session was closed${because}`;
    case 'expired':
      return `This session expired${because}`;
    case 'lost':
      return `This session is lost${because}`;
    default:
      return 'This session has ended';
  }
}

/** The refusal of a request because of its session's state: why, and what to do. */
export function refusalFor(kind: FailureKind, session: Session | undefined, gap?: Gap): Refusal {
  if (kind === 'session_owned') {
    return refusal(kind, `Worker ${session?.owner} already owns this session ID. Use a new ID, or try again later.`);
  }
  const unmended = gap && session?.state === 'lost' ? ` It cannot be rebuilt, since ${GAPS[gap]}.` : '';
  return refusal(kind, `${fate(session)}.${unmended} Start a new session under a new ID.`);
}

/** The last refusal for a session that is lost or has expired, after which its ID is free. */
export function lastRefusalFor(kind: FailureKind, session: Session): Refusal {
  return refusal(kind, `${fate(session)}. Try again to start anew, and do not count on what it held.`);
}

/** Why a seed that finds no room cannot wait for it, behind `queued` others. */
export function queueRefusal(policy: RegistryPolicy, queued: number, cannotWait = false): Refusal | undefined {
  let full: string | undefined;
  if (policy.queueTimeoutMs === 0) full = 'sessions.queue_timeout is 0';
  else if (queued >= policy.queueLimit) full = 'the queue is full (sessions.queue_limit)';
  else if (cannotWait) full = 'waiting seeds hold half of limits.body_budget';
  return full ? refusal('no_capacity', `No worker has room, and ${full}. Nothing was sent; try again.`) : undefined;
}

export const NO_SUCH_WORKER = refusal('owner_gone', 'x-ng-session-owner names no running worker.');
export const NOT_ITS_WORKER = refusal(
  'session_mismatch',
  'x-ng-session-owner names a worker that may not serve this request, since each session has a worker of its own.',
);
export const NO_WORKER = refusal('unavailable', 'No worker is ready. Nothing was sent; try again.');
export const ONLY_OLD_STATE = refusal(
  'unavailable',
  'Every worker still holds state of an earlier session with this ID, which may be out of date. Nothing was sent. ' +
    'Use a new ID, or have a worker restarted.',
);
export const NEEDS_ONE_WORKER = refusal(
  'needs_one_worker',
  'This route needs all workers to act together, and one of several would do only its share. ' +
    'Use attach mode (workers.socket_dir), where the workers coordinate themselves, or run one worker.',
);
export const OWNED = refusal(
  'session_owned',
  "The worker's reply names a session ID that another worker owns or owned, so it was withheld. " +
    'Try again, and make sure that workers choose IDs that differ from one another.',
);
export const OWNED_AFTER_CALL: Refusal = {
  kind: 'session_owned',
  message:
    'The worker ran the request, but its reply names a session ID that another worker owns or owned, so it was ' +
    'withheld. Do not send the request again. Make sure that workers choose IDs that differ from one another.',
  hasRun: true,
};
export const QUEUE_TIMED_OUT = refusal(
  'no_capacity',
  'No worker had room in time (sessions.queue_timeout). Nothing was sent; try again.',
);
export const TOO_MANY_SESSIONS = refusal(
  'no_capacity',
  'The gateway holds as many sessions as limits.sessions allows.',
);

export function unreachable({ name }: { name: string }, reason: string): Refusal {
  return refusal('unavailable', `${name} cannot be reached (${reason}). Nothing was sent; try again.`);
}

export function noWholeReply(reason: string): Refusal {
  const cause = reason === 'HPE_HEADER_OVERFLOW' ? 'its head passes limits.headers' : reason;
  return refusal('worker_failed', `The worker got the request, but no whole reply came (${cause}). It may have run.`);
}

export const SEND_AGAIN: Refusal = { ...noWholeReply('its session has left that worker'), sendAgain: true };
/** Nobody waits for the answer to a call that has been cancelled. */
export const CANCELLED: Refusal = { ...refusal('worker_failed', 'Its client has cancelled this call.'), hangUp: true };
export const IDS_NEED_SWAPPING = refusal(
  'unavailable',
  'This session was rebuilt under another ID, and the host that got this request runs without sessions.recover. Nothing was sent.',
);
export const WAITED_TOO_LONG = refusal(
  'unavailable',
  'Other requests of this session kept it waiting for sessions.lock_timeout. Nothing was sent; try again.',
);
export const AMBIGUOUS_PATH = refusal(
  'bad_request',
  'The path names one session as it is written, and another to a server that decodes %2F or merges slashes first.',
);
export const NO_SUCH_INNER_ID = refusal(
  'session_lost',
  'The request brings an ID that was not given out in its own session, or that is no longer in use.',
);
export const NO_SUCH_KEY = refusal('session_lost', 'No worker is running the work that this request names.');
export const MISMATCH = refusal(
  'session_mismatch',
  "The request's body names one session and its cookie or headers another. Send only this session's cookie.",
);
