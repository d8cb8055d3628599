// The fleet's simulator with recovery on, and hosts that keep leaving. Most faults are aimed at a step of a hand-over.
// A session's state is the list of the calls that its worker has applied. Replies do not show it, so no comparison can
// make up for a fault in the protocol.
import { vi } from 'vitest';
import { SessionRegistry } from '../../src/owners/registry.js';
import { fieldValue } from '../../src/proxy/fields.js';
import { JournalRecorder } from '../../src/recovery/recording/recorder.js';
import { JournalRecovery } from '../../src/recovery/recovery.js';
import { JournalReplayer } from '../../src/recovery/replay/replayer.js';
import { RiskyTools } from '../../src/recovery/risky-tools.js';
import { RebuildTally } from '../../src/recovery/tally.js';
import { isLive } from '../../src/sessions/lifecycle.js';
import { FleetSimulation, LEASE_MS } from './fleet-simulator.js';
import { Exchange, headOf, newFront, rulesWith } from './front-world.js';

const RULES = rulesWith({ recover: 'replay' });
const RECOVERY = { rebuilds: true, maxBytes: 1e6, budgetBytes: 1e9, timeoutMs: 1e5 };
const ROLES = ['seed', ...Array(8).fill('use'), 'end', 'use', 'close', 'close'];
const DEADLINE_MS = 5 * LEASE_MS;

export const STEPS = ['offer', 'part', 'build', 'commit', 'take', 'taken'];
export const FAULTS = [
  'giver killed',
  'taker killed',
  'link cut',
  "giver's store cut",
  "taker's store cut",
  'empty',
  'fail over',
];

const AIMS = FAULTS.flatMap((kind) => STEPS.map((step) => ({ step, kinds: [kind] })));

export class HandOverSimulation extends FleetSimulation {
  /** By worker ID and session ID. */
  states = new Map();
  /** The faults that come once the step that called for them is over. */
  #aimed = [];
  /** The runs take turns with these, so that few runs are sure to have each fault at each step. */
  #firstAim;
  #count = 0;

  static withFirstAim(aim) {
    return class extends HandOverSimulation {
      constructor(seed) {
        super(seed);
        this.isGentle = false;
        this.#firstAim = aim;
      }
    };
  }

  constructor(seed) {
    super(seed);
    /** Hosts only leave in a gentle run, so it may lose nothing. */
    this.isGentle = seed % 4 === 0;
    this.#firstAim = AIMS[(seed - Math.floor(seed / 4)) % AIMS.length];
  }

  workerIdsOf(host) {
    host.disk.journals ??= new Map();
    return [0, 1].map((number) => `${host.name}${number}${host.departures ?? 0}`.padEnd(32, 'f'));
  }

  newRegistry(run, context) {
    Object.assign(context.policy, { recovery: RECOVERY, maxSessions: Infinity });
    const riskyTools = new RiskyTools();
    const connect = ({ path }) => ({ send: (call) => this.replayed(run, path, call), close() {} });
    const settings = () => ({ rules: RULES, riskyTools, timeoutMs: RECOVERY.timeoutMs });
    const files = context.journals;
    const own = {
      files,
      replayer: new JournalReplayer(files, settings, connect),
      riskyTools,
      tally: new RebuildTally(),
    };
    const create = (parts) => new JournalRecovery({ ...parts, ...own, tickSoon() {} });
    const registry = new SessionRegistry(context, undefined, create);
    return { registry, parcels: registry.parts.recovery.parcels };
  }

  newFront(fleet) {
    return newFront(RULES, fleet, new JournalRecorder(false));
  }

  /** Watches the steps of each hand-over that the host takes part in. */
  boot(host) {
    super.boot(host);
    const { fleet, store } = host.run;
    const givers = new Map();
    const { receive } = fleet.taker;
    const { take } = store;
    fleet.taker.receive = (ticket, step, answer) => {
      if (step.from) givers.set(ticket, step.from.id);
      const aim = () => this.aim(Object.keys(step)[0], givers.get(ticket), host);
      aim();
      // A message can be lost with its link, or be the last that a dying host reads.
      if (this.#aimed.length > 0 && this.dice.chance(0.5))
        this.strike(host, () => receive.call(fleet.taker, ticket, step, answer));
      else receive.call(fleet.taker, ticket, step, answer);
    };
    store.take = (hashes, from, done) => {
      this.aim('take', from?.id, host);
      take(hashes, from, (isTaken) => {
        if (isTaken) this.aim('taken', from?.id, host);
        if (isTaken) this.seen.add(from ? 'handed over' : 'kept after a restart');
        this.strike(host, () => done(isTaken));
      });
    };
  }

  aim(step, giverName, taker) {
    const giver = this.hosts.find(({ name }) => name === giverName);
    if (this.isGentle || this.isQuiet || !giver || !STEPS.includes(step)) return;
    const kinds = [];
    if (this.#firstAim?.step === step) {
      kinds.push(...this.#firstAim.kinds);
      this.#firstAim = undefined;
    } else if (this.dice.chance(0.03)) kinds.push(this.dice.pick(FAULTS));
    // Two at once find the gaps that each alone leaves closed.
    if (kinds.length === 1 && this.dice.chance(1 / 3)) kinds.push(this.dice.pick(FAULTS));
    for (const kind of kinds) {
      this.seen.add(`${kind} at ${step}`);
      this.#aimed.push({ kind, giver, taker });
    }
  }

  strike(host, goOn) {
    for (const { kind, giver, taker } of this.#aimed.splice(0)) {
      if (kind.endsWith('killed')) this.fault(kind === 'giver killed' ? giver : taker, 'kill');
      else if (kind === 'link cut') this.fault(giver, 'cut', taker.name);
      else if (kind.endsWith('store cut')) this.fault(kind.startsWith('giver') ? giver : taker, 'cut', 'store');
      else this.fault(giver, kind);
    }
    if (!host?.run.dead) goOn?.();
  }

  /** Like many real apps, a worker starts afresh for a session that it has never seen. A seed gives a further name. */
  apply(worker, target, name) {
    const id = name.replace(/ too$/, '');
    const [, role, call] = target.split('/');
    const state = [...(this.states.get(worker + id) ?? []), ...(call ? [call] : [])];
    this.states.set(worker + id, state);
    return { state, fields: role === 'seed' ? ['x-id', `${id} too`] : [], body: 'ok' };
  }

  replayed(run, worker, { target, fields }) {
    const head = new Promise((resolve) => {
      const reply = () =>
        resolve(headOf(this.apply(worker, target, fieldValue(fields, 'x-id')).fields, { status: 200 }));
      this.repairs.push({ atMs: this.now, run: () => run.dead || reply() });
    });
    return { head, answered: head, wholeBody: async () => Buffer.from('ok'), drain: async () => {}, destroy() {} };
  }

  begin() {
    this.episodes.add({ done: 0, id: `s${++this.#count}`, seen: [] });
  }

  send(episode) {
    const { run } = this.dice.pick(this.hosts);
    if (run.dead || run.paused || run.fleet.placer.isStopping || this.dice.chance(0.5)) return;
    const role = ROLES[episode.done];
    const request = { run, role, call: role === 'use' || role === 'end' ? String(episode.done) : undefined };
    request.target = request.call ? `/${role}/${request.call}` : `/${role}`;
    request.name = role !== 'seed' && this.dice.chance(0.5) ? `${episode.id} too` : episode.id;
    const watcher = {
      onReply: () => this.answered(episode, request),
      onAnswer: (kind) => this.answered(episode, request, kind),
      onBreak: (stage) => stage === 'passing' || this.hungUp(episode, request),
    };
    episode.request = request;
    request.exchange = new Exchange({ target: request.target, fields: ['x-id', request.name] }, watcher);
    run.front.serve(request.exchange);
  }

  work(_episode, request) {
    request.exchange.send();
    request.reply = this.apply(request.exchange.to.id, request.target, request.name);
  }

  replyTo(_episode, { reply }) {
    return reply;
  }

  answered(episode, { run, role, call, reply, exchange }, kind) {
    if (run.dead) return;
    this.written.push(exchange);
    episode.request = undefined;
    episode.done++;
    this.seen.add(kind ?? 'reply');
    if (call && !kind) {
      episode.seen.push(call);
      this.check(!episode.wasRefused, 'no host serves a session after another has refused its call');
      this.check(
        reply.state.join() === episode.seen.join(),
        "the owner's state is the calls that its client saw succeed",
      );
    }
    // A broken link can cost a reply that is in the journal. The session then goes on with that call, or is lost.
    if (call && kind === 'worker_failed') episode.seen.push(call);
    else episode.wasRefused ||= call !== undefined && kind !== undefined;
    const expected = episode.done === ROLES.length ? 'saved' : undefined;
    this.check(!this.isGentle || role === 'seed' || kind === expected, 'a host that leaves loses nothing');
    if (episode.done === ROLES.length || (role === 'seed' && kind)) this.episodes.delete(episode);
  }

  /** One host that the others know to be ready always stays, and often two leave at once. */
  startLeaving() {
    const running = this.hosts.filter(({ run }) => !run.dead);
    const hasRoom = (name, { fleet }) => fleet.links.get(name)?.isLively && fleet.links.get(name).load.room > 0;
    const staying = running.filter(
      ({ name, run }) => !run.deadlineMs && running.every((other) => other.name === name || hasRoom(name, other.run)),
    );
    if (staying.length < 2) return;
    if (running.some(({ run }) => run.deadlineMs)) this.seen.add('two leave at once');
    const { run } = this.dice.pick(staying);
    run.deadlineMs = this.now + DEADLINE_MS;
    run.fleet.placer.isDraining = true;
    run.fleet.giver.start();
  }

  /** A host that has left comes back with new workers. */
  goOnLeaving(host) {
    const { run } = host;
    const { giver, taker, placer, membership } = run.fleet;
    const isEmpty = run.registry.totals().open === 0 && giver.isIdle && taker.isIdle && !giver.hasMore;
    const isLate = this.now >= run.deadlineMs;
    const isUsed = [...this.episodes].some(({ request }) => request?.run === run) || run.fleet.hasFiniteGuests;
    this.check(!this.isGentle || !isLate, 'a host that leaves is empty before its deadline');
    if (!isLate && !isEmpty) return;
    placer.isStopping = true;
    giver.stop();
    if (run.hasLeft || (isUsed && !isLate)) return;
    run.hasLeft = true;
    host.departures = (host.departures ?? 0) + 1;
    membership.leave(() =>
      this.repairs.push({ atMs: this.now, run: () => host.run === run && this.fault(host, 'kill') }),
    );
  }

  step(stepMs) {
    super.step(stepMs);
    this.strike();
    vi.advanceTimersByTime(20);
    if (!this.isQuiet && this.now > 1_000_500 && this.dice.chance(0.04)) this.startLeaving();
    for (const host of this.hosts)
      if (host.run.deadlineMs && !host.run.dead && !host.run.paused) this.goOnLeaving(host);
    // What is on a host's disk is what it serves, or would serve if it were started again.
    const served = this.hosts.flatMap(({ disk }) =>
      [...disk.files]
        .filter(([, file]) => isLive(file.state) && !file.alias_of)
        .map(([hash, file]) => hash + file.acquired_at),
    );
    this.check(new Set(served).size === served.length, 'at most one host serves a session');
    for (const { disk } of this.hosts) for (const { cause } of disk.files.values()) if (cause) this.seen.add(cause);
  }

  fault(host, ...how) {
    if (host || (!this.isGentle && this.dice.chance(0.3))) super.fault(host, ...how);
  }

  async quiesce() {
    this.isQuiet = true;
    await super.quiesce();
    this.check(
      this.hosts.every(({ disk }) => disk.journals.size === 0),
      'no journal is left behind',
    );
  }
}
