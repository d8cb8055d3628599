import type { LossCause, State } from '../sessions/lifecycle.js';
import type { RegistryPolicy } from '../sessions/policy.js';
import type { Workers } from '../sessions/worker.js';
import type { Transits } from './hand-over.js';
import type { Router } from './router.js';

/** One host's sessions, as the rest of the gateway may use them. Sessions are named by the hashes of their IDs. */
export interface Sessions extends Router {
  readonly policy: RegistryPolicy;
  readonly workers: Workers;
  readonly transits: Transits;
  totals(): Record<State, number>;
  /** Whether there is a record by this name, in any state. */
  has(hash: string): boolean;
  /** A session can have several names. This gives the same one for all of them. */
  firstName(hash: string): string | undefined;
  /** Every name of every record. It is safe to go through them in slices, while sessions come and go. */
  hashes(): Generator<string>;
  keyOwner(key: string): string | undefined;
  lose(hash: string, cause: LossCause): void;
  /** The listener hears of each name whose record is removed. */
  onForgotten(listener: (hash: string) => void): void;
}
