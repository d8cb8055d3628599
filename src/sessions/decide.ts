// Admission: where a request goes, or why it goes nowhere. This is the only place that decides it.
//
// `decide` is a pure function of the request's intent and a view of the sessions. It changes nothing. Four callers give
// it different views, and each carries out the result in its own way:
//
// - the session registry knows everything, including which requests are running (owners/reservation.ts);
// - attach mode knows only what the workers have written in the owner files (owners/attached-router.ts);
// - a fleet knows only which host has an ID, and that host then decides again (fleet/fleet-reservation.ts);
// - `explain` reads the owner files, and prints the result (cli/explain.ts).
//
// A request that names a session goes to that session's owner or is refused. It is never sent anywhere else, because a
// worker that lacks the session would answer from empty state, with status 200. Any other request is placed, and
// placement.ts chooses its worker. The order of the checks below is part of that guarantee.

import type { Gap } from './gaps.js';
import type { Intent, Role, SavedReply } from './intent.js';
import { isLive, type LossCause, type Session, step, verdict } from './lifecycle.js';
import type { RegistryPolicy } from './policy.js';
import {
  AMBIGUOUS_PATH,
  type FailureKind,
  MISMATCH,
  NEEDS_ONE_WORKER,
  NO_SUCH_INNER_ID,
  type Refusal,
  refusalFor,
} from './refusals.js';
import type { WorkerList } from './worker.js';

/** What a view knows about one ID. A view that cannot see running requests leaves the optional parts out. */
export interface Known {
  /** Undefined while the ID is locked but has no session yet, and for a session on another host. */
  readonly session: Session | undefined;
  /** In a fleet: the host that has the session. */
  readonly host?: string;
  /** A seed or close of this ID is running. */
  readonly lock?: 'seed' | 'close';
  readonly isRebuilding?: boolean;
  /** A request is running that will end by itself, unlike a WebSocket. */
  readonly hasFiniteRequest?: boolean;
  /** The signature of each call whose client left before the reply, and may yet send it again. */
  readonly brokenCalls?: number[];
  /** Why recovery has given up its journal. */
  readonly gap?: Gap;
  /** The hashes of its inner IDs. */
  readonly innerIds?: ReadonlySet<string>;
  /** Whether this member of the group has a request running. */
  hasMember?(member: number): boolean;
}

export interface SessionView<Found extends Known> {
  readonly policy: RegistryPolicy;
  readonly workers: WorkerList;
  /** Whether a request that needs all workers to act together can be served. */
  canCoordinate(): boolean;
  find(id: string): Found | undefined;
  isSameSession(one: Found, other: Found): boolean;
  savedReply?(known: Found): SavedReply | undefined;
  /** Why this request shows that its session cannot go on after an interrupted call, as the journal tells. */
  lossBy?(known: Found, intent: Intent): LossCause | undefined;
  /** Whether the session's owner cannot serve it, and a rebuild on another worker could. */
  needsRebuild?(known: Found): boolean;
}

/** The request goes to its session's owner. With `needsSeat` it would open the session again, which takes room. */
export interface ToOwner<Found> {
  readonly action: 'owner';
  readonly known: Found;
  readonly needsSeat: boolean;
}

/** The request has no owner. It goes to its key's holder, its browser's worker, the pinned or asked one, or by load. */
export interface ToPlace {
  readonly action: 'place';
  readonly by: 'key' | 'browser' | 'pinned' | 'asked' | 'load';
  readonly startsSession: boolean;
  readonly known?: undefined;
}

export type Decision<Found> =
  | ToOwner<Found>
  | ToPlace
  /** With `loses`, the request shows that its session cannot be trusted, and the caller must record that. */
  | { readonly action: 'refuse'; readonly refusal: Refusal; readonly known?: Found; readonly loses?: LossCause }
  /** The request repeats a close, and gets the first close's reply. */
  | { readonly action: 'repeat'; readonly saved: SavedReply; readonly known: Found }
  /** The session must be rebuilt on another worker first. Decide again once `mustWait` is false. */
  | { readonly action: 'rebuild'; readonly known: Found }
  /** Another request of the session must finish first. Decide again once `mustWait` is false. */
  | { readonly action: 'wait'; readonly known: Found };

export function decide<Found extends Known>(view: SessionView<Found>, intent: Intent): Decision<Found> {
  const { role, id, maybeIds, second } = intent;
  if (intent.refused) return { action: 'refuse', refusal: intent.refused };
  if (role === 'follow') return { action: 'place', by: 'key', startsSession: false };
  if (role === 'coordinated' && !view.canCoordinate()) return { action: 'refuse', refusal: NEEDS_ONE_WORKER };

  let known = id === undefined ? undefined : view.find(id);
  for (const candidate of maybeIds ?? []) if (id === undefined) known ??= view.find(candidate);
  const other = second && view.find(second.id);
  if (second && other && (other.session ?? other.host) && !(known && view.isSameSession(known, other))) {
    return { action: 'refuse', refusal: second.isDecodedPath ? AMBIGUOUS_PATH : MISMATCH, known };
  }
  if (known?.host !== undefined) return { action: 'owner', known, needsSeat: false };
  if (known?.session && isLive(known.session.state)) {
    const { innerIds } = known;
    if (intent.inner?.hashes.some((hash) => !innerIds?.has(hash)))
      return { action: 'refuse', refusal: NO_SUCH_INNER_ID };
    const cause = view.lossBy?.(known, intent);
    if (cause) return lose(known, known.session, cause);
    if (view.needsRebuild?.(known)) return { action: 'rebuild', known };
  }
  if (known && mustWait(known, role, view.policy)) return { action: 'wait', known };
  return known?.session ? decideForSession(view, intent, known, known.session) : decideWithoutSession(intent);
}

export function mustWait(known: Known, role: Role, policy: RegistryPolicy): boolean {
  if (known.isRebuilding) return true;
  if (known.lock && (known.lock === 'close' || role === 'seed' || role === 'close')) return true;
  return policy.serialize && known.hasFiniteRequest === true && isLive(known.session?.state);
}

/** Whether the request starts a session if it names none that exists. */
export function mayStartSession({ role, firstSight, inner }: Intent): boolean {
  return !inner && (role === 'seed' || (firstSight === true && role !== 'close'));
}

function decideWithoutSession(intent: Intent): Decision<never> {
  const { role, id, maybeIds } = intent;
  const { worker, pinned, browserCookie } = intent.placement;
  const startsSession = mayStartSession(intent);
  if (intent.inner) return { action: 'refuse', refusal: NO_SUCH_INNER_ID };
  // A worker would take up an unknown ID without a word, and with none of its state.
  if (!startsSession && role !== 'close' && (id ?? maybeIds) !== undefined && !intent.maybeShared) {
    return { action: 'refuse', refusal: refusalFor('session_lost', undefined) };
  }
  if (startsSession && browserCookie !== undefined && !pinned) return { action: 'place', by: 'browser', startsSession };
  // A close of an unknown ID still names a session, so its client cannot choose the worker.
  const isAsked = worker !== undefined && !(role === 'close' && id !== undefined);
  return { action: 'place', by: pinned ? 'pinned' : isAsked ? 'asked' : 'load', startsSession };
}

function decideForSession<Found extends Known>(
  view: SessionView<Found>,
  intent: Intent,
  known: Found,
  session: Session,
): Decision<Found> {
  const { role, signature, close } = intent;
  const member = intent.group?.member;
  const asking = role === 'seed' || role === 'close' ? role : 'other';
  const hasOwner = view.workers.get(session.owner) !== undefined;
  if (isLive(session.state)) {
    if (signature !== undefined && known.brokenCalls?.includes(signature)) return lose(known, session, 'call_resent');
    if (!hasOwner && asking === 'other') return lose(known, session, 'owner_exited');
    // An ended session is no loss when its worker exits, and a late seed or close does not make it one.
    if (!hasOwner) return refuse('owner_gone', known, { ...session, state: 'lost', cause: 'owner_exited' });
  }
  if (member !== undefined && known.hasMember?.(member)) return lose(known, session, 'member_left');

  const result = verdict(session, asking, view.policy);
  const saved = result === 'saved_reply' ? view.savedReply?.(known) : undefined;
  // A front of the first release cannot fetch a long reply in parts, so its close goes to the worker again.
  if (saved && saved.caller === close?.caller && (saved.bytes === undefined || close.takesParts)) {
    return { action: 'repeat', saved, known };
  }
  if (result !== 'owner' && result !== 'saved_reply' && result !== 'owner_if_alive') {
    return refuse(result, known, session);
  }
  if (!hasOwner) return refuse('owner_gone', known, session);
  const asksForAnother = role === 'seed' && (intent.placement.worker ?? session.owner) !== session.owner;
  if (asksForAnother) return refuse('session_owned', known, session);
  return { action: 'owner', known, needsSeat: role === 'seed' && session.state !== 'open' };
}

function refuse<Found extends Known>(kind: FailureKind, known: Found, session: Session | undefined): Decision<Found> {
  return { action: 'refuse', refusal: refusalFor(kind, session, known.gap), known };
}

function lose<Found extends Known>(known: Found, session: Session, cause: LossCause): Decision<Found> {
  const refusal = refusalFor('session_lost', step(session, { type: 'lose', cause }, 0), known.gap);
  return { action: 'refuse', refusal, known, loses: cause };
}
