import type { Address } from '../sessions/worker.js';

export const MAX_WORKERS = 1024;

export interface HealthSettings {
  readonly healthPath: string | undefined;
  /** Whether the app is one for browsers, which may start a session for each `GET /`. */
  readonly servesPages?: boolean;
  /** Names and values in turn. */
  readonly healthFields: string[];
  readonly startTimeoutMs: number;
  readonly probeIntervalMs: number;
  readonly probeFailures: number;
}

export interface PortRange {
  readonly low: number;
  readonly high: number;
}

/** Workers that the gateway starts. */
export interface StartedSettings extends HealthSettings {
  readonly kind: 'started';
  readonly command: string[];
  readonly env: Record<string, string>;
  readonly cwd: string;
  readonly listensOn: 'socket' | 'port';
  /** Where `{port}` comes from. Undefined lets the system pick a port. */
  readonly portRanges: PortRange[] | undefined;
  readonly count: number;
  readonly elastic: { readonly min: number; readonly max: number; readonly shrinkAfterMs: number } | undefined;
  readonly recycleAfter: number;
  readonly maxMemoryBytes: number;
  /** Whether the command or its environment has `{slot}`. */
  readonly usesSlot: boolean;
  readonly recycleMoves: boolean;
  readonly stopTimeoutMs: number;
  readonly orphanTimeoutMs: number;
  readonly killUnhealthyAfterMs: number;
}

/** Workers that someone else starts. */
export interface ListedSettings extends HealthSettings {
  readonly kind: 'listed';
  readonly addresses: Address[];
}

/** Workers that write the owner files themselves. */
export interface AttachedSettings extends HealthSettings {
  readonly kind: 'attached';
  readonly socketDir: string;
}

export type PoolSettings = StartedSettings | ListedSettings | AttachedSettings;
