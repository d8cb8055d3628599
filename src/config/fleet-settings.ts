import type { TcpAddress } from '../sessions/worker.js';

export interface StoreSettings {
  /** With sentinels, `host` is the name by which the sentinels know the primary. */
  readonly host: string;
  readonly port: number;
  readonly database: number;
  readonly username: string | undefined;
  readonly password: string | undefined;
  readonly tls: { readonly ca: string | undefined } | undefined;
  readonly sentinels: TcpAddress[] | undefined;
  readonly sentinelPassword: string | undefined;
}

export interface FleetSettings {
  readonly name: string;
  readonly store: StoreSettings;
  readonly listen: TcpAddress;
  readonly advertise: TcpAddress;
  readonly secret: string;
  readonly leaseMs: number;
  /** Undefined if SIGTERM stops the host at once. */
  readonly drainOnSignalMs?: number;
  /** The contents of the PEM files. */
  readonly tls: { readonly cert: string; readonly key: string; readonly ca: string | undefined } | undefined;
}
