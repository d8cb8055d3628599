// What a person sees when a browser navigates to a refusal.
import { randomId } from '../sessions/ids.js';
import { type FailureKind, REFUSALS } from '../sessions/refusals.js';
import type { RequestHead } from './request-view.js';

export const PAGE_FIELDS = [
  'content-type',
  'text/html; charset=utf-8',
  'content-security-policy',
  "default-src 'none'",
];

/** After these refusals the client needs a new session. */
export const NEEDS_NEW_SESSION: FailureKind[] = [
  'session_lost',
  'session_expired',
  'session_closed',
  'owner_gone',
  'bad_signature',
];

function wordsFor(kind: FailureKind): [title: string, advice: string] {
  if (NEEDS_NEW_SESSION.includes(kind)) return ['Your session has ended', 'What you did in it is no longer here.'];
  if (kind === 'worker_failed')
    return [
      'The site did not answer',
      'If you were sending something, check whether it arrived before you send it again.',
    ];
  if (REFUSALS[kind].retryable) return ['The site is busy', 'Please try again in a moment.'];
  return ['The site cannot handle this request', 'If this keeps happening, tell the people who run the site.'];
}

function escaped(text: string): string {
  return text.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

/**
 * Reload would send a form again, and Back shows a stored page, so neither starts a session. A link does, provided that it
 * reaches the gateway: the made-up query keeps the browser from answering it out of its cache.
 */
function linksToStartAnew(head: RequestHead): string {
  const fresh = randomId().slice(0, 8);
  const links = [`<a href="/?new-session=${fresh}">Start again from the home page</a>`];
  const referer = head.header('referer') ?? '';
  const form = head.method !== 'GET' && /^https?:/.test(referer) && URL.canParse(referer) && new URL(referer);
  if (form && form.host === head.header('host') && form.pathname !== '/') {
    form.searchParams.set('new-session', fresh);
    links.unshift(`<a href="${escaped(form.href)}">Start again from the page that you were on</a>`);
  }
  return links.map((link) => `<p>${link}</p>\n`).join('');
}

export function refusalPage(kind: FailureKind, message: string, head: RequestHead): string {
  const [title, advice] = wordsFor(kind);
  const links = NEEDS_NEW_SESSION.includes(kind) ? linksToStartAnew(head) : '';
  return `<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>${title}</title>
<h1>${title}</h1>
<p>${advice}</p>
${links}<details><summary>Details</summary><p>${kind}: ${escaped(message)}</p></details>
</html>
`;
}
