import type { ClientSide } from '../proxy/exchange.js';
import { deliverAnswers } from '../routing/answers.js';
import type { Router } from '../routing/router.js';
import type { Log } from '../system/log.js';
import type { ReportTrouble } from '../system/troubles.js';
import { type Sample, Sampler } from '../watcher/sample.js';
import type { AppHeader } from './app-headers.js';
import { BodyBudget } from './body-budget.js';
import type { FrontContext, FrontState } from './context.js';
import { AppHealthRoutes } from './health.js';
import { type IdleRule, IdleRules } from './idle-rules.js';
import type { FrontSettings } from './matched-request.js';
import type { SessionStreams } from './mcp/waiting-calls.js';
import { ProxiedRequest } from './proxied-request.js';
import { NO_RECORDER, type Recorder } from './recorder.js';
import { type Counts, RequestMetrics } from './request-metrics.js';

export type { FrontSettings, FrontState };

/** What a front has found out. It is plain data, since the primary may be another process. */
export type Report =
  | [name: 'cookie name', cookieName: string]
  | [name: 'app header', header: AppHeader]
  | [name: 'idle rule', rule: IdleRule]
  | [name: 'sample', sample: Sample]
  | [name: 'untrusted proxy', address: string]
  | [name: 'counts', counts: Counts];

/** What fronts need of the primary. */
export interface Primary {
  /** Whether the primary is another process. */
  readonly isApart?: boolean;
  readonly router: Router;
  readonly log: Log;
  readonly onTrouble: ReportTrouble;
  onReport(report: Report): void;
}

/** Takes the requests of one process, and holds what they share. */
export class Front implements FrontContext {
  readonly router: Router;
  readonly log: Log;
  readonly metrics = new RequestMetrics();
  readonly budget = new BodyBudget(this);
  readonly idleRules = new IdleRules((rule) => this.primary.onReport(['idle rule', rule]));
  readonly sampler = new Sampler((sample) => this.primary.onReport(['sample', sample]));
  readonly appHealth = new AppHealthRoutes();
  readonly sessionStreams: SessionStreams = new Map();
  // A Set would cost memory: the hash tables that it outgrows keep finished requests alive through several collections.
  readonly #requests: ProxiedRequest[] = [];
  #hasSeenUntrustedProxy = false;

  constructor(
    public settings: FrontSettings,
    public state: FrontState,
    private readonly primary: Primary,
    readonly recorder: Recorder = NO_RECORDER,
  ) {
    this.router = primary.router;
    this.log = primary.log;
  }

  serve(client: ClientSide): void {
    const request = new ProxiedRequest(this, client, this.#requests.length);
    this.#requests.push(request);
    request.start();
    deliverAnswers();
    if (!this.#hasSeenUntrustedProxy && !client.client.trusted) this.#lookForProxy(client);
  }

  onFinished({ index }: { readonly index: number }): void {
    const last = this.#requests.pop() as ProxiedRequest;
    if (last.index === index) return;
    this.#requests[index] = last;
    last.index = index;
  }

  learnCookieName(cookieName: string): void {
    this.state = { ...this.state, cookieName };
    this.primary.onReport(['cookie name', cookieName]);
  }

  learnAppHeader(header: AppHeader | undefined): void {
    // The primary bounds the list, and sends it back.
    if (header) this.primary.onReport(['app header', header]);
  }

  get hasRequests(): boolean {
    return this.#requests.length > 0;
  }

  /** Whether any request is in progress that is not an endless stream. */
  get hasFiniteRequests(): boolean {
    return this.#requests.some((request) => !request.isEndless);
  }

  cutAll(): void {
    for (const request of [...this.#requests]) request.stop();
  }

  #lookForProxy({ request, client }: ClientSide): void {
    this.#hasSeenUntrustedProxy =
      (request.header('x-forwarded-proto') ?? request.header('x-forwarded-for')) !== undefined;
    if (this.#hasSeenUntrustedProxy) this.primary.onReport(['untrusted proxy', client.address || 'unix']);
  }
}
