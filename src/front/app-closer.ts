import { setMaxListeners } from 'node:events';
import pLimit, { type LimitFunction } from 'p-limit';
import { callWorker } from '../proxy/call-worker.js';
import { buildClose } from '../rules/app-close.js';
import type { CloseSpec } from '../rules/schema.js';
import { hashId, OWNER_HEADER, shortHash } from '../sessions/ids.js';
import type { Destination, Workers } from '../sessions/worker.js';
import { codeOf, type Log, messageOf } from '../system/log.js';
import { sleep } from '../system/wait.js';

const TRIES = 3;
const RETRY_MS = 500;
const TIMEOUT_MS = 120_000;
/** Keeps a wave of expiries from crowding out a worker's clients, and a stuck worker from delaying other workers. */
const AT_ONCE_PER_WORKER = 8;
const OUT_OF_DESCRIPTORS = ['EMFILE', 'ENFILE'];

/** Sends the app's own close for sessions that their clients did not close. */
export class HttpAppCloser {
  /** Closes that failed all their tries. */
  failures = 0;
  readonly #limits = new Map<string, LimitFunction>();
  readonly #stopping = new AbortController();

  constructor(
    private readonly spec: () => CloseSpec | undefined,
    private readonly maxWaiting: () => number,
    private readonly workers: Workers,
    private readonly log: Log,
  ) {
    setMaxListeners(0, this.#stopping.signal);
  }

  get available(): boolean {
    return this.spec() !== undefined;
  }

  close(
    to: Destination,
    id: string,
    closeValues: string | undefined,
    done: (failure?: string, status?: number) => void,
  ): void {
    const limit = this.#limits.get(to.id) ?? pLimit(AT_ONCE_PER_WORKER);
    this.#limits.set(to.id, limit);
    if (limit.pendingCount >= this.maxWaiting()) {
      setImmediate(done, this.#failed(to, id, 'was not sent, as too many wait for this worker'));
      return;
    }
    // A draining worker waits for a close as for any request.
    const load = this.workers.get(to.id)?.load;
    if (load) load.inFlight++;
    void limit(() => this.#tryAll(to, id, closeValues)).then((result) => {
      if (load) load.inFlight--;
      if (limit.activeCount + limit.pendingCount === 0) this.#limits.delete(to.id);
      if (!this.#stopping.signal.aborted) typeof result === 'string' ? done(result) : done(undefined, result);
    });
  }

  /** The owner files record which closes are still due, so the next gateway sends those. */
  stop(): void {
    this.#stopping.abort();
  }

  /** Gives the status of the close that was done, or why none was. Undefined if none is needed any more. */
  async #tryAll(to: Destination, id: string, closeValues: string | undefined): Promise<number | string | undefined> {
    const deadlineMs = performance.now() + TIMEOUT_MS;
    let failure: string | undefined;
    for (let tried = 0; tried < TRIES; ) {
      if (failure !== undefined) await sleep(RETRY_MS * Math.max(1, tried), undefined, { ref: false });
      const spec = this.spec();
      if (!spec || !this.workers.get(to.id) || this.#stopping.signal.aborted) return undefined;
      const result = await this.#send(spec, to, id, closeValues).catch((error) => codeOf(error) ?? messageOf(error));
      if (typeof result === 'number') return result;
      failure = result;
      // The gateway's own shortage is not the app's failure, so it does not count as a try.
      if (!OUT_OF_DESCRIPTORS.includes(failure) || performance.now() > deadlineMs) tried++;
    }
    return this.#failed(to, id, `failed ${TRIES} times (${failure})`);
  }

  #failed(to: Destination, id: string, how: string): string {
    this.failures++;
    const fields = { session: shortHash(hashId(id)), worker: this.workers.get(to.id)?.name };
    this.log.error(fields, `the app's close ${how}, so the worker may still hold this session`);
    return `the app's close ${how}`;
  }

  async #send(spec: CloseSpec, to: Destination, id: string, closeValues: string | undefined): Promise<number | string> {
    const { method, target, fields, body } = buildClose(spec, id, closeValues);
    const { status } = await callWorker(to.address, {
      method,
      target,
      fields: [...fields, OWNER_HEADER, to.id],
      body: Buffer.from(body),
      timeoutMs: TIMEOUT_MS,
      timeoutMessage: 'no reply in time',
      signal: this.#stopping.signal,
      waitForBody: true,
    });
    const isDone = (status >= 200 && status < 300) || status === 404 || spec.done?.includes(status);
    return isDone ? status : `status ${status}`;
  }
}
