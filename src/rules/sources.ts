// The sources of IDs: the places where a request can name its session.
//
// A source is read in two steps. The reader for its kind finds a value in the request. Then the `pattern`, `normalize`
// and `hash` settings, which work alike for every kind, turn that value into the ID.
//
// A new kind is a key of `requestSource` and `SOURCE_KINDS` in schema.ts, and a row of `READERS` here. The page
// docs/architecture.md lists what else a kind needs if it stands in a body or in replies.
import { hashId } from '../sessions/ids.js';
import { RefusalError } from '../sessions/refusals.js';
import { gatewayCookieOf } from './browser.js';
import { type Cookie, requestCookie, requestCookies, unquote } from './cookies.js';
import { flaskId } from './flask.js';
import { idText, type JsonText } from './json.js';
import { type Normalization, normalizeId } from './normalize.js';
import { compilePath } from './paths.js';
import { compilePattern, type Side } from './patterns.js';
import { headerText, type RequestView } from './request-view.js';
import { type RequestSource, SOURCE_KINDS } from './schema.js';
import { COOKIE_SALT, decodeSignedCookie, decodeToken, hasValidSignature, signingKey } from './signed.js';

/** Turns a value, as it was found, into the ID that it holds. */
export type ToId = (value: string | undefined) => string | undefined;

export interface SourceOptions {
  readonly secret: string | undefined;
  /** The name of the gateway's own cookie, if any rule reads it. */
  readonly gatewayCookie?: string;
}

export interface Source {
  readonly spec: RequestSource;
  /** Such as `header x-session-id`. */
  readonly label: string;
  /** Gives the ID. Throws a RefusalError if the value is damaged or ambiguous. */
  read(view: RequestView, cookieName: string | undefined): string | undefined;
  readonly toId: ToId;
}

/** A request gives a header or parameter more than once, with different values. */
export class ConflictingValues extends RefusalError {
  constructor(
    what: string,
    readonly values: string[],
  ) {
    super('bad_request', `The ${what} is given more than once, with different values.`);
  }
}

type Kind = (typeof SOURCE_KINDS)[number];
type Settings = Required<RequestSource>;
type Reader = [label: string, readValue: Source['read']];

const READERS: { [Each in Kind]: (setting: Settings[Each], options: SourceOptions, spec: RequestSource) => Reader } = {
  header(name) {
    // WSGI and CGI servers read an underscore as a hyphen.
    const alike = name.includes('-') ? name.replaceAll('-', '_') : name.replaceAll('_', '-');
    return [`header ${name}`, (view) => headerValue(view, name) ?? headerValue(view, alike)];
  },
  cookie: (name, _, { format }) => [`cookie ${name}`, (view) => cookieValue(view, name, format)],
  signed_cookie(field, { secret }) {
    const key = signingKey(secret, COOKIE_SALT);
    const read: Source['read'] = (view, name) => {
      const value = name === undefined ? undefined : cookieValue(view, name);
      // A client that ignores expiry sends back the value with which Starlette deletes its cookie.
      if (!value || value === 'null') return undefined;
      return signedField(value, decodeSignedCookie(value), field, key, `cookie ${name}`);
    };
    return [`signed cookie, field ${field}`, read];
  },
  token({ header, field, salt }, { secret }) {
    const key = signingKey(secret, salt);
    const read: Source['read'] = (view) => {
      const value = headerValue(view, header);
      return value ? signedField(value, decodeToken(value), field, key, `token in ${header}`) : undefined;
    };
    return [`token in ${header}, field ${field}`, read];
  },
  query: (name) => [`query ${name}`, (view) => singleValue(view.query(name), `query parameter ${name}`)],
  path(pattern) {
    const match = compilePath(pattern);
    return [`path ${pattern}`, (view) => view.capture('id', match(view.path) ?? {})];
  },
  json: (field) => [`JSON field ${field}`, (view) => idText(view.json()?.at(field))],
  form: (name) => [`form field ${name}`, (view) => singleValue(view.form(name), `form field ${name}`)],
  gateway_cookie: (_, { gatewayCookie = '' }) => [
    `the gateway's cookie ${gatewayCookie}`,
    (view) => gatewayCookieOf(view.head, gatewayCookie),
  ],
};

export function compileSource(spec: RequestSource, options: SourceOptions, normalize?: Normalization[]): Source {
  const readerOf = <Each extends Kind>(kind: Each) => READERS[kind](spec[kind] as Settings[Each], options, spec);
  const [label, readValue] = readerOf(SOURCE_KINDS.find((kind) => spec[kind] !== undefined) ?? 'json');
  // The gateway's own value has one spelling.
  const toId = spec.gateway_cookie ? idExtractor({}, undefined) : idExtractor(spec, normalize);
  return { spec, label, toId, read: (view, cookieName) => toId(readValue(view, cookieName)) };
}

/** Applies a source's format and pattern, the normalizations and its hash. An empty result is no ID. */
export function idExtractor(
  { format, pattern, hash }: Pick<RequestSource, 'format' | 'pattern' | 'hash'>,
  normalize: Normalization[] | undefined,
  side: Side = 'request',
): ToId {
  const match = pattern === undefined ? undefined : compilePattern(pattern, side);
  return (given) => {
    const value = given && format ? flaskId(given) : given;
    const found = value && match ? match(value)?.[1] : value;
    const id = (found && normalize ? normalizeId(found, normalize) : found) || undefined;
    return hash && id !== undefined ? hashId(id) : id;
  };
}

/** Until the session cookie's name is known, any signed cookie that has the field may be the session cookie. */
export function signedCandidates(cookies: Cookie[], field: string): { cookie: Cookie; id: string }[] {
  return cookies.flatMap((cookie) => {
    const id = idText(decodeSignedCookie(unquote(cookie.value))?.at(field));
    return id === undefined ? [] : [{ cookie, id }];
  });
}

/** The IDs in a request's candidates for the session cookie. The view keeps those cookies for a refusal to repeat. */
export function candidateIds(view: RequestView, source: Source, field: string): string[] {
  const candidates = signedCandidates(requestCookies(view.head.header('cookie')), field).slice(0, 32);
  view.cookies = candidates.map(({ cookie }) => cookie);
  return candidates.flatMap(({ id }) => source.toId(id) ?? []);
}

function cookieValue(view: RequestView, name: string, format?: 'flask'): string | undefined {
  const cookie = requestCookie(view.head.header('cookie'), name, format);
  if (!cookie) return undefined;
  view.cookies = [cookie];
  return headerText(unquote(cookie.value));
}

function headerValue(view: RequestView, name: string): string | undefined {
  const value = view.head.header(name);
  if (value === undefined) return undefined;
  return headerText(value.includes('\n') ? (singleValue(value.split('\n'), `header ${name}`) ?? '') : value);
}

/** Servers differ on which of several values counts, so a guess could reach the wrong worker. */
function singleValue(values: string[], what: string): string | undefined {
  if (values.every((value) => value === values[0])) return values[0];
  throw new ConflictingValues(what, values);
}

/** A damaged value is refused, since the worker would take it for no session, and silently start an empty session. */
function signedField(
  value: string,
  fields: JsonText | undefined,
  field: string,
  key: Buffer | undefined,
  what: string,
): string | undefined {
  if (!fields)
    throw new RefusalError('bad_request', `The ${what} is damaged: it is not signed JSON. Send it as it was given.`);
  if (key && !hasValidSignature(value, key)) {
    throw new RefusalError(
      'bad_signature',
      `The ${what} has a bad signature: it was altered, or sessions.secret is not the app's.`,
    );
  }
  return idText(fields.at(field));
}
