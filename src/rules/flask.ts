// Flask's session cookie, which is `payload.time.signature`. The signature is not checked.
import { remembering } from '../sessions/remember.js';
import { decodeToken } from './signed.js';

/** A string that is unlikely to be a word. Flask-Login's `_id` only stands for an address and a browser. */
const RANDOM_VALUE = /(?<!"_id"):"(?=[\w-]{0,15}\d|[\w-]{16})[\w-]{8}/;

export function isFlaskCookie(value: string): boolean {
  return /^\.?[\w-]+\.[\w-]{6}\.[\w-]+$/.test(value);
}

/**
 * Flask signs a permanent session anew in each reply, so only its payload names it. That is safe only if the payload is
 * this visitor's alone. Otherwise the time and signature stay, as they keep most visitors apart.
 */
export const flaskId = remembering((value): string | undefined => {
  const session = isFlaskCookie(value) ? decodeToken(value) : undefined;
  if (session?.at('_permanent') !== true) return value;
  // An app that makes every session permanent gives this cookie to all its visitors.
  if (Object.keys(session.value as object).length === 1) return undefined;
  return RANDOM_VALUE.test(session.text) ? value.slice(0, value.indexOf('.', 1)) : value;
});
