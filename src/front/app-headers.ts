// What the gateway's own answers copy from the app's replies: the CORS fields that the app gives to each origin, and
// the scope of its session cookie. Without the first, a page of another origin could not read a refusal. Without the
// second, a refusal could not delete the cookie. The primary shares both among the fronts, and keeps them on disk.
import type { ReplyHead } from '../proxy/exchange.js';
import { isPreflight } from '../rules/browser.js';
import { cookieScope } from '../rules/cookies.js';
import type { RequestHead } from '../rules/request-view.js';

/** The keys are `origin ORIGIN` and `cookie NAME`. An empty list says nothing. */
export type AppHeaders = Readonly<Record<string, string[]>>;
export type AppHeader = [key: string, values: string[]];

const ALLOW_ORIGIN = 'access-control-allow-origin';
const CORS_FIELDS = [ALLOW_ORIGIN, 'access-control-allow-credentials', 'access-control-expose-headers'];
const MAX_LENGTH = 1024;

function ifNew(known: AppHeaders, key: string, values: string[]): AppHeader | undefined {
  const text = values.join('\n');
  return text === (known[key] ?? []).join('\n') || key.length + text.length > MAX_LENGTH ? undefined : [key, values];
}

/** What a reply tells about its request's origin, if that is not known yet. */
export function newCorsFields(known: AppHeaders, request: RequestHead, reply: ReplyHead): AppHeader | undefined {
  const origin = request.header('origin');
  if (origin === undefined) return undefined;
  const key = `origin ${origin}`;
  // An error often comes from outside the app's CORS middleware, so it does not take a permission back.
  if (reply.header(ALLOW_ORIGIN) === undefined) return reply.status < 300 ? ifNew(known, key, []) : undefined;
  // The reply to a preflight lacks the fields that are exposed.
  if (isPreflight(request) && known[key]?.length) return undefined;
  const fields = CORS_FIELDS.flatMap((name) =>
    (reply.header(name)?.split('\n') ?? []).flatMap((value) => [name, value]),
  );
  return ifNew(known, key, fields);
}

export function corsFieldsFor(known: AppHeaders, request: RequestHead): string[] {
  const fields = known[`origin ${request.header('origin')}`];
  return fields?.length ? [...fields, 'vary', 'origin'] : [];
}

/** The scope with which a reply sets this cookie, if that is not known yet. */
export function newCookieScope(known: AppHeaders, name: string, reply: ReplyHead): AppHeader | undefined {
  return ifNew(known, `cookie ${name}`, [cookieScope(reply.header('set-cookie'), name)]);
}

export function cookieScopeOf(known: AppHeaders, name: string): string | undefined {
  return known[`cookie ${name}`]?.[0];
}
