// Finds the host that has what a request names: from a cache, from the store, or by asking every host.
import { LRUCache } from 'lru-cache';
import type { FleetContext } from './context.js';
import type { Directory } from './directory.js';
import type { Membership } from './membership.js';
import type { Wanted } from './messages.js';
import type { OutboundLink } from './outbound-link.js';

const CACHED = 100_000;

export type Location =
  | { host: string }
  | 'nowhere'
  /** The lease of its host has ended. */
  | 'ended'
  /** No living host has it, but the store cannot say that it is free. */
  | 'undecided'
  /** A host that may have it does not answer. */
  | 'silent';

export class Locator {
  /** Host IDs by hash. A stale entry only costs a detour, since each host checks that it has the session. */
  readonly #cache = new LRUCache<string, string>({ maxSize: CACHED, sizeCalculation: () => 1 });

  constructor(
    private readonly context: FleetContext,
    private readonly membership: Membership,
    private readonly links: Map<string, OutboundLink>,
    private readonly directory: Directory,
    private readonly hasJustGiven: (hash: string) => boolean,
  ) {}

  isHere(wanted: Wanted): boolean {
    const { sessions } = this.context;
    if ('hash' in wanted) return this.directory.holds(wanted.hash);
    return ('key' in wanted ? sessions.keyOwner(wanted.key) : sessions.workers.get(wanted.worker)) !== undefined;
  }

  /** Whether this host's no could make an asker miss a session that is passing between two hosts. */
  isChangingHosts(wanted: Wanted): boolean {
    return 'hash' in wanted && (this.directory.isArriving(wanted.hash) || this.hasJustGiven(wanted.hash));
  }

  /** The place of the first of these IDs that has one. */
  findSession(hashes: string[], done: (place: Location) => void): void {
    const [hash, ...rest] = hashes;
    if (hash === undefined) done('nowhere');
    else if (hashes.some((each) => this.directory.holds(each))) done({ host: this.membership.id });
    else {
      this.#find(hash, (place) => {
        // No living host has an undecided ID, but one may have the next.
        if (place !== 'nowhere' && place !== 'undecided') done(place);
        else this.findSession(rest, (next) => done(next === 'nowhere' ? place : next));
      });
    }
  }

  /** Asks every host, for what the store does not list or cannot say now. */
  askAll(wanted: Wanted, done: (place: Location) => void): void {
    const peers = this.membership.living();
    const { view } = this.membership;
    if (this.isHere(wanted) || peers.length === 0) {
      const isSure = this.membership.isSure && !this.isChangingHosts(wanted);
      done(this.isHere(wanted) ? { host: this.membership.id } : isSure ? 'nowhere' : 'silent');
      return;
    }
    let left = peers.length;
    let otherwise: Location = 'nowhere';
    for (const { record } of peers) {
      const answered = (answer: unknown) => {
        if (left <= 0) return;
        // Where views differ, a host that this one has not heard of may have it.
        if (answer !== view || this.membership.view !== view || !this.membership.isSure) otherwise = 'silent';
        if (this.isChangingHosts(wanted) || this.isHere(wanted)) otherwise = 'silent';
        left = answer === true ? 0 : left - 1;
        if (left === 0) done(answer === true ? { host: record.id } : otherwise);
      };
      const link = this.links.get(record.id);
      if (link) link.ask({ has: wanted }, answered);
      else answered(undefined);
    }
  }

  remember(hash: string, host: string): void {
    this.#cache.set(hash, host);
  }

  forget(hash: string): void {
    this.#cache.delete(hash);
  }

  #find(hash: string, done: (place: Location) => void): void {
    const found = (place: Location) => {
      if (typeof place === 'object' && place.host !== this.membership.id) this.remember(hash, place.host);
      done(place);
    };
    const askAround = () => this.askAll({ hash }, (place) => found(place === 'nowhere' ? 'undecided' : place));
    const cached = this.#cache.get(hash);
    if (cached !== undefined && this.membership.peers.get(cached)?.ended === false) found({ host: cached });
    else if (!this.membership.isSettled) askAround();
    else {
      this.context.store.lookUp(hash, (holding) => {
        if (!holding) {
          this.membership.onStoreFailed();
          askAround();
        } else if (holding.host === undefined && this.membership.storeEvicts) this.askAll({ hash }, found);
        else if (holding.host === undefined) done('nowhere');
        else if (!holding.ended) found({ host: holding.host });
        // The end of a lease is on disk before any client hears of it, since the store may forget it.
        else done(this.membership.peers.get(holding.host)?.ended ? 'ended' : 'silent');
      });
    }
  }
}
