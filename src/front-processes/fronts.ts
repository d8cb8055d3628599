import type { Config } from '../config/config.js';
import type { FrontState } from '../front/front.js';
import type { Caller } from '../routing/calls-in-flight.js';
import type { ListenAddress } from '../sessions/worker.js';

/** One front in this process, or several in processes of their own. */
export interface Fronts extends Caller {
  listen(config: Config, address: ListenAddress, state: FrontState): Promise<void>;
  configure(config: Config): Promise<void>;
  /** Passes on what the primary knows and every front needs. */
  tell(state: FrontState): void;
  /** Hands the latest counts to the primary. */
  report(): Promise<void>;
  pids(): number[];
  /** Stops accepting, and resolves when only endless streams are left. */
  drain(): Promise<void>;
  /** Cuts whatever is left. */
  close(): Promise<void>;
}
