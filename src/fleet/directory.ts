// Keeps the store's list of this host's IDs equal to its session registry's.
//
// A hash on which the two may differ is marked dirty, and `sync` then publishes or releases it. While the store is out
// of reach the dirty hashes pile up. Past a limit, those that only need releasing are dropped, and once the store is
// back a sweep through its keys finds them again.
import type { Entry } from '../owners/entry.js';
import { shortHash } from '../sessions/ids.js';
import type { Fleet } from './fleet.js';
import type { Naming } from './store.js';

const BATCH = 500;
const MAX_DIRTY = 100_000;

/** Keeps an ID this host's while a request could still acquire it, though the session registry has no record of it. */
interface Pin {
  count: number;
  /** The store has given it to this host. */
  held: boolean;
}

export type Acquired = 'ours' | 'taken' | 'full' | 'undecided';

export class Directory {
  readonly #fleet: Fleet;
  readonly #pins = new Map<string, Pin>();
  /** Hashes on which the store may differ from this host. */
  readonly #dirty = new Set<string>();
  /** Hashes that another host has too, with that host until it has been told. */
  readonly #disputes = new Map<string, { host: string | undefined; asking: boolean }>();
  #publishing: { epoch: string; hashes: Iterator<string> } | undefined;
  /** How far the sweep has got, while one is needed. A cursor means nothing in another epoch. */
  #sweep: { epoch: string | undefined; cursor: string } | undefined;
  #syncing = false;

  constructor(fleet: Fleet) {
    this.#fleet = fleet;
    fleet.context.ledger.table.onChange((entry) => {
      if (!entry.session) for (const hash of hashesOf(entry)) this.markDirty(hash);
    });
  }

  get isIdle(): boolean {
    return this.#pins.size + this.#dirty.size + this.#disputes.size === 0 && !this.#syncing && !this.#sweep;
  }

  holds(hash: string): boolean {
    return this.#isRecorded(hash) || this.#pins.get(hash)?.held === true;
  }

  pin(hash: string): void {
    const pin = this.#pins.get(hash);
    if (pin) pin.count++;
    else this.#pins.set(hash, { count: 1, held: this.#isRecorded(hash) });
  }

  unpin(hash: string): void {
    const pin = this.#pins.get(hash);
    if (!pin || --pin.count > 0) return;
    this.#pins.delete(hash);
    if (!pin.held || !this.#isRecorded(hash)) this.markDirty(hash);
  }

  /** The hash must be pinned. */
  acquire(hash: string, naming: Naming, done: (result: Acquired) => void): void {
    const { context, membership } = this.#fleet;
    const pin = this.#pins.get(hash);
    if (pin?.held) done('ours');
    else if (!pin || !membership.isSettled) done('undecided');
    else {
      context.store.acquire(hash, naming, (holding) => {
        if (!holding) membership.onStoreFailed();
        pin.held ||= holding?.host === membership.id;
        if (pin.held) done('ours');
        else if (!holding) done('undecided');
        else done(holding.host === undefined ? 'full' : 'taken');
      });
    }
  }

  markDirty(hash: string): void {
    if (this.#dirty.size < MAX_DIRTY || this.holds(hash)) this.#dirty.add(hash);
    else {
      this.#dirty.delete(hash);
      this.#sweep = { epoch: undefined, cursor: '0' };
    }
  }

  /** Another host has this ID too, so neither's state can be trusted. */
  lose(hash: string, host?: string): true {
    const { ledger, log } = this.#fleet.context;
    log.error({ session: shortHash(hash) }, 'the store gave an ID to two hosts, so its session is lost on both');
    this.#disputes.set(hash, { host: host ?? this.#disputes.get(hash)?.host, asking: false });
    const entry = ledger.table.peek(hash);
    if (entry) ledger.table.apply(entry, { type: 'lose', cause: 'two_hosts' });
    return true;
  }

  tick(): void {
    for (const [hash, dispute] of this.#disputes) {
      const { table } = this.#fleet.context.ledger;
      // A seed that held the ID may have become a session since.
      const entry = table.peek(hash);
      if (entry) table.apply(entry, { type: 'lose', cause: 'two_hosts' });
      const link = this.#fleet.links.get(dispute.host ?? '');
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
    const { context, membership } = this.#fleet;
    const { epoch } = membership;
    if (this.#syncing || !membership.hasStore || epoch === undefined || membership.ended) return;
    if (membership.published === epoch) this.#publishing = undefined;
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
    const release = [...batch].filter((hash) => !this.holds(hash) && !this.#pins.has(hash));
    this.#syncing = true;
    context.store.sync(publish, release, (taken) => {
      this.#syncing = false;
      if (!taken) {
        for (const hash of batch) this.markDirty(hash);
        membership.onStoreFailed();
        return;
      }
      for (const [hash, host] of taken) if (this.holds(hash)) this.lose(hash, host);
      if (isLast) {
        this.#publishing = undefined;
        membership.onPublished(epoch);
      }
      if (this.#publishing || this.#dirty.size >= BATCH) this.sync();
    });
  }

  #sweepOn(epoch: string): void {
    const { context, membership } = this.#fleet;
    const sweep = this.#sweep;
    if (!sweep) return;
    if (sweep.epoch !== epoch) Object.assign(sweep, { epoch, cursor: '0' });
    this.#syncing = true;
    context.store.list(sweep.cursor, (page) => {
      this.#syncing = false;
      if (!page) return membership.onStoreFailed();
      const [cursor, hashes] = page;
      sweep.cursor = cursor;
      if (cursor === '0' && this.#sweep === sweep) this.#sweep = undefined;
      for (const hash of hashes) if (!this.holds(hash)) this.markDirty(hash);
    });
  }

  #isRecorded(hash: string): boolean {
    return this.#fleet.context.ledger.table.has(hash);
  }

  *#allHashes(): Generator<string> {
    yield* [...this.#pins.keys()];
    yield* this.#fleet.context.ledger.table.hashes();
  }
}

function hashesOf(entry: Entry): string[] {
  return [entry, ...(entry.aliases ?? [])].map(({ hash }) => hash);
}
