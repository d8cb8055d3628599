import type { Policy } from './lifecycle.js';

export interface RecoveryPolicy {
  /** False if journals are only kept. */
  readonly rebuilds: boolean;
  readonly maxBytes: number;
  readonly budgetBytes: number;
  /** For the wait for a worker, and again for each replay. */
  readonly timeoutMs: number;
}

export interface RegistryPolicy extends Policy {
  /** Undefined if no journals are kept. */
  readonly recovery?: RecoveryPolicy;
  readonly serialize: boolean;
  readonly lockTimeoutMs: number;
  readonly queueTimeoutMs: number;
  readonly queueLimit: number;
  /** Open sessions on one worker. */
  readonly maxSessions: number;
  /** Open, unseeded and ended sessions, over all workers. */
  readonly sessionLimit: number;
  /** Records of closed, lost and expired sessions. */
  readonly pastSessionLimit: number;
}
