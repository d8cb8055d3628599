import type { Entry } from '../owners/entry.js';
import type { Holder, Ticket } from '../routing/tickets.js';
import { hashId } from '../sessions/ids.js';
import type { Admission, Ending, Intent, Outcome, ReplyPart } from '../sessions/intent.js';
import { OWNED, type Refusal, refusal } from '../sessions/refusals.js';
import type { Fleet } from './fleet.js';
import type { InboundLink } from './inbound-link.js';
import { hashesOf, needsRoom, STORE_FULL } from './intents.js';
import { ELSEWHERE, NOT_NOW } from './messages.js';

const UNSURE = refusal(
  'unavailable',
  'This host is cut off from its fleet, and cannot know whether its lease holds. Nothing was sent; try again.',
);
const UNRECORDED = refusal(
  'unavailable',
  "The worker's reply names a new session that the fleet's store cannot record now, so it was withheld. Try again.",
);
const NO_ROOM_TO_RECORD = refusal(
  'unavailable',
  "The worker's reply names a new session, and was withheld since the fleet's store is full (maxmemory). Try again.",
);
const BARRED = { taken: OWNED, full: NO_ROOM_TO_RECORD, undecided: UNRECORDED };

/** A request on the host where it belongs: the session registry's reservation, and what a fleet needs before and around it. */
export class HomeReservation implements Ticket, Holder {
  /** Undefined if this host accepted the request itself. */
  readonly visit: InboundLink | undefined;
  readonly #fleet: Fleet;
  readonly #intent: Intent;
  readonly #holder: Holder;
  readonly #hashes: string[];
  readonly #arrivedAtMs: number;
  #inner: Ticket | undefined = undefined;
  #pinned: string[] | undefined = undefined;
  /** The session of a guest's call that has been admitted. */
  #calling: Entry | undefined = undefined;
  #finite = false;
  #over = false;

  constructor(fleet: Fleet, intent: Intent, holder: Holder, visit: InboundLink | undefined, hashes = hashesOf(intent)) {
    this.#fleet = fleet;
    this.#intent = intent;
    this.#holder = holder;
    this.visit = visit;
    this.#hashes = hashes;
    this.#arrivedAtMs = fleet.context.now();
  }

  admit(): void {
    const { directory } = this.#fleet;
    const intent = this.#intent;
    const [hash] = this.#hashes;
    const acquires = hash !== undefined && intent.id !== undefined && (needsRoom(intent) || intent.role === 'close');
    if (this.#hashes.some((each) => directory.holds(each))) {
      // The record may expire before the session registry gets to this request, which would then acquire the ID anew.
      if (acquires) this.#pin(hash);
      this.#afterOtherGuests(() => this.#enter(false));
    } else if (!intent.placed) {
      // The store may have sent it here.
      for (const each of this.#hashes) directory.markDirty(each);
      directory.sync();
      this.onAdmission({ refusal: ELSEWHERE });
    } else if (!acquires) this.#enter(true);
    else {
      this.#pin(hash);
      directory.acquire(hash, 'new', (result) => {
        if (result === 'ours') this.#enter(true);
        else this.onAdmission({ refusal: result === 'full' ? STORE_FULL : ELSEWHERE });
      });
    }
  }

  onAdmission(admission: Admission): void {
    const { visit } = this;
    if (this.#over) return;
    if (visit && 'to' in admission) {
      this.#setFinite(true);
      if (this.#intent.call !== undefined) this.#setCalling(this.#entry());
    }
    if (this.#intent.placed && needsRoom(this.#intent)) visit?.tellLoad();
    this.#holder.onAdmission(admission);
  }

  onCut(problem: Refusal): void {
    this.#holder.onCut(problem);
  }

  onRevoked(problem: Refusal): void {
    this.#holder.onRevoked(problem);
  }

  retry(reason: string, wasSent?: boolean): void {
    this.#inner?.retry(reason, wasSent);
  }

  withdraw(problem?: Refusal): void {
    this.#over ||= problem === undefined;
    this.#inner?.withdraw(problem);
  }

  settle(outcome: Outcome, done: (problem: Refusal | undefined) => void): void {
    if (this.#over) return;
    if (outcome.ids.length === 0) this.#inner?.settle(outcome, done);
    else this.#acquireAndSettle(outcome, done);
  }

  #acquireAndSettle(outcome: Outcome, done: (problem: Refusal | undefined) => void): void {
    const { context, directory, patienceMs } = this.#fleet;
    const hashes = outcome.ids.map(hashId);
    const isClosed = this.#intent.role === 'close' && outcome.succeeded;
    const naming = isClosed || this.#hashes.some((each) => directory.holds(each)) ? 'further' : 'new';
    const deadlineMs = context.now() + patienceMs;
    for (const hash of hashes) this.#pin(hash);
    const acquire = (index: number): void => {
      const hash = hashes[index];
      if (this.#over) return;
      if (hash === undefined) {
        this.#inner?.settle(outcome, done);
        return;
      }
      directory.acquire(hash, naming, (result) => {
        // A close's new cookie is fenced at once, so it can be published later.
        if (result === 'ours' || (result === 'undecided' && isClosed)) acquire(index + 1);
        else if (result === 'undecided' && context.now() < deadlineMs) this.#fleet.later(() => acquire(index));
        else this.#inner?.settle({ ...outcome, barred: BARRED[result] }, done);
      });
    };
    acquire(0);
  }

  transfer(part: ReplyPart, done: (base64: string | null) => void): void {
    this.#inner?.transfer?.(part, done);
  }

  touch(): void {
    this.#inner?.touch();
  }

  markEndless(): void {
    this.#setFinite(false);
    this.#inner?.markEndless?.();
  }

  finish(ending: Ending, done?: () => void): void {
    const { directory, placer } = this.#fleet;
    this.#over = true;
    this.#inner?.finish(ending);
    this.#setFinite(false);
    this.#setCalling(undefined);
    for (const hash of this.#pinned?.splice(0) ?? []) directory.unpin(hash);
    done?.();
    if (this.#inner && placer.queue.size > 0) placer.wake();
  }

  /**
   * Another host may have died with a call of this session in flight, and this request may be the client's resend.
   * If that host does not answer, its link closes, and the call counts as interrupted before this one is admitted.
   */
  #afterOtherGuests(next: () => void): void {
    const { guestCalls } = this.#fleet;
    const entry = guestCalls.size > 0 ? this.#entry() : undefined;
    const others = new Set(entry && guestCalls.get(entry)?.map(({ visit }) => visit));
    others.delete(this.visit);
    let left = others.size;
    if (left === 0) next();
    for (const visit of others) visit?.confirm(() => --left === 0 && next());
  }

  #enter(isNew: boolean): void {
    const fleet = this.#fleet;
    const { context, membership, placer } = fleet;
    const intent = this.#intent;
    if (this.#over) return;
    const starts = isNew && needsRoom(intent) && !this.#hashes.some((each) => context.ledger.table.has(each));
    const needsSeat = starts && intent.worker === undefined;
    const isClosedToGuests = fleet.stopping && this.visit !== undefined;
    if (needsSeat ? placer.load().room === 0 : isNew && isClosedToGuests) this.onAdmission({ refusal: ELSEWHERE });
    else if (starts && placer.draining && intent.worker !== undefined) {
      this.onAdmission({
        refusal: refusal('no_capacity', "That worker's host is draining, and takes no new sessions."),
      });
    } else if (isClosedToGuests || (!membership.isSure && this.#hashes.length > 0)) {
      // What must wait longer goes back to the host that accepted it, which keeps its deadline.
      const waitsOn = isClosedToGuests || intent.call !== undefined;
      if (context.now() - this.#arrivedAtMs < fleet.patienceMs) fleet.later(() => this.#enter(isNew));
      else this.onAdmission({ refusal: waitsOn ? NOT_NOW : UNSURE });
    } else if (!isNew && !this.#hashes.some((each) => fleet.directory.holds(each)))
      this.onAdmission({ refusal: ELSEWHERE });
    else {
      this.#inner = context.ledger.ticket(intent, this);
      this.#inner.admit();
    }
  }

  #entry(): Entry | undefined {
    const { table } = this.#fleet.context.ledger;
    for (const hash of this.#hashes) if (table.peek(hash)) return table.peek(hash);
    return undefined;
  }

  #pin(hash: string): void {
    this.#pinned ??= [];
    this.#pinned.push(hash);
    this.#fleet.directory.pin(hash);
  }

  #setFinite(finite: boolean): void {
    if (this.visit && finite !== this.#finite) this.visit.finiteRequests += finite ? 1 : -1;
    this.#finite = finite;
  }

  #setCalling(entry: Entry | undefined): void {
    const { guestCalls } = this.#fleet;
    const before = this.#calling;
    const rest = before && guestCalls.get(before)?.filter((ticket) => ticket !== this);
    if (before && rest?.length) guestCalls.set(before, rest);
    else if (before) guestCalls.delete(before);
    this.#calling = entry;
    if (entry) guestCalls.set(entry, [...(guestCalls.get(entry) ?? []), this]);
  }
}
