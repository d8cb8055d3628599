import { TextDecoder } from 'node:util';
import type { ReplyRecorder } from '../../front/recorder.js';
import type { ReplyHead } from '../../proxy/exchange.js';
import { EventReader } from '../../rules/events.js';
import { decompress } from '../../rules/json.js';
import type { ReplyMatch } from '../../rules/read-reply.js';
import type { Rules } from '../../rules/rules.js';
import type { Translation } from '../../rules/translate.js';
import type { Recorded, RecordedEvent, RecordedReply } from '../../sessions/recorded.js';
import { recordBody } from '../replay/compare.js';

/** Turns one reply into the plain data that a journal keeps. */
export class JournalReplyRecorder implements ReplyRecorder {
  #stream: { reader: EventReader; text: TextDecoder; events: RecordedEvent[]; heldBytes: number } | undefined;

  constructor(
    private readonly rules: Rules,
    private readonly head: ReplyHead,
    private readonly found: ReplyMatch,
    private readonly translation: Translation | undefined,
  ) {}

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

  endless(): Recorded<RecordedReply> {
    return this.head.status === 101 ? { ...this.#start(), events: [], goesOn: true } : 'skip';
  }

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
