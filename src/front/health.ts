// Health routes. The gateway can always answer them itself. With `app_first` it asks a worker, and answers only if the
// app turns out to have no such route, or no worker can be asked.
import { ROLES } from '../rules/roles.js';
import type { Route } from '../rules/rules.js';
import type { OwnReply } from '../rules/spell-refusal.js';

const fields = ['content-type', 'application/json', 'cache-control', 'no-store'];
const WELL = { status: 200, fields, body: '{"status":"ok"}' };
const NOT_READY = { status: 503, fields: [...fields, 'retry-after', '1'], body: '{"status":"no worker is ready"}' };
/** After this long, the app is asked again about a route that it lacked, since a deploy may have added the route. */
const ASK_AGAIN_MS = 10_000;
const SHORT_WAIT_MS = 500;

export function isHealthRoute({ spec }: Route): boolean {
  return ROLES[spec.role].answeredByGateway === true;
}

export function healthAnswer({ spec }: Route, isReady: boolean): OwnReply {
  return isReady || spec.role === 'live' ? WELL : NOT_READY;
}

/** Which health routes the app has, as far as one front has seen. */
export class AppHealthRoutes {
  /** For each rule, when the app last lacked each of its paths. */
  readonly #lackedAtMs = new WeakMap<Route, Map<string, number>>();

  /**
   * How long to wait for the app's answer, where 0 means not to ask. A busy worker must not fail a check of liveness,
   * nor a check on a route that the app is not known to have.
   */
  patienceMs(route: Route, path: string): number {
    if (!route.spec.app_first) return 0;
    const lackedAtMs = this.#lackedAtMs.get(route)?.get(path);
    if (lackedAtMs === undefined) return route.spec.role === 'live' ? SHORT_WAIT_MS : Infinity;
    return performance.now() - lackedAtMs < ASK_AGAIN_MS ? 0 : SHORT_WAIT_MS;
  }

  /** Says whether a reply is the app's own verdict. A redirect or a 4xx comes from its router or its middleware. */
  isVerdict(route: Route, path: string, status: number): boolean {
    const paths = this.#lackedAtMs.get(route) ?? new Map<string, number>();
    const isVerdict = status < 300 || status >= 500 || status === 429;
    // A rule with a wildcard matches any number of paths.
    if (paths.size >= 64) paths.clear();
    if (isVerdict) paths.delete(path);
    else this.#lackedAtMs.set(route, paths.set(path, performance.now()));
    return isVerdict;
  }
}
