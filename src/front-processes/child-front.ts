import { type ChildProcess, fork } from 'node:child_process';
import cluster from 'node:cluster';
import type { Socket } from 'node:net';
import { fileURLToPath } from 'node:url';
import type { Primary } from '../front/front.js';
import { Outbox } from '../proxy/outbox.js';
import type { Caller, CallsInFlight } from '../routing/calls-in-flight.js';
import { RouterServer } from '../routing/remote-router.js';
import { CODE_VARIABLE, MIXED_RELEASES, RUNNING_CODE } from '../system/installed-code.js';
import type { LogSink } from '../system/logger.js';
import { describeExit } from '../system/text.js';
import type { LongForm } from './batches.js';
import { openChannel, TO_FRONT, TO_PRIMARY } from './channel.js';
import type { Order, ToFront, ToPrimary } from './messages.js';
import { OrderedRouter } from './ordered-router.js';

const PROGRAM = fileURLToPath(new URL('../gateway/front-main.js', import.meta.url));
/** A front reports every second. One that stays silent is killed, which also bounds what can queue up for it. */
const SILENT_SECONDS = 20;
const MAX_ERROR_OUTPUT = 4096;

/** Cluster opens the port, and closes it with the last front. A socket that was passed to the gateway must stay open. */
function startProcess(socketFd: number | undefined, longForm: LongForm): ChildProcess {
  const env = { [CODE_VARIABLE]: RUNNING_CODE };
  // A child that inherited the log's pipe would switch it to blocking writes, for this process too.
  const stdio = ['ignore', 'ignore', 'pipe', socketFd ?? 'ignore', 'pipe', 'pipe', 'ipc'] as const;
  // The socket has the same number in the child: the first after standard error.
  if (socketFd !== undefined)
    return fork(PROGRAM, [longForm], { env: { ...process.env, ...env }, execArgv: [], stdio: [...stdio] });
  // Fronts accept for themselves. Handing a connection to one that is killed just then would leave it hanging.
  cluster.schedulingPolicy = cluster.SCHED_NONE;
  cluster.setupPrimary({ exec: PROGRAM, args: [longForm], execArgv: [], stdio: [...stdio] });
  const worker = cluster.fork(env);
  // Cluster forgets only the processes that exit.
  worker.on('error', () => worker.process.pid === undefined && delete cluster.workers?.[worker.id]);
  return worker.process;
}

/** The primary's end of one front in another process. */
export class ChildFront implements Caller {
  readonly outbox: Outbox<ToFront>;
  /** Resolves once it can take orders, and rejects if it never will. */
  readonly started: Promise<void>;
  /** Resolves with how it ended. */
  readonly exited: Promise<string>;
  readonly #process: ChildProcess;
  readonly #orders = new Map<number, (failure: string | null) => void>();
  #orderCount = 0;
  #gone = false;

  constructor(
    primary: Primary,
    sink: LogSink,
    calls: CallsInFlight,
    socketFd: number | undefined,
    passesBodies: boolean,
  ) {
    const longForm = passesBodies ? 'v8' : 'json';
    const child = startProcess(socketFd, longForm);
    let errorOutput = '';
    child.stderr
      ?.setEncoding('utf8')
      .on('error', () => {})
      .on('data', (text) => {
        errorOutput = (errorOutput + text).slice(-MAX_ERROR_OUTPUT);
      })
      .on('end', () => errorOutput && primary.log.error({ front: this.pid }, `a front printed: ${errorOutput}`));
    // Ticks are counted, not time, so that a stall of this process is not held against the front.
    let silentSeconds = 0;
    const silenceTimer = setInterval(() => {
      if (++silentSeconds !== SILENT_SECONDS) return;
      primary.log.error({}, `the front ${this.pid} has been silent for ${SILENT_SECONDS} s: killing it`);
      void this.kill();
    }, 1000).unref();
    this.#process = child;
    const server = new RouterServer(new OrderedRouter(primary.router, calls, this), (answer) =>
      this.outbox.post(answer),
    );
    this.started = this.#whenDone(0);
    const receive = (message: ToPrimary) => {
      silentSeconds = 0;
      if (this.#gone) return;
      if (message[0] === 'hello') this.#done(0, message[1] === RUNNING_CODE ? null : MIXED_RELEASES);
      else if (message[0] === 'done') this.#done(message[1], message[2]);
      else if (message[0] === 'trouble') primary.onTrouble(message[1], message[2]);
      else if (message[0] === 'report') primary.onReport(message[1]);
      else if (message[0] === 'log') sink.write(message[1]);
      else server.receive(message);
    };
    // Every release says hello through Node's own channel.
    child.on('message', (batch: ToPrimary[]) => batch.forEach(receive));
    // A process that could not start may have no pipes.
    const pipes = (child.stdio ?? []) as unknown as (Socket | null)[];
    const [incoming, outgoing] = [pipes[TO_PRIMARY], pipes[TO_FRONT]];
    this.outbox = incoming && outgoing ? openChannel(incoming, outgoing, longForm, receive) : new Outbox(() => {});
    const gone = () => {
      this.#gone = true;
      clearInterval(silenceTimer);
      server.finishAll('front_killed');
      for (const number of this.#orders.keys()) this.#done(number, 'the front exited');
    };
    incoming?.once('end', gone);
    this.exited = new Promise<string>((resolve) => {
      child.on('error', (error) => {
        if (this.pid !== undefined) return;
        this.#done(0, error.message);
        resolve('could not start');
      });
      child.once('exit', (code, signal) => resolve(describeExit(code, signal)));
    }).finally(gone);
  }

  get pid(): number | undefined {
    return this.#process.pid;
  }

  order(order: Order): Promise<void> {
    if (this.#gone) return Promise.reject(new Error('the front exited'));
    this.outbox.post(['order', ++this.#orderCount, order]);
    return this.#whenDone(this.#orderCount);
  }

  confirm(done: () => void): void {
    this.order({ order: 'confirm' }).then(done, done);
  }

  kill(): Promise<string> {
    if (this.pid !== undefined) this.#process.kill('SIGKILL');
    return this.exited;
  }

  /** The front's start counts as order 0. */
  #whenDone(number: number): Promise<void> {
    return new Promise((resolve, reject) =>
      this.#orders.set(number, (failure) => (failure === null ? resolve() : reject(new Error(failure)))),
    );
  }

  #done(number: number, failure: string | null): void {
    this.#orders.get(number)?.(failure);
    this.#orders.delete(number);
  }
}
