// Lists the values in a sampled request or reply, each with the place where it stands, and judges which may be IDs.
import { unescape as decodePercents } from 'node:querystring';
import { fieldValue } from '../proxy/fields.js';
import { pairs } from '../proxy/streams.js';
import { replyCookies, requestCookies, unquote } from '../rules/cookies.js';
import { EventReader } from '../rules/events.js';
import { decodeText, decompress, isObject, JsonText } from '../rules/json.js';
import { decodeSignedCookie } from '../rules/signed.js';
import type { Sample } from './sample.js';

/** A place in a request or a reply, in the words of the rules. The name of a `path` is the number of its segment. */
export interface Place {
  readonly kind: 'path' | 'query' | 'header' | 'cookie' | 'json' | 'form';
  readonly name: string;
  /** Set if the place holds a URL, of which the value is a part. */
  readonly pattern?: string;
  readonly event?: string;
  /** Set for a Starlette session cookie: the field that holds an ID, or null if none does. */
  readonly signedField?: string | null;
}

export type Value = [text: string, place: Place];

const MAX_VALUES = 96;
const MAX_NAME_LENGTH = 128;
const MAX_UNPACKED_BYTES = 256 * 1024;

/** Credentials, and values that a client hands back although any worker understands them. */
const NO_SESSION_NAME =
  /authoriz|api.?key|secret|passw|[cx]srf|jwt|(access|refresh|id).?token|bearer|(request|correlation).?id|trace|etag|^if-|^sec-|referer|cursor|page|^next|continuation|nonce|signature|version|build|hash|sha\d|digest|checksum/i;
const SESSION_NAME = /session|sess.?id|(^|[._-])sid$|(thread|conversation).?id$/i;
const ID_NAME = /(^|[._-])(id|uuid|key|code|token|handle|ticket)$|[a-z]I[dD]$/;
const ID_TEXT = /^[\w.~+=:-]{1,4096}$/;
/** Times, numbers with a point, and the usual prefixes of API keys. */
const NO_ID_TEXT = /^\d{4}-\d\d-\d\d([T_]|$)|^[\d.:+-]*[.:][\d.:e+-]*$|^[sp]k[-_]/;

export function isSessionName(name: string): boolean {
  return SESSION_NAME.test(name);
}

export function mayHoldSession({ name }: Place): boolean {
  return isSessionName(name) || !NO_SESSION_NAME.test(name);
}

/** Whether a text is unlikely to be a word, or to turn up twice by chance. */
export function looksRandom(text: string): boolean {
  if (text.length < 8 || !ID_TEXT.test(text) || NO_ID_TEXT.test(text)) return false;
  return /\d.*\d/.test(text) || /([a-z][A-Z].*){3}/.test(text.slice(0, 64)) || (text.length >= 16 && /\d/.test(text));
}

/** A short or plain value may be an ID too, if its place is named like one. */
export function mayBeId([text, place]: Value): boolean {
  if (!mayHoldSession(place)) return false;
  if (looksRandom(text) || place.signedField !== undefined) return true;
  const isNamedLikeId = place.pattern === undefined ? ID_NAME.test(place.name) : /^\d+$/.test(text);
  return (isNamedLikeId || isSessionName(place.name)) && ID_TEXT.test(text) && !NO_ID_TEXT.test(text);
}

export function segmentsOf(target: string): string[] {
  return (target.split(/[?#]/)[0] ?? '').split('/').slice(1, 33);
}

/** A segment without a file's ending. */
export function stemOf(segment: string): string {
  return decodePercents(segment).replace(/\.[a-z][a-z\d]{1,4}$/, '');
}

function queryOf(url: string): [string, string][] {
  return url.includes('?') ? [...new URLSearchParams(url.slice(url.indexOf('?') + 1).split('#')[0])] : [];
}

/** The value itself, or if it is a URL, its parts. */
function* withUrlParts(text: string, place: Place): Generator<Value> {
  if (!/^(\/|(https?|wss?):\/\/)\S*$/.test(text)) return yield [text, place];
  const literal = (part: string) => part.replace(/[^\w-]/g, '\\$&');
  const segments = segmentsOf(text.replace(/^\w+:\/\/[^/]*/, ''));
  for (const [index, segment] of segments.entries()) {
    const parent = segments[index - 1] ?? '';
    const before = index === 0 ? '^(?:\\w+://[^/]+)?' : `/${looksRandom(parent) ? '[^/]+' : literal(parent)}`;
    const ending = literal(decodePercents(segment).slice(stemOf(segment).length));
    yield [stemOf(segment), { ...place, pattern: `${before}/([^/?#]+)${ending}` }];
  }
  for (const [name, value] of queryOf(text)) yield [value, { ...place, pattern: `[?&]${literal(name)}=([^&#]+)` }];
}

/** Of a list only the first item counts, as a rule can name only one place in it. */
function* jsonValues(value: unknown, path: string[] = []): Generator<Value> {
  if (typeof value === 'string' || Number.isSafeInteger(value)) {
    if (path.length > 0) yield [String(value), { kind: 'json', name: path.join('.') }];
  } else if (path.length < 8 && (isObject(value) || Array.isArray(value))) {
    for (const [key, item] of Object.entries(Array.isArray(value) ? value.slice(0, 1) : value))
      if (!key.includes('.')) yield* jsonValues(item, [...path, key]);
  }
}

function cookieValue(name: string, quoted: string): Value {
  const value = unquote(quoted);
  const signed = decodeSignedCookie(value);
  if (!signed) return [value, { kind: 'cookie', name }];
  const ids = [...jsonValues(signed.value)].filter((each) => mayBeId(each) && looksRandom(each[0]));
  const id = ids.find(([, place]) => isSessionName(place.name)) ?? ids[0];
  return [value, { kind: 'cookie', name, signedField: id?.[1].name ?? null }];
}

export function textOf({ fields, body }: Sample['reply']): string {
  try {
    const packed = Buffer.from(body ?? '', 'latin1');
    return decodeText(decompress(packed, fieldValue(fields, 'content-encoding'), MAX_UNPACKED_BYTES));
  } catch {
    return '';
  }
}

function parsed(text: string): unknown {
  return /^\s*[{[]/.test(text) ? JsonText.tryParse(text, true)?.value : undefined;
}

function* inRequest(request: Sample['request']): Generator<Value> {
  const { target, fields } = request;
  for (const [index, segment] of segmentsOf(target).entries())
    yield [stemOf(segment), { kind: 'path', name: String(index) }];
  for (const [name, value] of queryOf(target)) yield [value, { kind: 'query', name }];
  for (const { name, value } of requestCookies(fieldValue(fields, 'cookie'))) yield cookieValue(name, value);
  for (const [name, value] of pairs(fields))
    yield [value.replace(/^Bearer +/i, ''), { kind: 'header', name: name.toLowerCase() }];
  const text = textOf(request);
  const json = parsed(text);
  if (json !== undefined) yield* jsonValues(json);
  else if (/x-www-form-urlencoded/i.test(fieldValue(fields, 'content-type') ?? ''))
    for (const [name, value] of new URLSearchParams(text)) yield [value, { kind: 'form', name }];
}

/** Plain values come before the parts of URLs, since a rule for a plain value is simpler. */
function* inReply(reply: Sample['reply']): Generator<Value> {
  const { fields } = reply;
  for (const { name, value } of replyCookies(fieldValue(fields, 'set-cookie'))) yield cookieValue(name, value);
  const text = textOf(reply);
  const values = firstValues(jsonValues(parsed(text)));
  if (/event-stream/i.test(fieldValue(fields, 'content-type') ?? '')) {
    new EventReader((data, event) => {
      values.push(...firstValues(jsonValues(parsed(data))));
      if (!data.startsWith('{'))
        values.push(...queryOf(data).map(([name, id]): Value => [id, { kind: 'query', name, event }]));
    }).push(text);
  }
  for (const [name, value] of pairs(fields)) values.push([value, { kind: 'header', name: name.toLowerCase() }]);
  yield* values.filter(([value]) => !value.includes('/'));
  for (const [value, place] of values) if (value.includes('/')) yield* withUrlParts(value, place);
}

function firstValues(values: Iterable<Value>): Value[] {
  const first: Value[] = [];
  for (const value of values) {
    const [text, { name, pattern = '' }] = value;
    if (text !== '' && name.length + pattern.length <= MAX_NAME_LENGTH && first.push(value) === MAX_VALUES) break;
  }
  return first;
}

export function requestValues({ request }: Sample): Value[] {
  return firstValues(inRequest(request));
}

export function replyValues({ reply }: Sample): Value[] {
  return firstValues(inReply(reply));
}
