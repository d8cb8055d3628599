import type { ReplyHead } from '../proxy/exchange.js';
import { replyCookies, unquote } from '../rules/cookies.js';
import type { RequestView } from '../rules/request-view.js';
import type { Route, Rules } from '../rules/rules.js';
import { decodeSignedCookie } from '../rules/signed.js';
import { OWNER_HEADER } from '../sessions/ids.js';

/**
 * A session-like cookie or header, with one of its values; or the `match` of a seed that starts no session; or the
 * `match` of an end that names none, with the request's method and path. */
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
  readonly #report: (unread: Unread) => void;

  constructor(report: (unread: Unread) => void) {
    this.#report = report;
  }

  /** For a reply in which, as in its request, the rules found no session. */
  look(reply: ReplyHead, rules: Rules, cookieName: string | undefined): void {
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

  /** For a seed that has succeeded. One that has ever named a session is right. */
  seeded({ spec }: Route, named: boolean, rules: Rules): void {
    const name = spec.match[0] ?? '';
    this.#hasSeeded ||= named;
    if (named) this.#sightings.set(name, Infinity);
    else this.#sight({ kind: 'seed', name, value: '' }, rules);
  }

  /** For a request that ends a session, and names none. On a server that seeds sessions it has gone to any worker. */
  ended(route: Route, { head, path }: RequestView): void {
    if (!this.#hasSeeded || this.#namelessEnds.has(route)) return;
    this.#namelessEnds.add(route);
    this.#report({ kind: 'end', name: route.spec.match[0] ?? '', value: `${head.method} ${path}` });
  }

  #sight(unread: Unread, { routes, fallback }: Rules): void {
    const { kind, name } = unread;
    const count = (this.#sightings.get(name) ?? 0) + 1;
    if (name === OWNER_HEADER || count > SIGHTINGS || (count === 1 && this.#sightings.size >= MAX_NAMES)) return;
    this.#sightings.set(name, count);
    const isRead = () =>
      (kind === 'cookie' || kind === 'header') &&
      [...routes, fallback].some(({ sources }) => sources.some(({ spec }) => spec[kind] === name));
    if (count === SIGHTINGS && !isRead()) this.#report(unread);
  }
}
