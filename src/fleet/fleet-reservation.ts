// A client carries on after an error status, so a call that changes state may get one only if its session will not be
// trusted afterwards. Each refusal of such a call is therefore one of three: the session's own session registry gives it, and loses
// the session; or no living host has the session; or the session's host cannot be told, and the client is hung up on.

import type { Holder, Ticket } from '../routing/tickets.js';
import { hashId } from '../sessions/ids.js';
import type { Admission, Ending, Intent, Outcome, ReplyPart } from '../sessions/intent.js';
import { type Session, step } from '../sessions/lifecycle.js';
import {
  AMBIGUOUS_PATH,
  MISMATCH,
  NEEDS_ONE_WORKER,
  QUEUE_TIMED_OUT,
  type Refusal,
  refusal,
  refusalFor,
} from '../sessions/refusals.js';
import type { Fleet } from './fleet.js';
import { HomeReservation } from './home-reservation.js';
import { hashesOf, needsRoom, STORE_FULL, UNDECIDED } from './intents.js';
import type { Place } from './locator.js';
import type { Seed } from './placer.js';

const QUICK_DETOURS = 2;
const HOST_SILENT = refusal('unavailable', 'A host of the fleet does not answer. Nothing was sent; try again.');
const HANG_UP: Refusal = { ...HOST_SILENT, hangUp: true };
const LOST: Session | undefined = step(
  step(undefined, { type: 'seed', owner: '' }, 0),
  { type: 'lose', cause: 'lease_ended' },
  0,
);

/** A request on the host that accepted it: finds the host where it belongs, and takes a reservation there. */
export class FleetReservation implements Ticket, Holder, Seed {
  readonly arrivedAtMs: number;
  isTrying = false;
  readonly #fleet: Fleet;
  readonly #holder: Holder;
  #hashes: string[];
  #intent: Intent;
  /** The reservation on `#host`. */
  #target: Ticket | undefined = undefined;
  #host = '';
  #placing = false;
  #admitted = false;
  /** It was sent, and its host has not said yet that the worker is dead. */
  #mayStillRun = false;
  #detours = 0;
  #stuckSinceMs: number | undefined = undefined;
  #longestWaitMs = 0;
  #over = false;

  constructor(fleet: Fleet, intent: Intent, holder: Holder) {
    this.#fleet = fleet;
    this.#intent = intent;
    this.#holder = holder;
    this.#hashes = hashesOf(intent);
    this.arrivedAtMs = fleet.context.now();
  }

  get key(): string | undefined {
    return this.#intent.key;
  }

  get cannotWait(): boolean {
    return this.#intent.cannotWait === true;
  }

  admit(): void {
    const { locator, membership } = this.#fleet;
    const { role, key, call, refused } = this.#intent;
    if (this.#over) return;
    // Only a call's refusal concerns its session.
    if (refused && call === undefined) this.#answer(refused);
    else if (role === 'coordinated' && !refused && membership.living().length > 0) this.refuse(NEEDS_ONE_WORKER);
    else if (role === 'follow') locator.seek({ key: key ?? '' }, (place) => this.#toFinder(place));
    else locator.findSession(this.#hashes, (place) => this.#checkOtherId(place));
  }

  tryHost(host: string): void {
    this.#placing = true;
    this.#fleet.placer.count(host, 1);
    this.#go(host, true);
  }

  /** `admit` takes a call's refusal to its session's session registry, if it has a session by now. */
  refuse(problem: Refusal): void {
    this.#fleet.placer.queue.delete(this);
    this.#intent = { ...this.#intent, refused: problem };
    this.admit();
  }

  onAdmission(admission: Admission): void {
    const { locator, membership, placer } = this.#fleet;
    const wasPlacing = this.#stopPlacing();
    if ('refusal' in admission && 'elsewhere' in admission.refusal) {
      for (const hash of this.#hashes) locator.forget(hash);
      this.#target?.finish('done');
      this.#target = undefined;
      if ('notNow' in admission.refusal) this.#waitForHost();
      else if (++this.#detours <= QUICK_DETOURS) this.admit();
      else if (wasPlacing) this.#waitLong(QUEUE_TIMED_OUT);
      else if (this.#intent.call !== undefined) this.#waitForHost();
      else this.#waitBriefly(UNDECIDED);
      return;
    }
    if ('refusal' in admission && this.#intent.refused && this.#intent.otherId !== undefined) {
      this.#answer(admission.refusal);
      return;
    }
    placer.queue.delete(this);
    this.#admitted = true;
    const [hash] = this.#hashes;
    if (wasPlacing && hash !== undefined && this.#host !== membership.id) locator.remember(hash, this.#host);
    this.#holder.onAdmission(admission);
  }

  onCut(problem: Refusal): void {
    this.#holder.onCut(problem);
  }

  onRevoked(problem: Refusal): void {
    this.#stopPlacing();
    this.#target = undefined;
    if (this.#admitted) this.#holder.onRevoked(problem);
    else if (this.#mayStillRun) this.#answer(problem);
    else this.admit();
  }

  retry(reason: string, wasSent = false): void {
    this.#admitted = false;
    this.#mayStillRun = wasSent;
    if (this.#target) this.#target.retry(reason, wasSent);
    else this.admit();
  }

  withdraw(problem?: Refusal): void {
    this.#admitted = false;
    // Without a refusal to wait for, only `finish` can follow.
    this.#over ||= problem === undefined;
    if (this.#target) this.#target.withdraw(problem);
    else if (problem) this.refuse(problem);
  }

  settle(outcome: Outcome, done: (problem: Refusal | undefined) => void): void {
    // Without a target, `onRevoked` has told the holder to stop.
    if (!this.#target) return;
    const peer = outcome.unfinished ? this.#fleet.membership.peers.get(this.#host) : undefined;
    // A host of the first release would end the session on a redirect.
    if (peer && !peer.record.knowsUnfinished && this.#intent.role === 'end' && outcome.ids.length === 0)
      done(undefined);
    else this.#target.settle(outcome, done);
  }

  transfer(part: ReplyPart, done: (base64: string | null) => void): void {
    this.#target?.transfer?.(part, done);
  }

  touch(): void {
    this.#target?.touch();
  }

  markEndless(): void {
    this.#target?.markEndless?.();
  }

  finish(ending: Ending, done?: () => void): void {
    const { placer } = this.#fleet;
    this.#over = true;
    this.#stopPlacing();
    placer.queue.delete(this);
    if (this.#target) this.#target.finish(ending, done);
    else done?.();
  }

  /** The session registry compares the two IDs only if they are on one host. */
  #checkOtherId(place: Place): void {
    const { otherId, refused } = this.#intent;
    if (otherId === undefined || refused) {
      this.#toPlace(place);
      return;
    }
    this.#fleet.locator.findSession([hashId(otherId)], (other) => {
      const differs =
        typeof other === 'object' && (typeof place === 'object' ? place.host !== other.host : place === 'nowhere');
      if (differs && !this.#over) this.refuse(this.#intent.ambiguousPath ? AMBIGUOUS_PATH : MISMATCH);
      else this.#toPlace(place);
    });
  }

  #toPlace(place: Place): void {
    const { locator, membership, placer } = this.#fleet;
    const intent = this.#intent;
    const { role, id, call, worker, refused } = intent;
    if (this.#over) return;
    if (typeof place === 'object') this.#go(place.host, false);
    else if (place === 'silent' && call !== undefined) this.#waitForHost();
    else if (place === 'silent') this.#waitBriefly(HOST_SILENT);
    else if (refused) this.#answer(refused);
    else if (place === 'undecided') this.#waitBriefly(UNDECIDED);
    else if (place === 'ended')
      this.#answer(refusalFor(role === 'seed' || role === 'close' ? 'owner_gone' : 'session_lost', LOST));
    else if (!needsRoom(intent) && role !== 'close' && id !== undefined)
      this.#answer(refusalFor('session_lost', undefined));
    else if (needsRoom(intent) && !membership.isSettled) this.#waitBriefly(UNDECIDED);
    else if (needsRoom(intent) && membership.storeIsFull) this.#answer(STORE_FULL);
    else if (intent.pinned)
      this.#go([membership.id, ...membership.living().map(({ record }) => record.id)].sort()[0] ?? '', true);
    else if (worker !== undefined && (id === undefined || role !== 'close')) {
      locator.seek({ worker }, (found) => this.#toFinder(found));
    } else if (needsRoom(intent)) {
      this.#stuckSinceMs = undefined;
      placer.place(this);
    } else this.#go(placer.anyHost(), true);
  }

  /** If no host has the key or the worker, this host's session registry says so. */
  #toFinder(place: Place): void {
    if (this.#over) return;
    if (place === 'silent') this.#waitBriefly(HOST_SILENT);
    else this.#go(typeof place === 'object' ? place.host : this.#fleet.membership.id, true);
  }

  #go(host: string, placed: boolean): void {
    const fleet = this.#fleet;
    const intent = placed ? { ...this.#intent, placed } : this.#intent;
    this.#host = host;
    this.#target =
      host === fleet.membership.id
        ? new HomeReservation(fleet, intent, this, undefined, this.#hashes)
        : fleet.links.get(host)?.ticket(intent, this);
    if (this.#target) this.#target.admit();
    else {
      this.#stopPlacing();
      this.#waitForHost();
    }
  }

  #answer(problem: Refusal): void {
    const { call, otherId, refused } = this.#intent;
    this.#fleet.placer.queue.delete(this);
    if (call === undefined || otherId === undefined || problem.hangUp || (!refused && problem.kind !== 'unavailable')) {
      this.#holder.onAdmission({ refusal: problem });
      return;
    }
    // The client may have meant the session of its second ID, which can be on another host.
    this.#intent = { role: 'use', id: otherId, call };
    this.#hashes = hashesOf(this.#intent);
    this.#target?.finish('done');
    this.#target = undefined;
    this.refuse(problem);
  }

  #waitForHost(): void {
    this.#waitLong(this.#intent.call === undefined ? HOST_SILENT : HANG_UP);
  }

  #waitLong(problem: Refusal): void {
    const fleet = this.#fleet;
    // A host that returns from an upgrade asks for a shorter lease again, a moment before it can be reached.
    this.#longestWaitMs = Math.max(this.#longestWaitMs, fleet.longestWaitMs);
    if (fleet.context.now() - this.arrivedAtMs < this.#longestWaitMs) fleet.later(() => this.admit());
    else this.#answer(problem);
  }

  #waitBriefly(problem: Refusal): void {
    const { context, patienceMs } = this.#fleet;
    this.#stuckSinceMs ??= context.now();
    if (context.now() - this.#stuckSinceMs < patienceMs) this.#fleet.later(() => this.admit());
    else this.#answer(problem);
  }

  #stopPlacing(): boolean {
    const was = this.#placing;
    if (was) this.#fleet.placer.count(this.#host, -1);
    this.#placing = false;
    return was;
  }
}
