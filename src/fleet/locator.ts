// Finds the host that has what a request names.
import type { Fleet } from './fleet.js';
import type { Wanted } from './messages.js';

const CACHED = 50_000;

/**
 * `ended`: its host's lease has. `undecided`: no living host has it, but the store cannot say that it is free.
 * `silent`: a host that may have it does not answer.
 */
export type Place = { host: string } | 'nowhere' | 'ended' | 'undecided' | 'silent';

export class Locator {
  readonly #fleet: Fleet;
  // Two generations stand in for a least-recently-used list. A stale entry costs a detour, as every host checks.
  #recent = new Map<string, string>();
  #older = new Map<string, string>();

  constructor(fleet: Fleet) {
    this.#fleet = fleet;
  }

  /** Whether this host does. */
  has(wanted: Wanted): boolean {
    const { ledger } = this.#fleet.context;
    if ('hash' in wanted) return this.#fleet.directory.holds(wanted.hash);
    return (
      ('key' in wanted ? ledger.keys.ownerOf(wanted.key) : ledger.context.workers.get(wanted.worker)) !== undefined
    );
  }

  /** The place of the first of these IDs that has one. */
  findSession(hashes: string[], done: (place: Place) => void): void {
    const { directory, membership } = this.#fleet;
    const [hash, ...rest] = hashes;
    if (hash === undefined) done('nowhere');
    else if (hashes.some((each) => directory.holds(each))) done({ host: membership.id });
    else {
      this.#find(hash, (place) => {
        // No living host has an undecided ID, but one may have the next.
        if (place !== 'nowhere' && place !== 'undecided') done(place);
        else this.findSession(rest, (next) => done(next === 'nowhere' ? place : next));
      });
    }
  }

  /** Asks every host, for what the store does not list or cannot say now. */
  seek(wanted: Wanted, done: (place: Place) => void): void {
    const { membership, links } = this.#fleet;
    const peers = membership.living();
    const { view } = membership;
    if (this.has(wanted) || peers.length === 0) {
      done(this.has(wanted) ? { host: membership.id } : membership.isSure ? 'nowhere' : 'silent');
      return;
    }
    let left = peers.length;
    let otherwise: Place = 'nowhere';
    for (const { record } of peers) {
      const answered = (answer: unknown) => {
        if (left <= 0) return;
        // Where views differ, a host that this one has not heard of may have it.
        if (answer !== view || membership.view !== view || !membership.isSure) otherwise = 'silent';
        left = answer === true ? 0 : left - 1;
        if (left === 0) done(answer === true ? { host: record.id } : otherwise);
      };
      const link = links.get(record.id);
      if (link) link.ask({ has: wanted }, answered);
      else answered(undefined);
    }
  }

  remember(hash: string, host: string): void {
    if (this.#recent.size >= CACHED) {
      this.#older = this.#recent;
      this.#recent = new Map();
    }
    this.#recent.set(hash, host);
  }

  forget(hash: string): void {
    this.#recent.delete(hash);
    this.#older.delete(hash);
  }

  #find(hash: string, done: (place: Place) => void): void {
    const { context, membership } = this.#fleet;
    const found = (place: Place) => {
      if (typeof place === 'object' && place.host !== membership.id) this.remember(hash, place.host);
      done(place);
    };
    const askAround = () => this.seek({ hash }, (place) => found(place === 'nowhere' ? 'undecided' : place));
    const cached = this.#recent.get(hash) ?? this.#older.get(hash);
    if (cached !== undefined && membership.peers.get(cached)?.ended === false) found({ host: cached });
    else if (!membership.isSettled) askAround();
    else {
      context.store.lookUp(hash, (holding) => {
        if (!holding) {
          membership.onStoreFailed();
          askAround();
        } else if (holding.host === undefined && membership.storeEvicts) this.seek({ hash }, found);
        else if (holding.host === undefined) done('nowhere');
        else if (!holding.ended) found({ host: holding.host });
        // The end of a lease is on disk before any client hears of it, since the store may forget it.
        else done(membership.peers.get(holding.host)?.ended ? 'ended' : 'silent');
      });
    }
  }
}
