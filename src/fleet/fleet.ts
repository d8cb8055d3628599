// One host's part in a fleet: a router in front of its own session registry and those of its peers.
//
// Each host's registry stays the truth for its own sessions. The shared store only says which host has an ID
// (directory.ts and locator.ts), and which hosts hold a lease (membership.ts). A host that accepts a request for
// another's session acts as one more front of that host, over a link (outbound-link.ts and inbound-link.ts).
// A host that leaves can hand its sessions to the others (giver.ts and taker.ts).

import { CallsInFlight } from '../routing/calls-in-flight.js';
import type { Requester, Reservation, Router } from '../routing/router.js';
import type { Intent } from '../sessions/intent.js';
import type { FleetContext } from './context.js';
import { Directory } from './directory.js';
import { FleetReservation } from './fleet-reservation.js';
import { Giver } from './giver.js';
import { InboundLink } from './inbound-link.js';
import { Locator } from './locator.js';
import { Membership } from './membership.js';
import type { Memory } from './memory.js';
import type { ToGuest, Wire } from './messages.js';
import { OutboundLink } from './outbound-link.js';
import type { FleetParts } from './parts.js';
import { Placer } from './placer.js';
import { Taker } from './taker.js';

const LOSSES_PER_TICK = 200;

export class Fleet implements Router, FleetParts {
  readonly membership: Membership;
  readonly directory: Directory;
  readonly locator: Locator;
  readonly placer: Placer;
  readonly giver: Giver;
  readonly taker: Taker;
  /** When this host last accepted a request from a client. */
  acceptedAtMs = 0;
  readonly links = new Map<string, OutboundLink>();
  readonly guestCalls = new CallsInFlight();
  /** By host ID. */
  readonly #inbound = new Map<string, InboundLink>();
  #waiting: (() => void)[] = [];
  #losing: Iterator<string> | undefined;

  constructor(
    readonly context: FleetContext,
    memory: Memory,
  ) {
    this.membership = new Membership(context, memory, () => this.placer.load());
    this.directory = new Directory(context, this.membership, this.links);
    this.locator = new Locator(context, this.membership, this.links, this.directory, (hash) =>
      this.giver.hasJustGiven(hash),
    );
    this.placer = new Placer(context, this.membership, this.links);
    this.giver = new Giver(this);
    this.taker = new Taker(this);
  }

  /** Whether other hosts have requests here that are not endless streams. */
  get hasFiniteGuests(): boolean {
    return [...this.#inbound.values()].some(({ finiteRequests }) => finiteRequests > 0);
  }

  reserve(intent: Intent, requester: Requester): Reservation {
    this.acceptedAtMs = this.context.now();
    return new FleetReservation(this, intent, requester);
  }

  /** A peer has dialed, and proved who it is. It has given up any earlier link. */
  welcome(guest: string, wire: Wire<ToGuest>): InboundLink {
    const link = new InboundLink(this, wire);
    this.#inbound.get(guest)?.closed();
    this.#inbound.set(guest, link);
    return link;
  }

  later(work: () => void): void {
    this.#waiting.push(work);
  }

  /** Call it many times a second, and again at once while it returns true. */
  tick(): boolean {
    const { context, membership, links, placer } = this;
    membership.tick();
    for (const [id, peer] of membership.peers) {
      if (!links.has(id)) links.set(id, new OutboundLink(context, membership, peer, () => placer.wake()));
    }
    for (const [id, link] of links) {
      link.tick();
      if (membership.peers.get(id) !== link.peer) links.delete(id);
    }
    const more = membership.ended && !placer.isStopping && this.#loseSessions();
    this.directory.tick();
    for (const work of this.#waiting.splice(0)) work();
    placer.tick();
    this.giver.tick();
    this.taker.tick();
    const hasRoom = placer.load().room > 0;
    for (const [id, link] of this.#inbound) {
      if (link.isClosed) this.#inbound.delete(id);
      else link.tick(hasRoom);
    }
    return more;
  }

  close(): void {
    for (const link of this.links.values()) link.stop();
    for (const link of this.#inbound.values()) link.closed();
    this.#waiting = [];
  }

  /** Peers may have told clients that these sessions are lost, so they stay lost. Says whether more are left. */
  #loseSessions(): boolean {
    const { sessions, log } = this.context;
    if (!this.#losing && sessions.totals().open > 0) {
      log.warn({}, "this host's lease has ended, so its sessions are lost; it joins the fleet again without them");
    }
    this.#losing ??= sessions.hashes();
    for (let left = LOSSES_PER_TICK; left > 0; left--) {
      const { value: hash, done } = this.#losing.next();
      if (done) {
        this.#losing = undefined;
        this.membership.rejoin();
        return false;
      }
      sessions.lose(hash, 'lease_ended');
    }
    return true;
  }
}
