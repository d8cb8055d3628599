// What lies around a simulated gateway's fronts, which are the production ones. An `Exchange` stands for an engine with a
// client on one side and a worker's connection on the other, and a simulator decides when each of those acts.
import { parseConfig } from '../../src/config/load.js';
import { Front } from '../../src/front/front.js';
import { BatchReader, BatchWriter } from '../../src/front-processes/batches.js';
import { OrderedRouter } from '../../src/front-processes/ordered-router.js';
import { fieldValue } from '../../src/proxy/fields.js';
import { deliverAnswers } from '../../src/routing/answers.js';
import { RemoteRouter, RouterServer } from '../../src/routing/remote-router.js';
import { compileRules } from '../../src/rules/rules.js';
import { ERROR_HEADER } from '../../src/sessions/ids.js';
import { QUIET } from './world.js';

const CLIENT = { address: '', secure: false, trusted: true, isTrustedProxy: () => false };
const STATE = { ready: true, cookieName: undefined, appHeaders: {} };

/** A session's ID is in `x-id`, in requests and in replies. */
export function rulesWith(settings = {}) {
  const routes = [
    { match: 'POST /seed', role: 'seed' },
    { match: 'POST /seed/with-key', role: 'seed', owns: 'key' },
    { match: '/end/*', role: 'end' },
    { match: 'POST /close', role: 'close' },
    // A GET of these changes its session, so it is tracked like a POST.
    { match: ['/whole/*', '/stream/*'], safe: false },
  ];
  const sessions = { preset: 'none', id: { header: 'x-id' }, interrupted: 'lose', routes, close: false, ...settings };
  const { rules, ruleOptions } = parseConfig({ workers: { command: 'app {socket}' }, sessions }, '/');
  return compileRules(rules, ruleOptions);
}

export function headOf(fields, rest) {
  return { fields, header: (name) => fieldValue(fields, name), ...rest };
}

export function newFront(rules, router, recorder) {
  const limits = { bodyBudgetBytes: 1e9, bodyTimeoutMs: 1e9, replyTimeoutMs: Infinity, idleTimeoutMs: 1e9 };
  const primary = { router, log: QUIET, onTrouble() {}, onReport() {} };
  const front = new Front({ rules, accessLog: false, ...limits }, STATE, primary, recorder);
  // Sampling draws on the real clock, and decides nothing.
  front.sampler.begin = () => undefined;
  return front;
}

const CONFIRM = 'confirm';

/** A front in a process of its own. Its messages to and from the primary wait until `deliver` passes them. */
export class FrontProcess {
  isAlive = true;
  #toPrimary = [];
  #toFront = [];
  #confirmations = [];

  /** All fronts of a gateway share `calls`. */
  constructor(rules, router, calls, recorder) {
    // Each message is spelled and read again, as between the real processes.
    const longForm = recorder ? 'v8' : 'json';
    const postTo = (queue) => {
      const [writer, reader] = [new BatchWriter(longForm), new BatchReader(longForm, (message) => queue.push(message))];
      return (message) => reader.push(writer.write([message]));
    };
    this.server = new RouterServer(new OrderedRouter(router, calls, this), postTo(this.#toFront));
    this.router = new RemoteRouter(postTo(this.#toPrimary));
    this.front = newFront(rules, this.router, recorder);
  }

  get hasMessages() {
    return this.isAlive && this.#toPrimary.length + this.#toFront.length > 0;
  }

  /** Passes one message each way. */
  deliver() {
    const toFront = this.isAlive && this.#toFront.shift();
    if (toFront === CONFIRM) this.#toPrimary.push(CONFIRM);
    else if (toFront) this.router.receive(toFront);
    deliverAnswers();
    if (this.isAlive && this.#toPrimary.length > 0) this.#hear(this.#toPrimary.shift());
  }

  confirm(done) {
    this.#confirmations.push(done);
    this.#toFront.push(CONFIRM);
  }

  /** The front is dead, and the primary learns of it now. It still reads what the front has written. */
  kill() {
    this.isAlive = false;
    for (const message of this.#toPrimary.splice(0)) this.#hear(message);
    this.server.finishAll('front_killed');
    for (const done of this.#confirmations.splice(0)) done();
  }

  #hear(message) {
    if (message === CONFIRM) this.#confirmations.shift()();
    else this.server.receive(message);
  }
}

/** Lets every promise go on that can. */
export function promisesSettled() {
  return new Promise(process.nextTick);
}

/**
 * One request. Its `stage` is `waiting` for the gateway, `connecting` to the worker `to`, `sent`, `replied` once the worker
 * has, `passing` once the client has a reply, or `over`. The `watcher` hears what the client and the worker would see:
 * `onForward(to)`, `onReply(status)` for a worker's reply, `onAnswer(kind)` for the gateway's own, and `onBreak()`.
 */
export class Exchange {
  stage = 'waiting';
  client = CLIENT;
  hasWholeRequest = true;
  hasReplyBegun = false;
  to = undefined;
  #listener;
  #worker;
  #reply;

  constructor({ method = 'POST', target, fields = [], body = '' }, watcher) {
    this.body = Buffer.from(body);
    this.request = headOf(fields, { method, target, websocket: false, bodyBytes: this.body.length });
    this.watcher = watcher;
  }

  // What the simulator does.

  failToConnect() {
    this.stage = 'waiting';
    this.#worker.listener.onUnsent(Object.assign(new Error(), { code: 'ECONNREFUSED' }));
  }

  send() {
    this.stage = 'sent';
    this.#worker.sent = true;
    this.#worker.listener.onSent();
  }

  reply({ status = 200, fields = [], body = '' }) {
    const isStream = fieldValue(fields, 'content-type') === 'text/event-stream';
    this.stage = 'replied';
    // Some replies come whole with their heads.
    if (this.request.target.length % 2 === 0) this.#worker.arrivedBytes = body.length;
    this.#reply = { status, pieces: body === '' ? [] : [Buffer.from(body)] };
    this.#worker.listener.onReply(
      headOf(isStream ? fields : [...fields, 'content-length', `${body.length}`], { status }),
    );
  }

  dropByWorker() {
    this.stage = 'waiting';
    this.#worker.listener.onWorkerFailed(Object.assign(new Error(), { code: 'ECONNRESET' }));
  }

  leave() {
    this.hasLeft = true;
    this.#listener.onClientLeft();
  }

  /** The last of the reply has been written, if the front has given all of it. */
  flush() {
    if (!this.isWhole) return;
    this.stage = 'over';
    this.#listener.onDone();
  }

  // What the front does.

  listen(listener) {
    this.#listener = listener;
  }

  holdBody(accept, done) {
    done(accept(this.body.length) ? this.body : undefined);
  }

  forward(to, _fields, _body, listener) {
    const drop = () => {
      if (this.stage !== 'passing' && this.stage !== 'over') this.stage = 'waiting';
    };
    this.#worker = { listener, sent: false, drop, readReply: (next) => next(this.#reply.pieces.shift()) };
    this.stage = 'connecting';
    this.to = to;
    this.watcher.onForward?.(to);
    return this.#worker;
  }

  relayPart(_fields, _pieces, flushed) {
    const isFirst = !this.hasReplyBegun;
    this.stage = 'passing';
    this.hasReplyBegun = true;
    if (isFirst) this.watcher.onReply(this.#reply.status);
    flushed?.();
  }

  relay() {
    this.isWhole = true;
    this.relayPart();
  }

  answer(_status, fields) {
    this.stage = 'passing';
    this.isWhole = true;
    this.watcher.onAnswer(fieldValue(fields, ERROR_HEADER) ?? 'saved');
  }

  abort() {
    const { stage } = this;
    this.stage = 'over';
    this.watcher.onBreak(stage);
  }
}
