// Compares a replayed body with the recorded one. Two bodies are equal if their bytes are. If they are not, and both are
// JSON, the order of keys, the spacing and the fields of `replay.ignore` are excused, and nothing else is.
import { hash } from 'node:crypto';
import { decodeText, decompress, idText, parseJson } from '../../rules/json.js';
import { hashId } from '../../sessions/ids.js';
import type { RecordedBody } from '../../sessions/recorded.js';
import { type ExactJson, exactText, readExactJson } from './exact-json.js';

/** A longer body is recorded only by its hashes. */
const MAX_KEPT_BYTES = 64 * 1024;
const MAX_DIFFERENCES = 16;

export interface Difference {
  /** A path from the JSON's root, or in brackets `status`, `session`, `events`, `body` or the name of a header. */
  readonly field: string;
  /** As JSON spells them. */
  readonly recorded?: string;
  readonly replayed?: string;
}

export const BODY_DIFFERS: Difference[] = [{ field: '(body)' }];

/** A body that cannot be unpacked is compared as it is. */
export function plainBody(body: Buffer, coding: string | undefined, maxBytes: number): Buffer {
  try {
    return decompress(body, coding, maxBytes);
  } catch {
    return body;
  }
}

function hashOf(bytes: Buffer): string {
  return hash('sha256', bytes);
}

function* differences(
  recorded: ExactJson | undefined,
  replayed: ExactJson | undefined,
  path: string[],
): Generator<Difference> {
  if (typeof recorded === 'object' && typeof replayed === 'object' && recorded.opener === replayed.opener) {
    for (const key of new Set([...recorded.members.keys(), ...replayed.members.keys()])) {
      const [before = [], after = []] = [recorded.members.get(key), replayed.members.get(key)];
      const name = Buffer.from(key, 'latin1').toString();
      for (let turn = 0; turn < Math.max(before.length, after.length); turn++)
        yield* differences(before[turn], after[turn], [...path, name]);
    }
  } else if (recorded !== replayed) {
    const shown = (value: ExactJson | undefined) => value && Buffer.from(exactText(value), 'latin1').toString();
    yield { field: path.join('.') || '(body)', recorded: shown(recorded), replayed: shown(replayed) };
  }
}

export function bytesDifferences(recorded: Buffer, replayed: Buffer, ignore: string[]): Difference[] {
  if (recorded.equals(replayed)) return [];
  const [before, after] = [readExactJson(recorded, ignore), readExactJson(replayed, ignore)];
  if (before === undefined || after === undefined) return BODY_DIFFERS;
  const found: Difference[] = [];
  for (const difference of differences(before, after, [])) if (found.push(difference) === MAX_DIFFERENCES) break;
  return found;
}

function hashOfJson(body: Buffer, ignore: string[]): string | undefined {
  const value = readExactJson(body, ignore);
  return value && hash('sha256', exactText(value));
}

/** What a journal keeps of a decompressed body. Reading long JSON takes time, which only `ignore` is worth. */
export function recordBody(body: Buffer, ignore: string[]): RecordedBody {
  if (body.length <= MAX_KEPT_BYTES) return { body };
  const ofJson = ignore.length > 0 ? hashOfJson(body, ignore) : undefined;
  return { hashes: ofJson ? [hashOf(body), ofJson] : [hashOf(body)] };
}

export function bodyDifferences(
  { body, hashes, digest }: RecordedBody,
  replayed: Buffer,
  ignore: string[],
): Difference[] {
  if (body) return bytesDifferences(body, replayed, ignore);
  if (!hashes) return digest === firstVersionDigest(replayed, ignore) ? [] : BODY_DIFFERS;
  const [ofBytes, ofJson] = hashes;
  return ofBytes === hashOf(replayed) || (ofJson && ofJson === hashOfJson(replayed, ignore)) ? [] : BODY_DIFFERS;
}

/** A long body as journals of the first version hash it. */
function firstVersionDigest(body: Buffer, ignore: string[]): string {
  const remove = (value: unknown, [name = '', ...rest]: string[]) => {
    if (typeof value !== 'object' || value === null) return;
    for (const [key, member] of Object.entries(value)) {
      if (name !== '*' && name !== key) continue;
      if (rest.length === 0) Reflect.deleteProperty(value, key);
      else remove(member, rest);
    }
  };
  const value = ignore.length > 0 && readExactJson(body, []) ? parseJson(decodeText(body), true) : undefined;
  for (const path of ignore) remove(value, path.split('.'));
  return hashId(idText(value) ?? body.toString('latin1'));
}
