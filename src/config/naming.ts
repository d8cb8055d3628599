// Whether new rules read the same session out of every request that named one under the old rules.
//
// A request that the rules no longer read goes to any worker, and is answered with 200 from an empty session. So the
// comparison errs on the side of finding a change. For each old route it goes through the new routes that could now take
// its requests, and wants each of them to try the same sources first, in the same order.
import { isDeepStrictEqual } from 'node:util';
import { compileMatch, type Match } from '../rules/paths.js';
import { compileRules } from '../rules/rules.js';
import type { Condition, RouteSpec, RuleSpec } from '../rules/schema.js';

/** The part of the rules that decides which session a request names. */
export type Naming = Pick<RuleSpec, 'id' | 'normalize' | 'routes' | 'prefixes'>;

/** The requests of one `match` of one route, and what is read from them. */
interface Reader {
  readonly route: RouteSpec;
  readonly text: string;
  readonly match: Match;
  readonly when: Condition | undefined;
  readonly sources: { path?: string; key?: string }[];
  /** For the requests that no route matches. */
  readonly isFallback: boolean;
}

const ANY_OPTIONS = { secret: undefined, loseInterrupted: false, maskLost: false, idBytes: 0, bodyBytes: 0 };

/** The keys whose change could make a request name no session, or another one. */
export function keysThatRename(before: Naming, after: Naming): string[] {
  const [old, fresh] = [readersOf(before), readersOf(after)];
  const keys = new Set<string>();
  const idChanged = !startsWith(fresh.at(-1)?.sources ?? [], old.at(-1)?.sources ?? []);
  for (const [index, reader] of old.entries()) {
    const culprit = fresh
      .slice(0, fresh.findIndex((next) => covers(next, reader)) + 1)
      .filter((next) => overlap(next, reader) && !old.slice(0, index).some((earlier) => shields(earlier, next, reader)))
      .find((next) => !startsWith(next.sources, reader.sources) && !isHarmlessRoute(next, reader));
    if (!culprit) continue;
    const readsId = isDeepStrictEqual(reader.sources, old.at(-1)?.sources);
    keys.add(idChanged && readsId ? 'sessions.id' : `sessions.routes (${(reader.isFallback ? culprit : reader).text})`);
  }
  if (!isDeepStrictEqual(before.normalize ?? [], after.normalize ?? [])) keys.add('sessions.normalize');
  if (prefixesRename(before.prefixes ?? [], after.prefixes ?? [], old)) keys.add('sessions.prefixes');
  return [...keys];
}

function readersOf(naming: Naming): Reader[] {
  // A round through JSON drops what is undefined, as storing the rules does.
  const { routes, fallback } = compileRules(JSON.parse(JSON.stringify(naming)), ANY_OPTIONS);
  return [...routes, fallback].flatMap((compiled) => {
    const { spec: route } = compiled;
    const isFallback = compiled === fallback;
    const sources =
      route.key === undefined
        ? compiled.sources.map(({ spec: { first_sight, ...read } }) => read)
        : [{ key: route.key }];
    return (isFallback ? ['/**'] : route.match).map((text) => {
      const match = compileMatch(text);
      // A route with several paths tries each as a source, and only the one that matched can give the ID.
      const isOwnPath = route.id === undefined && sources.length > 0 && match.pattern.includes('{id}');
      return {
        route,
        text,
        match,
        when: route.when,
        sources: isOwnPath ? [{ path: match.pattern }] : sources,
        isFallback,
      };
    });
  });
}

/**
 * The gateway answers a health route itself. And a new route for a path of its own, such as `/static/*` or
 * `/jobs/{id}`, is taken at its word, since the old rules said nothing about that path.
 */
function isHarmlessRoute({ route, match }: Reader, old: Reader): boolean {
  if (route.role === 'health' || route.role === 'live') return true;
  const wasForEveryPath = segmentsOf(old.match.pattern).join() === '**';
  return wasForEveryPath && route.id === undefined && !isWildcard(segmentsOf(match.pattern)[0] ?? '');
}

function prefixesRename(before: string[], after: string[], old: Reader[]): boolean {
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

/** Whether `earlier` took all the requests that `next` has in common with `reader`, so that `reader` never saw them. */
function shields(earlier: Reader, next: Reader, reader: Reader): boolean {
  return covers(earlier, next) || covers(earlier, reader);
}

/** True only if every request of `inner` is surely one of `outer`. */
function covers(outer: Reader, inner: Reader): boolean {
  const { methods } = outer.match;
  return (
    (!methods || (inner.match.methods?.every((method) => methods.includes(method)) ?? false)) &&
    (!outer.when || isDeepStrictEqual(outer.when, inner.when)) &&
    pathCovers(segmentsOf(outer.match.pattern), segmentsOf(inner.match.pattern))
  );
}

/** False only if surely no request is one of both. */
function overlap({ match: a }: Reader, { match: b }: Reader): boolean {
  const shareMethod = !a.methods || !b.methods || a.methods.some((method) => b.methods?.includes(method));
  return shareMethod && pathsOverlap(segmentsOf(a.pattern), segmentsOf(b.pattern));
}

/** `**` stands for any number of segments, and `*` for one. */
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
