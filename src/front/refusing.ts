// The refusals that a front makes by itself, and how any refusal becomes an answer.
import type { Rejection } from '../proxy/exchange.js';
import { type OwnReply, spellRefusal } from '../rules/spell-refusal.js';
import { CAUSE_TEXT, type Refusal, RefusalError, refusal } from '../sessions/refusals.js';
import { messageOf } from '../system/log.js';
import { cookieScopeOf } from './app-headers.js';
import type { FrontState } from './context.js';
import type { MatchedRequest } from './matched-request.js';
import type { RequestBody } from './request-body.js';

const REJECTION_KINDS = { 400: 'malformed_request', 408: 'request_timeout', 431: 'headers_too_large' } as const;

/** MCP's clients start a new session only after a 404, so they get this in place of `worker_failed`. */
export const EXITED_UNDER_CALL = refusal(
  'session_lost',
  `This session is lost: ${CAUSE_TEXT.owner_exited}. The request may have run. Start a new session under a new ID.`,
);

export function rejectionRefusal({ status, message }: Rejection): Refusal {
  return refusal(REJECTION_KINDS[status], message);
}

/** Takes the place of a reply that the rules could not read. */
export function withheldRefusal(error: unknown): Refusal {
  return error instanceof RefusalError ? error.refusal : refusal('worker_failed', messageOf(error));
}

/** A preset's refusal may repeat parts of the request's body, which is then read first. */
export function answerForRefusal(
  { settings, match, view }: MatchedRequest,
  body: RequestBody,
  problem: Refusal,
  wasSent: boolean,
  { cookieName, appHeaders }: FrontState,
  done: (answer: OwnReply) => void,
): void {
  // A body that has stalled, or has streamed to a worker, cannot be read any more.
  if (!view.body && (wasSent || body.hasStalled)) view.forgetBody();
  const spell = () =>
    spellRefusal(settings.rules, match, view, problem, cookieName, (name) => cookieScopeOf(appHeaders, name));
  const answer = spell();
  if (view.wantsBody) body.hold(() => done(spell()));
  else done(answer);
}
