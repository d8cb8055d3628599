// Which differing fields `replay --check` offers to ignore. Ignoring a field that shows the session's state would let a
// wrong rebuild pass, so only a time or a duration is offered, and nothing inside an observation or a reward.
import type { Difference } from './compare.js';

const STATE_WORD = /^(obs|observations?|rewards?|scores?|state|left|remaining|limit|steps?|total)$/;
const TIME_WORD = /^(time|timestamp|ts|now|date|datetime|created|updated|elapsed|duration|latency|took|uptime)$/;
const TIME_ENDING = /^(at|ms|us|ns|millis|milliseconds)$/;
const DATE_AND_TIME = /^"\d{4}-\d\d-\d\d[T ]\d\d:\d\d/;

function wordsOf(name: string): string[] {
  return name.split(/[^a-zA-Z]+|(?<=[a-z])(?=[A-Z])/).map((word) => word.toLowerCase());
}

/** The field as `sessions.replay.ignore` takes it, with `*` for each index. */
export function withAnyIndex(field: string): string {
  return field.replace(/(?<=^|\.)\d+(?=\.|$)/g, '*');
}

export function looksLikeTime({ field, recorded, replayed }: Difference): boolean {
  if (wordsOf(field).some((word) => STATE_WORD.test(word))) return false;
  const values = [recorded, replayed];
  if (values.every((value) => DATE_AND_TIME.test(value ?? ''))) return true;
  const words = wordsOf(field.split('.').at(-1) ?? '');
  const isNamedSo = words.some((word) => TIME_WORD.test(word)) || TIME_ENDING.test(words.at(-1) ?? '');
  return isNamedSo && values.every((value) => /^-?\d/.test(value ?? ''));
}
