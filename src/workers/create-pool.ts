import type { PoolSettings } from '../config/pool-settings.js';
import { AttachedDriver } from './attached/driver.js';
import type { PoolContext } from './context.js';
import { ListedDriver } from './listed/driver.js';
import { PerSessionDriver } from './per-session/driver.js';
import { Pool } from './pool.js';
import { StartedDriver } from './started/driver.js';

export function createPool(settings: PoolSettings, context: PoolContext): Pool {
  if (settings.kind === 'started' && settings.perSession) return new Pool(settings, context, PerSessionDriver);
  if (settings.kind === 'started') return new Pool(settings, context, StartedDriver);
  if (settings.kind === 'listed') return new Pool(settings, context, ListedDriver);
  return new Pool(settings, context, AttachedDriver);
}
