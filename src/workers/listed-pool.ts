import net from 'node:net';
import type { ListedSettings, PoolSettings } from '../config/pool-settings.js';
import { randomId } from '../sessions/ids.js';
import { isDrained } from '../sessions/placement.js';
import { type Address, formatAddress } from '../sessions/worker.js';
import { nowMs } from '../system/clock.js';
import { messageOf } from '../system/log.js';
import { isRunning } from '../system/process-identity.js';
import { sleep, until } from '../system/wait.js';
import { Answerer, type Change } from './answerer.js';
import { fingerprint } from './fingerprint.js';
import { HealthWatch } from './health.js';
import { CHANGES, Identification } from './identification.js';
import { inherit } from './inherit.js';
import type { Pool, PoolContext } from './pool.js';
import { isBlockedByIdleConnection, isRefusal, probe } from './probe.js';
import { RecordWriter, readRecords, recordedAtMs, type WorkerRecord } from './records.js';
import { isShortage, reportFailure } from './shortage.js';
import { PoolWorker } from './worker-registry.js';

const TICK_MS = 100;
/** How long the gateway waits at its start for the other addresses, once one answers. */
const STRAGGLER_WAIT_MS = 3000;
/** How long requests wait for a master's next child, before the address counts as having no worker. */
const SUCCESSOR_WAIT_MS = 30_000;
/** How long several processes may answer at one address, as they do while a master replaces its child. */
const OVERLAP_MS = 2000;

/** One address, and the worker that is there now. */
interface Place {
  readonly name: string;
  readonly address: Address;
  listed: boolean;
  probing: boolean;
  problem?: string;
  worker?: PoolWorker;
  record?: WorkerRecord;
  /** Stands in the worker registry for the child that a master is starting, so that new sessions wait for it. */
  expected?: PoolWorker;
  /** Since when several processes have answered here. */
  crowdedSinceMs?: number;
  /** For how long they had done so at the last look. */
  crowdedForMs?: number;
  /** When its record was written, if that names no answering process and none has been found yet. */
  inheritedAtMs?: number;
  /** An idle connection, which breaks the moment that the worker's process ends. */
  sentinel?: net.Socket;
}

function isRefused({ crowdedSinceMs, crowdedForMs = 0 }: Place): boolean {
  return crowdedSinceMs !== undefined && crowdedForMs >= OVERLAP_MS;
}

/** Workers that someone else starts. Whatever is seen to restart at an address is a new worker, with no sessions. */
export class ListedPool implements Pool {
  readonly #context: PoolContext;
  readonly #places = new Map<string, Place>();
  readonly #health: HealthWatch;
  readonly #identification: Identification;
  readonly #records: RecordWriter;
  #settings: ListedSettings;
  #timer: NodeJS.Timeout | undefined;
  #contradiction: Error | undefined;
  #named = 0;
  #stopped = false;

  constructor(settings: ListedSettings, context: PoolContext) {
    this.#settings = settings;
    this.#context = context;
    const placeOf = (worker: PoolWorker) => this.#places.get(formatAddress(worker.address));
    const refused = (worker: PoolWorker) => this.#gone(placeOf(worker), worker, 'no longer listens');
    this.#health = new HealthWatch(context, () => this.#settings, refused);
    this.#identification = new Identification(context);
    this.#records = new RecordWriter(context.runtimeDir, context.onTrouble);
    context.registry.onAnswererChanged = (worker, change) => this.#answererChanged(placeOf(worker), worker, change);
    context.registry.examine = async (worker) => {
      if ((await probe(worker.address, this.#settings.healthPath, 500)).refused) refused(worker);
      else this.#compare(placeOf(worker));
    };
    this.configure(settings);
  }

  adopt(): void {
    for (const record of readRecords(this.#context.runtimeDir)) {
      if (record.fingerprint === undefined) continue;
      const place = this.#places.get(formatAddress(record.address));
      if (!place || place.worker || record.fingerprint === null || record.fingerprint !== fingerprint(place.address)) {
        this.#records.remove(record);
        continue;
      }
      if (record.answerer === undefined) place.inheritedAtMs = recordedAtMs(this.#context.runtimeDir, record);
      this.#records.adopt(record);
      this.#enrol(place, record, record.answerer ? new Answerer(record.answerer) : undefined);
    }
    this.#context.registry.checkAnswerers();
  }

  restoreFiles(): void {
    for (const { record, inheritedAtMs } of this.#stopped ? [] : this.#places.values())
      if (record && inheritedAtMs === undefined) this.#records.save(record);
  }

  async start(): Promise<void> {
    const { registry } = this.#context;
    this.#timer = setInterval(() => this.#tick(), TICK_MS);
    this.#tick();
    await Promise.all([...this.#places.values()].map((place) => this.#inherit(place)));
    const over = () => this.#stopped || this.#contradiction !== undefined;
    const absent = () => [...this.#places.values()].filter(({ worker }) => !worker);
    const describe = () =>
      absent()
        .map(({ address, problem }) => `${formatAddress(address)} (${problem ?? 'no reply'})`)
        .join(', ');
    if (!(await until(() => over() || registry.ready, 1000)))
      this.#context.log.warn({}, `waiting for a worker: ${describe()}`);
    const allRefused = () => [...this.#places.values()].every(isRefused);
    if (!(await until(() => over() || registry.ready || allRefused(), this.#settings.startTimeoutMs))) {
      throw new Error(`no worker was ready within workers.start_timeout: ${describe()}`);
    }
    if (allRefused()) throw new Error(`no worker can be used: ${describe()}`);
    if (!(await until(() => over() || absent().length === 0, STRAGGLER_WAIT_MS))) {
      this.#context.log.warn({}, `starting without ${describe()}`);
    }
    if (this.#contradiction) throw this.#contradiction;
  }

  configure(settings: PoolSettings): void {
    if (settings.kind !== 'listed') return;
    this.#settings = settings;
    const listed = new Map(settings.addresses.map((address) => [formatAddress(address), address]));
    for (const [key, address] of listed) {
      if (!this.#places.has(key))
        this.#places.set(key, { name: `worker-${++this.#named}`, address, listed: true, probing: false });
    }
    for (const [key, place] of this.#places) {
      if (place.worker && place.listed !== listed.has(key)) {
        this.#context.registry.setState(place.worker, listed.has(key) ? 'ready' : 'draining');
      }
      place.listed = listed.has(key);
    }
  }

  drain(worker: PoolWorker): void {
    this.#context.registry.setState(worker, 'draining');
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    clearInterval(this.#timer);
    for (const { sentinel, worker } of this.#places.values()) {
      sentinel?.destroy();
      worker?.answerer?.close();
    }
  }

  #tick(): void {
    const now = nowMs();
    this.#context.registry.checkAnswerers();
    this.#health.tick(now);
    for (const [key, place] of this.#places) {
      const { worker } = place;
      if (!worker) {
        if (!place.listed || now - (place.expected?.stateSinceMs ?? now) > SUCCESSOR_WAIT_MS) this.#expectNone(place);
        if (!place.listed) this.#places.delete(key);
        else if (!place.probing) void this.#look(place);
      } else if (!place.listed && isDrained(worker.load, now, this.#context.policy().closeRetryWindowMs)) {
        this.#gone(place, worker, 'is drained, and no longer listed');
      } else if (!place.sentinel) this.#watch(place, worker);
    }
  }

  async #look(place: Place): Promise<void> {
    place.probing = true;
    try {
      await this.#admit(place);
    } catch (error) {
      if (isShortage(error)) reportFailure(this.#context.onTrouble, `look at ${place.name}`, error);
      else if (place.problem !== messageOf(error)) this.#context.log.error({ worker: place.name }, messageOf(error));
      place.problem = messageOf(error);
    }
    // Looking for processes takes a pass over all of /proc.
    if (isRefused(place)) await sleep(1000, undefined, { ref: false });
    place.probing = false;
  }

  /** Enrols the worker at the address, if one is ready there and answers alone. */
  async #admit(place: Place): Promise<void> {
    const { name, address } = place;
    const { healthPath, probeIntervalMs } = this.#settings;
    const isWanted = () => !this.#stopped && place.listed;
    const { problem, setCookie, refused, shortage } = await probe(address, healthPath, probeIntervalMs);
    if (shortage) throw shortage;
    if (!isWanted()) return;
    if (problem !== undefined) {
      place.problem = problem;
      place.crowdedSinceMs = undefined;
      if (refused) this.#expectNone(place);
      return;
    }
    try {
      this.#context.onFirstReply(setCookie);
    } catch (error) {
      this.#contradiction = new Error(`${name} ${messageOf(error)}`);
      throw error;
    }
    const socket = fingerprint(address);
    const found = await this.#identification.find(place, probeIntervalMs);
    if (found.kind === 'none') return;
    if (found.kind === 'several') {
      place.crowdedSinceMs ??= nowMs();
      place.crowdedForMs = nowMs() - place.crowdedSinceMs;
      if (!isRefused(place)) return;
      this.#expectNone(place);
      throw new Error(found.problem);
    }
    place.crowdedSinceMs = undefined;
    const answerer = found.kind === 'one' ? found.answerer : undefined;
    const record: WorkerRecord = {
      version: 1,
      id: place.expected?.id ?? randomId(),
      name,
      address,
      state: 'ready',
      fingerprint: socket,
      ...(await this.#howToWatch(place, answerer)),
    };
    if (!isWanted()) return answerer?.close();
    this.#records.save(record);
    this.#enrol(place, record, answerer);
  }

  async #howToWatch(place: Place, answerer: Answerer | undefined): Promise<Partial<WorkerRecord>> {
    const { healthPath } = this.#settings;
    const noIdleConnection =
      answerer?.record.master !== undefined || (await isBlockedByIdleConnection(place.address, healthPath));
    if (noIdleConnection && !answerer) {
      const consequence = 'so none is kept open to it, and a quick restart may go unnoticed. Give it threads';
      this.#context.log.warn({ worker: place.name }, `serves one connection at a time, ${consequence}`);
    }
    return { answerer: answerer?.record ?? null, noIdleConnection };
  }

  async #inherit(place: Place): Promise<void> {
    const { worker, record, inheritedAtMs } = place;
    if (!worker || !record || inheritedAtMs === undefined) return;
    const isWanted = () => !this.#stopped && place.worker === worker;
    await inherit(worker, inheritedAtMs, this.#identification, isWanted, {
      keep: async (answerer) => {
        worker.answerer = answerer;
        worker.needsConfirming = answerer !== undefined;
        const watching = await this.#howToWatch(place, answerer);
        if (!isWanted()) return;
        place.record = { ...record, ...watching };
        place.inheritedAtMs = undefined;
        worker.needsConfirming &&= watching.noIdleConnection === true;
        this.#records.save(place.record);
      },
      lose: (change) => this.#gone(place, worker, CHANGES[change]),
    });
  }

  #enrol(place: Place, record: WorkerRecord, answerer: Answerer | undefined): void {
    const { registry, log } = this.#context;
    if (place.expected?.id !== record.id) this.#expectNone(place);
    const worker = place.expected ?? new PoolWorker(record.id, place.name, place.address);
    worker.answerer = answerer;
    worker.needsConfirming = answerer !== undefined && record.noIdleConnection === true;
    place.worker = worker;
    place.record = record;
    place.expected = place.problem = undefined;
    log.info({ worker: place.name, worker_id: worker.id, address: formatAddress(place.address) }, 'ready');
    this.#watch(place, worker);
    if (registry.has(worker)) registry.setState(worker, 'ready');
    else {
      worker.state = 'ready';
      registry.add(worker);
    }
  }

  #answererChanged(place: Place | undefined, worker: PoolWorker, change: Change): void {
    const master = worker.answerer?.record.master;
    if (place?.listed && !this.#stopped && master && isRunning(master)) {
      place.expected = new PoolWorker(randomId(), place.name, place.address);
      place.expected.isSuccessor = true;
      this.#context.registry.add(place.expected);
    }
    this.#gone(place, worker, CHANGES[change]);
    this.#context.registry.remove(worker);
  }

  #expectNone(place: Place): void {
    if (place.expected) this.#context.registry.remove(place.expected);
    place.expected = undefined;
  }

  #watch(place: Place, worker: PoolWorker): void {
    if (place.record?.noIdleConnection || place.inheritedAtMs !== undefined) return;
    const sentinel = net
      .connect({ ...place.address, keepAlive: true, keepAliveInitialDelay: 5000 })
      .resume()
      .unref();
    const openedAtMs = nowMs();
    let connected = false;
    place.sentinel = sentinel;
    sentinel.on('connect', () => {
      connected = true;
      this.#compare(place);
    });
    sentinel.on('error', (error) => isRefusal(error) && this.#gone(place, worker, 'no longer listens'));
    sentinel.on('close', () => {
      if (place.sentinel !== sentinel || this.#stopped) return;
      place.sentinel = undefined;
      this.#compare(place);
      // Connecting again at once finds the port closed before any successor can have opened it.
      if (place.worker === worker && connected && nowMs() - openedAtMs > 10) this.#watch(place, worker);
    });
  }

  #compare(place: Place | undefined): void {
    if (!place?.worker) return;
    const { worker, record } = place;
    // Whatever keeps the socket open for a worker, as systemd can, leaves the fingerprint the same.
    const change = worker.answerer?.change();
    try {
      if (change) this.#answererChanged(place, worker, change);
      else if (record?.fingerprint && fingerprint(place.address) !== record.fingerprint)
        this.#gone(place, worker, 'has stopped or restarted');
    } catch (error) {
      reportFailure(this.#context.onTrouble, `look at the socket of ${place.name}`, error);
    }
  }

  #gone(place: Place | undefined, worker: PoolWorker, how: string): void {
    if (!place?.record || place.worker !== worker || this.#stopped) return;
    const { log, registry, onRestart } = this.#context;
    this.#records.remove(place.record);
    place.sentinel?.destroy();
    place.worker = place.record = place.sentinel = place.inheritedAtMs = undefined;
    log.warn(
      { worker: worker.name, worker_id: worker.id },
      `${how}; ${worker.load.sessions.open} open sessions are lost`,
    );
    if (place.listed) onRestart('exited');
    registry.remove(worker);
  }
}
