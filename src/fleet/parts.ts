import type { Caller, CallsInFlight } from '../routing/calls-in-flight.js';
import type { FleetContext } from './context.js';
import type { Directory } from './directory.js';
import type { Locator } from './locator.js';
import type { Membership } from './membership.js';
import type { HandOverAnswer, HandOverStep } from './messages.js';
import type { OutboundLink } from './outbound-link.js';
import type { Placer } from './placer.js';

/** Another host, as seen by the requests that it has sent here. */
export interface Guest extends Caller {
  /** Its admitted requests that are not endless streams. */
  finiteRequests: number;
  tellLoad(): void;
}

/** The parts of a host's fleet that each request works on. */
export interface FleetParts {
  readonly context: FleetContext;
  readonly membership: Membership;
  readonly directory: Directory;
  readonly locator: Locator;
  readonly placer: Placer;
  readonly giver: { beforeRequest(hashes: string[]): void; hasGiven(hash: string): boolean };
  readonly taker: { receive(ticket: string, step: HandOverStep, answer: (answer: HandOverAnswer) => void): void };
  /** By host ID. */
  readonly links: Map<string, OutboundLink>;
  /** The calls that other hosts have in flight, by the first names of their sessions. */
  readonly guestCalls: CallsInFlight;
  /** Runs the work at the next tick. Each request has at most one piece of work here, and has its own deadline. */
  later(work: () => void): void;
}
