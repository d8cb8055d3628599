// What the fleet needs of its store. The store may forget at any time: it then starts a new epoch.
import type { TcpAddress } from '../sessions/worker.js';

export interface HostLoad {
  /** How many workers are ready. */
  readonly workers: number;
  /** Open sessions, and seeds under way. */
  readonly sessions: number;
  /** How many more sessions the host would take now. */
  readonly room: number;
  readonly draining: boolean;
}

/** What a host says of itself, to the store and to its peers. */
export interface HostRecord {
  readonly id: string;
  readonly name: string;
  readonly address: TcpAddress;
  /** Counts its leases. A host whose lease has ended comes back in its next life, without its sessions. */
  readonly life: number;
  readonly leaseMs: number;
  /** Differs at each renewal. */
  readonly beat: number;
  /** The last epoch that the host has told what it remembers of the fleet. */
  readonly epoch: string | undefined;
  /** The last epoch in which the store has had all of the host's IDs. */
  readonly published: string | undefined;
  readonly load: HostLoad;
  /** Its session registry heeds `Outcome.unfinished`. A host of the first release leaves this out. */
  readonly knowsUnfinished?: true;
  /** It answers the step `check exit`. Hosts of earlier releases leave this out. */
  readonly checksExits?: true;
  /** A host that is leaving may hand sessions to it. Hosts of earlier releases leave this out. */
  readonly takesSessions?: true;
}

export type HostLife = Pick<HostRecord, 'id' | 'life'>;

export interface KnownHost {
  readonly record: HostRecord;
  /** Whether the lease of the record's life has ended. */
  readonly ended: boolean;
}

export interface Renewal {
  readonly epoch: string;
  readonly epochAgeMs: number;
  /** All hosts, the caller included. */
  readonly hosts: KnownHost[];
  /** The store has no memory for a new session. */
  readonly isFull: boolean;
  /** The store drops keys when it is short of memory, so an ID that it lacks may have a host all the same. */
  readonly evicts: boolean;
}

export interface Holding {
  /** Undefined if no host holds the ID. */
  readonly host: string | undefined;
  readonly ended: boolean;
}

export type Naming = 'new' | 'further';

/** Undefined is a failure, after which the command may or may not have run. */
export type Done<Result> = (result: Result | undefined) => void;

/**
 * One host's connection. Commands run in their order. After a failure, or in a new epoch, all fail until `renew`
 * has succeeded, and none that was sent before can still run.
 */
export interface Store {
  /** In an epoch that is new to the caller, it also fills in the hosts that the caller remembers. */
  renew(own: HostRecord, remembered: KnownHost[], done: Done<Renewal>): void;
  /** Does nothing if the host has renewed since `record`. */
  endLease(record: HostRecord, done: Done<true>): void;
  lookUp(hash: string, done: Done<Holding>): void;
  /**
   * Gives the holder, which is the caller unless another was first. A full store gives no holder to the ID of a `new`
   * session, and still takes a `further` name of one that exists.
   */
  acquire(hash: string, naming: Naming, done: Done<Holding>): void;
  /**
   * Gives all these IDs to the caller or none, and says which. It does so if `from` still holds its lease in that life, and
   * no third host has any of them. It also says yes if it has given them all to the caller before, in this epoch.
   */
  take(hashes: string[], from: HostLife | undefined, done: Done<boolean>): void;
  /** Gives the hashes to publish that another host has taken in this epoch, each with that host. */
  sync(publish: string[], release: string[], done: Done<[hash: string, host: string][]>): void;
  /** Gives some of the hashes that it lists as the caller's. Starts and ends with cursor 0. */
  list(cursor: string, done: Done<[cursor: string, hashes: string[]]>): void;
  /** Removes one ID, if its holder's lease has ended. */
  free(hash: string, done: Done<true>): void;
  /** Removes some IDs of a host whose lease has ended, and in the end the host. Starts and ends with cursor 0. */
  forget(host: string, cursor: string, done: Done<string>): void;
}
