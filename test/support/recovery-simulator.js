// Drives the production session registry with recovery on through one seeded interleaving. Each session's state is the
// list of the calls that a worker has applied. Whenever a client sees a call succeed, the state of the worker that
// answered must be exactly the calls that this client has seen succeed.
import { BrokenJournal, callsToOmit, entriesOf, summarize } from '../../src/journal/summary.js';
import { SessionRegistry } from '../../src/owners/registry.js';
import { deliverAnswers } from '../../src/routing/answers.js';
import { hashId } from '../../src/sessions/ids.js';
import { isDrained } from '../../src/sessions/placement.js';
import { Load } from '../../src/sessions/worker.js';
import { Disk, random } from './world.js';

const QUIET = { debug() {}, info() {}, warn() {}, error() {} };
const CLIENTS = 3;

export class RecoverySimulation {
  now = 1_000_000;
  disk = Object.assign(new Disk(), { journals: new Map() });
  processes = [];
  clients = [];
  requests = new Set();
  /** Replays and closes on their way, each a generator that takes one step at a time. */
  tasks = new Set();
  violations = [];
  seen = new Set();

  constructor(seed) {
    this.dice = random(seed);
    const { pick, chance } = this.dice;
    /** Only workers die or drain in a gentle run, and so it may lose next to nothing. */
    this.isGentle = chance(0.25);
    /** Replies that do not show the state, as a counter's "ok" does not, leave the comparison nothing to find. */
    this.isBlind = chance(0.7);
    this.marksDelivery = chance(0.5) || undefined;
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
    const run = { dead: false, workers: new Map(living.map(({ id }) => [id, this.workerFor(id)])) };
    const mounted = this.disk.mount(run, this.check);
    const later = (task) => run.dead || this.tasks.add(task);
    this.run = run;
    run.registry = new SessionRegistry({
      ...mounted,
      policy: this.policy,
      workers: {
        get: (id) => run.workers.get(id),
        all: () => run.workers.values(),
        verify: (id, done) => done(this.notice(id)),
        confirm: (id) => run.workers.has(id),
      },
      closer: { available: true, close: (to, id, _, done) => later(this.close(this.process(to.id), id, done)) },
      replayer: { replay: (plan, to, done) => later(this.replay(mounted.journals, plan, this.process(to.id), done)) },
      onRebuild: ({ isMove, failure }) => this.seen.add(failure ?? (isMove ? 'moved' : 'recovered')),
      log: QUIET,
      now: () => this.now,
    });
    this.disk.unreadable = false;
    run.registry.adopt();
  }

  /** An ID that has been forgotten can start another session. */
  incarnation(hash) {
    return `${hash} ${this.disk.record(hash)?.acquired_at}`;
  }

  /** Like many real apps, it starts afresh for a session that it has never seen. Gives the reply. */
  apply(process, { target: id, body: call }) {
    const state = process.states.get(id) ?? [];
    // A seed is safe to repeat, so one that came to nothing leaves no trace.
    if (call !== 'seed') process.hasHeld.add(this.incarnation(hashId(id)));
    process.states.set(id, call === 'seed' ? state : [...state, call]);
    return this.isBlind ? 'ok' : process.states.get(id).join();
  }

  *close(process, id, done) {
    process.states.delete(id);
    yield;
    done();
  }

  *replay(journals, { hash, calls, awaited }, process, done) {
    const fail = (cause) => done({ ids: [], failure: { cause, message: '' } });
    let entries;
    let omitted;
    try {
      const summary = summarize(journals.lines(hash));
      if (summary.calls !== calls) throw new BrokenJournal('cut short');
      omitted = callsToOmit(summary, awaited);
      entries = [...entriesOf(journals.lines(hash))].filter(({ call }) => !omitted.has(call));
    } catch (error) {
      return fail(error.code === 'EMFILE' ? undefined : 'rebuild_failed');
    }
    const why = entries.findLast(({ type }) => type === 'try')?.why;
    const id = this.incarnation(hash);
    this.check(!process.hasHeld.has(id), 'a rebuild goes to a worker that has never held the session');
    process.hasHeld.add(id);
    const replies = new Map();
    for (const { type, call, request, reply } of entries) {
      if (!process.alive) {
        this.seen.add(why === 'move' ? 'death during a move' : 'death during a rebuild');
        return fail(undefined);
      }
      if (type === 'call') replies.set(call, this.apply(process, request));
      if (type === 'reply' && replies.get(call) !== reply.body) return fail('replay_diverged');
      if (type === 'call') yield;
    }
    done({ ids: [] });
  }

  /** Calls often look alike, so that a resend cannot be told from the next call by its bytes. */
  nextCall(client) {
    const { pick, chance } = this.dice;
    if (!client.isSeeded) return 'seed';
    return !this.isGentle && chance(0.03) ? 'poison' : pick(['a', 'a', 'b', `c${this.now}`]);
  }

  send(client) {
    const { id } = client;
    const { run, marksDelivery } = this;
    if (client.call === undefined) Object.assign(client, { call: this.nextCall(client), mustResend: false });
    const role = client.call === 'seed' ? 'seed' : 'use';
    const journal = { method: 'POST', target: id, fields: [], body: client.call };
    const call = role === 'use' ? Number.parseInt(hashId(client.call).slice(0, 8), 16) : undefined;
    const request = { client, journal, phase: 'waiting', reruns: 0, kills: 0 };
    client.request = request;
    this.requests.add(request);
    request.reservation = run.registry.reserve(
      { role, id, call, journal, marksDelivery },
      { receive: (answer) => run.dead || !this.requests.has(request) || this.receive(request, answer) },
    );
  }

  /** What a front does with each answer (see src/front/proxied-request.ts). */
  receive(request, [name, value]) {
    const { phase } = request;
    if (name === 'admission' && value.to)
      Object.assign(request, { phase: 'admitted', admission: value, to: this.process(value.to.id) });
    else if (name === 'admission') this.refuse(request, value.refusal, 'done');
    else if (name === 'settled' && phase !== 'settling') return;
    else if (name === 'settled' && !value) request.phase = 'settled';
    else if (phase === 'settled' || phase === 'delivered') this.breakOff(request, 'done');
    else if (!value.sendAgain || (phase !== 'waiting' && !this.retry(request))) this.refuse(request, value, 'done');
  }

  retry(request) {
    if (!request.admission.mayResend || ++request.reruns > 8) return false;
    request.reservation.send(['retry', 'ECONNRESET', request.phase !== 'admitted']);
    request.phase = 'waiting';
    return true;
  }

  advance(request) {
    const { chance } = this.dice;
    const { client, journal, to, phase, admission } = request;
    if (!this.isGentle && chance(0.03)) this.breakOff(request, 'front_killed');
    else if (phase === 'admitted' && !to.alive) {
      request.phase = 'waiting';
      request.reservation.send(['retry', 'ECONNREFUSED', false]);
    } else if (phase === 'admitted') {
      Object.assign(request, { phase: 'sent', reply: this.apply(to, journal), state: to.states.get(client.id) });
      if (journal.body !== 'poison') return;
      this.check(++request.kills <= 3, 'a call kills three workers at most');
      this.kill(to);
    } else if (phase === 'sent' && (!to.alive || (!this.isGentle && chance(0.03)))) {
      if (!this.retry(request)) this.refuse(request, { kind: 'worker_failed' }, 'worker_dropped');
    } else if (phase === 'sent') {
      request.phase = 'settling';
      request.reservation.send(['settle', { succeeded: true, ids: [], reply: { status: 200, body: request.reply } }]);
    } else if (phase === 'settled') {
      if (admission.mark) this.mark(admission.mark);
      request.phase = 'delivered';
      if (journal.body === 'seed') client.isSeeded = true;
      else client.seen.push(journal.body);
      this.check(
        request.state.join() === client.seen.join(),
        "the owner's state is the calls that its client saw succeed",
      );
      client.call = client.request = undefined;
    } else if (phase === 'delivered') this.finish(request, 'done');
  }

  mark({ path, line }) {
    const { journals, full } = this.disk;
    if (full) journals.delete(path);
    else if (journals.has(path)) journals.set(path, journals.get(path) + line);
  }

  finish(request, ending) {
    if (request.phase === 'waiting' && ending === 'done') request.reservation.send(['withdraw', null]);
    request.reservation.send(['finish', ending, false]);
    this.requests.delete(request);
  }

  /** A refusal reaches its client only once the gateway has recorded it. The client then goes on without the call. */
  refuse(request, { kind }, ending) {
    const { client } = request;
    this.finish(request, ending);
    if (this.run.dead) return this.lostConnection(request);
    client.call = client.request = undefined;
    if (kind !== 'session_lost') return;
    const cause = this.disk.record(hashId(client.id))?.cause;
    this.seen.add(cause);
    const isBadLuck = ['call_kills_workers', 'rebuild_failed'].includes(cause) || !client.isSeeded;
    this.check(!this.isGentle || isBadLuck, "a worker's death loses no session");
    this.clients.splice(this.clients.indexOf(client), 1);
  }

  breakOff(request, ending) {
    this.finish(request, ending);
    this.lostConnection(request);
  }

  /** Most clients send the call again. One that gives up a call whose reply was recorded cannot be told from one that got it. */
  lostConnection({ client, phase }) {
    if (phase === 'delivered') return;
    client.request = undefined;
    client.mustResend ||= phase === 'settling' || phase === 'settled';
    if (!client.mustResend && this.dice.chance(0.15)) client.call = undefined;
  }

  restart() {
    for (const request of this.requests) this.lostConnection(request);
    this.requests.clear();
    this.tasks.clear();
    this.run.dead = true;
    this.boot();
  }

  tick() {
    this.run.registry.tick();
    for (const { id, state, load } of this.run.workers.values())
      if (state === 'draining' && isDrained(load, this.now, 0) && !this.run.dead) this.kill(this.process(id));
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
    else if (roll < 184) this.now += below(2000);
    else if (roll < 191) this.notice(pick(workers).id);
    else if (roll < 194) this.kill(this.process(pick(workers).id));
    else if (roll < 195) {
      Object.assign(pick(workers), { state: 'draining', movesSessions: true });
      this.spawn();
    } else if (this.isGentle) return;
    else if (roll < 198) Object.assign(this.disk, { full: chance(0.15), unreadable: chance(0.15) });
    else this.disk.crashIn = 1 + below(6);
    deliverAnswers();
  }

  /** With no more faults and no more clients, everything must go back to nothing. */
  quiesce() {
    Object.assign(this.disk, { full: false, unreadable: false, crashIn: Infinity });
    if (this.run.dead) this.restart();
    for (const request of [...this.requests]) this.finish(request, 'client_left');
    for (const { id } of this.processes) this.notice(id);
    const { registry, workers } = this.run;
    for (let round = 0; round < 8; round++) {
      this.now += 1e6;
      registry.tick();
      for (const task of this.tasks) while (this.tasks.has(task)) this.runTask(task);
      deliverAnswers();
    }
    const loads = [...workers.values()].flatMap(({ load }) => [load.reserved, load.inFlight, load.sessions.open]);
    // One mark says that journals are kept.
    const left = [...loads, registry.recoveryCounts().rebuilding, this.disk.journals.size, this.disk.marks.size - 1];
    this.check(
      left.every((count) => count === 0),
      `journals, seats and marks return to zero (${left})`,
    );
  }

  play(steps) {
    for (let step = 0; step < steps && this.violations.length === 0; step++) this.step();
    for (const type of this.disk.tornWrites) this.seen.add(`crash at ${type}`);
    if (this.disk.refusedWrites > 0) this.seen.add('full disk');
    if (this.violations.length === 0) this.quiesce();
    return this;
  }
}
