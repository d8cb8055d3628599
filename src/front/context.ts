import type { Router } from '../routing/router.js';
import type { Log } from '../system/log.js';
import type { Sampler } from '../watcher/sample.js';
import type { AppHeader, AppHeaders } from './app-headers.js';
import type { BodyBudget } from './body-budget.js';
import type { AppHealthRoutes } from './health.js';
import type { IdleRules } from './idle-rules.js';
import type { FrontSettings } from './matched-request.js';
import type { SessionStreams } from './mcp/waiting-calls.js';
import type { Recorder } from './recorder.js';
import type { RequestMetrics } from './request-metrics.js';

/** What the primary tells every front. */
export interface FrontState {
  readonly ready: boolean;
  /** Clients should connect again, since a load balancer that only passes TCP on cannot move an open connection. */
  readonly endsKeepAlive?: boolean;
  readonly cookieName: string | undefined;
  readonly appHeaders: AppHeaders;
}

/** What a request needs of its front. */
export interface FrontContext {
  readonly settings: FrontSettings;
  readonly state: FrontState;
  readonly router: Router;
  readonly recorder: Recorder;
  readonly log: Log;
  readonly metrics: RequestMetrics;
  readonly budget: BodyBudget;
  readonly idleRules: IdleRules;
  readonly sampler: Sampler;
  readonly appHealth: AppHealthRoutes;
  readonly sessionStreams: SessionStreams;
  learnAppHeader(header: AppHeader | undefined): void;
  learnCookieName(name: string): void;
  onFinished(request: { readonly index: number }): void;
}
