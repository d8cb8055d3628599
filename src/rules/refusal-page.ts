// What a person sees when a browser navigates to a refusal.
import { type FailureKind, REFUSALS } from '../sessions/refusals.js';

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
  if (NEEDS_NEW_SESSION.includes(kind))
    return ['Your session has ended', 'What you did in it is no longer here. Open the site again to start a new one.'];
  if (kind === 'worker_failed')
    return [
      'The site did not answer',
      'If you were sending something, check whether it arrived before you send it again.',
    ];
  if (REFUSALS[kind].retryable) return ['The site is busy', 'Please try again in a moment.'];
  return ['The site cannot handle this request', 'If this keeps happening, tell the people who run the site.'];
}

export function refusalPage(kind: FailureKind, message: string): string {
  const [title, advice] = wordsFor(kind);
  const details = message.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
  return `<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${title}</title>
<h1>${title}</h1>
<p>${advice}</p>
<details><summary>Details</summary><p>${kind}: ${details}</p></details>
</html>
`;
}
