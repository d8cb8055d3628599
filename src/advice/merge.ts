// Joins suggested rules with a file's own `sessions` section, so that the result can take that section's place.
//
// The first route that matches takes a request, so a suggested route cannot simply be appended. It is joined with a route
// for the same requests, and goes before a wider one. Joining the same rules again changes nothing.
import { covers } from '../config/naming.js';
import { compileMatch } from '../rules/paths.js';
import { addOnce } from './suggest.js';
import type { Suggestion } from './warnings.js';

/** A section or a route as a file has it, where one item can stand for a list. */
export type Written = Record<string, unknown>;

function listOf<Item>(value: unknown): Item[] {
  return [value ?? []].flat() as Item[];
}

function union(first: unknown, second: unknown): unknown[] {
  return listOf(second).reduce<unknown[]>(addOnce, listOf(first));
}

/** Whether `route` takes all the requests of `match`, under the same `when`. */
function takes(route: Written, match: string, when?: unknown): boolean {
  const entryOf = (text: string, condition: unknown) => ({
    route: { when: condition as undefined },
    match: compileMatch(text),
  });
  // A match that is written as a variable cannot be compared.
  const isPlain = (text: string) => !text.includes('${');
  return (
    isPlain(match) &&
    listOf<string>(route.match).some((own) => isPlain(own) && covers(entryOf(own, route.when), entryOf(match, when)))
  );
}

function takesAllOf(outer: Written, inner: Written): boolean {
  return listOf<string>(inner.match).every((match) => takes(outer, match, inner.when));
}

/** `base` keeps its role, unless it has none and `added` ends a session. */
function joined(base: Written, added: Written): Written {
  const route = { ...base };
  if (added.role === 'end') route.role ??= 'end';
  if (String(added.match).includes('{id}') && !String(base.match).includes('{id}')) route.match = added.match;
  for (const key of ['id', 'learn']) if (listOf(added[key]).length > 0) route[key] = union(base[key], added[key]);
  return route;
}

/** A seed that reads no ID, as `suggest` writes one. */
function isBareSeed({ role, id }: Written): boolean {
  return role === 'seed' && Array.isArray(id) && id.length === 0;
}

function mergedRoutes(own: Written[], suggested: Written[]): Written[] {
  const routes: Written[] = [];
  const joinWithTwin = (route: Written) => {
    const at = routes.findIndex((each) => takesAllOf(each, route) && takesAllOf(route, each));
    if (at >= 0) routes[at] = joined(routes[at] as Written, route);
    return at >= 0;
  };
  for (const route of own) if (!joinWithTwin(route)) routes.push({ ...route });
  for (const route of suggested) {
    if (joinWithTwin(route)) continue;
    const at = routes.findIndex((each) => takesAllOf(each, route));
    const wider = routes[at];
    // These requests keep what the file has said about them.
    const inherited = own.find((each) => takesAllOf(each, route));
    const added = inherited ? joined({ ...inherited, match: route.match }, route) : { ...route };
    routes.splice(wider ? at : routes.length, 0, added);
    if (Array.isArray(wider?.match)) wider.match = wider.match.filter((match) => !takes(added, match, wider.when));
  }
  return routes;
}

/** `presetIds` are the sources of the preset, which a file's `id` would otherwise replace. */
export function mergedSection(own: Written, preset: string, presetIds: unknown, suggestion: Suggestion): Written {
  const { rules, returns = [] } = suggestion;
  const section: Written = { preset, ...rules, ...own };
  section.preset = preset;
  if (rules.id) section.id = union(own.id ?? presetIds, rules.id);
  const suggested = listOf<Written>(rules.routes).map((route) => {
    if (own.id === undefined || !isBareSeed(route)) return route;
    // Requests in which the file's sources find an ID are never sampled, so this route may have some.
    section.linger ??= '2h';
    return { match: route.match, learn: route.learn };
  });
  const routes = mergedRoutes(listOf(own.routes), suggested);
  for (const route of routes.filter(({ role, id }) => role === 'seed' && id !== undefined)) {
    const servesSessions = returns.some(({ match }) => takes(route, match));
    if (!servesSessions || !listOf<Written>(own.routes).some((each) => takesAllOf(each, route) && isBareSeed(each)))
      continue;
    // What once looked like a seed has turned out to serve existing sessions too.
    delete route.role;
    if (listOf(route.id).length === 0) delete route.id;
    section.linger ??= '2h';
  }
  // A route with an `id` of its own does not read the general sources.
  for (const { match, source } of returns) {
    const route = routes.find((each) => takes(each, match));
    if (route?.id !== undefined && !isBareSeed(route)) route.id = union(route.id, source);
  }
  if (routes.length > 0) section.routes = routes;
  return section;
}
