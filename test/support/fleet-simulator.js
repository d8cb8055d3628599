// Drives three production hosts, with their fronts, through one seeded run of faults, under clients that resend and carry on.
import { Fleet } from '../../src/fleet/fleet.js';
import { blankMemory } from '../../src/fleet/memory.js';
import { SessionRegistry } from '../../src/owners/registry.js';
import { deliverAnswers } from '../../src/routing/answers.js';
import { Load } from '../../src/sessions/worker.js';
import { ModelStore, Network, Pipe, StoreClient } from './fleet-world.js';
import { Exchange, newFront, promisesSettled, rulesWith } from './front-world.js';
import { random } from './random.js';
import { Disk, QUIET } from './world.js';

const RULES = rulesWith();
const STEP_MS = 20;
export const LEASE_MS = 1000;
const CALLS = 3;
const POLICY = {
  closeRetryWindowMs: 20_000,
  lingerMs: 20_000,
  idleTimeoutMs: 20_000,
  maxLifetimeMs: Infinity,
  afterEnd: 'owner',
  repeatedSeed: 'owner',
  serialize: false,
  lockTimeoutMs: 20_000,
  queueTimeoutMs: 500,
  queueLimit: 4,
  sessionLimit: Infinity,
  pastSessionLimit: Infinity,
};

export class FleetSimulation {
  now = 1_000_000;
  network = new Network();
  store = new ModelStore(() => this.now);
  episodes = new Set();
  violations = [];
  seen = new Set();
  /** What undoes each fault, with when. */
  repairs = [];
  /** The exchanges whose replies have just reached their clients. */
  written = [];
  #count = 0;

  constructor(seed) {
    this.dice = random(seed);
    this.policy = { ...POLICY, maxSessions: this.dice.pick([2, Infinity]) };
    this.hosts = ['a', 'b', 'c'].map((name) => ({
      name,
      disk: new Disk(),
      memory: blankMemory(name),
      counters: new Map(),
    }));
    for (const host of this.hosts) this.boot(host);
  }

  check = (holds, promise) => holds || this.violations.push(promise);

  boot(host) {
    const { name } = host;
    const run = { name, dead: false, wires: new Set() };
    const workers = this.workerIdsOf(host).map((id) => ({
      id,
      name,
      address: { path: id },
      state: 'ready',
      load: new Load(),
    }));
    const get = (id) => workers.find((worker) => worker.id === id);
    const shared = { log: QUIET, now: () => this.now };
    const { registry, parcels } = this.newRegistry(run, {
      ...host.disk.mount(run, this.check),
      ...shared,
      policy: this.policy,
      workers: {
        get,
        all: () => workers,
        verify: (_, done) => done(),
        confirm: (id) => get(id) !== undefined,
      },
      closer: { available: false },
    });
    registry.adopt();
    run.store = new StoreClient(this.network, this.store, run);
    const remember = (memory) => {
      host.memory = structuredClone(memory);
    };
    const dial = (to, opened, failed) => this.dial(run, to.id, opened, failed);
    const context = {
      ...shared,
      name,
      address: { host: name },
      leaseMs: LEASE_MS,
      sessions: registry,
      parcels,
      store: run.store,
      dial,
      afterFronts: (done) => done(),
      remember,
    };
    const fleet = new Fleet(context, host.memory);
    host.run = Object.assign(run, { registry, workers, fleet, front: this.newFront(fleet) });
  }

  /** A worker's ID starts with its host's name. */
  workerIdsOf({ name }) {
    return [name.repeat(32)];
  }

  newRegistry(_run, context) {
    return { registry: new SessionRegistry(context) };
  }

  newFront(fleet) {
    return newFront(RULES, fleet);
  }

  dial(guest, name, opened, failed) {
    const { run } = this.hosts.find((host) => host.name === name);
    const fail = (kind) =>
      this.repairs.push({ atMs: this.now, run: () => guest.dead || failed({ kind, message: '' }) });
    if (run.silent || run.paused || !this.network.reaches(guest.name, name)) return fail('unreachable');
    if (run.dead) return fail('absent');
    const ends = new Map();
    const wire = (from, to) => {
      const pipe = new Pipe(this.network, from, to);
      const close = () => from.wires.delete(close) && pipe.send(() => ends.get(to).closed());
      from.wires.add(close);
      return {
        send: (message) =>
          !from.dead && from.wires.has(close) && pipe.send((copy) => ends.get(to).receive(copy), message),
        close,
      };
    };
    const inbound = run.fleet.welcome(guest.name, wire(run, guest));
    ends.set(run, inbound);
    // A tunnel lasts as long as its link does on the far side.
    const addressOf = () => ({ isOpen: () => !run.dead && !inbound.isClosed });
    ends.set(guest, opened({ ...wire(guest, run), addressOf }));
  }

  /** Sends the episode's next request, or the same one again, through any running gateway. */
  send(episode) {
    const { run } = this.dice.pick(this.hosts);
    if (run.dead || run.paused) return;
    const role = ['seed', ...Array(CALLS).fill('use'), 'end', 'close'][episode.done];
    const request = { run, role };
    const target = role === 'use' || role === 'end' ? `/${role}/call` : `/${role}`;
    const watcher = {
      onReply: () => this.answered(episode, request),
      onAnswer: (kind) => this.answered(episode, request, kind === 'saved' ? undefined : kind),
      onBreak: (stage) => stage === 'passing' || this.hungUp(episode, request),
    };
    episode.request = request;
    request.exchange = new Exchange({ target, fields: episode.id === undefined ? [] : ['x-id', episode.id] }, watcher);
    run.front.serve(request.exchange);
  }

  /** The client sees a closed connection, and sends the same request again. */
  hungUp(episode, { run }) {
    if (run.dead) return;
    episode.request = undefined;
    this.seen.add('hang-up');
  }

  advance(episode, request) {
    const { run, exchange } = request;
    const { stage, to } = exchange;
    if (run.dead) episode.request = undefined;
    if (run.dead || run.paused || (stage !== 'connecting' && stage !== 'sent')) return;
    const host = this.hosts.find(({ name }) => name === to.id[0]);
    if (host.run.paused || !this.network.reaches(run.name, host.name)) return;
    if (to.address.isOpen?.() === false) {
      if (stage === 'sent') exchange.dropByWorker();
    } else if (stage === 'connecting') this.work(episode, request, host);
    else exchange.reply(this.replyTo(episode, request));
  }

  replyTo(episode, request) {
    return { fields: episode.id === undefined ? ['x-id', request.id] : [] };
  }

  /** The worker, like Gym's, starts afresh for a session that it never saw. */
  work(episode, request, { name, counters }) {
    const id = episode.id ?? `minted-${++this.#count}`;
    Object.assign(request, { id, host: name });
    request.exchange.send();
    if (request.role === 'use' || request.role === 'end')
      this.check(name === episode.host, 'nothing reaches another host');
    if (request.role === 'use') counters.set(id, (counters.get(id) ?? 0) + 1);
    request.count = counters.get(id);
    this.seen.add(name === request.run.name ? 'local' : 'forwarded');
  }

  answered(episode, request, kind) {
    if (request.run.dead) return;
    this.written.push(request.exchange);
    episode.request = undefined;
    episode.done++;
    this.seen.add(kind ?? 'reply');
    if (request.role === 'seed') Object.assign(episode, { id: request.id, host: request.host });
    if (request.role === 'end' && !kind) this.check(request.count === CALLS, 'no reward is silently wrong');
    if (request.role === 'close' || (request.role === 'seed' && kind)) this.episodes.delete(episode);
  }

  /** Delivers the routers' answers, and tells the fronts of the replies that have left meanwhile. */
  runFronts() {
    deliverAnswers();
    while (this.written.length > 0) {
      this.written.shift().flush();
      deliverAnswers();
    }
  }

  fault(host = this.dice.pick(this.hosts), wanted = undefined, peer = undefined) {
    const { pick, below, chance } = this.dice;
    const { network, store } = this;
    const { run, name } = host;
    const others = this.hosts.filter((other) => other !== host).map((other) => other.name);
    const repair = (undo) =>
      this.repairs.push({ atMs: this.now + below(pick([LEASE_MS / 2, 3 * LEASE_MS])), run: undo });
    const cut = (names) => {
      for (const other of names) network.cuts.add(`${name} ${other}`);
      repair(() => names.map((other) => network.cuts.delete(`${name} ${other}`)));
    };
    const ofStore = ['store down', 'store full', 'empty', 'fail over'];
    const kind = wanted ?? pick(['kill', 'kill', 'pause', 'isolate', 'isolate', 'cut', ...ofStore]);
    if (kind === 'kill' && !run.dead) {
      for (const close of [...run.wires]) close();
      Object.assign(run, { dead: true, silent: chance(0.5) });
      repair(() => this.boot(host));
    } else if (kind === 'pause') {
      run.paused = true;
      repair(() => Object.assign(run, { paused: false }));
    } else if (kind === 'isolate') cut([...others, 'store']);
    else if (kind === 'cut') cut([peer ?? pick([...others, 'store'])]);
    else if (kind === 'empty') store.empty();
    else if (kind === 'fail over') store.failOver(this.replica ?? store.data);
    else if (kind === 'store full') {
      store.full = true;
      repair(() => Object.assign(store, { full: false }));
    } else if (kind === 'store down') {
      store.down = true;
      repair(() => Object.assign(store, { down: false }));
    }
  }

  step(stepMs = STEP_MS) {
    const { chance } = this.dice;
    this.now += stepMs;
    const due = this.repairs.filter(({ atMs }) => atMs <= this.now);
    this.repairs = this.repairs.filter(({ atMs }) => atMs > this.now);
    for (const { run } of due) run();
    deliverAnswers();
    for (const { run } of this.hosts) {
      if (run.dead || run.paused) continue;
      run.store.tick();
      run.fleet.tick();
      deliverAnswers();
      run.registry.tick();
      deliverAnswers();
      this.check(
        run.workers.every(({ load }) => load.sessions.open + load.reserved <= this.policy.maxSessions),
        'no cap is passed',
      );
    }
    for (let round = 0; round < 2; round++) {
      this.network.deliver(this.dice);
      this.runFronts();
      for (const episode of [...this.episodes]) {
        if (episode.request && chance(0.6)) this.advance(episode, episode.request);
        else if (!episode.request && chance(0.3)) this.send(episode);
        this.runFronts();
      }
    }
    if (chance(0.05)) this.replica = structuredClone(this.store.data);
  }

  /** A front reads the reply to a close through promises, so only this step lets a close go on. */
  async run() {
    this.step();
    await promisesSettled();
    this.runFronts();
  }

  begin() {
    this.episodes.add({ done: 0, id: this.dice.chance(0.5) ? `named-${++this.#count}` : undefined });
  }

  /** With the faults over, every request ends, the fleet serves again, and then everything goes back to nothing. */
  async quiesce() {
    const settle = async (isOver) => {
      for (let left = 1000; left > 0 && !isOver(); left--) await this.run();
      return isOver();
    };
    this.check(await settle(() => this.episodes.size + this.repairs.length === 0), 'every request ends');
    const isHeld = ({ run: { fleet, registry, workers } }) =>
      registry.parts.table.size + fleet.guestCalls.size + fleet.placer.queue.size > 0 ||
      workers.some(({ load }) => load.inFlight + load.reserved !== 0) ||
      !fleet.giver.isIdle ||
      !fleet.taker.isIdle ||
      !fleet.directory.isIdle ||
      [...fleet.links.values()].some(({ placing }) => placing !== 0);
    for (let round = 0; round < 3; round++) {
      this.step(POLICY.lingerMs);
      for (let left = 20; left > 0; left--) this.step();
    }
    this.check(await settle(() => !this.hosts.some(isHeld)), 'pins, seats and waiters return to zero');
    this.check(await settle(() => this.hosts.every(({ run }) => run.fleet.placer.load().room > 0)), 'the fleet heals');
  }

  async play(steps) {
    for (let step = 0; step < steps && this.violations.length === 0; step++) {
      if (this.episodes.size < 6) this.begin();
      if (step > 25 && this.dice.chance(0.025)) this.fault();
      await this.run();
    }
    if (this.violations.length === 0) await this.quiesce();
    return this;
  }
}
