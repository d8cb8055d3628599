// Makes out what it can of a request's head that HTTP's rules refuse, so that the refusal can reach its session.
//
// The head may be far too large to keep, and the part that names the session may come last. So the head is cut into
// parts as it streams by: the start of the request line, each further query parameter, each cookie, each other field.
// A part is kept whole or not at all, since half an ID would name another session. When the parts outgrow the budget,
// those that the rules name stay, then cookies, then the shortest.

/** How far beyond the limit on a head's size its end is looked for. */
const MAX_EXCESS_BYTES = 64 * 1024 * 1024;
/** Roughly what a part costs in memory besides its text. */
const PART_BYTES = 64;
const MIN_BUDGET_BYTES = 8192;
const [LINE_FEED, AMPERSAND, SEMICOLON] = [10, 38, 59];
const REQUEST_START = /^([\w-]{1,32}) +((?:[/*]|https?:).*)$/is;
const COULD_START_REQUEST = /^[\w-]{0,32}(?: +(?:[/*h].*)?)?$/is;
const FIELD = /^([\w!#$%&'*+.^`|~-]+)[ \t]*:([\t\x20-\x7e\x80-\xff]*)$/;

/** A field's kind becomes `value` at its first semicolon, once it is known not to be Cookie. */
type Kind = 'start' | 'parameter' | 'field' | 'value' | 'cookie';

interface Part {
  readonly kind: Kind;
  readonly name: string;
  readonly value: string;
  readonly bytes: number;
  /** The lowest is kept first. */
  readonly rank: number;
}

export interface ScannedHead {
  readonly method: string;
  readonly target: string;
  readonly fields: string[];
}

export class HeadScanner {
  /** The head has ended, or is not worth following any further. */
  done = false;
  readonly #budgetBytes: number;
  #bytesLeft: number;
  #start: string | undefined;
  #parts: Part[] = [];
  #partsBytes = 0;
  #kind: Kind = 'start';
  #text = '';
  #overlong = false;

  /** `isWanted` takes the lowercase name of a field, a cookie or a query parameter. */
  constructor(
    limitBytes: number,
    private readonly isWanted: (name: string) => boolean,
  ) {
    this.#budgetBytes = Math.max(limitBytes, MIN_BUDGET_BYTES);
    this.#bytesLeft = limitBytes + MAX_EXCESS_BYTES;
  }

  add(bytes: Buffer): void {
    let from = 0;
    for (let at = 0; at < bytes.length && !this.done; at++) {
      const byte = bytes[at];
      const inRequestLine = this.#kind === 'start' || this.#kind === 'parameter';
      if (byte === SEMICOLON && this.#kind === 'value') continue;
      if (byte !== LINE_FEED && byte !== (inRequestLine ? AMPERSAND : SEMICOLON)) continue;
      this.#append(bytes, from, at);
      from = at + 1;
      if (byte === LINE_FEED) this.#endLine();
      else if (inRequestLine) this.#endPart('parameter');
      else if (this.#kind === 'cookie' || this.#startsCookies()) this.#endPart('cookie');
      else from = at;
    }
    if (this.done) return;
    this.#append(bytes, from, bytes.length);
    this.#bytesLeft -= bytes.length;
    const start = (this.#start ?? this.#text).slice(0, 64);
    this.done = this.#bytesLeft <= 0 || !COULD_START_REQUEST.test(start);
  }

  /** Undefined if the bytes do not begin with a request line. */
  result(): ScannedHead | undefined {
    const [, method, path] = REQUEST_START.exec(this.#start ?? this.#text) ?? [];
    if (method === undefined) return undefined;
    const of = (kind: Kind) => this.#parts.filter((part) => part.kind === kind);
    const target = [path, ...of('parameter').map(({ value }) => value)].join('&');
    const cookies = of('cookie').map(({ value }) => value);
    const fields = of('field').flatMap(({ name, value }) => [name, value]);
    if (cookies.length > 0) fields.push('cookie', cookies.join('; '));
    return { method, target: target.replace(/[^!-~\x80-\xff]/g, encodeURIComponent), fields };
  }

  #append(bytes: Buffer, from: number, to: number): void {
    const room = this.#budgetBytes / 2 - this.#text.length;
    this.#overlong ||= to - from > room;
    if (room >= 1) this.#text += bytes.toString('latin1', from, Math.min(to, from + Math.floor(room)));
  }

  /** Says whether the current field is Cookie, and if so goes on with its first cookie. */
  #startsCookies(): boolean {
    if (this.#kind !== 'field') return false;
    const name = /^cookie[ \t]*:/i.exec(this.#text)?.[0];
    this.#kind = name ? 'cookie' : 'value';
    if (name) this.#text = this.#text.slice(name.length);
    return name !== undefined;
  }

  #endLine(): void {
    if (this.#text.endsWith('\r')) this.#text = this.#text.slice(0, -1);
    if (this.#kind === 'start' || this.#kind === 'parameter') this.#text = this.#text.replace(/ HTTP\/[^ ]{0,8}$/i, '');
    if (this.#kind === 'field' && this.#text === '') this.done = true;
    this.#startsCookies();
    this.#endPart('field');
  }

  #endPart(next: Kind): void {
    const kind = this.#kind;
    const text = this.#text;
    if (kind === 'start') {
      // The path stays even if it is cut short, since its start selects the route. A cut parameter does not.
      this.#start = this.#overlong ? text.replace(/\?.*/s, '?') : text;
      this.done ||= !REQUEST_START.test(text);
    } else if (!this.#overlong && text !== '') this.#keep(kind, text);
    this.#kind = next;
    this.#text = '';
    this.#overlong = false;
  }

  #keep(kind: Kind, text: string): void {
    const isField = kind === 'field' || kind === 'value';
    const [, fieldName, rest] =
      (kind === 'parameter' ? ['', '', text] : FIELD.exec(isField ? text : `cookie:${text}`)) ?? [];
    if (fieldName === undefined || rest === undefined) return;
    const value = rest.trim();
    const name = isField ? fieldName : (value.split('=', 1)[0] as string);
    const rank = this.isWanted(name.toLowerCase()) ? 0 : kind === 'cookie' ? 1 : 2;
    const bytes = text.length + PART_BYTES;
    this.#parts.push({ kind: isField ? 'field' : kind, name, value, bytes, rank });
    this.#partsBytes += bytes;
    if (this.#partsBytes > this.#budgetBytes) this.#thin();
  }

  /** Frees a good share of the budget at once, so that sorting stays rare. */
  #thin(): void {
    const kept = new Set<Part>();
    this.#partsBytes = 0;
    for (const part of [...this.#parts].sort((a, b) => a.rank - b.rank || a.bytes - b.bytes)) {
      if (this.#partsBytes + part.bytes > this.#budgetBytes * 0.75) continue;
      this.#partsBytes += part.bytes;
      kept.add(part);
    }
    this.#parts = this.#parts.filter((part) => kept.has(part));
  }
}
