import { expect, test } from 'vitest';
import { bodyDifferences, recordBody } from '../../src/recovery/replay/compare.js';

const bytes = (text) => Buffer.from(text, 'latin1');
/** The fields that differ, for a body that is kept, and whether the same body differs when only its hashes are. */
function compare(recorded, replayed, ignore = ['at', 'steps.*.ms']) {
  const padded = (text) => bytes(text + ' '.repeat(70_000));
  const fields = bodyDifferences(recordBody(bytes(recorded), ignore), bytes(replayed), ignore).map(
    ({ field }) => field,
  );
  return [fields, bodyDifferences(recordBody(padded(recorded), ignore), padded(replayed), ignore).length > 0];
}

test.each([
  ['{"a": Infinity}', '{"a": null}', 'a'],
  ['{"a": NaN}', '{"a": -Infinity}', 'a'],
  ['[0.12345678901234567891]', '[0.12345678901234567892]', '0'],
  ['{"a": 12345678901234567891}', '{"a": "12345678901234567891"}', 'a'],
  ['{"a": 1}', '{"a": 1.0}', 'a'],
  ['{"a": 1, "a": 3}', '{"a": 2, "a": 3}', 'a'],
  ['{"a": 3}', '{"a": 3, "a": 3}', 'a'],
  ['{"a": "\xff"}', '{"a": "\xfe"}', 'a'],
  ['{"a": {"b": []}}', '{"a": {"b": {}}}', 'a.b'],
  ['{"a": "x y"}', '{"a": "x  y"}', 'a'],
  ['{"a": "\\\\", "b": 1}', '{"a": "\\\\", "b": 2}', 'b'],
  ['{"__proto__": 1}', '{"__proto__": 2}', '__proto__'],
  ['{"steps": [{"ms": 1}]}', '{"steps": [{"ms": 1}, {"ms": 1}]}', 'steps.1'],
  ['\xff', '\xfe', '(body)'],
  ['{"a": 1} x', '{"a":1} x', '(body)'],
])('%s differs from %s', (recorded, replayed, field) => {
  expect(compare(recorded, replayed)).toEqual([[field], true]);
});

test.each([
  ['{"a": 1, "b": [NaN, "\xff"]}', '{"b":[NaN,"\xff"],\n"a":1}'],
  ['{"at": 1, "steps": [{"ms": 2, "x": 0}]}', '{"at": {"b": 9}, "steps": [{"x": 0, "ms": 3}]}'],
  ['{"a\\u0074": 1}', '{"a\\u0074": 2}'],
])('%s is the same as %s', (recorded, replayed) => {
  expect(compare(recorded, replayed)).toEqual([[], false]);
});
