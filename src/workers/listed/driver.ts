// Listed workers are started by someone else, at the addresses in `workers.addresses`. This driver searches each address
// that has no worker. Once it has found one, that worker watches for its own end (worker.ts).
import type { ListedSettings } from '../../config/pool-settings.js';
import { randomId } from '../../sessions/ids.js';
import { formatAddress } from '../../sessions/worker.js';
import { nowMs } from '../../system/clock.js';
import { messageOf } from '../../system/log.js';
import { sleep, until } from '../../system/wait.js';
import { canAdoptListed } from '../adoption.js';
import { Answerer } from '../answerer.js';
import type { DriverContext } from '../context.js';
import type { Driver } from '../driver.js';
import { findConflict, probe } from '../probe.js';
import { legacyRecordAtMs, readRecords, type WorkerRecord } from '../records.js';
import { isShortage, reportFailure } from '../shortage.js';
import { fingerprint } from './fingerprint.js';
import { type Endpoint, howToWatch, ListedWorker } from './worker.js';

/** How long the gateway's start waits for the other addresses, once one answers. */
const STRAGGLER_WAIT_MS = 3000;
/** How long requests wait for a master's next child, before the address counts as having no worker. */
const SUCCESSOR_WAIT_MS = 30_000;
/** How long several processes may answer at one address, as they do while a master replaces its child. */
const OVERLAP_MS = 2000;

export class ListedDriver implements Driver<ListedSettings> {
  readonly tickMs = 100;
  /** By address. An address that a reload has taken off the list stays here until its worker is drained. */
  readonly #endpoints = new Map<string, Endpoint>();
  #lastNumber = 0;
  /** Set once a worker's first reply has contradicted the configuration. */
  #conflict: Error | undefined;

  constructor(private readonly context: DriverContext<ListedSettings>) {
    this.onReload();
  }

  adopt(): void {
    const { runtimeDir, records } = this.context;
    for (const record of readRecords(runtimeDir).filter((each) => each.fingerprint !== undefined)) {
      const endpoint = this.#endpoints.get(formatAddress(record.address));
      if (endpoint && !endpoint.worker && canAdoptListed(record)) {
        const worker = new ListedWorker(record.id, endpoint, this.context, 'ready');
        worker.legacyRecordAtMs = legacyRecordAtMs(runtimeDir, record);
        records.assumeWritten(record);
        worker.serve(record, record.answerer ? new Answerer(record.answerer) : undefined);
      } else records.remove(record);
    }
  }

  async start(): Promise<void> {
    const { registry, log, settings, isStopped } = this.context;
    const vacant = () => [...this.#endpoints.values()].filter(({ worker }) => !worker);
    const describe = ({ address, problem }: Endpoint) => `${formatAddress(address)} (${problem ?? 'no reply'})`;
    const missing = () => vacant().map(describe).join(', ');
    const isOver = () => isStopped() || this.#conflict !== undefined;
    const noneIsUsable = () => [...this.#endpoints.values()].every(hasSeveralProcesses);
    if (!(await until(() => isOver() || registry.ready, 1000))) log.warn({}, `waiting for a worker: ${missing()}`);
    if (!(await until(() => isOver() || registry.ready || noneIsUsable(), settings().startTimeoutMs)))
      throw new Error(`no worker was ready within workers.start_timeout: ${missing()}`);
    if (noneIsUsable()) throw new Error(`no worker can be used: ${missing()}`);
    if (!(await until(() => isOver() || vacant().length === 0, STRAGGLER_WAIT_MS)))
      log.warn({}, `starting without ${missing()}`);
    if (this.#conflict) throw this.#conflict;
  }

  tick(now: number): void {
    for (const [key, endpoint] of this.#endpoints) {
      const { worker, expected, isListed, isSearching } = endpoint;
      if (expected && (!isListed || now - expected.stateSinceMs > SUCCESSOR_WAIT_MS)) this.#stopExpecting(endpoint);
      if (worker) worker.keepIdleConnection();
      else if (!isListed) this.#endpoints.delete(key);
      else if (!isSearching) void this.#search(endpoint);
    }
  }

  onReload(): void {
    const { registry, settings } = this.context;
    const listed = new Map(settings().addresses.map((address) => [formatAddress(address), address]));
    for (const [key, address] of listed) {
      if (!this.#endpoints.has(key))
        this.#endpoints.set(key, { name: `worker-${++this.#lastNumber}`, address, isListed: true });
    }
    for (const [key, endpoint] of this.#endpoints) {
      if (endpoint.worker && endpoint.isListed !== listed.has(key))
        registry.setState(endpoint.worker, listed.has(key) ? 'ready' : 'draining');
      endpoint.isListed = listed.has(key);
    }
  }

  async #search(endpoint: Endpoint): Promise<void> {
    const { log, onTrouble } = this.context;
    endpoint.isSearching = true;
    try {
      await this.#addIfReady(endpoint);
    } catch (error) {
      if (isShortage(error)) reportFailure(onTrouble, `look at ${endpoint.name}`, error);
      else if (endpoint.problem !== messageOf(error)) log.error({ worker: endpoint.name }, messageOf(error));
      endpoint.problem = messageOf(error);
    }
    // A search for processes reads all of /proc, which is too costly to repeat at every tick.
    if (hasSeveralProcesses(endpoint)) await sleep(1000, undefined, { ref: false });
    endpoint.isSearching = false;
  }

  /** Throws if a worker is there that cannot be used. */
  async #addIfReady(endpoint: Endpoint): Promise<void> {
    const { name, address } = endpoint;
    const { answerers, records, settings, isStopped } = this.context;
    const { probeIntervalMs } = settings();
    const isWanted = () => !isStopped() && endpoint.isListed;
    const reply = await probe(address, settings(), probeIntervalMs);
    if (reply.shortage) throw reply.shortage;
    if (!isWanted()) return;
    if (reply.problem !== undefined) {
      endpoint.problem = reply.problem;
      endpoint.overlap = undefined;
      if (reply.refused) this.#stopExpecting(endpoint);
      return;
    }
    const conflict = findConflict(reply, this.context);
    if (conflict !== undefined) {
      this.#conflict = new Error(`${name} ${conflict}`);
      throw new Error(conflict);
    }
    const socket = fingerprint(address);
    const found = await answerers.find(endpoint, probeIntervalMs);
    if (found.kind === 'none' || found.kind === 'shortage') return;
    if (found.kind === 'several') {
      endpoint.overlap = { fromMs: endpoint.overlap?.fromMs ?? nowMs(), toMs: nowMs() };
      if (!hasSeveralProcesses(endpoint)) return;
      this.#stopExpecting(endpoint);
      throw new Error(found.problem);
    }
    endpoint.overlap = undefined;
    const watching = await howToWatch(endpoint, found.answerer, this.context);
    if (!isWanted()) return found.answerer?.close();
    const worker = endpoint.expected ?? new ListedWorker(randomId(), endpoint, this.context, 'ready');
    const { id } = worker;
    const record: WorkerRecord = { version: 1, id, name, address, state: 'ready', fingerprint: socket, ...watching };
    records.save(record);
    worker.serve(record, found.answerer);
  }

  #stopExpecting(endpoint: Endpoint): void {
    if (endpoint.expected) this.context.registry.remove(endpoint.expected);
    endpoint.expected = undefined;
  }
}

function hasSeveralProcesses({ overlap }: Endpoint): boolean {
  return overlap !== undefined && overlap.toMs - overlap.fromMs >= OVERLAP_MS;
}
