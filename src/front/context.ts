import type { Router } from '../routing/router.js';
import type { Log } from '../system/log.js';
import type { BodyBudget } from './body-budget.js';
import type { FrontSettings } from './matched-request.js';
import type { RequestMetrics } from './request-metrics.js';
import type { UnreadWatch } from './unread.js';

/** What the primary tells every front. */
export interface FrontState {
  readonly ready: boolean;
  readonly cookieName: string | undefined;
}

/** What a request needs of its front. */
export interface FrontContext {
  readonly settings: FrontSettings;
  readonly state: FrontState;
  readonly router: Router;
  readonly log: Log;
  readonly metrics: RequestMetrics;
  readonly budget: BodyBudget;
  readonly unread: UnreadWatch;
  learnCookieName(name: string): void;
  onFinished(request: { readonly index: number }): void;
}
