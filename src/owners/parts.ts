import type { SessionView } from '../sessions/decide.js';
import type { PlacementView } from '../sessions/placement.js';
import type { Assignments } from './assignments.js';
import type { Context } from './context.js';
import type { Entry } from './entry.js';
import type { Leftovers } from './leftovers.js';
import type { LossNotices } from './loss-notices.js';
import type { Reaper } from './reaper.js';
import type { Recovery } from './recovery.js';
import type { Table } from './table.js';
import type { RegistryTransits } from './transits.js';
import type { WaitingRoom } from './waiting-room.js';

/** The parts of the session registry that each request works on. */
export interface RegistryParts {
  readonly context: Context;
  readonly table: Table;
  readonly reaper: Reaper;
  readonly leftovers: Leftovers;
  readonly lossNotices: LossNotices;
  readonly recovery: Recovery;
  readonly assignments: Assignments;
  readonly transits: RegistryTransits;
  readonly waiting: WaitingRoom;
  readonly view: SessionView<Entry> & PlacementView<Entry>;
  /** Seeds and closes that a worker has yet to answer, oldest first, each with the time when it was admitted. */
  readonly underWay: Map<{ readonly entry: Entry | undefined; takeSeat(): void; timeOut(): void }, number>;
}
