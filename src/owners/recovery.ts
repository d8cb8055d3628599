// All that the session registry knows of recovery. recovery/ implements it, and `NO_RECOVERY` stands in while it is off.
import type { Ending, Intent, Outcome } from '../sessions/intent.js';
import type { LossCause } from '../sessions/lifecycle.js';
import type { RecordedPart, RecoveryOrders } from '../sessions/recorded.js';
import type { Address, Worker } from '../sessions/worker.js';
import type { Call } from './call.js';
import type { Entry } from './entry.js';

/** A request that is about to go to a worker. */
export interface SentRequest {
  readonly call: Call;
  readonly intent: Intent;
  readonly worker: Worker;
  /** Its session. A seed may get one only with its reply. */
  readonly entry: Entry | undefined;
  /** From now on nothing waits for the request to end. */
  markEndless(): void;
}

/** Why a front asks to send a request again. With `recalled`, the registry told it to, since the session is leaving. */
export type WorkerFailure = 'exited' | 'dropped' | 'recalled';

/**
 * Hears what becomes of one call, each time before the call's state changes. A method that returns true has taken the
 * call over, with its mark: the session goes on, and recovery waits to see whether the call is sent again.
 */
export interface CallFollower {
  /** What the front must do for this call. */
  readonly orders?: RecoveryOrders;
  /** Where the front must send the call, if not to the worker's own address. */
  readonly address?: Address;
  /** The head of a stream is about to pass with a 2xx, before the reply's outcome is known. */
  onEarlySuccess(): void;
  /** The reply may pass. `isNewSession` says that it names only IDs that had no record before. */
  onReply(outcome: Outcome, isNewSession: boolean): void;
  onPart(part: RecordedPart): void;
  /** The reply is a stream that nothing waits for. */
  onEndless(): void;
  /** No byte of the call reached the worker. */
  onUnsent(): boolean;
  onWorkerFailed(failure: WorkerFailure): boolean;
  /** The request is over, also if it had been taken back. */
  onEnded(ending: Ending): boolean;
}

export interface Recovery {
  /** Takes the sessions that had a call in doubt when the last gateway died, and gives those that cannot go on. */
  adopt(interrupted: Entry[]): Entry[];
  /** Sees each request before `decide` does. Says whether its client has cancelled it, so that it must not be sent. */
  isCancelled(intent: Intent): boolean;
  /** `isNewSession` says that the request has brought its session into being. */
  follow(request: SentRequest, isNewSession: boolean): CallFollower;
  /** The gateway has refused a request of this session, whose client will carry on without it. */
  onRefused(entry: Entry, intent: Intent): void;
  /** The app's close is about to free the session's state. */
  onClosing(entry: Entry): void;
  /** Why this request shows that its session cannot go on after an interrupted call, if it does. */
  lossBy(entry: Entry, intent: Intent): LossCause | undefined;
  /** Whether the session's owner cannot serve it, and a rebuild on another worker could. */
  needsRebuild(entry: Entry): boolean;
  /** Starts a rebuild, unless one is under way. `isDemanded` says that a request waits for it. */
  rebuild(entry: Entry, isDemanded: boolean): void;
  /** Lets rebuilds take the seats that have come free, before the seeds in the queue do. */
  takeSeats(): void;
  /** Says whether there is more to do at once. */
  tick(): boolean;
}

const nothing = () => undefined;
const no = () => false;

export const NOT_FOLLOWED: CallFollower = {
  onEarlySuccess: nothing,
  onReply: nothing,
  onPart: nothing,
  onEndless: nothing,
  onUnsent: no,
  onWorkerFailed: no,
  onEnded: no,
};

export const NO_RECOVERY: Recovery = {
  adopt: (interrupted) => interrupted,
  isCancelled: no,
  follow: () => NOT_FOLLOWED,
  onRefused: nothing,
  onClosing: nothing,
  lossBy: nothing,
  needsRebuild: no,
  rebuild: nothing,
  takeSeats: nothing,
  tick: no,
};
