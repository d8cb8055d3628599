import net from 'node:net';
import { randomId } from '../sessions/ids.js';
import { isDrained } from '../sessions/placement.js';
import type { ListedSettings, PoolSettings } from '../sessions/pool-settings.js';
import { type Address, formatAddress } from '../sessions/worker.js';
import { nowMs } from '../system/clock.js';
import { messageOf } from '../system/log.js';
import { until } from '../system/wait.js';
import { fingerprint } from './fingerprint.js';
import type { Pool, PoolContext } from './pool.js';
import { HealthWatch, isRefusal, probe } from './probe.js';
import { readRecords, removeRecord, type WorkerRecord, writeRecord } from './records.js';
import { Member } from './roster.js';

const TICK_MS = 100;
/** How long the gateway waits at its start for the other addresses, once one answers. */
const STRAGGLER_WAIT_MS = 3000;

/** One address, and the worker that is there now. */
interface Place {
  readonly name: string;
  readonly address: Address;
  listed: boolean;
  probing: boolean;
  problem?: string;
  member?: Member;
  record?: WorkerRecord;
  /** An idle connection, which breaks the moment that the worker's process ends. */
  sentinel?: net.Socket;
}

/** Workers that someone else starts. Whatever is seen to restart at an address is a new worker, with no sessions. */
export class ListedPool implements Pool {
  readonly #context: PoolContext;
  readonly #places = new Map<string, Place>();
  readonly #health: HealthWatch;
  #settings: ListedSettings;
  #timer: NodeJS.Timeout | undefined;
  #contradiction: Error | undefined;
  #named = 0;
  #stopped = false;

  constructor(settings: ListedSettings, context: PoolContext) {
    this.#settings = settings;
    this.#context = context;
    const placeOf = (member: Member) => this.#places.get(formatAddress(member.address));
    const refused = (member: Member) => this.#gone(placeOf(member), member, 'no longer listens');
    this.#health = new HealthWatch(context.roster, () => this.#settings, context.log, refused);
    context.roster.examine = async (member) => {
      if ((await probe(member.address, this.#settings.healthPath, 500)).refused) refused(member);
      else this.#compare(placeOf(member));
    };
    this.configure(settings);
  }

  adopt(): void {
    for (const record of readRecords(this.#context.runtimeDir)) {
      if (record.fingerprint === undefined) continue;
      const place = this.#places.get(formatAddress(record.address));
      if (place && record.fingerprint !== null && record.fingerprint === fingerprint(place.address))
        this.#enrol(place, record);
      else removeRecord(this.#context.runtimeDir, record);
    }
  }

  async start(): Promise<void> {
    const { roster } = this.#context;
    this.#timer = setInterval(() => this.#tick(), TICK_MS);
    this.#tick();
    const over = () => this.#stopped || this.#contradiction !== undefined;
    const absent = () => [...this.#places.values()].filter(({ member }) => !member);
    const describe = () =>
      absent()
        .map(({ address, problem }) => `${formatAddress(address)} (${problem ?? 'no reply'})`)
        .join(', ');
    if (!(await until(() => over() || roster.ready, 1000)))
      this.#context.log.warn({}, `waiting for a worker: ${describe()}`);
    if (!(await until(() => over() || roster.ready, this.#settings.startTimeoutMs))) {
      throw new Error(`no worker was ready within workers.start_timeout: ${describe()}`);
    }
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
      if (place.member && place.listed !== listed.has(key)) {
        this.#context.roster.setState(place.member, listed.has(key) ? 'ready' : 'draining');
      }
      place.listed = listed.has(key);
    }
  }

  drain(member: Member): void {
    this.#context.roster.setState(member, 'draining');
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    clearInterval(this.#timer);
    for (const { sentinel } of this.#places.values()) sentinel?.destroy();
  }

  #tick(): void {
    const now = nowMs();
    this.#health.tick(now);
    for (const [key, place] of this.#places) {
      const { member } = place;
      if (!member) {
        if (!place.listed) this.#places.delete(key);
        else if (!place.probing) void this.#look(place);
      } else if (!place.listed && isDrained(member.load, now, this.#context.policy().closeRetryWindowMs)) {
        this.#gone(place, member, 'is drained, and no longer listed');
      } else if (!place.sentinel) this.#watch(place, member);
    }
  }

  async #look(place: Place): Promise<void> {
    const { runtimeDir, log, onFirstReply } = this.#context;
    place.probing = true;
    const { problem, setCookie } = await probe(
      place.address,
      this.#settings.healthPath,
      this.#settings.probeIntervalMs,
    );
    place.probing = false;
    if (this.#stopped || !place.listed) return;
    try {
      if (problem !== undefined) {
        place.problem = problem;
        return;
      }
      try {
        onFirstReply(setCookie);
      } catch (error) {
        this.#contradiction = new Error(`${place.name} ${messageOf(error)}`);
        throw error;
      }
      const { name, address } = place;
      const record: WorkerRecord = {
        version: 1,
        id: randomId(),
        name,
        address,
        state: 'ready',
        fingerprint: fingerprint(address),
      };
      writeRecord(runtimeDir, record);
      this.#enrol(place, record);
    } catch (error) {
      if (place.problem !== messageOf(error)) log.error({ worker: place.name }, messageOf(error));
      place.problem = messageOf(error);
    }
  }

  #enrol(place: Place, record: WorkerRecord): void {
    const member = new Member(record.id, place.name, place.address);
    member.state = 'ready';
    place.member = member;
    place.record = record;
    this.#context.log.info(
      { worker: place.name, worker_id: member.id, address: formatAddress(place.address) },
      'ready',
    );
    this.#watch(place, member);
    this.#context.roster.add(member);
  }

  #watch(place: Place, member: Member): void {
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
    sentinel.on('error', (error) => isRefusal(error) && this.#gone(place, member, 'no longer listens'));
    sentinel.on('close', () => {
      if (place.sentinel !== sentinel || this.#stopped) return;
      place.sentinel = undefined;
      this.#compare(place);
      // Connecting again at once finds the port closed before any successor can have opened it.
      if (place.member === member && connected && nowMs() - openedAtMs > 10) this.#watch(place, member);
    });
  }

  #compare(place: Place | undefined): void {
    if (!place?.member || !place.record?.fingerprint) return;
    try {
      if (fingerprint(place.address) !== place.record.fingerprint)
        this.#gone(place, place.member, 'has stopped or restarted');
    } catch {
      // Out of descriptors, which says nothing about the worker.
    }
  }

  #gone(place: Place | undefined, member: Member, how: string): void {
    if (!place?.record || place.member !== member || this.#stopped) return;
    const { runtimeDir, log, roster, onRestart } = this.#context;
    removeRecord(runtimeDir, place.record);
    place.sentinel?.destroy();
    place.member = place.record = place.sentinel = undefined;
    log.warn(
      { worker: member.name, worker_id: member.id },
      `${how}; ${member.load.sessions.open} open sessions are lost`,
    );
    if (place.listed) onRestart('exited');
    roster.remove(member);
  }
}
