// Which workers still hold state of a session that is over, by that session's ID.
//
// A session that starts on first sight has no seed that would reset what a worker has under its ID, and the ID may come back,
// as a user's does. If it came back to a worker that an earlier session had left without the app's close, that worker
// would answer from the old state, or a replay would add to it. So such workers are remembered for as long as they live,
// which is far longer than the session's own record. Placement and rebuilds keep away from them.

import { shortHash } from '../sessions/ids.js';
import { isLive, type Session } from '../sessions/lifecycle.js';
import { type Leftover, seats } from '../sessions/placement.js';
import type { LineFile } from '../system/line-file.js';
import type { Context } from './context.js';
import type { Entry } from './entry.js';
import type { Table } from './table.js';

/** Stands for the last owner where that does not hold the state any more. */
const NOBODY = '-';
const MIN_LINES_TO_COMPACT = 1000;

export class Leftovers {
  /** By short hash, oldest first: the last owner and then all holders, with spaces between. One text takes the least memory. */
  readonly #byHash = new Map<string, string>();
  #lines = 0;
  #unsent: Entry | undefined;
  /** The workers that there were when one of them was last replaced. */
  #replacedAmong: string[] = [];

  constructor(
    private readonly context: Context,
    table: Table,
  ) {
    for (const line of context.leftoverFile?.read() ?? []) {
      const [key = '', ...workers] = line.split(' ');
      this.#remember(key, workers);
      this.#lines++;
    }
    if (!context.workers.perSession) table.onChange((entry, before) => this.#changed(entry, before));
  }

  /** Undefined if no living worker holds anything under this ID. */
  of(hash: string): Leftover | undefined {
    const { lastOwner, holders } = this.#read(hash);
    if (holders.length === 0) return undefined;
    // The ID may since have had a session on another host.
    return { holders, lastOwner: this.context.isInFleet ? undefined : lastOwner };
  }

  /** Call it before a replay gives the worker a copy of the session. */
  onCopying({ hash, session }: Entry, workerId: string): void {
    if (!session?.firstSight || this.context.workers.perSession) return;
    const { lastOwner, holders } = this.#read(hash);
    this.#write(hash, lastOwner, [...holders, workerId]);
  }

  /** The app's close has freed what this worker held. */
  onFreed(hash: string, workerId: string): void {
    const { lastOwner, holders } = this.#read(hash);
    const others = holders.filter((id) => id !== workerId);
    this.#write(hash, lastOwner === workerId ? NOBODY : lastOwner, others);
  }

  /** The session is about to be released, and none of its requests has reached its worker. */
  onNeverSent(entry: Entry): void {
    this.#unsent = entry;
  }

  /** Has a worker replaced, for an ID that no present worker can take. Says whether a new worker can be expected. */
  askForNewWorker(): boolean {
    const { workers, log } = this.context;
    const ready = [...workers.all()].filter(({ state }) => state === 'ready');
    // While the last replacement has not come, another would only shrink the pool.
    if (ready.every(({ id }) => this.#replacedAmong.includes(id))) return true;
    const emptiest = ready.reduce((best, worker) => (seats(worker.load) < seats(best.load) ? worker : best));
    if (!workers.replace?.(emptiest.id)) return false;
    this.#replacedAmong = [...workers.all()].map(({ id }) => id);
    log.warn(
      { worker: emptiest.name },
      'an ID has come back of which every worker holds old state: replacing this one',
    );
    return true;
  }

  /** Writes the file again if it has vanished, or a write has failed. */
  restore(): void {
    const file = this.context.leftoverFile;
    if (this.#byHash.size > 0 && file?.needsReplacing) this.#replaceFile(file);
  }

  #changed(entry: Entry, before: Session | undefined): void {
    const { hash, session } = entry;
    const wasNeverSent = this.#unsent === entry;
    this.#unsent = undefined;
    const last = before ?? session;
    if (!last?.firstSight || entry.lasts || wasNeverSent) return;
    const isClosed = entry.lock === 'close' && (!session || session.state === 'fenced');
    const hasLeft = isLive(before?.state) && !(isLive(session?.state) && session?.owner === last.owner);
    // A gateway may have died between its write of this record and that of the leftover.
    const isPastRecord = !before && (last.state === 'lost' || last.state === 'expired') && entry.appClose !== 'done';
    if (!hasLeft && !isPastRecord && !(isClosed && session)) return;
    const others = this.#read(hash).holders.filter((id) => id !== last.owner);
    if (isClosed) this.#write(hash, NOBODY, others);
    else this.#write(hash, last.owner, this.context.workers.get(last.owner) ? [...others, last.owner] : others);
  }

  #read(hash: string): { lastOwner: string; holders: string[] } {
    const text = this.#byHash.size > 0 ? this.#byHash.get(shortHash(hash)) : undefined;
    const [lastOwner = NOBODY, ...holders] = text?.split(' ') ?? [];
    return { lastOwner, holders: holders.filter((id) => this.context.workers.get(id)) };
  }

  #write(hash: string, lastOwner: string, holders: string[]): void {
    const key = shortHash(hash);
    const before = this.#byHash.get(key);
    const workers = [lastOwner, ...new Set(holders)];
    if (before === (holders.length > 0 ? workers.join(' ') : undefined)) return;
    this.#remember(key, workers);
    const file = this.context.leftoverFile;
    const hasRoom = ++this.#lines < 2 * this.#byHash.size + MIN_LINES_TO_COMPACT;
    if (file && !(hasRoom && file.append(`${key} ${workers.join(' ')}`))) this.#replaceFile(file);
  }

  #replaceFile(file: LineFile): void {
    for (const each of this.#byHash.keys()) if (this.#read(each).holders.length === 0) this.#byHash.delete(each);
    this.#lines = this.#byHash.size;
    file.replace([...this.#byHash].map((pair) => pair.join(' ')));
  }

  #remember(key: string, workers: string[]): void {
    this.#byHash.delete(key);
    if (workers.length > 1) this.#byHash.set(key, workers.join(' '));
    const limit = this.context.policy.pastSessionLimit;
    if (this.#byHash.size <= limit) return;
    // A tenth goes at once, since each new iterator walks over all the deleted places at the front.
    for (const oldest of this.#byHash.keys()) {
      if (this.#byHash.size <= limit * 0.9) break;
      this.#byHash.delete(oldest);
    }
  }
}
