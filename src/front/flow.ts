import type { Exchange, ExchangeListener, ReplyHead } from '../proxy/exchange.js';
import { Facts } from '../rules/facts.js';
import { Findings } from '../rules/read-reply.js';
import { type Reading, readRequest } from '../rules/read-request.js';
import { spellRefusal } from '../rules/spell-refusal.js';
import type { Admission, Ending, Holder, Outcome, Ticket } from '../sessions/desk.js';
import { hashId, OWNER_HEADER, randomId, shortHash } from '../sessions/ids.js';
import { type FailureKind, type Refusal, RefusalError, refusal } from '../sessions/refusals.js';
import { codeOf, messageOf } from '../system/log.js';
import type { Front, FrontSettings } from './front.js';
import { judgeBody, needsBody, needsSettling, outcomeOf } from './outcome.js';
import { isEventStream } from './reply-body.js';

/** A seed or close up to this size is held, so that it can run on if its client leaves. */
const SMALL_BODY_BYTES = 64 * 1024;
const OUR_OWN_SHORTAGE = ['EMFILE', 'ENFILE', 'ENOBUFS', 'ENOMEM', 'EADDRNOTAVAIL'];
const TOO_LARGE = refusal('too_large', "The body is larger than limits.body, and this route's rules read it.");
const NO_BUDGET = refusal('unavailable', 'Held bodies fill limits.body_budget. Nothing was sent; try again.');
const STOPPING = refusal('unavailable', 'The gateway is stopping. Nothing was sent; try again.');
const JSON_TYPE = ['content-type', 'application/json', 'cache-control', 'no-store'];

type Phase = 'identify' | 'admit' | 'forward' | 'settle' | 'relay' | 'answer' | 'finished';

/** One request, through its phases: identify, admit, forward, settle, relay, finish. Their order is a rule. */
export class Flow implements ExchangeListener, Holder {
  /** A WebSocket or an event stream that a stopping gateway need not wait for. */
  isEndless = false;
  /** In its front's list. */
  place = 0;
  readonly #front: Front;
  /** A reload does not change the rules under a request. */
  readonly #settings: FrontSettings;
  readonly #exchange: Exchange;
  readonly #startedAtMs = performance.now();
  readonly #requestId: string | undefined;
  #phase: Phase = 'identify';
  #facts!: Facts;
  #reading!: Reading;
  #ticket: Ticket | undefined = undefined;
  #worker: string | undefined = undefined;
  #status = 0;
  #refused: FailureKind | undefined = undefined;
  #clientLeft = false;
  #wakeReader: (() => void) | undefined = undefined;
  #heldBytes = 0;
  #waitingBytes = 0;
  #touchedAtMs = 0;
  #timer: NodeJS.Timeout | undefined = undefined;

  constructor(front: Front, exchange: Exchange) {
    this.#front = front;
    this.#settings = front.settings;
    this.#exchange = exchange;
    this.#requestId = front.settings.accessLog ? requestIdOf(exchange) : undefined;
    exchange.listen(this);
  }

  identify(body?: Buffer, refused?: Refusal): void {
    const { rules } = this.#settings;
    const { request } = this.#exchange;
    this.#facts = new Facts(request, rules.bodyBytes, body);
    if (refused) this.#facts.forgetBody();
    this.#reading = readRequest(rules, this.#facts, this.#front.news.cookieName);
    const { route, intent } = this.#reading;
    if (refused) intent.refused = refused;
    const mustRunOn = this.#runsOn() && request.bodyBytes > 0 && request.bodyBytes <= SMALL_BODY_BYTES;
    if (!body && !intent.refused && (this.#facts.wantsBody || mustRunOn)) {
      this.#holdBody((held, problem) => this.identify(held, problem));
    } else if (route.spec.role === 'health' || route.spec.role === 'live') {
      const ok = route.spec.role === 'live' || this.#front.news.ready;
      const fields = ok ? JSON_TYPE : [...JSON_TYPE, 'retry-after', '1'];
      this.#answer(ok ? 200 : 503, fields, Buffer.from(ok ? '{"status":"ok"}' : '{"status":"no worker is ready"}'));
    } else this.#admit();
  }

  #admit(): void {
    const { intent } = this.#reading;
    const { budget, desk } = this.#front;
    if (this.#heldBytes > 0 && (intent.role === 'seed' || intent.firstSight)) {
      this.#waitingBytes = this.#heldBytes;
      budget.waitingBytes += this.#heldBytes;
      if (budget.waitersOverdrawn) intent.cannotWait = true;
    }
    this.#phase = 'admit';
    this.#ticket = desk.ticket(intent, this);
    this.#ticket.admit();
  }

  onAdmission(admission: Admission): void {
    if (this.#phase !== 'admit') return;
    this.#stopWaiting();
    if ('refusal' in admission && admission.refusal.hangUp) this.#giveUp('done');
    else if ('refusal' in admission) this.#refuse(admission.refusal, 'done');
    else if ('saved' in admission) {
      const { status, headers, body } = admission.saved;
      this.#ticket?.finish('done');
      this.#answer(status, [...headers, OWNER_HEADER, admission.owner], Buffer.from(body, 'base64'));
    } else {
      const { replyTimeoutMs } = this.#settings;
      const stamp = [OWNER_HEADER, admission.to.id];
      if (this.#requestId) stamp.push('x-request-id', this.#requestId);
      this.#phase = 'forward';
      this.#worker = admission.to.id;
      if (replyTimeoutMs !== Infinity) {
        this.#timer ??= setTimeout(() => this.onWorkerFailed(new Error('limits.reply_timeout passed')), replyTimeoutMs);
      }
      this.#exchange.forward(admission.to, stamp);
    }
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
    if (this.#heldBytes === 0 || this.#phase !== 'forward') return;
    this.#facts.forgetBody();
    this.#release();
  }

  onReply(reply: ReplyHead): void {
    const { rules } = this.#settings;
    const reading = this.#reading;
    this.onSent();
    this.#phase = 'settle';
    clearTimeout(this.#timer);
    try {
      const findings = new Findings(rules, reading);
      findings.readHead(reply, this.#facts, this.#front.news.cookieName);
      if (findings.cookieName !== undefined) this.#front.learnCookieName(findings.cookieName);
      const foundNone = !findings.named && reading.intent.id === undefined && reading.route.spec.role !== 'stateless';
      if (foundNone) this.#front.unread.look(reply, rules, this.#front.news.cookieName);
      if (needsBody(reading, reply, findings)) this.#settleByBody(reply, findings);
      else if (!needsSettling(reading, reply, findings)) this.#relay(reply);
      else this.#settle(reply, outcomeOf(rules, reading, this.#facts, reply, findings));
    } catch (error) {
      this.#withhold(error);
    }
  }

  #settleByBody(reply: ReplyHead, findings: Findings): void {
    const { rules } = this.#settings;
    const exchange = this.#exchange;
    judgeBody(rules, this.#reading, this.#facts, {
      exchange,
      reply,
      findings,
      limitBytes: rules.bodyBytes,
      hold: (bytes) => this.#phase === 'settle' && this.#hold(bytes) === undefined,
      release: () => this.#release(),
      relayPart: (pieces) =>
        new Promise((resolve) => {
          this.#wakeReader = resolve;
          if (this.#clientLeft) resolve();
          else if (this.#phase === 'settle') exchange.relayPart(pieces, resolve);
        }),
    })
      .then(({ outcome, pieces }) => this.#settle(reply, outcome, pieces))
      .catch((error) => this.#withhold(error));
  }

  #settle(reply: ReplyHead, outcome: Outcome, pieces?: Buffer[]): void {
    if (this.#phase !== 'settle') return;
    const { route, intent } = this.#reading;
    if (intent.role === 'seed' && outcome.succeeded) {
      this.#front.unread.seeded(route, intent.id !== undefined || outcome.ids.length > 0, this.#settings.rules);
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
    if (reply.status === 101) this.onClientData();
    this.#exchange.relay(pieces);
    this.#release();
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
    const problem = `The worker got the request, but no whole reply came (${codeOf(error) ?? error.message}). It may have run.`;
    this.#cut(refusal('worker_failed', problem), 'worker_dropped');
  }

  onCut(problem: Refusal): void {
    this.#cut(problem, 'done');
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
    const { role, lastsAsStream } = this.#reading.intent;
    return (role === 'seed' && !lastsAsStream) || role === 'close';
  }

  #cut(problem: Refusal, ending: Ending): void {
    if (this.#phase === 'finished') return;
    if (this.#phase === 'relay') this.#ticket?.finish(ending, () => this.#giveUp(ending));
    else if (this.#phase === 'answer' || this.#phase === 'identify') this.#giveUp(ending);
    else {
      if (!this.#exchange.sent) this.#ticket?.withdraw();
      this.#facts.forgetBody();
      this.#refuse(problem, ending);
    }
  }

  #withhold(error: unknown): void {
    if (this.#phase !== 'settle') return;
    const problem = error instanceof RefusalError ? error.refusal : refusal('worker_failed', messageOf(error));
    this.#front.log.error({ worker_id: this.#worker }, problem.message);
    this.#refuse(problem, 'worker_dropped');
  }

  /** The ticket is finished first, so that the client's next request finds the consequences recorded. */
  #refuse(problem: Refusal, ending: Ending): void {
    this.#phase = 'answer';
    this.#refused = problem.kind;
    this.#ticket?.finish(ending, () => this.#phase === 'answer' && this.#spell(problem));
  }

  #spell(problem: Refusal): void {
    const facts = this.#facts;
    if (this.#exchange.sent) facts.forgetBody();
    const spell = () => spellRefusal(this.#settings.rules, this.#reading, facts, problem, this.#front.news.cookieName);
    const { status, fields, body } = spell();
    if (!facts.wantsBody || this.#clientLeft) {
      this.#answer(status, fields, Buffer.from(body));
      return;
    }
    this.#holdBody((held) => {
      if (held) facts.giveBody(held);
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
    this.#exchange.answer(status, this.#requestId ? [...fields, 'x-request-id', this.#requestId] : fields, body);
  }

  #holdBody(done: (body: Buffer | undefined, problem?: Refusal) => void): void {
    if (this.#exchange.request.bodyBytes > this.#settings.rules.bodyBytes) {
      done(undefined, TOO_LARGE);
      return;
    }
    let problem: Refusal | undefined;
    const accept = (bytes: number) => {
      problem = this.#phase === 'finished' ? STOPPING : this.#hold(bytes);
      return problem === undefined;
    };
    this.#exchange.holdBody(accept, (body) => {
      if (problem) this.#release();
      if (this.#phase !== 'finished') done(body, problem);
    });
  }

  #hold(bytes: number): Refusal | undefined {
    if (this.#heldBytes + bytes > this.#settings.rules.bodyBytes) return TOO_LARGE;
    if (!this.#front.budget.take(bytes)) return NO_BUDGET;
    this.#heldBytes += bytes;
    return undefined;
  }

  #release(): void {
    this.#front.budget.give(this.#heldBytes);
    this.#heldBytes = 0;
  }

  #stopWaiting(): void {
    this.#front.budget.waitingBytes -= this.#waitingBytes;
    this.#waitingBytes = 0;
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
    this.#stopWaiting();
    this.#release();
    this.#ticket?.finish(ending);
    const front = this.#front;
    const durationMs = performance.now() - this.#startedAtMs;
    front.tally.record(this.#status, durationMs, this.#refused);
    front.finished(this);
    if (!this.#requestId) return;
    const { route, intent, source } = this.#reading;
    const line = {
      request_id: this.#requestId,
      client: this.#exchange.clientAddress || undefined,
      method: this.#exchange.request.method,
      // A query, and a path that a rule reads, can hold a session ID.
      path: source?.spec.path ?? this.#facts.rawPath,
      role: route.spec.role,
      session: intent.id === undefined ? undefined : shortHash(hashId(intent.id)),
      worker_id: this.#worker,
      status: this.#status,
      refusal: this.#refused,
      ending: ending === 'done' ? undefined : ending,
      duration_ms: Math.round(durationMs * 10) / 10,
    };
    front.log.info(line, 'request');
  }
}

function requestIdOf(exchange: Exchange): string {
  const given = exchange.request.header('x-request-id');
  return given !== undefined && /^[\x21-\x7e]{1,128}$/.test(given) ? given : randomId();
}
