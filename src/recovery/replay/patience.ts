// How long a replay waits for each part of a reply. The work that a call asks for may take as long as it takes. But a replay
// cannot tell work from a server that waits for its clock, or for a request that the journal has only later. So it gives
// those two cases seconds, and then says which call it was waiting for.

import { settlesWithin } from '../../system/wait.js';

const MAX_TIMER_MS = 2 ** 31 - 1;
/** For all that a replay's streams send unasked, together. */
const UNASKED_MS = 5000;
/** While other calls are open, a reply gets this long, plus a multiple of its recorded time, as a rebuild loads its worker. */
const OVERLAPPING_MS = 8000;
const SLOWER_BY = 20;
/** How long a worker gets to end a stream that nobody needs any more, and again to notice that the replay has left it. */
export const STREAM_END_MS = 50;

export class OutOfPatience extends Error {}

export class Patience {
  #unaskedLeftMs = UNASKED_MS;

  /** For an event or a message that no request has just asked for. */
  async unasked<Value>(reply: Promise<Value>, what: string): Promise<Value> {
    const startedAtMs = performance.now();
    const problem = `${what} sends its events or messages by the clock, which a replay does not wait for`;
    const value = await within(reply, this.#unaskedLeftMs, problem);
    this.#unaskedLeftMs -= performance.now() - startedAtMs;
    return value;
  }

  /** For a part that may depend on what another call does. `recordedMs` is how long it took the first time. */
  overlapping<Value>(reply: Promise<Value>, what: string, recordedMs: number): Promise<Value> {
    const problem = `${what} did not give the part of its reply that had taken ${Math.round(recordedMs)} ms`;
    return within(reply, OVERLAPPING_MS + SLOWER_BY * recordedMs, problem);
  }
}

async function within<Value>(reply: Promise<Value>, limitMs: number, problem: string): Promise<Value> {
  if (await settlesWithin(reply, Math.min(limitMs, MAX_TIMER_MS))) return reply;
  throw new OutOfPatience(problem);
}
