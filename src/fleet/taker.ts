// Takes the sessions of a host that is leaving. The protocol is in giver.ts.
import type { Declined, Incoming } from '../routing/hand-over.js';
import type { HandOverAnswer, HandOverStep } from './messages.js';
import type { FleetParts } from './parts.js';
import type { HostLife } from './store.js';

/** Of all givers together. */
const MAX_ARRIVALS = 4096;
const AGREED = { agreed: true } as const;
const UNKNOWN: Declined = { declined: 'it knows nothing of this attempt, or no longer' };

type Answer = (answer: HandOverAnswer) => void;

interface Arrival {
  readonly ticket: string;
  readonly hashes: string[];
  /** Both are undefined if the last gateway left the record. It is kept only if the store has made it this host's. */
  readonly from: HostLife | undefined;
  readonly session: Incoming | undefined;
  stage: 'receiving' | 'building' | 'built' | 'taking' | 'dropped';
  parts: number;
  heardAtMs: number;
  /** For the giver's latest question, since it asks again if an answer takes long. */
  answer: Answer;
}

export class Taker {
  /** By ticket. */
  readonly #arrivals = new Map<string, Arrival>();

  constructor(private readonly fleet: FleetParts) {
    for (const [hashes, { side, ticket }] of fleet.context.sessions.transits.all()) {
      if (side !== 'taker') continue;
      const arrival = this.#add(ticket, hashes, undefined, undefined);
      arrival.stage = 'taking';
      fleet.later(() => this.#take(arrival));
    }
  }

  get isIdle(): boolean {
    return this.#arrivals.size === 0;
  }

  receive(ticket: string, step: HandOverStep, answer: Answer): void {
    if ('offer' in step) return void answer(this.#accept(ticket, step));
    const arrival = this.#arrivals.get(ticket);
    if (!arrival || arrival.stage === 'dropped') return void answer(UNKNOWN);
    const { stage, session } = arrival;
    arrival.heardAtMs = this.fleet.context.now();
    arrival.answer = answer;
    // The store may have named this host by now, so only the store's answer ends the attempt.
    if (stage === 'taking') return;
    if ('part' in step && stage === 'receiving') {
      arrival.parts++;
      this.#reply(arrival, session?.add(step.part));
    } else if ('build' in step && step.build === arrival.parts) this.#build(arrival);
    else if ('commit' in step && stage === 'built') {
      arrival.stage = 'taking';
      this.#take(arrival);
    } else this.#reply(arrival, UNKNOWN);
  }

  /** Drops the attempts whose givers have gone or fallen silent. */
  tick(): void {
    const { context, membership } = this.fleet;
    for (const arrival of this.#arrivals.values()) {
      if (arrival.stage === 'taking') continue;
      const giver = membership.peers.get(arrival.from?.id ?? '');
      const isSilent = context.now() - arrival.heardAtMs >= 2 * (giver?.record.leaseMs ?? context.leaseMs);
      if (arrival.stage === 'dropped' || giver?.ended || isSilent) this.#reply(arrival, UNKNOWN);
    }
  }

  #accept(ticket: string, { offer, hashes, from }: Extract<HandOverStep, { offer: unknown }>): HandOverAnswer {
    const { context, membership, placer, directory } = this.fleet;
    if (!context.parcels) return { declined: 'it runs without recovery', isFinal: true };
    if (placer.isDraining || placer.isStopping) return { declined: 'it is leaving too' };
    if (!membership.isSure || !membership.isSettled) return { declined: 'it is cut off from the fleet or its store' };
    if (this.#arrivals.size >= MAX_ARRIVALS) return { declined: 'it is taking too many sessions already' };
    if (hashes.some((hash) => directory.holds(hash))) return { declined: 'it has a record of that ID already' };
    const session = context.parcels.unpack(offer, { side: 'taker', host: from.id, ticket });
    if ('declined' in session) return session;
    this.#add(ticket, hashes, from, session);
    return { ...AGREED, seat: session.seat };
  }

  #add(ticket: string, hashes: string[], from: Arrival['from'], session: Arrival['session']): Arrival {
    const heardAtMs = this.fleet.context.now();
    const arrival: Arrival = { ticket, hashes, from, session, stage: 'receiving', parts: 0, heardAtMs, answer() {} };
    this.#arrivals.set(ticket, arrival);
    return arrival;
  }

  #build(arrival: Arrival): void {
    if (arrival.stage === 'built') this.#reply(arrival, undefined);
    if (arrival.stage !== 'receiving') return;
    arrival.stage = 'building';
    arrival.session?.build((problem) => {
      if (arrival.stage !== 'building') return;
      arrival.stage = 'built';
      this.#reply(arrival, problem);
    });
  }

  /** Asks until the store answers, since a command that fails may have run. */
  #take(arrival: Arrival): void {
    const { context, membership } = this.fleet;
    const { hashes, from, ticket } = arrival;
    const again = () => this.fleet.later(() => this.#take(arrival));
    if (!membership.isSettled) return void again();
    context.store.take(hashes, from, (isTaken) => {
      if (isTaken === undefined) {
        membership.onStoreFailed();
        again();
      } else if (!isTaken) this.#reply(arrival, { declined: 'the store does not give it the session' });
      else {
        this.#arrivals.delete(ticket);
        context.sessions.transits.keep(hashes[0] ?? '');
        arrival.answer(AGREED);
      }
    });
  }

  /** A problem ends the attempt. If its record cannot be removed yet, the next tick tries again. */
  #reply(arrival: Arrival, problem: Declined | undefined): void {
    const { answer, ticket, hashes } = arrival;
    arrival.answer = () => {};
    if (problem) {
      arrival.stage = 'dropped';
      if (this.fleet.context.sessions.transits.forget(hashes[0] ?? '')) this.#arrivals.delete(ticket);
    }
    answer(problem ?? AGREED);
  }
}
