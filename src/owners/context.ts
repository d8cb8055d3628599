import type { JournalStore } from '../journal/files.js';
import { shortHash } from '../sessions/ids.js';
import type { LossCause } from '../sessions/lifecycle.js';
import type { RegistryPolicy } from '../sessions/policy.js';
import type { Recovered } from '../sessions/recorded.js';
import { type Refusal, refusal } from '../sessions/refusals.js';
import type { Address, Destination, Worker, Workers } from '../sessions/worker.js';
import { type Log, messageOf } from '../system/log.js';
import type { SavedBodies } from './saved-bodies.js';
import type { Slots } from './slots.js';
import type { OwnerStore } from './store.js';

export interface AppCloser {
  /** Whether the rules give the app a close. */
  readonly available: boolean;
  /** Calls back later, with the reason if the close failed for good. */
  close(to: Destination, id: string, carried: string | undefined, done: (failure?: string) => void): void;
}

export interface ReplayPlan {
  readonly hash: string;
  /** How many calls the journal must have. */
  readonly calls: number;
  /** The calls that will be sent again afterwards, and are left out. */
  readonly awaited: number[];
}

export interface ReplayResult {
  readonly ids: Recovered['ids'];
  /** Without a cause, the worker gave no reply, and another may be tried. */
  readonly failure?: { readonly cause: LossCause | undefined; readonly message: string };
  /** If the session is a WebSocket: where its front reaches the new one, and how to close that instead. */
  readonly relay?: Address;
  readonly discard?: () => void;
}

export interface Replayer {
  /** Calls back later. */
  replay(plan: ReplayPlan, to: Worker, done: (result: ReplayResult) => void): void;
}

export interface RebuildReport {
  readonly isMove: boolean;
  readonly durationMs: number;
  readonly failure: LossCause | undefined;
}

/** All that the session registry touches outside itself. The tests' simulator replaces each of these. */
export interface Context {
  policy: RegistryPolicy;
  readonly store: OwnerStore;
  readonly savedBodies: Pick<SavedBodies, keyof SavedBodies>;
  readonly slots: Slots;
  readonly workers: Workers;
  /** Also knows workers that have exited lately. */
  readonly nameOf?: (workerId: string) => string | undefined;
  readonly closer: AppCloser;
  readonly journals?: JournalStore;
  readonly replayer?: Replayer;
  /** Asks for the next tick to come at once. */
  readonly tickSoon?: () => void;
  readonly onRebuild?: (report: RebuildReport) => void;
  readonly log: Log;
  readonly now: () => number;
}

/** Logs a failure of the disk, and gives the refusal for the request that met it. It never stops the gateway. */
export function diskRefusal({ log }: Context, hash: string | undefined, error: unknown): Refusal {
  log.error({ session: hash && shortHash(hash) }, `cannot record a session: ${messageOf(error)}`);
  // What follows the comma in a system error is a path, which is not for clients.
  return refusal('unavailable', `The gateway cannot record this session on disk (${messageOf(error).split(',')[0]}).`);
}
