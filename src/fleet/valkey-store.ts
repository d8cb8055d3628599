import { hash as digest } from 'node:crypto';
import { isIP } from 'node:net';
import { Valkey } from 'iovalkey';
import type { FleetSettings } from '../sessions/fleet-settings.js';
import { randomId } from '../sessions/ids.js';
import { type Log, messageOf } from '../system/log.js';
import { SCRIPT } from './script.js';
import type { Done, Holding, HostRecord, KnownHost, Renewal, Store } from './store.js';

const SCRIPT_HASH = digest('sha1', SCRIPT);
const RECONNECT_MS = 200;
const DENIED = /^(WRONGPASS|NOAUTH|NOPERM)|invalid password|cluster mode|^(MOVED|CROSSSLOT)|DB index|certificate/;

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
  /** Why it cannot be used now. */
  problem: string | undefined = undefined;
  /** Set while the problem is one that waiting will not mend. */
  denied = false;
  readonly #client: Valkey;
  readonly #prefix: string;
  readonly #host: string;
  readonly #log: Log;
  #epoch = '';
  /** Empty from a failure until the next renewal. */
  #turn = '';
  #corked = false;
  #closed = false;

  constructor(settings: FleetSettings, host: string, log: Log) {
    this.#prefix = `session-gateway:${settings.name}`;
    this.#host = host;
    this.#log = log;
    this.#client = connect(settings)
      .on('error', (error) => this.#failed(error))
      .on('close', () => {
        this.#turn = '';
      })
      // iovalkey gives up for good if Sentinel announces a failover while it is reconnecting.
      .on('end', () => setTimeout(() => this.#closed || this.#client.connect().catch(() => {}), RECONNECT_MS).unref());
  }

  renew(own: HostRecord, remembered: KnownHost[], done: Done<Renewal>): void {
    const hearsay = remembered.flatMap(({ record, ended }) => [JSON.stringify(record), ended ? 'ended' : '']);
    const values = [randomId().slice(0, 8), JSON.stringify(own), ...hearsay];
    this.#run<[string, string, number, string[], string[]]>('renew', values, (reply) => {
      if (!reply) return done(undefined);
      const [turn, epoch, epochAgeMs, records, ended] = reply;
      this.#turn = turn;
      this.#epoch = epoch;
      if (this.problem) this.#log.info({}, "the fleet's store answers");
      this.problem = undefined;
      this.denied = false;
      const hosts = records.map((text): HostRecord => JSON.parse(text));
      done({ epoch, epochAgeMs, hosts: hosts.map((record) => ({ record, ended: ended.includes(record.id) })) });
    });
  }

  endLease({ id, beat }: HostRecord, done: Done<true>): void {
    this.#run('end', [id, beat], (reply) => done(reply ? true : undefined));
  }

  lookUp(hash: string, done: Done<Holding>): void {
    this.#holding('look up', hash, done);
  }

  acquire(hash: string, done: Done<Holding>): void {
    this.#holding('acquire', hash, done);
  }

  sync(publish: string[], release: string[], done: Done<[string, string][]>): void {
    this.#run('sync', [publish.length, ...publish, ...release], done);
  }

  forget(host: string, cursor: string, done: Done<string>): void {
    this.#run('forget', [host, cursor], done);
  }

  close(): void {
    this.#closed = true;
    this.#client.disconnect();
  }

  #holding(command: string, hash: string, done: Done<Holding>): void {
    this.#run<[string?, number?]>(command, [hash], (reply) => done(reply && { host: reply[0], ended: reply[1] === 1 }));
  }

  #run<Reply>(command: string, values: (string | number)[], done: Done<Reply>): void {
    const client = this.#client;
    const renews = command === 'renew';
    if (client.status !== 'ready' || (this.#turn === '' && !renews)) {
      queueMicrotask(() => done(undefined));
      return;
    }
    this.#cork();
    const all = [1, this.#prefix, command, this.#host, this.#turn, this.#epoch, ...values] as const;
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
    const problem = messageOf(error) || 'no address of it takes connections';
    this.#turn = '';
    if (this.problem === undefined) this.#log.error({}, `cannot use the fleet's store (fleet.store): ${problem}`);
    if (this.denied) return;
    this.problem = problem;
    this.denied = DENIED.test(problem);
  }
}
