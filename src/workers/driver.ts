// A driver knows where one kind of worker comes from, and adds such workers to the registry. What an event means for a
// single worker is up to that worker (pool-worker.ts). Everything that the kinds have in common is in pool.ts.
//
// To add a kind, write a driver and name it in create-pool.ts. attached/driver.ts is the smallest example.
import type { PoolWorker } from './pool-worker.js';
import type { Supervisor } from './started/supervisor.js';

export interface Driver<Settings> {
  readonly tickMs: number;
  /** Present if the gateway itself starts and stops these workers. */
  readonly supervisor?: Supervisor;
  /** Adds the workers of an earlier gateway whose identity can be proved (adoption.ts). */
  adopt?(): void;
  /** Called once, after the first tick. Resolves when there are workers to serve, or the pool was stopped. */
  start(): Promise<void>;
  /**
   * Called at the start of each tick, so that the pool's checks see what has happened since the last tick. Gives the
   * workers to check this time.
   */
  beforeTick?(): PoolWorker[];
  /** Adds the workers that have come or are wanted, and removes those that have gone. */
  tick(nowMs: number): void;
  discover?(id: string): PoolWorker | undefined;
  /** A reload has replaced the settings. */
  onReload?(previous: Settings): void;
  stop?(): Promise<void>;
}
