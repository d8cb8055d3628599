const originMs = performance.timeOrigin;

/** Time since the epoch that never jumps, so that setting the system's clock expires no session. */
export function nowMs(): number {
  return Math.floor(originMs + performance.now());
}
