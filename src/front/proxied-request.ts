// Drives one request through the phases of request-phases.ts, on news from its client, its worker and the router.
import type {
  AcceptedClientSide,
  ClientListener,
  ClientSide,
  ReplyHead,
  WorkerListener,
  WorkerSide,
} from '../proxy/exchange.js';
import { NO_EXTENSIONS } from '../proxy/message-socket.js';
import { deliverAnswers } from '../routing/answers.js';
import type { Answer, Requester } from '../routing/router.js';
import { goesOnWithoutSession, type RuleMatch, readRequest } from '../rules/read-request.js';
import { RequestView } from '../rules/request-view.js';
import { Translation } from '../rules/translate.js';
import { hashId, OWNER_HEADER, RECOVERED_HEADER } from '../sessions/ids.js';
import type { Admission, Ending, Forwarding, Outcome, SavedReply } from '../sessions/intent.js';
import { noWholeReply, type Refusal } from '../sessions/refusals.js';
import { codeOf } from '../system/log.js';
import type { OpenSample } from '../watcher/sample.js';
import { corsFieldsFor } from './app-headers.js';
import { BudgetShare } from './body-budget.js';
import type { FrontContext } from './context.js';
import { healthAnswer, isHealthRoute } from './health.js';
import {
  type FrontSettings,
  isWorthSampling,
  type MatchedRequest,
  namesSession,
  outlivesClient,
} from './matched-request.js';
import { MessageRelay } from './message-relay.js';
import { markDelivery, mayBeRecorded, recordRequest } from './recording.js';
import { answerForRefusal, rejectionRefusal, shortageRefusal, stoppingRefusal, withheldRefusal } from './refusing.js';
import { isEventStream, ReplyBody, type ReplyStream } from './reply-body.js';
import { RequestBody } from './request-body.js';
import { isWithWorker, nextPhase, type Phase, type PhaseEvent } from './request-phases.js';
import { RequestRecord } from './request-record.js';
import { RouterChannel } from './router-channel.js';
import { savedParts } from './saved-reply.js';
import { WorkerReply } from './worker-reply.js';

/** An outcome that records nothing, and only asks whether the session is still whole. */
const NOTHING_YET: Outcome = { succeeded: true, ids: [], unfinished: true, isEarly: true };
/** The router gives up sooner on a call that is to blame. */
const MAX_RESENDS = 8;
const MAX_SEED_RESENDS = 2;
/** A client may hang up on a stream once it has the last event. The journal needs the stream's end, which follows at once. */
const END_OF_STREAM_MS = 1000;

/** One try at a worker. */
interface Run {
  readonly client: AcceptedClientSide;
  readonly worker: WorkerSide;
  readonly admission: Forwarding;
  readonly translation: Translation | undefined;
  /** What the gateway adds to the reply's head. */
  replyFields: string[];
  reply: WorkerReply | undefined;
  /** All of a recorded stream's events have passed, and only its end is still to be written. */
  hasPassedEvents: boolean;
}

function fieldsOfReply({ replyFields, reply }: Run): string[] {
  return reply?.addedFields ? [...replyFields, ...reply.addedFields] : replyFields;
}

export class ProxiedRequest implements MatchedRequest, ClientListener, WorkerListener, Requester {
  readonly settings: FrontSettings;
  readonly view: RequestView;
  match!: RuleMatch;
  /** Whether the request is a WebSocket or an event stream, which a stopping gateway need not wait for. */
  isEndless = false;
  /** Set if this exchange is sampled, to find missing rules. */
  tap: OpenSample | undefined = undefined;
  readonly #share: BudgetShare;
  readonly #body: RequestBody;
  readonly #record: RequestRecord;
  #phase: Phase = 'identifying';
  #router: RouterChannel | undefined = undefined;
  #run: Run | undefined = undefined;
  /** Set once the request is a WebSocket whose messages are recorded. */
  #messages: MessageRelay | undefined = undefined;
  #reruns = 0;
  #clientLeft = false;
  #touchedAtMs = -Infinity;
  #replyTimer: NodeJS.Timeout | undefined = undefined;

  constructor(
    private readonly front: FrontContext,
    private readonly client: ClientSide,
    /** The request's place in its front's list. */
    public index: number,
  ) {
    this.settings = front.settings;
    this.view = new RequestView(client.request, front.settings.rules.bodyBytes);
    this.#share = new BudgetShare(front.budget);
    this.#body = new RequestBody(this, client, this.#share);
    this.#record = new RequestRecord(client.request, front.settings.accessLog);
    client.listen(this);
  }

  start(): void {
    const { rejection } = this.client;
    this.#identify(rejection && rejectionRefusal(rejection));
  }

  /** The gateway is stopping, and can wait no longer. */
  stop(): void {
    if (this.#messages) this.#messages.stop();
    else this.#interrupt(stoppingRefusal(this.#wasSent), 'gateway_stopped');
  }

  receive(answer: Answer): void {
    if (this.#messages) this.#messages.receive(answer);
    else if (answer[0] === 'admission') this.#onAdmission(answer[1]);
    else if (answer[0] === 'settled') this.#onSettled(answer[1]);
    else if (answer[0] === 'finished') this.#onEndingRecorded();
    else if (answer[0] === 'cut') this.#sendsAgain(answer[1]) || this.#interrupt(answer[1], 'done');
    else if (answer[0] === 'revoked') this.#onRevoked(answer[1]);
  }

  onUnsent(error: Error): void {
    if (!this.#step('admit')) return;
    const reason = codeOf(error) ?? error.message;
    const shortage = shortageRefusal(reason);
    if (this.#clientLeft) this.#abort('client_left');
    else this.#router?.send(shortage ? ['withdraw', shortage] : ['retry', reason, false]);
  }

  onSent(): void {
    if (this.#phase === 'forwarding') this.#body.onSent();
  }

  onReply(head: ReplyHead): void {
    // A worker may reply before it has read the whole request.
    this.onSent();
    if (this.#run && this.#step('inspect')) this.#inspect(this.#run, head);
    deliverAnswers();
  }

  onWorkerFailed(error: Error): void {
    const reason = codeOf(error) ?? error.message;
    if (this.#messages) return;
    if (this.#prepareRerun(`no whole reply came (${reason})`)) this.#router?.send(['retry', reason, true]);
    else if (this.#phase !== 'refusing') this.#interrupt(noWholeReply(reason), 'worker_dropped');
  }

  onClientData(): void {
    const nowMs = performance.now();
    if (nowMs - this.#touchedAtMs < Math.min(1000, this.settings.idleTimeoutMs / 20)) return;
    this.#touchedAtMs = nowMs;
    this.#router?.send(['touch']);
  }

  onClientLeft(): void {
    this.#clientLeft = true;
    this.#run?.reply?.body?.onClientLeft();
    const runsOn = isWithWorker(this.#phase) && outlivesClient(this.match) && this.#run?.client.hasWholeRequest;
    if (this.#run?.hasPassedEvents) this.#abort('done');
    else if (this.#phase === 'relaying' && this.#run?.reply?.recorder && this.#run.reply.needsPumping)
      this.#replyTimer = setTimeout(() => this.#abort('client_left'), END_OF_STREAM_MS);
    else if (!runsOn) this.#abort('client_left');
  }

  onDone(): void {
    this.#finish('done');
  }

  get #wasSent(): boolean {
    return this.#run?.worker.sent === true;
  }

  get #replyTimeoutMs(): number {
    const { route } = this.match;
    const limitMs = isHealthRoute(route) ? this.front.appHealth.patienceMs(route, this.view.path) : Infinity;
    return Math.min(limitMs, this.settings.replyTimeoutMs);
  }

  /** The only place where the phase changes. Says whether the event applied. */
  #step(event: PhaseEvent): boolean {
    const next = nextPhase(this.#phase, event);
    if (next) this.#phase = next;
    return next !== undefined;
  }

  /** Runs again each time that more of the body is known. */
  #identify(refused?: Refusal): void {
    const { state } = this.front;
    const body = this.#body;
    if (refused) this.view.forgetBody();
    this.match = readRequest(this.settings.rules, this.view, state.cookieName);
    const { route, intent } = this.match;
    if (refused) intent.refused = refused;
    // Even a refused request goes to the router, because its session may have to know that it missed a call.
    if (intent.refused) this.#reserve();
    else if (body.isNeeded) body.read((problem) => this.#identify(problem));
    else if (isHealthRoute(route) && (!state.ready || this.#replyTimeoutMs === 0)) this.#answerHealth();
    else if (body.tryToKeep()) body.hold((problem) => (problem ? this.#identify(problem) : this.#reserve()));
    else this.#reserve();
  }

  #reserve(): void {
    const { intent } = this.match;
    if ((intent.role === 'seed' || intent.firstSight) && !this.#share.startWaiting()) intent.cannotWait = true;
    if (mayBeRecorded(this) && !intent.refused) {
      intent.journal ??= recordRequest(this, this.client.request, this.client.client);
      if (this.front.isApart) intent.marksDelivery = true;
    }
    this.#step('admit');
    this.#router = new RouterChannel(this.front.router, intent, this);
  }

  #reserveWithoutSession(): void {
    const lostId = this.match.intent.id ?? '';
    this.#router?.finish('done');
    this.view.ignoresSession = true;
    this.match = readRequest(this.settings.rules, this.view, this.front.state.cookieName);
    this.match.intent.replaces = hashId(lostId);
    this.#reserve();
  }

  #onAdmission(admission: Admission): void {
    if (this.#phase !== 'admitting') return;
    this.#share.stopWaiting();
    const client = this.client;
    if ('refusal' in admission) {
      if (admission.refusal.hangUp) this.#abort('done');
      else if (goesOnWithoutSession(this.match, this.view, admission.refusal)) this.#reserveWithoutSession();
      else this.#refuse(admission.refusal, 'done');
    } else if (client.rejection) this.#refuse(rejectionRefusal(client.rejection), 'done');
    else if ('saved' in admission) this.#repeat(client, admission.saved, admission.owner);
    else this.#forward(client, admission);
  }

  #forward(client: AcceptedClientSide, admission: Forwarding): void {
    const { to, recovered } = admission;
    const replyTimeoutMs = this.#replyTimeoutMs;
    this.#step('forward');
    this.#record.worker = to;
    if (replyTimeoutMs !== Infinity) {
      const timeOut = () => this.#interrupt(noWholeReply('limits.reply_timeout passed'), 'worker_dropped');
      this.#replyTimer ??= setTimeout(timeOut, replyTimeoutMs);
    }
    const fields = this.#record.withRequestId([OWNER_HEADER, to.id]);
    const { view, match, settings } = this;
    if (isWorthSampling(match))
      this.tap ??= this.front.sampler.begin(client.request, match.route === settings.rules.fallback, view.body);
    const translation = recovered?.ids.length ? new Translation(settings.rules, recovered.ids) : undefined;
    const changes = translation?.request(view);
    const extra = changes?.fields ?? (admission.isRecorded && view.head.websocket ? NO_EXTENSIONS : undefined);
    const worker = client.forward(
      to,
      extra ? [...fields, ...extra] : fields,
      changes?.body ?? view.body,
      this,
      changes?.target,
    );
    const replyFields = recovered ? [...fields, RECOVERED_HEADER, String(recovered.count)] : fields;
    this.#run = { client, worker, admission, translation, replyFields, reply: undefined, hasPassedEvents: false };
  }

  /** Answers a repeated close with the reply that the first close got. */
  #repeat(client: AcceptedClientSide, { status, headers, body, bytes }: SavedReply, owner: string): void {
    const fields = [...headers, OWNER_HEADER, owner];
    if (bytes === undefined || !this.#router) {
      this.#router?.finish('done');
      this.#answer({ status, fields, body: Buffer.from(body, 'base64') });
      return;
    }
    this.#step('relay');
    this.#record.status = status;
    const parts = savedParts(this.#router, () => this.#abort('done'));
    client.answerInParts(status, this.#record.withRequestId(fields), bytes, parts);
  }

  #inspect(run: Run, head: ReplyHead): void {
    const front = this.front;
    clearTimeout(this.#replyTimer);
    this.tap?.onReplyHead(head, isEventStream(head));
    const { route } = this.match;
    if (isHealthRoute(route) && !front.appHealth.isVerdict(route, this.view.path, head.status)) {
      this.#refuse(noWholeReply('the app lacks this route'), 'done');
      return;
    }
    try {
      const reply = new WorkerReply(this, head, front, run.client.client, {
        isRecorded: run.admission.isRecorded === true,
        translation: run.translation,
      });
      run.reply = reply;
      front.idleRules.onReply(this);
      if (!reply.needsBody) {
        if (reply.needsSettling) this.#settle(reply);
        else this.#relay(run, reply);
      } else if (reply.needsEarlyCheck) {
        this.#step('check');
        this.#router?.send(['settle', NOTHING_YET]);
      } else void this.#inspectBody(run, reply);
    } catch (error) {
      this.#withhold(error);
    }
  }

  async #inspectBody(run: Run, reply: WorkerReply): Promise<void> {
    const stream: ReplyStream = {
      worker: run.worker,
      relayPart: (pieces, flushed) =>
        this.#clientLeft ? flushed() : run.client.relayPart(fieldsOfReply(run), pieces, flushed),
      isWanted: () => this.#run === run && (this.#phase === 'inspecting' || this.#phase === 'relaying'),
      onLongWait: () => this.#passHeadEarly(reply, stream),
    };
    try {
      const body = new ReplyBody(reply.head, reply.found, stream, this.#share, this.settings.rules.bodyBytes);
      await reply.readBody(body, run.admission.takesParts ? this.#router : undefined);
      if (!stream.isWanted()) return;
      const failure = reply.failedRun;
      if (failure) this.#onRunFailed(failure);
      else this.#settle(reply);
    } catch (error) {
      if (stream.isWanted()) this.#withhold(error);
    }
  }

  /** The rules still wait for an event that may never come. The client gets the stream's head meanwhile. */
  #passHeadEarly(reply: WorkerReply, stream: ReplyStream): boolean {
    const { role } = this.match.intent;
    // As long as its client has seen nothing, a seed or close can still get a refusal or be run again.
    if (!stream.isWanted() || (!reply.isEndless && (role === 'seed' || role === 'close'))) return false;
    stream.relayPart([], () => {});
    this.#noteEndless(reply);
    return true;
  }

  #noteEndless(reply: WorkerReply): void {
    this.isEndless = reply.isEndless;
    if (this.isEndless) this.#router?.send(['endless']);
  }

  /** The worker has finished the request and says that it failed, so no part of it is still running there. */
  #onRunFailed(failure: Refusal): void {
    if (this.match.intent.id === undefined && this.#prepareRerun(failure.message)) {
      this.#router?.finish('done');
      this.#reserve();
    } else this.#refuse(failure, 'worker_dropped');
  }

  /** The session is leaving its worker. Says whether the request follows it. */
  #sendsAgain({ sendAgain, message }: Refusal): boolean {
    const wasSent = this.#wasSent;
    const goesAgain = sendAgain === true && this.#prepareRerun(message);
    if (goesAgain) this.#router?.send(['retry', message, wasSent]);
    // A request that is being admitted again has left that worker already.
    return goesAgain || (sendAgain === true && this.#phase === 'admitting');
  }

  /** Makes the request ready to be sent again, if its route allows one more run, and says whether it did. */
  #prepareRerun(why: string): boolean {
    const { spec } = this.match.route;
    const resends = this.#run?.admission.mayResend ? (namesSession(this.match) ? MAX_RESENDS : MAX_SEED_RESENDS) : 0;
    if (this.#reruns >= Math.max(resends, spec.rerun?.limit ?? 0) || !isWithWorker(this.#phase)) return false;
    if (this.#clientLeft || !this.#body.canResend || this.#run?.client.hasReplyBegun) return false;
    this.#run?.worker.drop();
    // Once a reply has come, the held bytes are the reply's.
    if (this.#phase !== 'forwarding') this.#share.releaseHeld();
    this.#step('admit');
    clearTimeout(this.#replyTimer);
    this.#run = this.#replyTimer = undefined;
    const fields = { worker_id: this.#record.worker?.id, route: spec.match[0], run: ++this.#reruns };
    this.front.log[resends > 0 ? 'debug' : 'warn'](fields, `a run failed, and may be repeated: ${why}`);
    return true;
  }

  #settle(reply: WorkerReply): void {
    const outcome = reply.outcome();
    if (this.match.intent.role === 'seed' && outcome.succeeded)
      this.front.idleRules.onSeeded(this, reply.head.status, outcome.ids);
    this.#step('settle');
    this.#router?.send(['settle', outcome]);
  }

  #onSettled(problem: Refusal | null): void {
    const run = this.#run;
    if (!run?.reply) return;
    if (problem) this.#sendsAgain(problem) || this.#refuse(problem, 'done');
    // If this answered the early check of an event stream, the stream's body is still to be read.
    else if (this.#step('inspect')) void this.#inspectBody(run, run.reply);
    else this.#relay(run, run.reply);
  }

  #relay(run: Run, reply: WorkerReply): void {
    if (!this.#step('relay')) return;
    if (this.#clientLeft) {
      this.#abort('unseen');
      return;
    }
    const { head, body } = reply;
    this.#record.status = head.status;
    this.#record.newId = reply.found.ids[0];
    this.#noteEndless(reply);
    if (head.status === 101) this.onClientData();
    this.#body.forget();
    // The pieces of other replies may sit in the client's socket until the reply's end, and are paid for until then.
    if (body && isEventStream(head)) this.#share.releaseHeld();
    if (run.admission.mark) markDelivery(run.admission.mark);
    if (head.status === 101 && run.admission.isRecorded) this.#relayMessages(run);
    else if (body && reply.needsPumping) void this.#pump(run, reply, body);
    // A long-lived stream must not keep the pieces alive.
    else run.client.relay(fieldsOfReply(run), body?.pieces.splice(0));
  }

  /** Passes a stream on a piece at a time, each once its events are in the journal. */
  async #pump(run: Run, { recorder }: WorkerReply, body: ReplyBody): Promise<void> {
    let hasMissedEvent = false;
    const mayPass = (piece: Buffer | undefined) => {
      const part = recorder?.events(piece ? [piece] : [], !piece);
      hasMissedEvent ||= this.#clientLeft && typeof part === 'object' && part.events?.length !== 0;
      return part === undefined || (this.#router?.record(part) ?? false);
    };
    if (!(await body.pump(mayPass))) return;
    run.hasPassedEvents = recorder !== undefined;
    if (this.#clientLeft) this.#abort(hasMissedEvent ? 'client_left' : 'done');
    else run.client.relay(fieldsOfReply(run), body.pieces.splice(0));
  }

  #relayMessages(run: Run): void {
    const sockets = run.client.takeSockets?.(fieldsOfReply(run));
    const owner = { onClientData: () => this.onClientData(), onOver: (ending: Ending) => this.#finish(ending) };
    if (sockets && this.#router)
      this.#messages = new MessageRelay(sockets, this.#router, this.settings.rules.bodyBytes, owner);
  }

  #onRevoked(problem: Refusal): void {
    if (this.#phase === 'forwarding' && !this.#wasSent) {
      this.#run?.worker.drop();
      this.onUnsent(new Error(problem.message));
    } else if (this.#phase !== 'admitting') this.#interrupt(problem, 'link_broke');
  }

  /** Ends the request early: with a refusal if the client can still get one, and otherwise by closing on it. */
  #interrupt(problem: Refusal, ending: Ending): void {
    if (this.#step('cut')) this.#router?.finish(ending, true);
    else if (this.#phase === 'cutting' || this.#phase === 'finished') return;
    else if (!nextPhase(this.#phase, 'refuse')) this.#abort(ending);
    else if (this.#wasSent) this.#refuse(problem, ending);
    // The router may be out of reach, so a refusal might go unrecorded. A closed connection makes the client resend.
    else if (this.match.intent.call !== undefined && ending !== 'done') this.#abort(ending);
    else {
      this.#run?.worker.drop();
      this.#router?.send(['withdraw', null]);
      this.#refuse(problem, ending);
    }
  }

  #withhold(error: unknown): void {
    const problem = withheldRefusal(error);
    this.front.log.error({ worker_id: this.#record.worker?.id }, problem.message);
    this.#refuse(problem, 'worker_dropped');
  }

  #refuse(problem: Refusal, ending: Ending): void {
    if (!this.#step('refuse')) return;
    this.#record.refusal = { worker: this.#record.worker, ...problem };
    this.#router?.finish(ending, true);
  }

  #onEndingRecorded(): void {
    const { refusal } = this.#record;
    if (this.#phase === 'cutting') this.#abort(this.#router?.ending ?? 'done');
    else if (this.#phase !== 'refusing' || !refusal) return;
    else if (this.#clientLeft) this.#abort('client_left');
    else if (isHealthRoute(this.match.route) && !this.match.intent.refused) this.#answerHealth();
    else answerForRefusal(this, this.#body, refusal, this.#wasSent, this.front.state, (answer) => this.#answer(answer));
  }

  #answerHealth(): void {
    this.#record.refusal = undefined;
    this.#answer(healthAnswer(this.match.route, this.front.state.ready));
  }

  #answer({ status, fields, body }: { status: number; fields: string[]; body: string | Buffer }): void {
    this.#step('answer');
    this.#record.status = status;
    const cors = fields.includes('access-control-allow-origin')
      ? []
      : corsFieldsFor(this.front.state.appHeaders, this.client.request);
    this.client.answer(
      status,
      this.#record.withRequestId([...fields, ...cors]),
      Buffer.from(body),
      this.#body.hasStalled,
    );
  }

  /** Closes the client's connection and the worker's, so that neither sees a clean end. */
  #abort(ending: Ending): void {
    if (!this.#wasSent) this.#router?.send(['withdraw', null]);
    this.client.abort();
    this.#finish(ending);
  }

  /** Every request ends here, once. */
  #finish(ending: Ending): void {
    if (!this.#step('finish')) return;
    clearTimeout(this.#replyTimer);
    this.#body.stopWaiting();
    this.#share.releaseAll();
    this.#router?.finish(ending);
    this.front.onFinished(this);
    this.tap?.close();
    this.#record.write(this.front, this, this.client.client.address, ending);
  }
}
