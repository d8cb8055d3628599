import fs from 'node:fs';
import type { Config } from '../config/config.js';
import type { FrontNews, Primary } from '../front/front.js';
import type { Address } from '../sessions/worker.js';
import { messageOf } from '../system/log.js';
import { sleep } from '../system/wait.js';
import { FrontProcess } from './front-process.js';
import type { Fronts } from './fronts.js';
import type { LogSink } from './logger.js';
import { type Order, packConfig } from './messages.js';

/** A front that is stuck must not hang a report or a reload. */
const ORDER_TIMEOUT_MS = 3000;

/** Several fronts on one port, each replaced when it exits. */
export class FrontCluster implements Fronts {
  readonly #primary: Primary;
  readonly #sink: LogSink;
  readonly #processes = new Set<FrontProcess>();
  readonly #listening = new Set<FrontProcess>();
  #latest!: { config: string; address: Address; news: FrontNews };
  #stopping = false;

  constructor(primary: Primary, sink: LogSink) {
    this.#primary = primary;
    this.#sink = sink;
  }

  async listen(config: Config, address: Address, news: FrontNews): Promise<void> {
    this.#latest = { config: packConfig(config), address, news };
    await Promise.all(Array.from({ length: config.fronts }, () => this.#start()));
  }

  configure(config: Config): Promise<void> {
    this.#latest.config = packConfig(config);
    return this.#orderAll({ order: 'configure', config: this.#latest.config }, ORDER_TIMEOUT_MS);
  }

  tell(news: FrontNews): void {
    if (this.#latest) this.#latest.news = news;
    for (const front of this.#listening) front.outbox.post(['news', news]);
  }

  report(): Promise<void> {
    return this.#orderAll({ order: 'report' }, ORDER_TIMEOUT_MS);
  }

  pids(): number[] {
    return [...this.#listening].flatMap(({ pid }) => pid ?? []);
  }

  drain(): Promise<void> {
    this.#stopping = true;
    return this.#orderAll({ order: 'drain' });
  }

  async close(): Promise<void> {
    this.#stopping = true;
    await this.#orderAll({ order: 'close' }, ORDER_TIMEOUT_MS);
    await Promise.all([...this.#processes].map((front) => front.kill()));
    if (this.#latest && 'path' in this.#latest.address) fs.rmSync(this.#latest.address.path, { force: true });
  }

  async #start(): Promise<void> {
    const front = new FrontProcess(this.#primary, this.#sink);
    this.#processes.add(front);
    const exited = front.exited.finally(() => {
      this.#processes.delete(front);
      this.#listening.delete(front);
    });
    try {
      await front.started;
      if (this.#stopping) return;
      const listening = front.order({ order: 'listen', ...this.#latest });
      if (this.#processes.has(front)) this.#listening.add(front);
      await listening;
    } catch (error) {
      await front.kill();
      throw error;
    }
    void exited.then((how) => this.#replace(`the front ${front.pid} ${how}`));
  }

  async #replace(what: string): Promise<void> {
    for (let problem = what; !this.#stopping; await sleep(250)) {
      this.#primary.log.error({}, `${problem}; starting another`);
      try {
        return await this.#start();
      } catch (error) {
        problem = `a front could not start (${messageOf(error)})`;
      }
    }
  }

  async #orderAll(order: Order, timeoutMs?: number): Promise<void> {
    const all = Promise.allSettled([...this.#listening].map((front) => front.order(order)));
    await (timeoutMs === undefined ? all : Promise.race([all, sleep(timeoutMs, undefined, { ref: false })]));
  }
}
