import type { Exchange } from '../proxy/exchange.js';
import type { Rules } from '../rules/rules.js';
import type { Desk } from '../sessions/desk.js';
import type { Log } from '../system/log.js';
import type { ReportTrouble } from '../system/troubles.js';
import { BodyBudget } from './body-budget.js';
import { Flow } from './flow.js';
import { type Counts, Tally } from './tally.js';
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
export interface FrontNews {
  readonly ready: boolean;
  readonly cookieName: string | undefined;
}

/** What fronts need of the primary. */
export interface Primary {
  readonly desk: Desk;
  readonly log: Log;
  readonly onTrouble: ReportTrouble;
  onCookieName(name: string): void;
  onUnread(unread: Unread): void;
  onCounts(counts: Counts): void;
}

/** What the requests of one process share. */
export class Front {
  settings: FrontSettings;
  news: FrontNews;
  readonly desk: Desk;
  readonly log: Log;
  readonly tally = new Tally();
  readonly budget = new BodyBudget(this);
  readonly unread: UnreadWatch;
  readonly #primary: Primary;
  // Not a Set: the tables that one outgrows keep finished requests alive through several collections.
  readonly #flows: Flow[] = [];

  constructor(settings: FrontSettings, news: FrontNews, primary: Primary) {
    this.settings = settings;
    this.news = news;
    this.desk = primary.desk;
    this.log = primary.log;
    this.unread = new UnreadWatch((unread) => primary.onUnread(unread));
    this.#primary = primary;
  }

  serve(exchange: Exchange): void {
    const flow = new Flow(this, exchange);
    flow.place = this.#flows.push(flow) - 1;
    flow.start();
  }

  finished(flow: Flow): void {
    const last = this.#flows.pop() as Flow;
    if (last === flow) return;
    this.#flows[flow.place] = last;
    last.place = flow.place;
  }

  learnCookieName(cookieName: string): void {
    this.news = { ...this.news, cookieName };
    this.#primary.onCookieName(cookieName);
  }

  /** Whether any request is in progress that is not an endless stream. */
  get hasFiniteRequests(): boolean {
    return this.#flows.some((flow) => !flow.isEndless);
  }

  cutAll(): void {
    for (const flow of [...this.#flows]) flow.stop();
  }
}
