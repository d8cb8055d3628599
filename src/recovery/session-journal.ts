import type { Call } from '../owners/call.js';
import type { LossCause } from '../sessions/lifecycle.js';
import type { RecordedRequest } from '../sessions/recorded.js';
import type { Address } from '../sessions/worker.js';
import { digestOf, type Effect } from './journal/summary.js';

/** A call whose client is not known to have its whole reply. After a restart, these are read from the journal's file. */
export interface OpenCall {
  /** Its number in the journal. */
  readonly number: number;
  /** The ID of the worker that it was sent to. */
  readonly worker: string;
  effect: Effect;
  /** The request itself while a front has it, and otherwise only its digest. */
  request: RecordedRequest | string;
  /** Its state, and its mark in the file `in-flight`. */
  call: Call;
  /** Set once recovery has taken the call over from the session registry. */
  awaits: Awaiting | undefined;
  /**
   * Whether a reply, once it is recorded, may have reached the client. That is always so unless the front is a process of its
   * own, which says with a `passing` entry when the reply leaves.
   */
  mayHavePassed: boolean;
  /** A question has gone to its client on another stream, and may have been this call's. So it is not sent again. */
  mayHaveAsked?: true;
  /** Its client has cancelled it, so it is left out of every replay, and is not sent again. */
  isCancelled?: true;
  /** Tells the registry that nothing need wait for the call any more. */
  readonly letGo?: () => void;
  /** How many workers have died under it, or dropped it. */
  deaths: number;
  /** Of a WebSocket that has been taken back: whether its last message had been answered by then. */
  wasAnswered?: boolean;
}

/**
 * Who will send a call again. Its `front` does, once the session is rebuilt. If the front has gone, its `client` must. With
 * `nobody`, the whole reply may have been delivered, so a request that looks the same could be a resend or a new call.
 */
export type Awaiting = 'front' | 'client' | 'nobody';

function hasDigest({ request }: OpenCall, digest: string): boolean {
  return (typeof request === 'string' ? request : digestOf(request)) === digest;
}

/** What memory holds of a session's journal. */
export class SessionJournal {
  /** How many calls it has. */
  calls = 0;
  /** Whether the client has ever sent a call before it had the last one's reply. */
  hasOverlapped = false;
  open: OpenCall[] = [];
  /** Why the owner's state may differ from what the journal gives, until the session has been rebuilt. */
  spoiledBy: LossCause | undefined = undefined;
  /** The worker from which a move has failed, so that no further move from there is tried. */
  staysOn: string | undefined = undefined;
  /** How many streams their clients have left. A replay lacks one that was left while it ran. */
  leftStreams = 0;
  /** How many workers have died or failed to answer under its moves. */
  failedMoves = 0;
  /** The PYTHONHASHSEED of its first worker, if the gateway knew it. */
  hashSeed: string | undefined = undefined;
  /** The secret with which its first worker was forked, if any. */
  randomSeed: string | undefined = undefined;
  /** The JSON-RPC IDs of the latest calls that its client has cancelled. */
  cancelledIds: string[] | undefined = undefined;
  /** Where the front of a rebuilt WebSocket connects. */
  relay: Address | undefined = undefined;

  constructor(
    public bytes: number,
    /** The IDs of the workers that have held the session, and the addresses at which a call of it may still be waiting. */
    readonly held: string[],
  ) {}

  /** Whether any of its calls has been taken over from the registry. */
  get isAwaiting(): boolean {
    return this.open.some(({ awaits }) => awaits !== undefined);
  }

  /** The call that this request sends again. */
  resentBy(request: RecordedRequest): OpenCall | undefined {
    if (!this.isAwaiting) return undefined;
    const digest = digestOf(request);
    const alike = this.open.filter((open) => open.awaits && hasDigest(open, digest));
    // A front's own resend brings the very same object. A client's resend only looks the same.
    return alike.find((open) => open.request === request) ?? alike.find(({ awaits }) => awaits !== 'front');
  }

  /** Keeps the call marked in `in-flight` until it is closed. Says whether the mark is on disk. */
  takeOver(open: OpenCall, awaits: Awaiting, sessionHash: string): boolean {
    const isMarked = open.call.mark(sessionHash);
    if (isMarked) open.awaits = awaits;
    return isMarked;
  }

  close(open: OpenCall): void {
    const index = this.open.indexOf(open);
    if (index >= 0) this.open.splice(index, 1);
    if (open.awaits) open.call.clearMark();
    open.awaits = undefined;
  }

  closeAll(): void {
    for (const open of [...this.open]) this.close(open);
  }

  /** The call has no front any more. Takes the call over if the session can go on, and says whether it did. */
  orphan(open: OpenCall, cause: LossCause, session: { hash: string; owner: string }): boolean {
    const { state } = open.call;
    const hasPassed = open.mayHavePassed && (state === 'answering' || state === 'answered');
    if (hasPassed && state === 'answering') return false;
    if (typeof open.request !== 'string') open.request = digestOf(open.request);
    if (!hasPassed && open.worker === session.owner) this.spoiledBy ??= cause;
    return this.takeOver(open, hasPassed ? 'nobody' : 'client', session.hash);
  }
}
