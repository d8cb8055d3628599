import type { Exchange } from '../proxy/exchange.js';
import type { Rules } from '../rules/rules.js';
import type { Desk } from '../sessions/desk.js';
import type { Log } from '../system/log.js';
import { BodyBudget } from './body-budget.js';
import { Flow } from './flow.js';
import { Tally } from './tally.js';

export interface FrontSettings {
  readonly rules: Rules;
  readonly bodyBudgetBytes: number;
  readonly replyTimeoutMs: number;
  readonly idleTimeoutMs: number;
  readonly accessLog: boolean;
}

/** What the primary tells every front. */
export interface FrontNews {
  readonly ready: boolean;
  readonly cookieName: string | undefined;
}

/** What the requests of one process share. */
export class Front {
  settings: FrontSettings;
  news: FrontNews;
  readonly desk: Desk;
  readonly log: Log;
  readonly tally = new Tally();
  readonly budget = new BodyBudget(this);
  readonly #onCookieName: (name: string) => void;
  readonly #flows = new Set<Flow>();

  constructor(settings: FrontSettings, news: FrontNews, desk: Desk, log: Log, onCookieName: (name: string) => void) {
    this.settings = settings;
    this.news = news;
    this.desk = desk;
    this.log = log;
    this.#onCookieName = onCookieName;
  }

  serve(exchange: Exchange): void {
    const flow = new Flow(this, exchange);
    this.#flows.add(flow);
    flow.identify();
  }

  finished(flow: Flow): void {
    this.#flows.delete(flow);
  }

  learnCookieName(cookieName: string): void {
    this.news = { ...this.news, cookieName };
    this.#onCookieName(cookieName);
  }

  /** Whether any request is in progress that is not an endless stream. */
  get hasFiniteRequests(): boolean {
    for (const flow of this.#flows) if (!flow.isEndless) return true;
    return false;
  }

  cutAll(): void {
    for (const flow of [...this.#flows]) flow.stop();
  }
}
