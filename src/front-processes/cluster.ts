import fs from 'node:fs';
import type { Config } from '../config/config.js';
import type { FrontState, Primary } from '../front/front.js';
import { CallsInFlight } from '../routing/calls-in-flight.js';
import type { ListenAddress } from '../sessions/worker.js';
import { hashOfInstalledCode, MIXED_RELEASES, RUNNING_CODE } from '../system/installed-code.js';
import { messageOf } from '../system/log.js';
import type { LogSink } from '../system/logger.js';
import { settlesWithin, sleep } from '../system/wait.js';
import { ChildFront } from './child-front.js';
import type { Fronts } from './fronts.js';
import { LocalFront } from './local-front.js';
import { type Order, packConfig, unpackConfig } from './messages.js';

/** A front that is stuck must not hang a report or a reload. */
const ORDER_TIMEOUT_MS = 3000;
/** The pause between tries to start a front doubles within these bounds. */
const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 2000;

/** Several fronts on one port, each replaced when it exits. */
export class FrontCluster implements Fronts {
  readonly #processes = new Set<ChildFront>();
  readonly #listening = new Set<ChildFront>();
  readonly #calls = new CallsInFlight();
  #latest!: { config: string; address: ListenAddress; state: FrontState };
  #frontInPrimary: LocalFront | undefined;
  #stopping = false;

  constructor(
    private readonly primary: Primary,
    private readonly sink: LogSink,
  ) {}

  async listen(config: Config, address: ListenAddress, state: FrontState): Promise<void> {
    this.#latest = { config: packConfig(config), address, state };
    await Promise.all(Array.from({ length: config.fronts }, () => this.#start()));
  }

  async configure(config: Config): Promise<void> {
    this.#latest.config = packConfig(config);
    await this.#frontInPrimary?.configure(config);
    await this.#orderAll({ order: 'configure', config: this.#latest.config }, ORDER_TIMEOUT_MS);
  }

  tell(state: FrontState): void {
    if (this.#latest) this.#latest.state = state;
    this.#frontInPrimary?.tell(state);
    for (const front of this.#listening) front.outbox.post(['state', state]);
  }

  async report(): Promise<void> {
    await this.#frontInPrimary?.report();
    await this.#orderAll({ order: 'report' }, ORDER_TIMEOUT_MS);
  }

  confirm(done: () => void): void {
    void this.#orderAll({ order: 'confirm' }).then(done);
  }

  pids(): number[] {
    return this.#frontInPrimary?.pids() ?? [...this.#listening].flatMap(({ pid }) => pid ?? []);
  }

  drain(): Promise<void> {
    this.#stopping = true;
    return this.#frontInPrimary?.drain() ?? this.#orderAll({ order: 'drain' });
  }

  async close(): Promise<void> {
    this.#stopping = true;
    await this.#frontInPrimary?.close();
    await this.#orderAll({ order: 'close' }, ORDER_TIMEOUT_MS);
    await Promise.all([...this.#processes].map((front) => front.kill()));
    const address = this.#latest?.address;
    if (address && 'path' in address && address.fd === undefined) fs.rmSync(address.path, { force: true });
  }

  async #start(): Promise<void> {
    const front = new ChildFront(
      this.primary,
      this.sink,
      this.#calls,
      this.#latest.address.fd,
      unpackConfig(this.#latest.config).policy.recovery !== undefined,
    );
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
    const { log } = this.primary;
    let lastProblem: string | undefined;
    if (!this.#stopping) log.error({}, `${what}; starting another`);
    for (
      let pauseMs = FIRST_PAUSE_MS;
      !this.#stopping && !this.#frontInPrimary;
      pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)
    ) {
      try {
        if (hashOfInstalledCode() === RUNNING_CODE) return await this.#start();
        this.primary.onTrouble('release', MIXED_RELEASES);
        if (this.#processes.size === 0) return await this.#serveHere();
      } catch (error) {
        const problem = `a front could not start (${messageOf(error)}); trying on`;
        if (problem !== lastProblem && !this.#stopping) log.error({}, problem);
        lastProblem = problem;
      }
      await sleep(pauseMs, undefined, { ref: false });
    }
  }

  /** With no front left and none to be had from disk, the primary serves with the code that it has loaded. */
  async #serveHere(): Promise<void> {
    const { config, address, state } = this.#latest;
    this.#frontInPrimary = new LocalFront(this.primary);
    try {
      await this.#frontInPrimary.listen(unpackConfig(config), address, state);
    } catch (error) {
      this.#frontInPrimary = undefined;
      throw error;
    }
    this.primary.log.warn({}, 'no front is left, so the primary serves requests itself');
  }

  async #orderAll(order: Order, timeoutMs?: number): Promise<void> {
    const all = Promise.allSettled([...this.#listening].map((front) => front.order(order)));
    await (timeoutMs === undefined ? all : settlesWithin(all, timeoutMs));
  }
}
