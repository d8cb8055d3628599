// The settle phase's question: what does this reply mean for sessions?

import type { ReplyHead } from '../proxy/exchange.js';
import { carry, withCookie } from '../rules/app-close.js';
import type { Cookie } from '../rules/cookies.js';
import { type Facts, mayBeJson } from '../rules/facts.js';
import { type Findings, statusSucceeds } from '../rules/read-reply.js';
import type { Reading } from '../rules/read-request.js';
import type { Rules } from '../rules/rules.js';
import type { Outcome } from '../sessions/desk.js';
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

function rulesReadBody({ route, intent }: Reading, reply: ReplyHead, findings: Findings): boolean {
  if (reply.status === 101) return false;
  if (route.testsBody && statusSucceeds(route, reply.status)) return true;
  if (route.testsBody && intent.role !== 'end') return false;
  if (route.bodyLearners.length === 0) return false;
  if (isEventStream(reply)) return !findings.named;
  return route.bodyLearners.some(({ event, json }) => event === undefined && (json === undefined || mayBeJson(reply)));
}

function isSaved({ route, intent }: Reading, reply: ReplyHead): boolean {
  return intent.role === 'close' && reply.status !== 101 && statusSucceeds(route, reply.status);
}

export function needsBody(reading: Reading, reply: ReplyHead, findings: Findings): boolean {
  // Once its client has seen part of the reply, a request cannot be run again.
  const mayRerun = reading.route.failedReplies.length > 0 && reply.status !== 101 && !isEventStream(reply);
  return mayRerun || isSaved(reading, reply) || rulesReadBody(reading, reply, findings);
}

/** The refusal that takes the place of a reply which `rerun.on_reply` describes. */
export function failedRun(reply: ReplyHead, findings: Findings): Refusal | undefined {
  if (findings.failedRun === undefined || isEventStream(reply)) return undefined;
  return refusal('worker_failed', `The worker answered ${reply.status}: ${findings.failedRun}`);
}

export function namesSession({ intent }: Reading): boolean {
  return intent.id !== undefined || intent.maybeIds !== undefined;
}

/** Whether the ledger has anything to check or record before the client sees this reply. */
export function needsSettling(reading: Reading, findings: Findings): boolean {
  const { role } = reading.intent;
  return namesSession(reading) || role === 'seed' || role === 'close' || findings.ids.length > 0;
}

/** The cookies that an error reply must repeat, for a client that keeps only the last reply's. */
export function cookiesToRepeat(rules: Rules, facts: Facts, reply: ReplyHead): Cookie[] {
  if (reply.status < 400 || rules.spec.refusal_cookie !== 'repeat') return [];
  const lines = reply.header('set-cookie')?.split('\n') ?? [];
  return (facts.cookies ?? []).filter(({ name }) => !lines.some((line) => line.startsWith(`${name}=`)));
}

/** The app's own replies name the session, where it has a cookie. One that does not comes from the server around it. */
function isTurnedAway(rules: Rules, facts: Facts, reply: ReplyHead, findings: Findings): boolean {
  if (reply.status < 400 || findings.named) return false;
  if (reply.status === 400) return cookiesToRepeat(rules, facts, reply).length > 0;
  return SERVER_REFUSALS.includes(reply.status) && reply.header('set-cookie') === undefined;
}

export function outcomeOf(rules: Rules, reading: Reading, facts: Facts, reply: ReplyHead, findings: Findings): Outcome {
  const { route, intent } = reading;
  const { ids, firstSight, cookie, bodySucceeded } = findings;
  const succeeded = statusSucceeds(route, reply.status) && (!route.testsBody || bodySucceeded === true);
  const turnedAway = isTurnedAway(rules, facts, reply, findings);
  // A 307 or 308 asks for the same request again, so nothing has ended.
  const unfinished = reply.status === 307 || reply.status === 308 || (route.spec.success !== undefined && !succeeded);
  if (ids.length === 0 || intent.role === 'close') return { succeeded, ids, turnedAway, unfinished };
  const carried = withCookie(rules, intent.carried ?? carry(rules, facts, false), cookie);
  return { succeeded, ids, turnedAway, unfinished, firstSight, carried };
}

export async function judgeBody(rules: Rules, reading: Reading, facts: Facts, reader: ReplyReader): Promise<Judged> {
  const { reply, findings } = reader;
  const { route, intent } = reading;
  const outcome = () => outcomeOf(rules, reading, facts, reply, findings);
  if (isEventStream(reply) && intent.role !== 'close') {
    const isKnown = () => (route.bodyLearners.length > 0 ? findings.named : findings.bodySucceeded !== undefined);
    const pieces = await readEvents(reader, isKnown);
    return { outcome: outcome(), pieces };
  }
  const mayHaveFailed = route.failedReplies.some(({ status }) => status.includes(reply.status));
  const need = rulesReadBody(reading, reply, findings) ? 'must read' : mayHaveFailed ? 'read if it fits' : 'only hold';
  const { pieces, whole } = await readWhole(reader, need);
  if (!whole || !isSaved(reading, reply)) return { outcome: outcome(), pieces };
  const saved = await saveReply(reply, pieces, intent.caller ?? '', reader.partsTo);
  return { outcome: { ...outcome(), saved }, pieces };
}
