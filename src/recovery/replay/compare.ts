// Compares a replayed reply with the recorded one. JSON is compared by value, and without the fields of `replay.ignore`.

import { decodeText, idText, parseJson } from '../../rules/json.js';
import { hashId } from '../../sessions/ids.js';

/** A longer body is recorded only by its digest. */
const MAX_KEPT_BYTES = 64 * 1024;
const MAX_DIFFERENCES = 16;

export interface Difference {
  /** A path from the JSON's root, or `(status)`, `(session)`, `(events)` or `(body)`. */
  readonly field: string;
  readonly recorded?: unknown;
  readonly replayed?: unknown;
}

function isContainer(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null;
}

function remove(value: unknown, [name, ...rest]: string[]): void {
  if (!isContainer(value)) return;
  for (const key of name === '*' ? Object.keys(value) : [name ?? '']) {
    if (!Object.hasOwn(value, key)) continue;
    if (rest.length === 0) delete value[key];
    else remove(value[key], rest);
  }
}

/** Undefined unless the text is a JSON object or array. */
function comparable(text: string, ignore: string[]): unknown {
  try {
    const value = /^\s*[{[]/.test(text) ? parseJson(text, true) : undefined;
    for (const path of ignore) remove(value, path.split('.'));
    return value;
  } catch {
    return undefined;
  }
}

function* differences(recorded: unknown, replayed: unknown, path: string[]): Generator<Difference> {
  if (isContainer(recorded) && isContainer(replayed) && Array.isArray(recorded) === Array.isArray(replayed)) {
    for (const key of new Set([...Object.keys(recorded), ...Object.keys(replayed)]))
      yield* differences(recorded[key], replayed[key], [...path, key]);
  } else if (recorded !== replayed) yield { field: path.join('.') || '(body)', recorded, replayed };
}

export function textDifferences(recorded: string, replayed: string, ignore: string[]): Difference[] {
  if (recorded === replayed) return [];
  const [before, after] = [comparable(recorded, ignore), comparable(replayed, ignore)];
  if (before === undefined || after === undefined) return [{ field: '(body)' }];
  const found: Difference[] = [];
  for (const difference of differences(before, after, [])) if (found.push(difference) === MAX_DIFFERENCES) break;
  return found;
}

function digestOf(body: Buffer, ignore: string[]): string {
  const value = ignore.length > 0 ? comparable(decodeText(body), ignore) : undefined;
  return hashId(idText(value) ?? body.toString('latin1'));
}

/** What a journal keeps of a decompressed body. */
export function recordBody(body: Buffer, ignore: string[]): { body?: string; digest?: string } {
  return body.length > MAX_KEPT_BYTES ? { digest: digestOf(body, ignore) } : { body: body.toString('latin1') };
}

export function bodyDifferences(
  recorded: ReturnType<typeof recordBody>,
  replayed: Buffer,
  ignore: string[],
): Difference[] {
  if (recorded.body === undefined) return recorded.digest === digestOf(replayed, ignore) ? [] : [{ field: '(body)' }];
  const bytes = Buffer.from(recorded.body, 'latin1');
  if (bytes.equals(replayed)) return [];
  // Two different binary bodies can decode to the same text.
  const [before, after] = [decodeText(bytes), decodeText(replayed)];
  return before === after ? [{ field: '(body)' }] : textDifferences(before, after, ignore);
}
