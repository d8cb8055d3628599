// Leases: which hosts live, and whether this one may still serve its sessions.
//
// The danger is a host that is cut off but running. Its peers would tell clients that its sessions are lost, while it
// went on serving those same sessions to other clients. So a host must stop serving before any peer gives up on it, and
// it must know when that is without hearing from anyone. No two clocks are compared for this, only lengths of time.
//
// - A host renews its lease in the store, and pings every peer, about ten times in each lease.
// - A host ends a peer's lease only after a whole lease in which it could reach the store, and heard of the peer
//   neither there nor directly.
// - So a renewal that succeeds is a promise from all peers, and an answered ping a promise from that peer, not to end
//   the lease for that long. The promise counts from when the renewal or ping was sent.
// - A host is "sure", and serves sessions, only while it holds every peer's promise.
// - A host that learns that its lease has ended marks all its sessions lost, and rejoins in its next "life".
//
// The store can forget everything, as when it restarts or fails over. It then starts a new "epoch". Each host tells the
// new epoch which leases it has ended, and publishes its IDs again. Until all have done so the fleet is not "settled",
// and an ID that the store lacks cannot be taken for a new one.
import { hashId, shortHash } from '../sessions/ids.js';
import type { FleetContext } from './context.js';
import type { Memory, RememberedPeer } from './memory.js';
import type { HostLoad, HostRecord, KnownHost, Renewal } from './store.js';

/** Allows for clocks that run at different rates. */
const TRUSTED_SHARE = 0.9;
/** How long the IDs of a host whose lease has ended stay taken. */
const ENDED_MEMORY_MS = 24 * 60 * 60 * 1000;

export class Peer implements RememberedPeer {
  ended = false;
  accused = false;
  /** The peer's record as the store last gave it. */
  stored: HostRecord | undefined = undefined;

  constructor(
    public record: HostRecord,
    public vouchedEpoch: string | undefined,
    public heardAtMs: number,
    public promisedAtMs: number,
  ) {}
}

export class Membership {
  readonly id: string;
  readonly peers = new Map<string, Peer>();
  /** The time between renewals, and between pings. */
  readonly beatMs: number;
  /** How long a request that can safely be refused waits for the fleet to find its host. */
  readonly patienceMs: number;
  /** The lease that this host asks its peers to grant. */
  leaseMs: number;
  ended: boolean;
  epoch: string | undefined;
  /** The last epoch in which the store has had all of this host's IDs. */
  published: string | undefined;
  /** Whether the last renewal succeeded. */
  hasStore = false;
  /** What the last renewal said of the store's memory. */
  storeIsFull = false;
  storeEvicts = false;
  isAlone = true;
  /** A hash of the living hosts' IDs, which is equal on two hosts that agree on who lives. */
  view = '';
  #life: number;
  #beat = 0;
  #renewing = false;
  #dueAtMs = 0;
  #renewedAtMs = -Infinity;
  #epochIsOld = false;
  #sureUntilMs = -Infinity;
  #lastSureAtMs: number;
  #forgetting: { host: string; cursor: string } | undefined;
  #saved = '';

  constructor(
    private readonly context: FleetContext,
    memory: Memory,
    private readonly load: () => HostLoad,
  ) {
    this.id = memory.id;
    this.leaseMs = context.leaseMs;
    this.beatMs = Math.min(500, context.leaseMs / 10);
    this.patienceMs = 6 * this.beatMs;
    this.#life = memory.life;
    this.ended = memory.ended;
    this.epoch = memory.epoch;
    this.published = memory.published;
    this.#lastSureAtMs = context.now();
    for (const { record, ended, accused, vouchedEpoch } of memory.peers) {
      const peer = new Peer(record, vouchedEpoch, context.now(), -Infinity);
      this.peers.set(record.id, Object.assign(peer, { ended, accused }));
    }
    this.#save();
  }

  get record(): HostRecord {
    const { id, leaseMs, epoch, published } = this;
    const { name, address, parcels } = this.context;
    const changing = { life: this.#life, beat: this.#beat, load: this.load() };
    const abilities = { knowsUnfinished: true, checksExits: true, takesSessions: parcels && true } as const;
    return { id, name, address, leaseMs, epoch, published, ...changing, ...abilities };
  }

  /** Whether no peer can have called this host's sessions lost. */
  get isSure(): boolean {
    return this.context.now() < this.#sureUntilMs;
  }

  /** Whether an ID that the store lacks is held by no host. */
  get isSettled(): boolean {
    if (!this.hasStore || !this.#epochIsOld || this.published !== this.epoch) return false;
    for (const { ended, record } of this.peers.values()) if (!ended && record.published !== this.epoch) return false;
    return true;
  }

  /** Of the living hosts, this one included. */
  get lowestId(): string {
    return [this.id, ...this.living().map(({ record }) => record.id)].sort()[0] as string;
  }

  living(): Peer[] {
    return [...this.peers.values()].filter(({ ended }) => !ended);
  }

  tick(): void {
    const nowMs = this.context.now();
    if (this.isSure) this.#lastSureAtMs = nowMs;
    // The fleet may have forgotten by now that it ended this lease.
    else if (nowMs - this.#lastSureAtMs > ENDED_MEMORY_MS / 2) this.#end();
    if (nowMs >= this.#dueAtMs) this.renew();
  }

  renew(done?: () => void): void {
    const { store, now } = this.context;
    if (this.#renewing && !done) return;
    const sentAtMs = now();
    this.#renewing = true;
    this.#dueAtMs = sentAtMs + this.beatMs;
    this.#beat = Math.max(this.#beat + 1, sentAtMs);
    store.renew(this.record, [...this.peers.values()], (renewal) => {
      this.#renewing = false;
      if (renewal) this.#renewed(renewal, sentAtMs);
      else this.onStoreFailed();
      done?.();
    });
  }

  onStoreFailed(): void {
    this.hasStore = this.storeIsFull = false;
    this.#dueAtMs = 0;
  }

  onPublished(epoch: string): void {
    this.published = epoch;
    this.#dueAtMs = 0;
    this.#save();
  }

  /** Takes the record that a peer has sent directly, and says what this host can promise that peer. */
  hear(record: HostRecord): 'promise' | 'ended' | 'nothing' {
    const peer = this.#peerOf(record);
    if (record.life < peer.record.life) return 'ended';
    peer.record = record;
    if (peer.ended) return 'ended';
    peer.heardAtMs = this.context.now();
    return peer.accused ? 'nothing' : 'promise';
  }

  /** The answer to a ping that was sent at `sentAtMs`, in the life `life`. */
  onAnswer(peer: Peer, answer: ReturnType<Membership['hear']>, life: number, sentAtMs: number): void {
    if (life !== this.#life) return;
    if (answer === 'ended') this.#end();
    else if (answer === 'promise') this.#promise(peer, sentAtMs);
  }

  /** The peer's gateway is not running. Its next one must watch for a whole lease, which is as good as a promise. */
  onRefused(peer: Peer, sentAtMs: number): void {
    if (this.#holdsPromise(peer)) this.#promise(peer, sentAtMs);
  }

  /** Call it once all the sessions of the lease that ended are lost. */
  rejoin(): void {
    this.#life++;
    this.ended = false;
    this.published = undefined;
    this.#dueAtMs = 0;
    this.#lastSureAtMs = this.context.now();
    for (const peer of this.peers.values()) peer.vouchedEpoch = undefined;
    this.#save();
  }

  /** Spares the peers the wait for this host's lease to end. */
  leave(done: () => void): void {
    this.#end();
    this.renew(() => this.context.store.endLease(this.record, done));
  }

  #renewed({ epoch, epochAgeMs, hosts, isFull, evicts }: Renewal, sentAtMs: number): void {
    const { now, log } = this.context;
    const wasWatching = this.hasStore && epoch === this.epoch && now() - this.#renewedAtMs < this.leaseMs / 2;
    if (this.epoch !== undefined && epoch !== this.epoch) {
      log.warn(
        {},
        "the fleet's store was emptied, restarted or failed over, so all hosts publish their sessions again",
      );
    }
    const living = new Set(this.living());
    const listed = new Set(hosts.map(({ record }) => record.id));
    for (const { id } of [...this.peers.values()].map(({ record }) => record)) {
      if (!listed.has(id) && this.peers.get(id)?.ended) this.peers.delete(id);
    }
    for (const host of hosts) this.#readStored(host);
    for (const peer of this.peers.values()) {
      peer.accused = false;
      if (!wasWatching && !peer.ended) peer.heardAtMs = now();
      // A new epoch does not know of a lease that this peer ended in the last, until the peer has told it.
      const told = (peer.vouchedEpoch ?? epoch) === epoch || peer.stored?.epoch === epoch;
      if (told || this.#holdsPromise(peer) || !living.has(peer)) {
        peer.vouchedEpoch = epoch;
        peer.promisedAtMs = Math.max(peer.promisedAtMs, sentAtMs);
      } else if (peer.ended) this.#end();
    }
    this.hasStore = true;
    this.storeIsFull = isFull;
    this.storeEvicts = evicts;
    this.epoch = epoch;
    // By then a host that this one has never heard of has renewed too.
    this.#epochIsOld = epochAgeMs >= 3 * this.beatMs;
    this.#renewedAtMs = sentAtMs;
    const overdue = this.living().filter((peer) => now() - peer.heardAtMs >= peer.record.leaseMs);
    for (const peer of overdue) peer.accused = true;
    this.#save();
    for (const { stored } of overdue) if (stored) this.context.store.endLease(stored, () => this.renew());
    this.#forgetOne();
  }

  #readStored({ record, ended }: KnownHost): void {
    if (record.id === this.id) {
      if (!ended || record.life < this.#life) return;
      this.#life = record.life;
      this.#end();
      return;
    }
    const isKnown = this.peers.has(record.id);
    const peer = this.#peerOf(record);
    const hasRenewed = record.beat !== peer.stored?.beat;
    peer.stored = record;
    if (record.life < peer.record.life || peer.ended) return;
    if (hasRenewed && record.beat !== peer.record.beat) peer.record = record;
    if (hasRenewed || ended) peer.heardAtMs = this.context.now();
    if (!ended) return;
    peer.ended = true;
    // The store lists every host that has left in the last day, which is no news to a host that joins.
    if (!isKnown) return;
    const { log } = this.context;
    if (record.load.draining && record.load.workers === 0)
      log.info({ host: record.name }, 'a host has drained and left');
    else log.warn({ host: record.name }, 'a host has left or its lease has ended, so its sessions are lost');
  }

  #peerOf(record: HostRecord): Peer {
    const known = this.peers.get(record.id);
    if (known && record.life <= known.record.life) return known;
    const peer = known ?? new Peer(record, this.epoch, this.context.now(), this.#renewedAtMs);
    this.peers.set(record.id, Object.assign(peer, { record, ended: false, heardAtMs: this.context.now() }));
    this.#save();
    return peer;
  }

  /** The living host with the lowest ID clears away what a host that never came back has left. */
  #forgetOne(): void {
    const { now, store } = this.context;
    if (this.lowestId !== this.id) return;
    const old = [...this.peers.values()].find(({ ended, heardAtMs }) => ended && now() - heardAtMs > ENDED_MEMORY_MS);
    if (!old) return;
    const host = old.record.id;
    store.forget(host, this.#forgetting?.host === host ? this.#forgetting.cursor : '0', (cursor = '0') => {
      this.#forgetting = { host, cursor };
    });
  }

  #holdsPromise(peer: Peer): boolean {
    return this.context.now() < peer.promisedAtMs + this.context.leaseMs * TRUSTED_SHARE;
  }

  #promise(peer: Peer, atMs: number): void {
    peer.promisedAtMs = Math.max(peer.promisedAtMs, atMs);
    this.#updateSureUntil();
  }

  #end(): void {
    if (this.ended) return;
    this.ended = true;
    this.#save();
  }

  #updateSureUntil(): void {
    const living = this.living();
    this.isAlone = living.length === 0;
    // The last host left would not hear of a peer's return if it were cut off, so it needs the promises of all.
    const needed = this.isAlone ? [...this.peers.values()] : living;
    const oldestMs = Math.min(...needed.map(({ promisedAtMs }) => promisedAtMs));
    this.#sureUntilMs = this.ended ? -Infinity : oldestMs + this.context.leaseMs * TRUSTED_SHARE;
  }

  #save(): void {
    this.#updateSureUntil();
    const { id, ended, epoch, published } = this;
    const peers = [...this.peers.values()].map(({ record, ended, accused, vouchedEpoch }) => ({
      record,
      ended,
      accused,
      vouchedEpoch,
    }));
    const memory = { id, life: this.#life, ended, epoch, published, peers };
    const lasting = JSON.stringify(memory, (key, value) => (key === 'load' || key === 'beat' ? undefined : value));
    if (lasting === this.#saved) return;
    this.view = shortHash(hashId([id, ...this.living().map(({ record }) => record.id)].sort().join()));
    this.#saved = lasting;
    this.context.remember(memory);
  }
}
