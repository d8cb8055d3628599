import type { PoolSettings } from '../config/pool-settings.js';
import { AttachedPool } from './attached-pool.js';
import { ListedPool } from './listed-pool.js';
import type { Pool, PoolContext } from './pool.js';
import { StartedPool } from './started-pool.js';

export function createPool(settings: PoolSettings, context: PoolContext): Pool {
  if (settings.kind === 'started') return new StartedPool(settings, context);
  return settings.kind === 'listed' ? new ListedPool(settings, context) : new AttachedPool(settings, context);
}
