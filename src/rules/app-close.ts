// Builds the request with which the gateway closes an abandoned session on its worker. The request's template can ask
// for values that only the seed had, such as its Authorization. Those close values are saved with the session until then.
import { RefusalError } from '../sessions/refusals.js';
import type { Cookie } from './cookies.js';
import type { RequestView } from './request-view.js';
import type { Rules } from './rules.js';
import type { CloseSpec } from './schema.js';
import { fillHeaders, fillJson, fillText } from './templates.js';

const MAX_VALUES_BYTES = 64 * 1024;

interface CloseRequest {
  readonly method: string;
  readonly target: string;
  readonly fields: string[];
  readonly body: string;
}

/** The values that the close needs, as one JSON text. Only a seed's body is buffered to read them. */
export function readCloseValues(rules: Rules, view: RequestView, isSeed: boolean): string | undefined {
  if (rules.closePlaceholders.length === 0) return undefined;
  const values: Record<string, unknown> = {};
  for (const name of rules.closePlaceholders) if (isSeed || !name.startsWith('json.')) values[name] = view.lookup(name);
  const text = JSON.stringify(values);
  if (text.length <= MAX_VALUES_BYTES) return text;
  throw new RefusalError(
    'too_large',
    "The values that this session's close needs from its seed take more than 64 KiB.",
  );
}

/** The close must send the cookie that the reply has set, rather than the cookie that came with the request. */
export function withCookie(
  rules: Rules,
  closeValues: string | undefined,
  cookie: Cookie | undefined,
): string | undefined {
  if (!cookie || !rules.closePlaceholders.includes('cookie')) return closeValues;
  return JSON.stringify({ ...JSON.parse(closeValues ?? '{}'), cookie: `${cookie.name}=${cookie.value}` });
}

/** Throws if the path needs a value that the seed did not carry. */
export function buildClose(spec: CloseSpec, id: string, closeValues: string | undefined): CloseRequest {
  const values: Record<string, unknown> = { ...JSON.parse(closeValues ?? '{}'), id };
  const lookup = (name: string) => values[name];
  const [method = '', path = ''] = spec.request.split(' ');
  const target = fillText(path, lookup, (text, name) => (name === 'path' ? text : encodeSegment(text)));
  if (target === undefined) throw new Error(`its seed did not carry all that "${spec.request}" needs`);
  const fields = fillHeaders(spec.headers, lookup);
  if (spec.json === undefined) return { method, target, fields, body: '' };
  fields.unshift('content-type', 'application/json');
  return { method, target, fields, body: JSON.stringify(fillJson(spec.json, lookup)) ?? 'null' };
}

function encodeSegment(text: string): string {
  // The round trip mends lone surrogates, on which encoding would throw.
  const encoded = encodeURIComponent(Buffer.from(text).toString());
  return /^\.+$/.test(encoded) ? encoded.replaceAll('.', '%2E') : encoded;
}
