import { setImmediate as nextTurn } from 'node:timers/promises';
import pLimit from 'p-limit';
import type { PortRange } from '../../config/pool-settings.js';
import { codeOf } from '../../system/log.js';
import { tryPort } from '../../system/ports.js';

export const WORKER_HOST = '127.0.0.1';
const TRIES_WITHOUT_RANGES = 100;
const oneAtATime = pLimit(1);

/** Starts at a random place, so that two gateways with one range seldom pick the same port for workers that still boot. */
function candidates(ranges: PortRange[] | undefined): number[] {
  if (!ranges) return Array(TRIES_WITHOUT_RANGES).fill(0);
  const ports = ranges.flatMap(({ low, high }) => Array.from({ length: high - low + 1 }, (_, index) => low + index));
  const start = Math.floor(Math.random() * ports.length);
  return [...ports.slice(start), ...ports.slice(0, start)];
}

/**
 * Returns undefined if no port is free. A worker that still boots has not bound its port yet, so `isTaken` must know the
 * ports that were given out. Searches run one at a time and a turn apart, so that it knows the last one too.
 */
export function findFreePort(ranges: PortRange[] | undefined, isTaken: (port: number) => boolean) {
  return oneAtATime(async () => {
    await nextTurn();
    for (const candidate of candidates(ranges)) {
      if (isTaken(candidate)) continue;
      try {
        const port = await tryPort(WORKER_HOST, candidate);
        if (!isTaken(port)) return port;
      } catch (error) {
        if (codeOf(error) !== 'EADDRINUSE' && codeOf(error) !== 'EACCES') throw error;
      }
    }
    return undefined;
  });
}
