import type { AcceptedClientSide, ReplyHead } from '../proxy/exchange.js';
import { endToEnd, hasNoBody, usesHttps } from '../proxy/fields.js';
import { readCloseValues, withCookie } from '../rules/app-close.js';
import { namesSession, type ReplyKind } from '../rules/classify.js';
import type { Cookie } from '../rules/cookies.js';
import { ReplyMatch, statusSucceeds } from '../rules/read-reply.js';
import { mayBeJson } from '../rules/request-view.js';
import { repeatCookies } from '../rules/spell-refusal.js';
import type { Translation } from '../rules/translate.js';
import type { Outcome, SavedReply, SeedRefusal } from '../sessions/intent.js';
import type { Recorded, RecordedReply } from '../sessions/recorded.js';
import { type Refusal, RefusalError, refusal } from '../sessions/refusals.js';
import { newCookieScope, newCorsFields } from './app-headers.js';
import type { FrontContext } from './context.js';
import type { MatchedRequest } from './matched-request.js';
import type { WaitingCalls } from './mcp/waiting-calls.js';
import type { ReplyRecorder, TryRecorder } from './recorder.js';
import type { ReplyBody } from './reply-body.js';
import type { ReplyNeed } from './request-steps.js';
import type { RouterChannel } from './router-channel.js';
import { saveReply } from './saved-reply.js';
import { canUnpack, isPacked } from './unpacker.js';
import { WholeEvents } from './whole-events.js';

/** How long a recorded reply is held back: an event stream for its first event, and any other body for its end. */
const FIRST_EVENT_MS = 250;
const QUICK_END_MS = 5;
const STREAM_AFTER_MS = 1000;
/** Statuses with which uvicorn, gunicorn and middleware refuse a request that is too slow, too large or one too many. */
const SERVER_REFUSALS = [408, 413, 414, 429, 431, 503];

/** A worker's reply as the rules read it. It tells what the reply means for sessions. */
export class WorkerReply {
  readonly found: ReplyMatch;
  /** What the gateway adds to the reply's head, apart from what it added to the request's. */
  addedFields: string[] | undefined;
  /** Set if the rules read the body. */
  body: ReplyBody | undefined = undefined;
  #saved: SavedReply | undefined = undefined;
  /** Set if more than the reply's head is recorded. */
  readonly recorder: ReplyRecorder | undefined;
  /** Whether the rest of the body must go through `ReplyBody.pump`. */
  needsPumping = false;
  /** Set for an event stream that passes in whole events. */
  readonly events: WholeEvents | undefined;
  #recorded: Recorded<RecordedReply> | undefined = undefined;
  /** Whether the early check has been asked for. */
  #isChecked = false;

  /** Throws if the rules refuse the reply's head. */
  constructor(
    private readonly request: MatchedRequest & { readonly front: FrontContext; readonly calls?: WaitingCalls },
    readonly head: ReplyHead,
    readonly kind: ReplyKind,
    client: AcceptedClientSide,
    private readonly tryRecorder: TryRecorder | undefined,
    private readonly translation: Translation | undefined,
  ) {
    const { settings, match, view, front } = request;
    const { cookieName, appHeaders } = front.state;
    const found = new ReplyMatch(settings.rules, match, head.status, translation);
    this.found = found;
    front.learnAppHeader(newCorsFields(appHeaders, view.head, head));
    found.readHead(head, view, cookieName);
    if (found.cookieName !== undefined) front.learnCookieName(found.cookieName);
    if (found.cookie && settings.rules.spec.refusal_cookie === 'clear')
      front.learnAppHeader(newCookieScope(appHeaders, found.cookie.name, head));
    const cookies = this.#cookiesToRepeat();
    const isHttps = match.route.setsGatewayCookie && usesHttps(view.head, client.client);
    this.addedFields = cookies.length > 0 ? repeatCookies(cookies) : found.setGatewayCookie(view, isHttps);
    if (translation) this.#addFields(translation.reply(head, undefined).fields);
    const isRecorded = tryRecorder !== undefined && (this.#needsSettling || this.#rulesReadBody);
    if ((isRecorded && !kind.isLeftOut) || translation?.changesBodies || client.hasReplyBegun || this.#couldStrandCall)
      this.events = this.#wholeEvents();
    // The client has the head of an earlier try's stream, which only another such stream can go on with.
    if (client.hasReplyBegun && (!this.events || head.status !== 200))
      throw new RefusalError(
        'worker_failed',
        `The call was sent again, and got ${head.status} in place of its stream.`,
      );
    const recorder = isRecorded ? tryRecorder.recordReply(this, this.events, cookieName) : undefined;
    this.#recorded = recorder?.headOnly;
    this.recorder = this.#recorded ? undefined : recorder;
  }

  /** What must come next, as far as the head shows. */
  get need(): ReplyNeed {
    if (!this.#needsBody) return this.#needsSettling ? 'settling' : 'nothing';
    return this.#rulesReadBody && this.kind.isEventStream && this.#mayPassEarly ? 'early check' : 'body';
  }

  /** Whether `readBody` must come before the outcome is known. */
  get #needsBody(): boolean {
    const { head, kind } = this;
    // Once its client has seen part of the reply, a request cannot be run again.
    const mayRerun = this.request.match.route.failedReplies.length > 0 && head.status !== 101 && !kind.isEventStream;
    const isRewritten = this.events !== undefined || this.#translatesBody;
    const isRead = this.recorder !== undefined || this.#isToBeSaved || this.#rulesReadBody;
    return mayRerun || isRead || isRewritten || this.#couldStrandCall;
  }

  /** Whether the reply, as its client gets it, is a stream that the gateway can add events to. */
  get takesMoreEvents(): boolean {
    const { head } = this;
    const isPlain = this.events !== undefined || !isPacked(head.header('content-encoding'));
    return this.kind.isEventStream && head.status === 200 && isPlain && head.header('content-length') === undefined;
  }

  /** No error could follow a part of this reply to an MCP call, so it is unpacked, or held back while it arrives. */
  get #couldStrandCall(): boolean {
    const { calls } = this.request;
    return calls !== undefined && this.head.status === 200 && !this.takesMoreEvents && calls.hasCalls;
  }

  /** Whether the router has anything to check or record before the client sees this reply. */
  get #needsSettling(): boolean {
    const concernsSession = namesSession(this.request.match.intent) || this.#isSeedOrClose || this.found.ids.length > 0;
    return concernsSession || this.tryRecorder?.needsSettling === true;
  }

  /** Whether events may pass before the outcome is known, once the router has checked the session. */
  get #mayPassEarly(): boolean {
    return !this.#isSeedOrClose && namesSession(this.request.match.intent);
  }

  #wholeEvents(): WholeEvents | undefined {
    const { head, kind, request } = this;
    const coding = head.header('content-encoding');
    if (!kind.isEventStream || !canUnpack(coding) || hasNoBody(request.view.head.method, head.status)) return undefined;
    if (isPacked(coding)) this.#addFields(['content-encoding', 'identity']);
    return new WholeEvents(request.settings.rules.bodyBytes, this.translation);
  }

  /** Call it before pieces pass ahead of the outcome. Says whether they are only noise, after which a resend can follow. */
  onPassingEarly(): boolean {
    const isNoise = this.recorder?.hasNews === false && this.events?.isWhole === true;
    // No journal can have what the client has seen before the reply was settled.
    if (this.recorder && !isNoise) this.#recorded ??= 'unreadable_reply';
    return isNoise;
  }

  /** The refusal that takes the place of a reply which `rerun.on_reply` describes. */
  get failedRun(): Refusal | undefined {
    const { head, found } = this;
    if (found.failedRun === undefined || this.kind.isEventStream) return undefined;
    return refusal('worker_failed', `The worker answered ${head.status}: ${found.failedRun}`);
  }

  /** Whether this is a seed that has failed through no fault of its client's. */
  get seedRefusal(): SeedRefusal | undefined {
    const { route, intent } = this.request.match;
    const { status } = this.head;
    if (intent.role !== 'seed') return undefined;
    if (statusSucceeds(route, status))
      return route.testsBody && status !== 101 && !this.found.bodySucceeded ? 'failed' : undefined;
    return status === 503 || status === 429 ? 'full' : status >= 500 ? 'failed' : undefined;
  }

  /** The cookies that an error reply must repeat, for a client that keeps only the last reply's. */
  #cookiesToRepeat(): Cookie[] {
    const { settings, view } = this.request;
    if (this.head.status < 400 || settings.rules.spec.refusal_cookie !== 'repeat') return [];
    const lines = this.head.header('set-cookie')?.split('\n') ?? [];
    return (view.cookies ?? []).filter(({ name }) => !lines.some((line) => line.startsWith(`${name}=`)));
  }

  /** `partsTo` stores a long saved reply, and is undefined if the session's host takes none in parts. */
  async readBody(body: ReplyBody, partsTo: RouterChannel | undefined): Promise<ReplyNeed> {
    const { head, kind, request } = this;
    this.body = body;
    const hasLength = head.header('content-length') !== undefined;
    // A stream with a length can change only if it is held, for the sake of its new length.
    const isHeld = request.match.intent.role === 'close' || (this.events !== undefined && hasLength);
    if (!kind.isEventStream || isHeld) await this.#readWhole(body, hasLength, partsTo);
    else if (await this.#readStream(body)) return 'early check';
    if (this.recorder) this.#recorded ??= await this.recorder.part(body.pieces, body.hasEnded);
    this.needsPumping = !body.hasEnded && (this.recorder !== undefined || this.events !== undefined);
    return 'settling';
  }

  /** Reads an event stream until its outcome can be settled. Says yes if the early check must come first. */
  async #readStream(body: ReplyBody): Promise<boolean> {
    const { found, recorder, events, kind } = this;
    const { bodyLearners } = this.request.match.route;
    const hasNews = () => recorder?.hasNews !== false || events?.isWhole !== true;
    if (this.#rulesReadBody)
      await body.readEvents(() => (bodyLearners.length > 0 ? found.named : found.bodySucceeded !== undefined));
    else if (this.#isChecked) await body.passUntil(hasNews);
    else if (!body.takeIfArrived()) {
      await body.holdAWhile(this.tryRecorder?.isRenewable ? 0 : FIRST_EVENT_MS, hasNews);
      // A stream that ends at once is a call like any other, which counts once whatever breaks.
      if (kind.isEndless && recorder && hasNews()) await body.holdAWhile(QUICK_END_MS, () => false);
      // The client gets the head and the noise, and the call can still be sent again until more than noise has come.
      this.#isChecked = !hasNews() && !body.hasEnded && !kind.isEndless && this.#mayPassEarly && found.ids.length === 0;
      return this.#isChecked;
    }
    return false;
  }

  async #readWhole(body: ReplyBody, hasLength: boolean, partsTo: RouterChannel | undefined): Promise<void> {
    const { head, recorder, events } = this;
    const { route, intent } = this.request.match;
    const mustRead = this.#rulesReadBody;
    const isRewritten = hasLength
      ? this.#translatesBody || events !== undefined
      : this.translation?.mustHoldBodyOf(head);
    const mustHold = mustRead || route.failedReplies.length > 0 || this.#isToBeSaved || isRewritten;
    const hold = () => (mustHold ? body.holdWhole(mustRead) : body.holdAWhile(STREAM_AFTER_MS, () => false));
    if (!body.takeIfArrived() && !(await hold())) return;
    if (mustRead || route.failedReplies.some(({ status }) => status.includes(head.status))) body.readHeld();
    const whole = () => (body.pieces.length === 1 ? (body.pieces[0] as Buffer) : Buffer.concat(body.pieces));
    const changes = this.#translatesBody ? this.translation?.reply(head, whole()) : undefined;
    if (changes?.body) {
      body.pieces = [changes.body];
      this.#addFields(changes.fields);
    }
    if (events && hasLength) this.#addFields(['content-length', String(whole().length)]);
    if (!events) this.#recorded ??= recorder?.whole(whole(), changes?.body ? undefined : body.coding);
    if (!this.#isToBeSaved) return;
    const fields = changes || events ? endToEnd(head.fields, this.addedFields ?? []) : head.fields;
    this.#saved = await saveReply({ status: head.status, fields }, body.pieces, intent.close?.caller ?? '', partsTo);
  }

  outcome(): Outcome {
    const { settings, match, view } = this.request;
    const { route, intent } = match;
    const { status } = this.head;
    const { ids, firstSight, cookie, bodySucceeded, replacesCookie } = this.found;
    const succeeded = statusSucceeds(route, status) && (!route.testsBody || bodySucceeded === true);
    const turnedAway = this.#isTurnedAway;
    // A 307 or 308 asks for the same request again, so nothing has ended.
    const unfinished = status === 307 || status === 308 || (route.spec.success !== undefined && !succeeded);
    if (ids.length === 0 || intent.role === 'close')
      return { succeeded, ids, turnedAway, unfinished, replacesCookie, saved: this.#saved, reply: this.#recorded };
    const closeValues = withCookie(
      settings.rules,
      intent.closeValues ?? readCloseValues(settings.rules, view, false),
      cookie,
    );
    return { succeeded, ids, turnedAway, unfinished, replacesCookie, firstSight, closeValues, reply: this.#recorded };
  }

  /** Each replaces an earlier added field of its name. */
  #addFields(fields: string[]): void {
    this.addedFields = endToEnd(this.addedFields ?? [], fields);
  }

  get #translatesBody(): boolean {
    const { head } = this;
    return (
      this.translation?.changesBodies === true && head.status !== 101 && !this.kind.isEventStream && mayBeJson(head)
    );
  }

  get #isSeedOrClose(): boolean {
    const { role } = this.request.match.intent;
    return role === 'seed' || role === 'close';
  }

  get #isToBeSaved(): boolean {
    const { route, intent } = this.request.match;
    return intent.role === 'close' && this.head.status !== 101 && statusSucceeds(route, this.head.status);
  }

  get #rulesReadBody(): boolean {
    const { head } = this;
    const { route, intent } = this.request.match;
    if (head.status === 101) return false;
    if (route.testsBody && statusSucceeds(route, head.status)) return true;
    if (route.testsBody && intent.role !== 'end') return false;
    if (route.bodyLearners.length === 0) return false;
    if (this.kind.isEventStream) return !this.found.named;
    return route.bodyLearners.some(({ event, json }) => event === undefined && (json === undefined || mayBeJson(head)));
  }

  /** An app with a session cookie names the session in every reply. An error without it comes from the app's server. */
  get #isTurnedAway(): boolean {
    const { head } = this;
    if (head.status < 400 || this.found.named) return false;
    if (head.status === 400) return this.#cookiesToRepeat().length > 0;
    return SERVER_REFUSALS.includes(head.status) && head.header('set-cookie') === undefined;
  }
}
