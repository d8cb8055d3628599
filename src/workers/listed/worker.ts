// A worker that someone else has started at a listed address.
//
// Whatever restarts at the address has lost its memory, so it is a new worker with a new ID. Nobody tells the gateway of
// a restart. It shows in one of three ways: the answering process changes (answerer.ts), the listening socket is another
// one (fingerprint.ts), or a connection is refused. Only the last works for a worker on another host.
//
// A quick restart could fall wholly between two probes. So the gateway keeps an idle connection open to the worker,
// which breaks the moment that the worker's process ends.
import net from 'node:net';
import { randomId } from '../../sessions/ids.js';
import { type Address, formatAddress } from '../../sessions/worker.js';
import { nowMs } from '../../system/clock.js';
import { isRunning } from '../../system/process-identity.js';
import { type Answerer, CHANGE_MESSAGES, type Change } from '../answerer.js';
import { type DriverContext, fateOfSessions } from '../context.js';
import { PoolWorker } from '../pool-worker.js';
import { isBlockedByIdleConnection, isRefusal } from '../probe.js';
import type { WorkerRecord } from '../records.js';
import { reportFailure } from '../shortage.js';
import { fingerprint } from './fingerprint.js';

/** An idle connection that closes sooner than this is reopened only at the next tick, to avoid a busy loop. */
const SHORT_LIVED_MS = 10;

/** One listed address, where workers come and go. */
export interface Endpoint {
  readonly name: string;
  readonly address: Address;
  /** False once a reload has taken the address off the list. */
  isListed: boolean;
  worker?: ListedWorker;
  /** Stands in the registry for the child that a master is starting, so that new sessions wait for that child. */
  expected?: ListedWorker;
  isSearching?: boolean;
  /** Why the last search found no worker. */
  problem?: string;
  /** When several processes were first and last seen to answer here. */
  overlap?: { readonly fromMs: number; readonly toMs: number };
}

export class ListedWorker extends PoolWorker {
  /** Undefined while the worker is only expected, and again once it is gone. */
  #record: WorkerRecord | undefined;
  #idleConnection: net.Socket | undefined;

  constructor(
    id: string,
    private readonly endpoint: Endpoint,
    private readonly context: DriverContext,
    state: 'starting' | 'ready',
  ) {
    super(id, endpoint.name, endpoint.address, state);
    this.isSuccessor = state === 'starting';
  }

  /** Makes this the worker that serves at its address. */
  serve(record: WorkerRecord, answerer: Answerer | undefined): void {
    const { registry, log } = this.context;
    this.#record = record;
    this.answerer = answerer;
    this.needsConfirming = answerer !== undefined && record.noIdleConnection === true;
    this.endpoint.worker = this;
    this.endpoint.expected = this.endpoint.problem = undefined;
    log.info({ worker: this.name, worker_id: this.id, address: formatAddress(this.address) }, 'ready');
    this.keepIdleConnection();
    if (registry.has(this)) registry.setState(this, 'ready');
    else registry.add(this);
  }

  keepIdleConnection(): void {
    // A legacy record does not say whether an idle connection would block its worker.
    const isWanted = this.#record && !this.#record.noIdleConnection && this.legacyRecordAtMs === undefined;
    if (!isWanted || this.#idleConnection) return;
    const openedAtMs = nowMs();
    let connected = false;
    const socket = net.connect({ ...this.address, keepAlive: true, keepAliveInitialDelay: 5000 }, () => {
      connected = true;
      this.#checkForRestart();
    });
    this.#idleConnection = socket.resume().unref();
    socket.on('error', (error) => isRefusal(error) && this.onRefused());
    socket.on('close', () => {
      if (this.context.isStopped()) return;
      this.#idleConnection = undefined;
      this.#checkForRestart();
      // Connecting again at once finds the port closed, before a restarted worker can have opened it.
      if (connected && nowMs() - openedAtMs > SHORT_LIVED_MS) this.keepIdleConnection();
    });
  }

  override restoreFiles(): void {
    if (this.#record && this.legacyRecordAtMs === undefined) this.context.records.save(this.#record);
  }

  override onRefused(): void {
    this.#remove('no longer listens');
  }

  override onConnectFailed(): undefined {
    this.#checkForRestart();
  }

  override onDrained(): void {
    if (!this.endpoint.isListed) this.#remove('is drained, and no longer listed');
  }

  override onPoolStopped(): void {
    this.#idleConnection?.destroy();
    this.answerer?.close();
  }

  override async onLegacyConfirmed(answerer: Answerer | undefined): Promise<void> {
    this.answerer = answerer;
    this.needsConfirming = answerer !== undefined;
    const watching = await howToWatch(this.endpoint, answerer, this.context);
    if (!this.#record || this.context.isStopped()) return;
    this.#record = { ...this.#record, ...watching };
    this.legacyRecordAtMs = undefined;
    this.needsConfirming &&= watching.noIdleConnection;
    this.restoreFiles();
  }

  override onAnswererChanged(change: Change): void {
    const { registry, isStopped } = this.context;
    const master = this.answerer?.record.master;
    if (this.endpoint.isListed && !isStopped() && master && isRunning(master)) {
      this.endpoint.expected = new ListedWorker(randomId(), this.endpoint, this.context, 'starting');
      registry.add(this.endpoint.expected);
    }
    this.#remove(CHANGE_MESSAGES[change]);
    // `#remove` does nothing once the pool has stopped, and even then the worker must get no further request.
    registry.remove(this);
  }

  #checkForRestart(): void {
    if (!this.#record) return;
    // The fingerprint alone is not enough, since systemd can keep a socket open while the worker restarts.
    const change = this.answerer?.change();
    try {
      if (change) this.onAnswererChanged(change);
      else if (this.#record.fingerprint && fingerprint(this.address) !== this.#record.fingerprint)
        this.#remove('has stopped or restarted');
    } catch (error) {
      reportFailure(this.context.onTrouble, `look at the socket of ${this.name}`, error);
    }
  }

  #remove(why: string): void {
    const { log, registry, records, onRestart, isStopped } = this.context;
    if (!this.#record || isStopped()) return;
    records.remove(this.#record);
    this.#idleConnection?.destroy();
    this.endpoint.worker = this.#record = undefined;
    log.warn(
      { worker: this.name, worker_id: this.id },
      `${why}; ${this.load.sessions.open} open sessions are ${fateOfSessions(this.context)}`,
    );
    if (this.endpoint.isListed) onRestart('exited');
    registry.remove(this);
  }
}

/** Under a master each request checks the answering process, which makes an idle connection needless. */
export async function howToWatch({ name, address }: Endpoint, answerer: Answerer | undefined, context: DriverContext) {
  const noIdleConnection =
    answerer?.record.master !== undefined || (await isBlockedByIdleConnection(address, context.settings()));
  if (noIdleConnection && !answerer) {
    const consequence = 'so none is kept open to it, and a quick restart may go unnoticed. Give it threads';
    context.log.warn({ worker: name }, `serves one connection at a time, ${consequence}`);
  }
  return { answerer: answerer?.record ?? null, noIdleConnection };
}
