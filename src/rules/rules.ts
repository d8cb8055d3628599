// Compiles the rules, once for each configuration, into the form in which requests are matched against them.
//
// The rules are all that the gateway knows about an app. schema.ts checks them, and three files apply them:
//   read-request.ts   turns a request into an intent: its role, and the session that it names
//   read-reply.ts     finds the IDs in a reply, and whether the request succeeded
//   spell-refusal.ts  writes a refusal in the form that the app's clients expect
// Nothing in this folder does I/O or knows which sessions exist, so the gateway and `explain` read a request alike.
import { compileMatch, compilePrefix, type Match } from './paths.js';
import { compilePattern, type Pattern } from './patterns.js';
import { ROLES } from './roles.js';
import type { CloseSpec, ReplySource, RequestSource, RouteSpec, RuleSpec, Spelling, Test } from './schema.js';
import { compileSource, idExtractor, type Source, type SourceOptions, type ToId } from './sources.js';
import { placeholdersIn } from './templates.js';

export interface RuleOptions extends SourceOptions {
  /** Whether an interrupted call loses its session. */
  readonly loseInterrupted: boolean;
  /** Whether the rules may give the refusal of a lost session a status of success. */
  readonly maskLost: boolean;
  /** Undefined if no journals are kept. */
  readonly replay?: { readonly ignore: string[]; readonly maxBytes: number };
  /** JSON fields that repeat an ID, where no rule reads it. */
  readonly idFields?: string[];
  /** The protocol whose messages are read, to answer the calls that fail and for recovery. */
  readonly protocol?: 'mcp';
  readonly idBytes: number;
  readonly bodyBytes: number;
  /** If set, a request is refused whose `Origin` is neither one of these nor on loopback. */
  readonly allowedOrigins?: readonly string[];
}

/** For compiling rules that are only looked at, and never applied. */
export const UNUSED_OPTIONS = { secret: undefined, loseInterrupted: false, maskLost: false, idBytes: 0, bodyBytes: 0 };

/** A compiled `learn` rule: a place where a reply can name a new session. */
export interface Learner extends ReplySource {
  readonly toId: ToId;
}

/** A place where an ID stands, in requests or in replies. */
export type IdPlace = RequestSource & ReplySource;

export interface Route {
  readonly spec: RouteSpec;
  readonly matches: Match[];
  readonly sources: Source[];
  readonly headLearners: Learner[];
  readonly bodyLearners: Learner[];
  /** Whether the request's body is still needed once it has been sent. */
  readonly keepsBody: boolean;
  /** Whether a request that names no session gets the gateway's cookie. */
  readonly setsGatewayCookie: boolean;
  /** Whether `success` tests the reply's body. */
  readonly testsBody: boolean;
  /** What `rerun.on_reply` looks for. */
  readonly failedReplies: { status: number[]; json?: Record<string, Test>; text?: Pattern }[];
}

export interface Rules extends RuleOptions {
  readonly spec: RuleSpec;
  readonly prefixes: RegExp[];
  readonly routes: Route[];
  /** The route of a request that matches none of `routes`. */
  readonly fallback: Route;
  readonly innerSources: Source[];
  readonly close: CloseSpec | undefined;
  /** The placeholders of `close`, whose values must be saved from the seed. */
  readonly closePlaceholders: string[];
  readonly readsSignedCookie: boolean;
  readonly opensOnReturn: boolean;
  readonly idPlaces: IdPlace[];
}

export function compileRules(spec: RuleSpec, options: RuleOptions): Rules {
  const sources = spec.id ?? [];
  const learn = spec.learn ?? sources.flatMap(asReplySource);
  const compileRoute = (rule: RouteSpec): Route => {
    const matches = rule.match.map(compileMatch);
    const inPath = matches.filter(({ pattern }) => pattern.includes('{id}')).map(({ pattern }) => ({ path: pattern }));
    const readsIds = ROLES[rule.role].id !== undefined;
    const given: RequestSource[] = rule.id ?? (inPath.length > 0 ? inPath : sources);
    const own = spec.first_sight ? given.map((source) => ({ ...source, first_sight: spec.first_sight })) : given;
    const normalize = rule.learn_as === 'inner_id' ? undefined : spec.normalize;
    const learners = (readsIds ? (rule.learn ?? learn) : []).map((source) => ({
      ...source,
      toId: idExtractor({ ...source, pattern: source.text ?? source.pattern }, normalize, 'reply'),
    }));
    return {
      spec: rule,
      matches,
      sources: readsIds ? own.map((source) => compileSource(source, options, spec.normalize)) : [],
      headLearners: learners.filter(isInHead),
      bodyLearners: learners.filter((source) => !isInHead(source)),
      keepsBody:
        rule.rerun !== undefined ||
        Object.values({ ...spec.refusals, ...rule.refusals }).some((each) => spellingIn(spec, each)?.echo),
      setsGatewayCookie: readsIds && rule.role !== 'close' && own.some((source) => source.gateway_cookie),
      testsBody: (rule.success?.json ?? rule.success?.any) !== undefined,
      failedReplies: (rule.rerun?.on_reply ?? []).map(({ text, ...rest }) => ({
        ...rest,
        text: text === undefined ? undefined : compilePattern(text, 'reply'),
      })),
    };
  };
  const routes = (spec.routes ?? []).map(compileRoute);
  const fallback = compileRoute({ match: [], role: 'use' });
  const close = closeOf(spec);
  return {
    ...options,
    spec,
    prefixes: (spec.prefixes ?? []).map(compilePrefix),
    routes,
    fallback,
    innerSources: (spec.inner_id ?? []).map((source) => compileSource(source, options)),
    close,
    closePlaceholders: [...new Set(placeholdersIn(close))].filter((name) => name !== 'id'),
    readsSignedCookie: [...routes, fallback].some(({ sources }) => sources.some((source) => source.spec.signed_cookie)),
    idPlaces: idPlacesOf([...routes, fallback], spec.inner_id ?? [], options.idFields ?? []),
    opensOnReturn: spec.opens_on_return ?? readsGatewayCookie(spec),
  };
}

function idPlacesOf(routes: Route[], inner: IdPlace[], idFields: string[]): IdPlace[] {
  const places: IdPlace[] = routes.flatMap((route) => [
    ...route.sources.map(({ spec }) => spec),
    ...route.headLearners,
    ...route.bodyLearners,
  ]);
  const all = [...places.concat(inner).filter(({ hash }) => !hash), ...idFields.map((json) => ({ json }))];
  // An ID that is swapped twice could be swapped back, so each place is listed once.
  const keyOf = ({ header, query, path, json, form, text }: IdPlace) =>
    [header, query, path, json, form, text].join('\n');
  return [...new Map(all.map((place) => [keyOf(place), place])).values()];
}

export function readsGatewayCookie({ id, routes = [] }: RuleSpec): boolean {
  return [id, ...routes.map((route) => route.id)].some((sources) => sources?.some((each) => each.gateway_cookie));
}

/** A refusal's spelling is given in place, or as the name of an entry of `spellings`. */
export function spellingIn(spec: RuleSpec, given: Spelling | string | undefined): Spelling | undefined {
  return typeof given === 'string' ? spec.spellings?.[given] : given;
}

function isInHead(source: RequestSource | ReplySource): boolean {
  return (source.header ?? source.cookie ?? source.signed_cookie) !== undefined;
}

/** A header or cookie that names a session in a request does so in a reply too. */
function asReplySource(source: RequestSource): ReplySource[] {
  return isInHead(source) && !source.hash ? [source] : [];
}

/** Where the rules give no `close`, a close route that needs only the ID in its path serves as the app's close. */
function closeOf(spec: RuleSpec): CloseSpec | undefined {
  if (spec.close === false) return undefined;
  const plain = (spec.routes ?? [])
    .filter((rule) => rule.role === 'close' && !rule.when)
    .flatMap((rule) => rule.match)
    .find((match) => /^[A-Z]+ [^{}* ]*\{id\}[^{}* ]*$/.test(match));
  const close = spec.close ?? (plain === undefined ? undefined : { request: plain });
  const headers = Object.entries(close?.headers ?? {}).map(([name, value]) => [name.toLowerCase(), value]);
  const usual = { host: '{header.host}', authorization: '{header.authorization}' };
  return close && { ...close, headers: { ...usual, ...Object.fromEntries(headers) } };
}
