// Drives the production fronts and session registry through one seeded interleaving, and checks the promise after every step.
import { vi } from 'vitest';
import { SessionRegistry } from '../../src/owners/registry.js';
import { deliverAnswers } from '../../src/routing/answers.js';
import { CallsInFlight } from '../../src/routing/calls-in-flight.js';
import { hashId } from '../../src/sessions/ids.js';
import { Load } from '../../src/sessions/worker.js';
import * as waiting from '../../src/system/wait.js';
import { plant } from './faults.js';
import { Exchange, FrontProcess, promisesSettled, rulesWith } from './front-world.js';
import { random } from './random.js';
import { Disk, QUIET, Violation } from './world.js';

const IDS = ['a', 'b', 'c', 'd'];
const WITH_WORKER = ['connecting', 'sent', 'replied'];
const RULES = rulesWith();

class Simulation {
  now = 1_000_000;
  disk = new Disk();
  /** The truth about each worker: whether it lives, and whose state it holds. */
  processes = [];
  requests = new Set();
  appCloses = [];
  violations = [];
  /** By ID: until when a close that its client saw must hold. */
  fences = new Map();
  /** Records whose state the gateway has had freed, and records that an interrupted call has spoilt. */
  freed = new Set();
  spoilt = new Set();
  /** By record: the calls that reached the worker, and whose clients left before the reply. */
  brokenCalls = new Map();
  known = [...IDS];
  seen = new Set();

  constructor(seed) {
    this.dice = random(seed);
    const { pick, chance } = this.dice;
    /** Its clients share one session and leave most of their calls, so that it has several broken calls at once. */
    this.isImpatient = chance(0.2);
    this.turnEndChance = pick([1, 0.5, 0.15]);
    this.policy = {
      closeRetryWindowMs: 1000,
      lingerMs: pick([500, 3000]),
      idleTimeoutMs: pick([800, 5000]),
      maxLifetimeMs: pick([Infinity, 4000]),
      afterEnd: pick(['owner', 'lost']),
      repeatedSeed: chance(0.1) ? 'refuse' : 'owner',
      serialize: chance(0.2),
      lockTimeoutMs: 3000,
      queueTimeoutMs: 2000,
      queueLimit: 4,
      maxSessions: pick([1, 2, Infinity]),
      sessionLimit: Infinity,
      pastSessionLimit: Infinity,
    };
    this.spawn();
    this.spawn();
    this.boot();
  }

  check = (holds, promise) => holds || this.run?.dead || this.violations.push(promise);

  spawn() {
    const process = { id: String(this.processes.length).padStart(32, '0'), alive: true, holds: new Set() };
    this.processes.push(process);
    if (this.run) this.enrol(process);
  }

  enrol({ id }) {
    this.run.workers.set(id, { id, name: id, address: { path: id }, state: 'ready', load: new Load() });
  }

  boot() {
    const run = { dead: false, workers: new Map(), turnEnds: [] };
    this.run = run;
    for (const process of this.processes) if (process.alive) this.enrol(process);
    const verify = (id, done) => {
      this.notice(id);
      done();
    };
    const confirm = (id) => {
      if (this.process(id).isReplaced) this.notice(id);
      return run.workers.has(id);
    };
    run.registry = new SessionRegistry({
      ...this.disk.mount(run, this.check),
      policy: this.policy,
      workers: {
        get: (id) => run.workers.get(id),
        all: () => run.workers.values(),
        verify,
        confirm,
      },
      closer: { available: true, close: (to, id, _, done) => run.dead || this.appCloses.push({ to, id, done, run }) },
      log: QUIET,
      now: () => this.now,
    });
    // A gateway that cannot read its files does not start, so the next try finds a disk that can be read.
    this.disk.unreadable = false;
    run.registry.adopt();
    run.calls = new CallsInFlight();
    run.fronts = [0, 1, 2].map(() => new FrontProcess(RULES, run.registry, run.calls));
  }

  notice(id) {
    if (!this.process(id).alive && this.run.workers.delete(id)) this.run.registry.recheckAll();
  }

  process(id) {
    return this.processes.find((process) => process.id === id);
  }

  record(id) {
    return this.disk.record(hashId(id));
  }

  incarnation(id) {
    const record = this.record(id);
    return record && `${record.session_id} ${record.acquired_at}`;
  }

  begin() {
    const { pick, chance } = this.dice;
    const role = pick(['seed', 'seed', 'use', 'use', 'use', 'end', 'close']);
    const anyId = role !== 'close' && chance(0.2) ? undefined : pick(role === 'seed' ? IDS : this.known);
    const id = this.isImpatient && role !== 'close' && role !== 'end' ? IDS[0] : anyId;
    // A POST is a tracked call, and a GET is not. Calls with one target look alike.
    const isCall = role === 'use' || role === 'end';
    const call = isCall && chance(0.7) ? `/${role}/${role === 'use' ? pick([1, 2]) : 1}` : undefined;
    const { run } = this;
    const request = { role, id, call, caller: pick(['x', 'x', 'y']), followers: new Set(), front: pick(run.fronts) };
    const method = isCall && call === undefined ? 'GET' : 'POST';
    const target = isCall ? (call ?? `/${role}/read`) : role === 'seed' && chance(0.2) ? '/seed/with-key' : `/${role}`;
    const fields = ['authorization', request.caller, ...(id === undefined ? [] : ['x-id', id])];
    const whileAlive = (see) => (value) => run.dead || see(value);
    request.exchange = new Exchange(
      { method, target, fields },
      {
        onForward: whileAlive((to) => this.admitted(request, to)),
        onReply: whileAlive(() => this.passed(request)),
        onAnswer: whileAlive((kind) => this.answered(request, kind)),
        onBreak: whileAlive(() => this.requests.delete(request)),
      },
    );
    this.requests.add(request);
    request.front.front.serve(request.exchange);
  }

  admitted(request, to) {
    const { id, role } = request;
    this.seen.add('to');
    request.to = this.process(to.id);
    if (id === undefined) return;
    const record = this.record(id);
    request.incarnation = this.incarnation(id);
    this.check(
      record ? record.owner === request.to.id : role === 'close',
      'nothing reaches a worker other than its owner',
    );
    if (role === 'close') {
      const { saved_reply: saved } = record ?? {};
      this.check(saved?.caller !== hashId(request.caller), 'a repeated close gets the saved reply');
      return;
    }
    this.check(!(this.now < this.fences.get(id)), 'nothing is admitted past a fence');
    this.check(!this.spoilt.has(request.incarnation), 'an interrupted session is not served');
    this.check(!this.brokenCalls.get(request.incarnation)?.has(request.call), 'no broken call is applied again');
    if (role === 'seed') this.freed.delete(request.incarnation);
    this.check(!this.freed.has(request.incarnation), 'nothing reaches state that the gateway has freed');
    for (const other of this.running(request.incarnation)) if (other !== request) other.followers.add(request.call);
  }

  answered({ id, call, damage, hasReplied }, kind) {
    this.seen.add(kind);
    if (hasReplied && damage) this.seen.add(`withheld after ${damage}`);
    // Its client carries on without the call, so the session's state lacks it.
    if (call !== undefined && id !== undefined && kind === 'unavailable') this.spoil(this.incarnation(id));
  }

  /** The calls that a worker has been given for a record, and whose replies have not passed yet. */
  running(incarnation) {
    const isRunning = ({ role, exchange }) => ['use', 'end'].includes(role) && WITH_WORKER.includes(exchange.stage);
    return [...this.requests].filter((each) => incarnation && each.incarnation === incarnation && isRunning(each));
  }

  spoil(incarnation) {
    if (incarnation) this.spoilt.add(incarnation);
  }

  /** The worker frees this ID's state, which the calls that it is running may then miss. */
  free(worker, id, why) {
    for (const request of this.running(this.incarnation(id))) if (request.to.id === worker.id) request.damage = why;
  }

  /** Moves one request on by one stage, or breaks it off. */
  advance(request) {
    const { chance, pick } = this.dice;
    const { role, id, to, exchange } = request;
    const { stage } = exchange;
    if (stage === 'waiting') return chance(0.3) && this.leave(request);
    if (stage === 'connecting' && !to.alive && !to.isReplaced) {
      request.damage = undefined;
      return exchange.failToConnect();
    }
    if (stage === 'connecting') {
      exchange.send();
      if (to.isReplaced) request.damage = 'another process answered';
      if (role === 'seed' && id !== undefined) {
        const elsewhere = this.processes.some((other) => other !== to && other.alive && other.holds.has(id));
        this.check(!elsewhere, 'an ID has one owner');
        to.holds.add(id);
      }
      return;
    }
    if (this.isImpatient && stage === 'sent' && request.call && chance(0.6)) return this.leave(request);
    if (chance(0.15) || (stage === 'sent' && !to.alive && !to.isReplaced))
      return this[
        pick(
          stage === 'sent' ? ['drop', 'drop', 'killFront', 'leave', 'leave', 'leave'] : ['killFront', 'leave', 'leave'],
        )
      ](request);
    if (stage === 'sent') this.reply(request);
    else if (stage === 'passing') {
      exchange.flush();
      this.requests.delete(request);
    }
  }

  reply(request) {
    const { chance, pick } = this.dice;
    const { role, id, to } = request;
    const succeeded = chance(0.85);
    const mint = () =>
      chance(0.1) && this.known.length > IDS.length ? pick(this.known.slice(IDS.length)) : `minted-${this.now}`;
    const minted = id === undefined || (role === 'seed' && chance(0.3)) ? mint() : undefined;
    const closes = role === 'close' && succeeded;
    const before = id && this.run.registry.parts.table.peek(hashId(id));
    if (closes) to.holds.delete(before?.id ?? id);
    if (closes) this.free(to, id, "its client's close");
    const fenceEndsAt = closes && before?.session?.state !== 'fenced' && this.now + this.policy.closeRetryWindowMs;
    Object.assign(request, { hasReplied: true, minted, fenceEndsAt });
    request.exchange.reply({ status: succeeded ? 200 : 500, fields: minted ? ['x-id', minted] : [] });
  }

  passed({ role, id, to, incarnation, damage, minted, fenceEndsAt }) {
    if (incarnation && (role === 'use' || role === 'end')) {
      this.check(!damage && !this.spoilt.has(incarnation), 'no reply of a damaged session is passed on as whole');
      if (this.record(id)?.state === 'expired') this.seen.add('passed after expiry');
    }
    if (minted) {
      this.check(this.record(minted)?.owner === to.id, 'an ID that a client saw was recorded first');

      this.known.push(minted);
    }
    if (fenceEndsAt) this.fences.set(id, fenceEndsAt);
  }

  drop(request) {
    this.interrupt(request);
    request.exchange.dropByWorker();
  }

  killFront({ front }) {
    const { fronts, registry, calls } = this.run;
    const requests = [...this.requests].filter((each) => each.front === front);
    const running = requests.filter(({ exchange }) => exchange.stage === 'sent');
    for (const request of requests) this.requests.delete(request);
    front.kill();
    fronts[fronts.indexOf(front)] = new FrontProcess(RULES, registry, calls);
    // The primary ends the front's requests one by one. A request that slips in between two of them is cut by the second.
    this.passMessages();
    for (const request of running) this.interrupt(request);
  }

  leave(request) {
    const { stage, hasLeft } = request.exchange;
    if (hasLeft) return;
    request.exchange.leave();
    this.passMessages();
    // A gateway that dies while it records this has a call in flight, but no client that could be misled about it.
    if (this.run.dead) this.requests.delete(request);
    else if (stage === 'sent') this.broke(request);
  }

  passMessages() {
    deliverAnswers();
    const waiting = () => this.run.fronts.find(({ hasMessages }) => hasMessages);
    for (let front = waiting(); front; front = waiting()) front.deliver();
  }

  /** Lets the gateway do all that it can by itself. */
  async runGateway() {
    do {
      this.passMessages();
      await promisesSettled();
    } while (this.run.fronts.some(({ hasMessages }) => hasMessages));
  }

  async endTurn() {
    for (const task of this.run.turnEnds.splice(0)) task();
    await this.runGateway();
  }

  /** Any call that looks the same may be its resend, even one that was admitted before the break was known. */
  broke({ call, incarnation, followers }) {
    if (call === undefined || !incarnation) return;
    if (followers.has(call)) this.spoil(incarnation);
    const calls = (this.brokenCalls.get(incarnation) ?? new Set()).add(call);
    this.brokenCalls.set(incarnation, calls);
    if (calls.size > 1) this.seen.add('several broken calls');
  }

  interrupt({ call, exchange, incarnation }) {
    if (call !== undefined && incarnation && exchange.stage === 'sent') this.spoilt.add(incarnation);
  }

  /** An app's close reaches its worker in one step, and its answer comes back in another. */
  advanceAppClose(close, mayFail) {
    if (close.arrived) {
      this.appCloses.splice(this.appCloses.indexOf(close), 1);
      return close.done(close.failure);
    }
    close.arrived = true;
    this.free(close.to, close.id, "the gateway's close");
    close.failure = mayFail && this.dice.chance(0.1) ? 'status 500' : undefined;
    // A close that fails for good is reported; the worker's state is then beyond the gateway's promise.
    this.process(close.to.id).holds.delete(close.id);
    if (!close.failure && IDS.includes(close.id)) this.freed.add(this.incarnation(close.id) ?? 'none');
  }

  /** A release matters most while a call of its session runs. */
  idsToRelease() {
    const busy = this.known.filter((id) => this.running(this.incarnation(id)).length > 0);
    return busy.length > 0 ? busy : this.known;
  }

  releaseByHand(id) {
    const { registry } = this.run;
    const fence = this.dice.chance(0.5);
    try {
      const entry = registry.parts.reaper.lookup(hashId(id));
      if (!entry) return;
      if (!fence) for (const name of [entry, ...(entry.aliases ?? [])]) this.fences.delete(name.id);
      if (this.running(this.incarnation(id)).length > 0) this.seen.add('release under a call');
      registry.release(entry.hash, fence, () => {});
    } catch (error) {
      if (error.code !== 'EMFILE') throw error;
    }
  }

  /** An expiry matters most while a call of its session runs. */
  passTime() {
    const { maxLifetimeMs } = this.policy;
    const hasCall = this.known.some((id) => this.running(this.incarnation(id)).length > 0);
    const outlives = hasCall && maxLifetimeMs < Infinity && this.dice.chance(0.3);
    this.now += outlives ? maxLifetimeMs : this.dice.below(900);
    if (outlives) this.run.registry.tick();
  }

  restart() {
    this.seen.add('crash');
    // An end that a full disk kept from being written is forgotten, and its session counts as open again.
    this.mayPassCap ||= this.disk.refusedWrites > 0;
    for (const request of this.requests) this.interrupt(request);
    this.requests.clear();
    this.appCloses = [];
    this.run.dead = true;
    this.boot();
  }

  step() {
    const { below, pick, chance } = this.dice;
    const roll = below(100);
    this.now++;
    if (this.run.dead) this.restart();
    else if (roll < 22) this.begin();
    else if (roll < 74) this.requests.size > 0 && this.advance(pick([...this.requests]));
    else if (roll < 82) this.appCloses.length > 0 && this.advanceAppClose(pick(this.appCloses), true);
    else if (roll < 87) this.run.registry.tick();
    else if (roll < 92) this.passTime();
    else if (roll < 94) this.notice(pick(this.processes).id);
    else if (roll < 95) {
      // Where a master replaces its child, the address goes on answering.
      const victim = pick(this.processes);
      if (victim.alive) Object.assign(victim, { alive: false, isReplaced: chance(0.5) });
      if (this.processes.filter(({ alive }) => alive).length < 3) this.spawn();
    } else if (roll < 96) this.releaseByHand(pick(this.idsToRelease()));
    else if (roll < 98) Object.assign(this.disk, { full: chance(0.25), unreadable: chance(0.25) });
    else if (chance(0.7)) this.disk.crashIn = 1 + below(5);
    else this.run.dead = true;
  }

  /** With no more faults and no more clients, everything must go back to nothing. */
  async quiesce() {
    Object.assign(this.disk, { full: false, unreadable: false, crashIn: Infinity });
    if (this.run.dead) this.restart();
    for (const front of [...this.run.fronts]) this.killFront({ front });
    await this.runGateway();
    const { registry, workers } = this.run;
    for (let round = 0; round < 8; round++) {
      this.now += 10_000;
      registry.tick();
      while (this.appCloses.length > 0) this.advanceAppClose(this.appCloses[0], false);
    }
    await this.endTurn();
    const loads = [...workers.values()].flatMap(({ load }) => [
      load.reserved,
      load.inFlight,
      ...Object.values(load.sessions),
    ]);
    const { table, waiting, underWay, assignments } = registry.parts;
    const held = [
      table.size,
      [...table.entries()].length,
      Number(!waiting.isEmpty),
      underWay.size,
      assignments.keyCount,
    ];
    const left = [...loads, ...held, this.requests.size, this.disk.files.size, this.disk.marks.length];
    this.check(
      left.every((count) => count === 0),
      'locks, waiters and reservations return to zero',
    );
    this.check(
      this.processes.every(({ alive, holds }) => !alive || holds.size === 0),
      'no state outlives its record',
    );
  }

  async play(steps) {
    for (let step = 0; step < steps && this.violations.length === 0; step++) {
      this.step();
      await this.runGateway();
      // Several steps often share a turn of the event loop, and so one batch of marks.
      if (this.dice.chance(this.turnEndChance)) await this.endTurn();
      for (const { load } of this.mayPassCap ? [] : this.run.workers.values())
        this.check(load.sessions.open + load.reserved <= this.policy.maxSessions, 'no cap is passed');
    }
    for (const place of this.disk.tornBatches) this.seen.add(`crash at write ${place} of a batch`);
    if (this.disk.failedReads > 0) this.seen.add('failed read');
    if (this.violations.length === 0) await this.quiesce();
    return this;
  }
}

/**
 * Rejects at the first broken promise, naming its seed. Gives the kinds of event that the runs met. The seeds are played from
 * `first` on and then from 1, so a test of a planted fault saves time if it begins with a seed that has shown the fault.
 */
export async function simulate({ seeds, first = 1, steps = 200, World = Simulation }) {
  const seen = new Set();
  // Only a simulator may make time pass.
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  plant(waiting, 'sleep', () => (ms, value) => new Promise((resolve) => setTimeout(resolve, ms, value)));
  try {
    for (let played = 0; played < seeds; played++) {
      const seed = ((first - 1 + played) % seeds) + 1;
      const simulation = await new World(seed).play(steps);
      if (simulation.violations.length > 0) throw new Violation(`seed ${seed} breaks: ${simulation.violations[0]}`);
      for (const kind of simulation.seen) seen.add(kind);
      vi.clearAllTimers();
      await new Promise(setImmediate);
    }
  } finally {
    vi.useRealTimers();
  }
  return seen;
}
