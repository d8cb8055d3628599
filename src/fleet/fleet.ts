import type { Entry } from '../owners/entry.js';
import type { Desk, Holder, Ticket } from '../routing/tickets.js';
import type { Intent } from '../sessions/intent.js';
import type { FleetContext } from './context.js';
import { Directory } from './directory.js';
import { FleetReservation } from './fleet-reservation.js';
import type { HomeReservation } from './home-reservation.js';
import { InboundLink } from './inbound-link.js';
import { Locator } from './locator.js';
import { Membership } from './membership.js';
import type { Memory } from './memory.js';
import type { ToGuest, Wire } from './messages.js';
import { OutboundLink } from './outbound-link.js';
import { Placer } from './placer.js';

const LOSSES_PER_TICK = 200;

/** One host's part in a fleet: a router in front of its session registry and its peers'. Its owner calls `tick`. */
export class Fleet implements Desk {
  readonly context: FleetContext;
  readonly membership: Membership;
  readonly directory: Directory;
  readonly locator = new Locator(this);
  readonly placer = new Placer(this);
  /** By host ID. */
  readonly links = new Map<string, OutboundLink>();
  readonly visits = new Set<InboundLink>();
  /** Calls that change state, and that other hosts have in flight. */
  readonly guestCalls = new Map<Entry, HomeReservation[]>();
  /** How long a request that can be refused safely waits for the fleet to make up its mind. */
  readonly patienceMs: number;
  stopping = false;
  #waiting: (() => void)[] = [];
  #losing: Iterator<Entry> | undefined;

  constructor(context: FleetContext, memory: Memory) {
    this.context = context;
    this.membership = new Membership(context, memory, () => this.placer.load());
    this.directory = new Directory(this);
    this.patienceMs = 6 * this.membership.beatMs;
  }

  get hasFiniteGuests(): boolean {
    return [...this.visits].some(({ finiteRequests }) => finiteRequests > 0);
  }

  /**
   * How long a request may wait for a host that is out of reach. That is at least two of the longest lease, so that
   * a host that has died is known to be gone by then, and one that is being upgraded is back.
   */
  get longestWaitMs(): number {
    const { context, membership } = this;
    const leasesMs = membership.living().map(({ record }) => record.leaseMs);
    return Math.max(context.ledger.context.policy.queueTimeoutMs, 2 * Math.max(context.leaseMs, ...leasesMs));
  }

  ticket(intent: Intent, holder: Holder): Ticket {
    return new FleetReservation(this, intent, holder);
  }

  /** A peer has dialed, and proved who it is. It has given up any earlier link. */
  welcome(guest: string, wire: Wire<ToGuest>): InboundLink {
    for (const visit of this.visits) if (visit.guest === guest) visit.closed();
    const visit = new InboundLink(this, guest, wire);
    this.visits.add(visit);
    return visit;
  }

  /** Runs it at the next tick. Each request has at most one piece of work here, and gives up at its own deadline. */
  later(work: () => void): void {
    this.#waiting.push(work);
  }

  /** Call it many times a second, and again at once while it returns true. */
  tick(): boolean {
    const { membership, links } = this;
    membership.tick();
    for (const [id, peer] of membership.peers) if (!links.has(id)) links.set(id, new OutboundLink(this, peer));
    for (const [id, link] of links) {
      link.tick();
      if (membership.peers.get(id) !== link.peer) links.delete(id);
    }
    const more = membership.ended && !this.stopping && this.#loseSessions();
    this.directory.tick();
    for (const work of this.#waiting.splice(0)) work();
    this.placer.tick();
    const hasRoom = this.placer.load().room > 0;
    for (const visit of this.visits) visit.tick(hasRoom);
    return more;
  }

  close(): void {
    for (const link of this.links.values()) link.close();
    for (const visit of this.visits) visit.closed();
    this.#waiting = [];
  }

  /** Peers may have told clients that these sessions are lost, so they stay lost. Says whether more are left. */
  #loseSessions(): boolean {
    const { ledger, log } = this.context;
    if (!this.#losing && ledger.table.totals.open > 0) {
      log.warn({}, "this host's lease has ended, so its sessions are lost; it joins the fleet again without them");
    }
    this.#losing ??= ledger.table.entries();
    for (let left = LOSSES_PER_TICK; left > 0; left--) {
      const entry: Entry | undefined = this.#losing.next().value;
      if (!entry) {
        this.#losing = undefined;
        this.membership.rejoin();
        return false;
      }
      const ownerLives = ledger.context.workers.get(entry.session?.owner ?? '') !== undefined;
      ledger.table.apply(entry, { type: 'lose', cause: ownerLives ? 'lease_ended' : 'owner_exited' });
    }
    return true;
  }
}
