// Checks whether new rules read the same session out of every request that named one under the old rules.
//
// A request that the rules no longer read goes to any worker, and is answered with 200 from an empty session. So the
// comparison errs on the side of finding a change. For each old route, it goes through the new routes that could now
// take that route's requests. Each of those must try the old route's sources first, in the same order.
import { isDeepStrictEqual } from 'node:util';
import { compileMatch, type Match } from '../rules/paths.js';
import { ROLES } from '../rules/roles.js';
import { compileRules, UNUSED_OPTIONS } from '../rules/rules.js';
import type { RouteSpec, RuleSpec } from '../rules/schema.js';

/** The part of the rules that decides which session a request names. */
export type Naming = Pick<RuleSpec, 'id' | 'normalize' | 'routes' | 'prefixes'>;

/** One entry of a route's `match`, with the sources from which its requests' IDs are read. */
interface MatchEntry {
  readonly route: RouteSpec;
  readonly text: string;
  readonly match: Match;
  readonly sources: { path?: string; key?: string }[];
  /** Whether this stands for the requests that no route matches. */
  readonly isFallback: boolean;
}

/** What decides which requests an entry of a route's `match` takes. */
type Matching = { readonly route: Pick<RouteSpec, 'when'>; readonly match: Match };

/** The keys whose change could make a request name no session, or another one. */
export function keysThatRename(before: Naming, after: Naming): string[] {
  const [old, fresh] = [entriesOf(before), entriesOf(after)];
  const keys = new Set<string>();
  const idChanged = !startsWith(fresh.at(-1)?.sources ?? [], old.at(-1)?.sources ?? []);
  for (const [index, entry] of old.entries()) {
    const culprit = fresh
      .slice(0, fresh.findIndex((next) => covers(next, entry)) + 1)
      .filter((next) => overlap(next, entry) && !old.slice(0, index).some((earlier) => shadows(earlier, next, entry)))
      .find((next) => !startsWith(next.sources, entry.sources) && !isHarmlessRoute(next, entry));
    if (!culprit) continue;
    const readsId = isDeepStrictEqual(entry.sources, old.at(-1)?.sources);
    keys.add(idChanged && readsId ? 'sessions.id' : `sessions.routes (${(entry.isFallback ? culprit : entry).text})`);
  }
  if (!isDeepStrictEqual(before.normalize ?? [], after.normalize ?? [])) keys.add('sessions.normalize');
  if (prefixesRename(before.prefixes ?? [], after.prefixes ?? [], old)) keys.add('sessions.prefixes');
  return [...keys];
}

function entriesOf(naming: Naming): MatchEntry[] {
  // Stored rules have no keys whose value is undefined. A round trip through JSON drops those here too.
  const { routes, fallback } = compileRules(JSON.parse(JSON.stringify(naming)), UNUSED_OPTIONS);
  return [...routes, fallback].flatMap((compiled) => {
    const { spec: route } = compiled;
    const isFallback = compiled === fallback;
    const sources =
      route.key === undefined
        ? compiled.sources.map(({ spec: { first_sight, format, ...read } }) => read)
        : [{ key: route.key }];
    return (isFallback ? ['/**'] : route.match).map((text) => {
      const match = compileMatch(text);
      // A route with several paths tries each as a source, and only the path that matched can give the ID.
      const isOwnPath = route.id === undefined && sources.length > 0 && match.pattern.includes('{id}');
      return { route, text, match, sources: isOwnPath ? [{ path: match.pattern }] : sources, isFallback };
    });
  });
}

/**
 * The gateway answers a health route itself. And a new route for a path of its own, such as `/static/*` or
 * `/jobs/{id}`, is trusted, since the old rules said nothing about that path.
 */
function isHarmlessRoute({ route, match }: MatchEntry, old: MatchEntry): boolean {
  if (ROLES[route.role].answeredByGateway) return true;
  const wasForEveryPath = segmentsOf(old.match.pattern).join() === '**';
  return wasForEveryPath && route.id === undefined && !isWildcard(segmentsOf(match.pattern)[0] ?? '');
}

function prefixesRename(before: string[], after: string[], old: MatchEntry[]): boolean {
  const kept = after.filter((prefix) => before.includes(prefix));
  if (!isDeepStrictEqual(kept, before)) return true;
  // A new prefix is cut off before the routes are tried, and so hides the paths that start with it.
  const paths = old
    .flatMap(({ match, sources }) => [
      ...(isDeepStrictEqual(sources, old.at(-1)?.sources) || sources.length === 0 ? [] : [match.pattern]),
      ...sources.flatMap(({ path }) => path ?? []),
    ])
    .map(segmentsOf)
    .filter(([first]) => first !== '**');
  return after
    .filter((prefix) => !before.includes(prefix))
    .some((prefix) => paths.some((path) => pathsOverlap(segmentsOf(`${prefix.replace(/\/$/, '')}/**`), path)));
}

function startsWith(list: unknown[], start: unknown[]): boolean {
  return isDeepStrictEqual(list.slice(0, start.length), start);
}

/** Whether `earlier` took all the requests that `next` has in common with `entry`, so that `entry` never saw them. */
function shadows(earlier: MatchEntry, next: MatchEntry, entry: MatchEntry): boolean {
  return covers(earlier, next) || covers(earlier, entry);
}

/** True only if every request of `inner` surely matches `outer` too. */
export function covers(outer: Matching, inner: Matching): boolean {
  const { methods } = outer.match;
  return (
    (!methods || (inner.match.methods?.every((method) => methods.includes(method)) ?? false)) &&
    (!outer.route.when || isDeepStrictEqual(outer.route.when, inner.route.when)) &&
    pathCovers(segmentsOf(outer.match.pattern), segmentsOf(inner.match.pattern))
  );
}

/** False only if surely no request matches both. */
function overlap({ match: a }: MatchEntry, { match: b }: MatchEntry): boolean {
  const shareMethod = !a.methods || !b.methods || a.methods.some((method) => b.methods?.includes(method));
  return shareMethod && pathsOverlap(segmentsOf(a.pattern), segmentsOf(b.pattern));
}

/** In the result, `**` stands for any number of segments, and `*` for one. */
function segmentsOf(pattern: string): string[] {
  const path = pattern.replace(/\/$/, '').replace(/\/\*$/, '/**');
  return path
    .replace(/\{\w+\}/g, '*')
    .split('/')
    .slice(1);
}

function isWildcard(segment: string): boolean {
  return segment.includes('*');
}

function pathCovers([outer, ...outerRest]: string[], inner: string[]): boolean {
  if (outer === undefined) return inner.length === 0;
  if (outer === '**') return [...inner, ''].some((_, skipped) => pathCovers(outerRest, inner.slice(skipped)));
  const [first, ...rest] = inner;
  return first !== undefined && first !== '**' && (outer === '*' || outer === first) && pathCovers(outerRest, rest);
}

function pathsOverlap(a: string[], b: string[]): boolean {
  const [[x, ...restOfA], [y, ...restOfB]] = [a, b];
  if (x === '**') return pathsOverlap(restOfA, b) || (y !== undefined && pathsOverlap(a, restOfB));
  if (y === '**') return pathsOverlap(b, a);
  if (x === undefined || y === undefined) return x === y;
  return (x === y || isWildcard(x) || isWildcard(y)) && pathsOverlap(restOfA, restOfB);
}
