import cluster, { type Worker } from 'node:cluster';
import { fileURLToPath } from 'node:url';
import type { Primary } from '../front/front.js';
import { DeskServer } from '../sessions/remote-desk.js';
import { Outbox } from '../system/outbox.js';
import type { LogSink } from './logger.js';
import type { Order, ToFront, ToPrimary } from './messages.js';

const PROGRAM = fileURLToPath(new URL('./front-main.js', import.meta.url));

/** The primary's end of one front in another process. */
export class FrontProcess {
  readonly outbox: Outbox<ToFront>;
  /** Resolves once it can take orders. */
  readonly started: Promise<void>;
  /** Resolves with how it ended. */
  readonly exited: Promise<string>;
  readonly #process: Worker;
  readonly #orders = new Map<number, (failure: string | null) => void>();
  #orderCount = 0;
  #gone = false;

  constructor(primary: Primary, sink: LogSink) {
    // Fronts accept for themselves. Handing a connection to one that is killed just then would leave it hanging.
    cluster.schedulingPolicy = cluster.SCHED_NONE;
    cluster.setupPrimary({ exec: PROGRAM, args: [], execArgv: [] });
    const child = cluster.fork();
    this.#process = child;
    this.outbox = new Outbox((batch) => child.isConnected() && child.send(batch, () => {}));
    const desk = new DeskServer(primary.desk, (answer) => this.outbox.post(answer));
    this.started = new Promise((resolve) => this.#orders.set(0, () => resolve()));
    child.on('message', (batch: ToPrimary[]) => {
      for (const message of this.#gone ? [] : batch) {
        if (message[0] === 'hello') this.#done(0, null);
        else if (message[0] === 'done') this.#done(message[1], message[2]);
        else if (message[0] === 'cookie') primary.onCookieName(message[1]);
        else if (message[0] === 'trouble') primary.onTrouble(message[1], message[2]);
        else if (message[0] === 'unread') primary.onUnread(message[1]);
        else if (message[0] === 'counts') primary.onCounts(message[1]);
        else if (message[0] === 'log') sink.write(message[1]);
        else desk.receive(message);
      }
    });
    const gone = () => {
      this.#gone = true;
      desk.finishAll('front_killed');
      for (const number of this.#orders.keys()) this.#done(number, 'the front exited');
    };
    // The channel closes together with the clients' connections, and so before any of them can resend.
    child.process.once('disconnect', gone);
    this.exited = new Promise<string>((resolve) => {
      child.on('error', (error) => child.process.pid === undefined && resolve(`could not start: ${error.message}`));
      child.once('exit', (code, signal) => resolve(signal ? `was killed by ${signal}` : `exited with code ${code}`));
    }).finally(gone);
  }

  get pid(): number | undefined {
    return this.#process.process.pid;
  }

  order(order: Order): Promise<void> {
    return new Promise((resolve, reject) => {
      if (this.#gone) throw new Error('the front exited');
      this.#orders.set(++this.#orderCount, (failure) => (failure === null ? resolve() : reject(new Error(failure))));
      this.outbox.post(['order', this.#orderCount, order]);
    });
  }

  kill(): Promise<string> {
    this.#process.process.kill('SIGKILL');
    return this.exited;
  }

  #done(number: number, failure: string | null): void {
    this.#orders.get(number)?.(failure);
    this.#orders.delete(number);
  }
}
