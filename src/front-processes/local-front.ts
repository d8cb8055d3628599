import { BlockList, isIP } from 'node:net';
import type { Config } from '../config/config.js';
import type { Primary } from '../front/front.js';
import { Front, type FrontSettings, type FrontState } from '../front/front.js';
import { clientsThatFit, descriptorLimit, handshakesThatFit, journalsThatFit } from '../proxy/client-cap.js';
import { Listener } from '../proxy/listener.js';
import { JournalRecorder } from '../recovery/recording/recorder.js';
import { compileRules } from '../rules/rules.js';
import { OWNER_HEADER } from '../sessions/ids.js';
import type { ListenAddress } from '../sessions/worker.js';
import { codeOf } from '../system/log.js';
import { until } from '../system/wait.js';
import type { Fronts } from './fronts.js';

const TROUBLE_REPEAT_MS = 500;
/** How long a stopping front waits for the request of a client that has just connected. */
const FIRST_REQUEST_MS = 1000;

function settingsOf(config: Config): FrontSettings {
  return {
    rules: compileRules(config.rules, config.ruleOptions),
    bodyBudgetBytes: Math.max(config.limits.bodyBudgetBytes / config.fronts, config.ruleOptions.bodyBytes),
    bodyTimeoutMs: config.limits.bodyTimeoutMs,
    replyTimeoutMs: config.limits.replyTimeoutMs,
    idleTimeoutMs: Math.min(config.policy.idleTimeoutMs, config.policy.lingerMs),
    accessLog: config.log.access,
  };
}

/** A client on a Unix socket has the empty address. */
function trust(networks: string[]): (address: string) => boolean {
  const list = new BlockList();
  const family = (address: string) => (isIP(address) === 6 ? 'ipv6' : 'ipv4');
  for (const [host = '', bits] of networks
    .filter((network) => network !== 'unix')
    .map((network) => network.split('/'))) {
    if (bits === undefined) list.addAddress(host, family(host));
    else list.addSubnet(host, Number(bits), family(host));
  }
  return (address) =>
    networks.length > 0 && (address === '' ? networks.includes('unix') : list.check(address, family(address)));
}

/** Every word in the rules, and so every field, cookie and parameter that they name. A word too many does no harm. */
function namesIn(config: Config): Set<string> {
  const words =
    JSON.stringify(config.rules)
      .toLowerCase()
      .match(/[\w.-]+/g) ?? [];
  const afterDots = words.map((word) => word.slice(word.indexOf('.') + 1));
  return new Set([
    ...words,
    ...afterDots,
    OWNER_HEADER,
    'host',
    'origin',
    'accept',
    'x-request-id',
    config.ruleOptions.gatewayCookie?.toLowerCase() ?? '',
  ]);
}

function mostWorkers({ workers }: Config): number {
  if (workers.kind === 'started' && workers.perSession) return workers.perSession.max + workers.perSession.warm + 1;
  if (workers.kind === 'started') return workers.elastic?.max ?? workers.count;
  return workers.kind === 'listed' ? workers.addresses.length : 0;
}

/** How many clients a process with this limit of descriptors has room for. */
export function clientCapOf(config: Config, descriptors: number): number {
  const forJournals = config.policy.recovery ? journalsThatFit(descriptors) : 0;
  const forHandshakes = config.fleet ? handshakesThatFit(descriptors) : 0;
  return clientsThatFit(descriptors - forJournals - forHandshakes, mostWorkers(config));
}

/** A front in this process. */
export class LocalFront implements Fronts {
  #front: Front | undefined;
  #listener: Listener | undefined;
  #isTrusted = trust([]);
  #wantedNames = new Set<string>();
  readonly #descriptors = descriptorLimit();
  #clientsThatFit = Infinity;
  #shedAtMs: number | undefined;

  constructor(private readonly primary: Primary) {}

  async listen(config: Config, address: ListenAddress, state: FrontState): Promise<void> {
    const { headerBytes, headerTimeoutMs, clientIdleMs, workerIdleMs, connections } = config.limits;
    const recorder = config.policy.recovery && new JournalRecorder(this.primary.isApart === true);
    const front = new Front(settingsOf(config), state, this.primary, recorder);
    this.#front = front;
    this.#apply(config);
    this.#listener = new Listener({
      address,
      tls: config.tls,
      fastLane: config.engine === 'fast',
      maxConnections: connections,
      headerBytes,
      headerTimeoutMs,
      clientIdleMs,
      workerIdleMs,
      unreadTimeoutMs: config.limits.bodyTimeoutMs,
      clientsThatFit: () => this.#clientsThatFit,
      onShed: () => this.#onShed(connections),
      isWantedName: (name) => this.#wantedNames.has(name) || name === front.state.cookieName?.toLowerCase(),
      isTrustedProxy: (client) => this.#isTrusted(client),
      endsKeepAlive: () => front.state.endsKeepAlive === true,
      onExchange: (exchange) => front.serve(exchange),
      onError: (error) => this.#onAcceptError(error),
    });
    await this.#listener.listen();
  }

  async configure(config: Config): Promise<void> {
    if (this.#front) this.#front.settings = settingsOf(config);
    if (config.tls) this.#listener?.setCertificate(config.tls);
    this.#apply(config);
  }

  tell(state: FrontState): void {
    if (this.#front) this.#front.state = { ...state, cookieName: state.cookieName ?? this.#front.state.cookieName };
  }

  async report(): Promise<void> {
    if (this.#front) this.primary.onReport(['counts', this.#front.metrics.take()]);
  }

  confirm(done: () => void): void {
    done();
  }

  pids(): number[] {
    return [process.pid];
  }

  async drain(): Promise<void> {
    this.#listener?.stopListening();
    await until(() => !this.#listener?.awaitsHead, FIRST_REQUEST_MS, 5);
    this.#listener?.stopAccepting();
    await until(() => !this.#front?.hasFiniteRequests);
  }

  async close(): Promise<void> {
    this.#listener?.stopAccepting();
    this.#front?.cutAll();
    // A moment for the refusals and close frames to be written, since a client would take a mere break as a reason to resend.
    await until(() => !this.#front?.hasRequests && !this.#listener?.awaitsClose, 300, 5);
    this.#front?.cutAll();
    this.#listener?.close();
  }

  #apply(config: Config): void {
    this.#isTrusted = trust(config.trustedProxies);
    this.#wantedNames = namesIn(config);
    this.#clientsThatFit = clientCapOf(config, this.#descriptors);
  }

  #onShed(connections: number): void {
    const nowMs = performance.now();
    if (this.#shedAtMs !== undefined && nowMs - this.#shedAtMs < TROUBLE_REPEAT_MS) return;
    const room = `the limit of ${this.#descriptors} open files leaves room for ${this.#clientsThatFit} clients`;
    if (this.#shedAtMs === undefined) {
      const advice = 'Raise it with `ulimit -n`, or LimitNOFILE under systemd';
      this.primary.log.warn({}, `${room}, and not the ${connections} of limits.connections. ${advice}`);
    }
    this.#shedAtMs = nowMs;
    this.primary.onTrouble('descriptors', `closing idle or new connections, since ${room}`);
  }

  #onAcceptError(error: Error): void {
    const problem = `cannot accept a connection: ${error.message}`;
    if (codeOf(error) === 'EMFILE' || codeOf(error) === 'ENFILE') this.primary.onTrouble('descriptors', problem);
    else this.primary.log.error({}, problem);
  }
}
