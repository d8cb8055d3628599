import { compileMatch, compilePrefix, type Match } from './paths.js';
import type { CloseSpec, ReplySource, RequestSource, RouteSpec, RuleSpec, Spelling, Test } from './schema.js';
import { compileSource, cutter, type Source } from './sources.js';
import { placeholdersIn } from './templates.js';

export interface RuleOptions {
  readonly secret: string | undefined;
  /** Whether an interrupted call loses its session. */
  readonly loseInterrupted: boolean;
  /** Whether a lost session may be answered with a success that the rules spell. */
  readonly maskLost: boolean;
  readonly idBytes: number;
  readonly bodyBytes: number;
}

export interface Learner extends ReplySource {
  readonly cut: (value: string | undefined) => string | undefined;
}

export interface Route {
  readonly spec: RouteSpec;
  readonly matches: Match[];
  readonly sources: Source[];
  readonly headLearners: Learner[];
  readonly bodyLearners: Learner[];
  /** Whether the request's body is still needed once it has been sent. */
  readonly keepsBody: boolean;
  /** Whether `success` tests the reply's body. */
  readonly testsBody: boolean;
  /** What `rerun.on_reply` looks for. */
  readonly failedReplies: { status: number[]; json?: Record<string, Test>; text?: RegExp }[];
}

export interface Rules extends RuleOptions {
  readonly spec: RuleSpec;
  readonly prefixes: RegExp[];
  readonly routes: Route[];
  /** For a request that no route matches. */
  readonly fallback: Route;
  readonly close: CloseSpec | undefined;
  /** What the close takes from the seed. */
  readonly carries: string[];
  readonly readsSignedCookie: boolean;
}

export function compileRules(spec: RuleSpec, options: RuleOptions): Rules {
  const sources = spec.id ?? [];
  const learn = spec.learn ?? sources.flatMap(mirror);
  const route = (rule: RouteSpec): Route => {
    const matches = rule.match.map(compileMatch);
    const inPath = matches.filter(({ pattern }) => pattern.includes('{id}')).map(({ pattern }) => ({ path: pattern }));
    const hasSession = ['seed', 'use', 'end', 'close', 'coordinated'].includes(rule.role);
    const own: RequestSource[] = rule.id ?? (inPath.length > 0 ? inPath : sources);
    const learners = (hasSession ? (rule.learn ?? learn) : []).map((source) => ({
      ...source,
      cut: cutter(source.text ?? source.pattern, spec.normalize),
    }));
    const inHead = (source: Learner) => (source.header ?? source.cookie ?? source.signed_cookie) !== undefined;
    return {
      spec: rule,
      matches,
      sources: hasSession ? own.map((source) => compileSource(source, options.secret, spec.normalize)) : [],
      headLearners: learners.filter(inHead),
      bodyLearners: learners.filter((source) => !inHead(source)),
      keepsBody:
        rule.rerun !== undefined ||
        Object.values({ ...spec.refusals, ...rule.refusals }).some((each) => spellingIn(spec, each)?.echo),
      testsBody: (rule.success?.json ?? rule.success?.any) !== undefined,
      failedReplies: (rule.rerun?.on_reply ?? []).map(({ text, ...rest }) => ({
        ...rest,
        text: text === undefined ? undefined : new RegExp(text),
      })),
    };
  };
  const routes = (spec.routes ?? []).map(route);
  const fallback = route({ match: [], role: 'use' });
  const close = closeOf(spec);
  return {
    ...options,
    spec,
    prefixes: (spec.prefixes ?? []).map(compilePrefix),
    routes,
    fallback,
    close,
    carries: [...new Set(placeholdersIn(close))].filter((name) => name !== 'id'),
    readsSignedCookie: [...routes, fallback].some(({ sources }) => sources.some((source) => source.spec.signed_cookie)),
  };
}

export function spellingIn(spec: RuleSpec, given: Spelling | string | undefined): Spelling | undefined {
  return typeof given === 'string' ? spec.spellings?.[given] : given;
}

/** A header or cookie that names a session in a request does so in a reply too. */
function mirror({ header, cookie, signed_cookie, pattern, first_sight, hash }: RequestSource): ReplySource[] {
  const inHead = (header ?? cookie ?? signed_cookie) !== undefined;
  return inHead && !hash ? [{ header, cookie, signed_cookie, pattern, first_sight }] : [];
}

/** A close route that needs nothing but the ID in its path is the app's close as it stands. */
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
