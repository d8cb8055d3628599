// Goes through the sessions of workers that drain with --move, a slice at a time, and has the open ones moved.
import { isLive } from '../sessions/lifecycle.js';
import type { Worker } from '../sessions/worker.js';
import { messageOf } from '../system/log.js';
import type { Context } from './context.js';
import type { Entry } from './entry.js';
import type { Rebuilds } from './rebuilds.js';
import type { Table } from './table.js';

const SESSIONS_PER_TICK = 5000;

export class Moves {
  #pass: { entries: Iterator<Entry>; activeAtMs: Map<Worker, number> } | undefined;

  constructor(
    private readonly context: Context,
    private readonly table: Table,
    private readonly rebuilds: Rebuilds,
  ) {}

  /** Says whether the pass over the sessions has more to do. */
  tick(): boolean {
    const leaving = [...this.context.workers.all()].filter(
      ({ state, movesSessions }) => state === 'draining' && movesSessions,
    );
    if (leaving.length === 0) this.#pass = undefined;
    else this.#pass ??= { entries: this.table.entries(), activeAtMs: new Map(leaving.map((worker) => [worker, 0])) };
    for (let left = SESSIONS_PER_TICK; this.#pass && left > 0; left--) {
      const { value: entry, done } = this.#pass.entries.next();
      if (!done) this.#visit(entry, this.#pass.activeAtMs);
      else {
        // An ended or unseeded session that has a journal is rebuilt if a request comes, so no drain waits for it.
        for (const [{ load }, atMs] of this.#pass.activeAtMs) load.lingeringActiveAtMs = atMs;
        this.#pass = undefined;
      }
    }
    return this.#pass !== undefined;
  }

  #visit(entry: Entry, activeAtMs: Map<Worker, number>): void {
    const { session } = entry;
    const owner = session && isLive(session.state) ? this.context.workers.get(session.owner) : undefined;
    const latestMs = owner && activeAtMs.get(owner);
    if (!owner || latestMs === undefined) return;
    try {
      if (session?.state === 'open') this.rebuilds.tryMove(entry);
      else if (entry.journal === undefined) activeAtMs.set(owner, Math.max(latestMs, entry.activeAtMs));
    } catch (error) {
      this.context.log.debug({}, `cannot move a session yet: ${messageOf(error)}`);
    }
  }
}
