// A request on the host where it belongs. It stands in front of the registry's reservation, and adds what a fleet
// needs: the host must be sure of its lease, and the store must give it an ID before the registry records that ID.
import { postAnswer } from '../routing/answers.js';
import { endsTheWait, mustCountOnce } from '../routing/calls-in-flight.js';
import { ELSEWHERE } from '../routing/hand-over.js';
import type { Answer, Requester, Reservation, Step } from '../routing/router.js';
import { mayStartSession } from '../sessions/decide.js';
import { hashId } from '../sessions/ids.js';
import type { Intent, Outcome } from '../sessions/intent.js';
import { AMBIGUOUS_PATH, MISMATCH, OWNED, type Refusal, refusal } from '../sessions/refusals.js';
import { NOT_NOW } from './messages.js';
import type { FleetParts, Guest } from './parts.js';
import { NO_ROOM_TO_RECORD, STORE_FULL, UNRECORDED } from './store-problems.js';

const UNSURE = refusal(
  'unavailable',
  'This host is cut off from its fleet, and cannot know whether its lease holds. Nothing was sent; try again.',
);
const DRAINING = refusal('no_capacity', "That worker's host is draining, and takes no new sessions.");
const BARRED = { taken: OWNED, full: NO_ROOM_TO_RECORD, undecided: UNRECORDED };

/** The hashes of the IDs that a request may name. */
export function hashesOf({ role, id, maybeIds }: Intent): string[] {
  if (role === 'follow') return [];
  return id === undefined ? (maybeIds?.map(hashId) ?? []) : [hashId(id)];
}

export class HomeReservation implements Reservation, Requester {
  readonly #arrivedAtMs: number;
  readonly #keptHashes: string[] = [];
  #inRegistry: Reservation | undefined = undefined;
  /** The session under which this call stands in `guestCalls`. */
  #listedUnder: string | undefined = undefined;
  #countsAsFinite = false;
  #isOver = false;

  constructor(
    private readonly fleet: FleetParts,
    private readonly intent: Intent,
    private readonly requester: Requester,
    /** Undefined if this host accepted the request itself. */
    private readonly guest?: Guest,
    private readonly hashes = hashesOf(intent),
  ) {
    this.#arrivedAtMs = fleet.context.now();
    this.#claimId();
  }

  send(step: Step): void {
    const { directory, placer } = this.fleet;
    const inRegistry = this.#inRegistry;
    this.#isOver ||= step[0] === 'finish' || (step[0] === 'withdraw' && !step[1]);
    // An inner ID never finds its session, so no other host needs to know of it.
    if (step[0] === 'settle' && step[1].ids.length > 0 && this.intent.learnsAs !== 'inner_id')
      this.#claimNewIds(step[1]);
    else inRegistry?.send(step);
    if (step[0] === 'endless' || step[0] === 'finish') this.#countAsFinite(false);
    if (endsTheWait(step, this.intent)) this.#listCall(undefined);
    if (step[0] !== 'finish') return;
    for (const hash of this.#keptHashes) directory.unpin(hash);
    if (inRegistry) placer.wake();
    else if (step[2]) this.receive(['finished']);
  }

  receive(answer: Answer): void {
    if (answer[0] === 'admission') {
      if (this.#isOver) return;
      if ('to' in answer[1]) this.#countAsFinite(true);
      this.#listCall('to' in answer[1] ? this.#firstName() : undefined);
      if (this.intent.placement.placed && mayStartSession(this.intent)) this.guest?.tellLoad();
    }
    postAnswer(this.requester, answer);
  }

  #claimId(): void {
    const { directory, guestCalls } = this.fleet;
    const intent = this.intent;
    const mayAcquire = intent.id !== undefined && (mayStartSession(intent) || intent.role === 'close');
    const hash = mayAcquire ? this.hashes[0] : undefined;
    if (this.#isHeldHere()) {
      // The record may expire before the registry gets to this request, which would then acquire the ID anew.
      if (hash !== undefined) this.#pin(hash);
      if (guestCalls.size === 0) this.#enterRegistry(false);
      else guestCalls.afterOthers(this.#firstName() ?? '', this.guest, () => this.#enterRegistry(false));
    } else if (!intent.placement.placed) {
      // The store may have sent the request here by mistake, so the store is corrected.
      for (const each of this.hashes) directory.markDirty(each);
      directory.sync();
      this.#refuse(ELSEWHERE);
    } else if (hash === undefined) this.#enterRegistry(true);
    else {
      this.#pin(hash);
      directory.acquire(hash, 'new', (result) => {
        if (result === 'ours') this.#enterRegistry(true);
        else this.#refuse(result === 'full' ? STORE_FULL : ELSEWHERE);
      });
    }
  }

  /** Acquires in the store each ID that the reply names, and then lets the registry settle the reply. */
  #claimNewIds(outcome: Outcome): void {
    const { context, directory, membership } = this.fleet;
    const hashes = outcome.ids.map(hashId);
    const isClosed = this.intent.role === 'close' && outcome.succeeded;
    const naming = isClosed || this.#isHeldHere() ? 'further' : 'new';
    const deadlineMs = context.now() + membership.patienceMs;
    const taken = new Set<number>();
    const settle = (barred?: Refusal) => {
      const ids = outcome.ids.filter((_, index) => !taken.has(index));
      if (!this.#isOver) this.#inRegistry?.send(['settle', { ...outcome, ids, barred }]);
    };
    const acquire = (index: number): void => {
      const hash = hashes[index];
      if (hash === undefined || this.#isOver) settle();
      else {
        directory.acquire(hash, naming, (result) => {
          if (result === 'taken' && this.intent.maybeShared) taken.add(index);
          // A close's new cookie is fenced at once, so it can be published later.
          if (result === 'ours' || taken.has(index) || (result === 'undecided' && isClosed)) acquire(index + 1);
          else if (result === 'undecided' && context.now() < deadlineMs) this.fleet.later(() => acquire(index));
          else settle(BARRED[result]);
        });
      }
    };
    for (const hash of hashes) this.#pin(hash);
    acquire(0);
  }

  #enterRegistry(isPlaced: boolean): void {
    const { context, membership, placer } = this.fleet;
    const intent = this.intent;
    if (this.#isOver) return;
    const isNew = isPlaced && mayStartSession(intent) && !this.hashes.some((each) => context.sessions.has(each));
    // A session that starts beside its browser's needs no room, and joins that session on a draining host too.
    const starts = isNew && intent.placement.browserCookie === undefined;
    const needsSeat = starts && intent.placement.worker === undefined;
    const isClosedToGuests = placer.isStopping && this.guest !== undefined;
    if (needsSeat ? placer.load().room === 0 : isPlaced && isClosedToGuests) this.#refuse(ELSEWHERE);
    else if (isPlaced && this.#followsBrowserInVain()) this.#refuse(ELSEWHERE);
    else if (starts && !needsSeat && placer.isDraining) this.#refuse(DRAINING);
    else if (isClosedToGuests || (!membership.isSure && this.hashes.length > 0)) {
      const isPatient = context.now() - this.#arrivedAtMs < membership.patienceMs;
      if (isPatient) this.fleet.later(() => this.#enterRegistry(isPlaced));
      // A request that must wait longer goes back to the host that accepted it, which keeps its deadline.
      else this.#refuse(isClosedToGuests || intent.signature !== undefined ? NOT_NOW : UNSURE);
    } else if ((!isPlaced || this.#keptHashes.length > 0) && !this.#isHeldHere()) this.#refuse(ELSEWHERE);
    else if (context.parcels?.holdsBack(this.hashes, intent)) this.fleet.later(() => this.#enterRegistry(isPlaced));
    else {
      this.fleet.giver.beforeRequest(this.hashes);
      this.#inRegistry = context.sessions.reserve(this.#withoutFalseMismatch(), this);
      // The registry may have admitted the call already, though its answer comes later.
      this.#listCall(this.#firstName());
    }
  }

  /** The guest still takes this host for that of the browser's session, which has been handed over. */
  #followsBrowserInVain(): boolean {
    const { browserCookie } = this.intent.placement;
    return this.guest !== undefined && browserCookie !== undefined && this.fleet.giver.hasGiven(hashId(browserCookie));
  }

  /** A host of an earlier release may remember one name of a session on its giver, and find another on its taker. */
  #withoutFalseMismatch(): Intent {
    const { refused, second } = this.intent;
    const isMismatch = second && [MISMATCH.message, AMBIGUOUS_PATH.message].includes(refused?.message ?? '');
    const name = isMismatch ? this.fleet.context.sessions.firstName(hashId(second.id)) : undefined;
    return name !== undefined && name === this.#firstName() ? { ...this.intent, refused: undefined } : this.intent;
  }

  #refuse(problem: Refusal): void {
    this.receive(['admission', { refusal: problem }]);
  }

  #isHeldHere(): boolean {
    return this.hashes.some((hash) => this.fleet.directory.holds(hash));
  }

  #firstName(): string | undefined {
    return this.hashes.map((hash) => this.fleet.context.sessions.firstName(hash)).find(Boolean);
  }

  #pin(hash: string): void {
    this.#keptHashes.push(hash);
    this.fleet.directory.pin(hash);
  }

  #countAsFinite(counts: boolean): void {
    if (this.guest && counts !== this.#countsAsFinite) this.guest.finiteRequests += counts ? 1 : -1;
    this.#countsAsFinite = counts;
  }

  /** Moves a guest's call to this session's list in `guestCalls`, or takes it off. */
  #listCall(name: string | undefined): void {
    const { guestCalls } = this.fleet;
    const guest = this.guest;
    const before = this.#listedUnder;
    if (!guest || !mustCountOnce(this.intent) || name === before) return;
    if (before !== undefined) guestCalls.remove(before, guest);
    if (name !== undefined) guestCalls.add(name, guest);
    this.#listedUnder = name;
  }
}
