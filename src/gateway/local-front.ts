import { BlockList, isIP } from 'node:net';
import type { Config } from '../config/config.js';
import type { Primary } from '../front/front.js';
import { Front, type FrontNews, type FrontSettings } from '../front/front.js';
import { Listener } from '../proxy/listener.js';
import { compileRules } from '../rules/rules.js';
import type { Address } from '../sessions/worker.js';
import { until } from '../system/wait.js';
import type { Fronts } from './fronts.js';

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

/** A front in this process. */
export class LocalFront implements Fronts {
  readonly #primary: Primary;
  #front: Front | undefined;
  #listener: Listener | undefined;
  #isTrusted = trust([]);

  constructor(primary: Primary) {
    this.#primary = primary;
  }

  async listen(config: Config, address: Address, news: FrontNews): Promise<void> {
    const { log } = this.#primary;
    const { headerBytes, headerTimeoutMs, clientIdleMs, workerIdleMs, connections } = config.limits;
    const front = new Front(settingsOf(config), news, this.#primary);
    this.#front = front;
    this.#isTrusted = trust(config.trustedProxies);
    this.#listener = new Listener({
      address,
      tls: config.tls,
      fastLane: config.engine === 'fast',
      maxConnections: connections,
      headerBytes,
      headerTimeoutMs,
      clientIdleMs,
      workerIdleMs,
      isTrustedProxy: (client) => this.#isTrusted(client),
      onExchange: (exchange) => front.serve(exchange),
      onError: (error) => log.error({}, `cannot accept a connection: ${error.message}`),
    });
    await this.#listener.listen();
  }

  async configure(config: Config): Promise<void> {
    if (this.#front) this.#front.settings = settingsOf(config);
    if (config.tls) this.#listener?.setCertificate(config.tls);
    this.#isTrusted = trust(config.trustedProxies);
  }

  tell(news: FrontNews): void {
    if (this.#front) this.#front.news = { ...news, cookieName: news.cookieName ?? this.#front.news.cookieName };
  }

  async report(): Promise<void> {
    if (this.#front) this.#primary.onCounts(this.#front.tally.take());
  }

  pids(): number[] {
    return [process.pid];
  }

  async drain(): Promise<void> {
    this.#listener?.stopAccepting();
    await until(() => !this.#front?.hasFiniteRequests);
  }

  async close(): Promise<void> {
    this.#listener?.stopAccepting();
    this.#front?.cutAll();
    // A moment for the refusals to be written, since a client would take a mere break as a reason to resend.
    await until(() => !this.#front?.hasFiniteRequests, 300, 5);
    this.#front?.cutAll();
    this.#listener?.close();
  }
}
