import type { RegistryPolicy } from '../sessions/policy.js';
import type { Destination, Workers } from '../sessions/worker.js';
import type { Log } from '../system/log.js';
import type { SavedBodies } from './saved-bodies.js';
import type { Slots } from './slots.js';
import type { OwnerStore } from './store.js';

export interface AppCloser {
  /** Whether the rules give the app a close. */
  readonly available: boolean;
  /** Calls back later, with the reason if the close failed for good. */
  close(to: Destination, id: string, carried: string | undefined, done: (failure?: string) => void): void;
}

/** All that the session registry touches outside itself. The simulator puts its own behind each. */
export interface Context {
  policy: RegistryPolicy;
  readonly store: OwnerStore;
  readonly savedBodies: Pick<SavedBodies, keyof SavedBodies>;
  readonly slots: Slots;
  readonly workers: Workers;
  /** Also knows workers that have exited lately. */
  readonly nameOf?: (workerId: string) => string | undefined;
  readonly closer: AppCloser;
  readonly log: Log;
  readonly now: () => number;
}
