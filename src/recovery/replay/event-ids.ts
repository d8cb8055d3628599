import type { Recovered } from '../../sessions/recorded.js';

/** Of how many streams a client can resume the last event, after a rebuild. */
const RESUMABLE_STREAMS = 16;

/**
 * A client resumes a stream with the ID of the last event that it got, and each worker makes up its own. These are the
 * pairs that one replay has found. The empty ID stands for a stream that the replay did not open.
 */
export class EventIds {
  readonly #onWorker = new Map<string, string>();
  /** The last ID of each call's stream, as its client knows it. The latest comes last. */
  readonly #lastOfCall = new Map<number, string>();

  add(call: number, client: string, worker: string): void {
    this.#onWorker.set(client, worker);
    this.#lastOfCall.delete(call);
    this.#lastOfCall.set(call, client);
  }

  /** The pair for the Last-Event-ID of a request, if the replay has one. */
  pairsFor(client: string | undefined): Recovered['ids'] {
    const worker = client === undefined ? undefined : this.#onWorker.get(client);
    return worker === undefined ? [] : [[client ?? '', worker]];
  }

  /** The call in whose stream this is the last event. */
  callEndingIn(client: string): number | undefined {
    return [...this.#lastOfCall].findLast(([, id]) => id === client)?.[0];
  }

  latest(): Recovered['eventIds'] {
    const pairs = [...this.#lastOfCall.values()].slice(-RESUMABLE_STREAMS).flatMap((id) => this.pairsFor(id));
    const changed = pairs.filter(([client, worker]) => client !== worker);
    return changed.length > 0 ? changed : undefined;
  }
}
