/** Splits a stream of server-sent events, however its text is cut into pieces. */
export class EventReader {
  readonly #onEvent: (data: string, event: string) => void;
  #line = '';
  #data: string[] = [];
  #event = '';
  #inEvent = false;
  #afterCarriageReturn = false;

  constructor(onEvent: (data: string, event: string) => void) {
    this.#onEvent = onEvent;
  }

  /** Whether all the text so far has been read as whole events. */
  get atBoundary(): boolean {
    return !this.#inEvent && this.#line === '';
  }

  push(text: string): void {
    if (text === '') return;
    const lines = (this.#afterCarriageReturn && text[0] === '\n' ? text.slice(1) : text).split(/\r\n|\r|\n/);
    this.#afterCarriageReturn = text.at(-1) === '\r';
    const unfinished = lines.pop() ?? '';
    for (const line of lines) {
      this.#readLine(this.#line + line);
      this.#line = '';
    }
    this.#line += unfinished;
  }

  #readLine(line: string): void {
    if (line === '') {
      if (this.#data.length > 0) this.#onEvent(this.#data.join('\n'), this.#event || 'message');
      this.#data = [];
      this.#event = '';
      this.#inEvent = false;
      return;
    }
    const colon = line.includes(':') ? line.indexOf(':') : line.length;
    const value = line.slice(line[colon + 1] === ' ' ? colon + 2 : colon + 1);
    const name = line.slice(0, colon);
    if (name === 'data') this.#data.push(value);
    else if (name === 'event') this.#event = value;
    this.#inEvent ||= colon > 0;
  }
}
