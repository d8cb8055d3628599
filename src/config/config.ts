import type { RuleOptions } from '../rules/rules.js';
import type { RuleSpec } from '../rules/schema.js';
import type { RegistryPolicy } from '../sessions/policy.js';
import type { Address } from '../sessions/worker.js';
import type { FleetSettings } from './fleet-settings.js';
import type { PoolSettings } from './pool-settings.js';

type LogLevel = 'debug' | 'info' | 'warn' | 'error' | 'silent';

/** A checked configuration: presets merged, defaults applied, paths absolute. Frozen, and plain data. */
export interface Config {
  readonly listen: Address;
  readonly runtimeDir: string;
  readonly fronts: number;
  readonly engine: 'fast' | 'general';
  /** The contents of the PEM files. */
  readonly tls: { readonly cert: string; readonly key: string } | undefined;
  readonly trustedProxies: string[];
  readonly stopTimeoutMs: number;
  readonly workers: PoolSettings;
  readonly preset: string;
  readonly cookieName: string | undefined;
  readonly policy: RegistryPolicy;
  readonly rules: RuleSpec;
  readonly ruleOptions: RuleOptions;
  readonly limits: {
    readonly headerBytes: number;
    readonly bodyBudgetBytes: number;
    readonly connections: number;
    readonly bodyTimeoutMs: number;
    readonly headerTimeoutMs: number;
    readonly clientIdleMs: number;
    readonly workerIdleMs: number;
    readonly replyTimeoutMs: number;
  };
  readonly log: { readonly level: LogLevel; readonly access: boolean };
  readonly admin:
    | { readonly listen: Address; readonly token: string | undefined; readonly hosts: string[] }
    | undefined;
  readonly fleet: FleetSettings | undefined;
  /** Settings that are valid, but probably mistaken. */
  readonly warnings: string[];
}
