// How the page says things to someone who has not read the manual.
import type { State } from '../../sessions/lifecycle.js';
import type { FailureKind } from '../../sessions/refusals.js';

export const SESSION_STATES: Record<State, string> = {
  open: 'is open',
  unseeded: 'has an ID, but the app has not started it',
  ended: 'has finished',
  fenced: 'was closed, and its ID is refused for now',
  lost: 'is lost',
  expired: 'has expired',
};

export const REFUSAL_KINDS: Record<FailureKind, string> = {
  bad_request: 'The session ID could not be read',
  malformed_request: 'The request was not valid HTTP',
  bad_signature: 'The cookie or token had a bad signature',
  untrusted_client: 'The client may not name a session',
  forbidden_origin: 'The request came from a web page that is not allowed',
  session_lost: 'The session was lost or unknown',
  session_expired: 'The session had expired',
  request_timeout: 'The client was too slow',
  session_owned: 'Another worker had that session ID',
  session_closed: 'The session was closed',
  session_mismatch: 'The request named two sessions',
  owner_gone: 'The worker that it asked for was gone',
  too_large: 'The body was too large',
  headers_too_large: 'The headers were too large',
  misconfigured: 'The settings do not fit the app',
  needs_one_worker: 'The route works only with one worker',
  worker_failed: 'The worker gave no whole reply',
  no_capacity: 'No worker had room',
  unavailable: 'The gateway or a worker was not available',
};

const EXIT_REASONS: Record<string, string> = {
  crash: 'unexpectedly',
  deadline: 'at the deadline of a drain',
  drain: 'after a drain',
  stop: 'when the gateway was stopped',
  unhealthy: 'when it was stopped as unhealthy',
};

/** Goes on from "the worker exited". A reason that has no words here is shown as it is. */
export function whyExited(reason: string | null): string {
  return reason === null ? '' : ` ${EXIT_REASONS[reason] ?? `(${reason})`}`;
}

const UNITS = [
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['min', 60_000],
  ['s', 1000],
] as const;

export function duration(ms: number): string {
  const [unit, size] = UNITS.find(([, each]) => ms >= each) ?? ['ms', 1];
  return `${Math.floor(ms / size)} ${unit}`;
}

export function counted(count: number, noun: string): string {
  return `${count.toLocaleString()} ${noun}${count === 1 ? '' : 's'}`;
}

export function mebibytes(bytes: number): string {
  return `${Math.round(bytes / 2 ** 20).toLocaleString()} MiB`;
}
