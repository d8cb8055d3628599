// Compiles the path patterns of routes, prefixes and `path` sources.
export type Captures = Readonly<Record<string, string>>;
type PathMatcher = (path: string) => Captures | undefined;

export const NO_CAPTURES: Captures = Object.freeze({});

/** `{name}` and `*` are one segment. `**` is any number of them, and so is a last `*`. */
function toRegex(pattern: string, lastStarIsRest: boolean): string {
  if (!pattern.startsWith('/')) throw new Error(`the path "${pattern}" must start with /`);
  if (/[?#\s]/.test(pattern))
    throw new Error(`the path "${pattern}" cannot hold ?, # or a space. Test a query with "when"`);
  const segments = pattern.split('/').slice(1);
  if (segments.at(-1) === '') segments.pop();
  // Two open-ended parts before the end would let one long path cost quadratic time.
  if (segments.slice(0, -1).filter((segment) => segment === '**').length > 1) {
    throw new Error(`the path "${pattern}" can have only one ** before its end`);
  }
  return segments
    .map((segment, index) => {
      if (segment === '**' || (segment === '*' && lastStarIsRest && index === segments.length - 1)) return '(?:/.*)?';
      if (segment === '*') return '/[^/]+';
      const parts = /^([^{}*]*)(?:\{([A-Za-z_]\w*)\}([^{}*]*))?$/.exec(segment);
      if (!parts) throw new Error(`"${segment}" in "${pattern}" must be text, *, ** or hold one {name}`);
      const [, before = '', name, after = ''] = parts;
      return `/${literal(before)}${name ? `(?<${name}>[^/]+)` : ''}${literal(after)}`;
    })
    .join('');
}

function literal(text: string): string {
  const encoded = text.replace(/[^\0-\x7f]+/g, encodeURIComponent);
  return encoded.replace(/[.*+?^${}()|[\]\\]/g, '\\$&');
}

export function compilePath(pattern: string): PathMatcher {
  const regex = new RegExp(`^${toRegex(pattern, true)}/?$`, 's');
  // Comparing text is faster than the regular expression, and most patterns have no wildcard.
  if (/^[\w/.-]+$/.test(pattern)) {
    const bare = pattern.replace(/\/$/, '');
    const slashed = `${bare}/`;
    return (path) => (path === bare || path === slashed ? NO_CAPTURES : undefined);
  }
  return (path) => {
    const match = regex.exec(path);
    return match ? (match.groups ?? NO_CAPTURES) : undefined;
  };
}

export function compilePrefix(pattern: string): RegExp {
  return new RegExp(`^${toRegex(pattern, false)}(?=/|$)`, 's');
}

export interface Match {
  /** Undefined for any method. */
  readonly methods: string[] | undefined;
  readonly pattern: string;
  readonly path: PathMatcher;
}

export function compileMatch(text: string): Match {
  const parts = /^(?:([A-Za-z]+(?:\|[A-Za-z]+)*)\s+)?(\/.*)$/.exec(text.trim());
  if (!parts?.[2]) throw new Error(`"${text}" must be a path with an optional method, such as POST /sessions`);
  return { methods: parts[1]?.toUpperCase().split('|'), pattern: parts[2], path: compilePath(parts[2]) };
}

/** Servers decode a path before they route it, so `/seed%5Fsession` is `/seed_session`. */
export function normalizePath(path: string): string {
  if (!path.includes('%')) return path;
  return path.replace(/%[0-9a-f]{2}/gi, (sequence) => {
    const character = String.fromCharCode(Number.parseInt(sequence.slice(1), 16));
    return /[\w.~:@!$&'()+,;=-]/.test(character) ? character : sequence.toUpperCase();
  });
}

/** Where the `{id}` of a pattern starts and ends in a path. */
export function locateId(pattern: string, path: string): [start: number, end: number] | undefined {
  return new RegExp(`^${toRegex(pattern, true)}/?$`, 'sd').exec(path)?.indices?.groups?.id;
}
