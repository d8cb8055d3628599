import type { ClientSide } from '../proxy/exchange.js';
import { deliverAnswers } from '../routing/answers.js';
import type { Router } from '../routing/router.js';
import type { Log } from '../system/log.js';
import type { ReportTrouble } from '../system/troubles.js';
import { BodyBudget } from './body-budget.js';
import type { FrontContext, FrontState } from './context.js';
import type { FrontSettings } from './matched-request.js';
import { ProxiedRequest } from './proxied-request.js';
import { type Counts, RequestMetrics } from './request-metrics.js';
import { type Unread, UnreadWatch } from './unread.js';

export type { FrontSettings, FrontState };

/** What fronts need of the primary. */
export interface Primary {
  readonly router: Router;
  readonly log: Log;
  readonly onTrouble: ReportTrouble;
  onCookieName(name: string): void;
  onUnread(unread: Unread): void;
  onCounts(counts: Counts): void;
}

/** Takes the requests of one process, and holds what they share. */
export class Front implements FrontContext {
  readonly router: Router;
  readonly log: Log;
  readonly metrics = new RequestMetrics();
  readonly budget = new BodyBudget(this);
  readonly unread: UnreadWatch;
  // A Set would cost memory: the hash tables that it outgrows keep finished requests alive through several collections.
  readonly #requests: ProxiedRequest[] = [];

  constructor(
    public settings: FrontSettings,
    public state: FrontState,
    private readonly primary: Primary,
  ) {
    this.router = primary.router;
    this.log = primary.log;
    this.unread = new UnreadWatch((unread) => primary.onUnread(unread));
  }

  serve(client: ClientSide): void {
    const request = new ProxiedRequest(this, client, this.#requests.length);
    this.#requests.push(request);
    request.start();
    deliverAnswers();
  }

  onFinished({ index }: { readonly index: number }): void {
    const last = this.#requests.pop() as ProxiedRequest;
    if (last.index === index) return;
    this.#requests[index] = last;
    last.index = index;
  }

  learnCookieName(cookieName: string): void {
    this.state = { ...this.state, cookieName };
    this.primary.onCookieName(cookieName);
  }

  /** Whether any request is in progress that is not an endless stream. */
  get hasFiniteRequests(): boolean {
    return this.#requests.some((request) => !request.isEndless);
  }

  cutAll(): void {
    for (const request of [...this.#requests]) request.stop();
  }
}
