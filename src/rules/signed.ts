// Values signed by itsdangerous: Starlette's session cookie, and URL-safe tokens.
import { createHash, createHmac, timingSafeEqual } from 'node:crypto';
import { inflateSync } from 'node:zlib';
import { remembering } from '../sessions/remember.js';
import { JsonText } from './json.js';

export const COOKIE_SALT = 'itsdangerous.Signer';
const MAX_TOKEN_BYTES = 1 << 20;
const SIGNED_COOKIE = /^([A-Za-z0-9+/_-]+={0,2})\.[\w-]+\.[\w-]+$/;
const TOKEN = /^(\.?)([\w-]+)(?:\.[\w-]+){1,2}$/;

/** Without a secret there is no key, and signatures are not checked. */
export function signingKey(secret: string | undefined, salt: string): Buffer | undefined {
  return secret === undefined ? undefined : createHash('sha1').update(`${salt}signer${secret}`).digest();
}

export function hasValidSignature(value: string, key: Buffer): boolean {
  const dot = value.lastIndexOf('.');
  const expected = createHmac('sha1', key).update(value.slice(0, dot), 'latin1').digest();
  const given = Buffer.from(value.slice(dot + 1), 'base64url');
  return given.length === expected.length && timingSafeEqual(given, expected);
}

function parseObject(bytes: Buffer): JsonText | undefined {
  const json = JsonText.tryParse(bytes.toString(), true);
  return typeof json?.value === 'object' && json.value !== null ? json : undefined;
}

const decodeCookiePayload = remembering((payload) => parseObject(Buffer.from(payload, 'base64')));

/** `base64(JSON).timestamp.signature`. Undefined if the value is anything else. */
export function decodeSignedCookie(value: string): JsonText | undefined {
  const payload = SIGNED_COOKIE.exec(value)?.[1];
  return payload === undefined ? undefined : decodeCookiePayload(payload);
}

/** `base64url(JSON).signature`, where a leading dot means zlib. Undefined if the value is anything else. */
export function decodeToken(value: string): JsonText | undefined {
  const [, compressed, payload] = TOKEN.exec(value) ?? [];
  if (payload === undefined) return undefined;
  const bytes = Buffer.from(payload, 'base64url');
  try {
    return parseObject(compressed ? inflateSync(bytes, { maxOutputLength: MAX_TOKEN_BYTES }) : bytes);
  } catch {
    return undefined;
  }
}
