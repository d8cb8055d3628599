// The library entry. Whatever it exports is kept in later releases.
import type { Status } from './admin/status.js';
import { parseConfig } from './config/load.js';
import type { ConfigInput } from './config/schema.js';
import { Gateway } from './gateway/gateway.js';
import type { StopOptions } from './gateway/parts.js';
import { formatAddress } from './sessions/worker.js';
import { standardOutput } from './system/logger.js';

export type { Status, WorkerStatus } from './admin/status.js';
export { ConfigError } from './config/problems.js';
export { type OwnerRecord, type ReadOptions, readOwner, readOwners } from './owners/listing.js';
export type { ConfigInput, StopOptions };

export interface StartOptions {
  /** What the configuration's paths are relative to. Default: the working directory. */
  readonly baseDir?: string;
  /** Takes each log line, as JSON. Default: standard output. */
  readonly log?: (line: string) => void;
  /** As `run --force`: adopt sessions even if their requests may no longer find them under these rules. */
  readonly force?: boolean;
}

export interface RunningGateway {
  /** `HOST:PORT` or `unix:PATH`. */
  readonly address: string;
  /** Resolves when it has stopped, with the error if that is why. */
  readonly stopped: Promise<Error | undefined>;
  status(): Promise<Status>;
  stop(options?: StopOptions): Promise<void>;
}

/** Starts a gateway in this process, and resolves once it listens. It installs no signal handlers. */
export async function startGateway(config: ConfigInput, options: StartOptions = {}): Promise<RunningGateway> {
  const gateway = new Gateway(
    parseConfig(config, options.baseDir),
    options.log ? { write: options.log } : standardOutput(),
  );
  await gateway.start({ force: options.force });
  return {
    address: formatAddress(gateway.address),
    stopped: gateway.stopped,
    status: () => gateway.status(),
    stop: (stopOptions) => gateway.stop(stopOptions),
  };
}
