// Passes an event stream on in whole events, unpacked. Only then can an event be recorded or have its IDs swapped before
// the client sees it, and can the stream go on with another worker's events, or end with one of the gateway's.
import { EventReader } from '../rules/events.js';
import type { Translation } from '../rules/translate.js';
import type { RecordedEvent } from '../sessions/recorded.js';

const EMPTY_LINE = /(?:\r\n|\r(?!\n)|\n){2}/g;

export class WholeEvents {
  /** False once a part of an event has had to pass. From then on the stream passes as it comes. */
  isWhole = true;
  /** Hears of each event before it passes, and of any unfinished rest at the stream's end. */
  onEvent: (event: RecordedEvent) => void = () => {};
  readonly #reader: EventReader;
  #held: Buffer[] = [];
  #heldBytes = 0;
  /** The events among the held bytes. */
  #events: RecordedEvent[] = [];

  constructor(
    private readonly maxEventBytes: number,
    private readonly translation: Translation | undefined,
  ) {
    // With a character for each byte, nothing is lost of text that is not valid UTF-8.
    this.#reader = new EventReader((data, name, id) => this.#events.push([name, Buffer.from(data, 'latin1'), id]));
  }

  /** Whether part of an event is waiting for its rest. */
  get isHolding(): boolean {
    return this.#heldBytes > 0;
  }

  /** Takes plain bytes, and gives those that may pass now, which may be none. */
  push(piece: Buffer): Buffer {
    if (!this.isWhole) return piece;
    this.#held.push(piece);
    this.#heldBytes += piece.length;
    this.#reader.push(piece.toString('latin1'));
    if (this.#reader.atBoundary) return this.#release();
    if (this.#events.length > 0) return this.#releaseWholeEvents();
    return this.#heldBytes > this.maxEventBytes ? this.giveUp() : Buffer.alloc(0);
  }

  /** Gives the rest of a stream that has ended. */
  end(): Buffer {
    if (this.isHolding) this.#reader.push('\n\n');
    return this.#release();
  }

  /** Gives what is held, although it is no whole event. */
  giveUp(): Buffer {
    this.isWhole = false;
    return this.#release();
  }

  /** Unpacked or chunked bytes may never end just where an event does, so the start of the next event stays behind. */
  #releaseWholeEvents(): Buffer {
    const bytes = Buffer.concat(this.#held);
    const emptyLine = [...bytes.toString('latin1').matchAll(EMPTY_LINE)].at(-1);
    const end = emptyLine ? emptyLine.index + emptyLine[0].length : 0;
    this.#held = [bytes.subarray(0, end)];
    const whole = this.#release();
    this.#held = [bytes.subarray(end)];
    this.#heldBytes = bytes.length - end;
    return whole;
  }

  #release(): Buffer {
    let bytes = this.#held.length === 1 ? (this.#held[0] as Buffer) : Buffer.concat(this.#held);
    for (const [name, data, id] of this.#events) {
      const swapped = this.translation?.event(data) ?? data;
      if (swapped !== data) bytes = withLines(bytes, data, swapped);
      this.onEvent([name, swapped, id]);
    }
    this.#held = [];
    this.#events = [];
    this.#heldBytes = 0;
    return bytes;
  }
}

/** An event's data may stand on several lines, and a swap changes none of the line breaks. */
function withLines(bytes: Buffer, before: Buffer, after: Buffer): Buffer {
  const newLines = after.toString('latin1').split('\n');
  let text = bytes.toString('latin1');
  for (const [index, line] of before.toString('latin1').split('\n').entries())
    text = text.replace(line, () => newLines[index] ?? line);
  return Buffer.from(text, 'latin1');
}
