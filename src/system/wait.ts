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

/** Whether the promise was fulfilled or rejected in time. The wait does not hold the process open. */
export function settlesWithin(promise: Promise<unknown>, timeoutMs: number): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, timeoutMs, false).unref();
    const settled = () => {
      clearTimeout(timer);
      resolve(true);
    };
    promise.then(settled, settled);
  });
}
