import { setTimeout as sleep } from 'node:timers/promises';

export { sleep };

/** Whether the condition came true in time. */
export async function until(condition: () => boolean, timeoutMs = Infinity, everyMs = 20): Promise<boolean> {
  const deadline = performance.now() + timeoutMs;
  while (!condition()) {
    if (performance.now() >= deadline) return false;
    await sleep(everyMs);
  }
  return true;
}
