// The gateway's own cookie, which makes one browser one session for an app that the gateway knows nothing about.
//
// A request without the cookie goes to any worker. Its reply gets a new cookie, whose value is recorded like an ID that
// the worker had named. When the session is lost, only a request that builds the page anew may go on, without the
// cookie, and so get a new one. Any other is refused, since the page that sent it depends on the lost state. Such a
// refusal leaves the cookie alone: it may arrive after a reload in another tab has set the next one.
import { randomId } from '../sessions/ids.js';
import { requestCookie } from './cookies.js';
import type { RequestHead } from './request-view.js';

const PAGE_DESTINATIONS = ['document', 'iframe', 'frame'];
/** Java's HTTP client asks for HTML first too, and then for GIF. */
const ASKS_FOR_A_PAGE = /^text\/html(?!, image\/gif)/;

/** Whether a browser will show the reply as a page. Over plain HTTP, browsers send no Sec-Fetch fields. */
export function isNavigation(head: RequestHead): boolean {
  if (head.header('sec-fetch-mode') === 'navigate') return true;
  const destination = head.header('sec-fetch-dest') ?? 'document';
  return PAGE_DESTINATIONS.includes(destination) && ASKS_FOR_A_PAGE.test(head.header('accept') ?? '');
}

/** A browser's question whether a page of another origin may send a request. It never carries cookies. */
export function isPreflight(head: RequestHead): boolean {
  return head.method === 'OPTIONS' && head.header('access-control-request-method') !== undefined;
}

/** A browser keeps a SameSite=Lax cookie from every request of another site, except a link that is followed. */
export function mayWithholdCookie(head: RequestHead): boolean {
  const site = head.header('sec-fetch-site');
  if (site !== undefined) {
    const isLink = head.method === 'GET' && head.header('sec-fetch-mode') === 'navigate';
    return site === 'cross-site' && !(isLink && (head.header('sec-fetch-dest') ?? 'document') === 'document');
  }
  const origin = head.header('origin');
  const hostOf = (url: string) => (URL.canParse(url) ? new URL(url).hostname : undefined);
  return origin !== undefined && hostOf(origin) !== hostOf(`http://${head.header('host')}`);
}

/** A value that the gateway cannot have made is cut short, so that it reads as lost rather than as too long. */
export function gatewayCookieOf(head: RequestHead, name: string): string | undefined {
  return requestCookie(head.header('cookie'), name)?.value.slice(0, 64) || undefined;
}

/** Gives a new session's ID, and the fields that hand it to the browser. No cache may give them to another. */
export function newGatewayCookie(name: string, isHttps: boolean): { id: string; fields: string[] } {
  const id = randomId();
  const cookie = `${name}=${id}; Path=/; HttpOnly; SameSite=Lax${isHttps ? '; Secure' : ''}`;
  return { id, fields: ['set-cookie', cookie, 'cache-control', 'no-store'] };
}
