import { shortHash } from '../sessions/ids.js';
import type { RegistryPolicy } from '../sessions/policy.js';
import { type Refusal, refusal } from '../sessions/refusals.js';
import type { Destination, Workers } from '../sessions/worker.js';
import type { LineFile } from '../system/line-file.js';
import { type Log, messageOf } from '../system/log.js';
import type { SavedBodies } from './saved-bodies.js';
import type { Slots } from './slots.js';
import type { OwnerStore } from './store.js';

export interface AppCloser {
  /** Whether the rules give the app a close. */
  readonly available: boolean;
  /** Calls back later: with the reason if the close failed for good, and otherwise with the status of its reply. */
  close(
    to: Destination,
    id: string,
    closeValues: string | undefined,
    done: (failure?: string, status?: number) => void,
  ): void;
}

/** All that the session registry touches outside itself. The tests' simulator replaces each of these. */
export interface Context {
  policy: RegistryPolicy;
  readonly store: OwnerStore;
  readonly savedBodies: Pick<SavedBodies, keyof SavedBodies>;
  readonly slots: Slots;
  /** Keeps the leftovers for the next gateway. */
  readonly leftoverFile?: LineFile;
  readonly isInFleet?: boolean;
  readonly workers: Workers;
  /** Also knows workers that have exited lately. */
  readonly nameOf?: (workerId: string) => string | undefined;
  readonly closer: AppCloser;
  readonly log: Log;
  readonly now: () => number;
}

/** Logs a failure of the disk, and gives the refusal for the request that met it. It never stops the gateway. */
export function diskRefusal({ log }: Context, hash: string | undefined, error: unknown): Refusal {
  log.error({ session: hash && shortHash(hash) }, `cannot record a session: ${messageOf(error)}`);
  // What follows the comma in a system error is a path, which is not for clients.
  return refusal('unavailable', `The gateway cannot record this session on disk (${messageOf(error).split(',')[0]}).`);
}
