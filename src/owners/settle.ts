// Records what a reply means, before the client may see it. A refusal withholds the reply.

import { hashId } from '../sessions/ids.js';
import type { Outcome } from '../sessions/intent.js';
import { isLive } from '../sessions/lifecycle.js';
import { OWNED, OWNED_AFTER_CALL, type Refusal, refusalFor } from '../sessions/refusals.js';
import type { Worker } from '../sessions/worker.js';
import { TOO_MANY_SESSIONS } from './admit.js';
import type { Entry } from './entry.js';
import type { RegistryReservation } from './reservation.js';
import { whyNotWhole } from './wholeness.js';

interface NewName {
  readonly id: string;
  readonly hash: string;
}

export function settle(ticket: RegistryReservation, worker: Worker, outcome: Outcome): Refusal | undefined {
  const { ledger, intent, entry } = ticket;
  const { table } = ledger;
  const { workers, policy } = ledger.context;
  const isConfirmed = workers.confirm(worker.id);
  if (entry && !isConfirmed) table.apply(entry, { type: 'lose', cause: 'owner_exited' });
  const damage = entry && whyNotWhole(intent.role, entry.session, isConfirmed, policy);
  if (damage) return damage;
  const closed = intent.role === 'close' && outcome.succeeded && entry !== undefined;
  // What the worker has done to the request's own session stands, whatever becomes of the reply.
  if (closed) table.apply(entry, { type: 'close', owner: worker.id }, outcome.saved);
  if (entry && intent.role === 'end' && !intent.lastsAsStream && !outcome.unfinished)
    table.apply(entry, { type: 'end' });
  if (outcome.barred) return unrecorded(ticket, worker, outcome, outcome.barred);

  const names: NewName[] = [];
  let known: Entry | undefined;
  for (const id of outcome.ids) {
    const hash = hashId(id);
    const found = ledger.lookup(hash);
    if (!found) names.push({ id, hash });
    else if (found.session?.owner !== worker.id) return unrecorded(ticket, worker, outcome, OWNED);
    else known ??= found;
  }

  if (intent.role === 'seed') return settleSeed(ticket, worker, outcome, names, known);
  for (const name of names) {
    // A close sent without a cookie gets a fresh one, which must not look like a session to use.
    if (closed) table.addName(entry, name);
    else if (!ledger.reaper.makeRoom(0)) return TOO_MANY_SESSIONS;
    else begin(ticket, worker, outcome, name, 'appear');
  }
  return undefined;
}

function settleSeed(
  ticket: RegistryReservation,
  worker: Worker,
  outcome: Outcome,
  names: NewName[],
  known: Entry | undefined,
): Refusal | undefined {
  const { table } = ticket.ledger;
  if (!ticket.entry && known) {
    if (!isLive(known.session?.state) || known.lock === 'close') return refusalFor('session_closed', known.session);
    ticket.join(known);
  }
  let { entry } = ticket;
  if (entry) {
    if (outcome.succeeded) table.apply(entry, { type: 'seed', owner: worker.id });
    else if (ticket.first) table.apply(entry, { type: 'seed_failed', owner: worker.id });
  } else {
    const name = names.shift();
    if (!name) return undefined;
    try {
      entry = begin(ticket, worker, outcome, name, outcome.succeeded ? 'seed' : 'seed_failed');
    } catch (error) {
      unrecorded(ticket, worker, outcome, OWNED);
      throw error;
    }
    ticket.first = true;
    ticket.join(entry);
  }
  for (const name of names) table.addName(entry, name);
  return undefined;
}

function begin(
  { ledger, intent }: RegistryReservation,
  worker: Worker,
  outcome: Outcome,
  name: NewName,
  type: 'seed' | 'seed_failed' | 'appear',
): Entry {
  const entry = ledger.table.blank(name.hash, name.id);
  entry.carried = outcome.carried;
  if (type !== 'appear') {
    entry.stream = intent.lastsAsStream === true;
    entry.key = intent.key;
  }
  try {
    ledger.table.apply(entry, { type, owner: worker.id, firstSight: outcome.firstSight });
  } finally {
    ledger.table.dropIfBlank(entry);
  }
  return entry;
}

/** The worker has made a session that will have no record, so nobody else would ever close it. */
function unrecorded(ticket: RegistryReservation, worker: Worker, outcome: Outcome, problem: Refusal): Refusal {
  const { context, table } = ticket.ledger;
  if (problem.kind === 'session_owned' && ticket.intent.role !== 'seed') return OWNED_AFTER_CALL;
  const [id] = outcome.ids;
  const isNew = ticket.intent.role === 'seed' && outcome.succeeded && !ticket.entry;
  if (isNew && id !== undefined && context.closer.available && table.peek(hashId(id))?.session?.owner !== worker.id) {
    context.closer.close(worker, id, outcome.carried, () => {});
  }
  return problem;
}
