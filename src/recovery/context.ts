import type { Context } from '../owners/context.js';
import type { Leftovers } from '../owners/leftovers.js';
import type { Table } from '../owners/table.js';
import type { RegistryTransits } from '../owners/transits.js';
import type { WaitingRoom } from '../owners/waiting-room.js';
import type { LossCause } from '../sessions/lifecycle.js';
import type { Recovered } from '../sessions/recorded.js';
import type { Address, Worker } from '../sessions/worker.js';
import type { StaleValue } from './journal/entries.js';
import type { JournalStore } from './journal/files.js';
import type { RiskyTools } from './risky-tools.js';
import type { RebuildTally } from './tally.js';

export interface ReplayPlan {
  readonly hash: string;
  /** How many calls the journal must have. */
  readonly calls: number;
  /** The calls that will be sent again afterwards, and are left out. */
  readonly awaited: number[];
}

export interface ReplayResult extends Omit<Recovered, 'count'> {
  /** Whether any call was sent, so that the worker may hold a copy of the session. */
  readonly hasCopy: boolean;
  readonly stale?: StaleValue[];
  /** Without a cause, the worker gave no reply, and another may be tried. */
  readonly failure?: {
    readonly cause: LossCause | undefined;
    readonly message: string;
    readonly divergence?: { readonly route: string; readonly field: string };
  };
  /** If the session is a WebSocket: where its front reaches the new connection, and how to close that instead. */
  readonly relay?: { readonly address: Address; discard(): void };
}

export interface Replayer {
  /** Calls back later. */
  replay(plan: ReplayPlan, to: Worker, done: (result: ReplayResult) => void): void;
}

/** All that recovery touches outside itself: the session registry's parts, and what the gateway or a simulator adds. */
export interface RecoveryContext {
  readonly context: Context;
  readonly table: Table;
  readonly waiting: WaitingRoom;
  readonly transits: RegistryTransits;
  readonly leftovers: Leftovers;
  readonly files: JournalStore;
  readonly replayer: Replayer;
  /** Asks for the registry's next tick to come at once. */
  readonly tickSoon: () => void;
  readonly riskyTools: RiskyTools;
  readonly tally: RebuildTally;
}
