// A request on the host that accepted it. It finds out which host has the request's IDs, gives `decide` that as its
// view, and reserves a place on the host that results. That host's registry then decides again, with all that it knows.
//
// A client carries on after an error status, so a call that changes state may get one only if its session will not be
// trusted afterwards. Such a call is therefore refused in one of three ways only. The session's own registry refuses
// it, and loses the session. Or no living host has the session. Or the session's host cannot be told, and then the
// client gets a closed connection, after which it sends the call again.
import { postAnswer } from '../routing/answers.js';
import type { Answer, Requester, Reservation, Step } from '../routing/router.js';
import { decide, type Known, type SessionView, type ToPlace } from '../sessions/decide.js';
import { hashId } from '../sessions/ids.js';
import type { Admission, Intent } from '../sessions/intent.js';
import type { Session } from '../sessions/lifecycle.js';
import { lastRefusalFor, QUEUE_TIMED_OUT, type Refusal, refusal } from '../sessions/refusals.js';
import { HomeReservation, hashesOf } from './home-reservation.js';
import type { Location } from './locator.js';
import type { FleetParts } from './parts.js';
import type { Seed } from './placer.js';
import { STORE_FULL, UNDECIDED } from './store-problems.js';

/** A request that hosts keep turning away looks again at once this many times, and then only at each tick. */
const QUICK_DETOURS = 2;
const HOST_SILENT = refusal('unavailable', 'A host of the fleet does not answer. Nothing was sent; try again.');
const HANG_UP: Refusal = { ...HOST_SILENT, hangUp: true };
const LEASE_ENDED: Session = {
  state: 'lost',
  cause: 'lease_ended',
  owner: '',
  acquiredAtMs: 0,
  changedAtMs: 0,
  firstSight: false,
};

function knownAt(place: Location): Known | undefined {
  if (typeof place === 'object') return { session: undefined, host: place.host };
  return place === 'ended' ? { session: LEASE_ENDED } : undefined;
}

export class FleetReservation implements Reservation, Requester, Seed {
  readonly arrivedAtMs: number;
  /** The reservation on the chosen host. `isPlacing` says that the host's load does not count this seed yet. */
  #target: { host: string; reservation: Reservation; isPlacing: boolean } | undefined = undefined;
  /** `maybe running`: the request was sent, and its host has not said yet that the worker is dead. */
  #stage: 'searching' | 'admitted' | 'maybe running' | 'over' = 'searching';
  #detours = 0;
  #stuckSinceMs: number | undefined = undefined;
  #longestWaitMs = 0;
  /** Where the last search found the request's two IDs, if that was on two hosts. */
  #twoHosts: string | undefined = undefined;

  constructor(
    private readonly fleet: FleetParts,
    public intent: Intent,
    private readonly requester: Requester,
  ) {
    this.arrivedAtMs = fleet.context.now();
    this.#search();
  }

  send(step: Step): void {
    const { membership, placer } = this.fleet;
    const target = this.#target;
    if (step[0] === 'retry') this.#stage = step[2] ? 'maybe running' : 'searching';
    if (step[0] === 'withdraw') this.#stage = step[1] ? 'searching' : 'over';
    if (step[0] === 'finish') {
      this.#stage = 'over';
      this.#stopPlacing();
      placer.queue.delete(this);
    }
    if (!target) {
      if (step[0] === 'retry') this.#search();
      else if (step[0] === 'withdraw' && step[1]) this.refuse(step[1]);
      else if (step[0] === 'finish' && step[2]) postAnswer(this.requester, ['finished']);
      return;
    }
    const endsNothing = step[0] === 'settle' && this.intent.role === 'end' && step[1].unfinished && !step[1].ids.length;
    const peer = membership.peers.get(target.host)?.record;
    // A host of the first release would end the session on a redirect.
    if (endsNothing && peer && !peer.knowsUnfinished) postAnswer(this.requester, ['settled', null]);
    else if (step[0] === 'check exit' && peer && !peer.checksExits) postAnswer(this.requester, ['exit checked', false]);
    else target.reservation.send(step);
  }

  receive(answer: Answer): void {
    if (this.#stage === 'over' && answer[0] !== 'finished') return;
    if (answer[0] === 'admission') this.#onAdmission(answer[1]);
    else if (answer[0] !== 'revoked') postAnswer(this.requester, answer);
    else {
      this.#stopPlacing();
      this.#target = undefined;
      if (this.#stage === 'admitted') postAnswer(this.requester, answer);
      else if (this.#stage === 'maybe running') this.#answer(answer[1]);
      else this.#search();
    }
  }

  tryHost(host: string): void {
    this.#reserveOn(host, true);
    if (!this.#target) return;
    this.#target.isPlacing = true;
    this.fleet.placer.countPlacing(host, 1);
  }

  /** Searches again, so that the session's host, if there is one, records the refusal. */
  refuse(problem: Refusal): void {
    this.fleet.placer.queue.delete(this);
    this.intent = { ...this.intent, refused: problem };
    this.#search();
  }

  #search(): void {
    const { locator } = this.fleet;
    const { signature, second, refused } = this.intent;
    if (this.#stage === 'over') return;
    // A session must hear of a refusal only if the request is a tracked call.
    if (refused && signature === undefined) {
      this.#answer(refused);
      return;
    }
    const hashes = hashesOf(this.intent);
    locator.findSession(hashes, (place) => {
      if (!second || refused) this.#decide(hashes, place, 'nowhere');
      else locator.findSession([hashId(second.id)], (other) => this.#compare(hashes, place, second.id, other));
    });
  }

  /** Two names of one session seem to be on two hosts if it changed hosts between two lookups, or since one was cached. */
  #compare(hashes: string[], place: Location, otherId: string, other: Location): void {
    const areApart = typeof place === 'object' && typeof other === 'object' && place.host !== other.host;
    const last = this.#twoHosts;
    this.#twoHosts = areApart ? `${place.host} ${other.host}` : undefined;
    if (!areApart || last === this.#twoHosts) return void this.#decide(hashes, place, other);
    for (const hash of [...hashes, hashId(otherId)]) this.fleet.locator.forget(hash);
    this.#search();
  }

  #decide(hashes: string[], place: Location, otherPlace: Location): void {
    const { context, membership } = this.fleet;
    const { signature, second, refused } = this.intent;
    if (this.#stage === 'over') return;
    const view: SessionView<Known> = {
      policy: context.sessions.policy,
      workers: context.sessions.workers,
      canCoordinate: () => membership.living().length === 0,
      find: (id) => (id !== second?.id ? knownAt(place) : otherPlace === 'ended' ? undefined : knownAt(otherPlace)),
      // Two IDs on one host are compared by that host's registry.
      isSameSession: (one, other) => one.host === other.host,
    };
    const decision = decide(view, this.intent);
    if (place === 'silent' && signature !== undefined) this.#waitForHost();
    else if (place === 'silent') this.#waitBriefly(HOST_SILENT);
    else if (typeof place === 'object' && (refused || decision.action === 'owner')) {
      this.#reserveOn(place.host, false, hashes);
    } else if (refused) this.#answer(refused);
    else if (place === 'undecided') this.#waitBriefly(UNDECIDED);
    else if (place === 'ended' && this.intent.tellsLoss) this.#tellLoss(hashes[0] ?? '');
    else if (decision.action === 'place') this.#place(decision);
    else if (decision.action === 'refuse' && decision.refusal.kind === 'session_lost') this.#answer(decision.refusal);
    else if (decision.action === 'refuse') this.refuse(decision.refusal);
  }

  /** The session's host is gone, so only the store remembers the loss. */
  #tellLoss(hash: string): void {
    const { context, membership } = this.fleet;
    context.store.free(hash, (isFreed) => {
      if (!isFreed) membership.onStoreFailed();
      if (this.#stage !== 'over') this.#answer(lastRefusalFor('session_lost', LEASE_ENDED));
    });
  }

  /** Chooses a host where a lone gateway would choose a worker. */
  #place({ by, startsSession }: ToPlace): void {
    const { locator, membership, placer } = this.fleet;
    const { key = '', placement } = this.intent;
    const { worker = '', browserCookie = '' } = placement;
    if (startsSession && !membership.isSettled) this.#waitBriefly(UNDECIDED);
    else if (startsSession && membership.storeIsFull) this.#answer(STORE_FULL);
    else if (by === 'pinned') this.#reserveOn(membership.lowestId, true);
    else if (by !== 'load') {
      const onFound = (found: Location) => {
        if (this.#stage === 'over') return;
        if (found === 'silent') this.#waitBriefly(HOST_SILENT);
        // If no host has what the request follows, this host's registry words the refusal.
        else this.#reserveOn(typeof found === 'object' ? found.host : membership.id, true);
      };
      if (by === 'browser') locator.findSession([hashId(browserCookie)], onFound);
      else locator.askAll(by === 'key' ? { key } : { worker }, onFound);
    } else if (startsSession) {
      this.#stuckSinceMs = undefined;
      placer.place(this);
    } else this.#reserveOn(placer.anyHost(this.intent), true);
  }

  #reserveOn(host: string, placed: boolean, hashes?: string[]): void {
    const fleet = this.fleet;
    const intent = placed ? { ...this.intent, placement: { ...this.intent.placement, placed } } : this.intent;
    const reservation =
      host === fleet.membership.id
        ? new HomeReservation(fleet, intent, this, undefined, hashes)
        : fleet.links.get(host)?.reserve(intent, this);
    this.#target = reservation && { host, reservation, isPlacing: false };
    if (!reservation) this.#waitForHost();
  }

  #onAdmission(admission: Admission): void {
    const { locator, membership, placer } = this.fleet;
    const { id, signature, second, refused, placement } = this.intent;
    const placedOn = this.#stopPlacing();
    if ('refusal' in admission && 'elsewhere' in admission.refusal) {
      for (const hash of hashesOf(this.intent)) locator.forget(hash);
      if (placement.browserCookie !== undefined) locator.forget(hashId(placement.browserCookie));
      this.#dropTarget();
      if ('notNow' in admission.refusal) this.#waitForHost();
      else if (++this.#detours <= QUICK_DETOURS) this.#search();
      else if (placedOn !== undefined) this.#waitLong(QUEUE_TIMED_OUT);
      else if (signature !== undefined) this.#waitForHost();
      else this.#waitBriefly(UNDECIDED);
    } else if ('refusal' in admission && refused && second) this.#answer(admission.refusal);
    else {
      placer.queue.delete(this);
      this.#stage = 'admitted';
      if (id !== undefined && placedOn && placedOn !== membership.id) locator.remember(hashId(id), placedOn);
      postAnswer(this.requester, ['admission', admission]);
      if (placedOn !== undefined) placer.wake();
    }
  }

  #answer(problem: Refusal): void {
    const { signature, second, refused } = this.intent;
    this.fleet.placer.queue.delete(this);
    if (signature === undefined || !second || problem.hangUp || (!refused && problem.kind !== 'unavailable')) {
      postAnswer(this.requester, ['admission', { refusal: problem }]);
      return;
    }
    // The client may have meant the session of its second ID, which can be on another host and must be told too.
    this.intent = { role: 'use', id: second.id, signature, placement: {} };
    this.#dropTarget();
    this.refuse(problem);
  }

  #dropTarget(): void {
    this.#target?.reservation.send(['finish', 'done', false]);
    this.#target = undefined;
  }

  #waitForHost(): void {
    this.#waitLong(this.intent.signature === undefined ? HOST_SILENT : HANG_UP);
  }

  /** Waits at least two of the longest lease. By then a dead host is known to be gone, and an upgraded one is back. */
  #waitLong(problem: Refusal): void {
    const { context, membership } = this.fleet;
    const leaseMs = Math.max(context.leaseMs, ...membership.living().map(({ record }) => record.leaseMs));
    // The wait never shrinks, since a host that returns from an upgrade shortens its lease just before it is reachable.
    this.#longestWaitMs = Math.max(this.#longestWaitMs, context.sessions.policy.queueTimeoutMs, 2 * leaseMs);
    this.#searchAgainUntil(this.arrivedAtMs + this.#longestWaitMs, problem);
  }

  #waitBriefly(problem: Refusal): void {
    const { context, membership } = this.fleet;
    this.#stuckSinceMs ??= context.now();
    this.#searchAgainUntil(this.#stuckSinceMs + membership.patienceMs, problem);
  }

  #searchAgainUntil(deadlineMs: number, problem: Refusal): void {
    if (this.fleet.context.now() < deadlineMs) this.fleet.later(() => this.#search());
    else this.#answer(problem);
  }

  /** Gives the host that the seed was being placed on, if any. */
  #stopPlacing(): string | undefined {
    const target = this.#target;
    if (!target?.isPlacing) return undefined;
    target.isPlacing = false;
    this.fleet.placer.countPlacing(target.host, -1);
    return target.host;
  }
}
