import type { PoolSettings } from '../config/pool-settings.js';
import type { Log } from '../system/log.js';
import type { ReportTrouble } from '../system/troubles.js';
import type { PoolWorker, WorkerRegistry } from './worker-registry.js';

export interface PoolContext {
  readonly registry: WorkerRegistry;
  readonly runtimeDir: string;
  readonly log: Log;
  readonly onTrouble: ReportTrouble;
  /** Read afresh each time, as a reload replaces them. */
  readonly policy: () => { readonly closeRetryWindowMs: number; readonly maxSessions: number };
  readonly queuedSeeds: () => number;
  /** Sees the cookies that a new worker's first reply sets, and throws if they contradict the configuration. */
  readonly onFirstReply: (setCookie: string | undefined) => void;
  readonly onRestart: (reason: RestartReason) => void;
}

export const RESTART_REASONS = ['exited', 'boot_failed', 'unhealthy', 'recycled', 'asked'] as const;
export type RestartReason = (typeof RESTART_REASONS)[number];

/** The three kinds of worker, behind one interface. */
export interface Pool {
  /** Puts into the worker registry the workers of an earlier gateway whose identity can be proved. */
  adopt(): void;
  /** Resolves when there are workers to serve. */
  start(): Promise<void>;
  configure(settings: PoolSettings): void;
  /** The worker takes no new sessions from now on. */
  drain(worker: PoolWorker, deadlineMs: number): void;
  /** Writes again, from memory, whatever is missing of the workers' files in the runtime directory. */
  restoreFiles?(): void;
  /** Why the last worker that failed to start did so, until one starts. */
  readonly bootError?: Error;
  /** Looks right now for a worker that an owner file names, since its files can be seen before it is. */
  discover?(id: string): PoolWorker | undefined;
  /** Ends the workers that are stopping, without waiting for them any longer. */
  kill?(): void;
  /** With `keep`, workers that the gateway started go on running. */
  stop(keep: boolean): Promise<void>;
}
