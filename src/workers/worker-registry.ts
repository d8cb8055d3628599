import { type Address, Load, type Worker, type WorkerState, type Workers } from '../sessions/worker.js';
import { nowMs } from '../system/clock.js';
import type { Answerer, Change } from './answerer.js';
import { isUnreachable } from './probe.js';

export class PoolWorker implements Worker {
  readonly id: string;
  readonly name: string;
  readonly address: Address;
  readonly load = new Load();
  state: WorkerState = 'starting';
  pid: number | undefined = undefined;
  stateSinceMs = nowMs();
  /** Probes that have failed in a row. */
  failures = 0;
  /** While it drains: when it stops, whatever it still holds. */
  drainDeadlineMs = Infinity;
  /** The process that answers for it, where that is known. */
  answerer: Answerer | undefined = undefined;
  /** Whether another process could take its address unnoticed, so that each request has to check. */
  needsConfirming = false;
  isSuccessor = false;

  constructor(id: string, name: string, address: Address) {
    this.id = id;
    this.name = name;
    this.address = address;
  }

  /** Whether it is there to stay, as far as anyone has said. */
  get active(): boolean {
    return this.state !== 'draining' && this.state !== 'stopping';
  }
}

export type RegistryEvent = 'added' | 'changed' | 'removed';

/** The living workers. A worker that leaves never returns under its ID, unless it owns its own files. */
export class WorkerRegistry implements Workers {
  /** Set by the pool, which alone can tell whether one of its workers is gone. */
  examine: (worker: PoolWorker) => Promise<void> = async () => {};
  /** Set by the pool, which must remove the worker at once. */
  onAnswererChanged: (worker: PoolWorker, change: Change) => void = (worker) => this.remove(worker);
  /** Has the pool drain a worker whose memory can no longer be trusted with new sessions. */
  retire: (worker: PoolWorker) => void = () => {};
  /** Bytes that workers printed faster than the gateway would log them, over the gateway's whole life. */
  droppedOutputBytes = 0;
  readonly #workers = new Map<string, PoolWorker>();
  readonly #examining = new Map<string, Promise<void>>();
  readonly #listeners: ((event: RegistryEvent, worker: PoolWorker) => void)[] = [];

  get(id: string): PoolWorker | undefined {
    return this.#workers.get(id);
  }

  all(): Iterable<PoolWorker> {
    return this.#workers.values();
  }

  list(): PoolWorker[] {
    return [...this.all()].sort((a, b) => a.name.localeCompare(b.name, 'en', { numeric: true }));
  }

  has(worker: PoolWorker): boolean {
    return this.#workers.get(worker.id) === worker;
  }

  /** Whether any worker answers. */
  get ready(): boolean {
    return [...this.all()].some(({ state }) => state === 'ready' || state === 'draining');
  }

  onChange(listener: (event: RegistryEvent, worker: PoolWorker) => void): void {
    this.#listeners.push(listener);
  }

  add(worker: PoolWorker): void {
    this.#workers.set(worker.id, worker);
    this.#tell('added', worker);
  }

  remove(worker: PoolWorker): void {
    if (!this.has(worker)) return;
    this.#workers.delete(worker.id);
    worker.answerer?.close();
    this.#tell('removed', worker);
  }

  setState(worker: PoolWorker, state: WorkerState): void {
    if (worker.state === state || !this.has(worker)) return;
    worker.state = state;
    worker.stateSinceMs = nowMs();
    this.#tell('changed', worker);
  }

  confirm(id: string, willSend = false): boolean {
    const worker = this.#workers.get(id);
    if (!worker?.needsConfirming) return worker !== undefined;
    const change = worker.answerer?.change() ?? (willSend && worker.answerer?.isLeaving() ? 'exited' : undefined);
    if (change) this.onAnswererChanged(worker, change);
    return change === undefined;
  }

  /** Notices the changes of workers that get no requests. */
  checkAnswerers(): void {
    for (const worker of [...this.all()]) {
      const { answerer, state } = worker;
      if (!answerer || state === 'stopping') continue;
      const change = answerer.change() ?? (answerer.sharesItsPort() ? 'rival' : undefined);
      if (change) this.onAnswererChanged(worker, change);
    }
  }

  verify(id: string, done: () => void): void {
    const worker = this.get(id);
    if (!worker) {
      done();
      return;
    }
    const examining = this.#examining.get(id) ?? this.#examine(worker).finally(() => this.#examining.delete(id));
    this.#examining.set(id, examining);
    examining.then(done, done);
  }

  async #examine(worker: PoolWorker): Promise<void> {
    // Tried again from here, as the connection may have failed only because a front had no descriptor for it.
    const [unreachable] = await Promise.all([isUnreachable(worker.address), this.examine(worker)]);
    // It lives but takes no connections, so new sessions go elsewhere until a probe succeeds.
    if (unreachable && worker.state === 'ready') this.setState(worker, 'unhealthy');
  }

  #tell(event: RegistryEvent, worker: PoolWorker): void {
    for (const listener of this.#listeners) listener(event, worker);
  }
}
