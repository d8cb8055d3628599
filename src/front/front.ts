import type { Exchange } from '../proxy/exchange.js';
import type { Router } from '../routing/router.js';
import { type Desk, deskOf } from '../routing/tickets.js';
import type { Rules } from '../rules/rules.js';
import type { Log } from '../system/log.js';
import type { ReportTrouble } from '../system/troubles.js';
import { BodyBudget } from './body-budget.js';
import { ProxiedRequest } from './proxied-request.js';
import { type Counts, RequestMetrics } from './request-metrics.js';
import { type Unread, UnreadWatch } from './unread.js';

export interface FrontSettings {
  readonly rules: Rules;
  readonly bodyBudgetBytes: number;
  readonly bodyTimeoutMs: number;
  readonly replyTimeoutMs: number;
  readonly idleTimeoutMs: number;
  readonly accessLog: boolean;
}

/** What the primary tells every front. */
export interface FrontState {
  readonly ready: boolean;
  readonly cookieName: string | undefined;
}

/** What fronts need of the primary. */
export interface Primary {
  readonly router: Router;
  readonly log: Log;
  readonly onTrouble: ReportTrouble;
  onCookieName(name: string): void;
  onUnread(unread: Unread): void;
  onCounts(counts: Counts): void;
}

/** What the requests of one process share. */
export class Front {
  settings: FrontSettings;
  state: FrontState;
  readonly desk: Desk;
  readonly log: Log;
  readonly metrics = new RequestMetrics();
  readonly budget = new BodyBudget(this);
  readonly unread: UnreadWatch;
  readonly #primary: Primary;
  // Not a Set: the tables that one outgrows keep finished requests alive through several collections.
  readonly #requests: ProxiedRequest[] = [];

  constructor(settings: FrontSettings, state: FrontState, primary: Primary) {
    this.settings = settings;
    this.state = state;
    this.desk = deskOf(primary.router);
    this.log = primary.log;
    this.unread = new UnreadWatch((unread) => primary.onUnread(unread));
    this.#primary = primary;
  }

  serve(exchange: Exchange): void {
    const request = new ProxiedRequest(this, exchange);
    request.place = this.#requests.push(request) - 1;
    request.start();
  }

  finished(request: ProxiedRequest): void {
    const last = this.#requests.pop() as ProxiedRequest;
    if (last === request) return;
    this.#requests[request.place] = last;
    last.place = request.place;
  }

  learnCookieName(cookieName: string): void {
    this.state = { ...this.state, cookieName };
    this.#primary.onCookieName(cookieName);
  }

  /** Whether any request is in progress that is not an endless stream. */
  get hasFiniteRequests(): boolean {
    return this.#requests.some((request) => !request.isEndless);
  }

  cutAll(): void {
    for (const request of [...this.#requests]) request.stop();
  }
}
