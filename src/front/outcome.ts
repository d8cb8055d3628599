// The settle phase's question: what does this reply mean for sessions?

import type { ReplyHead } from '../proxy/exchange.js';
import { endToEnd } from '../proxy/fields.js';
import { carry, withCookie } from '../rules/app-close.js';
import { type Facts, mayBeJson } from '../rules/facts.js';
import { type Findings, statusSucceeds } from '../rules/read-reply.js';
import type { Reading } from '../rules/read-request.js';
import type { Rules } from '../rules/rules.js';
import type { Outcome } from '../sessions/desk.js';
import { OWNER_HEADER } from '../sessions/ids.js';
import { isEventStream, type ReplyReader, readEvents, readWhole } from './reply-body.js';

export interface Judged {
  readonly outcome: Outcome;
  /** What was read of the body, and is still to be relayed. */
  readonly pieces: Buffer[];
}

function rulesReadBody({ route }: Reading, reply: ReplyHead, findings: Findings): boolean {
  if (reply.status === 101) return false;
  if (route.spec.success?.json) return statusSucceeds(route, reply.status);
  if (route.bodyLearners.length === 0) return false;
  if (isEventStream(reply)) return !findings.named;
  return route.bodyLearners.some(({ event, json }) => event === undefined && (json === undefined || mayBeJson(reply)));
}

function isSaved({ route, intent }: Reading, reply: ReplyHead): boolean {
  return intent.role === 'close' && reply.status !== 101 && statusSucceeds(route, reply.status);
}

export function needsBody(reading: Reading, reply: ReplyHead, findings: Findings): boolean {
  return isSaved(reading, reply) || rulesReadBody(reading, reply, findings);
}

/** Whether the ledger has anything to do before the client sees this reply. */
export function needsSettling({ intent }: Reading, reply: ReplyHead, findings: Findings): boolean {
  // A 307 or 308 asks for the same request again, so nothing has ended.
  if (intent.role === 'end' && reply.status !== 307 && reply.status !== 308) return true;
  return intent.role === 'seed' || intent.role === 'close' || findings.ids.length > 0;
}

export function outcomeOf(rules: Rules, reading: Reading, facts: Facts, reply: ReplyHead, findings: Findings): Outcome {
  const { route, intent } = reading;
  const { ids, firstSight, cookie, bodySucceeded } = findings;
  const succeeded = statusSucceeds(route, reply.status) && (!route.spec.success?.json || bodySucceeded === true);
  if (ids.length === 0 || intent.role === 'close') return { succeeded, ids };
  const carried = withCookie(rules, intent.carried ?? carry(rules, facts, false), cookie);
  return { succeeded, ids, firstSight, carried };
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
  const { pieces, whole } = await readWhole(reader, rulesReadBody(reading, reply, findings));
  if (!whole || !isSaved(reading, reply)) return { outcome: outcome(), pieces };
  const saved = {
    status: reply.status,
    headers: endToEnd(reply.fields, [], (name) => ['content-length', 'date', 'trailer', OWNER_HEADER].includes(name)),
    body: Buffer.concat(pieces).toString('base64'),
    caller: intent.caller ?? '',
  };
  return { outcome: { ...outcome(), saved }, pieces };
}
