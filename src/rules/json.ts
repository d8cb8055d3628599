// Reads JSON bodies as a Python app would, since the gateway must find the same ID in a body as the worker does.
import { brotliDecompressSync, unzipSync } from 'node:zlib';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import { type Skips, scanJson } from './json-scan.js';

const PARSED_WHOLE_CHARACTERS = 256 * 1024;
const MAX_FIELD_VALUES = 200_000;

/** Python's json takes a zero in the first two bytes for UTF-16, even with no byte order mark. So the gateway must too. */
export function decodeText(body: Buffer): string {
  return legacyHookDecode(body, body[0] === 0 ? 'utf-16be' : body[1] === 0 ? 'utf-16le' : 'utf-8');
}

/** Throws on an unknown coding, on damage, and as soon as the output passes the limit. */
export function decompress(body: Buffer, contentEncoding: string | undefined, maxOutputLength: number): Buffer {
  const coding = contentEncoding?.trim().toLowerCase() || 'identity';
  if (coding === 'identity' || body.length === 0) return body;
  if (coding === 'br') return brotliDecompressSync(body, { maxOutputLength });
  if (coding === 'gzip' || coding === 'x-gzip' || coding === 'deflate') return unzipSync(body, { maxOutputLength });
  throw new Error(`the content encoding "${coding.slice(0, 40)}" is not gzip, deflate or br`);
}

/**
 * As JSON.parse, but NaN and Infinity, which Python writes, become null. With `exactIntegers`, an integer
 * too long for a double becomes a string, so that two such IDs stay different.
 */
export function parseJson(text: string, exactIntegers = false): unknown {
  if (!exactIntegers) {
    try {
      return JSON.parse(text);
    } catch (error) {
      if (!/NaN|Infinity/.test(text)) throw error;
    }
  }
  const token = /"|NaN|-?Infinity|-?\d[\d.eE+-]*/g;
  const parts: string[] = [];
  let copied = 0;
  for (let match = token.exec(text); match; match = token.exec(text)) {
    const [found] = match;
    if (found === '"') token.lastIndex = endOfString(text, token.lastIndex);
    else if (/[Ny]$/.test(found) || (exactIntegers && /^-?\d{16,}$/.test(found))) {
      parts.push(text.slice(copied, match.index), /\d$/.test(found) ? `"${found}"` : 'null');
      copied = token.lastIndex;
    }
  }
  return JSON.parse(parts.join('') + text.slice(copied));
}

function endOfString(text: string, from: number): number {
  let index = from;
  while (index < text.length && text[index] !== '"') index += text[index] === '\\' ? 2 : 1;
  return index + 1;
}

function fieldAt(value: unknown, path: string): unknown {
  let current = value;
  for (const name of path.split('.')) {
    if (typeof current !== 'object' || current === null || !Object.hasOwn(current, name)) return undefined;
    current = (current as Record<string, unknown>)[name];
  }
  return current;
}

/**
 * A short JSON text is parsed whole, once. A long text is scanned, and only the fields that are asked for are parsed.
 */
export class JsonText {
  /** Undefined if the text is long. */
  readonly value: unknown;
  readonly #skips: Skips | undefined;

  constructor(
    readonly text: string,
    parseWhole = text.length <= PARSED_WHOLE_CHARACTERS,
  ) {
    if (parseWhole) this.value = parseJson(text);
    else {
      this.#skips = new Map();
      scanJson(text, [], this.#skips);
    }
  }

  static tryParse(text: string, parseWhole?: boolean): JsonText | undefined {
    try {
      return new JsonText(text, parseWhole);
    } catch {
      return undefined;
    }
  }

  /** Throws a RangeError if the field is too large to read. */
  at(path: string): unknown {
    if (this.value !== undefined) return exactFieldAt(this.text, this.value, path);
    const field = scanJson(this.text, path.split('.'), this.#skips);
    if (field && field.values > MAX_FIELD_VALUES) throw new RangeError('a field has too many values');
    return field && exactFieldAt(`[${field.text}]`, [parseJson(field.text)], '0');
  }
}

/** If parsing rounded the field's integer, the text is parsed again to keep every digit. */
function exactFieldAt(text: string, parsed: unknown, path: string): unknown {
  const value = fieldAt(parsed, path);
  const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return rounded ? fieldAt(parseJson(text, true), path) : value;
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** A JSON value as an ID: equal values give equal text, whatever the order of their fields. */
export function idText(value: unknown): string | undefined {
  if (value === undefined || value === null || value === '') return undefined;
  if (typeof value !== 'object') return String(value);
  return JSON.stringify(value, (_, item) =>
    isObject(item) ? Object.fromEntries(Object.entries(item).sort(([a], [b]) => (a < b ? -1 : 1))) : item,
  );
}
