import type { RequestHead } from '../proxy/exchange.js';
import { namesSession } from '../rules/classify.js';
import { hashId, randomId, shortHash } from '../sessions/ids.js';
import type { Ending } from '../sessions/intent.js';
import type { Refusal } from '../sessions/refusals.js';
import type { Destination } from '../sessions/worker.js';
import type { FrontContext } from './context.js';
import { isHealthRoute } from './health.js';
import type { MatchedRequest } from './matched-request.js';

const REQUEST_ID_HEADER = 'x-request-id';
const TRACE_PARENT = /^[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-/;

function requestIdOf(head: RequestHead): string {
  const given = head.header(REQUEST_ID_HEADER);
  return given !== undefined && /^[\x21-\x7e]{1,128}$/.test(given) ? given : randomId();
}

/** What became of one request, for the metrics and the access log. */
export class RequestRecord {
  /** The latest worker that the request was admitted to. */
  worker: Destination | undefined = undefined;
  /** 0 until the client gets a reply. */
  status = 0;
  refusal: Refusal | undefined = undefined;
  /** The first ID that the reply has named, other than the request's own. */
  newId: string | undefined = undefined;
  /** Undefined while the access log is off. */
  readonly #requestId: string | undefined;
  readonly #startedAtMs = performance.now();

  constructor(head: RequestHead, isLogged: boolean) {
    this.#requestId = isLogged ? requestIdOf(head) : undefined;
  }

  /** Adds the field that ties a request or a reply to its line in the access log. */
  withRequestId(fields: string[]): string[] {
    return this.#requestId ? [...fields, REQUEST_ID_HEADER, this.#requestId] : fields;
  }

  write(front: FrontContext, { view, match }: MatchedRequest, clientAddress: string, ending: Ending): void {
    const durationMs = performance.now() - this.#startedAtMs;
    front.metrics.record(this.status, durationMs, this.refusal?.kind);
    if (!namesSession(match.intent) && !isHealthRoute(match.route)) front.metrics.counts.withoutSession++;
    if (!this.#requestId) return;
    const { route, intent, source } = match;
    const id = intent.id ?? this.newId;
    const line = {
      request_id: this.#requestId,
      client: clientAddress || undefined,
      method: view.head.method,
      // A query, and a path that a rule reads, can hold a session ID.
      path: source?.spec.path ?? view.rawPath,
      role: route.spec.role,
      session: id === undefined ? undefined : shortHash(hashId(id)),
      trace_id: TRACE_PARENT.exec(view.head.header('traceparent') ?? '')?.[1],
      worker_id: this.worker?.id,
      status: this.status,
      refusal: this.refusal?.kind,
      ending: ending === 'done' ? undefined : ending,
      duration_ms: Math.round(durationMs * 10) / 10,
    };
    front.log.info(line, 'request');
  }
}
