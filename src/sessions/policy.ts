import type { Policy } from './lifecycle.js';

export interface RegistryPolicy extends Policy {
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
