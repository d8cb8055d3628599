// Reads a worker's reply under the rules: which new sessions it names, and whether the request succeeded.
//
// The caller gives a `ReplyMatch` the reply's head, and then, if the route reads bodies, the body or each of its
// events. Whatever was found must be recorded before the client sees it, or the client's next request could find no
// owner.
import { RefusalError } from '../sessions/refusals.js';
import { isPreflight, mayWithholdCookie, newGatewayCookie } from './browser.js';
import { allPass } from './conditions.js';
import { type Cookie, lineThatSets, replyCookies, requestCookie, unquote } from './cookies.js';
import { idText, isObject, JsonText } from './json.js';
import { isTooLong, type RuleMatch } from './read-request.js';
import { headerText, type Message, type RequestView } from './request-view.js';
import type { Learner, Route, Rules } from './rules.js';
import { decodeSignedCookie } from './signed.js';
import { signedCandidates } from './sources.js';

/** What has been found in one reply so far. */
export class ReplyMatch {
  /** The IDs that the reply names, other than the request's own. */
  readonly ids: string[] = [];
  /** Those of `ids` that are in no cookie. */
  readonly minted: string[] = [];
  /** Whether the reply named any session, the request's own included. */
  named = false;
  /** Whether one of `ids` came from a source with `first_sight`. */
  firstSight = false;
  /** The session cookie that the reply sets. */
  cookie: Cookie | undefined = undefined;
  /** The session cookie's name, if this reply is the first to show it. */
  cookieName: string | undefined = undefined;
  /** Whether the reply gives a visitor's cookie another ID, or deletes it. */
  replacesCookie = false;
  /** Whether the body passes the tests of the route's `success`. Undefined until a body has been tested. */
  bodySucceeded: boolean | undefined = undefined;
  /** The start of the body, if it matches the route's `rerun.on_reply`. */
  failedRun: string | undefined = undefined;

  constructor(
    private readonly rules: Rules,
    private readonly ruleMatch: RuleMatch,
    private readonly status: number,
    /** Set if the session's worker has chosen other IDs than its client knows. */
    private readonly translation?: { clientId(id: string): string },
  ) {}

  readHead(reply: Message, view: RequestView, cookieName: string | undefined): void {
    for (const learner of this.ruleMatch.route.headLearners) {
      if (learner.header !== undefined) {
        for (const value of reply.header(learner.header)?.split('\n') ?? []) this.#add(learner, headerText(value));
        continue;
      }
      const header = reply.header('set-cookie');
      if (header === undefined || this.#repeatsOwnCookie(header, view)) continue;
      const cookies = replyCookies(header);
      const cookie = cookies.findLast(({ name }) => name === (learner.cookie ?? cookieName));
      const field = learner.signed_cookie;
      if (cookie) {
        const id = idIn(cookie, field);
        // A cookie that came with the request is nothing new, even where something else named the session.
        const sent =
          this.ruleMatch.intent.role === 'seed'
            ? undefined
            : requestCookie(view.head.header('cookie'), cookie.name, learner.format);
        if (sent && idIn(sent, field) === id) continue;
        this.cookie = cookie;
        this.#add(learner, id);
      } else if (field !== undefined) this.#discoverCookie(learner, field, cookies, cookieName);
    }
    const { intent, source } = this.ruleMatch;
    const own = intent.placement.visitor && view.cookies?.[0];
    const line = own && source && lineThatSets(reply.header('set-cookie'), own.name);
    if (!line) return;
    const [kept] = replyCookies(line);
    this.replacesCookie = source.toId(kept && idIn(kept, source.spec.signed_cookie)) !== intent.id;
  }

  /** Starts a session for a request that may get the gateway's cookie, and gives the fields that set that cookie. */
  setGatewayCookie({ head }: RequestView, isHttps: boolean): string[] | undefined {
    const { route, intent } = this.ruleMatch;
    if (!route.setsGatewayCookie || (intent.id ?? intent.maybeIds) !== undefined) return undefined;
    // The browser may have a session that it did not show, which a new cookie would replace.
    if (isPreflight(head) || mayWithholdCookie(head)) return undefined;
    const { id, fields } = newGatewayCookie(this.rules.gatewayCookie ?? '', isHttps);
    this.ids.push(id);
    return fields;
  }

  /** Takes a whole body, or the data of one server-sent event. */
  readText(text: string, event?: string): void {
    const { route } = this.ruleMatch;
    let parsed: JsonText | undefined | null = null;
    const json = () => {
      if (parsed === null) parsed = JsonText.tryParse(text);
      return parsed;
    };
    for (const learner of route.bodyLearners) {
      if (learner.event !== undefined && learner.event !== event) continue;
      if (learner.json !== undefined)
        for (const value of valuesAt(json(), learner.json)) this.#add(learner, idText(value));
      else if (learner.query === undefined) this.#add(learner, text);
      else this.#add(learner, new URLSearchParams(text.slice(text.indexOf('?') + 1)).get(learner.query) ?? undefined);
    }
    for (const { status, text: pattern, json: tests } of route.failedReplies) {
      if (!status.includes(this.status) || pattern?.(text) === null) continue;
      if (allPass(tests, (path) => json()?.at(path))) this.failedRun = text.slice(0, 500);
    }
    if (!route.testsBody) return;
    const { success } = route.spec;
    const passes = (tests: typeof success) => allPass(tests?.json, (path) => json()?.at(path));
    this.bodySucceeded = json() !== undefined && passes(success) && (success?.any?.some(passes) ?? true);
  }

  /** A shortcut for the usual reply of a session, which signs the request's payload anew and so need not be decoded. */
  #repeatsOwnCookie(header: string, view: RequestView): boolean {
    const own = view.cookies?.[0];
    if (!own || this.ruleMatch.source?.spec.signed_cookie === undefined || header.includes('\n')) return false;
    const payload = own.value.slice(own.value[0] === '"' ? 1 : 0, own.value.indexOf('.') + 1);
    const valueAt = own.name.length + 1;
    const at = header[valueAt] === '"' ? valueAt + 1 : valueAt;
    const same = header.startsWith(own.name) && header[valueAt - 1] === '=' && header.startsWith(payload, at);
    this.named ||= same;
    return same;
  }

  /**
   * Finds the session cookie among a reply's cookies. If it has another name than the known one, the config is wrong.
   */
  #discoverCookie(learner: Learner, field: string, cookies: Cookie[], cookieName: string | undefined): void {
    const { intent } = this.ruleMatch;
    const isSeed = intent.role === 'seed';
    if (!isSeed && (cookieName !== undefined || intent.id !== undefined)) return;
    const all = signedCandidates(cookies, field);
    const matching = all.filter(({ id }) => id === intent.id);
    const [found, ...others] = matching.length > 0 ? matching : all;
    if (!found) return;
    const names = all.map(({ cookie }) => cookie.name).join(', ');
    if (cookieName !== undefined) {
      const problem = `The session cookie is taken to be ${cookieName}, but the worker sets ${names}. Correct sessions.cookie.`;
      throw new RefusalError('misconfigured', problem);
    }
    if (others.length > 0) {
      throw new RefusalError(
        'misconfigured',
        `The worker sets several session cookies (${names}). Name one in sessions.cookie.`,
      );
    }
    this.cookie = found.cookie;
    this.cookieName = found.cookie.name;
    this.#add(learner, found.id);
  }

  #add(learner: Learner, value: string | undefined): void {
    const given = learner.toId(value);
    if (given === undefined) return;
    const id = this.translation?.clientId(given) ?? given;
    if (isTooLong(this.rules, id)) {
      throw new RefusalError(
        'worker_failed',
        "The worker's reply names a session ID longer than limits.id, so it was withheld.",
      );
    }
    this.named = true;
    if (id === this.ruleMatch.intent.id || this.ids.includes(id)) return;
    this.ids.push(id);
    if ((learner.cookie ?? learner.signed_cookie) === undefined) this.minted.push(id);
    this.firstSight ||= learner.first_sight !== undefined;
  }
}

/** The value of a field, or with `list.*.name` that of each item of a list. */
function valuesAt(json: JsonText | undefined, path: string): unknown[] {
  const [, list, name] = /^(.+)\.\*\.([^.]+)$/.exec(path) ?? [];
  if (list === undefined || name === undefined) return [json?.at(path)];
  const items = json?.at(list);
  return Array.isArray(items) ? items.filter(isObject).map((item) => item[name]) : [];
}

function idIn(cookie: Cookie, field: string | undefined): string | undefined {
  const value = unquote(cookie.value);
  return field === undefined ? headerText(value) : idText(decodeSignedCookie(value)?.at(field));
}

export function statusSucceeds(route: Route, status: number): boolean {
  return route.spec.success?.status?.includes(status) ?? (status === 101 || (status >= 200 && status < 300));
}

/** The name of the Starlette session cookie that a probe's reply sets, if it sets exactly one. */
export function probedCookieName(setCookie: string | undefined): string | undefined {
  const signed = replyCookies(setCookie).filter(({ value }) => decodeSignedCookie(unquote(value)));
  return signed.length === 1 ? signed[0]?.name : undefined;
}
