// A reply's head can give out a value that a later request brings back: a Location, a cookie, an ETag. The value stands for
// some state of the worker's, so if a replay gives out another, the client's value is *stale*, and leads to the wrong state
// or to none. Most such values never come back, as a request ID does not. So a session is lost only when a stale one does.
import { requestCookies } from '../rules/cookies.js';
import type { Rules } from '../rules/rules.js';
import type { RecordedReply, RecordedRequest } from '../sessions/recorded.js';
import type { StaleValue } from './journal/entries.js';

/** These describe the message or the connection, and name nothing in the worker. */
const PLAIN_FIELD =
  /^(date|server|connection|keep-alive|transfer-encoding|vary|expires|age|allow|via|trailer|pragma|cache-control|accept-ranges|x-powered-by|x-accel-buffering|x-content-type-options|x-frame-options|referrer-policy|strict-transport-security|upgrade|content-(?!location).*|access-control-.*|sec-websocket-.*)$/;
/** A shorter value could turn up inside any text by chance. */
const DISTINCTIVE_LENGTH = 12;
/** For one session. Beyond this the oldest are forgotten, except that a Location or a cookie never is. */
export const MAX_STALE_VALUES = 256;

/** The names of the cookies that the rules read, which a replay deals with by itself. */
export function sessionCookiesOf(
  { idPlaces, gatewayCookie }: Rules,
  signedCookie: string | undefined,
): (string | undefined)[] {
  return [signedCookie, gatewayCookie, ...idPlaces.map(({ cookie }) => cookie)];
}

export function valuesGivenIn(fields: string[], sessionCookies: (string | undefined)[]): RecordedReply['given'] {
  let given: RecordedReply['given'];
  for (let at = 0; at < fields.length; at += 2) {
    let [field, value] = [(fields[at] as string).toLowerCase(), fields[at + 1] as string];
    if (field === 'set-cookie') {
      const name = value.slice(0, Math.max(0, value.indexOf('='))).trim();
      if (name === '' || sessionCookies.includes(name)) continue;
      [field, value] = [`cookie ${name}`, requestCookies(value)[0]?.value ?? ''];
    }
    if (value === '' || PLAIN_FIELD.test(field)) continue;
    given ??= [];
    // A Link has one or more addresses, each with words about it that no request repeats.
    for (const each of (field === 'link' && value.match(/(?<=<)[^>]+/g)) || [value]) given.push([field, each]);
  }
  return given;
}

export function isNeverForgotten({ field }: StaleValue): boolean {
  return field === 'location' || field.startsWith('cookie ');
}

/** The stale value that this request brings back, if any. */
export function staleValueIn(request: RecordedRequest, stale: StaleValue[]): StaleValue | undefined {
  if (stale.length === 0) return undefined;
  const { target, body } = request;
  const cookies = new Set<string>();
  const values: string[] = [];
  for (let at = 0; at < request.fields.length; at += 2) {
    const [name, value] = [(request.fields[at] as string).toLowerCase(), request.fields[at + 1] as string];
    if (name === 'cookie') for (const each of requestCookies(value)) cookies.add(`cookie ${each.name}=${each.value}`);
    else if (!PLAIN_FIELD.test(name)) values.push(value);
  }
  const text = [target, ...values].join('\n');
  return stale.find(({ field, value }) => {
    if (cookies.has(`${field}=${value}`)) return true;
    if ((field.endsWith('location') || field === 'link') && leadsTo(value, target)) return true;
    // An ETag has its quotes, and may come back in a list.
    if (value.length < DISTINCTIVE_LENGTH && field !== 'etag') return values.includes(value);
    return (
      text.includes(value) || text.includes(encodeURIComponent(value)) || body?.includes(value, 0, 'latin1') === true
    );
  });
}

/** Whether the target is the location, or lies below it. A relative location may stand anywhere in the target. */
function leadsTo(location: string, target: string): boolean {
  const path = location.replace(/^(https?:)?\/\/[^/]*|^(\.\.?\/)+|#.*/gi, '');
  const at = path.length > 1 ? target.indexOf(path) : -1;
  return at >= 0 && (path.endsWith('/') || /^([/?&]|$)/.test(target.slice(at + path.length)));
}
