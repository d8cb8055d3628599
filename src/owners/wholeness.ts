// Whether a reply can be trusted, given what happened to its session while the request ran.
//
// A worker answers with 200 whatever state it finds, so only the gateway can know that the state was closed, lost or
// replaced under a call. Every reply of a session is therefore checked here before its client sees the head. A reply
// that has begun cannot be taken back, and is cut short instead (see `Entry.cutRunning`).
import type { Role } from '../sessions/intent.js';
import { type Policy, type Session, verdict } from '../sessions/lifecycle.js';
import { type Refusal, refusalFor } from '../sessions/refusals.js';

/** `isConfirmed` says that the reply came from the worker's own process. */
export function whyNotWhole(
  role: Role,
  session: Session | undefined,
  isConfirmed: boolean,
  policy: Policy,
): Refusal | undefined {
  if (role === 'close') return isConfirmed || !session ? undefined : refusalFor('owner_gone', session);
  if (role === 'seed') return session?.state === 'lost' ? refusalFor('owner_gone', session) : undefined;
  // The app's close of an expired session waits for its running calls, so their state is still there.
  const isWhole = session?.state === 'expired' ? isConfirmed : verdict(session, 'other', policy) === 'owner';
  return isWhole ? undefined : refusalFor('session_lost', session);
}
