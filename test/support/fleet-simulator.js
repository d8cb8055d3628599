// Drives three production hosts through one seeded run of faults, under clients that resend and carry on.
import { Fleet } from '../../src/fleet/fleet.js';
import { blankMemory } from '../../src/fleet/memory.js';
import { SessionRegistry } from '../../src/owners/registry.js';
import { deliverAnswers } from '../../src/routing/answers.js';
import { Load } from '../../src/sessions/worker.js';
import { ModelStore, Network, Pipe, StoreClient } from './fleet-world.js';
import { Disk, random } from './world.js';

const QUIET = { debug() {}, info() {}, warn() {}, error() {} };
const STEP_MS = 20;
const LEASE_MS = 1000;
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
    const worker = { id: name.repeat(32), name, address: { path: name }, state: 'ready', load: new Load() };
    const shared = { log: QUIET, now: () => this.now };
    const registry = new SessionRegistry({
      ...host.disk.mount(run, this.check),
      ...shared,
      policy: this.policy,
      workers: {
        get: (id) => (id === worker.id ? worker : undefined),
        all: () => [worker],
        verify: (_, done) => done(),
        confirm: (id) => id === worker.id,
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
      store: run.store,
      dial,
      remember,
    };
    host.run = Object.assign(run, { registry, worker, fleet: new Fleet(context, host.memory) });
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
        send: (message) => from.wires.has(close) && pipe.send((copy) => ends.get(to).receive(copy), message),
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
    const request = { run, role, phase: 'waiting' };
    const refused = (problem, ending) => this.answer(episode, request, ending, problem.kind);
    episode.request = request;
    const answers = {
      admission: (admission) => {
        if (request.phase !== 'waiting') return;
        if (admission.to) Object.assign(request, { phase: 'admitted', to: admission.to });
        else if (admission.refusal?.hangUp) this.hangUp(episode, request);
        else this.answer(episode, request, 'done', admission.refusal?.kind);
      },
      settled: (problem) => this.answer(episode, request, 'done', problem?.kind),
      finished: () => request.onFinished(),
      cut: (problem) => refused(problem, 'done'),
      revoked: (problem) => {
        if (request.phase === 'admitted') {
          request.phase = 'waiting';
          request.reservation.send(['retry', 'revoked', false]);
        } else if (request.phase !== 'waiting') refused(problem, 'link_broke');
      },
    };
    request.reservation = run.fleet.reserve(
      { role, id: episode.id, call: role === 'use' || role === 'end' ? 1 : undefined, caller: '' },
      { receive: ([name, value]) => answers[name](value) },
    );
  }

  /** The client sees a closed connection, and sends the same request again. */
  hangUp(episode, request) {
    request.phase = 'over';
    request.reservation.send(['withdraw', null]);
    request.reservation.send(['finish', 'done', false]);
    episode.request = undefined;
    this.seen.add('hang-up');
  }

  advance(episode, request) {
    const { run, phase, to } = request;
    if (run.dead) episode.request = undefined;
    if (run.dead || run.paused || (phase !== 'admitted' && phase !== 'ran')) return;
    const host = this.hosts.find(({ name }) => name === to.id[0]);
    if (host.run.paused || !this.network.reaches(run.name, host.name)) return;
    if (to.address.isOpen?.() === false) {
      if (phase === 'ran') this.answer(episode, request, 'worker_dropped', 'worker_failed');
    } else if (phase === 'admitted') this.work(episode, request, host);
    else {
      request.phase = 'settling';
      const outcome = { succeeded: true, ids: episode.id === undefined ? [request.id] : [] };
      request.reservation.send(['settle', outcome]);
    }
  }

  /** The worker, like Gym's, starts afresh for a session that it never saw. */
  work(episode, request, { name, counters }) {
    const id = episode.id ?? `minted-${++this.#count}`;
    Object.assign(request, { phase: 'ran', id, host: name });
    if (request.role === 'use' || request.role === 'end')
      this.check(name === episode.host, 'nothing reaches another host');
    if (request.role === 'use') counters.set(id, (counters.get(id) ?? 0) + 1);
    request.count = counters.get(id);
    this.seen.add(name === request.run.name ? 'local' : 'forwarded');
  }

  /** A refusal waits until its ending is recorded. A reply does not, and its gateway may die before the client has it. */
  answer(episode, request, ending, kind) {
    if (request.phase === 'over') return;
    request.phase = 'over';
    const seen = () => {
      if (request.run.dead) return;
      episode.request = undefined;
      episode.done++;
      this.seen.add(kind ?? 'reply');
      if (request.role === 'seed') Object.assign(episode, { id: request.id, host: request.host });
      if (request.role === 'end' && !kind) this.check(request.count === CALLS, 'no reward is silently wrong');
      if (request.role === 'close' || (request.role === 'seed' && kind)) this.episodes.delete(episode);
    };
    if (kind) request.onFinished = seen;
    else seen();
    request.reservation.send(['finish', ending, kind !== undefined]);
  }

  fault() {
    const { pick, below, chance } = this.dice;
    const { network, store } = this;
    const host = pick(this.hosts);
    const { run, name } = host;
    const others = this.hosts.filter((other) => other !== host).map((other) => other.name);
    const repair = (undo) =>
      this.repairs.push({ atMs: this.now + below(pick([LEASE_MS / 2, 3 * LEASE_MS])), run: undo });
    const cut = (names) => {
      for (const other of names) network.cuts.add(`${name} ${other}`);
      repair(() => names.map((other) => network.cuts.delete(`${name} ${other}`)));
    };
    const ofStore = ['store down', 'store full', 'empty', 'fail over'];
    const kind = pick(['kill', 'kill', 'pause', 'isolate', 'isolate', 'cut', ...ofStore]);
    if (kind === 'kill' && !run.dead) {
      for (const close of [...run.wires]) close();
      Object.assign(run, { dead: true, silent: chance(0.5) });
      repair(() => this.boot(host));
    } else if (kind === 'pause') {
      run.paused = true;
      repair(() => Object.assign(run, { paused: false }));
    } else if (kind === 'isolate') cut([...others, 'store']);
    else if (kind === 'cut') cut([pick([...others, 'store'])]);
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
        run.worker.load.sessions.open + run.worker.load.reserved <= this.policy.maxSessions,
        'no cap is passed',
      );
    }
    for (let round = 0; round < 2; round++) {
      this.network.deliver(this.dice);
      for (const episode of [...this.episodes]) {
        if (episode.request && chance(0.6)) this.advance(episode, episode.request);
        else if (!episode.request && chance(0.3)) this.send(episode);
        deliverAnswers();
      }
    }
    if (chance(0.05)) this.replica = structuredClone(this.store.data);
  }

  begin() {
    this.episodes.add({ done: 0, id: this.dice.chance(0.5) ? `named-${++this.#count}` : undefined });
  }

  /** With the faults over, every request ends, the fleet serves again, and then everything goes back to nothing. */
  quiesce() {
    const settle = (isOver) => {
      for (let left = 1000; left > 0 && !isOver(); left--) this.step();
      return isOver();
    };
    this.check(
      settle(() => this.episodes.size + this.repairs.length === 0),
      'every request ends',
    );
    const isHeld = ({ run: { fleet, registry, worker } }) =>
      registry.parts.table.size + fleet.guestCalls.size + fleet.placer.queue.size + worker.load.inFlight > 0 ||
      !fleet.directory.isIdle ||
      [...fleet.links.values()].some(({ placing }) => placing !== 0);
    for (let round = 0; round < 3; round++) {
      this.step(POLICY.lingerMs);
      for (let left = 20; left > 0; left--) this.step();
    }
    this.check(
      settle(() => !this.hosts.some(isHeld)),
      'pins, seats and waiters return to zero',
    );
    this.check(
      settle(() => this.hosts.every(({ run }) => run.fleet.placer.load().room > 0)),
      'the fleet heals',
    );
  }

  play(steps) {
    for (let step = 0; step < steps && this.violations.length === 0; step++) {
      if (this.episodes.size < 6) this.begin();
      if (step > 25 && this.dice.chance(0.025)) this.fault();
      this.step();
    }
    if (this.violations.length === 0) this.quiesce();
    return this;
  }
}
