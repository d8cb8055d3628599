import type { SessionWorkers, WorkerState, Workers } from '../sessions/worker.js';
import { nowMs } from '../system/clock.js';
import type { PoolWorker } from './pool-worker.js';

const BY_NAME = new Intl.Collator('en', { numeric: true });

type RegistryEvent = 'added' | 'changed' | 'removed';

/** The living workers. Only an attached worker, which chooses its own ID, can return under that ID after it has left. */
export class WorkerRegistry implements Workers {
  /** Set by the pool. After a failed connection, resolves once the registry shows if the worker is gone or unhealthy. */
  examine: (worker: PoolWorker) => Promise<void> = async () => {};
  /** Has the pool drain a worker whose memory can no longer be trusted with new sessions. */
  retire: (worker: PoolWorker) => void = () => {};
  /** Set by the driver, if each session has a worker of its own. */
  perSession: SessionWorkers | undefined;
  /** Bytes that workers printed faster than the gateway would log them, over the gateway's whole life. */
  droppedOutputBytes = 0;
  readonly #workers = new Map<string, PoolWorker>();
  readonly #verifying = new Map<string, Promise<void>>();
  readonly #listeners: ((event: RegistryEvent, worker: PoolWorker) => void)[] = [];

  get(id: string): PoolWorker | undefined {
    return this.#workers.get(id);
  }

  all(): Iterable<PoolWorker> {
    return this.#workers.values();
  }

  list(): PoolWorker[] {
    return [...this.all()].sort((a, b) => BY_NAME.compare(a.name, b.name));
  }

  has(worker: PoolWorker): boolean {
    return this.#workers.get(worker.id) === worker;
  }

  /** Whether any worker answers. */
  get ready(): boolean {
    for (const { state } of this.all()) if (state === 'ready' || state === 'draining') return true;
    return false;
  }

  onChange(listener: (event: RegistryEvent, worker: PoolWorker) => void): void {
    this.#listeners.push(listener);
  }

  add(worker: PoolWorker): void {
    this.#workers.set(worker.id, worker);
    this.#emit('added', worker);
  }

  remove(worker: PoolWorker): void {
    if (!this.has(worker)) return;
    this.#workers.delete(worker.id);
    worker.answerer?.close();
    this.#emit('removed', worker);
  }

  setState(worker: PoolWorker, state: WorkerState): void {
    if (worker.state === state || !this.has(worker)) return;
    worker.state = state;
    worker.stateSinceMs = nowMs();
    this.#emit('changed', worker);
  }

  confirm(id: string, willSend = false): boolean {
    const worker = this.#workers.get(id);
    if (!worker?.needsConfirming) return worker !== undefined;
    const change = worker.answerer?.change() ?? (willSend && worker.answerer?.isLeaving() ? 'exited' : undefined);
    if (change) worker.onAnswererChanged?.(change);
    return change === undefined;
  }

  hasExited(id: string): boolean {
    const worker = this.#workers.get(id);
    return !worker || worker.answerer?.change() === 'exited';
  }

  replace(id: string): boolean {
    const worker = this.#workers.get(id);
    if (worker?.launch) this.retire(worker);
    return worker?.launch !== undefined;
  }

  /** Requests that fail together share one check. */
  verify(id: string, done: () => void): void {
    const worker = this.get(id);
    if (worker) {
      const check = this.#verifying.get(id) ?? this.examine(worker).finally(() => this.#verifying.delete(id));
      this.#verifying.set(id, check);
      check.then(done, done);
    } else done();
  }

  #emit(event: RegistryEvent, worker: PoolWorker): void {
    for (const listener of this.#listeners) listener(event, worker);
  }
}
