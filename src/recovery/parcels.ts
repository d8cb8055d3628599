// What travels when a session changes hosts (fleet/giver.ts): its owner files, and its journal or its saved reply.
//
// It is a move whose two halves run on two hosts, and keeps a move's rules. The session is between two calls. An open one
// is rebuilt and compared first, and an ended or unseeded one when a request names it. No worker gets a session twice: the
// taker names its worker before it has any of the journal, and the giver records that worker before it sends any.

import type { Entry } from '../owners/entry.js';
import type { OwnerFiles } from '../owners/transits.js';
import type { Cargo, Declined, Incoming, Outgoing, Parcels, Transit } from '../routing/hand-over.js';
import { shortHash } from '../sessions/ids.js';
import type { Intent } from '../sessions/intent.js';
import { isLive } from '../sessions/lifecycle.js';
import { takesSessions } from '../sessions/placement.js';
import { listens } from '../sessions/recorded.js';
import type { Worker } from '../sessions/worker.js';
import { messageOf } from '../system/log.js';
import type { RecoveryContext } from './context.js';
import { freeCopy } from './copies.js';
import { BrokenJournal, bytesOf } from './journal/entries.js';
import type { Journals } from './journals.js';
import { isBetweenCalls, type Rebuilds, recallRequests } from './rebuilds.js';
import { MAX_REOPENING_MS } from './reopening-streams.js';
import type { SessionJournal } from './session-journal.js';

const PART_BYTES = 256 * 1024;
const NO_ROOM: Declined = { declined: 'it has no free seat' };
const NO_WORKER: Declined = {
  declined: 'each of its workers has held the session, or lacks the PYTHONHASHSEED or the preload under which it began',
  isFinal: true,
};

/** Hosts of different releases exchange this, so a field is only ever added. */
interface Offer {
  readonly files: OwnerFiles;
  readonly cargo: Cargo;
  readonly idleMs: number;
  /** Absent from a fence. */
  readonly journal?: Pick<SessionJournal, 'calls' | 'held' | 'hashSeed' | 'randomSeed' | 'cancelledIds'>;
  /** An MCP client lists tools only once, so the taker may never see a listing of its own. */
  readonly riskyTools: string[];
  /** Its MCP client has a stream open, which will follow the session. */
  readonly listens: boolean;
}

export class SessionParcels implements Parcels {
  /** For each session that is arriving, the worker on which it has a seat until its rebuild takes that over. */
  readonly #seats = new Map<Entry, Worker>();
  /** The sessions whose streams have yet to follow them, each with when its first request began to wait. */
  readonly #awaitingStream = new WeakMap<Entry, { sinceMs?: number }>();

  constructor(
    private readonly parts: RecoveryContext,
    private readonly journals: Journals,
    private readonly rebuilds: Rebuilds,
  ) {
    parts.table.onChange((entry, before) => {
      if (!entry.session && entry.transit && before?.state !== 'fenced')
        this.#onForgotten(entry, parts.context.workers.get(before?.owner ?? ''));
    });
  }

  cargoOf(hash: string): Cargo | undefined {
    const entry = this.parts.table.peek(hash);
    const state = entry?.session?.state;
    if (entry?.hash !== hash || entry.transit) return undefined;
    if (state === 'fenced') return 'stored';
    // A connection cannot follow its session to another host.
    if (!isLive(state) || entry.lasts || !this.journals.has(entry)) return undefined;
    return state === 'open' || entry.running ? 'replayed' : 'stored';
  }

  pack(hash: string): Outgoing | undefined {
    const entry = this.parts.table.peek(hash);
    const cargo = this.cargoOf(hash);
    try {
      return entry && cargo && this.#pack(entry, cargo);
    } catch (error) {
      this.parts.context.log.debug({ session: shortHash(hash) }, `cannot hand a session over yet: ${messageOf(error)}`);
      return undefined;
    }
  }

  unpack(told: unknown, transit: Transit): Incoming | Declined {
    const { context, table, transits, riskyTools } = this.parts;
    const offer = told as Offer;
    const { files, cargo, journal } = offer;
    const hash = files[0]?.[0] ?? '';
    const holders = this.parts.leftovers.of(hash)?.holders ?? [];
    const worker = journal && this.#findSeat({ ...journal, held: [...journal.held, ...holders] }, cargo);
    if (worker && 'declined' in worker) return worker;
    if (journal && table.liveCount >= context.policy.sessionLimit) return { declined: 'it is at limits.sessions' };
    try {
      if (files.some(([name]) => table.find(name))) return { declined: 'it has a record of that ID already' };
      transits.receive(files, transit);
    } catch (error) {
      if (transits.of(hash)?.ticket === transit.ticket) transits.forget(hash);
      return { declined: `it cannot write an owner file: ${messageOf(error)}` };
    }
    const entry = table.peek(hash) as Entry;
    entry.activeAtMs = context.now() - offer.idleMs;
    entry.isHandedIn = true;
    riskyTools.learn(offer.riskyTools.map((name) => [name, true]));
    if (journal) this.journals.expect(entry);
    if (offer.listens) this.#awaitingStream.set(entry, {});
    if (worker) {
      worker.load.reserved++;
      this.#seats.set(entry, worker);
    }
    let added = 0;
    return {
      seat: worker?.id ?? null,
      add: (part) => this.#add(entry, Buffer.from(part, 'base64'), added++ === 0),
      build: (done) => this.#build(entry, offer, done),
    };
  }

  holdsBack(hashes: string[], intent: Intent): boolean {
    const { context, table } = this.parts;
    const entry = table.peek(hashes[0] ?? '');
    const wait = entry && this.#awaitingStream.get(entry);
    if (!wait) return false;
    wait.sinceMs ??= context.now();
    if (!listens(intent) && context.now() - wait.sinceMs < MAX_REOPENING_MS) return true;
    this.#awaitingStream.delete(entry);
    return false;
  }

  /** Undefined if the session can come and needs no seat on a shared worker now. */
  #findSeat(journal: NonNullable<Offer['journal']>, cargo: Cargo): Worker | Declined | undefined {
    const { workers } = this.parts.context;
    if (workers.perSession) return cargo === 'stored' || workers.perSession.makeRoom() ? undefined : NO_ROOM;
    if (!this.rebuilds.choose(journal, false))
      return [...workers.all()].every((worker) => takesSessions(worker, Infinity)) ? NO_WORKER : NO_ROOM;
    if (cargo === 'stored') return undefined;
    const worker = this.rebuilds.choose(journal, true);
    return worker && !worker.isLeaving ? worker : NO_ROOM;
  }

  #pack(entry: Entry, cargo: Cargo): Outgoing | undefined {
    const { context, transits, riskyTools, waiting, tickSoon } = this.parts;
    const { session, requests } = entry;
    const journal = this.journals.of(entry);
    const running = [...(entry.running ?? [])];
    if (!session || (isLive(session.state) && !journal) || !isBetweenCalls(entry, journal)) return undefined;
    // Another host would take the resend of such a call for a new one.
    if (journal?.isAwaiting) return undefined;
    // Only a stream that changes nothing can be cut, and opened again on another host.
    if (running.some(({ kind, intent }) => kind !== 'stream' || intent.signature !== undefined)) return undefined;
    const { calls = 0, held = [], hashSeed, randomSeed, cancelledIds, leftStreams } = journal ?? {};
    const offer: Offer = {
      files: transits.filesOf(entry),
      cargo,
      idleMs: context.now() - Math.min(entry.idleSinceMs, context.now()),
      journal: journal && { calls, held, hashSeed, randomSeed, cancelledIds },
      riskyTools: journal ? riskyTools.names : [],
      listens: running.some(({ intent }) => listens(intent)),
    };
    // The death of its worker starts a rebuild on this host, which then has the session.
    const isStillHeld = () => entry.rebuild === 'move' && !this.rebuilds.has(entry);
    const isAsOffered = () =>
      entry.session === session &&
      entry.requests === requests &&
      entry.hashes.length === offer.files.length &&
      this.journals.peek(entry) === journal &&
      journal?.leftStreams === leftStreams &&
      (journal?.calls ?? 0) === calls;
    entry.rebuild = 'move';
    return {
      hashes: entry.hashes,
      offer,
      parts: (seat) => (journal ? this.#journalParts(entry, journal, seat) : this.#savedParts(entry)),
      letGo: (transit) => isStillHeld() && isAsOffered() && this.#letGo(entry, transit),
      resume: () => {
        if (isStillHeld()) entry.rebuild = undefined;
        waiting.recheck(entry);
        tickSoon();
      },
    };
  }

  *#journalParts(entry: Entry, journal: SessionJournal, worker: unknown): Generator<string> {
    if (typeof worker === 'string') {
      journal.held.push(worker);
      if (!this.journals.append(entry, { type: 'try', atMs: this.parts.context.now(), worker, why: 'move' }))
        throw new BrokenJournal('its journal has been given up');
    }
    let part: Buffer[] = [];
    let bytes = 0;
    for (const written of this.journals.files.read(entry.hash)) {
      if (bytes >= PART_BYTES) {
        yield Buffer.concat(part).toString('base64');
        [part, bytes] = [[], 0];
      }
      const piece = bytesOf(written);
      part.push(piece);
      bytes += piece.length;
    }
    yield Buffer.concat(part).toString('base64');
  }

  *#savedParts({ hash, hasSavedBody }: Entry): Generator<string> {
    for (let at = 0; hasSavedBody; ) {
      const part = this.parts.context.savedBodies.read(hash, at);
      if (part.length === 0) return;
      at += part.length;
      yield part.toString('base64');
    }
  }

  #letGo(entry: Entry, transit: Transit): boolean {
    try {
      this.parts.transits.letGo(entry, transit);
    } catch (error) {
      this.parts.context.log.error(
        { session: shortHash(entry.hash) },
        `cannot hand a session over: ${messageOf(error)}`,
      );
      return false;
    }
    entry.rebuild = undefined;
    recallRequests(entry);
    return true;
  }

  #add(entry: Entry, bytes: Buffer, isFirst: boolean): Declined | undefined {
    if (entry.session?.state !== 'fenced')
      return this.journals.appendBytes(entry, bytes) ? undefined : { declined: 'it has no room for the journal' };
    try {
      return void this.parts.context.savedBodies.write(entry.hash, bytes, isFirst);
    } catch (error) {
      return { declined: `it cannot write the saved reply: ${messageOf(error)}` };
    }
  }

  #build(entry: Entry, { cargo, journal: offered }: Offer, done: (problem?: Declined) => void): void {
    const worker = this.#giveSeatBack(entry);
    if (!offered) return void done();
    let journal: SessionJournal | undefined;
    try {
      journal = this.journals.of(entry);
    } catch (error) {
      return void done({ declined: `it cannot read the journal: ${messageOf(error)}` });
    }
    if (journal?.calls !== offered.calls) return void done({ declined: 'the journal is not whole', isFinal: true });
    journal.cancelledIds = offered.cancelledIds;
    if (cargo === 'stored') done();
    else this.rebuilds.takeIn(entry, worker, done);
  }

  #giveSeatBack(entry: Entry): Worker | undefined {
    const worker = this.#seats.get(entry);
    if (worker) worker.load.reserved--;
    this.#seats.delete(entry);
    return worker;
  }

  /** Frees this host's copy: the giver's after a hand-over, or the taker's after one that came to nothing. */
  #onForgotten(entry: Entry, holder: Worker | undefined): void {
    this.#giveSeatBack(entry);
    // A worker that a session has to itself gets the app's close as that session's record goes.
    const isClosedAnyway = this.parts.context.workers.perSession && !holder?.isSeeded;
    if (holder && !isClosedAnyway) freeCopy(this.parts, entry, holder, entry.recovered?.ids ?? []);
  }
}
