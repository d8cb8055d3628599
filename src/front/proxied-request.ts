// One request in a front. It turns the news of its client and of the router into events, gives each to `step` in
// request-steps.ts, and carries out the actions that come back. worker-try.ts does the same for the worker's side.
import {
  type AcceptedClientSide,
  type ClientListener,
  type ClientSide,
  SERVER_ERROR,
  SERVICE_RESTART,
} from '../proxy/exchange.js';
import type { Answer, Requester, Step } from '../routing/router.js';
import { namesSession } from '../rules/classify.js';
import { goesOnWithoutSession, type RuleMatch, readRequest } from '../rules/read-request.js';
import { RequestView } from '../rules/request-view.js';
import { hashId, OWNER_HEADER } from '../sessions/ids.js';
import type { Ending, Forwarding, SavedReply } from '../sessions/intent.js';
import type { Refusal } from '../sessions/refusals.js';
import type { OpenSample } from '../watcher/sample.js';
import { corsFieldsFor } from './app-headers.js';
import { BudgetShare } from './body-budget.js';
import type { FrontContext } from './context.js';
import { healthAnswer, isHealthRoute } from './health.js';
import { type FrontSettings, isWorthSampling } from './matched-request.js';
import { WaitingCalls } from './mcp/waiting-calls.js';
import { answerForRefusal, EXITED_UNDER_CALL, rejectionRefusal } from './refusing.js';
import { RequestBody } from './request-body.js';
import { RequestRecord } from './request-record.js';
import { type Action, type RequestEvent, type RequestFacts, type RequestState, START, step } from './request-steps.js';
import { RouterChannel } from './router-channel.js';
import { savedParts } from './saved-reply.js';
import { type BegunStream, type TriedRequest, WorkerTry } from './worker-try.js';

/** How long the end of a recorded stream may take to come, once its client has left. */
const END_OF_STREAM_MS = 1000;

export class ProxiedRequest implements TriedRequest, RequestFacts, ClientListener, Requester {
  readonly settings: FrontSettings;
  readonly view: RequestView;
  readonly share: BudgetShare;
  readonly body: RequestBody;
  readonly record: RequestRecord;
  /** Set if the app speaks MCP. */
  readonly calls: WaitingCalls | undefined;
  match!: RuleMatch;
  state: RequestState = START;
  /** Set if this exchange is sampled, to find missing rules. */
  tap: OpenSample | undefined = undefined;
  stream: BegunStream | undefined = undefined;
  #router!: RouterChannel;
  #try: WorkerTry | undefined = undefined;
  #touchedAtMs = -Infinity;
  /** Runs until the reply begins, or until a recorded stream ends that its client has left. */
  #timer: NodeJS.Timeout | undefined = undefined;

  constructor(
    readonly front: FrontContext,
    private readonly client: ClientSide,
    /** The request's place in its front's list. */
    public index: number,
  ) {
    this.settings = front.settings;
    this.view = new RequestView(client.request, front.settings.rules.bodyBytes);
    this.view.sender = client.client;
    this.share = new BudgetShare(front.budget);
    this.body = new RequestBody(this, client, this.share);
    this.record = new RequestRecord(client.request, front.settings.accessLog);
    const isMcp = front.settings.rules.protocol === 'mcp';
    this.calls = isMcp ? new WaitingCalls(client.request, front.sessionStreams) : undefined;
    client.listen(this);
  }

  start(): void {
    const { rejection } = this.client;
    this.#identify(rejection && rejectionRefusal(rejection));
  }

  take(event: RequestEvent): void {
    const next = step(this.state, event, this);
    this.state = next;
    for (const action of next.actions) this.#carryOut(action);
  }

  stop(): void {
    if (this.#try?.messages) this.#try.messages.stop();
    else this.take(['stop']);
  }

  receive(answer: Answer): void {
    if (answer[0] === 'admission') this.share.stopWaiting();
    if (this.#try?.messages) this.#try.messages.receive(answer);
    else if (answer[0] !== 'recorded' && answer[0] !== 'transferred' && answer[0] !== 'exit checked') this.take(answer);
  }

  onClientData(): void {
    const nowMs = performance.now();
    if (nowMs - this.#touchedAtMs < Math.min(1000, this.settings.idleTimeoutMs / 20)) return;
    this.#touchedAtMs = nowMs;
    this.#router.send(['touch']);
  }

  onClientLeft(): void {
    this.#try?.onClientLeft();
    this.take(['client left']);
  }

  onDone(): void {
    this.onOver('done');
  }

  onOver(ending: Ending): void {
    this.take(['over', ending]);
  }

  /** Whether the request is a WebSocket or an endless stream, which a stopping gateway need not wait for. */
  get isEndless(): boolean {
    return this.#try?.isEndless === true;
  }

  get isTracked(): boolean {
    return this.match.call.isTracked;
  }

  get outlivesClient(): boolean {
    return this.match.call.outlivesClient;
  }

  get namesSession(): boolean {
    return namesSession(this.match.intent);
  }

  get rerunLimit(): number {
    return this.match.route.spec.rerun?.limit ?? 0;
  }

  get mayResend(): boolean {
    return this.#try?.forwarding.recovery?.mayResend === true;
  }

  get wasSent(): boolean {
    return this.#try?.wasSent === true;
  }

  get hasWholeRequest(): boolean {
    return !this.client.rejection && this.client.hasWholeRequest;
  }

  get isRepeatable(): boolean {
    const hasSeenReply = this.#accepted.hasReplyBegun && !this.stream?.isOnlyNoise && !this.isRenewable;
    return this.body.isAtHand && !hasSeenReply;
  }

  get isRenewable(): boolean {
    return this.#try?.isRenewable === true;
  }

  get recordedStream(): RequestFacts['recordedStream'] {
    return this.#try?.recordedStream;
  }

  goesOnWithoutSession(problem: Refusal): boolean {
    return goesOnWithoutSession(this.match, this.view, problem);
  }

  get #closeCode(): number | undefined {
    const { end } = this.state;
    return end && (end.ending === 'gateway_stopped' ? SERVICE_RESTART : SERVER_ERROR);
  }

  get #replyTimeoutMs(): number {
    const { route } = this.match;
    const limitMs = isHealthRoute(route) ? this.front.appHealth.patienceMs(route, this.view.path) : Infinity;
    return Math.min(limitMs, this.settings.replyTimeoutMs);
  }

  /** Runs again each time that more of the body is known. */
  #identify(refused?: Refusal): void {
    const { state } = this.front;
    const { body } = this;
    if (refused) this.view.forgetBody();
    this.match = readRequest(this.settings.rules, this.view, state.cookieName);
    const { route, intent } = this.match;
    if (refused) intent.refused = refused;
    // Even a refused request goes to the router, because its session may have to know that it missed a call.
    if (intent.refused) this.take(['identified']);
    else if (body.isNeeded) body.read((problem) => this.#identify(problem));
    else if (isHealthRoute(route) && (!state.ready || this.#replyTimeoutMs === 0))
      this.take(['identified health check']);
    else if (body.tryToKeep()) body.hold((problem) => (problem ? this.#identify(problem) : this.take(['identified'])));
    else this.take(['identified']);
  }

  #carryOut(action: Action): unknown {
    switch (action[0]) {
      case 'tell router':
        return this.#tell(action[1]);
      case 'reserve':
        return this.#reserve();
      case 'forward':
        return this.#forward(action[1]);
      case 'read head':
        clearTimeout(this.#timer);
        return this.#try?.readHead();
      case 'read body':
        return this.#try?.readBody();
      case 'check early':
        return this.#try?.checkEarly();
      case 'settle':
        return this.#try?.settle();
      case 'relay':
        return this.#try?.relay();
      case 'end stream':
        return this.#try?.relayRest();
      case 'clean up':
        return this.#cleanUp(action[1]);
      case 'await stream end':
        this.#timer = setTimeout(() => this.take(['stream end overdue']), END_OF_STREAM_MS);
        return;
      case 'drop worker':
        return this.#try?.drop();
      case 'forget try':
        return this.#forgetTry(action[1], action[2]);
      case 'forget session':
        return this.#forgetSession();
      case 'repeat':
        return this.#repeat(action[1], action[2]);
      case 'answer health check':
        return this.#answer(healthAnswer(this.match.route, this.front.state.ready));
      case 'answer refusal':
        return this.#answerRefusal(this.#asLossIfExited(action[1]));
      case 'abort':
        return this.#endStream(action[1] && this.#asLossIfExited(action[1])) || this.client.abort(this.#closeCode);
    }
  }

  #tell(message: Step): void {
    const mayBeLoss = this.calls && this.state.end?.refusal.kind === 'worker_failed' && this.namesSession;
    // The answer comes before that of `finish`, and so before the client is told.
    if (mayBeLoss && message[0] === 'finish') this.#router.send(['check exit']);
    // A request can end before it has been identified.
    this.#router?.send(message);
  }

  /** A session that can be rebuilt may outlive its worker, so its call only gets an error. */
  #asLossIfExited(problem: Refusal): Refusal {
    const hasExited = problem.kind === 'worker_failed' && this.#router.hasWorkerExited && this.namesSession;
    return hasExited && this.calls && !(this.mayResend && this.calls.hasCalls)
      ? { ...problem, ...EXITED_UNDER_CALL }
      : problem;
  }

  #reserve(): void {
    const { client, front } = this;
    const { intent } = this.match;
    if ((intent.role === 'seed' || intent.firstSight) && !this.share.startWaiting()) intent.placement.cannotWait = true;
    if (!client.rejection && !intent.refused) intent.recording ??= front.recorder.recordRequest(this, client);
    this.#router = new RouterChannel(front.router, intent, this);
  }

  #forgetSession(): void {
    const lostId = this.match.intent.id ?? '';
    this.view.ignoresSession = true;
    this.match = readRequest(this.settings.rules, this.view, this.front.state.cookieName);
    this.match.intent.placement.replaces = hashId(lostId);
  }

  /** A router admits no request that its front has refused, such as one that HTTP's own rules reject. */
  get #accepted(): AcceptedClientSide {
    return this.client as AcceptedClientSide;
  }

  #forward(forwarding: Forwarding): void {
    const { view, match, settings, client } = this;
    const timeoutMs = this.#replyTimeoutMs;
    this.record.worker = forwarding.to;
    if (timeoutMs !== Infinity) this.#timer ??= setTimeout(() => this.take(['reply overdue']), timeoutMs);
    if (isWorthSampling(match))
      this.tap ??= this.front.sampler.begin(client.request, match.route === settings.rules.fallback, view.body);
    const next = new WorkerTry(this, this.#accepted, this.#router, forwarding);
    this.#try = next;
    this.body.prepareToSend(this.state.resends > 0, next.rewritesBody, (problem) =>
      problem ? this.take(['body failed', problem]) : next.send(),
    );
  }

  #forgetTry(why: string, hadReply: boolean): void {
    const fields = {
      worker_id: this.record.worker?.id,
      route: this.match.route.spec.match[0],
      run: this.state.resends,
    };
    this.front.log[this.mayResend ? 'debug' : 'warn'](fields, `a run failed, and may be repeated: ${why}`);
    if (hadReply) this.share.releaseHeld();
    clearTimeout(this.#timer);
    this.#try = this.#timer = undefined;
  }

  /** Answers a repeated close with the reply that the first close got. */
  #repeat({ status, headers, body, bytes }: SavedReply, owner: string): void {
    const fields = [...headers, OWNER_HEADER, owner];
    if (bytes === undefined) return void this.#answer({ status, fields, body: Buffer.from(body, 'base64') });
    this.record.status = status;
    const parts = savedParts(this.#router, () => this.take(['saved reply gone']));
    this.#accepted.answerInParts(status, this.record.withRequestId(fields), bytes, parts);
  }

  /** The gateway answers a health check itself if no worker has. */
  #answerRefusal(problem: Refusal): void {
    const { match, front, record } = this;
    if (isHealthRoute(match.route) && !match.intent.refused) return void this.#carryOut(['answer health check']);
    record.refusal = { worker: record.worker, ...problem };
    if (problem.kind === 'session_lost' && !this.wasSent) front.sampler.onLost(this.client.request, this.view.body);
    if (this.#endStream(problem)) return;
    answerForRefusal(this, this.body, record.refusal, this.wasSent, front.state, (answer) => {
      if (this.view.body) this.calls?.onBody(this.view.body);
      this.#answer(this.calls?.respell(answer, problem, this.wasSent || this.state.resends > 0) ?? answer);
    });
  }

  /** Tells the client why its stream ends, if one has begun and its protocol has a way. Says whether it did. */
  #endStream(problem: Refusal | undefined): boolean {
    const event = problem && !this.state.hasClientLeft ? this.calls?.lastEvents(problem) : undefined;
    if (event) this.#accepted.endReply(event);
    return event !== undefined;
  }

  #answer({ status, fields, body }: { status: number; fields: string[]; body: string | Buffer }): void {
    const { front, client, record } = this;
    record.status = status;
    const hasCors = fields.includes('access-control-allow-origin');
    const cors = hasCors ? [] : corsFieldsFor(front.state.appHeaders, client.request);
    client.answer(status, record.withRequestId([...fields, ...cors]), Buffer.from(body), this.body.hasStalled);
  }

  #cleanUp(ending: Ending): void {
    clearTimeout(this.#timer);
    this.#try?.answers?.stop();
    this.body.stopWaiting();
    this.share.releaseAll();
    this.front.onFinished(this);
    this.tap?.close();
    this.calls?.close();
    // A refusal counts even if its client has left before it.
    if (this.record.status === 0) this.record.refusal = this.state.end?.refusal;
    this.record.write(this.front, this, this.client.client.address, ending);
  }
}
