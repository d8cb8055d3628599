// A front's part in keeping journals: it turns a request and its reply into the entries' plain data.

import { TextDecoder } from 'node:util';
import { appendLine } from '../journal/files.js';
import type { Client, ReplyHead, RequestHead } from '../proxy/exchange.js';
import { requestFields } from '../proxy/fields.js';
import { recordBody } from '../rules/compare.js';
import { EventReader } from '../rules/events.js';
import { decompress } from '../rules/json.js';
import type { ReplyMatch } from '../rules/read-reply.js';
import type { Rules } from '../rules/rules.js';
import type { Translation } from '../rules/translate.js';
import type { DeliveryMark, Recorded, RecordedEvent, RecordedReply, RecordedRequest } from '../sessions/recorded.js';
import { removeQuietly } from '../system/files.js';
import { type MatchedRequest, namesSession } from './matched-request.js';

/** Whether journals are kept, and the request names a session or may start one. */
export function mayBeRecorded({ settings, match }: MatchedRequest): boolean {
  if (!settings.rules.replay) return false;
  const { headLearners, bodyLearners, setsGatewayCookie } = match.route;
  return (
    namesSession(match) ||
    match.intent.role === 'seed' ||
    headLearners.length + bodyLearners.length > 0 ||
    setsGatewayCookie
  );
}

export function recordRequest(request: MatchedRequest, head: RequestHead, client: Client): Recorded<RecordedRequest> {
  const { match, view } = request;
  const { replay, lasts, safe } = match.route.spec;
  const { method, target, websocket, bodyBytes } = head;
  const hasMessages = (websocket && replay === 'messages') || undefined;
  // Such a stream never ends. It is cut at a rebuild, and its client opens another.
  const isEndless = method === 'GET' && !lasts && head.header('accept') === 'text/event-stream';
  if (replay === 'skip' || (isEndless && replay !== 'never')) return 'skip';
  if (replay === 'never' || ((websocket || lasts) && !hasMessages) || (bodyBytes !== 0 && !view.body)) return 'never';
  const fields = requestFields(head.fields, [], client);
  const body = view.body?.toString('latin1') ?? '';
  // Many apps change state on a GET, and a replay that left one out would give wrong state without a sign.
  const isSafe = (safe ?? method === 'OPTIONS') || undefined;
  return { method, target, fields, body, isSafe, hasMessages };
}

/** Call it right before the reply's first byte goes to the client. */
export function markDelivery({ path, line }: DeliveryMark): void {
  try {
    appendLine(path, line);
  } catch {
    // Without the mark, the journal would say that the client never got this reply.
    removeQuietly(path);
  }
}

/** Records one reply, whole or a part at a time. */
export class ReplyRecorder {
  #stream: { reader: EventReader; text: TextDecoder; events: RecordedEvent[]; heldBytes: number } | undefined;

  constructor(
    private readonly rules: Rules,
    private readonly head: ReplyHead,
    private readonly found: ReplyMatch,
    private readonly translation: Translation | undefined,
  ) {}

  /** `coding` is the body's, which a translation may have changed. */
  whole(body: Buffer, coding: string | undefined): Recorded<RecordedReply> {
    try {
      return {
        ...this.#start(),
        ...recordBody(decompress(body, coding, this.rules.bodyBytes), this.rules.replay?.ignore ?? []),
      };
    } catch {
      return 'never';
    }
  }

  handshake(): RecordedReply {
    return { ...this.#start(), events: [], goesOn: true };
  }

  /** The events that these pieces of a stream complete. Undefined if there is nothing new to record. */
  events(pieces: Buffer[], isLast: boolean): Recorded<RecordedReply> | undefined {
    const isFirst = !this.#stream;
    const stream = this.#stream ?? this.#openStream();
    for (const piece of pieces) {
      stream.heldBytes += piece.length;
      stream.reader.push(stream.text.decode(piece, { stream: true }));
    }
    if (stream.heldBytes > this.rules.bodyBytes || (this.head.header('content-encoding') ?? 'identity') !== 'identity')
      return 'never';
    if (stream.reader.atBoundary) stream.heldBytes = 0;
    if (!isFirst && !isLast && stream.events.length === 0) return undefined;
    return { ...(isFirst && this.#start()), events: stream.events.splice(0), goesOn: isLast ? undefined : true };
  }

  #openStream() {
    const events: RecordedEvent[] = [];
    const reader = new EventReader((data, event) => events.push([event, this.translation?.event(data) ?? data]));
    this.#stream = { reader, text: new TextDecoder(), events, heldBytes: 0 };
    return this.#stream;
  }

  #start(): RecordedReply {
    const { ids, minted, cookie } = this.found;
    const { status } = this.head;
    return ids.length === 0 ? { status } : { status, ids, minted, cookie: cookie && `${cookie.name}=${cookie.value}` };
  }
}
