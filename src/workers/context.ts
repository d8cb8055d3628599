import type { PoolSettings } from '../config/pool-settings.js';
import type { LossCause } from '../sessions/lifecycle.js';
import type { RegistryPolicy } from '../sessions/policy.js';
import type { Log } from '../system/log.js';
import type { ReportTrouble } from '../system/troubles.js';
import type { AnswererFinder } from './proc/find-answerer.js';
import type { RecordWriter } from './records.js';
import type { WorkerRegistry } from './worker-registry.js';

export const RESTART_REASONS = ['exited', 'boot_failed', 'unhealthy', 'recycled', 'memory', 'asked'] as const;
export type RestartReason = (typeof RESTART_REASONS)[number];

/** What the pool needs from the rest of the gateway. */
export interface PoolContext {
  readonly registry: WorkerRegistry;
  readonly runtimeDir: string;
  readonly log: Log;
  readonly onTrouble: ReportTrouble;
  /** A function, because a reload replaces the policy. */
  readonly policy: () => Pick<RegistryPolicy, 'closeRetryWindowMs' | 'maxSessions' | 'recovery'>;
  /** The PYTHONHASHSEED of workers whose user has set none. */
  readonly hashSeed: () => string;
  readonly queuedSeeds: () => number;
  /** What a pool needs of the session registry in order to give each session a worker of its own. */
  readonly sessions: {
    countOpen(): number;
    /** Ends the oldest ended and unseeded sessions, so as to free this many workers. */
    giveWay(workers: number): void;
    loseAllOf(workerId: string, cause: LossCause): void;
  };
  /** Sees the cookies that a new worker's first reply sets, and throws if they contradict the configuration. */
  readonly onFirstReply: (setCookie: string | undefined) => void;
  readonly onRestart: (reason: RestartReason) => void;
}

/** What the pool gives to its driver, and the driver to its workers. */
export interface DriverContext<Settings = PoolSettings> extends PoolContext {
  readonly records: RecordWriter;
  readonly answerers: AnswererFinder;
  readonly settings: () => Settings;
  readonly isStopped: () => boolean;
}

/** For the log: what becomes of the open sessions of a worker that is gone. */
export function fateOfSessions({ policy }: PoolContext): string {
  return policy().recovery?.rebuilds ? 'rebuilt where possible' : 'lost';
}
