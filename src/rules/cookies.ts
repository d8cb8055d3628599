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

/** The last cookie of a name wins, as it does in Starlette and Django. In Flask the first does. */
export function requestCookie(header: string | undefined, name: string, format?: 'flask'): Cookie | undefined {
  if (header === undefined) return undefined;
  // A shortcut for the usual request, which has only the session cookie.
  const alone = header.indexOf(';') < 0 && header.indexOf('\n') < 0;
  if (alone && header[name.length] === '=' && header.startsWith(name)) {
    return { name, value: header.slice(name.length + 1).trim() };
  }
  return requestCookies(header)
    .filter((cookie) => cookie.name === name)
    .at(format === 'flask' ? 0 : -1);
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

export function lineThatSets(header: string | undefined, name: string): string | undefined {
  return header?.split('\n').findLast((line) => line.startsWith(`${name}=`));
}

/** The attributes with which a reply sets this cookie, as far as a reply that deletes it must repeat them. */
export function cookieScope(header: string | undefined, name: string): string {
  const attributes = lineThatSets(header, name)?.split(';').slice(1) ?? [];
  return attributes
    .filter((each) => /^\s*(path=|domain=|samesite=none|secure|partitioned)/i.test(each))
    .join(';')
    .trim();
}

/**
 * The scopes under which to delete a cookie. A browser deletes one only if given its own path and domain, and a request
 * does not say what those are. So the scope with which the app was last seen to set it is joined by the likely ones.
 */
export function scopesToClear(target: string, host: string | undefined, seen: string | undefined): string[] {
  const scopes = cookiePaths(target).map((path) => `path=${path}`);
  if (seen !== undefined)
    return seen === '' || scopes.includes(seen.replace(/^path/i, 'path')) ? scopes : [...scopes, seen];
  const labels = /^([\w-]{1,63}\.){1,4}[a-z][\w-]{0,62}(?=:|$)/i.exec(host ?? '')?.[0].split('.') ?? [];
  return [...scopes, ...labels.slice(1).map((_, index) => `path=/; domain=${labels.slice(index).join('.')}`)];
}

/** The paths that a cookie can have if it was sent to this target, up to three segments deep. */
function cookiePaths(target: string): string[] {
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
