// Turns a refusal into a reply. The rules can give a "spelling" for each kind of refusal: the status, headers and JSON
// that the app's clients understand. Without a spelling, the reply has the gateway's own form.
import { ERROR_HEADER, hashId, shortHash } from '../sessions/ids.js';
import { type FailureKind, REFUSALS, type Refusal } from '../sessions/refusals.js';
import { isNavigation } from './browser.js';
import { type Cookie, requestCookie, scopesToClear } from './cookies.js';
import { isObject } from './json.js';
import { scanJson } from './json-scan.js';
import type { RuleMatch } from './read-request.js';
import { NEEDS_NEW_SESSION, PAGE_FIELDS, refusalPage } from './refusal-page.js';
import type { RequestView } from './request-view.js';
import { type Route, type Rules, spellingIn } from './rules.js';
import type { Spelling } from './schema.js';
import { fillHeaders, fillJson } from './templates.js';

/** A reply that the gateway gives in place of a worker. */
export interface OwnReply {
  readonly status: number;
  readonly fields: string[];
  readonly body: string;
}

/** The scope with which the app sets a cookie, if that is known. */
type ScopeOf = (cookieName: string) => string | undefined;

function spellingOf(rules: Rules, { spec }: Route, kind: FailureKind): Spelling | undefined {
  const both = [spec.refusals, rules.spec.refusals];
  const ofKind = both.map((each) => each?.[kind] ?? (kind === 'session_expired' ? each?.session_lost : undefined));
  for (const given of [...ofKind, ...both.map((each) => each?.default)]) {
    const spelling = spellingIn(rules.spec, given);
    const looksSuccessful = (spelling?.status ?? 400) < 300 && spec.role !== 'close';
    if (spelling && (rules.maskLost || !looksSuccessful)) return spelling;
  }
  return undefined;
}

/** If `view.wantsBody` is true afterwards, the spelling uses the body. Call this again once the view has it. */
export function spellRefusal(
  rules: Rules,
  { route, intent }: RuleMatch,
  view: RequestView,
  { kind, message, worker, hasRun }: Refusal,
  cookieName: string | undefined,
  scopeOf: ScopeOf = () => undefined,
): OwnReply {
  const { status, retryable } = REFUSALS[kind];
  const spelling = spellingOf(rules, route, kind);
  const id = intent.id ?? intent.maybeIds?.[0];
  const session = id === undefined ? undefined : shortHash(hashId(id));
  const own: Record<string, unknown> = {
    kind,
    message,
    id: intent.id,
    session,
    worker: worker?.name,
    worker_id: worker?.id,
  };
  const lookup = (name: string) => {
    if (name.startsWith('json.')) return ifReadable(() => writable(view.lookup(name)));
    return Object.hasOwn(own, name) ? own[name] : view.lookup(name);
  };
  const json =
    spelling?.json === undefined
      ? { detail: { failure_kind: kind, message, retryable: retryable && !hasRun } }
      : fillJson(spelling.json, lookup);
  const isPage = spelling?.json === undefined && !spelling?.echo && isNavigation(view.head);
  const fields = fillHeaders(spelling?.headers, lookup);
  if (isPage && !fields.includes('content-type')) fields.push(...PAGE_FIELDS);
  if (!fields.includes('content-type')) fields.push('content-type', 'application/json');
  fields.push(ERROR_HEADER, kind, 'cache-control', 'no-store', ...cookieFields(rules, view, kind, cookieName, scopeOf));
  if (status === 503 && !fields.includes('retry-after')) fields.push('retry-after', '1');
  const request = spelling?.echo ? ifReadable(() => view.json())?.text : undefined;
  return {
    status: spelling?.status ?? status,
    fields,
    body: isPage ? refusalPage(kind, message, view.head) : mergedText(request, json),
  };
}

/** A refusal must be written however broken its request is. */
function ifReadable<Value>(read: () => Value): Value | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

/** Throws on a deeply nested value, which could overflow the stack when the reply is written. */
function writable(value: unknown): unknown {
  if (typeof value === 'object') scanJson(JSON.stringify(value), []);
  return value;
}

/**
 * Appends the spelling's fields to the request's JSON, merging objects of the same name. Where a field is repeated, a
 * client takes the last value. This joins texts, since parsing and writing would change long integers, 1.0 and NaN.
 */
function mergedText(requestText: string | undefined, own: unknown): string {
  const text = requestText?.trim() ?? '';
  if (!isObject(own) || text[0] !== '{' || /^\{\s*\}$/.test(text)) return JSON.stringify(own) ?? 'null';
  const fields = Object.entries(own)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => {
      const inRequest = isObject(value) ? ifReadable(() => scanJson(text, [name])?.text) : undefined;
      return `,${JSON.stringify(name)}:${mergedText(inRequest, value)}`;
    });
  return `${text.slice(0, -1)}${fields.join('')}}`;
}

export function repeatCookies(cookies: Cookie[]): string[] {
  return cookies.flatMap(({ name, value }) => ['set-cookie', `${name}=${value}; path=/; httponly`]);
}

function cookieFields(
  rules: Rules,
  view: RequestView,
  kind: FailureKind,
  cookieName: string | undefined,
  scopeOf: ScopeOf,
): string[] {
  const mode = rules.spec.refusal_cookie;
  const named = cookieName === undefined ? undefined : requestCookie(view.head.header('cookie'), cookieName);
  const cookies = view.cookies ?? (named ? [named] : []);
  if (mode === 'repeat') return repeatCookies(cookies);
  if (mode !== 'clear' || !(NEEDS_NEW_SESSION.includes(kind) || kind === 'bad_request')) return [];
  return cookies.flatMap(({ name }) => {
    const secure = /^__(Host|Secure)-/.test(name) ? '; secure' : '';
    const expired = `max-age=0; expires=Thu, 01 Jan 1970 00:00:00 GMT${secure}`;
    const scopes = scopesToClear(view.head.target, view.head.header('host'), scopeOf(name));
    return scopes.flatMap((scope) => ['set-cookie', `${name}=; ${scope}; ${expired}`]);
  });
}
