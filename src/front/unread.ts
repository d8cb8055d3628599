import type { ReplyHead } from '../proxy/exchange.js';
import { replyCookies, unquote } from '../rules/cookies.js';
import type { ReplyMatch } from '../rules/read-reply.js';
import type { RequestView } from '../rules/request-view.js';
import type { Route, Rules } from '../rules/rules.js';
import { decodeSignedCookie } from '../rules/signed.js';
import { OWNER_HEADER } from '../sessions/ids.js';
import { type MatchedRequest, namesSession } from './matched-request.js';

/**
 * A sign of sessions that the rules do not read:
 * - `cookie` or `header`: its name looks like a session's, and `value` is one of its values.
 * - `seed`: the route named by `name` keeps succeeding without starting a session.
 * - `end`: the route named by `name` got a request with no session, whose method and path are in `value`.
 */
export interface Unread {
  readonly kind: 'cookie' | 'header' | 'seed' | 'end';
  readonly name: string;
  readonly value: string;
}

const SIGHTINGS = 3;
const MAX_NAMES = 64;
const SESSION_LIKE = /session|sess_?id|(^|[._-])sid$/i;

/** Notices replies that keep naming sessions where no rule looks, which is how a wrong preset shows. */
export class UnreadWatch {
  readonly #sightings = new Map<string, number>();
  readonly #namelessEnds = new WeakSet<Route>();
  #hasSeeded = false;

  constructor(private readonly report: (unread: Unread) => void) {}

  onReply({ settings, match, view }: MatchedRequest, reply: ReplyHead, found: ReplyMatch, cookieName?: string): void {
    const { route, intent } = match;
    const needsNoSession = route.spec.role === 'stateless' || route.spec.role === 'pinned';
    if (intent.role === 'end' && !namesSession(match)) this.#onNamelessEnd(route, view);
    // If the reply's body should name the session and does not, `onSeeded` reports that.
    const isNamed = found.named || intent.id !== undefined || route.bodyLearners.length > 0;
    if (!isNamed && !needsNoSession) this.#search(reply, settings.rules, cookieName);
  }

  /** A seed has succeeded. A route that has ever started a session is right, and is not reported. */
  onSeeded({ settings, match: { route, intent } }: MatchedRequest, status: number, learnedIds: string[]): void {
    // A WebSocket has an ID of the gateway's making, which is not the ID that its rules meant to learn.
    const hasOwnId = intent.id !== undefined && !(status === 101 && route.bodyLearners.length > 0);
    const name = route.spec.match[0] ?? '';
    if (hasOwnId || learnedIds.length > 0) {
      this.#hasSeeded = true;
      this.#sightings.set(name, Infinity);
    } else this.#sight({ kind: 'seed', name, value: '' }, settings.rules);
  }

  #search(reply: ReplyHead, rules: Rules, cookieName: string | undefined): void {
    for (const { name, value } of replyCookies(reply.header('set-cookie'))) {
      if (name === cookieName && rules.readsSignedCookie) continue;
      if (SESSION_LIKE.test(name) || decodeSignedCookie(unquote(value)))
        this.#sight({ kind: 'cookie', name, value }, rules);
    }
    const { fields } = reply;
    for (let index = 0; index < fields.length; index += 2) {
      const name = fields[index] as string;
      if (SESSION_LIKE.test(name))
        this.#sight({ kind: 'header', name: name.toLowerCase(), value: fields[index + 1] ?? '' }, rules);
    }
  }

  /** On a server that seeds sessions, an end that names no session has gone to an arbitrary worker. */
  #onNamelessEnd(route: Route, { head, path }: RequestView): void {
    if (!this.#hasSeeded || this.#namelessEnds.has(route)) return;
    this.#namelessEnds.add(route);
    this.report({ kind: 'end', name: route.spec.match[0] ?? '', value: `${head.method} ${path}` });
  }

  #sight(unread: Unread, { routes, fallback }: Rules): void {
    const { kind, name } = unread;
    const count = (this.#sightings.get(name) ?? 0) + 1;
    if (name === OWNER_HEADER || count > SIGHTINGS || (count === 1 && this.#sightings.size >= MAX_NAMES)) return;
    this.#sightings.set(name, count);
    const isRead = () =>
      (kind === 'cookie' || kind === 'header') &&
      [...routes, fallback].some(({ sources }) => sources.some(({ spec }) => spec[kind] === name));
    if (count === SIGHTINGS && !isRead()) this.report(unread);
  }
}
