import { createParser, type EventSourceParser } from 'eventsource-parser';

/** Reads server-sent events from text that arrives in pieces, and tells whether an event is still incomplete. */
export class EventReader {
  readonly #parser: EventSourceParser;
  #afterCarriageReturn = false;
  /** The first character of the line that has not ended yet, which is enough to tell a comment from a field. */
  #lineStart = '';
  #inEvent = false;

  constructor(onEvent: (data: string, event: string, id: string | undefined) => void) {
    this.#parser = createParser({ onEvent: ({ data, event = 'message', id }) => onEvent(data, event, id) });
  }

  /** Whether all the text so far has been read as whole events and comments. */
  get atBoundary(): boolean {
    return !this.#inEvent && this.#lineStart === '';
  }

  push(piece: string): void {
    if (piece === '') return;
    // The parser gets only line feeds. Given carriage returns, it takes quadratic time, and holds back an event that
    // ends in one until more text arrives.
    const text = (this.#afterCarriageReturn && piece[0] === '\n' ? piece.slice(1) : piece).replace(/\r\n?/g, '\n');
    this.#afterCarriageReturn = piece.endsWith('\r');
    this.#parser.feed(text);
    const lines = (this.#lineStart + text).split('\n');
    this.#lineStart = lines.pop()?.[0] ?? '';
    for (const line of lines) this.#inEvent = line !== '' && (this.#inEvent || line[0] !== ':');
  }
}
