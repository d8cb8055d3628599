import { namesSession } from '../rules/classify.js';
import type { Route } from '../rules/rules.js';
import type { MatchedRequest } from './matched-request.js';

/** A rule that does not do its job: a seed that keeps starting no session, or an end that names none. */
export interface IdleRule {
  readonly kind: 'seed' | 'end';
  readonly match: string;
  /** The method and path of a request that showed it. */
  readonly request: string;
}

const FRUITLESS_SEEDS = 3;

/** Notices rules that match requests and find no session in them, which is how a wrong preset shows. */
export class IdleRules {
  /** How often each route has been idle. Infinity for a seed that has started a session. */
  readonly #counts = new WeakMap<Route, number>();
  #hasSeeded = false;

  constructor(private readonly report: (rule: IdleRule) => void) {}

  /** On a server that seeds sessions, an end that names no session has gone to an arbitrary worker. */
  onReply(request: MatchedRequest): void {
    if (request.match.intent.role === 'end' && this.#hasSeeded && !namesSession(request.match.intent))
      this.#count(request, 'end', 1);
  }

  onSeeded(request: MatchedRequest, status: number, learnedIds: string[]): void {
    const { route, intent } = request.match;
    // A WebSocket has an ID of the gateway's making, which is not the ID that its rules meant to learn.
    const hasOwnId = intent.id !== undefined && !(status === 101 && route.bodyLearners.length > 0);
    if (hasOwnId || learnedIds.length > 0) {
      this.#hasSeeded = true;
      this.#counts.set(route, Infinity);
    } else this.#count(request, 'seed', FRUITLESS_SEEDS);
  }

  #count({ match: { route }, view }: MatchedRequest, kind: IdleRule['kind'], reportAt: number): void {
    const count = (this.#counts.get(route) ?? 0) + 1;
    this.#counts.set(route, count);
    if (count === reportAt)
      this.report({ kind, match: route.spec.match[0] ?? '', request: `${view.head.method} ${view.path}` });
  }
}
