import { namesSession } from '../rules/classify.js';
import type { RuleMatch } from '../rules/read-request.js';
import type { RequestView } from '../rules/request-view.js';
import { ROLES } from '../rules/roles.js';
import type { Rules } from '../rules/rules.js';

export interface FrontSettings {
  readonly rules: Rules;
  readonly bodyBudgetBytes: number;
  readonly bodyTimeoutMs: number;
  readonly replyTimeoutMs: number;
  readonly idleTimeoutMs: number;
  readonly accessLog: boolean;
}

/** A request as the rules have read it. */
export interface MatchedRequest {
  /** The settings at the request's start, so that a reload does not change the rules under a request. */
  readonly settings: FrontSettings;
  readonly view: RequestView;
  readonly match: RuleMatch;
}

/** Whether the request could belong to a session that the rules do not know. A role that reads no ID says that it cannot. */
export function isWorthSampling(match: RuleMatch): boolean {
  // A request that replaces its lost session still has the app's cookies, which the new session will route again.
  return (
    !namesSession(match.intent) && !match.intent.placement.replaces && ROLES[match.route.spec.role].id !== undefined
  );
}
