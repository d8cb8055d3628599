// Keeps the store's list of this host's IDs equal to its session registry's.
//
// A hash on which the two may differ is marked dirty, and `sync` then publishes or releases it. While the store is out
// of reach the dirty hashes pile up. Past a limit, those that only need releasing are dropped, and once the store is
// back a sweep through its keys finds them again.
import { shortHash } from '../sessions/ids.js';
import type { FleetContext } from './context.js';
import type { Membership } from './membership.js';
import type { OutboundLink } from './outbound-link.js';
import type { Naming } from './store.js';

const BATCH = 500;

/** Keeps an ID with this host while a request may yet start a session under it, though the registry has no record. */
interface Pin {
  count: number;
  /** The store has given it to this host. */
  held: boolean;
}

export type Acquired = 'ours' | 'taken' | 'full' | 'undecided';

export class Directory {
  maxDirty = 100_000;
  readonly #pins = new Map<string, Pin>();
  /** Hashes on which the store may differ from this host. */
  readonly #dirty = new Set<string>();
  /** Hashes that another host has too, each with that host's ID until that host has been told. */
  readonly #disputes = new Map<string, { host: string | undefined; asking: boolean }>();
  #publishing: { epoch: string; hashes: Iterator<string> } | undefined;
  /** How far the sweep has got, while one is needed. A cursor means nothing in another epoch. */
  #sweep: { epoch: string | undefined; cursor: string } | undefined;
  #syncing = false;

  constructor(
    private readonly context: FleetContext,
    private readonly membership: Membership,
    private readonly links: Map<string, OutboundLink>,
  ) {
    context.sessions.onForgotten((hash) => this.markDirty(hash));
  }

  get isIdle(): boolean {
    return this.#pins.size + this.#dirty.size + this.#disputes.size === 0 && !this.#syncing && !this.#sweep;
  }

  holds(hash: string): boolean {
    return (this.context.sessions.has(hash) || this.#pins.get(hash)?.held === true) && !this.isArriving(hash);
  }

  /** Whether another host is handing this session here. Only the hand-over may then change what the store says of it. */
  isArriving(hash: string): boolean {
    return this.context.sessions.transits.of(hash)?.side === 'taker';
  }

  /** Another host has taken the ID, whatever requests have pinned it here. */
  disown(hash: string): void {
    const pin = this.#pins.get(hash);
    if (pin) pin.held = false;
  }

  pin(hash: string): void {
    const pin = this.#pins.get(hash);
    if (pin) pin.count++;
    else this.#pins.set(hash, { count: 1, held: this.holds(hash) });
  }

  unpin(hash: string): void {
    const pin = this.#pins.get(hash);
    if (!pin || --pin.count > 0) return;
    this.#pins.delete(hash);
    if (!pin.held || !this.context.sessions.has(hash)) this.markDirty(hash);
  }

  /** The hash must be pinned. */
  acquire(hash: string, naming: Naming, done: (result: Acquired) => void): void {
    const pin = this.#pins.get(hash);
    if (pin?.held) done('ours');
    else if (!pin || !this.membership.isSettled || this.isArriving(hash)) done('undecided');
    else {
      this.context.store.acquire(hash, naming, (holding) => {
        if (!holding) this.membership.onStoreFailed();
        pin.held ||= holding?.host === this.membership.id;
        if (pin.held) done('ours');
        else if (!holding) done('undecided');
        else done(holding.host === undefined ? 'full' : 'taken');
      });
    }
  }

  markDirty(hash: string): void {
    if (this.#dirty.size < this.maxDirty || this.holds(hash)) this.#dirty.add(hash);
    else {
      this.#dirty.delete(hash);
      this.#sweep = { epoch: undefined, cursor: '0' };
    }
  }

  /** Another host has this ID too, so neither's state can be trusted. */
  lose(hash: string, host?: string): true {
    const { sessions, log } = this.context;
    log.error({ session: shortHash(hash) }, 'the store gave an ID to two hosts, so its session is lost on both');
    this.#disputes.set(hash, { host: host ?? this.#disputes.get(hash)?.host, asking: false });
    sessions.lose(hash, 'two_hosts');
    return true;
  }

  tick(): void {
    for (const [hash, dispute] of this.#disputes) {
      // A seed that held the ID may have become a session since.
      this.context.sessions.lose(hash, 'two_hosts');
      const link = this.links.get(dispute.host ?? '');
      if (dispute.host === undefined || link?.peer.ended) {
        if (!this.#pins.has(hash)) this.#disputes.delete(hash);
      } else if (link && !dispute.asking) {
        dispute.asking = true;
        link.ask({ lose: hash }, (told) =>
          Object.assign(dispute, { asking: false, host: told ? undefined : dispute.host }),
        );
      }
    }
    this.sync();
  }

  sync(): void {
    const { epoch } = this.membership;
    if (this.#syncing || !this.membership.hasStore || epoch === undefined || this.membership.ended) return;
    if (this.membership.published === epoch) this.#publishing = undefined;
    else if (this.#publishing?.epoch !== epoch) this.#publishing = { epoch, hashes: this.#allHashes() };
    const batch = new Set<string>();
    for (const hash of this.#dirty) {
      if (batch.size === BATCH) break;
      this.#dirty.delete(hash);
      batch.add(hash);
    }
    let isLast = false;
    while (this.#publishing && batch.size < BATCH && !isLast) {
      const next = this.#publishing.hashes.next();
      if (next.done) isLast = true;
      else batch.add(next.value);
    }
    if (batch.size === 0 && !isLast) {
      this.#sweepOn(epoch);
      return;
    }
    const publish = [...batch].filter((hash) => this.holds(hash));
    // A pinned hash may have an acquire under way, which a release would undo. Unpinning marks it dirty again.
    const release = [...batch].filter((hash) => !this.holds(hash) && !this.#pins.has(hash) && !this.isArriving(hash));
    this.#syncing = true;
    this.context.store.sync(publish, release, (taken) => {
      this.#syncing = false;
      if (!taken) {
        for (const hash of batch) this.markDirty(hash);
        this.membership.onStoreFailed();
        return;
      }
      // The ID of a session that this host has let go is expected to be another's.
      const { transits } = this.context.sessions;
      for (const [hash, host] of taken) if (this.holds(hash) && !transits.of(hash)) this.lose(hash, host);
      if (isLast) {
        this.#publishing = undefined;
        this.membership.onPublished(epoch);
      }
      if (this.#publishing || this.#dirty.size >= BATCH) this.sync();
    });
  }

  #sweepOn(epoch: string): void {
    const sweep = this.#sweep;
    if (!sweep) return;
    if (sweep.epoch !== epoch) Object.assign(sweep, { epoch, cursor: '0' });
    this.#syncing = true;
    this.context.store.list(sweep.cursor, (page) => {
      this.#syncing = false;
      if (!page) return this.membership.onStoreFailed();
      const [cursor, hashes] = page;
      sweep.cursor = cursor;
      if (cursor === '0' && this.#sweep === sweep) this.#sweep = undefined;
      for (const hash of hashes) if (!this.holds(hash)) this.markDirty(hash);
    });
  }

  *#allHashes(): Generator<string> {
    yield* [...this.#pins.keys()];
    yield* this.context.sessions.hashes();
  }
}
