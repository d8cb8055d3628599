// The settle phase's question: what does this reply mean for sessions?

import type { ReplyHead } from '../proxy/exchange.js';
import { carry, withCookie } from '../rules/app-close.js';
import type { Cookie } from '../rules/cookies.js';
import { type ReplyMatch, statusSucceeds } from '../rules/read-reply.js';
import type { RuleMatch } from '../rules/read-request.js';
import { mayBeJson, type RequestView } from '../rules/request-view.js';
import type { Rules } from '../rules/rules.js';
import type { Outcome } from '../sessions/intent.js';
import { type Refusal, refusal } from '../sessions/refusals.js';
import { isEventStream, type ReplyReader, readEvents, readWhole } from './reply-body.js';
import { saveReply } from './saved-reply.js';

/** Statuses with which uvicorn, gunicorn and middleware refuse a request that is too slow, too large or one too many. */
const SERVER_REFUSALS = [408, 413, 414, 429, 431, 503];

export interface Judged {
  readonly outcome: Outcome;
  /** What was read of the body, and is still to be relayed. */
  readonly pieces: Buffer[];
}

function rulesReadBody({ route, intent }: RuleMatch, reply: ReplyHead, replyMatch: ReplyMatch): boolean {
  if (reply.status === 101) return false;
  if (route.testsBody && statusSucceeds(route, reply.status)) return true;
  if (route.testsBody && intent.role !== 'end') return false;
  if (route.bodyLearners.length === 0) return false;
  if (isEventStream(reply)) return !replyMatch.named;
  return route.bodyLearners.some(({ event, json }) => event === undefined && (json === undefined || mayBeJson(reply)));
}

function isSaved({ route, intent }: RuleMatch, reply: ReplyHead): boolean {
  return intent.role === 'close' && reply.status !== 101 && statusSucceeds(route, reply.status);
}

export function needsBody(ruleMatch: RuleMatch, reply: ReplyHead, replyMatch: ReplyMatch): boolean {
  // Once its client has seen part of the reply, a request cannot be run again.
  const mayRerun = ruleMatch.route.failedReplies.length > 0 && reply.status !== 101 && !isEventStream(reply);
  return mayRerun || isSaved(ruleMatch, reply) || rulesReadBody(ruleMatch, reply, replyMatch);
}

/** The refusal that takes the place of a reply which `rerun.on_reply` describes. */
export function failedRun(reply: ReplyHead, replyMatch: ReplyMatch): Refusal | undefined {
  if (replyMatch.failedRun === undefined || isEventStream(reply)) return undefined;
  return refusal('worker_failed', `The worker answered ${reply.status}: ${replyMatch.failedRun}`);
}

export function namesSession({ intent }: RuleMatch): boolean {
  return intent.id !== undefined || intent.maybeIds !== undefined;
}

/** Whether the session registry has anything to check or record before the client sees this reply. */
export function needsSettling(ruleMatch: RuleMatch, replyMatch: ReplyMatch): boolean {
  const { role } = ruleMatch.intent;
  return namesSession(ruleMatch) || role === 'seed' || role === 'close' || replyMatch.ids.length > 0;
}

/** The cookies that an error reply must repeat, for a client that keeps only the last reply's. */
export function cookiesToRepeat(rules: Rules, view: RequestView, reply: ReplyHead): Cookie[] {
  if (reply.status < 400 || rules.spec.refusal_cookie !== 'repeat') return [];
  const lines = reply.header('set-cookie')?.split('\n') ?? [];
  return (view.cookies ?? []).filter(({ name }) => !lines.some((line) => line.startsWith(`${name}=`)));
}

/** The app's own replies name the session, where it has a cookie. One that does not comes from the server around it. */
function isTurnedAway(rules: Rules, view: RequestView, reply: ReplyHead, replyMatch: ReplyMatch): boolean {
  if (reply.status < 400 || replyMatch.named) return false;
  if (reply.status === 400) return cookiesToRepeat(rules, view, reply).length > 0;
  return SERVER_REFUSALS.includes(reply.status) && reply.header('set-cookie') === undefined;
}

export function outcomeOf(
  rules: Rules,
  ruleMatch: RuleMatch,
  view: RequestView,
  reply: ReplyHead,
  replyMatch: ReplyMatch,
): Outcome {
  const { route, intent } = ruleMatch;
  const { ids, firstSight, cookie, bodySucceeded } = replyMatch;
  const succeeded = statusSucceeds(route, reply.status) && (!route.testsBody || bodySucceeded === true);
  const turnedAway = isTurnedAway(rules, view, reply, replyMatch);
  // A 307 or 308 asks for the same request again, so nothing has ended.
  const unfinished = reply.status === 307 || reply.status === 308 || (route.spec.success !== undefined && !succeeded);
  if (ids.length === 0 || intent.role === 'close') return { succeeded, ids, turnedAway, unfinished };
  const carried = withCookie(rules, intent.carried ?? carry(rules, view, false), cookie);
  return { succeeded, ids, turnedAway, unfinished, firstSight, carried };
}

export async function judgeBody(
  rules: Rules,
  ruleMatch: RuleMatch,
  view: RequestView,
  reader: ReplyReader,
): Promise<Judged> {
  const { reply, replyMatch } = reader;
  const { route, intent } = ruleMatch;
  const outcome = () => outcomeOf(rules, ruleMatch, view, reply, replyMatch);
  if (isEventStream(reply) && intent.role !== 'close') {
    const isKnown = () => (route.bodyLearners.length > 0 ? replyMatch.named : replyMatch.bodySucceeded !== undefined);
    const pieces = await readEvents(reader, isKnown);
    return { outcome: outcome(), pieces };
  }
  const mayHaveFailed = route.failedReplies.some(({ status }) => status.includes(reply.status));
  const need = rulesReadBody(ruleMatch, reply, replyMatch)
    ? 'must read'
    : mayHaveFailed
      ? 'read if it fits'
      : 'only hold';
  const { pieces, whole } = await readWhole(reader, need);
  if (!whole || !isSaved(ruleMatch, reply)) return { outcome: outcome(), pieces };
  const saved = await saveReply(reply, pieces, intent.caller ?? '', reader.partsTo);
  return { outcome: { ...outcome(), saved }, pieces };
}
