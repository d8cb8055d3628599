import { expect, onTestFinished, test, vi } from 'vitest';
import { History } from '../../src/admin/history.js';
import { PoolWorker } from '../../src/workers/pool-worker.js';
import { newSite } from '../support/sites.js';
import { QUIET } from '../support/world.js';

test('crashes that keep coming are a crash loop until they stop, and many at one moment are not', () => {
  const history = new History(QUIET, newSite().dir);
  vi.useFakeTimers({ toFake: ['Date'] });
  onTestFinished(() => vi.useRealTimers());
  const crash = () => history.workerLeft(new PoolWorker('id', 'worker-1', { path: '' }, 'ready'));
  for (let count = 0; count < 8; count++) crash();
  expect(history.crashLoop).toBeNull();
  for (let count = 0; count < 3; count++) {
    vi.advanceTimersByTime(3000);
    crash();
  }
  expect(history.crashLoop).toContain('at least 11 in the last minute');
  vi.advanceTimersByTime(60_000);
  expect(history.crashLoop).toBeNull();
});
