// Writes the rules that would route the links which the watcher has found.
import { isDeepStrictEqual } from 'node:util';
import type { ReplySource, RequestSource } from '../rules/schema.js';
import type { Link } from '../watcher/links.js';
import type { Place } from '../watcher/values.js';

interface SuggestedRoute {
  match: string;
  role?: 'seed' | 'end';
  id?: RequestSource[];
  learn?: ReplySource[];
}

/** Keys to add to the `sessions` section. */
export interface SuggestedRules {
  preset?: string;
  id?: RequestSource[];
  routes?: SuggestedRoute[];
  opens_on_return?: true;
  refusal_cookie?: 'clear';
  linger?: string;
}

/** These keep a path such as /jobs/stats from being taken for an unknown job. */
const PATH_PATTERNS = { counter: '^(\\d+)$', hex: '^([0-9a-f-]{8,})$', long: '^(.{16,})$', other: undefined };
/** On another route, a field with such a name may hold something else. */
const VAGUE_NAME = /^(id|uuid|key|code|token|name|value)$/;
const ENDING_ROUTE = /^DELETE .*\{id\}\/?$|^(POST|DELETE) .*\/(close|end|terminate|destroy|delete|release)\/?$/;

/** No rule can route OAuth's state, since a token is checked by whichever worker gets the request that bears it. */
export function isOAuth({ to }: Link): boolean {
  return /\/(authorize|token)\/?$/.test(to.route) && ['client_id', 'code'].includes(to.place.name);
}

function sourceAt({ kind, name, pattern, event, signedField }: Place): RequestSource & ReplySource {
  if (signedField === undefined) return { ...(event && { event }), [kind]: name, ...(pattern && { pattern }) };
  // A cookie that holds no ID can be the same for two visitors.
  return signedField === null ? { gateway_cookie: true } : { signed_cookie: signedField };
}

function returnSource({ from, to, shape }: Link): RequestSource {
  if (to.place.kind !== 'path') return { ...sourceAt(to.place), ...(!from && { first_sight: 'seed' }) };
  const pattern = PATH_PATTERNS[shape];
  return { path: to.route.replace(/^\S+ (.*\{id\}[^/]*).*/, '$1/*'), ...(pattern && { pattern }) };
}

export function addOnce<Item>(list: Item[] | undefined, item: Item): Item[] {
  return list?.some((each) => isDeepStrictEqual(each, item)) ? list : [...(list ?? []), item];
}

/** The links that call for a rule. Where workers give out a place's IDs, one that seems a client's was only not seen leaving. */
export function routable(all: Link[]): Link[] {
  const isIssued = ({ place }: Link['to']) => all.some(({ from, to }) => from && isDeepStrictEqual(to.place, place));
  return all.filter((link) => !isOAuth(link) && (link.from || !isIssued(link.to)));
}

/** The requests in which IDs come back, each with the source that reads its ID. */
export function returnsOf(links: Link[]): { match: string; source: RequestSource }[] {
  return routable(links).map((link) => ({ match: link.to.route, source: returnSource(link) }));
}

export function rulesFor(all: Link[]): SuggestedRules {
  const links = routable(all);
  const rules: SuggestedRules = {};
  const routeFor = (match: string) => {
    const route = rules.routes?.find((each) => each.match === match) ?? { match };
    rules.routes = addOnce(rules.routes, route);
    return route;
  };
  for (const link of links) {
    const { from, to } = link;
    const source = returnSource(link);
    if (to.place.kind !== 'cookie' && VAGUE_NAME.test(to.place.name)) {
      routeFor(to.route).id = addOnce(routeFor(to.route).id, source);
    } else rules.id = addOnce(rules.id, source);
    if (ENDING_ROUTE.test(to.route)) routeFor(to.route).role = 'end';
    if (to.place.kind === 'cookie' && from?.place.kind === 'cookie') {
      if (!source.gateway_cookie) Object.assign(rules, { opens_on_return: true, refusal_cookie: 'clear' });
    } else if (from) {
      const route = routeFor(from.route);
      route.learn = addOnce(route.learn, sourceAt(from.place));
    }
  }
  for (const route of rules.routes?.filter(({ learn }) => learn) ?? []) {
    const takesId = ({ from, to }: Link) =>
      (from?.hadId && from.route === route.match) || to.route.replace(/\{id\}[^/]*/, '*') === route.match;
    // A route that also serves existing sessions is no seed, so what it starts lasts for `linger`.
    if (links.some(takesId)) rules.linger = '2h';
    else Object.assign(route, { role: 'seed', id: [] });
  }
  return rules;
}
