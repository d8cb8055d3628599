// Request to intent.
import type { Intent, Role } from '../sessions/desk.js';
import { hashId, OWNER_HEADER, randomId } from '../sessions/ids.js';
import { AMBIGUOUS_PATH, RefusalError, refusal } from '../sessions/refusals.js';
import { carry } from './app-close.js';
import { holds } from './conditions.js';
import type { Facts } from './facts.js';
import { NO_CAPTURES } from './paths.js';
import type { Route, Rules } from './rules.js';
import { isGrouped } from './schema.js';
import { candidateIds, SeveralValues, type Source } from './sources.js';
import { fillText } from './templates.js';

export interface Reading {
  route: Route;
  /** Where the ID was found. */
  source: Source | undefined;
  readonly intent: Intent;
}

const TOO_INVOLVED = refusal(
  'bad_request',
  'The JSON is nested too deeply, or a field that the rules read has over 200,000 values.',
);

/** Held by the worker that is running a pinned request. */
const PINNED_KEY = '\0pinned';

const ROLES: Record<Route['spec']['role'], Role> = {
  seed: 'seed',
  use: 'use',
  end: 'end',
  close: 'close',
  follow: 'follow',
  coordinated: 'coordinated',
  group: 'use',
  pinned: 'use',
  stateless: 'use',
  health: 'use',
  live: 'use',
};

/** The result counts only if `facts.wantsBody` is false afterwards. */
export function readRequest(rules: Rules, facts: Facts, cookieName: string | undefined): Reading {
  const decoded = facts.decodedTarget();
  if (decoded === undefined) return read(rules, facts, cookieName);
  const readAs = (target: string) => {
    facts.readAs(target);
    return read(rules, facts, cookieName);
  };
  // Servers differ on such a path, so whichever way of reading it finds a session counts.
  const other = readAs(decoded).intent.id;
  const written = readAs(facts.head.target);
  const { intent } = written;
  if (other === undefined || other === intent.id) {
    return written.route === rules.fallback && other === intent.id ? readAs(decoded) : written;
  }
  if (intent.id === undefined) return readAs(decoded);
  intent.otherId = other;
  intent.ambiguousPath = true;
  // Nobody can say under which of the two IDs the worker would start the session.
  if (intent.role === 'seed' || intent.firstSight) intent.refused ??= AMBIGUOUS_PATH;
  return written;
}

function read(rules: Rules, facts: Facts, cookieName: string | undefined): Reading {
  const intent: Intent = {
    role: 'use',
    id: undefined,
    call: undefined,
    worker: facts.head.header(OWNER_HEADER) || undefined,
  };
  const reading: Reading = { route: rules.fallback, source: undefined, intent };
  try {
    reading.route = matchRoute(rules, facts);
    if (facts.wantsBody) return reading;
    intent.role = ROLES[reading.route.spec.role];
    findId(rules, reading, facts, cookieName);
    if (!facts.wantsBody) describe(rules, reading, facts);
  } catch (error) {
    if (error instanceof RefusalError) intent.refused = error.refusal;
    else if (error instanceof RangeError) intent.refused = TOO_INVOLVED;
    else throw error;
    describeRefused(rules, reading, facts, cookieName);
  }
  return reading;
}

/** The reading broke off, and yet every session that the request may name has to learn of its refusal. */
function describeRefused(rules: Rules, reading: Reading, facts: Facts, cookieName: string | undefined): void {
  const { intent, route } = reading;
  const { wantsBody } = facts;
  const ids = route.sources.flatMap((source) => {
    try {
      return source.read(facts, cookieName) ?? [];
    } catch (error) {
      return error instanceof SeveralValues
        ? error.values.slice(0, 32).flatMap((value) => source.toId(value) ?? [])
        : [];
    }
  });
  facts.wantsBody = wantsBody;
  if (intent.id === undefined && ids.length > 0) intent.maybeIds = ids.filter((id) => !isTooLong(rules, id));
  intent.call = callOf(rules, reading, facts);
}

function matchRoute(rules: Rules, facts: Facts): Route {
  let inPrefixes = NO_CAPTURES;
  facts.path = facts.wholePath;
  for (const prefix of rules.prefixes) {
    const match = prefix.exec(facts.path);
    if (!match) continue;
    facts.path = facts.path.slice(match[0].length) || '/';
    inPrefixes = { ...inPrefixes, ...match.groups };
  }
  facts.captures = inPrefixes;
  const { method } = facts.head;
  for (const route of rules.routes) {
    for (const match of route.matches) {
      // Servers answer a HEAD with the code of their GET.
      const asGet = method === 'HEAD' && route.spec.role === 'use' && match.methods?.includes('GET');
      const captures = match.methods && !match.methods.includes(method) && !asGet ? undefined : match.path(facts.path);
      if (!captures || (route.spec.when && !holds(route.spec.when, facts))) continue;
      if (captures !== NO_CAPTURES) facts.captures = { ...inPrefixes, ...captures };
      return route;
    }
  }
  return rules.fallback;
}

function findId(rules: Rules, reading: Reading, facts: Facts, cookieName: string | undefined): void {
  const { intent, route } = reading;
  for (const source of route.sources) {
    const field = source.spec.signed_cookie;
    if (field !== undefined && cookieName === undefined) {
      const ids = intent.id === undefined ? candidateIds(facts, source, field) : [];
      if (ids.length > 0) intent.maybeIds = ids;
      if (ids.length === 1 && source.spec.first_sight) Object.assign(intent, { id: ids[0], firstSight: true });
      continue;
    }
    if (intent.id !== undefined && source.spec.json !== undefined) continue;
    const id = source.read(facts, cookieName);
    if (id === undefined) continue;
    checkLength(rules, id, `session ID (${source.label})`);
    if (intent.id !== undefined) {
      if (id !== intent.id) intent.otherId = id;
      return;
    }
    intent.id = id;
    reading.source = source;
    if (source.spec.first_sight) intent.firstSight = true;
    // Only a seed's or close's body is held against the rest of the request.
    if (source.spec.json === undefined || (intent.role !== 'seed' && intent.role !== 'close')) return;
  }
}

function describe(rules: Rules, reading: Reading, facts: Facts): void {
  const { route, intent } = reading;
  const { head } = facts;
  const { spec } = route;
  if (spec.lasts) {
    intent.lastsAsStream = true;
    const isNameless = intent.role === 'seed' && intent.id === undefined && head.websocket;
    if (isNameless) intent.id = `stream:${randomId()}`;
  }
  if (spec.role === 'pinned') Object.assign(intent, { pinned: true, key: PINNED_KEY });
  if (isGrouped(spec)) describeGroup(reading, facts);
  else if (!intent.pinned && (spec.key !== undefined || spec.owns)) intent.key = keyOf(rules, route, facts);
  if (spec.rerun) intent.reruns = true;
  if (intent.role === 'close') {
    intent.caller = hashId(head.header('authorization') ?? '');
    intent.takesParts = true;
  } else if (intent.role === 'seed' || intent.firstSight) intent.carried = carry(rules, facts, intent.role === 'seed');
  intent.call = callOf(rules, reading, facts);
}

function describeGroup({ route: { spec }, intent }: Reading, facts: Facts): void {
  const fill = (template: string | undefined) => template && fillText(template, (name) => facts.lookup(name));
  const key = fill(spec.key);
  if (key === undefined) {
    if (facts.wantsBody) return;
    throw new RefusalError('bad_request', `The request lacks a value that its group's key needs: ${spec.key}`);
  }
  const member = fill(spec.member);
  // The key may be as long as a prompt.
  Object.assign(intent, { id: `group:${hashId(key)}`, firstSight: true, group: true });
  if (member) intent.member = Number.parseInt(hashId(member).slice(0, 12), 16);
}

/** Set only for a request whose interruption or refusal loses its session. */
function callOf(rules: Rules, { route, intent }: Reading, { head }: Facts): number | undefined {
  if (intent.group) return 0;
  if (!rules.loseInterrupted || intent.role === 'seed' || intent.role === 'close') return undefined;
  const safe = route.spec.safe ?? (head.method === 'GET' || head.method === 'HEAD' || head.method === 'OPTIONS');
  return safe ? undefined : callSignature(head.method, head.target, head.bodyBytes);
}

/** A number rather than the text, which could be long, or keep the whole request in memory. */
function callSignature(method: string, target: string, bodyBytes: number): number {
  let hash = Math.imul(0x811c9dc5 ^ bodyBytes, 0x01000193);
  for (let index = 0; index < method.length; index++) hash = Math.imul(hash ^ method.charCodeAt(index), 0x01000193);
  for (let index = 0; index < target.length; index++) hash = Math.imul(hash ^ target.charCodeAt(index), 0x01000193);
  return hash >>> 2;
}

function keyOf(rules: Rules, { spec }: Route, facts: Facts): string | undefined {
  for (const choice of spec.owns ?? [spec.key ?? '']) {
    if (typeof choice !== 'string' && !holds(choice.when, facts)) continue;
    const key = fillText(typeof choice === 'string' ? choice : choice.key, (name) => facts.lookup(name));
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

export function isTooLong(rules: Rules, id: string): boolean {
  return id.length * 3 > rules.idBytes && Buffer.byteLength(id) > rules.idBytes;
}
