// The format of a journal: one session's calls, as entries that are only ever appended.
//
// An entry is a line of JSON. If it has bodies, each stands in the JSON as its length, `raw` has the sum, and the line is
// followed by those bytes as they are, and a line feed. In the first version a body stood in the JSON as a string. Each
// entry shows which form it has, so a journal of the first version is read, and grows, like any other.
//
// A journal is replayed only if it is unbroken since the session's first request, so the order of writing matters:
// - A `call` is written before its request is sent, and all `upload` parts of its body before its reply.
// - A `reply` is written before the client sees any of it.
// - If an entry cannot be written, the whole journal is removed before the request or the reply goes on.
// So a last entry that a crash has torn stands for something that never happened, and is ignored.
//
// A recorded reply may not have reached its client, and then nobody can tell a resend from a new call that looks the
// same. A front in another process passes a reply on a while after the primary has recorded it. To keep that doubt
// short, such a front appends `passing` itself, right before it writes to the client.
import type { Cause, State } from '../../sessions/lifecycle.js';
import type { RecordedEvent, RecordedReply, RecordedRequest, RpcCall } from '../../sessions/recorded.js';
import { mapEventBody, mapReplyBodies, type Spelled } from '../../sessions/spelled-bodies.js';

export const JOURNAL_VERSION = 2;

const LINE_FEED = Buffer.from('\n');

export class BrokenJournal extends Error {}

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
  | {
      readonly type: 'start';
      readonly version: number;
      readonly acquiredAtMs: number;
      readonly worker: string;
      /** The worker's PYTHONHASHSEED, if the gateway knows it. */
      readonly hashSeed?: string;
      /** The secret from which the worker's randomness comes, if it was forked with one. */
      readonly randomSeed?: string;
    }
  | CallEntry
  /** The next part of the body of a call whose own entry has none. */
  | { readonly type: 'upload'; readonly call: number; readonly upload: Buffer; readonly rpc?: RpcCall }
  | { readonly type: 'reply'; readonly call: number; readonly atMs: number; readonly reply: RecordedReply }
  | { readonly type: 'passing'; readonly call: number }
  /** The worker has begun a stream with a 2xx, for an Authorization that it had not accepted before. */
  | { readonly type: 'accepted'; readonly call: number }
  /** A replay leaves the call out: it has opened a stream of an `endless` route, or its client has cancelled or abandoned it. The name is the first version's. */
  | { readonly type: 'endless'; readonly call: number }
  /** The client has left a stream, whose parts so far are all of the call's reply. */
  | { readonly type: 'left'; readonly call: number; readonly atMs: number }
  /** The client of a WebSocket has sent a message. */
  | { readonly type: 'message'; readonly call: number; readonly atMs: number; readonly message: RecordedEvent }
  /** No process at this address may be tried, since one there may have received a request of the session. */
  | { readonly type: 'avoid'; readonly address: string }
  /** A rebuild is about to begin on this worker, which has held the session from now on. */
  | { readonly type: 'try'; readonly atMs: number; readonly worker: string; readonly why: Cause | 'move' }
  | {
      readonly type: 'tried';
      readonly atMs: number;
      readonly worker: string;
      readonly failure?: string;
      /** The values that the client was given, and that this worker gave out differently. */
      readonly stale?: StaleValue[];
    }
  /** The session is over, and is not rebuilt whatever its owner file says. */
  | { readonly type: 'over'; readonly atMs: number; readonly state: State; readonly cause?: Cause };

export interface StaleValue {
  readonly call: number;
  readonly route: string;
  readonly field: string;
  readonly value: string;
}

type Stored = Spelled<JournalEntry, number | string> & { readonly raw?: number };

function mapBodies<From, To>(
  entry: Spelled<JournalEntry, From>,
  change: (body: From, encoding: BufferEncoding) => To,
): Spelled<JournalEntry, To> {
  if (entry.type === 'upload') return { ...entry, upload: change(entry.upload, 'latin1') };
  if (entry.type === 'reply') return { ...entry, reply: mapReplyBodies(entry.reply, change) };
  if (entry.type === 'message') return { ...entry, message: mapEventBody(entry.message, change) };
  if (entry.type !== 'call') return entry;
  const { request } = entry;
  return {
    ...entry,
    request: { ...request, body: request.body === undefined ? undefined : change(request.body, 'latin1') },
  };
}

export function bytesOf(entry: JournalEntry): Buffer {
  const bodies: Buffer[] = [];
  let raw = 0;
  const stored = mapBodies(entry, (body: Buffer) => {
    bodies.push(body);
    raw += body.length;
    return body.length;
  });
  const json = JSON.stringify(stored);
  if (raw === 0) return Buffer.from(`${json}\n`);
  const lineEnd = `,"raw":${raw}}\n`;
  let at = Buffer.byteLength(json) - 1;
  const bytes = Buffer.allocUnsafe(at + lineEnd.length + raw + 1);
  bytes.write(json);
  at += bytes.write(lineEnd, at, 'latin1');
  for (const body of bodies) at += body.copy(bytes, at);
  LINE_FEED.copy(bytes, at);
  return bytes;
}

/** Throws BrokenJournal. If the last entry is torn, `onTorn` gets the length of all that comes before it. */
export function* entriesIn(pieces: Iterable<Buffer>, onTorn?: (wholeBytes: number) => void): Generator<JournalEntry> {
  const reader = new PieceReader(pieces[Symbol.iterator]());
  for (let calls = 0, wholeBytes = 0; ; wholeBytes = reader.readBytes) {
    const line = reader.line();
    const stored = line && parse(line);
    const raw = stored?.raw ? reader.bytes(stored.raw + 1) : LINE_FEED;
    if (!stored || !raw) return reader.readBytes > wholeBytes ? onTorn?.(wholeBytes) : undefined;
    if (raw.at(-1) !== LINE_FEED[0]) throw new BrokenJournal('it has a damaged body');
    if (wholeBytes === 0 && (stored.type !== 'start' || stored.version > JOURNAL_VERSION))
      throw new BrokenJournal('it is from a later release, or has lost its start');
    if (stored.type === 'call' && stored.call !== ++calls) throw new BrokenJournal(`it lacks call ${calls}`);
    let at = 0;
    const { raw: _, ...entry } = stored;
    yield mapBodies(entry, (body: number | string, encoding) => {
      if (typeof body === 'string') return Buffer.from(body, encoding);
      at += body;
      return raw.subarray(at - body, at);
    });
  }
}

function parse(line: Buffer): Stored {
  try {
    const stored = JSON.parse(line.toString());
    if (stored.type) return stored;
  } catch {
    // Reported below.
  }
  throw new BrokenJournal('it has a damaged line');
}

/** Both reads give undefined if the pieces run out first. */
class PieceReader {
  readBytes = 0;
  #rest: Buffer = Buffer.alloc(0);

  constructor(private readonly pieces: Iterator<Buffer>) {}

  line(): Buffer | undefined {
    return this.#until((rest) => rest.indexOf(LINE_FEED[0] as number) + 1);
  }

  bytes(count: number): Buffer | undefined {
    const end = this.readBytes + count;
    return this.#until(({ length }) => (this.readBytes + length >= end ? end - this.readBytes : 0));
  }

  /** `lengthIn` says how much of a piece completes what is wanted, or gives 0. */
  #until(lengthIn: (rest: Buffer) => number): Buffer | undefined {
    const parts: Buffer[] = [];
    for (;;) {
      const length = lengthIn(this.#rest);
      const part = length > 0 ? this.#rest.subarray(0, length) : this.#rest;
      this.readBytes += part.length;
      if (length > 0) {
        this.#rest = this.#rest.subarray(length);
        return parts.length === 0 ? part : Buffer.concat([...parts, part]);
      }
      parts.push(part);
      const next = this.pieces.next();
      if (next.done) return undefined;
      this.#rest = next.value;
    }
  }
}
