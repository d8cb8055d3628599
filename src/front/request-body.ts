// A request's body streams to the worker unread, unless there is a reason to hold it in memory:
//
// - The rules read it.
// - It is a small seed or close, which must reach the worker whole even if its client leaves.
// - The route may need it later, for a refusal, a rerun or the journal. Such a body is kept only if the budget has room.
//
// Recovery holds only a short body. Any other is copied as it streams, so that it is served as it is without recovery.
import type { AcceptedClientSide, ClientSide } from '../proxy/exchange.js';
import type { Gap } from '../sessions/gaps.js';
import { noWholeReply, type Refusal, refusal } from '../sessions/refusals.js';
import { type BudgetShare, TOO_LARGE } from './body-budget.js';
import { BodyCopy } from './body-copy.js';
import type { MatchedRequest } from './matched-request.js';

const SMALL_BODY_BYTES = 64 * 1024;
const STALLED = refusal(
  'request_timeout',
  'The body stopped arriving for limits.body_timeout. Nothing was sent; try again.',
);

const NOT_KEPT = noWholeReply('its body is too large to be sent again');

type Done = (problem?: Refusal) => void;

/** Reads a request's body into the request's view, within the budget, for as long as the client goes on sending. */
export class RequestBody {
  /** The client has stopped in the middle of its body, so its connection can carry nothing more. */
  hasStalled = false;
  /** Undefined for a rejected request, which has no body. */
  readonly #client: AcceptedClientSide | undefined;
  /** Set while a read waits for the client. */
  #waiting: { done: Done; timer: NodeJS.Timeout | undefined } | undefined = undefined;
  #copy: BodyCopy | undefined = undefined;

  constructor(
    private readonly request: MatchedRequest,
    client: ClientSide,
    private readonly share: BudgetShare,
  ) {
    this.#client = client.rejection ? undefined : client;
  }

  /** Whether `read` must come before the request is admitted. */
  get isNeeded(): boolean {
    const { view, match } = this.request;
    if (view.wantsBodyStart || view.wantsBody) return true;
    return match.call.outlivesClient && this.#mayHold && view.head.bodyBytes <= SMALL_BODY_BYTES;
  }

  /** Whether all of the body is at hand, or can be had, to be sent once more. */
  get isAtHand(): boolean {
    const { view, settings } = this.request;
    // A protocol's message that has only been copied has not been read, and might be one that must not run twice.
    const isCopied = this.#copy !== undefined && !this.#copy.gap && settings.rules.protocol === undefined;
    return view.body !== undefined || view.head.bodyBytes === 0 || isCopied;
  }

  get isCopying(): boolean {
    return this.#copy !== undefined;
  }

  /** All of the body, or why the journal cannot have it. */
  get pieces(): Buffer[] | Gap {
    const { body } = this.request.view;
    if (body || !this.#copy) return body ? [body] : 'no_room';
    return this.#copy.gap ?? (this.#client?.hasWholeRequest ? this.#copy.pieces : 'early_reply');
  }

  /**
   * Calls back once the body can be sent. What an earlier try has read of it must be sent again, so the rest is held too.
   * With `isRewritten`, an ID in it may have to be swapped, for which all of it is held.
   */
  prepareToSend(isSentAgain: boolean, isRewritten: boolean, done: Done): void {
    const { view, match, settings } = this.request;
    const copy = this.#copy;
    if (this.#waiting) this.#waiting.done = done;
    else if (view.body || view.head.bodyBytes === 0) done();
    else if (copy && (isSentAgain || isRewritten)) this.#holdRest(copy, done);
    else if (isRewritten) this.hold(done);
    else if (!match.call.keptBody) done();
    else {
      this.#copy ??= new BodyCopy(this.share, view.head.bodyBytes, settings.rules.replay?.maxBytes ?? 0);
      done();
    }
  }

  /** The piece is valid only during the call. */
  onStreamed(piece: Buffer): void {
    if (!this.#waiting && this.#copy?.accept(piece.length)) this.#copy.pieces.push(Buffer.from(piece));
  }

  /** Reads only the body's start if that is all that the rules ask for, and otherwise holds the body. */
  read(done: Done): void {
    const { view } = this.request;
    if (view.wantsBodyStart) this.#wait(done, () => this.#client?.peekBody((start) => this.#onStart(start)));
    else this.hold(done);
  }

  /** Pays in advance for a body that the route may need later, and says whether it did. Call `hold` next. */
  tryToKeep(): boolean {
    const { view, match } = this.request;
    return (
      (match.route.keepsBody || match.call.keptBody === 'held') && this.#mayHold && this.share.keep(view.head.bodyBytes)
    );
  }

  hold(done: Done): void {
    const { view, match, settings } = this.request;
    // A client that stalls is served without recovery, so it is with recovery too.
    const isPatient = this.share.keptBytes > 0 && !match.route.keepsBody;
    const limitBytes = settings.rules.bodyBytes;
    let problem: Refusal | undefined;
    const accept = (bytes: number) => {
      if (!this.#waiting) return false;
      this.#waiting.timer?.refresh();
      if (this.share.keptBytes === 0) problem = this.share.hold(bytes, limitBytes);
      return problem === undefined;
    };
    if (view.head.bodyBytes > limitBytes) done(TOO_LARGE);
    else this.#wait(done, () => this.#client?.holdBody(accept, (body) => this.#onBody(body, problem)), isPatient);
  }

  /** The worker has the body, so it stays only if the route may need it again and the budget has room. */
  onSent(): void {
    const { view, match } = this.request;
    const { heldBytes } = this.share;
    if (heldBytes === 0) return;
    this.share.releaseHeld();
    if (!(match.route.keepsBody || match.call.keptBody) || !this.share.keep(heldBytes)) view.forgetBody();
  }

  /** The reply is passing, so no refusal or rerun can need the body any more. */
  forget(): void {
    this.request.view.forgetBody();
    this.#copy = undefined;
    this.share.releaseKept();
  }

  /** A read that is waiting never calls back. */
  stopWaiting(): void {
    clearTimeout(this.#waiting?.timer);
    this.#waiting = undefined;
  }

  get #mayHold(): boolean {
    const { view, settings } = this.request;
    return !view.body && view.head.bodyBytes > 0 && view.head.bodyBytes <= settings.rules.bodyBytes;
  }

  #holdRest(copy: BodyCopy, done: Done): void {
    const accept = (bytes: number) => {
      this.#waiting?.timer?.refresh();
      return copy.accept(bytes);
    };
    const onRest = (rest: Buffer | undefined) =>
      rest && !copy.gap
        ? this.#onBody(Buffer.concat([...copy.pieces.splice(0), rest]), undefined)
        : this.#endWait(NOT_KEPT);
    this.#wait(done, () => this.#client?.holdBody(accept, onRest));
  }

  #wait(done: Done, startReading: () => void, isPatient = false): void {
    const waiting = { done, timer: undefined as NodeJS.Timeout | undefined };
    this.#waiting = waiting;
    startReading();
    // A small body has usually come with its head, and then needs no timer.
    if (this.#waiting !== waiting || isPatient) return;
    waiting.timer = setTimeout(() => {
      this.hasStalled = true;
      this.#onBody(undefined, STALLED);
    }, this.request.settings.bodyTimeoutMs);
  }

  #onStart(start: Buffer): void {
    this.request.view.giveBodyStart(start);
    this.#endWait(undefined);
  }

  #onBody(body: Buffer | undefined, problem: Refusal | undefined): void {
    if (!this.#waiting) return;
    if (body) this.request.view.giveBody(body);
    else this.share.releaseHeld();
    this.#endWait(problem);
  }

  #endWait(problem: Refusal | undefined): void {
    const waiting = this.#waiting;
    this.stopWaiting();
    waiting?.done(problem);
  }
}
