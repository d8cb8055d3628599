// The whole life of a session. Nothing here does I/O, reads a clock or waits.
//
// In three states the owner holds the session's state, and requests reach it: `open` after a seed, `unseeded` when a
// worker has named an ID that nobody seeded, and `ended` after the request that completes it. A cookie's session needs no
// seed: it is `open` once its client returns the cookie. In the other three states only a record is left, so that a late
// request is refused with the reason: `fenced` after a close, `lost`, and `expired`.

export const STATES = ['open', 'unseeded', 'ended', 'fenced', 'lost', 'expired'] as const;
export type State = (typeof STATES)[number];

export function noSessions(): Record<State, number> {
  return { open: 0, unseeded: 0, ended: 0, fenced: 0, lost: 0, expired: 0 };
}

export const REBUILD_FAILURES = [
  'replay_diverged',
  'call_kills_workers',
  'no_worker_to_rebuild',
  'rebuild_failed',
] as const;
export const LOSS_CAUSES = [
  'owner_exited',
  'worker_dropped_call',
  'call_refused',
  'front_killed',
  'gateway_killed',
  'call_resent',
  'lock_timeout',
  'broken_owner_file',
  'link_broke',
  'lease_ended',
  'two_hosts',
  'hand_over_failed',
  'member_left',
  'call_not_resent',
  'call_hung',
  'max_memory',
  'gave_way',
  ...REBUILD_FAILURES,
] as const;
export const EXPIRY_CAUSES = ['idle_timeout', 'max_lifetime', 'abandoned_seed'] as const;
export type LossCause = (typeof LOSS_CAUSES)[number];
export type ExpiryCause = (typeof EXPIRY_CAUSES)[number];
/** `released` is the cause of a fence that an operator set. */
export type Cause = LossCause | ExpiryCause | 'released';

export interface Session {
  readonly state: State;
  /** The owner's worker ID. */
  readonly owner: string;
  readonly acquiredAtMs: number;
  readonly changedAtMs: number;
  readonly cause: Cause | undefined;
  /** Any request would acquire this ID anew, so its loss must be remembered for long. */
  readonly firstSight: boolean;
}

export interface Policy {
  readonly closeRetryWindowMs: number;
  readonly lingerMs: number;
  readonly idleTimeoutMs: number;
  readonly maxLifetimeMs: number;
  readonly afterEnd: 'owner' | 'lost';
  readonly repeatedSeed: 'owner' | 'refuse';
}

const FIRST_SIGHT_MEMORY_MS = 24 * 60 * 60 * 1000;

export type Event =
  | {
      readonly type: 'seed' | 'appear' | 'seed_failed' | 'close';
      readonly owner: string;
      readonly firstSight?: boolean;
    }
  | { readonly type: 'close'; readonly owner: string; readonly cause: 'released'; readonly firstSight?: undefined }
  | { readonly type: 'return' | 'end' | 'release' }
  | { readonly type: 'lose'; readonly cause: LossCause }
  | { readonly type: 'expire'; readonly cause: ExpiryCause };

const LEAVE = { close: 'fenced', lose: 'lost', expire: 'expired', release: 'none' } as const;

/** An event that a row lacks leaves the state alone. The diagram in the docs is drawn from this table. */
export const TRANSITIONS: Record<State | 'none', Partial<Record<Event['type'], State | 'none'>>> = {
  none: { seed: 'open', appear: 'unseeded', seed_failed: 'ended', close: 'fenced' },
  open: { end: 'ended', seed_failed: 'ended', ...LEAVE },
  unseeded: { seed: 'open', return: 'open', end: 'ended', ...LEAVE },
  ended: { seed: 'open', ...LEAVE },
  fenced: { release: 'none' },
  lost: { close: 'fenced', release: 'none' },
  expired: { close: 'fenced', release: 'none' },
};

/** Returns the very same session when the event changes nothing, and undefined for no session. */
export function step(session: Session | undefined, event: Event, nowMs: number): Session | undefined {
  const state = TRANSITIONS[session?.state ?? 'none'][event.type];
  if (state === undefined) return session;
  if (state === 'none') return undefined;
  const birth = 'owner' in event ? event : undefined;
  return {
    state,
    owner: session?.owner ?? birth?.owner ?? '',
    acquiredAtMs: session?.acquiredAtMs ?? nowMs,
    changedAtMs: nowMs,
    cause: 'cause' in event ? event.cause : undefined,
    firstSight: session?.firstSight ?? birth?.firstSight ?? false,
  };
}

/** Whether the owner still holds state that requests may reach. */
export function isLive(state: State | undefined): boolean {
  return state === 'open' || state === 'unseeded' || state === 'ended';
}

export type Verdict =
  | 'owner'
  | 'saved_reply'
  | 'owner_if_alive'
  | 'session_lost'
  | 'session_expired'
  | 'session_closed'
  | 'session_owned'
  | 'owner_gone';

type Asking = 'seed' | 'other' | 'close';

const VERDICTS: Record<State, Record<Asking, Verdict>> = {
  open: { seed: 'owner', other: 'owner', close: 'owner' },
  unseeded: { seed: 'owner', other: 'owner', close: 'owner' },
  ended: { seed: 'owner', other: 'owner', close: 'owner' },
  fenced: { seed: 'session_closed', other: 'session_lost', close: 'saved_reply' },
  lost: { seed: 'owner_gone', other: 'session_lost', close: 'owner_if_alive' },
  expired: { seed: 'session_closed', other: 'session_expired', close: 'session_expired' },
};

/** What a session's state alone says about a request. `decide` adds all that the state does not show. */
export function verdict({ state }: Session, asking: Asking, policy: Policy): Verdict {
  if (asking === 'other' && state === 'ended' && policy.afterEnd === 'lost') return 'session_lost';
  if (asking === 'seed' && (state === 'open' || state === 'ended') && policy.repeatedSeed === 'refuse') {
    return 'session_owned';
  }
  return VERDICTS[state][asking];
}

/** When the clock ends the present state. `idleSinceMs` is Infinity while a request is in progress. */
export function deadlineMs(session: Session, idleSinceMs: number, policy: Policy): number {
  const memoryMs = Math.max(policy.closeRetryWindowMs, session.firstSight ? FIRST_SIGHT_MEMORY_MS : 0);
  switch (session.state) {
    case 'open':
      return Math.min(idleSinceMs + policy.idleTimeoutMs, session.acquiredAtMs + policy.maxLifetimeMs);
    case 'unseeded':
      return Math.min(idleSinceMs + policy.lingerMs, session.acquiredAtMs + policy.maxLifetimeMs);
    case 'ended':
      return idleSinceMs + policy.lingerMs;
    case 'fenced':
      // A client that did not close its session itself may still be calling.
      return session.changedAtMs + (session.cause === 'released' ? memoryMs : policy.closeRetryWindowMs);
    case 'lost':
      return Math.max(idleSinceMs, session.changedAtMs) + memoryMs;
    case 'expired':
      return session.changedAtMs + memoryMs;
  }
}

/** What happens to a session at its deadline. */
export function lapse(session: Session, nowMs: number, policy: Policy): Event {
  if (!isLive(session.state)) return { type: 'release' };
  if (session.state !== 'ended' && nowMs >= session.acquiredAtMs + policy.maxLifetimeMs) {
    return { type: 'expire', cause: 'max_lifetime' };
  }
  return session.state === 'open' || session.firstSight
    ? { type: 'expire', cause: 'idle_timeout' }
    : { type: 'release' };
}
