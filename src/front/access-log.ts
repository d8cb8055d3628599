import type { Exchange } from '../proxy/exchange.js';
import type { RuleMatch } from '../rules/read-request.js';
import type { RequestView } from '../rules/request-view.js';
import { hashId, randomId, shortHash } from '../sessions/ids.js';

export function requestIdOf(exchange: Exchange): string {
  const given = exchange.request.header('x-request-id');
  return given !== undefined && /^[\x21-\x7e]{1,128}$/.test(given) ? given : randomId();
}

/** What the access log says of the request itself. */
export function requestLine(exchange: Exchange, { route, intent, source }: RuleMatch, view: RequestView): object {
  return {
    client: exchange.clientAddress || undefined,
    method: exchange.request.method,
    // A query, and a path that a rule reads, can hold a session ID.
    path: source?.spec.path ?? view.rawPath,
    role: route.spec.role,
    session: intent.id === undefined ? undefined : shortHash(hashId(intent.id)),
  };
}
