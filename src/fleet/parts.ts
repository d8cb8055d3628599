import type { FleetContext } from './context.js';
import type { Directory } from './directory.js';
import type { Locator } from './locator.js';
import type { Membership } from './membership.js';
import type { HandOverAnswer, HandOverStep } from './messages.js';
import type { OutboundLink } from './outbound-link.js';
import type { Placer } from './placer.js';

/** Another host, as seen by the requests that it has sent here. */
export interface Guest {
  /** Its admitted requests that are not endless streams. */
  finiteRequests: number;
  /** Calls back once all that the guest has said so far has been heard, or once it is gone: within one lease. */
  confirm(done: () => void): void;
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
  /** By a session's first name: a guest for each call of it that another host has in flight. */
  readonly guestCalls: Map<string, Guest[]>;
  /** Runs the work at the next tick. Each request has at most one piece of work here, and has its own deadline. */
  later(work: () => void): void;
}
