// What two hosts say over a link. The guest dials, and acts as one more front of the host that it has dialed.

import { type Declined, ELSEWHERE } from '../routing/hand-over.js';
import type { TcpAddress } from '../sessions/worker.js';
import type { HostLife, HostLoad, HostRecord } from './store.js';
import type { WireAnswer, WireStep } from './wire-format.js';

/** A host has a session by this hash, work under this key, or this worker. */
export type Wanted = { hash: string } | { key: string } | { worker: string };

/**
 * The answer to `has` is true, or else the host's `Membership.view`, or null around a hand-over of that session. `lose` says that
 * the asker has a session by this hash too, so both must lose it. `report` passes on an operator's question.
 */
export type Question =
  { has: Wanted } | { lose: string } | { report: string } | { handOver: HandOverStep; ticket: string };

/** Only for a host whose record says `takesSessions`. The steps are described in giver.ts. `build` has the number of parts. */
export type HandOverStep =
  | { offer: unknown; hashes: string[]; from: HostLife }
  | { part: string }
  | { build: number }
  | { commit: true }
  | { drop: true };

export type HandOverAnswer = { agreed: true; seat?: unknown } | Declined;

/** A guest that lacks the store adds its view to a ping, and a host whose view differs adds its peers to the pong. */
export type ToHost =
  WireStep | ['ping', HostRecord, sentAtMs: number, view?: string] | ['ask', number, Question] | ['here'];

export type ToGuest =
  | WireAnswer
  | ['pong', HostRecord, 'promise' | 'ended' | 'nothing', life: number, sentAtMs: number, peers?: HostRecord[]]
  | ['load', HostLoad]
  | ['answer', number, unknown]
  | ['still there?'];

/** Like `ELSEWHERE`, from a host that has the session but cannot serve it just now. It is worth waiting for. */
export const NOT_NOW: typeof ELSEWHERE & { notNow: true } = { ...ELSEWHERE, notNow: true };

/** One end of a link. Messages arrive in order, until either end closes the link. */
export interface Wire<Out> {
  send(message: Out): void;
  close(): void;
}

export interface WireEnd<In> {
  receive(message: In): void;
  closed(): void;
}

export interface Dialed extends Wire<ToHost> {
  /** Where a front reaches one of that host's workers, for as long as this wire is open. */
  addressOf(worker: string): TcpAddress;
}

export interface DialFailure {
  readonly message: string;
  /** `absent`: nothing listens there. `denied`: the two hosts' settings do not fit. */
  readonly kind: 'absent' | 'denied' | 'unreachable';
}

export type Dial = (
  to: HostRecord,
  opened: (wire: Dialed) => WireEnd<ToGuest>,
  failed: (failure: DialFailure) => void,
) => void;
