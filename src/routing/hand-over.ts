// What a fleet needs of one host's sessions to hand them to another host. The protocol is in fleet/giver.ts.
import type { Intent } from '../sessions/intent.js';
import type { Refusal } from '../sessions/refusals.js';

/** No client sees this: the host that accepted the request looks again for where it belongs. */
export const ELSEWHERE: Refusal & { elsewhere: true } = {
  kind: 'unavailable',
  message: 'This host cannot take the request.',
  elsewhere: true,
};

/** Marks a record that this host must not serve: as `giver` never again, and as `taker` not yet. It is kept on disk. */
export interface Transit {
  readonly side: 'giver' | 'taker';
  /** The ID of the other host. */
  readonly host: string;
  /** Names this one attempt. */
  readonly ticket: string;
}

/** The records in transit. A gateway without recovery has these too, since it may adopt some. */
export interface Transits {
  of(hash: string): Transit | undefined;
  /** Each with all of its names, the first name first. */
  all(): Iterable<[hashes: string[], transit: Transit]>;
  /** Ends the transit with the record here. A taker serves the session from now on, and a giver has lost it. */
  keep(hash: string): void;
  /** Ends the transit with the record gone. Says no, and changes nothing, if the disk fails. */
  forget(hash: string): boolean;
}

/** A `replayed` session is rebuilt before it changes hosts. Of a `stored` one, only files travel. */
export type Cargo = 'replayed' | 'stored';

/** Why a host does not take a session. Unless that `isFinal`, it may be asked again. */
export interface Declined {
  readonly declined: string;
  readonly isFinal?: boolean;
}

/** A session on its giver, whose requests wait. The fleet passes `offer` and the seat on without reading them. */
export interface Outgoing {
  readonly hashes: string[];
  readonly offer: unknown;
  /** The files to send, in base64, once the taker has named a seat. Throws if they cannot be read in full. */
  parts(seat: unknown): Iterator<string>;
  /** Gives the session up for good. Says no if it has changed since its offer, or the disk fails. */
  letGo(transit: Transit): boolean;
  /** The session goes on where it is. */
  resume(): void;
}

/** A session on its taker. */
export interface Incoming {
  readonly seat: unknown;
  add(part: string): Declined | undefined;
  /** Call it after the last part. Calls back once the session could be served here, or cannot. */
  build(done: (problem?: Declined) => void): void;
}

/** Packs sessions and unpacks them. Only a gateway that rebuilds sessions has this. */
export interface Parcels {
  /** Undefined if the record cannot go to another host, or need not. */
  cargoOf(hash: string): Cargo | undefined;
  /** Undefined unless the session is between two calls. */
  pack(hash: string): Outgoing | undefined;
  unpack(offer: unknown, transit: Transit): Incoming | Declined;
  /** Whether the request must wait, since its session has just arrived and its client's stream has yet to follow. */
  holdsBack(hashes: string[], intent: Intent): boolean;
}
