// Reads plain heads: the strict, common subset of HTTP/1.1. Any head outside that subset is left to Node's parser.
import type { ReplyHead, RequestHead } from '../exchange.js';
import { hasNoBody } from '../fields.js';

const FIELDS = "(?:[\\w!#$%&'*+.^`|~-]+:[\\t\\x20-\\x7e\\x80-\\xff]*\\r\\n)*$";
const REQUEST = new RegExp(`^(?:GET|POST|PUT|PATCH|DELETE|HEAD|OPTIONS) /[!-~]* HTTP/1\\.1\\r\\n${FIELDS}`);
const REPLY = new RegExp(`^HTTP/1\\.1 [2-5]\\d\\d [\\x20-\\x7e]*\\r\\n${FIELDS}`);
/** Fields that change framing, or that Node's parser gives a meaning of its own. */
const UNUSUAL = /\n(?:upgrade|expect|trailer|te|proxy-[^:]*):/;
const LENGTH = /^ *\d{1,15}$/;
const CHUNKED = /^ *chunked$/;
const CONNECTION = /^ *(?:keep-alive|close)$/;

/** The text to search for, by field name. Names come from the code and the rules, so this cache stays small. */
const needles = new Map<string, string>();

function needleOf(name: string): string {
  let needle = needles.get(name);
  if (needle === undefined) {
    needle = `\n${name}:`;
    needles.set(name, needle);
  }
  return needle;
}

function isBlank(code: number): boolean {
  return code === 32 || code === 9;
}

function trimmed(text: string, from: number, to: number): string {
  let start = from;
  let end = to;
  while (start < end && isBlank(text.charCodeAt(start))) start++;
  while (end > start && isBlank(text.charCodeAt(end - 1))) end--;
  return text.slice(start, end);
}

/** A head as text, one character a byte, each line with its CRLF and without the empty last one. */
export class TextHead {
  /** Latin-1 keeps its length in lowercase, so a place in one text is the same place in the other. */
  readonly lower: string;
  /** The Content-Length, or -1. */
  length = -1;
  isChunked = false;
  closes = false;

  constructor(readonly text: string) {
    this.lower = text.toLowerCase();
  }

  header(name: string): string | undefined {
    const { lower, text } = this;
    const needle = needleOf(name);
    let value: string | undefined;
    for (let at = lower.indexOf(needle); at >= 0; at = lower.indexOf(needle, at)) {
      const start = at + needle.length;
      at = lower.indexOf('\r', start);
      value = value === undefined ? trimmed(text, start, at) : `${value}\n${trimmed(text, start, at)}`;
    }
    return value;
  }

  has(name: string): boolean {
    return this.lower.includes(needleOf(name));
  }

  get fields(): string[] {
    const { text } = this;
    const fields: string[] = [];
    for (let start = text.indexOf('\n') + 1; start < text.length; ) {
      const colon = text.indexOf(':', start);
      const end = text.indexOf('\r', colon);
      fields.push(text.slice(start, colon), trimmed(text, colon + 1, end));
      start = end + 2;
    }
    return fields;
  }

  get firstLine(): string {
    return this.text.slice(0, this.text.indexOf('\r'));
  }

  /** The text without its Connection line, of which a plain head has at most one. */
  withoutConnection(): string {
    const at = this.lower.indexOf('\nconnection:');
    return at < 0 ? this.text : this.text.slice(0, at) + this.text.slice(this.lower.indexOf('\n', at + 1));
  }

  /** Sets `length`, `isChunked` and `closes`. False if any field about framing or the connection is not plain. */
  readFraming(): boolean {
    const length = this.#only('\ncontent-length:', LENGTH);
    const connection = this.#only('\nconnection:', CONNECTION);
    const coding = this.#only('\ntransfer-encoding:', CHUNKED);
    if (length === undefined || connection === undefined || coding === undefined || UNUSUAL.test(this.lower))
      return false;
    if (length !== '' && coding !== '') return false;
    this.isChunked = coding !== '';
    if (length !== '') this.length = Number(length);
    this.closes = connection.endsWith('close');
    return true;
  }

  /** Empty if the field is absent. Undefined if it is repeated, or has another form. */
  #only(needle: string, form: RegExp): string | undefined {
    const { lower } = this;
    const at = lower.indexOf(needle);
    if (at < 0) return '';
    const end = lower.indexOf('\r', at);
    const value = lower.slice(at + needle.length, end);
    return form.test(value) && !lower.includes(needle, end) ? value : undefined;
  }
}

export interface FastReplyHead extends ReplyHead {
  readonly firstLine: string;
}

/** Takes one reply from whichever parser reads it. */
export interface ReplyReceiver {
  onInformation(statusLine: string, fields: string[]): void;
  onReplyHead(head: FastReplyHead): void;
  /** The piece may be in the shared buffer. `isLast` says that the reply's end, without trailers, follows at once. */
  onReplyPiece(piece: Buffer, isLast?: boolean): void;
  /** All that has arrived has been passed on, and the reply is not over. */
  onNothingMoreYet(): void;
  /** `isReusable` says whether the connection could carry another request. */
  onReplyEnd(trailers: string[], isReusable: boolean): void;
  onReplyError(error: Error): void;
}

export class PlainRequest extends TextHead implements RequestHead {
  readonly websocket = false;
  method = '';
  target = '';
  host = '';
  bodyBytes = 0;
}

export class PlainReply extends TextHead implements FastReplyHead {
  status = 0;
  bodyBytes = 0;
}

export function readRequestHead(text: string): PlainRequest | undefined {
  if (!REQUEST.test(text)) return undefined;
  const head = new PlainRequest(text);
  const host = head.header('host');
  if (!head.readFraming() || head.isChunked || host === undefined || host.includes('\n')) return undefined;
  const space = text.indexOf(' ');
  head.method = text.slice(0, space);
  head.target = text.slice(space + 1, text.indexOf(' ', space + 1));
  head.host = host;
  head.bodyBytes = Math.max(0, head.length);
  return head;
}

export function readReplyHead(text: string, method: string): PlainReply | undefined {
  if (!REPLY.test(text)) return undefined;
  const head = new PlainReply(text);
  head.status = text.charCodeAt(9) * 100 + text.charCodeAt(10) * 10 + text.charCodeAt(11) - 48 * 111;
  if (!head.readFraming()) return undefined;
  if (head.isChunked) return hasNoBody(method, head.status) ? undefined : head;
  // Parsers have differed on a 204 or 304 that claims a body.
  if ((head.status === 204 || head.status === 304) && head.length > 0) return undefined;
  head.bodyBytes = hasNoBody(method, head.status) ? 0 : head.length;
  return head.bodyBytes < 0 ? undefined : head;
}
