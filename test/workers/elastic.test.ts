import { expect, test } from 'vitest';
import { Elastic } from '../../src/workers/started/elastic.js';

test('demand that swings does not make an elastic pool flap', () => {
  const elastic = new Elastic();
  const sizes = [1];
  for (let second = 0; second < 600; second++) {
    const demand = { size: sizes.at(-1), sessions: second % 20 < 10 ? 30 : 2, maxSessions: 10, nowMs: second * 1000 };
    sizes.push(elastic.wanted({ min: 1, max: 8, shrinkAfterMs: 30_000 }, demand));
  }
  expect(new Set(sizes.slice(1))).toEqual(new Set([4]));
});
