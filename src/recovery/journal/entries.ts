// The format of a journal: one session's calls, as lines of JSON that are only ever appended.
//
// A journal is replayed only if it is unbroken since the session's first request, so the order of writing matters:
// - A `call` is written before its request is sent.
// - A `reply` is written before the client sees any of it.
// - If an entry cannot be written, the whole journal is removed before the request or the reply goes on.
// So a last line that a crash has torn stands for something that never happened, and is ignored.
//
// A recorded reply may not have reached its client, and then nobody can tell a resend from a new call that looks the
// same. A front in another process passes a reply on a while after the primary has recorded it. To keep that doubt
// short, such a front appends `passing` itself, right before it writes to the client.
import type { Cause, State } from '../../sessions/lifecycle.js';
import type { RecordedEvent, RecordedReply, RecordedRequest } from '../../sessions/recorded.js';

export const JOURNAL_VERSION = 1;

export interface CallEntry {
  readonly type: 'call';
  /** Calls are numbered from 1. */
  readonly call: number;
  readonly atMs: number;
  readonly worker: string;
  readonly request: RecordedRequest;
  readonly isSeed?: true;
  /** The earlier call that this one sends again. A replay leaves that one out. */
  readonly replaces?: number;
  /** The earlier calls whose replies were not yet known to have been delivered. */
  readonly unsettled?: number[];
  /** Its reply has not been passed on unless a `passing` entry says so. */
  readonly isMarked?: true;
}

export type JournalEntry =
  | { readonly type: 'start'; readonly version: number; readonly acquiredAtMs: number; readonly worker: string }
  | CallEntry
  | { readonly type: 'reply'; readonly call: number; readonly atMs: number; readonly reply: RecordedReply }
  | { readonly type: 'passing'; readonly call: number }
  /** The call has turned out to open an endless stream. A replay leaves it out, and its client opens another. */
  | { readonly type: 'endless'; readonly call: number }
  /** The client of a WebSocket has sent a message. */
  | { readonly type: 'message'; readonly call: number; readonly atMs: number; readonly message: RecordedEvent }
  /** No process at this address may be tried, since one there may have received a request of the session. */
  | { readonly type: 'avoid'; readonly address: string }
  /** A rebuild is about to begin on this worker, which has held the session from now on. */
  | { readonly type: 'try'; readonly atMs: number; readonly worker: string; readonly why: Cause | 'move' }
  | { readonly type: 'tried'; readonly atMs: number; readonly worker: string; readonly failure?: string }
  /** The session is over, and is not rebuilt whatever its owner file says. */
  | { readonly type: 'over'; readonly atMs: number; readonly state: State; readonly cause?: Cause };

export function lineOf(entry: JournalEntry): string {
  return `${JSON.stringify(entry)}\n`;
}
