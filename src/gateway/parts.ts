import type { History } from '../admin/history.js';
import type { Warnings } from '../advice/warnings.js';
import type { Config } from '../config/config.js';
import type { RequestMetrics } from '../front/request-metrics.js';
import type { Fronts } from '../front-processes/fronts.js';
import type { AttachedRouter } from '../owners/attached-router.js';
import type { Address } from '../sessions/worker.js';
import type { Troubles } from '../system/troubles.js';
import type { Operations } from '../workers/operations.js';
import type { Pool } from '../workers/pool.js';
import type { WorkerRegistry } from '../workers/worker-registry.js';
import type { FleetHost } from './fleet-host.js';
import type { ManagedSessions } from './managed-sessions.js';

export interface StopOptions {
  /** Leave the workers and their sessions for the next gateway to adopt. */
  readonly keepWorkers?: boolean;
  /** How long requests in progress may take. By default `stop_timeout`, or with `keepWorkers` as long as they need. */
  readonly timeoutMs?: number;
}

/** A running gateway, as its reports and its commands see it. */
export interface GatewayParts {
  readonly config: Config;
  readonly startedAt: string;
  /** Where it listens, with a real port in place of 0. */
  readonly address: Address;
  readonly adminAddress: Address | undefined;
  readonly isReady: boolean;
  readonly hasFile: boolean;
  /** How many seeds wait for room. */
  readonly queued: number;
  readonly workerRegistry: WorkerRegistry;
  readonly pool: Pool;
  readonly operations: Operations;
  readonly history: History;
  readonly troubles: Troubles;
  readonly warnings: Warnings;
  readonly metrics: RequestMetrics;
  /** Once the gateway has its directory, exactly one of these two is set. */
  readonly managed: ManagedSessions | undefined;
  readonly attached: AttachedRouter | undefined;
  /** Undefined outside a fleet. */
  readonly host: FleetHost | undefined;
  readonly fronts: Fronts | undefined;
  reload(force?: boolean): Promise<string>;
  stop(options?: StopOptions): Promise<void>;
}
