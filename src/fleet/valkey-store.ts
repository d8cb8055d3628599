import { hash as digest } from 'node:crypto';
import { isIP } from 'node:net';
import { Valkey } from 'iovalkey';
import type { FleetSettings } from '../config/fleet-settings.js';
import { randomId } from '../sessions/ids.js';
import { codeOf, type Log, messageOf } from '../system/log.js';
import { SCRIPT } from './script.js';
import type { Done, Holding, HostLife, HostRecord, KnownHost, Naming, Renewal, Store } from './store.js';
import { evicting, FULL, fixFor, NO_SCAN } from './store-problems.js';

const SCRIPT_HASH = digest('sha1', SCRIPT);
const RECONNECT_MS = 200;

type RenewalReply = [
  turn: string,
  epoch: string,
  epochAgeMs: number,
  records: string[],
  ended: string[],
  isFull: number,
  evictingPolicy: string,
  mayScan: number,
];

function connect({ store, leaseMs }: FleetSettings): Valkey {
  const { host, port, database, username, password, sentinels, sentinelPassword } = store;
  const tls = store.tls && { ca: store.tls.ca, servername: sentinels || isIP(host) ? undefined : host };
  const timeoutMs = Math.max(1000, leaseMs / 5);
  const viaSentinels = {
    name: host,
    sentinels,
    sentinelPassword,
    sentinelTLS: tls,
    enableTLSForSentinelMode: tls !== undefined,
    sentinelCommandTimeout: timeoutMs,
    sentinelRetryStrategy: () => RECONNECT_MS,
    failoverDetector: true,
  };
  return new Valkey({
    ...(sentinels ? viaSentinels : { host, port }),
    db: database,
    username,
    password,
    tls,
    connectTimeout: timeoutMs,
    socketTimeout: timeoutMs,
    disconnectTimeout: 100,
    retryStrategy: () => RECONNECT_MS,
    // A primary that has become a replica.
    reconnectOnError: ({ message }) => message.includes('READONLY'),
    // The client must never run a command later, or again, by itself.
    enableOfflineQueue: false,
    autoResendUnfulfilledCommands: false,
    maxRetriesPerRequest: 0,
  });
}

/** The store, on Valkey or Redis. */
export class ValkeyStore implements Store {
  /** The cause and the fix, while it fails in a way that waiting will not mend. */
  denial: string | undefined = undefined;
  readonly #client: Valkey;
  readonly #prefix: string;
  /** Why it cannot be used now. */
  #failure: string | undefined;
  /** What is wrong with it although it answers. */
  #defect: string | undefined;
  #mayScan = true;
  #epoch = '';
  /** Empty from a failure until the next renewal. */
  #turn = '';
  #corked = false;
  #closed = false;

  constructor(
    private readonly settings: FleetSettings,
    private readonly host: string,
    private readonly log: Log,
  ) {
    this.#prefix = `session-gateway:${settings.name}`;
    this.#client = connect(settings)
      .on('error', (error) => this.#failed(error))
      .on('close', () => {
        this.#turn = '';
      })
      // iovalkey gives up for good if Sentinel announces a failover while it is reconnecting.
      .on('end', () => setTimeout(() => this.#closed || this.#client.connect().catch(() => {}), RECONNECT_MS).unref());
  }

  /** What an operator should know of it now. */
  get trouble(): string | undefined {
    return this.#failure === undefined ? this.#defect : `cannot use the fleet's store (fleet.store): ${this.#failure}`;
  }

  renew(own: HostRecord, remembered: KnownHost[], done: Done<Renewal>): void {
    const hearsay = remembered.flatMap(({ record, ended }) => [JSON.stringify(record), ended ? 'ended' : '']);
    const values = [randomId().slice(0, 8), JSON.stringify(own), ...hearsay];
    this.#run<RenewalReply>('renew', values, (reply) => {
      if (!reply) return done(undefined);
      const [turn, epoch, epochAgeMs, records, ended, full, policy, mayScan] = reply;
      this.#turn = turn;
      this.#epoch = epoch;
      if (this.#failure) this.log.info({}, "the fleet's store answers");
      if (this.#mayScan && !mayScan) this.log.warn({}, NO_SCAN);
      this.#failure = this.denial = undefined;
      this.#defect = full ? FULL : policy ? evicting(policy) : undefined;
      this.#mayScan = mayScan === 1;
      const hosts = records
        .map((text): HostRecord => JSON.parse(text))
        .map((record) => ({ record, ended: ended.includes(record.id) }));
      done({ epoch, epochAgeMs, hosts, isFull: full === 1, evicts: policy !== '' });
    });
  }

  endLease({ id, beat }: HostRecord, done: Done<true>): void {
    this.#run('end', [id, beat], (reply) => done(reply ? true : undefined));
  }

  lookUp(hash: string, done: Done<Holding>): void {
    this.#holding('look up', [hash], done);
  }

  acquire(hash: string, naming: Naming, done: Done<Holding>): void {
    this.#holding('acquire', [hash, naming], (holding) => {
      if (holding && holding.host === undefined) this.#defect = FULL;
      done(holding);
    });
  }

  take(hashes: string[], from: HostLife | undefined, done: Done<boolean>): void {
    this.#run<number>('take', [from?.id ?? '', from?.life ?? 0, ...hashes], (reply) =>
      done(reply === undefined ? undefined : reply === 1),
    );
  }

  sync(publish: string[], release: string[], done: Done<[string, string][]>): void {
    this.#run('sync', [publish.length, ...publish, ...release], done);
  }

  list(cursor: string, done: Done<[string, string[]]>): void {
    if (this.#mayScan) this.#run('list', [cursor], done);
    else done(['0', []]);
  }

  free(hash: string, done: Done<true>): void {
    this.#run('free', [hash], (reply) => done(reply ? true : undefined));
  }

  forget(host: string, cursor: string, done: Done<string>): void {
    if (this.#mayScan) this.#run('forget', [host, cursor], done);
    else done('0');
  }

  close(): void {
    this.#closed = true;
    this.#client.disconnect();
  }

  #holding(command: string, values: string[], done: Done<Holding>): void {
    this.#run<[string?, number?]>(command, values, (reply) => done(reply && { host: reply[0], ended: reply[1] === 1 }));
  }

  #run<Reply>(command: string, values: (string | number)[], done: Done<Reply>): void {
    const client = this.#client;
    const renews = command === 'renew';
    if (client.status !== 'ready' || (this.#turn === '' && !renews)) {
      queueMicrotask(() => done(undefined));
      return;
    }
    this.#cork();
    const all = [1, this.#prefix, command, this.host, this.#turn, this.#epoch, ...values] as const;
    // A renewal loads the script. The client's own reloading could change the order of commands.
    (renews ? client.eval(SCRIPT, ...all) : client.evalsha(SCRIPT_HASH, ...all)).then(
      (reply) => done((reply ?? undefined) as Reply | undefined),
      (error) => {
        this.#failed(error);
        done(undefined);
      },
    );
  }

  /** The commands of one turn of the event loop share a write. */
  #cork(): void {
    if (this.#corked) return;
    const { stream } = this.#client;
    this.#corked = true;
    stream.cork();
    setImmediate(() => {
      this.#corked = false;
      stream.uncork();
    });
  }

  #failed(error: unknown): void {
    // What follows an error inside the script is the script's hash and a line number.
    const said = messageOf(error).replace(/\.? script: .*@user_script.*/, '');
    const problem = said.includes('maxRetriesPerRequest')
      ? 'its connection broke during a command'
      : said || 'no address of it takes connections';
    const fix = fixFor(problem, this.settings);
    this.#turn = '';
    // A denial often closes the connection, and the errors that follow from that say less than the denial did.
    if (this.denial && !fix && codeOf(error) !== 'ECONNREFUSED') return;
    this.denial = fix && `${problem.replace(/\.$/, '')}. ${fix}`;
    this.#failure = this.denial ?? problem;
  }
}
