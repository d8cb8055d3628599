// Drives the production fronts, session registry and recovery through one seeded interleaving. Each session's state is the
// list of the calls that a worker has applied. Whenever a client sees a call succeed, the state of the worker that
// answered must be exactly the calls that this client has seen succeed.
import { vi } from 'vitest';
import { SessionRegistry } from '../../src/owners/registry.js';
import { fieldValue } from '../../src/proxy/fields.js';
import { JournalRecorder } from '../../src/recovery/recording/recorder.js';
import { JournalRecovery } from '../../src/recovery/recovery.js';
import { JournalReplayer } from '../../src/recovery/replay/replayer.js';
import { RiskyTools } from '../../src/recovery/risky-tools.js';
import { RebuildTally } from '../../src/recovery/tally.js';
import { deliverAnswers } from '../../src/routing/answers.js';
import { CallsInFlight } from '../../src/routing/calls-in-flight.js';
import { hashId } from '../../src/sessions/ids.js';
import { isDrained } from '../../src/sessions/placement.js';
import { Load } from '../../src/sessions/worker.js';
import { Exchange, FrontProcess, headOf, promisesSettled, rulesWith } from './front-world.js';
import { random } from './random.js';
import { Disk, QUIET } from './world.js';

const NO_TOOLS = new RiskyTools();
const CLIENTS = 3;
const RULES = rulesWith({ recover: 'replay' });

/** The ways in which a client can make a call, with a reply that is whole or an event stream. Each changes the session all the same. */
const CALL_FORMS = [
  { method: 'POST', path: '/whole' },
  { method: 'POST', path: '/stream' },
  { method: 'GET', path: '/whole', fields: ['accept', 'text/event-stream'] },
  { method: 'GET', path: '/stream' },
];

export class RecoverySimulation {
  now = 1_000_000;
  disk = Object.assign(new Disk(), { journals: new Map() });
  processes = [];
  clients = [];
  requests = new Set();
  /** Replays and closes on their way, each a generator that takes one step at a time. */
  tasks = new Set();
  tally = new RebuildTally();
  violations = [];
  seen = new Set();

  constructor(seed) {
    this.dice = random(seed);
    const { pick, chance } = this.dice;
    /** Only workers die or drain in a gentle run, and so it may lose next to nothing. */
    this.isGentle = chance(0.25);
    /** Replies that do not show the state, as a counter's "ok" does not, leave the comparison nothing to find. */
    this.isBlind = chance(0.7);
    /** A front on another host cannot mark a reply in the journal. */
    this.marksDelivery = chance(0.5);
    this.policy = {
      ...{ closeRetryWindowMs: 1000, lingerMs: 1000, idleTimeoutMs: 1e6, maxLifetimeMs: Infinity, afterEnd: 'owner' },
      ...{ repeatedSeed: 'owner', serialize: false, lockTimeoutMs: 1e5, queueTimeoutMs: 1e5, queueLimit: 9 },
      ...{ maxSessions: pick([3, Infinity]), sessionLimit: Infinity, pastSessionLimit: Infinity },
      recovery: { rebuilds: true, maxBytes: 1e6, budgetBytes: 1e9, timeoutMs: 1e5 },
    };
    this.spawn();
    this.spawn();
    this.boot();
  }

  check = (holds, promise) => holds || this.run?.dead || this.violations.push(promise);

  spawn() {
    const id = String(this.processes.length).padStart(32, '0');
    this.processes.push({ id, alive: true, states: new Map(), hasHeld: new Set() });
    this.run?.workers.set(id, this.workerFor(id));
  }

  workerFor(id) {
    return { id, name: id, address: { path: id }, state: 'ready', load: new Load() };
  }

  process(id) {
    return this.processes[Number(id)];
  }

  kill(process) {
    if (!process.alive) return;
    process.alive = false;
    if (this.processes.filter(({ alive }) => alive).length < 3) this.spawn();
  }

  notice(id) {
    if (!this.process(id).alive && this.run.workers.delete(id)) this.run.registry.recheckAll();
    return this.run.workers.has(id);
  }

  boot() {
    const living = this.processes.filter(({ alive }) => alive);
    const run = { dead: false, turnEnds: [], workers: new Map(living.map(({ id }) => [id, this.workerFor(id)])) };
    const mounted = this.disk.mount(run, this.check);
    const later = (task) => run.dead || this.tasks.add(task);
    this.run = run;
    const context = {
      ...mounted,
      policy: this.policy,
      workers: {
        get: (id) => run.workers.get(id),
        all: () => run.workers.values(),
        verify: (id, done) => done(this.notice(id)),
        confirm: (id) => run.workers.has(id),
      },
      closer: { available: true, close: (to, id, _, done) => later(this.close(this.process(to.id), id, done)) },
      log: QUIET,
      now: () => this.now,
    };
    run.registry = new SessionRegistry(context, undefined, (parts) => {
      const replayer = this.replayerOf(mounted.journals, later);
      return new JournalRecovery({
        ...parts,
        files: mounted.journals,
        replayer,
        riskyTools: NO_TOOLS,
        tickSoon() {},
        tally: this.tally,
      });
    });
    this.disk.unreadable = false;
    run.registry.adopt();
    run.calls = new CallsInFlight();
    run.fronts = [this.newFront(), this.newFront()];
    /** The fronts whose death the primary has yet to learn of. */
    run.deadFronts = new Set();
  }

  newFront() {
    const { disk, run } = this;
    const append = (path, line) => {
      if (disk.full || !disk.journals.has(path)) throw new Error('the line cannot be written');
      if (!run.dead) disk.journals.set(path, disk.journals.get(path) + line);
    };
    const files = { append, remove: (path) => run.dead || disk.journals.delete(path) };
    return new FrontProcess(RULES, run.registry, run.calls, new JournalRecorder(this.marksDelivery, files));
  }

  /** The production replayer, whose calls reach the simulated workers, each in a step of its own. */
  replayerOf(files, later) {
    let isMove;
    const connect = ({ path }) => {
      const during = isMove ? 'a move' : 'a rebuild';
      return { send: (outgoing) => this.replayedCall(this.process(path), outgoing, during, later), close() {} };
    };
    const settings = () => ({ rules: RULES, riskyTools: NO_TOOLS, timeoutMs: this.policy.recovery.timeoutMs });
    const replayer = new JournalReplayer(files, settings, connect);
    const replay = (plan, to, done) => {
      if (this.run.dead) return;
      const { hasHeld } = this.process(to.id);
      const session = this.incarnation(plan.hash);
      this.check(!hasHeld.has(session), 'a rebuild goes to a worker that has never held the session');
      hasHeld.add(session);
      isMove = this.disk.journals.get(plan.hash)?.endsWith('"why":"move"}\n');
      replayer.replay(plan, to, done);
    };
    return { replay };
  }

  replayedCall(process, { target, fields }, during, later) {
    let reply;
    const simulation = this;
    const head = new Promise((resolve, reject) => {
      function* run() {
        yield;
        if (!process.alive) {
          simulation.seen.add(`death during ${during}`);
          return reject(new Error('ECONNRESET'));
        }
        reply = simulation.apply(process, target, fieldValue(fields, 'x-id'));
        resolve(headOf(reply.fields, { status: 200 }));
      }
      const task = run();
      task.next();
      later(task);
    });
    const nextEvent = async () => reply.events.shift();
    return {
      head,
      answered: head.catch(() => {}),
      wholeBody: async () => Buffer.from(reply.body),
      nextEvent,
      drain: async () => {},
      destroy() {},
    };
  }

  /** An ID that has been forgotten can start another session. */
  incarnation(hash) {
    return `${hash} ${this.disk.record(hash)?.acquired_at}`;
  }

  /** Like many real apps, it starts afresh for a session that it has never seen. Gives the reply. */
  apply(process, target, id) {
    const call = target.split('/').at(-1);
    const state = process.states.get(id) ?? [];
    // A seed is safe to repeat, so one that came to nothing leaves no trace.
    if (call !== 'seed') process.hasHeld.add(this.incarnation(hashId(id)));
    process.states.set(id, call === 'seed' ? state : [...state, call]);
    const text = this.isBlind ? 'ok' : `[${process.states.get(id)}]`;
    if (!target.startsWith('/stream')) return { fields: [], body: text };
    return {
      fields: ['content-type', 'text/event-stream'],
      body: `data: ${text}\n\n`,
      events: [['message', Buffer.from(text)]],
    };
  }

  *close(process, id, done) {
    process.states.delete(id);
    yield;
    done();
  }

  /** Calls often look alike, so that a resend cannot be told from the next call by its bytes. */
  nextCall(client) {
    const { pick, chance } = this.dice;
    if (!client.isSeeded) return { name: 'seed', target: '/seed' };
    const name = !this.isGentle && chance(0.03) ? 'poison' : pick(['a', 'a', 'b', `c${this.now}`]);
    const form = pick(CALL_FORMS);
    return { ...form, name, target: `${form.path}/${name}` };
  }

  send(client) {
    const { run } = this;
    if (client.call === undefined) Object.assign(client, { call: this.nextCall(client), mustResend: false });
    const { call } = client;
    const request = { client, call, kills: 0, front: this.dice.pick(run.fronts) };
    const whileAlive = (see) => (value) => run.dead || !this.requests.has(request) || see(value);
    request.exchange = new Exchange(
      { ...call, fields: ['x-id', client.id, ...(call.fields ?? [])] },
      {
        onReply: whileAlive(() => this.delivered(request)),
        onAnswer: whileAlive((kind) => this.refused(request, kind)),
        onBreak: whileAlive(() => this.lostConnection(request)),
      },
    );
    client.request = request;
    this.requests.add(request);
    request.front.front.serve(request.exchange);
  }

  advance(request) {
    const { chance } = this.dice;
    const { client, call, exchange, front } = request;
    const { stage } = exchange;
    const to = exchange.to && this.process(exchange.to.id);
    if (!this.isGentle && chance(0.015)) this.killFront(front);
    else if (stage === 'connecting' && !to.alive) exchange.failToConnect();
    else if (stage === 'connecting') {
      exchange.send();
      Object.assign(request, { reply: this.apply(to, call.target, client.id), state: to.states.get(client.id) });
      if (call.name !== 'poison') return;
      this.check(++request.kills <= 3, 'a call kills three workers at most');
      this.kill(to);
    } else if (stage === 'sent' && (!to.alive || (!this.isGentle && chance(0.03)))) exchange.dropByWorker();
    else if (stage === 'sent') {
      request.hasReplied = true;
      exchange.reply(request.reply);
    } else if (stage === 'passing' && exchange.isWhole) {
      exchange.flush();
      this.requests.delete(request);
    } else front.deliver();
  }

  delivered(request) {
    const { client, call, state } = request;
    request.isAnswered = true;
    if (call.name === 'seed') client.isSeeded = true;
    else client.seen.push(call.name);
    this.check(state.join() === client.seen.join(), "the owner's state is the calls that its client saw succeed");
    client.call = client.request = undefined;
  }

  /** The client goes on without the call. */
  refused(request, kind) {
    const { client } = request;
    request.isAnswered = true;
    client.call = client.request = undefined;
    if (kind !== 'session_lost') return;
    const cause = this.disk.record(hashId(client.id))?.cause;
    this.seen.add(cause);
    const isBadLuck = ['call_kills_workers', 'rebuild_failed'].includes(cause) || !client.isSeeded;
    this.check(!this.isGentle || isBadLuck, "a worker's death loses no session");
    this.clients.splice(this.clients.indexOf(client), 1);
  }

  killFront(front) {
    const { fronts } = this.run;
    for (const request of [...this.requests]) if (request.front === front) this.lostConnection(request);
    front.isAlive = false;
    this.run.deadFronts.add(front);
    fronts[fronts.indexOf(front)] = this.newFront();
  }

  noticeFront(front) {
    this.run.deadFronts.delete(front);
    front.kill();
  }

  /** Most clients send the call again. One that gives up a call whose reply was recorded cannot be told from one that got it. */
  lostConnection(request) {
    const { client, isAnswered, hasReplied } = request;
    this.requests.delete(request);
    if (isAnswered) return;
    client.request = undefined;
    client.mustResend ||= hasReplied;
    if (!client.mustResend && this.dice.chance(0.15)) client.call = undefined;
  }

  restart() {
    for (const request of [...this.requests]) this.lostConnection(request);
    this.tasks.clear();
    vi.clearAllTimers();
    this.run.dead = true;
    this.boot();
  }

  pass(timeMs) {
    this.now += timeMs;
    vi.advanceTimersByTime(timeMs);
  }

  tick() {
    this.run.registry.tick();
    for (const { id, state, load } of this.run.workers.values())
      if (state === 'draining' && isDrained(load, this.now, 0) && !this.run.dead) this.kill(this.process(id));
  }

  endTurn() {
    for (const task of this.run.turnEnds.splice(0)) task();
  }

  runTask(task) {
    if (task.next().done) this.tasks.delete(task);
  }

  step() {
    const { below, pick, chance } = this.dice;
    const roll = below(200);
    const workers = [...this.run.workers.values()];
    this.now++;
    if (this.clients.length < CLIENTS) this.clients.push({ id: `s${this.now}`, seen: [] });
    const client = pick(this.clients);
    if (this.run.dead) this.restart();
    else if (roll < 30) client.request || this.send(client);
    else if (roll < 125) this.requests.size > 0 && this.advance(pick([...this.requests]));
    else if (roll < 165) this.tasks.size > 0 && this.runTask(pick([...this.tasks]));
    else if (roll < 180) this.tick();
    else if (roll < 184) this.pass(below(2000));
    else if (roll < 191) this.notice(pick(workers).id);
    else if (roll < 194) this.kill(this.process(pick(workers).id));
    else if (roll < 195) {
      Object.assign(pick(workers), { state: 'draining', movesSessions: true });
      this.spawn();
    } else if (this.isGentle) return;
    else if (roll < 198) Object.assign(this.disk, { full: chance(0.15), unreadable: chance(0.15) });
    else this.disk.crashIn = 1 + below(6);
  }

  /** With no more faults and no more clients, everything must go back to nothing. */
  async quiesce() {
    Object.assign(this.disk, { full: false, unreadable: false, crashIn: Infinity });
    if (this.run.dead) this.restart();
    for (const front of [...this.run.fronts]) this.killFront(front);
    for (const front of this.run.deadFronts) this.noticeFront(front);
    for (const { id } of this.processes) this.notice(id);
    const { registry, workers } = this.run;
    for (let round = 0; round < 8; round++) {
      this.pass(1e6);
      registry.tick();
      for (await promisesSettled(); this.tasks.size > 0; await promisesSettled()) this.runTask([...this.tasks][0]);
    }
    this.endTurn();
    const loads = [...workers.values()].flatMap(({ load }) => [load.reserved, load.inFlight, load.sessions.open]);
    // One mark says that journals are kept.
    const left = [
      ...loads,
      registry.parts.recovery.counts.rebuilding,
      this.run.calls.size,
      this.disk.journals.size,
      this.disk.marks.length - 1,
    ];
    this.check(
      left.every((count) => count === 0),
      `journals, seats and marks return to zero (${left})`,
    );
  }

  async play(steps) {
    for (let step = 0; step < steps && this.violations.length === 0; step++) {
      this.step();
      if (this.dice.chance(0.4)) this.endTurn();
      deliverAnswers();
      await promisesSettled();
      // Most messages between the processes arrive before anything else happens.
      for (const front of this.run.fronts) if (front.hasMessages && this.dice.chance(0.6)) front.deliver();
      for (const front of this.run.deadFronts) if (this.dice.chance(0.03)) this.noticeFront(front);
      await promisesSettled();
    }
    const { recovered, moved, failed } = this.tally;
    for (const [kind, count] of Object.entries({ recovered, moved, ...failed })) if (count > 0) this.seen.add(kind);
    for (const type of this.disk.tornWrites) this.seen.add(`crash at ${type}`);
    for (const place of this.disk.tornBatches) this.seen.add(`crash at write ${place} of a batch`);
    if (this.disk.refusedWrites > 0) this.seen.add('full disk');
    if (this.violations.length === 0) await this.quiesce();
    return this;
  }
}
