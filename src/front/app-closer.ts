import { setMaxListeners } from 'node:events';
import http from 'node:http';
import type { AppCloser } from '../owners/context.js';
import { buildClose } from '../rules/app-close.js';
import type { CloseSpec } from '../rules/schema.js';
import { hashId, OWNER_HEADER, shortHash } from '../sessions/ids.js';
import type { Destination, Workers } from '../sessions/worker.js';
import { codeOf, type Log, messageOf } from '../system/log.js';
import { sleep } from '../system/wait.js';
import { requestOptions } from '../workers/probe.js';

const TRIES = 3;
const RETRY_MS = 500;
const TIMEOUT_MS = 120_000;
/** For each worker, so that a wave of expiries does not crowd out its clients, nor a stuck worker the others. */
const AT_ONCE = 8;
const OUT_OF_DESCRIPTORS = ['EMFILE', 'ENFILE'];

type Job = () => Promise<void>;

/** Sends the app's own close for sessions that their clients did not close. */
export class HttpAppCloser implements AppCloser {
  /** Closes that failed all their tries. */
  failures = 0;
  readonly #spec: () => CloseSpec | undefined;
  readonly #workers: Workers;
  readonly #maxWaiting: () => number;
  readonly #log: Log;
  readonly #lanes = new Map<string, { waiting: Job[]; running: number }>();
  readonly #stopping = new AbortController();

  constructor(spec: () => CloseSpec | undefined, maxWaiting: () => number, workers: Workers, log: Log) {
    this.#maxWaiting = maxWaiting;
    this.#spec = spec;
    this.#workers = workers;
    this.#log = log;
    setMaxListeners(0, this.#stopping.signal);
  }

  get available(): boolean {
    return this.#spec() !== undefined;
  }

  close(to: Destination, id: string, carried: string | undefined, done: (failure?: string) => void): void {
    const lane = this.#lanes.get(to.id) ?? { waiting: [], running: 0 };
    this.#lanes.set(to.id, lane);
    if (lane.waiting.length >= this.#maxWaiting()) {
      setImmediate(done, this.#failed(to, id, 'was not sent, as too many wait for this worker'));
      return;
    }
    // A draining worker waits for this as for any request.
    const load = this.#workers.get(to.id)?.load;
    if (load) load.inFlight++;
    lane.waiting.push(async () => {
      const failure = await this.#tryAll(to, id, carried);
      if (load) load.inFlight--;
      if (!this.#stopping.signal.aborted) done(failure);
    });
    if (lane.running >= AT_ONCE) return;
    lane.running++;
    void (async () => {
      for (let job = lane.waiting.pop(); job; job = lane.waiting.pop()) await job();
      if (--lane.running === 0) this.#lanes.delete(to.id);
    })();
  }

  /** What is left undone is on record as such, and the next gateway sends it. */
  stop(): void {
    this.#stopping.abort();
  }

  async #tryAll(to: Destination, id: string, carried: string | undefined): Promise<string | undefined> {
    const deadlineMs = performance.now() + TIMEOUT_MS;
    let failure: string | undefined;
    for (let tried = 0; tried < TRIES; ) {
      if (failure !== undefined) await sleep(RETRY_MS * Math.max(1, tried), undefined, { ref: false });
      const spec = this.#spec();
      if (!spec || !this.#workers.get(to.id) || this.#stopping.signal.aborted) return undefined;
      failure = await this.#send(spec, to, id, carried).catch((error) => codeOf(error) ?? messageOf(error));
      if (failure === undefined) return undefined;
      // The gateway's own shortage is no failure of the app's.
      if (!OUT_OF_DESCRIPTORS.includes(failure) || performance.now() > deadlineMs) tried++;
    }
    return this.#failed(to, id, `failed ${TRIES} times (${failure})`);
  }

  #failed(to: Destination, id: string, how: string): string {
    this.failures++;
    const fields = { session: shortHash(hashId(id)), worker: this.#workers.get(to.id)?.name };
    this.#log.error(fields, `the app's close ${how}, so the worker may still hold this session`);
    return `the app's close ${how}`;
  }

  #send(spec: CloseSpec, to: Destination, id: string, carried: string | undefined): Promise<string | undefined> {
    return new Promise((resolve, reject) => {
      const { method, target, fields, body } = buildClose(spec, id, carried);
      const options = { method, path: target, signal: this.#stopping.signal };
      const request = http.request({ ...requestOptions(to.address), ...options }, (reply) => {
        const status = reply.statusCode ?? 0;
        const isDone = (status >= 200 && status < 300) || status === 404 || spec.done?.includes(status);
        reply
          .on('error', reject)
          .on('end', () => resolve(isDone ? undefined : `status ${status}`))
          .resume();
      });
      const timer = setTimeout(() => request.destroy(new Error('no reply in time')), TIMEOUT_MS).unref();
      request.on('error', reject).on('close', () => clearTimeout(timer));
      for (let index = 0; index < fields.length; index += 2)
        request.setHeader(fields[index] ?? '', fields[index + 1] ?? '');
      request.setHeader(OWNER_HEADER, to.id).end(Buffer.from(body));
    });
  }
}
