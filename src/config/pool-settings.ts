import type { Address } from '../sessions/worker.js';
import type { BridgeSettings } from '../stdio/launch.js';

/** The orphan watchdog gets the list of all workers as one argument, which may have 128 KiB. */
export const MAX_WORKERS = 2000;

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
  /** It may hold `{dir}`. */
  readonly cwd: string;
  /** Where the app is found: `cwd`, or the config's directory if that has `{dir}`. */
  readonly appDir: string;
  /** Set if each session gets a worker of its own. `max` bounds such workers, and `warm` is how many wait unused. */
  readonly perSession: { readonly max: number; readonly warm: number } | undefined;
  /** Whether the command runs once, and the workers are forked from that process. */
  readonly preload: boolean;
  /** Set if the command is an MCP server on stdio, which each worker runs behind a bridge. */
  readonly stdio: BridgeSettings | undefined;
  /** Whether each worker has a private directory. */
  readonly hasOwnDir: boolean;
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
