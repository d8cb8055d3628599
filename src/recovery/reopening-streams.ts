import type { Call } from '../owners/call.js';
import type { Entry } from '../owners/entry.js';
import type { RecoveryContext } from './context.js';

/** A server may hold a stream's head back until it has an event. */
export const MAX_REOPENING_MS = 1000;

/**
 * An MCP server drops a question if its client has no stream open to hear it, and the call that asked then waits for ever.
 * So while a rebuilt session's stream is being opened on the new worker, that session's calls wait.
 */
export class ReopeningStreams {
  readonly #streams = new Map<Entry, { call: Call; sinceMs: number }>();

  constructor(private readonly parts: RecoveryContext) {}

  add(entry: Entry, call: Call): void {
    entry.rebuild ??= 'reopening';
    this.#streams.set(entry, { call, sinceMs: this.parts.context.now() });
  }

  tick(): void {
    const { context, waiting } = this.parts;
    for (const [entry, { call, sinceMs }] of this.#streams) {
      if (call.state === 'sent' && context.now() - sinceMs < MAX_REOPENING_MS) continue;
      this.#streams.delete(entry);
      if (entry.rebuild === 'reopening') entry.rebuild = undefined;
      waiting.recheck(entry);
    }
  }
}
