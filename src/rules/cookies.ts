export interface Cookie {
  readonly name: string;
  /** The value as it was sent, with any quotes. */
  readonly value: string;
}

function parsePair(text: string): Cookie | undefined {
  const equals = text.indexOf('=');
  return equals < 0 ? undefined : { name: text.slice(0, equals).trim(), value: text.slice(equals + 1).trim() };
}

export function requestCookies(header: string | undefined): Cookie[] {
  return (header?.split(/[;\n]/) ?? []).flatMap((text) => parsePair(text) ?? []);
}

/** The last cookie of a name wins, as it does in Starlette. */
export function requestCookie(header: string | undefined, name: string): Cookie | undefined {
  if (header === undefined) return undefined;
  // A shortcut for the usual request, which has only the session cookie.
  const alone = header.indexOf(';') < 0 && header.indexOf('\n') < 0;
  if (alone && header[name.length] === '=' && header.startsWith(name)) {
    return { name, value: header.slice(name.length + 1).trim() };
  }
  return requestCookies(header).findLast((cookie) => cookie.name === name);
}

/** The cookies that a reply sets, without those that it deletes. Parsing every attribute would be many times slower. */
export function replyCookies(header: string | undefined): Cookie[] {
  const cookies: Cookie[] = [];
  for (const line of header?.split('\n') ?? []) {
    const end = line.indexOf(';');
    const cookie = parsePair(end < 0 ? line : line.slice(0, end));
    if (cookie && !/;\s*(max-age=(0|-\d+)\s*(;|$)|expires=[^;]{0,16}1970)/i.test(line)) cookies.push(cookie);
  }
  return cookies;
}

/**
 * The paths that a cookie can have if it was sent to this target, up to three segments deep. A browser deletes a cookie
 * only if given the cookie's own path, and a request does not say which path that is.
 */
export function cookiePaths(target: string): string[] {
  const start = /^(\/[\w.~%-]{1,64}(?=[/?]|$)){1,3}\/?/.exec(target)?.[0] ?? '/';
  const ends = [...start.matchAll(/(?<=\/)|(?<=[^/])(?=\/|$)/g)].map(({ index }) => index);
  return ends.map((end) => start.slice(0, end));
}

/** Python quotes a value that holds `=`, and writes odd characters in it as octal escapes. */
export function unquote(value: string): string {
  if (value.length < 2 || value[0] !== '"' || value.at(-1) !== '"') return value;
  return value
    .slice(1, -1)
    .replace(
      /\\(?:([0-3][0-7]{2})|(.))/g,
      (_, octal, other) => other ?? String.fromCharCode(Number.parseInt(octal, 8)),
    );
}
