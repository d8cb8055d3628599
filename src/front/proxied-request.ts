import type { Exchange, ExchangeListener, ReplyHead } from '../proxy/exchange.js';
import type { Holder, Ticket } from '../routing/tickets.js';
import { ReplyMatch } from '../rules/read-reply.js';
import { type RuleMatch, readRequest } from '../rules/read-request.js';
import { RequestView } from '../rules/request-view.js';
import { repeatCookies, spellRefusal } from '../rules/spell-refusal.js';
import { OWNER_HEADER } from '../sessions/ids.js';
import type { Admission, Ending, Outcome, SavedReply } from '../sessions/intent.js';
import { type FailureKind, noWholeReply, type Refusal, RefusalError, refusal } from '../sessions/refusals.js';
import type { Destination } from '../sessions/worker.js';
import { codeOf, messageOf } from '../system/log.js';
import { requestIdOf, requestLine } from './access-log.js';
import { BudgetShare, TOO_LARGE } from './body-budget.js';
import type { Front, FrontSettings } from './front.js';
import { cookiesToRepeat, failedRun, judgeBody, namesSession, needsBody, needsSettling, outcomeOf } from './outcome.js';
import { isEventStream } from './reply-body.js';
import { type Arrived, readBody, readBodyStart } from './request-body.js';
import { answerFromParts } from './saved-reply.js';

/** A seed or close up to this size is held, so that it can run on if its client leaves. */
const SMALL_BODY_BYTES = 64 * 1024;
const OUR_OWN_SHORTAGE = ['EMFILE', 'ENFILE', 'ENOBUFS', 'ENOMEM', 'EADDRNOTAVAIL'];
const STOPPING = refusal('unavailable', 'The gateway is stopping. Nothing was sent; try again.');
const REJECTED_KINDS = { 400: 'malformed_request', 408: 'request_timeout', 431: 'headers_too_large' } as const;
/** Asks only whether the session is still whole. */
const NOTHING_YET: Outcome = { succeeded: true, ids: [], unfinished: true };
const JSON_TYPE = ['content-type', 'application/json', 'cache-control', 'no-store'];

type Phase = 'identify' | 'admit' | 'forward' | 'settle' | 'relay' | 'answer' | 'finished';

/** One request, through its phases: identify, admit, forward, settle, relay, finish. Their order is a rule. */
export class ProxiedRequest implements ExchangeListener, Holder {
  /** A WebSocket or an event stream that a stopping gateway need not wait for. */
  isEndless = false;
  /** In its front's list. */
  place = 0;
  readonly #front: Front;
  /** A reload does not change the rules under a request. */
  readonly #settings: FrontSettings;
  readonly #exchange: Exchange;
  readonly #share: BudgetShare;
  readonly #startedAtMs = performance.now();
  readonly #requestId: string | undefined;
  #phase: Phase = 'identify';
  #view!: RequestView;
  #ruleMatch!: RuleMatch;
  #ticket: Ticket | undefined = undefined;
  #worker: Destination | undefined = undefined;
  #reruns = 0;
  #status = 0;
  #refused: FailureKind | undefined = undefined;
  #clientLeft = false;
  #wakeReader: (() => void) | undefined = undefined;
  #takesParts = false;
  #hasBody = false;
  /** The client has stopped in the middle of its body, so its connection can carry nothing more. */
  #hasStalled = false;
  #bodyTimer: NodeJS.Timeout | undefined = undefined;
  #touchedAtMs = 0;
  #timer: NodeJS.Timeout | undefined = undefined;

  constructor(front: Front, exchange: Exchange) {
    this.#front = front;
    this.#settings = front.settings;
    this.#exchange = exchange;
    this.#share = new BudgetShare(front.budget);
    this.#requestId = front.settings.accessLog ? requestIdOf(exchange) : undefined;
    exchange.listen(this);
  }

  start(): void {
    const { request } = this.#exchange;
    this.#view = new RequestView(request, this.#settings.rules.bodyBytes);
    this.#identify(request.rejected && refusal(REJECTED_KINDS[request.rejected.status], request.rejected.message));
  }

  /** Runs again each time that more of the body is known. */
  #identify(refused?: Refusal): void {
    const { rules, bodyTimeoutMs } = this.#settings;
    const view = this.#view;
    const { bodyBytes } = this.#exchange.request;
    if (refused) view.forgetBody();
    this.#ruleMatch = readRequest(rules, view, this.#front.state.cookieName);
    const { route, intent } = this.#ruleMatch;
    if (refused) intent.refused = refused;
    const mayHold = !this.#hasBody && bodyBytes > 0 && bodyBytes <= rules.bodyBytes;
    if (intent.refused) this.#admit();
    else if (view.wantsBodyStart) {
      this.#awaitBody(
        readBodyStart(
          this.#exchange,
          bodyTimeoutMs,
          this.#arrived((start, problem) => {
            if (start) view.giveBodyStart(start);
            this.#identify(problem);
          }),
        ),
      );
    } else if (view.wantsBody || (this.#runsOn() && mayHold && bodyBytes <= SMALL_BODY_BYTES)) {
      this.#holdBody((problem) => this.#identify(problem));
    } else if (route.spec.role === 'health' || route.spec.role === 'live') {
      const ok = route.spec.role === 'live' || this.#front.state.ready;
      const fields = ok ? JSON_TYPE : [...JSON_TYPE, 'retry-after', '1'];
      this.#answer(ok ? 200 : 503, fields, Buffer.from(ok ? '{"status":"ok"}' : '{"status":"no worker is ready"}'));
    } else if (route.keepsBody && mayHold && this.#share.keep(bodyBytes)) {
      this.#holdBody((problem) => (problem ? this.#identify(problem) : this.#admit()));
    } else this.#admit();
  }

  #admit(): void {
    const { intent } = this.#ruleMatch;
    if ((intent.role === 'seed' || intent.firstSight) && !this.#share.startWaiting()) intent.cannotWait = true;
    this.#phase = 'admit';
    this.#ticket = this.#front.desk.ticket(intent, this);
    this.#ticket.admit();
  }

  onAdmission(admission: Admission): void {
    if (this.#phase !== 'admit') return;
    this.#share.stopWaiting();
    if ('refusal' in admission && admission.refusal.hangUp) this.#giveUp('done');
    else if ('refusal' in admission) this.#refuse(admission.refusal, 'done');
    else if ('saved' in admission) this.#repeat(admission.saved, admission.owner);
    else {
      const { replyTimeoutMs } = this.#settings;
      const stamp = [OWNER_HEADER, admission.to.id];
      if (this.#requestId) stamp.push('x-request-id', this.#requestId);
      this.#phase = 'forward';
      this.#worker = admission.to;
      this.#takesParts = admission.takesParts === true;
      if (replyTimeoutMs !== Infinity) {
        this.#timer ??= setTimeout(
          () => this.#cut(noWholeReply('limits.reply_timeout passed'), 'worker_dropped'),
          replyTimeoutMs,
        );
      }
      this.#exchange.forward(admission.to, stamp);
    }
  }

  #repeat(saved: SavedReply, owner: string): void {
    const fields = [...saved.headers, OWNER_HEADER, owner];
    if (saved.bytes === undefined || !this.#ticket) {
      this.#ticket?.finish('done');
      this.#answer(saved.status, fields, Buffer.from(saved.body, 'base64'));
      return;
    }
    if (this.#requestId) fields.push('x-request-id', this.#requestId);
    this.#phase = 'relay';
    this.#status = saved.status;
    answerFromParts(this.#exchange, this.#ticket, saved, fields, () => this.#giveUp('done'));
  }

  onUnsent(error: Error): void {
    const code = codeOf(error) ?? error.message;
    this.#phase = 'admit';
    if (this.#clientLeft) this.#giveUp('client_left');
    else if (!OUR_OWN_SHORTAGE.includes(code)) this.#ticket?.retry(code);
    else
      this.#ticket?.withdraw(
        refusal('unavailable', `The gateway cannot open a connection (${code}). Nothing was sent.`),
      );
  }

  onSent(): void {
    const share = this.#share;
    const { heldBytes } = share;
    if (heldBytes === 0 || this.#phase !== 'forward') return;
    share.releaseHeld();
    if (!this.#ruleMatch.route.keepsBody || !share.keep(heldBytes)) this.#view.forgetBody();
  }

  onReply(reply: ReplyHead): void {
    const { rules } = this.#settings;
    const ruleMatch = this.#ruleMatch;
    this.onSent();
    this.#phase = 'settle';
    clearTimeout(this.#timer);
    try {
      const replyMatch = new ReplyMatch(rules, ruleMatch, reply.status);
      replyMatch.readHead(reply, this.#view, this.#front.state.cookieName);
      if (replyMatch.cookieName !== undefined) this.#front.learnCookieName(replyMatch.cookieName);
      const needsNone = ruleMatch.route.spec.role === 'stateless' || ruleMatch.route.spec.role === 'pinned';
      const foundNone = !replyMatch.named && ruleMatch.intent.id === undefined && !needsNone;
      if (ruleMatch.intent.role === 'end' && !namesSession(ruleMatch))
        this.#front.unread.ended(ruleMatch.route, this.#view);
      if (foundNone) this.#front.unread.look(reply, rules, this.#front.state.cookieName);
      const cookies = cookiesToRepeat(rules, this.#view, reply);
      if (cookies.length > 0) this.#exchange.addReplyFields(repeatCookies(cookies));
      if (needsBody(ruleMatch, reply, replyMatch)) this.#checkThenRead(reply, replyMatch);
      else if (!needsSettling(ruleMatch, replyMatch)) this.#relay(reply);
      else this.#settle(reply, outcomeOf(rules, ruleMatch, this.#view, reply, replyMatch));
    } catch (error) {
      this.#withhold(error);
    }
  }

  /** A stream's early events pass before its outcome is known, so its session is checked before them too. */
  #checkThenRead(reply: ReplyHead, replyMatch: ReplyMatch): void {
    const { role } = this.#ruleMatch.intent;
    if (role === 'seed' || role === 'close' || !namesSession(this.#ruleMatch) || !isEventStream(reply)) {
      this.#settleByBody(reply, replyMatch);
      return;
    }
    this.#ticket?.settle(NOTHING_YET, (problem) => {
      if (this.#phase !== 'settle') return;
      if (problem) this.#refuse(problem, 'done');
      else this.#settleByBody(reply, replyMatch);
    });
  }

  #settleByBody(reply: ReplyHead, replyMatch: ReplyMatch): void {
    const { rules } = this.#settings;
    const exchange = this.#exchange;
    judgeBody(rules, this.#ruleMatch, this.#view, {
      exchange,
      reply,
      replyMatch,
      limitBytes: rules.bodyBytes,
      hold: (bytes) => this.#phase === 'settle' && this.#share.hold(bytes, rules.bodyBytes) === undefined,
      release: () => this.#share.releaseHeld(),
      partsTo: this.#takesParts ? this.#ticket : undefined,
      relayPart: (pieces) =>
        new Promise((resolve) => {
          this.#wakeReader = resolve;
          if (this.#clientLeft) resolve();
          else if (this.#phase === 'settle') exchange.relayPart(pieces, resolve);
        }),
    })
      .then(({ outcome, pieces }) => {
        const failure = failedRun(reply, replyMatch);
        if (!failure) this.#settle(reply, outcome, pieces);
        else if (this.#phase === 'settle') this.#runFailed(failure);
      })
      .catch((error) => this.#withhold(error));
  }

  /** The worker has finished the request and says that it failed, so no part of it is still running there. */
  #runFailed(failure: Refusal): void {
    if (this.#ruleMatch.intent.id !== undefined || !this.#rewind(failure.message)) {
      this.#refuse(failure, 'worker_dropped');
      return;
    }
    this.#ticket?.finish('done');
    this.#admit();
  }

  /** Makes the request ready to be sent again, if its route allows one more run, and says whether it did. */
  #rewind(why: string): boolean {
    const { body } = this.#view;
    const limit = this.#ruleMatch.route.spec.rerun?.limit ?? 0;
    const isWithWorker = this.#phase === 'forward' || this.#phase === 'settle';
    const hasBody = body !== undefined || this.#exchange.request.bodyBytes === 0;
    if (this.#reruns >= limit || !isWithWorker || this.#clientLeft || !hasBody) return false;
    if (!this.#exchange.rewind(body)) return false;
    if (this.#phase === 'settle') this.#share.releaseHeld();
    this.#phase = 'admit';
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const fields = { worker_id: this.#worker?.id, route: this.#ruleMatch.route.spec.match[0], run: ++this.#reruns };
    this.#front.log.warn(fields, `a run failed, and may be repeated: ${why}`);
    return true;
  }

  #settle(reply: ReplyHead, outcome: Outcome, pieces?: Buffer[]): void {
    if (this.#phase !== 'settle') return;
    const { route, intent } = this.#ruleMatch;
    if (intent.role === 'seed' && outcome.succeeded) {
      // A WebSocket has an ID of the gateway's making, which is not the one that its rules meant to learn.
      const hasOwnId = intent.id !== undefined && !(reply.status === 101 && route.bodyLearners.length > 0);
      this.#front.unread.seeded(route, hasOwnId || outcome.ids.length > 0, this.#settings.rules);
    }
    this.#ticket?.settle(outcome, (problem) => {
      if (this.#phase !== 'settle') return;
      if (problem) this.#refuse(problem, 'done');
      else this.#relay(reply, pieces);
    });
  }

  #relay(reply: ReplyHead, pieces?: Buffer[]): void {
    if (this.#clientLeft) {
      this.#giveUp('unseen');
      return;
    }
    this.#phase = 'relay';
    this.#status = reply.status;
    this.isEndless = reply.status === 101 || (this.#exchange.request.method === 'GET' && isEventStream(reply));
    if (this.isEndless) this.#ticket?.markEndless?.();
    if (this.#phase !== 'relay') return;
    if (reply.status === 101) this.onClientData();
    this.#view.forgetBody();
    this.#share.releaseKept();
    // Other pieces may sit in the client's socket until the reply's end, and are paid for until then.
    if (pieces && isEventStream(reply)) this.#share.releaseHeld();
    this.#exchange.relay(pieces);
  }

  onClientData(): void {
    const nowMs = performance.now();
    if (this.#touchedAtMs > 0 && nowMs - this.#touchedAtMs < Math.min(1000, this.#settings.idleTimeoutMs / 20)) return;
    this.#touchedAtMs = nowMs;
    this.#ticket?.touch();
  }

  onClientLeft(): void {
    this.#clientLeft = true;
    this.#wakeReader?.();
    const withWorker = this.#phase === 'forward' || this.#phase === 'settle';
    if (!withWorker || !this.#runsOn() || !this.#exchange.selfContained) this.#giveUp('client_left');
  }

  onWorkerFailed(error: Error): void {
    const reason = codeOf(error) ?? error.message;
    if (this.#rewind(`no whole reply came (${reason})`)) this.#ticket?.retry(reason, true);
    else this.#cut(noWholeReply(reason), 'worker_dropped');
  }

  onCut(problem: Refusal): void {
    // A refusal that is on its way already tells the client more than a closed connection would.
    if (this.#phase !== 'answer') this.#cut(problem, 'done');
  }

  onRevoked(problem: Refusal): void {
    if (this.#phase === 'forward' && this.#exchange.recall()) this.onUnsent(new Error(problem.message));
    else if (this.#phase !== 'admit' && this.#phase !== 'answer') this.#cut(problem, 'link_broke');
  }

  /** The gateway is stopping, and can wait no longer. */
  stop(): void {
    const problem = refusal('worker_failed', 'The gateway stopped before the reply came. The request may have run.');
    this.#cut(this.#exchange.sent ? problem : STOPPING, 'gateway_stopped');
  }

  onDone(): void {
    this.#finish('done');
  }

  /** A seed or close runs on without its client, so that the record and the worker agree on its outcome. */
  #runsOn(): boolean {
    const { role, lastsAsStream } = this.#ruleMatch.intent;
    return (role === 'seed' && !lastsAsStream) || role === 'close';
  }

  #cut(problem: Refusal, ending: Ending): void {
    if (this.#phase === 'finished') return;
    if (this.#phase === 'relay') this.#ticket?.finish(ending, () => this.#giveUp(ending));
    else if (this.#phase === 'answer' || this.#phase === 'identify') this.#giveUp(ending);
    else if (this.#exchange.sent) this.#refuse(problem, ending);
    // The session may never hear of this refusal. After a closed connection the client resends, and the call counts once.
    else if (this.#ruleMatch.intent.call !== undefined && ending !== 'done') this.#giveUp(ending);
    else {
      this.#exchange.recall();
      this.#ticket?.withdraw();
      this.#refuse(problem, ending);
    }
  }

  #withhold(error: unknown): void {
    if (this.#phase !== 'settle') return;
    const problem = error instanceof RefusalError ? error.refusal : refusal('worker_failed', messageOf(error));
    this.#front.log.error({ worker_id: this.#worker?.id }, problem.message);
    this.#refuse(problem, 'worker_dropped');
  }

  /** The reservation is finished first, so that the client's next request finds the consequences recorded. */
  #refuse(problem: Refusal, ending: Ending): void {
    this.#phase = 'answer';
    this.#refused = problem.kind;
    this.#ticket?.finish(ending, () => this.#phase === 'answer' && this.#spell(problem));
  }

  #spell(problem: Refusal): void {
    const view = this.#view;
    if (!this.#hasBody && (this.#exchange.sent || this.#hasStalled)) view.forgetBody();
    const named = { worker: this.#worker, ...problem };
    const spell = () => spellRefusal(this.#settings.rules, this.#ruleMatch, view, named, this.#front.state.cookieName);
    const { status, fields, body } = spell();
    if (!view.wantsBody || this.#clientLeft) {
      this.#answer(status, fields, Buffer.from(body));
      return;
    }
    this.#holdBody(() => {
      const full = spell();
      this.#answer(full.status, full.fields, Buffer.from(full.body));
    });
  }

  #answer(status: number, fields: string[], body: Buffer): void {
    this.#phase = 'answer';
    if (this.#clientLeft) {
      this.#giveUp('client_left');
      return;
    }
    this.#status = status;
    this.#exchange.answer(
      status,
      this.#requestId ? [...fields, 'x-request-id', this.#requestId] : fields,
      body,
      this.#hasStalled,
    );
  }

  #holdBody(done: (problem?: Refusal) => void): void {
    const { rules, bodyTimeoutMs } = this.#settings;
    const share = this.#share;
    if (this.#exchange.request.bodyBytes > rules.bodyBytes) {
      done(TOO_LARGE);
      return;
    }
    const pay = (bytes: number) => {
      if (this.#phase === 'finished') return STOPPING;
      return share.keptBytes > 0 ? undefined : share.hold(bytes, rules.bodyBytes);
    };
    const arrived = this.#arrived((body, problem) => {
      this.#hasBody = body !== undefined;
      if (body) this.#view.giveBody(body);
      else share.releaseHeld();
      done(problem);
    });
    this.#awaitBody(readBody(this.#exchange, bodyTimeoutMs, pay, arrived));
  }

  #arrived(next: Arrived): Arrived {
    return (bytes, problem) => {
      this.#hasStalled ||= problem?.kind === 'request_timeout';
      if (this.#phase !== 'finished') next(bytes, problem);
    };
  }

  #awaitBody(timer: NodeJS.Timeout | undefined): void {
    if (timer) this.#bodyTimer = timer;
  }

  #giveUp(ending: Ending): void {
    if (!this.#exchange.sent) this.#ticket?.withdraw();
    this.#exchange.abort();
    this.#finish(ending);
  }

  /** Every request ends here, once. */
  #finish(ending: Ending): void {
    if (this.#phase === 'finished') return;
    this.#phase = 'finished';
    clearTimeout(this.#timer);
    clearTimeout(this.#bodyTimer);
    this.#share.stopWaiting();
    this.#share.releaseHeld();
    this.#share.releaseKept();
    this.#ticket?.finish(ending);
    const front = this.#front;
    const durationMs = performance.now() - this.#startedAtMs;
    front.metrics.record(this.#status, durationMs, this.#refused);
    front.finished(this);
    if (!this.#requestId) return;
    const line = {
      request_id: this.#requestId,
      ...requestLine(this.#exchange, this.#ruleMatch, this.#view),
      worker_id: this.#worker?.id,
      status: this.#status,
      refusal: this.#refused,
      ending: ending === 'done' ? undefined : ending,
      duration_ms: Math.round(durationMs * 10) / 10,
    };
    front.log.info(line, 'request');
  }
}
