// Keeps a client's resend from overtaking the news that its first call was interrupted.
//
// When a front or a host dies, its clients may learn of that before the router does, and send their calls again by another way.
// The router would take the resend for a second call beside the first, and the worker would count both. So a call waits until
// every other way by which its session has a call in flight has either answered, or is known to be gone.
import type { Intent } from '../sessions/intent.js';
import { mayChange } from '../sessions/recorded.js';
import type { Step } from './router.js';

/** A front in another process, or another host. */
export interface Caller {
  /** Calls back, within a bounded time, once all that the caller has said so far has been heard, or once it is gone. */
  confirm(done: () => void): void;
}

/** Whether the gateway has promised that this call counts once, even if it is interrupted. */
export function mustCountOnce(intent: Intent): boolean {
  return intent.signature !== undefined || mayChange(intent);
}

/** Nothing waits for an endless stream, unless its interruption would lose the session. */
export function endsTheWait([name]: Step, { signature }: Intent): boolean {
  return name === 'finish' || (name === 'endless' && signature === undefined);
}

export class CallsInFlight {
  /** By session: the caller of each of its calls. */
  readonly #callers = new Map<string, Caller[]>();

  get size(): number {
    return this.#callers.size;
  }

  add(session: string, caller: Caller): void {
    this.#callers.set(session, [...(this.#callers.get(session) ?? []), caller]);
  }

  remove(session: string, caller: Caller): void {
    const callers = this.#callers.get(session);
    if (callers?.length === 1) this.#callers.delete(session);
    else callers?.splice(callers.indexOf(caller), 1);
  }

  /** Runs `next` at once, unless a caller besides `own` has a call of the session in flight. */
  afterOthers(session: string, own: Caller | undefined, next: () => void): void {
    const callers = this.#callers.get(session);
    const others = callers ? [...new Set(callers)].filter((caller) => caller !== own) : [];
    let left = others.length;
    if (left === 0) next();
    for (const caller of others) caller.confirm(() => --left === 0 && next());
  }
}
