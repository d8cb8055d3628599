// One try at a worker: it sends the request, has the rules read the reply, and passes that reply on. It decides nothing
// about the request's fate, and only reports events to the request (see request-steps.ts).
import type { AcceptedClientSide, ReplyHead, Tap, WorkerListener, WorkerSide } from '../proxy/exchange.js';
import { deliverAnswers } from '../routing/answers.js';
import { ReplyKind } from '../rules/classify.js';
import { Translation } from '../rules/translate.js';
import { OWNER_HEADER, RECOVERED_HEADER } from '../sessions/ids.js';
import { type Forwarding, NOTHING_YET } from '../sessions/intent.js';
import { noWholeReply, refusalIn } from '../sessions/refusals.js';
import { codeOf, messageOf } from '../system/log.js';
import type { OpenSample } from '../watcher/sample.js';
import { AwaitedAnswers } from './awaited-answers.js';
import type { BudgetShare } from './body-budget.js';
import type { FrontContext } from './context.js';
import { isHealthRoute } from './health.js';
import type { MatchedRequest } from './matched-request.js';
import type { WaitingCalls } from './mcp/waiting-calls.js';
import type { Relay, RelayOwner, TryRecorder } from './recorder.js';
import { withheldRefusal } from './refusing.js';
import { ReplyBody, type ReplyStream } from './reply-body.js';
import type { RequestBody } from './request-body.js';
import type { RequestRecord } from './request-record.js';
import type { RequestEvent, RequestFacts, RequestState } from './request-steps.js';
import type { RouterChannel } from './router-channel.js';
import { WorkerReply } from './worker-reply.js';

export interface BegunStream {
  /** Nothing has passed that another try would repeat. */
  readonly isOnlyNoise: boolean;
}

/** What a try needs of its request. */
export interface TriedRequest extends MatchedRequest, RelayOwner {
  readonly front: FrontContext;
  readonly state: RequestState;
  readonly body: RequestBody;
  readonly share: BudgetShare;
  readonly record: RequestRecord;
  readonly tap: OpenSample | undefined;
  readonly calls: WaitingCalls | undefined;
  /** Set once a try has passed a stream's head on. It outlasts the try, as the client's stream does. */
  stream: BegunStream | undefined;
  take(event: RequestEvent): void;
}

export class WorkerTry implements WorkerListener, Tap {
  /** Whether the reply is a WebSocket or an endless stream, and its head has passed. */
  isEndless = false;
  recordedStream: RequestFacts['recordedStream'] = undefined;
  /** Set once the reply is a WebSocket whose messages are recorded. */
  messages: Relay | undefined = undefined;
  answers: AwaitedAnswers | undefined = undefined;
  readonly #translation: Translation | undefined;
  readonly #recorder: TryRecorder | undefined;
  /** What the gateway adds to the head of both the request and the reply. */
  readonly #fields: string[];
  #worker: WorkerSide | undefined = undefined;
  #head: ReplyHead | undefined = undefined;
  #reply: WorkerReply | undefined = undefined;
  #isSent = false;
  #isDropped = false;

  constructor(
    private readonly request: TriedRequest,
    private readonly client: AcceptedClientSide,
    private readonly router: RouterChannel,
    readonly forwarding: Forwarding,
  ) {
    const { to, recovered, recovery } = forwarding;
    this.#translation =
      recovered && recovered.ids.length + (recovered.eventIds?.length ?? 0) > 0
        ? new Translation(request.settings.rules, recovered.ids, recovered.eventIds)
        : undefined;
    this.#recorder = request.front.recorder.follow(request, recovery, router);
    this.#fields = request.record.withRequestId([OWNER_HEADER, to.id]);
  }

  get tap(): Tap | undefined {
    return this.request.body.isCopying || this.request.calls ? this : this.request.tap;
  }

  onRequestPiece(piece: Buffer): void {
    this.request.body.onStreamed(piece);
    this.request.calls?.onRequestPiece(piece);
    this.request.tap?.onRequestPiece(piece);
  }

  onReplyPiece(piece: Buffer): void {
    this.request.tap?.onReplyPiece(piece);
  }

  get wasSent(): boolean {
    return this.#worker?.sent === true;
  }

  get rewritesBody(): boolean {
    return this.#translation?.mustHoldBodyOf(this.request.view.head) === true;
  }

  get isRenewable(): boolean {
    return this.#recorder?.isRenewable === true && this.request.stream !== undefined;
  }

  send(): void {
    const { view } = this.request;
    if (this.#isDropped) return;
    let changes: ReturnType<Translation['request']> | undefined;
    try {
      changes = this.#translation?.request(view, this.client.request.fields);
    } catch (error) {
      return void this.request.take(['body failed', refusalIn(error)]);
    }
    if (view.body) this.request.calls?.onBody(view.body);
    const extra = this.#recorder?.requestFields;
    const fields = changes || extra ? [...this.#fields, ...(changes?.fields ?? []), ...(extra ?? [])] : this.#fields;
    this.#worker = this.client.forward(this.forwarding.to, fields, changes?.body ?? view.body, this, changes?.target);
  }

  drop(): void {
    this.#isDropped = true;
    this.#worker?.drop();
  }

  onUnsent(error: Error): void {
    this.request.take(['unsent', codeOf(error) ?? error.message]);
  }

  onSent(): void {
    const { state, body, calls, match } = this.request;
    if (state.phase === 'forwarding') body.onSent();
    // By the time of the reply, a call's result may have passed on its session's stream already.
    if (!this.#isSent) calls?.onSent(match.intent.id);
    this.#isSent = true;
  }

  onReply(head: ReplyHead): void {
    // A worker may reply before it has read the whole request.
    this.onSent();
    this.#head = head;
    this.request.take(['reply began']);
    deliverAnswers();
  }

  confirmEnd(whole: () => void): void {
    this.router.checkExit((hasExited) => {
      if (this.#isDropped) return;
      if (hasExited) this.request.take(['worker failed', 'its worker exited']);
      else whole();
    });
  }

  onWorkerFailed(error: Error): void {
    if (!this.messages) this.request.take(['worker failed', codeOf(error) ?? error.message]);
  }

  onClientLeft(): void {
    this.#reply?.body?.onClientLeft();
  }

  readHead(): void {
    const { request } = this;
    const { front, match, view } = request;
    const head = this.#head as ReplyHead;
    const kind = new ReplyKind(match.call, head);
    request.tap?.onReplyHead(head, kind.isEventStream);
    if (isHealthRoute(match.route) && !front.appHealth.isVerdict(match.route, view.path, head.status))
      return void request.take(['reply withheld', noWholeReply('the app lacks this route'), 'done']);
    try {
      const reply = new WorkerReply(request, head, kind, this.client, this.#recorder, this.#translation);
      this.#reply = reply;
      front.idleRules.onReply(request);
      request.take(['reply needs', reply.need]);
    } catch (error) {
      this.#withhold(error);
    }
  }

  /** Runs a second time if the first asks for the early check. */
  async readBody(): Promise<void> {
    const { request } = this;
    const reply = this.#reply as WorkerReply;
    try {
      // Even with no upload to record, this waits for the engine to pass on the bytes that came with the head.
      await (reply.body ? undefined : this.#recorder?.recordUpload(() => request.body.pieces));
      const body =
        reply.body ??
        new ReplyBody(reply, this.#streamOf(reply), request.share, request.settings.rules.bodyBytes, reply.events);
      const need = await reply.readBody(body, this.forwarding.takesParts ? this.router : undefined);
      if (!this.#isWanted) return;
      const failure = reply.failedRun;
      request.take(failure ? ['run failed', failure] : ['reply needs', need]);
    } catch (error) {
      if (this.#isWanted) this.#withhold(error);
    }
  }

  checkEarly(): void {
    this.router.send(['settle', { ...NOTHING_YET, succeeded: (this.#head?.status ?? 0) < 300 }]);
  }

  settle(): void {
    const { request } = this;
    const reply = this.#reply as WorkerReply;
    const outcome = reply.outcome();
    if (request.match.intent.role === 'seed' && outcome.succeeded)
      request.front.idleRules.onSeeded(request, reply.head.status, outcome.ids);
    if (reply.seedRefusal) this.router.send(['turned away', reply.seedRefusal]);
    this.router.send(['settle', outcome]);
  }

  relay(): void {
    const { request, client } = this;
    const reply = this.#reply as WorkerReply;
    const { head, body } = reply;
    request.record.status = head.status;
    request.record.newId = reply.found.ids[0];
    if (this.forwarding.takesWorker && !request.record.newId && request.match.intent.role !== 'seed')
      request.front.idleRules.onProcessWasted(request);
    this.#noteEndless(reply);
    if (head.status === 101) this.#followWebSocket();
    request.body.forget();
    // The pieces of other replies may sit in the client's socket until the reply's end, and are paid for until then.
    if (body && reply.kind.isEventStream) request.share.releaseHeld();
    this.#recorder?.onPassing();
    if (reply.events) this.#noteStream(false);
    if (head.status === 101 && this.#recorder)
      this.messages = this.#recorder.relayMessages(client, this.#replyFields, request, this.answers);
    else if (body && reply.needsPumping) void this.#pump(reply, body);
    else this.relayRest();
  }

  relayRest(): void {
    this.request.stream = undefined;
    // A long-lived stream must not keep the pieces alive.
    const pieces = this.#reply?.body?.pieces.splice(0);
    const calls = this.#showCalls(pieces);
    this.client.relay(this.#replyFields, pieces, calls && ((piece) => calls.onPassed(piece)));
  }

  /** Tells the waiting calls of pieces that are about to pass. Gives them if they follow this reply. */
  #showCalls(pieces: Buffer[] | undefined): WaitingCalls | undefined {
    const { calls, match } = this.request;
    const reply = this.#reply;
    if (!calls || !reply?.takesMoreEvents) return undefined;
    calls.onStream(match.intent.lastsAsStream ? reply.found.ids[0] : undefined);
    if (pieces) for (const piece of pieces) calls.onPassed(piece);
    return calls;
  }

  #followWebSocket(): void {
    const { request } = this;
    const { answered = false, replay } = request.match.route.spec;
    const timeoutMs = replay === 'messages' ? request.settings.replyTimeoutMs : Infinity;
    request.onClientData();
    if (answered || timeoutMs !== Infinity) this.answers = new AwaitedAnswers(this.router, answered, timeoutMs);
  }

  get #replyFields(): string[] {
    const { recovered } = this.forwarding;
    const own = recovered ? [...this.#fields, RECOVERED_HEADER, String(recovered.count)] : this.#fields;
    return this.#reply?.addedFields ? [...own, ...this.#reply.addedFields] : own;
  }

  get #isWanted(): boolean {
    const { phase } = this.request.state;
    return !this.#isDropped && (phase === 'inspecting' || phase === 'relaying');
  }

  #streamOf(reply: WorkerReply): ReplyStream {
    const { request } = this;
    const relayPart = (pieces: Buffer[], flushed: () => void) => {
      if (request.state.phase === 'inspecting') this.#noteStream(reply.onPassingEarly());
      this.#showCalls(pieces);
      if (request.state.hasClientLeft) flushed();
      else this.client.relayPart(this.#replyFields, pieces, flushed);
    };
    // The rules still wait for an event that may never come. The client gets the stream's head meanwhile.
    const onLongWait = () => {
      const { role } = request.match.intent;
      // As long as its client has seen nothing, a seed or close can still get a refusal or be run again.
      if (!this.#isWanted || (!reply.kind.isEndless && (role === 'seed' || role === 'close'))) return;
      relayPart([], () => {});
      this.#noteEndless(reply);
    };
    return { worker: this.#worker as WorkerSide, relayPart, isWanted: () => this.#isWanted, onLongWait };
  }

  #noteStream(isNoise: boolean): void {
    const isOnlyNoise = isNoise && this.request.stream?.isOnlyNoise !== false;
    this.request.stream = { isOnlyNoise };
  }

  /** Passes a stream on a piece at a time, each once it is recorded. */
  async #pump({ recorder, kind }: WorkerReply, body: ReplyBody): Promise<void> {
    let wasMissed = false;
    const mayPass = async (piece: Buffer | undefined, isLast: boolean) => {
      wasMissed ||= this.request.state.hasClientLeft && (recorder?.hasNews || (piece !== undefined && !body.events));
      const part = await recorder?.part(piece ? [piece] : [], isLast);
      return part === undefined || this.router.record(part);
    };
    // An endless stream is over when its client leaves, so no end is waited for.
    this.recordedStream = recorder && !kind.isEndless ? 'passing' : undefined;
    try {
      if (!(await body.pump(mayPass))) return;
    } catch (error) {
      return void this.request.take(['worker failed', messageOf(error)]);
    }
    this.recordedStream = recorder && 'passed';
    this.request.take(['stream passed', wasMissed]);
  }

  #noteEndless({ kind }: WorkerReply): void {
    this.isEndless = kind.isEndless;
    if (kind.isEndless) this.router.send(['endless']);
  }

  #withhold(error: unknown): void {
    const problem = withheldRefusal(error);
    this.request.front.log.error({ worker_id: this.forwarding.to.id }, problem.message);
    this.request.take(['reply withheld', problem, 'worker_dropped']);
  }
}
