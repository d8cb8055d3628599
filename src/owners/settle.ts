// Checks a reply and records what it means, before the client may see it. A refusal withholds the reply.
//
// A worker answers with 200 whatever state it finds, so only the gateway can know that the state was closed, lost or
// replaced while a call ran. Every reply of a session is therefore checked here before its client sees the head. A
// reply that has begun cannot be taken back, and is cut short instead (see `Entry.cutRunning`).
import { hashId } from '../sessions/ids.js';
import type { Outcome, Role } from '../sessions/intent.js';
import { isLive, type Policy, type Session, verdict } from '../sessions/lifecycle.js';
import {
  OWNED,
  OWNED_AFTER_CALL,
  type Refusal,
  refusalFor,
  SEND_AGAIN,
  TOO_MANY_SESSIONS,
} from '../sessions/refusals.js';
import type { Entry, Name } from './entry.js';
import { settleInnerIds } from './inner-ids.js';
import type { RegistryParts } from './parts.js';
import type { RunningRequest } from './running-request.js';

/** Each name has an owner file, and all of them are rewritten when the session's state changes. */
const MAX_LEARNED_NAMES = 1000;

export function settle(parts: RegistryParts, request: RunningRequest, outcome: Outcome): Refusal | undefined {
  const { context, table, reaper } = parts;
  const { intent, entry, worker } = request;
  const isConfirmed = context.workers.confirm(worker.id);
  // A reply that may not be the owner's is not recorded, so the call counts as cut short.
  if (entry && !isConfirmed && parts.recovery.needsRebuild(entry)) return SEND_AGAIN;
  if (entry && !isConfirmed) table.apply(entry, { type: 'lose', cause: 'owner_exited' });
  const damage = entry && whyNotWhole(intent.role, entry.session, isConfirmed, context.policy);
  if (damage) return damage;
  const closed = intent.role === 'close' && outcome.succeeded && entry !== undefined;
  // What the worker has done to the request's own session stands, whatever becomes of the reply.
  if (closed) table.apply(entry, { type: 'close', owner: worker.id }, outcome.saved);
  if (entry && intent.role === 'end' && !intent.lastsAsStream && !outcome.unfinished)
    table.apply(entry, { type: 'end' });
  if (outcome.barred) return withholdUnrecorded(parts, request, outcome, outcome.barred);
  if (entry && settleInnerIds(entry, intent, outcome)) table.rewrite(entry);
  if (intent.learnsAs === 'inner_id') return undefined;

  const newNames: Name[] = [];
  let known: Entry | undefined;
  for (const id of outcome.ids) {
    const hash = hashId(id);
    const found = reaper.lookup(hash);
    // A worker that gives out an ID again understands it, whatever became of the worker that gave it out first.
    if (found && intent.maybeShared && !isLive(found.session?.state)) table.apply(found, { type: 'release' });
    if (!found || (intent.maybeShared && !found.session)) newNames.push({ id, hash });
    else if (intent.maybeShared) continue;
    else if (found.session?.owner !== worker.id) return withholdUnrecorded(parts, request, outcome, OWNED);
    else known ??= found;
  }

  const startsStream = intent.lastsAsStream && intent.role === 'use' && !entry && newNames.length > 0;
  if (startsStream && !reaper.makeRoom(0)) return TOO_MANY_SESSIONS;
  if (intent.role === 'seed' || startsStream) return settleSeed(parts, request, outcome, newNames, known);
  // A visitor whose cookie gets a new value goes on under that value, and counts once.
  const type = outcome.replacesCookie && entry?.session?.state === 'open' ? 'seed' : 'appear';
  for (const name of newNames) {
    const isName = intent.learnsAs === 'name' && (entry?.aliases?.length ?? 0) < MAX_LEARNED_NAMES;
    // A close sent without a cookie gets a fresh one, which must not look like a session to use.
    if (entry && (closed || isName)) table.addName(entry, name);
    else if (!reaper.makeRoom(0)) return TOO_MANY_SESSIONS;
    else {
      const { closeValues, firstSight } = outcome;
      table.start(name, { closeValues }, { type, owner: worker.id, firstSight });
    }
  }
  // A cookie can also return to an earlier value, as Flask's does once a flashed message has been shown.
  if (type === 'seed' && known?.session?.state === 'ended') table.apply(known, { type, owner: worker.id });
  if (entry && outcome.replacesCookie) table.apply(entry, { type: 'end' });
  return undefined;
}

/** `isConfirmed` says that the reply came from the worker's own process. */
function whyNotWhole(role: Role, session: Session | undefined, isConfirmed: boolean, policy: Policy) {
  if (role === 'close') return isConfirmed || !session ? undefined : refusalFor('owner_gone', session);
  if (role === 'seed') return session?.state === 'lost' ? refusalFor('owner_gone', session) : undefined;
  // The app's close of an expired session waits for its running calls, so their state is still there.
  const isWhole = session?.state === 'expired' ? isConfirmed : session && verdict(session, 'other', policy) === 'owner';
  return isWhole ? undefined : refusalFor('session_lost', session);
}

/** `known` is a session of the same worker that the reply names. */
function settleSeed(
  parts: RegistryParts,
  request: RunningRequest,
  outcome: Outcome,
  newNames: Name[],
  known: Entry | undefined,
): Refusal | undefined {
  const { table } = parts;
  const { intent, worker } = request;
  const { succeeded, closeValues, firstSight } = outcome;
  const event = { type: succeeded ? 'seed' : 'seed_failed', owner: worker.id, firstSight } as const;
  if (!request.entry && known) {
    if (!isLive(known.session?.state) || known.lock === 'close') return refusalFor('session_closed', known.session);
    request.join(known);
  }
  let { entry } = request;
  if (!entry) {
    const name = newNames.shift();
    if (!name) return undefined;
    try {
      entry = table.start(
        name,
        { closeValues, lasts: intent.lastsAsStream ? 'stream' : undefined, key: intent.key },
        event,
      );
    } catch (error) {
      withholdUnrecorded(parts, request, outcome, OWNED);
      throw error;
    }
    request.isFirst = true;
    request.join(entry);
  } else if (succeeded || request.isFirst) table.apply(entry, event);
  for (const name of newNames) table.addName(entry, name);
  return undefined;
}

/** The worker has made a session that will have no record, so the gateway closes it now: nobody else ever would. */
function withholdUnrecorded(
  { context, table }: RegistryParts,
  { intent, entry, worker }: RunningRequest,
  outcome: Outcome,
  problem: Refusal,
): Refusal {
  if (problem.kind === 'session_owned' && intent.role !== 'seed') return OWNED_AFTER_CALL;
  const [id] = outcome.ids;
  const isNew = intent.role === 'seed' && outcome.succeeded && !entry;
  if (isNew && id !== undefined && context.closer.available && table.peek(hashId(id))?.session?.owner !== worker.id) {
    context.closer.close(worker, id, outcome.closeValues, () => {});
  }
  return problem;
}
