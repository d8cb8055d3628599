import { namesSession } from '../rules/classify.js';
import type { Route } from '../rules/rules.js';
import type { MatchedRequest } from './matched-request.js';

/** A rule that does not do its job: a seed that keeps starting no session, or an end that names none.
 * With `process`, a route keeps taking a worker of its own in vain. */
export interface IdleRule {
  readonly kind: 'seed' | 'end' | 'process';
  readonly match: string;
  /** The method and path of a request that showed it. */
  readonly request: string;
}

const FRUITLESS_SEEDS = 3;
const WASTED_PROCESSES = 3;
const MAX_WASTING_ROUTES = 256;

/** Notices rules that match requests and find no session in them, which is how a wrong preset shows. */
export class IdleRules {
  /** How often each route has been idle. Infinity for a seed that has started a session. */
  readonly #counts = new WeakMap<Route, number>();
  /** By method and path. */
  readonly #wasted = new Map<string, number>();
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

  /** The request had a worker to itself, and has started no session there. */
  onProcessWasted({ match: { route }, view }: MatchedRequest): void {
    const request = `${view.head.method} ${view.path.slice(0, 200)}`;
    const count = (this.#wasted.get(request) ?? 0) + 1;
    if (this.#wasted.size >= MAX_WASTING_ROUTES && count === 1) this.#wasted.clear();
    this.#wasted.set(request, count);
    if (count === WASTED_PROCESSES) this.report({ kind: 'process', match: route.spec.match[0] ?? '', request });
  }

  #count({ match: { route }, view }: MatchedRequest, kind: IdleRule['kind'], reportAt: number): void {
    const count = (this.#counts.get(route) ?? 0) + 1;
    this.#counts.set(route, count);
    if (count === reportAt)
      this.report({ kind, match: route.spec.match[0] ?? '', request: `${view.head.method} ${view.path}` });
  }
}
