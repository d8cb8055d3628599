// Goes through the sessions of workers that drain with --move, a slice at a time, and has the open ones moved.

import type { Entry } from '../owners/entry.js';
import { GAPS } from '../sessions/gaps.js';
import { shortHash } from '../sessions/ids.js';
import { isLive } from '../sessions/lifecycle.js';
import type { Worker } from '../sessions/worker.js';
import { messageOf } from '../system/log.js';
import type { RecoveryContext } from './context.js';
import type { Journals } from './journals.js';
import type { Rebuilds } from './rebuilds.js';

const SESSIONS_PER_TICK = 5000;

export class Moves {
  #pass: { entries: Iterator<Entry>; activeAtMs: Map<Worker, number> } | undefined;
  readonly #warned = new WeakSet<Worker>();
  /** The causes that the log has given for sessions that stay on each worker. */
  readonly #explained = new WeakMap<Worker, Set<string>>();

  constructor(
    private readonly parts: RecoveryContext,
    private readonly journals: Journals,
    private readonly rebuilds: Rebuilds,
  ) {}

  /** Says whether the pass over the sessions has more to do. */
  tick(): boolean {
    const leaving = [...this.parts.context.workers.all()].filter(
      ({ state, movesSessions }) => state === 'draining' && movesSessions,
    );
    if (leaving.length === 0) this.#pass = undefined;
    else
      this.#pass ??= { entries: this.parts.table.entries(), activeAtMs: new Map(leaving.map((worker) => [worker, 0])) };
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
    const owner = session && isLive(session.state) ? this.parts.context.workers.get(session.owner) : undefined;
    const latestMs = owner && activeAtMs.get(owner);
    if (!owner || latestMs === undefined) return;
    try {
      if (session?.state === 'open') {
        if (!this.journals.has(entry)) this.#explainStay(entry, owner);
        if (this.rebuilds.tryMove(entry) === 'no room') this.#warnOfNoRoom(owner);
      } else if (!this.journals.has(entry)) activeAtMs.set(owner, Math.max(latestMs, entry.activeAtMs));
    } catch (error) {
      this.parts.context.log.debug({}, `cannot move a session yet: ${messageOf(error)}`);
    }
  }

  #explainStay({ gap, hash }: Entry, owner: Worker): void {
    const why = gap ? GAPS[gap] : 'it has no journal';
    const explained = this.#explained.get(owner) ?? new Set();
    if (explained.has(why)) return;
    this.#explained.set(owner, explained.add(why));
    this.parts.context.log.warn(
      { worker: owner.name, session: shortHash(hash) },
      `a session cannot move, since ${why}`,
    );
  }

  #warnOfNoRoom(owner: Worker): void {
    const { workers, log } = this.parts.context;
    if (this.#warned.has(owner) || [...workers.all()].some(({ state }) => state === 'starting')) return;
    this.#warned.add(owner);
    log.warn({ worker: owner.name }, 'its sessions stay until another worker has a free seat for them');
  }
}
