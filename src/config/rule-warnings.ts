// Warns of rules that are valid, but probably do not say what was meant.
import { ROLES } from '../rules/roles.js';
import type { Rules } from '../rules/rules.js';
import type { RequestSource, RouteSpec } from '../rules/schema.js';
import { covers } from './naming.js';
import type { SessionSettings } from './schema.js';

function hasSource({ routes, fallback }: Rules, test: (source: RequestSource) => unknown): boolean {
  return [...routes, fallback].some(({ sources }) => sources.some(({ spec }) => test(spec)));
}

/** The keys of a route that do nothing there, each with the reason. */
function* ineffectiveKeys(route: RouteSpec): Generator<[key: string, why: string]> {
  const { role, success, learn, id, safe, owns, refusals, when } = route;
  const traits = ROLES[role];
  if (success && (!traits.judgedByReply || (role === 'end' && route.lasts)))
    yield ['success', 'only a seed, a close or an end without lasts is judged by its reply'];
  if (id?.length && !traits.id) yield ['id', `the role ${role} reads no session ID`];
  if (learn?.length && !traits.id) yield ['learn', `the role ${role} reads no session ID`];
  if (safe !== undefined && !traits.isCall)
    yield ['safe', `a request with the role ${role} is never an interrupted call`];
  if (owns && !traits.ownsKey) yield ['owns', `a request with the role ${role} owns no key`];
  if (refusals && traits.answeredByGateway) yield ['refusals', 'the gateway answers this route itself'];
  if (route.rerun && traits.answeredByGateway) yield ['rerun', 'the gateway answers this route itself'];
  if (route.app_first !== undefined && !traits.answeredByGateway) yield ['app_first', 'this is no health route'];
  if (!when?.websocket) return;
  const unread = "a WebSocket's messages are not read";
  if (learn?.some(({ json, text, event }) => (json ?? text ?? event) !== undefined))
    yield ['learn', `${unread}. Only a header or cookie of its handshake can name a session`];
  if (id?.some(({ json }) => json !== undefined)) yield ['id', unread];
  if (success?.json) yield ['success.json', unread];
  if (when.json) yield ['when.json', unread];
}

/** Of the first `count` routes, the entries of `match` whose requests all go to an earlier route. */
function* unreachableRoutes({ routes }: Rules, count: number): Generator<string> {
  const entries = routes
    .slice(0, count)
    .flatMap(({ spec, matches }, index) =>
      matches.map((match, at) => ({ route: spec, match, index, text: spec.match[at] })),
    );
  for (const entry of entries) {
    const earlier = entries.find((each) => each.index < entry.index && covers(each, entry));
    if (!earlier) continue;
    const cause = `routes[${earlier.index}] (${earlier.text}) takes them all first`;
    yield `sessions.routes[${entry.index}]: no request reaches ${entry.text}, since ${cause}. Join the two, or put this one first`;
  }
}

/** `own` is what the file itself says, without its preset. */
export function ruleWarnings(own: SessionSettings | undefined, rules: Rules): string[] {
  const warnings = [...unreachableRoutes(rules, own?.routes?.length ?? 0)];
  if (own?.cookie !== undefined && !rules.readsSignedCookie) {
    warnings.push('sessions.cookie: no rule reads a signed cookie, so it has no effect. Is sessions.preset right?');
  }
  for (const [index, route] of own?.routes?.entries() ?? []) {
    for (const [key, why] of ineffectiveKeys(route))
      warnings.push(`sessions.routes[${index}].${key}: it has no effect, since ${why}`);
  }
  if (own?.secret !== undefined && !hasSource(rules, ({ signed_cookie, token }) => signed_cookie ?? token)) {
    warnings.push('sessions.secret: no rule reads a signed cookie or a token, so it has no effect');
  }
  // With a preset or sources of its own, the file has said where sessions are named.
  if (own?.id !== undefined || !['none', 'header', undefined].includes(own?.preset)) return warnings;
  const text = JSON.stringify(rules.spec);
  for (const [index, { match, role, id }] of own?.routes?.entries() ?? []) {
    const name = /\{(\w+)\}/.exec(match.join())?.[1];
    const needsId = id === undefined && ROLES[role].id === 'needed' && !match.join().includes('{id}');
    if (!needsId || name === undefined || text.includes(`{path.${name}`)) continue;
    warnings.push(`sessions.routes[${index}]: {${name}} names no session. If it should, write {id} in its place`);
  }
  return warnings;
}
