// Decides where a request goes. Undefined means that it waits, and will be admitted again.

import { hashId } from '../sessions/ids.js';
import type { Admission } from '../sessions/intent.js';
import { isLive, type Session, verdict } from '../sessions/lifecycle.js';
import { placePinned, placeRequest, placeSession, seats, takesSessions } from '../sessions/placement.js';
import {
  AMBIGUOUS_PATH,
  type FailureKind,
  MISMATCH,
  NEEDS_ONE_WORKER,
  NO_SUCH_KEY,
  NO_SUCH_WORKER,
  NO_WORKER,
  queueRefusal,
  refusal,
  refusalFor,
} from '../sessions/refusals.js';
import type { Worker } from '../sessions/worker.js';
import type { Entry } from './entry.js';
import type { RegistryReservation } from './reservation.js';

export const TOO_MANY_SESSIONS = refusal(
  'no_capacity',
  'The gateway holds as many sessions as limits.sessions allows.',
);

export function admit(ticket: RegistryReservation): Admission | undefined {
  const { ledger, intent } = ticket;
  const { workers } = ledger.context;
  if (intent.refused) return { refusal: intent.refused };
  if (intent.role === 'follow') {
    const owner = workers.get(ledger.keys.ownerOf(intent.key ?? '') ?? '');
    return owner ? send(ticket, owner) : { refusal: NO_SUCH_KEY };
  }
  if (intent.role === 'coordinated' && [...workers.all()].length > 1) return { refusal: NEEDS_ONE_WORKER };
  ticket.hash ??= intent.maybeIds?.map(hashId).find((hash) => ledger.lookup(hash));
  if (ticket.hash === undefined) {
    if (intent.role === 'seed') return acquire(ticket);
    // The worker would take up such a cookie without a word, and with none of its state.
    return intent.maybeIds && intent.role !== 'close' ? refuseFor('session_lost', undefined) : anyWorker(ticket);
  }

  const entry = ledger.lookup(ticket.hash);
  if (intent.otherId !== undefined) {
    const other = ledger.lookup(hashId(intent.otherId));
    if (other?.session && other !== entry) return { refusal: intent.ambiguousPath ? AMBIGUOUS_PATH : MISMATCH };
  }
  if (entry && ticket.mustWait(entry)) {
    ticket.waitOn(entry);
    return undefined;
  }
  if (entry?.session) return toSession(ticket, entry, entry.session);
  if (intent.role === 'close') return anyWorker(ticket);
  return intent.role === 'seed' || intent.firstSight ? acquire(ticket) : refuseFor('session_lost', undefined);
}

function toSession(ticket: RegistryReservation, entry: Entry, session: Session): Admission | undefined {
  const { ledger, intent } = ticket;
  const { policy, workers, now } = ledger.context;
  if (intent.call !== undefined && entry.brokenCalls?.includes(intent.call) && isLive(session.state)) {
    ledger.lose(entry, 'call_resent');
    return refuseFor('session_lost', entry.session);
  }
  if (isLive(session.state) && !workers.get(session.owner)) return ownerIsGone(ticket, entry, session);
  if (
    intent.member !== undefined &&
    [...(entry.running ?? [])].some((other) => other.intent.member === intent.member)
  ) {
    ledger.lose(entry, 'member_left');
    return refuseFor('session_lost', entry.session);
  }
  if (session.state === 'lost') entry.activeAtMs = now();
  const asking = intent.role === 'seed' || intent.role === 'close' ? intent.role : 'other';
  const answer = verdict(session, asking, policy);
  const owner = workers.get(session.owner);
  switch (answer) {
    case 'saved_reply':
    case 'owner_if_alive': {
      const saved = answer === 'saved_reply' ? ledger.table.savedReply(entry) : undefined;
      const canFetch = saved?.bytes === undefined || intent.takesParts;
      if (saved && canFetch && saved.caller === intent.caller) return { saved, owner: session.owner };
      return owner ? send(ticket, owner, entry) : refuseFor('owner_gone', session);
    }
    case 'owner':
    case 'acquire':
    case 'any_worker':
      if (!owner) return refuseFor('session_lost', session);
      return asking === 'seed' ? seedAgain(ticket, entry, session, owner) : send(ticket, owner, entry);
    default:
      return refuseFor(answer, session);
  }
}

/** A session that had ended is no loss when its worker exits, unless a call still comes for it. */
function ownerIsGone({ ledger, intent }: RegistryReservation, entry: Entry, session: Session): Admission {
  const lost = { ...session, state: 'lost', cause: 'owner_exited' } as const;
  if (intent.role === 'seed' || intent.role === 'close') return refuseFor('owner_gone', lost);
  ledger.lose(entry, 'owner_exited');
  return refuseFor('session_lost', lost);
}

function seedAgain(ticket: RegistryReservation, entry: Entry, session: Session, owner: Worker): Admission | undefined {
  const { context } = ticket.ledger;
  if ((ticket.intent.worker ?? owner.id) !== owner.id) return refuseFor('session_owned', session);
  if (session.state === 'open') return send(ticket, owner, entry);
  const hasSeat = () => seats(owner.load) < context.policy.maxSessions;
  if (hasSeat()) return send(ticket, owner, entry, true);
  return enqueue(ticket, () => hasSeat() || !context.workers.get(owner.id));
}

function anyWorker(ticket: RegistryReservation): Admission | undefined {
  const { ledger, intent, hash } = ticket;
  const { workers } = ledger.context;
  // A close of an unknown ID names a session, so it cannot pick its worker.
  const picked = hash === undefined && !intent.pinned ? intent.worker : undefined;
  const worker = picked === undefined ? withoutSession(ticket) : running(ticket, picked);
  // Sent straight to a master, the request would wait for its next child too.
  const mayWait = () =>
    intent.reruns || [...workers.all()].some(({ state, isSuccessor }) => state === 'starting' && isSuccessor);
  if (!worker && picked === undefined && mayWait())
    return enqueue(ticket, () => !mayWait() || [...workers.all()].some(({ id }) => running(ticket, id)));
  if (!worker) return { refusal: picked === undefined ? NO_WORKER : NO_SUCH_WORKER };
  if (hash === undefined || ticket.refusalToTry(worker)) return send(ticket, worker);
  return send(ticket, worker, ledger.table.blank(hash, intent.id ?? ''));
}

function withoutSession({ ledger, intent }: RegistryReservation): Worker | undefined {
  const { workers } = ledger.context;
  if (!intent.pinned) return placeRequest(workers.all());
  const isRunning = ledger.keys.ownerOf(intent.key ?? '') === ledger.pinnedTo;
  const worker = placePinned(workers.all(), workers.get(ledger.pinnedTo), isRunning);
  ledger.pinnedTo = worker?.id ?? '';
  return worker;
}

function acquire(ticket: RegistryReservation): Admission | undefined {
  const { ledger, intent, hash } = ticket;
  const { workers, policy } = ledger.context;
  let worker: Worker | undefined;
  if (intent.pinned) {
    worker = withoutSession(ticket);
    if (!worker) return enqueue(ticket);
  } else if (intent.worker === undefined) {
    // Work that shares a key stays together, so that one stop reaches all of it.
    const holder = intent.key === undefined ? undefined : workers.get(ledger.keys.ownerOf(intent.key) ?? '');
    worker =
      holder && takesSessions(holder, policy.maxSessions) ? holder : placeSession(workers.all(), policy.maxSessions);
    const mayWait = intent.reruns || intent.group || [...workers.all()].length > 0;
    if (!worker) return mayWait ? enqueue(ticket) : { refusal: NO_WORKER };
  } else {
    const picked = running(ticket, intent.worker);
    if (!picked) return { refusal: NO_SUCH_WORKER };
    if (picked.state !== 'ready') {
      return { refusal: refusal('no_capacity', `${picked.name} is ${picked.state}, and takes no new sessions.`) };
    }
    const canGoOn = () =>
      picked.state !== 'ready' || !workers.get(picked.id) || seats(picked.load) < ledger.context.policy.maxSessions;
    if (!canGoOn()) return enqueue(ticket, canGoOn);
    worker = picked;
  }
  if (!ledger.reaper.makeRoom(hash === undefined ? ledger.underWay.size : 0)) return { refusal: TOO_MANY_SESSIONS };
  // The worker would start a session whose ID could not be recorded.
  if (hash === undefined) ledger.context.store.checkWritable();
  if (hash === undefined || ticket.refusalToTry(worker)) return send(ticket, worker, undefined, true);

  const entry = ledger.table.blank(hash, intent.id ?? '');
  entry.stream = intent.role === 'seed' && intent.lastsAsStream === true;
  entry.group = intent.group === true;
  entry.key = intent.role === 'seed' ? intent.key : undefined;
  entry.carried = intent.carried;
  try {
    // A group's ID comes back with the next group of its kind, so its loss is not remembered for long.
    ledger.table.apply(entry, { type: 'seed', owner: worker.id, firstSight: intent.firstSight && !intent.group });
  } finally {
    ledger.table.dropIfBlank(entry);
  }
  ticket.first = true;
  return send(ticket, worker, entry);
}

function enqueue(ticket: RegistryReservation, waitsFor?: () => boolean): Admission | undefined {
  const { queue, context } = ticket.ledger;
  const problem = queueRefusal(context.policy, queue.size, ticket.intent.cannotWait === true);
  if (problem) return { refusal: problem };
  ticket.waitsFor = waitsFor;
  queue.add(ticket);
  return undefined;
}

function running(ticket: RegistryReservation, id: string): Worker | undefined {
  const worker = ticket.ledger.context.workers.get(id);
  return worker?.state === 'starting' || worker?.state === 'stopping' ? undefined : worker;
}

function send(ticket: RegistryReservation, worker: Worker, entry?: Entry, reserve = false): Admission {
  const unreachable = ticket.refusalToTry(worker);
  if (unreachable) return { refusal: unreachable };
  ticket.take(worker, entry, reserve);
  return ticket.intent.role === 'close' ? { to: worker, takesParts: true } : { to: worker };
}

function refuseFor(kind: FailureKind, session: Session | undefined): Admission {
  return { refusal: refusalFor(kind, session) };
}
