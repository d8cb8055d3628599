// The places where a request can name its session.
import { hashId } from '../sessions/ids.js';
import { RefusalError } from '../sessions/refusals.js';
import { type Cookie, requestCookie, requestCookies, unquote } from './cookies.js';
import { idText, type JsonText } from './json.js';
import { type Normalization, normalizeId } from './normalize.js';
import { compilePath } from './paths.js';
import { fromBytes, type RequestView } from './request-view.js';
import type { RequestSource } from './schema.js';
import { COOKIE_SALT, decodeSignedCookie, decodeToken, hasValidSignature, signingKey } from './signed.js';

export interface Source {
  readonly spec: RequestSource;
  /** Such as `header x-session-id`. */
  readonly label: string;
  read(view: RequestView, cookieName: string | undefined): string | undefined;
  toId(value: string | undefined): string | undefined;
}

/** A request gives a header or parameter more than once, with different values. */
export class SeveralValues extends RefusalError {
  readonly values: string[];

  constructor(what: string, values: string[]) {
    super('bad_request', `The ${what} is given more than once, with different values.`);
    this.values = values;
  }
}

type Cut = (value: string | undefined) => string | undefined;

/** From a value as it was found to the ID in it. */
export function cutter(pattern: string | undefined, normalize: Normalization[] | undefined): Cut {
  const regex = pattern === undefined ? undefined : new RegExp(pattern);
  return (value) => {
    const id = value && regex ? regex.exec(value)?.[1] : value;
    return (id && normalize ? normalizeId(id, normalize) : id) || undefined;
  };
}

export function compileSource(
  spec: RequestSource,
  secret: string | undefined,
  normalize: Normalization[] | undefined,
): Source {
  const [label, read] = reader(spec, secret);
  const cut = cutter(spec.pattern, normalize);
  const toId = (value: string | undefined) => {
    const id = cut(value);
    return spec.hash && id !== undefined ? hashId(id) : id;
  };
  return { spec, label, toId, read: (view, cookieName) => toId(read(view, cookieName)) };
}

function reader(spec: RequestSource, secret: string | undefined): [string, Source['read']] {
  const { header, cookie, signed_cookie: field, token, query, path, json = '' } = spec;
  if (header !== undefined) {
    // WSGI and CGI servers read an underscore as a hyphen.
    const alike = header.includes('-') ? header.replaceAll('-', '_') : header.replaceAll('_', '-');
    return [`header ${header}`, (view) => headerValue(view, header) ?? headerValue(view, alike)];
  }
  if (query !== undefined) return [`query ${query}`, (view) => theOne(view.query(query), `query parameter ${query}`)];
  if (path !== undefined) {
    const match = compilePath(path);
    return [`path ${path}`, (view) => view.capture('id', match(view.path) ?? {})];
  }
  if (cookie !== undefined) return [`cookie ${cookie}`, (view) => cookieValue(view, cookie)];
  if (field !== undefined) {
    const key = secret === undefined ? undefined : signingKey(secret, COOKIE_SALT);
    return [
      `signed cookie, field ${field}`,
      (view, name) => {
        const value = name === undefined ? undefined : cookieValue(view, name);
        // A client that ignores expiry sends back the value with which Starlette deletes its cookie.
        if (!value || value === 'null') return undefined;
        return signedField(value, decodeSignedCookie(value), field, key, `cookie ${name}`);
      },
    ];
  }
  if (token !== undefined) {
    const key = secret === undefined ? undefined : signingKey(secret, token.salt);
    return [
      `token in ${token.header}, field ${token.field}`,
      (view) => {
        const value = headerValue(view, token.header);
        return value ? signedField(value, decodeToken(value), token.field, key, `token in ${token.header}`) : undefined;
      },
    ];
  }
  return [`JSON field ${json}`, (view) => idText(view.json()?.at(json))];
}

/** While the session cookie's name is unknown: every signed cookie that has the field. */
export function signedCandidates(cookies: Cookie[], field: string): { cookie: Cookie; id: string }[] {
  return cookies.flatMap((cookie) => {
    const id = idText(decodeSignedCookie(unquote(cookie.value))?.at(field));
    return id === undefined ? [] : [{ cookie, id }];
  });
}

export function candidateIds(view: RequestView, source: Source, field: string): string[] {
  const candidates = signedCandidates(requestCookies(view.head.header('cookie')), field).slice(0, 32);
  view.cookies = candidates.map(({ cookie }) => cookie);
  return candidates.flatMap(({ id }) => source.toId(id) ?? []);
}

function cookieValue(view: RequestView, name: string): string | undefined {
  const cookie = requestCookie(view.head.header('cookie'), name);
  if (!cookie) return undefined;
  view.cookies = [cookie];
  return fromBytes(unquote(cookie.value));
}

function headerValue(view: RequestView, name: string): string | undefined {
  const value = view.head.header(name);
  if (value === undefined) return undefined;
  return fromBytes(value.includes('\n') ? (theOne(value.split('\n'), `header ${name}`) ?? '') : value);
}

/** Servers differ on which of several values counts, so a guess could reach the wrong worker. */
function theOne(values: string[], what: string): string | undefined {
  if (values.every((value) => value === values[0])) return values[0];
  throw new SeveralValues(what, values);
}

/** The worker would take a damaged value for no session, and silently start an empty one. */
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
