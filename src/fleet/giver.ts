// Hands a leaving host's sessions to the other hosts. This is the giver's side, and taker.ts is the other.
//
// At every instant at most one host serves a session, and never from part of its journal. Nor does one host call a session
// lost while another serves it, since its client would carry on without the refused call. Each step waits for the last:
//
//   1. offer    The giver holds the session's requests back. The taker writes a record that is *in transit*, which it
//               neither serves nor publishes, and reserves a seat.
//   2. parts    The journal travels, and the taker counts the parts.
//   3. build    The taker rebuilds the session, and compares the replies.
//   4. let go   The giver marks its own record as in transit, on disk. From here on it never serves the session, even after a
//               restart, and never refuses a request of it. It still publishes the ID, so that the ID always has a host.
//   5. commit   The taker has the store replace the giver by itself for all of the session's names, in one command. The store
//               refuses if the giver's lease has ended since the offer, as clients may have been told of a loss by then.
//               Only after the store's yes does the taker serve.
//   6. forget   The giver removes its record, and the requests that waited look for the session again.
//
// Up to step 3 any failure only ends the attempt, and the session goes on where it is. After step 4 the giver repeats the
// commit until the taker says that it is done with that attempt, or the taker's lease has ended. The store then says whose
// the ID is. If it is still the giver's, the session is lost. The giver cannot take it up again, because the taker may
// have served it to its end meanwhile.
//
// The store may forget at any step. Nobody commits until all hosts have published again. If the giver publishes an ID that
// the taker has taken, the taker finds two hosts on it, and loses the session. While the store cannot be asked, a host
// asks all its peers instead, and could hear no from the taker before a hand-over and from the giver after it. So neither
// says no around that time (`isChangingHosts`).
import { LRUCache } from 'lru-cache';
import type { Cargo, Declined, Outgoing, Transit } from '../routing/hand-over.js';
import { randomId, shortHash } from '../sessions/ids.js';
import { messageOf } from '../system/log.js';
import type { HandOverAnswer, HandOverStep } from './messages.js';
import type { OutboundLink } from './outbound-link.js';
import type { FleetParts } from './parts.js';

/** A session's requests wait for all of its attempt, so a taker gets little more than it replays at once. */
const REPLAYS_PER_WORKER = 24;
const MAX_AT_ONCE = 128;
/** For one session and one taker: the attempts that fail after the taker has accepted the offer. */
const MAX_FAILURES = 5;
const SESSIONS_PER_TICK = 5000;
const REMEMBERED = 100_000;
const CARGOES = ['replayed', 'stored'] as const;
const SILENT: Declined = { declined: 'it does not answer' };

interface Attempt {
  readonly hash: string;
  readonly cargo: Cargo;
  readonly session: Outgoing;
  readonly link: OutboundLink;
  readonly ticket: string;
  isAccepted: boolean;
}

export class Giver {
  /** How many open sessions other hosts have taken. */
  given = 0;
  #isGiving = false;
  /** The attempts whose sessions have not been let go. */
  readonly #attempts = new Set<Attempt>();
  /** The first names of the sessions that have been let go, and whose fate is not known yet. */
  readonly #inDoubt = new Set<string>();
  readonly #passes: Partial<Record<Cargo, Iterator<string>>> = {};
  readonly #takers = new WeakMap<OutboundLink, Record<Cargo, { busy: number; notBeforeMs: number }>>();
  /** By a session's first name and a taker's ID. */
  readonly #failures = new LRUCache<string, number>({ maxSize: REMEMBERED, sizeCalculation: () => 1 });
  /** When each name was forgotten. */
  readonly #leftAtMs = new LRUCache<string, number>({ maxSize: REMEMBERED, sizeCalculation: () => 1 });
  #warnedAtMs = -Infinity;

  constructor(private readonly fleet: FleetParts) {
    for (const [hashes, transit] of fleet.context.sessions.transits.all()) {
      if (transit.side !== 'giver') continue;
      this.#inDoubt.add(hashes[0] ?? '');
      fleet.later(() => this.#commit(hashes, transit, undefined));
    }
  }

  get isIdle(): boolean {
    return this.#attempts.size + this.#inDoubt.size === 0;
  }

  /** Whether a record is here that some other host could still take. */
  get hasMore(): boolean {
    const { sessions, parcels } = this.fleet.context;
    const takers = this.#isGiving ? [...this.fleet.links.values()].filter(isTaker) : [];
    if (takers.length === 0) return false;
    for (const hash of sessions.hashes())
      if (parcels?.cargoOf(hash) && takers.some((link) => this.#mayAsk(link, hash))) return true;
    return false;
  }

  /** Why no session can be handed over just now, whichever it is. */
  get obstacle(): string | undefined {
    const { membership, links } = this.fleet;
    const takers = [...links.values()].filter(isTaker);
    if (!this.#isGiving) return undefined;
    if (!membership.isSure || !membership.isSettled) return "the fleet's store is not ready, or this host is cut off";
    if (takers.length === 0) return 'no other host is ready, staying, and able to take sessions';
    if (!takers.some((link) => link.isLively)) return 'no host that could take them answers';
    return takers.some(({ load }) => load.room > 0) ? undefined : 'no other host has a free seat';
  }

  start(): void {
    this.#isGiving = true;
  }

  /** The sessions that have not been let go stay. */
  stop(): void {
    this.#isGiving = false;
    for (const attempt of this.#attempts) this.#giveUp(attempt, undefined);
  }

  hasGiven(hash: string): boolean {
    return this.#leftAtMs.has(hash);
  }

  /** Whether a question that is still being asked around may have been put to the taker before the name was there. */
  hasJustGiven(hash: string): boolean {
    const { context, membership } = this.fleet;
    const longestLeaseMs = Math.max(context.leaseMs, ...membership.living().map(({ record }) => record.leaseMs));
    return context.now() - (this.#leftAtMs.get(hash) ?? -Infinity) < longestLeaseMs;
  }

  /** A busy session is between two calls only for a moment, which is when its next request arrives. */
  beforeRequest(hashes: string[]): void {
    const { sessions, parcels } = this.fleet.context;
    const hash = this.#isGiving ? sessions.firstName(hashes[0] ?? '') : undefined;
    const cargo = hash === undefined ? undefined : parcels?.cargoOf(hash);
    if (hash !== undefined && cargo) this.#offer(hash, cargo);
  }

  tick(): void {
    for (const cargo of CARGOES) this.#goOn(cargo);
  }

  /** Each cargo has a pass of its own, so that a great many fences do not keep the open sessions waiting. */
  #goOn(cargo: Cargo): void {
    const { sessions, parcels } = this.fleet.context;
    let hasRoom = this.#isGiving && this.#choose(cargo) !== undefined;
    for (let left = SESSIONS_PER_TICK; left > 0 && hasRoom; left--) {
      this.#passes[cargo] ??= sessions.hashes();
      const { value: hash, done } = this.#passes[cargo].next();
      if (done) {
        this.#passes[cargo] = undefined;
        return;
      }
      if (parcels?.cargoOf(hash) === cargo && this.#offer(hash, cargo)) hasRoom = this.#choose(cargo) !== undefined;
    }
  }

  /** The host with the fewest sessions for each worker, of those that can be asked now. */
  #choose(cargo: Cargo, hash?: string): OutboundLink | undefined {
    const { context, membership, links } = this.fleet;
    if (!membership.isSure || !membership.isSettled || this.#inDoubt.size >= 2 * MAX_AT_ONCE) return undefined;
    let best: OutboundLink | undefined;
    let bestCost = Infinity;
    for (const link of links.values()) {
      if (!isTaker(link) || !link.isLively || (hash !== undefined && !this.#mayAsk(link, hash))) continue;
      const { workers, sessions, room } = link.load;
      const { busy, notBeforeMs } = this.#takerOf(link)[cargo];
      // A host that starts a worker for each session counts its seats as workers.
      const replays = Math.min(room, REPLAYS_PER_WORKER * (context.sessions.workers.perSession ? 0.5 : workers));
      if (context.now() < notBeforeMs || busy >= Math.min(MAX_AT_ONCE, cargo === 'stored' ? Infinity : replays))
        continue;
      const cost = (sessions + busy) / workers;
      if (cost < bestCost) [best, bestCost] = [link, cost];
    }
    return best;
  }

  #mayAsk({ peer }: OutboundLink, hash: string): boolean {
    return (this.#failures.get(hash + peer.record.id) ?? 0) < MAX_FAILURES;
  }

  #takerOf(link: OutboundLink) {
    const taker = this.#takers.get(link) ?? {
      replayed: { busy: 0, notBeforeMs: 0 },
      stored: { busy: 0, notBeforeMs: 0 },
    };
    this.#takers.set(link, taker);
    return taker;
  }

  /** Says whether an attempt has begun. */
  #offer(hash: string, cargo: Cargo): boolean {
    const { context, membership } = this.fleet;
    const link = this.#choose(cargo, hash);
    const session = link && context.parcels?.pack(hash);
    if (!link || !session) return false;
    const attempt = { hash, cargo, session, link, ticket: randomId(), isAccepted: false };
    const { id, life } = membership.record;
    this.#attempts.add(attempt);
    this.#takerOf(link)[cargo].busy++;
    this.#ask(attempt, { offer: session.offer, hashes: session.hashes, from: { id, life } }, ({ seat }) => {
      attempt.isAccepted = true;
      this.#send(attempt, session.parts(seat), 0);
    });
    return true;
  }

  #send(attempt: Attempt, parts: Iterator<string>, sent: number): void {
    let next: IteratorResult<string>;
    try {
      next = parts.next();
    } catch (error) {
      this.#giveUp(attempt, { declined: `its files cannot be read here: ${messageOf(error)}` });
      return;
    }
    if (next.done) this.#ask(attempt, { build: sent }, () => this.#letGo(attempt));
    else this.#ask(attempt, { part: next.value }, () => this.#send(attempt, parts, sent + 1));
  }

  /** Goes on with `next` if the taker agrees, and otherwise ends the attempt. */
  #ask(attempt: Attempt, step: HandOverStep, next: (answer: { seat?: unknown }) => void): void {
    const { link, ticket } = attempt;
    link.ask({ handOver: step, ticket }, (told) => {
      const answer = told as HandOverAnswer | undefined;
      if (!this.#attempts.has(attempt)) return;
      // A rebuild can take longer than a question stays open.
      if (answer === undefined && 'build' in step && link.isLively) this.#ask(attempt, step, next);
      else if (answer && 'agreed' in answer) next(answer);
      else this.#giveUp(attempt, answer ?? SILENT);
    });
  }

  #giveUp(attempt: Attempt, problem: Declined | undefined): void {
    const { context, membership } = this.fleet;
    const { hash, cargo, link, ticket, session, isAccepted } = attempt;
    const { id, name } = link.peer.record;
    this.#end(attempt);
    session.resume();
    link.ask({ handOver: { drop: true }, ticket }, () => {});
    if (!problem) return;
    if (!problem.isFinal) this.#takerOf(link)[cargo].notBeforeMs = context.now() + membership.beatMs / 2;
    const failures = problem.isFinal ? MAX_FAILURES : (this.#failures.get(hash + id) ?? 0) + Number(isAccepted);
    this.#failures.set(hash + id, failures);
    const isNews = failures >= MAX_FAILURES || context.now() - this.#warnedAtMs >= context.leaseMs;
    if (isNews) this.#warnedAtMs = context.now();
    const outcome = failures >= MAX_FAILURES ? 'cannot take a session' : 'cannot take a session just now';
    context.log[isNews ? 'warn' : 'debug']({ session: shortHash(hash), host: name }, `${outcome}: ${problem.declined}`);
  }

  #letGo(attempt: Attempt): void {
    const { membership } = this.fleet;
    const { hash, session, link, ticket, cargo } = attempt;
    const transit: Transit = { side: 'giver', host: link.peer.record.id, ticket };
    // Otherwise the commit would have to wait, or could fail, when the session can no longer stay.
    const canCommit = membership.isSure && membership.isSettled && link.isLively;
    if (!canCommit || !session.letGo(transit)) {
      this.#giveUp(attempt, canCommit ? { declined: 'the session has changed meanwhile' } : undefined);
      return;
    }
    this.#end(attempt);
    this.#inDoubt.add(hash);
    this.#commit(session.hashes, transit, membership.epoch, cargo);
    this.#goOn(cargo);
  }

  #end(attempt: Attempt): void {
    this.#attempts.delete(attempt);
    this.#takerOf(attempt.link)[attempt.cargo].busy--;
  }

  /** `epoch` is the one in which the session was let go, if this gateway did that. */
  #commit(hashes: string[], transit: Transit, epoch: string | undefined, cargo?: Cargo): void {
    const { membership, links } = this.fleet;
    const link = links.get(transit.host);
    if (!link || link.peer.ended) return void this.#askStore(hashes, cargo);
    link.ask({ handOver: { commit: true }, ticket: transit.ticket }, (told) => {
      const isTaken = told !== null && typeof told === 'object' && 'agreed' in told;
      if (told === undefined) this.fleet.later(() => this.#commit(hashes, transit, epoch, cargo));
      // In a later epoch this host may have published the ID over the taker's claim.
      else if (isTaken && epoch !== undefined && epoch === membership.epoch) this.#forget(hashes, cargo);
      else this.#askStore(hashes, cargo);
    });
  }

  /** Call it only once the taker can no longer take the session. */
  #askStore(hashes: string[], cargo: Cargo | undefined): void {
    const { context, membership } = this.fleet;
    const [hash = ''] = hashes;
    const again = () => this.fleet.later(() => this.#askStore(hashes, cargo));
    if (!membership.isSettled) return void again();
    context.store.acquire(hash, 'further', (holding) => {
      if (!holding) {
        membership.onStoreFailed();
        again();
      } else if (holding.host !== membership.id) this.#forget(hashes, cargo);
      else {
        this.#inDoubt.delete(hash);
        context.sessions.transits.keep(hash);
        for (const each of hashes) this.fleet.directory.markDirty(each);
      }
    });
  }

  #forget(hashes: string[], cargo: Cargo | undefined): void {
    const { context, directory, locator } = this.fleet;
    const [hash = ''] = hashes;
    if (!context.sessions.transits.forget(hash)) return void this.fleet.later(() => this.#forget(hashes, cargo));
    this.#inDoubt.delete(hash);
    if (cargo === 'replayed') this.given++;
    for (const each of hashes) {
      directory.disown(each);
      locator.forget(each);
      this.#leftAtMs.set(each, context.now());
    }
  }
}

function isTaker({ peer, load }: OutboundLink): boolean {
  return peer.record.takesSessions === true && !peer.ended && !load.draining && load.workers > 0;
}
