// Finds the IDs of JSON-RPC messages in bytes that stream past, in little memory however long the messages are.
//
// A message's envelope is its text without what is nested in it: `{"id":1,"method":"tools/call","params":{}}`. All text
// here has one character for each byte, and an ID stays the text that its client wrote, so that no digit is lost.
import { scanJson } from '../../rules/json-scan.js';

const MAX_ENVELOPE_BYTES = 16 * 1024;
/** Of the messages of one batch, and of the calls that wait on one stream. */
export const MAX_CALLS = 1024;
const OUTSIDE_STRING = /["{}[\]]/g;
const INSIDE_STRING = /["\\]/g;

/** Reads one message, or a batch of them. */
export class Envelopes {
  /** The IDs of the messages that have a method, and of those that have none. */
  readonly calls: string[] = [];
  readonly results: string[] = [];
  isBatch = false;
  #envelope = '';
  #depth = 0;
  #isInString = false;
  #isEscaped = false;
  #isOver = false;

  push(text: string): void {
    for (let at = 0; at < text.length && !this.#isOver; ) {
      const marks = this.#isInString ? INSIDE_STRING : OUTSIDE_STRING;
      marks.lastIndex = at + Number(this.#isEscaped);
      const isFound = marks.test(text);
      const end = isFound ? marks.lastIndex : text.length;
      const mark = isFound ? text.charAt(end - 1) : '';
      this.#isEscaped = mark === '\\';
      if (this.#depth === 0) this.#betweenMessages(text.slice(at, end), mark);
      else this.#inMessage(text.slice(at, end), mark);
      at = end;
    }
  }

  #betweenMessages(text: string, mark: string): void {
    this.#isOver = /[^\s,[{]/.test(text);
    this.isBatch ||= mark === '[';
    if (mark === '{') [this.#envelope, this.#depth] = [mark, 1];
  }

  #inMessage(text: string, mark: string): void {
    const isClosing = mark === '}' || mark === ']';
    if (this.#depth === 1) this.#envelope += text;
    else if (this.#depth === 2 && isClosing) this.#envelope += mark;
    if (mark === '"') this.#isInString = !this.#isInString;
    else if (mark === '{' || mark === '[') this.#depth++;
    else if (isClosing && --this.#depth === 0) this.#readEnvelope();
    this.#isOver ||= this.#envelope.length > MAX_ENVELOPE_BYTES;
  }

  #readEnvelope(): void {
    try {
      const [version, id, method] = ['jsonrpc', 'id', 'method'].map((name) => scanJson(this.#envelope, [name])?.text);
      if (version && id && /^["\d-]/.test(id)) (method ? this.calls : this.results).push(id);
      this.#isOver = !this.isBatch || this.calls.length + this.results.length >= MAX_CALLS;
    } catch {
      this.#isOver = true;
    }
  }
}
