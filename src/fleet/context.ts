import type { Parcels } from '../routing/hand-over.js';
import type { Sessions } from '../routing/sessions.js';
import type { TcpAddress } from '../sessions/worker.js';
import type { Log } from '../system/log.js';
import type { Memory } from './memory.js';
import type { Dial } from './messages.js';
import type { Store } from './store.js';

/** All that the fleet touches outside itself. The tests' simulator replaces each of these. */
export interface FleetContext {
  readonly name: string;
  readonly address: TcpAddress;
  readonly leaseMs: number;
  readonly sessions: Sessions;
  /** Undefined if this host rebuilds no sessions, and so neither gives nor takes any. */
  readonly parcels?: Parcels;
  readonly store: Store;
  readonly dial: Dial;
  readonly log: Log;
  readonly now: () => number;
  /** Calls back once all that this host's fronts have said has been heard, and any death among them is known. */
  afterFronts(done: () => void): void;
  /** Never throws. A write that fails is tried again later. */
  remember(memory: Memory): void;
  /** Answers an operator's question that another host passes on. */
  report(topic: string): Promise<unknown>;
}
