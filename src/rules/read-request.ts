// Turns a request into an intent: what the request means for sessions, as plain data that can be routed.
//
// There are three steps. `matchRoute` finds the first route that matches, which gives the role (roles.ts). `findId`
// tries that route's sources in order (sources.ts). `completeIntent` adds whatever else the role needs.
// The result also says what kind of call the request is (classify.ts).
//
// Most requests are read from their head alone, and their bodies stream through. When a rule asks for a body that has
// not been received, the view sets `wantsBody`; the caller then receives the body, and reads the request again.
//
// A request that cannot be read still gets an intent, with `refused` set, because its session may have to be told.
import { hashId, hashInnerId, NAMELESS_PREFIX, OWNER_HEADER, randomId } from '../sessions/ids.js';
import type { Intent } from '../sessions/intent.js';
import { AMBIGUOUS_PATH, type Refusal, RefusalError, refusal } from '../sessions/refusals.js';
import { isLoopback } from '../sessions/worker.js';
import { readCloseValues } from './app-close.js';
import { gatewayCookieOf, isNavigation, isPreflight } from './browser.js';
import { type CallKind, classify, mayStartInReply, namesSession } from './classify.js';
import { conditionHolds } from './conditions.js';
import { isFlaskCookie } from './flask.js';
import { FOREIGN_ORIGIN, isForeignOrigin } from './origins.js';
import { NO_CAPTURES } from './paths.js';
import type { RequestHead, RequestView } from './request-view.js';
import { isGrouped, ROLES } from './roles.js';
import type { Route, Rules } from './rules.js';
import { ConflictingValues, candidateIds, type Source } from './sources.js';
import { fillText } from './templates.js';

/** What has been read of a request so far. */
interface Reading {
  route: Route;
  /** Where the ID was found. */
  source: Source | undefined;
  readonly intent: Intent;
}

export interface RuleMatch extends Readonly<Reading> {
  readonly call: CallKind;
}

const TOO_COMPLEX = refusal(
  'bad_request',
  'The JSON is nested too deeply, or a field that the rules read has over 200,000 values.',
);

/** A worker owns this key while it runs a pinned request, so that further pinned requests follow it there. */
const PINNED_KEY = '\0pinned';

/** The result is incomplete if `view.wantsBody` is true afterwards. */
export function readRequest(rules: Rules, view: RequestView, cookieName: string | undefined): RuleMatch {
  const decoded = view.decodedTarget();
  if (decoded === undefined) return read(rules, view, cookieName);
  const readAs = (target: string) => {
    view.readAs(target);
    return read(rules, view, cookieName);
  };
  // Some servers decode such a path and some do not, so both spellings are read. A session that either names counts.
  const decodedId = readAs(decoded).intent.id;
  const written = readAs(view.head.target);
  const { intent } = written;
  if (decodedId === undefined || decodedId === intent.id) {
    return written.route === rules.fallback && decodedId === intent.id ? readAs(decoded) : written;
  }
  if (intent.id === undefined) return readAs(decoded);
  intent.second = { id: decodedId, isDecodedPath: true };
  // Nobody can say under which of the two IDs the worker would start the session.
  if (intent.role === 'seed' || intent.firstSight) intent.refused ??= AMBIGUOUS_PATH;
  return written;
}

function read(rules: Rules, view: RequestView, cookieName: string | undefined): RuleMatch {
  const placement = { worker: view.head.header(OWNER_HEADER) || undefined };
  const intent: Intent = { role: 'use', id: undefined, signature: undefined, placement };
  const reading: Reading = { route: rules.fallback, source: undefined, intent };
  // Such a request is not read any further, so that it cannot touch the session that it names.
  const isForeign = rules.allowedOrigins && isForeignOrigin(view.head.header('origin'), rules.allowedOrigins);
  try {
    if (isForeign) intent.refused = FOREIGN_ORIGIN;
    else readIntent(rules, reading, view, cookieName);
  } catch (error) {
    if (error instanceof RefusalError) intent.refused = error.refusal;
    else if (error instanceof RangeError) intent.refused = TOO_COMPLEX;
    else throw error;
    completeRefused(rules, reading, view, cookieName);
  }
  const { route, source } = reading;
  const call = classify(rules, route, intent, view.head);
  // The requests of a group are told apart by `member`, so they all have one signature.
  if (call.isTracked) intent.signature = intent.group ? 0 : signatureOf(view.head);
  return { route, source, intent, call };
}

function readIntent(rules: Rules, reading: Reading, view: RequestView, cookieName: string | undefined): void {
  reading.route = matchRoute(rules, view);
  if (view.wantsBody) return;
  reading.intent.role = ROLES[reading.route.spec.role].intent;
  if (!view.ignoresSession && reading.route.sources.length > 0) readIds(rules, reading, view, cookieName);
  if (!view.wantsBody) completeIntent(rules, reading, view);
}

function readIds(rules: Rules, reading: Reading, view: RequestView, cookieName: string | undefined): void {
  const { intent, route } = reading;
  if (!mayNameSession(rules, view)) {
    const problem = `Only loopback and trusted_proxies may name a session, and this request came from ${view.sender?.address || 'unix'}.`;
    throw new RefusalError('untrusted_client', problem);
  }
  findId(rules, reading, view, cookieName);
  if (rules.spec.require_id && !namesSession(intent) && !view.wantsBody) {
    const places = route.sources.map(({ label }) => label).join(' or ');
    throw new RefusalError('bad_request', `The request must name its session, in: ${places}.`);
  }
  if (rules.innerSources.length === 0) return;
  // Nobody can say which of several the worker would go by, so all of them must be the session's.
  const hashes = rules.innerSources.flatMap((source) => source.read(view, cookieName) ?? []).map(hashInnerId);
  if (hashes.length > 0) intent.inner = { hashes, closes: route.spec.closes_inner_id };
}

function mayNameSession({ spec }: Rules, { sender }: RequestView): boolean {
  return spec.require_id !== 'trusted' || !sender || sender.trusted || isLoopback({ host: sender.address, port: 0 });
}

/** An error cut the reading short. Every session that the request may name must still be told of the refusal. */
function completeRefused(rules: Rules, reading: Reading, view: RequestView, cookieName: string | undefined): void {
  const { intent, route } = reading;
  const { wantsBody } = view;
  // Otherwise anybody could have a session lost, by sending a bad request in its name.
  if (!mayNameSession(rules, view)) return;
  const ids = route.sources.flatMap((source) => {
    try {
      return source.read(view, cookieName) ?? [];
    } catch (error) {
      if (!(error instanceof ConflictingValues)) return [];
      return idsAmong(error.values.slice(0, 32), source);
    }
  });
  view.wantsBody = wantsBody;
  if (intent.id === undefined && ids.length > 0) intent.maybeIds = ids.filter((id) => !isTooLong(rules, id));
}

function idsAmong(values: string[], source: Source): string[] {
  const ids: (string | undefined)[] = [];
  try {
    for (const value of values) ids.push(source.toId(value));
  } catch (error) {
    // The source's pattern has run out of time, which each further value could make it do again.
    if (!(error instanceof RefusalError)) throw error;
  }
  return ids.filter((id) => id !== undefined);
}

function matchRoute(rules: Rules, view: RequestView): Route {
  let inPrefixes = NO_CAPTURES;
  view.path = view.wholePath;
  for (const prefix of rules.prefixes) {
    const match = prefix.exec(view.path);
    if (!match) continue;
    view.path = view.path.slice(match[0].length) || '/';
    inPrefixes = { ...inPrefixes, ...match.groups };
  }
  view.captures = inPrefixes;
  const { method } = view.head;
  for (const route of rules.routes) {
    for (const match of route.matches) {
      // Servers answer a HEAD with the code of their GET.
      const asGet = method === 'HEAD' && route.spec.role === 'use' && match.methods?.includes('GET');
      const captures = match.methods && !match.methods.includes(method) && !asGet ? undefined : match.path(view.path);
      if (!captures || (route.spec.when && !conditionHolds(route.spec.when, view))) continue;
      if (captures !== NO_CAPTURES) view.captures = { ...inPrefixes, ...captures };
      return route;
    }
  }
  return rules.fallback;
}

function findId(rules: Rules, reading: Reading, view: RequestView, cookieName: string | undefined): void {
  const { intent, route } = reading;
  for (const source of route.sources) {
    const field = source.spec.signed_cookie;
    if (field !== undefined && cookieName === undefined) {
      const ids = intent.id === undefined ? candidateIds(view, source, field) : [];
      if (ids.length > 0) intent.maybeIds = ids;
      if (ids.length === 1 && source.spec.first_sight) Object.assign(intent, { id: ids[0], firstSight: true });
      continue;
    }
    if (intent.id !== undefined && (source.spec.json ?? source.spec.form ?? source.spec.gateway_cookie)) continue;
    const id = source.read(view, cookieName);
    if (id === undefined) continue;
    checkLength(rules, id, `session ID (${source.label})`);
    if (intent.id !== undefined) {
      if (id !== intent.id) intent.second = { id };
      return;
    }
    intent.id = id;
    reading.source = source;
    if (source.spec.first_sight) intent.firstSight = true;
    // A value that Flask did not sign may be an extension's ID. If no worker gave it out, it is another app's cookie.
    if (source.spec.format && !isFlaskCookie(view.cookies?.[0]?.value ?? '')) intent.maybeShared = true;
    // An ID in the body of a seed or close is compared with the later sources, which must not name another session.
    if (source.spec.json === undefined || (intent.role !== 'seed' && intent.role !== 'close')) return;
  }
}

function completeIntent(rules: Rules, reading: Reading, view: RequestView): void {
  const { route, intent } = reading;
  const { head } = view;
  const { spec } = route;
  if (spec.lasts) {
    intent.lastsAsStream = true;
    const isNameless = intent.role === 'seed' && intent.id === undefined && head.websocket;
    if (isNameless) intent.id = NAMELESS_PREFIX + randomId();
  }
  if (spec.role === 'pinned') {
    intent.placement.pinned = true;
    intent.key = PINNED_KEY;
  }
  if (isGrouped(spec)) completeGroup(reading, view);
  else if (!intent.placement.pinned && (spec.key !== undefined || spec.owns)) intent.key = keyOf(rules, route, view);
  if (intent.id === undefined && !mayStartInReply(route)) intent.placement.startsNone = true;
  if (spec.rerun) intent.placement.reruns = true;
  if (spec.endless) intent.endless = true;
  if (spec.learn_as) intent.learnsAs = spec.learn_as;
  if (spec.starts_anew === 'next') intent.tellsLoss = true;
  if (spec.maybe_shared) intent.maybeShared = true;
  if (rules.opensOnReturn || rules.gatewayCookie) completeVisitor(rules, reading, view);
  if (intent.role === 'close') intent.close = { caller: hashId(head.header('authorization') ?? ''), takesParts: true };
  else if (intent.role === 'seed' || intent.firstSight)
    intent.closeValues = readCloseValues(rules, view, intent.role === 'seed');
}

function completeVisitor(rules: Rules, { route, source, intent }: Reading, { head }: RequestView): void {
  const { cookie, signed_cookie, gateway_cookie } = source?.spec ?? {};
  const isByCookie = source ? (cookie ?? signed_cookie ?? gateway_cookie) !== undefined : route.sources.length > 0;
  if (isByCookie && rules.opensOnReturn) intent.placement.visitor = true;
  const namesOtherwise = source ? !gateway_cookie : intent.role === 'seed' && !route.setsGatewayCookie;
  if (namesOtherwise && rules.gatewayCookie)
    intent.placement.browserCookie = gatewayCookieOf(head, rules.gatewayCookie);
}

/** Whether a request that meets this refusal should be read again with `ignoresSession`, rather than be refused. */
export function goesOnWithoutSession({ route, source }: RuleMatch, view: RequestView, { kind }: Refusal): boolean {
  if (view.ignoresSession || (kind !== 'session_lost' && kind !== 'session_expired')) return false;
  // If a preflight were refused, the page could not send the request itself, and so could not read its refusal.
  if (isPreflight(view.head)) return true;
  const startsAnew = route.spec.starts_anew ?? (view.head.method === 'GET' && isNavigation(view.head));
  return startsAnew === true && source?.spec.gateway_cookie === true;
}

function completeGroup({ route: { spec }, intent }: Reading, view: RequestView): void {
  const fill = (template: string | undefined) => template && fillText(template, (name) => view.lookup(name));
  const key = fill(spec.key);
  if (key === undefined) {
    if (view.wantsBody) return;
    throw new RefusalError('bad_request', `The request lacks a value that its group's key needs: ${spec.key}`);
  }
  const member = fill(spec.member);
  // The key is hashed, since it may be as long as a prompt.
  intent.id = `group:${hashId(key)}`;
  intent.firstSight = true;
  intent.group = { member: member ? Number.parseInt(hashId(member).slice(0, 12), 16) : undefined };
}

/** An FNV-1a hash. The target itself could be long, and a slice of it would keep the whole request in memory. */
function signatureOf({ method, target, bodyBytes }: RequestHead): number {
  let hash = Math.imul(0x811c9dc5 ^ bodyBytes, 0x01000193);
  for (let index = 0; index < method.length; index++) hash = Math.imul(hash ^ method.charCodeAt(index), 0x01000193);
  for (let index = 0; index < target.length; index++) hash = Math.imul(hash ^ target.charCodeAt(index), 0x01000193);
  return hash >>> 2;
}

/** The key that the request follows, or that its worker will own: the first choice whose values the request has. */
function keyOf(rules: Rules, { spec }: Route, view: RequestView): string | undefined {
  for (const choice of spec.owns ?? [spec.key ?? '']) {
    if (typeof choice !== 'string' && !conditionHolds(choice.when, view)) continue;
    const key = fillText(typeof choice === 'string' ? choice : choice.key, (name) => view.lookup(name));
    if (key === undefined) continue;
    checkLength(rules, key, 'key');
    return key;
  }
  return undefined;
}

function checkLength(rules: Rules, id: string, what: string): void {
  if (isTooLong(rules, id))
    throw new RefusalError('bad_request', `The ${what} is longer than limits.id, ${rules.idBytes} bytes.`);
}

/** A UTF-16 unit takes at most three bytes, so the bytes of a short ID need no counting. */
export function isTooLong(rules: Rules, id: string): boolean {
  return id.length * 3 > rules.idBytes && Buffer.byteLength(id) > rules.idBytes;
}
