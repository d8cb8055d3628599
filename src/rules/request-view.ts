import { isUtf8 } from 'node:buffer';
import { unescape as decodePercents } from 'node:querystring';
import { RefusalError } from '../sessions/refusals.js';
import type { Cookie } from './cookies.js';
import { decodeText, decompress, JsonText } from './json.js';
import { type Captures, NO_CAPTURES, normalizePath } from './paths.js';
import { decodeToken } from './signed.js';

export interface Message {
  /** Takes a lowercase name. The values of a repeated header are joined by a line feed. */
  header(name: string): string | undefined;
}

export interface RequestHead extends Message {
  readonly method: string;
  readonly target: string;
  readonly websocket: boolean;
  /** -1 if the body is chunked. */
  readonly bodyBytes: number;
}

const NOT_JSON_TYPE = /^(multipart|image|audio|video)\/|^application\/(octet-stream|x-ndjson|jsonl|zip|pdf)/i;
const FORM_TYPE = /^application\/x-www-form-urlencoded/i;
const JSON_LINES_TYPE = /^application\/(x-ndjson|jsonl)/i;
/** An object or an array, after any byte order mark and spaces, in UTF-8 or UTF-16. */
const JSON_START = /^[\s\0\xbb\xbf\xef\xfe\xff]*(?:[{[]|$)/;
const START_BYTES = 1024;

export function mayBeJson(message: Message): boolean {
  return !NOT_JSON_TYPE.test(message.header('content-type') ?? '');
}

/** A head arrives as one character for each byte. This decodes it, so that an ID reads the same there as in a body. */
export function headerText(value: string): string {
  if (!/[\x80-\xff]/.test(value)) return value;
  const bytes = Buffer.from(value, 'latin1');
  return isUtf8(bytes) ? bytes.toString() : value;
}

/** What rules can ask about one request, each part worked out when it is first needed. */
export class RequestView {
  /** The path as the client wrote it, without the query. */
  readonly rawPath: string;
  /** The path with its needless percent-escapes decoded. */
  wholePath = '';
  /** `wholePath` without the rules' prefixes. Routes are matched against this. */
  path = '';
  /** The values of the `{name}` segments of the matched route and prefixes. */
  captures: Captures = NO_CAPTURES;
  /** The cookie that names the session, or every candidate while the session cookie's name is unknown. */
  cookies: Cookie[] | undefined = undefined;
  /** A rule asked for a body that is not here yet. The caller must call `giveBody`, and read the request again. */
  wantsBody = false;
  /** With `wantsBody`: `giveBodyStart` will do for now, since the first bytes may show that the body is not JSON. */
  wantsBodyStart = false;
  /** The request's session is gone, and the request goes on as if it had named none. */
  ignoresSession = false;
  /** Who sent the request. Undefined if the gateway reads it for itself, as in a replay. */
  sender: { readonly address: string; readonly trusted: boolean } | undefined = undefined;
  #body: Buffer | undefined;
  #startsAsJson: boolean | undefined = undefined;
  /** Null until the body has been parsed. */
  #json: JsonText | undefined | null = null;
  #jsonError: unknown = undefined;
  #query: URLSearchParams | undefined;
  #target = '';
  #queryAt = -1;

  constructor(
    readonly head: RequestHead,
    private readonly bodyLimit: number,
    body?: Buffer,
  ) {
    this.#body = body;
    this.rawPath = this.readAs(head.target);
  }

  /** Reads the path and query from this spelling of the target from now on. Returns its path, not normalized. */
  readAs(target: string): string {
    this.#target = target;
    this.#query = undefined;
    this.#queryAt = target.indexOf('?');
    const path = this.#queryAt < 0 ? target : target.slice(0, this.#queryAt);
    const rawPath = path[0] === '/' ? path : path.replace(/^https?:\/\/[^/]*\/?/i, '/');
    this.path = this.wholePath = normalizePath(rawPath);
    return rawPath;
  }

  /**
   * The target as a server sees it if it decodes `%2F`, merges slashes and drops a fragment. Undefined if unchanged.
   */
  decodedTarget(): string | undefined {
    const { target } = this.head;
    if (!/%2f|\/\//i.test(this.rawPath) && !target.includes('#')) return undefined;
    const query = target.includes('?') ? target.slice(target.indexOf('?')) : '';
    return (this.rawPath.replace(/(?:%2f|\/)+/gi, '/') + query).split('#')[0];
  }

  query(name: string): string[] {
    if (this.#queryAt < 0) return [];
    this.#query ??= new URLSearchParams(headerText(this.#target.slice(this.#queryAt)));
    return this.#query.getAll(name);
  }

  capture(name: string, captures = this.captures): string | undefined {
    const value = Object.hasOwn(captures, name) ? captures[name] : undefined;
    const text = value && headerText(value);
    return text?.includes('%') ? decodePercents(text) : text;
  }

  /** Throws if the body claims to be JSON and is not. */
  json(): JsonText | undefined {
    if (this.#jsonError) throw this.#jsonError;
    if (this.#json !== null) return this.#json;
    if (this.head.bodyBytes === 0 || !this.#mayBeJson()) return undefined;
    if (!this.#body) {
      this.wantsBody = true;
      return undefined;
    }
    try {
      this.#json = this.#parse(this.#body);
    } catch (error) {
      this.#jsonError = error;
      throw error;
    }
    return this.#json;
  }

  /** The values of a field of a URL-encoded form. */
  form(name: string): string[] {
    if (this.head.bodyBytes === 0 || !FORM_TYPE.test(this.head.header('content-type') ?? '')) return [];
    if (!this.#body) {
      this.wantsBody ||= this.#json === null;
      return [];
    }
    // Parsing every field of a long form would take many times its size in memory.
    const values: string[] = [];
    for (const [field] of decodeText(this.#decompress(this.#body)).matchAll(/[^&]+/g)) {
      const [key = ''] = field.split('=', 1);
      if (key === name || /[%+]/.test(key)) values.push(...new URLSearchParams(field).getAll(name));
    }
    return values;
  }

  #parse(body: Buffer): JsonText | undefined {
    const text = decodeText(this.#decompress(body));
    try {
      if (text.trim() !== '') return new JsonText(text);
    } catch (error) {
      if (error instanceof RangeError) throw error;
      if (mayBeJson(this.head) && /json/i.test(this.head.header('content-type') ?? 'json')) {
        const place = /position \d+/.exec((error as Error).message)?.[0];
        const problem = `The body is not valid JSON${place ? ` (at ${place})` : ''}, and this route's rules read it.`;
        throw new RefusalError('bad_request', problem);
      }
    }
    return undefined;
  }

  get body(): Buffer | undefined {
    return this.#body;
  }

  giveBody(body: Buffer): void {
    this.#body = body;
    this.wantsBody = this.wantsBodyStart = false;
  }

  giveBodyStart(start: Buffer): void {
    this.#startsAsJson = JSON_START.test(start.toString('latin1', 0, START_BYTES));
    this.wantsBody = this.wantsBodyStart = false;
  }

  /** From now on the request reads as if it had no JSON. */
  forgetBody(): void {
    this.#body = this.#json = this.#jsonError = undefined;
    this.wantsBody = this.wantsBodyStart = false;
  }

  /** The value of a template's placeholder. */
  lookup(name: string): unknown {
    if (name === 'path') return this.rawPath;
    if (name === 'cookie') return this.cookies?.[0] && `${this.cookies[0].name}=${this.cookies[0].value}`;
    const dot = name.indexOf('.');
    const rest = name.slice(dot + 1);
    switch (name.slice(0, dot)) {
      case 'json':
        return this.json()?.at(rest);
      case 'query':
        return this.query(rest).at(-1);
      case 'path':
        return this.capture(rest);
      case 'token': {
        const [header = '', ...field] = rest.split('.');
        return decodeToken(this.head.header(header.toLowerCase()) ?? '')?.at(field.join('.'));
      }
      case 'header': {
        const value = this.head.header(rest.toLowerCase());
        return value && headerText(value).replaceAll('\n', ', ');
      }
      default:
        return undefined;
    }
  }

  /** Starlette reads JSON whatever the declared type, so a body of another type is judged by how it starts. */
  #mayBeJson(): boolean {
    const { head } = this;
    if (mayBeJson(head)) return true;
    // These bodies are as a rule uploads and streams, which could not be buffered.
    if (head.bodyBytes > this.bodyLimit) return false;
    if (head.bodyBytes < 0 && JSON_LINES_TYPE.test(head.header('content-type') ?? '')) return false;
    if (this.#body) this.giveBodyStart(this.#body);
    this.wantsBodyStart = this.#startsAsJson === undefined;
    return this.#startsAsJson !== false;
  }

  #decompress(body: Buffer): Buffer {
    try {
      return decompress(body, this.head.header('content-encoding'), this.bodyLimit);
    } catch (error) {
      if (error instanceof RangeError)
        throw new RefusalError('too_large', 'The body unpacks to more than limits.body.');
      throw new RefusalError('bad_request', `The body cannot be unpacked: ${(error as Error).message}.`);
    }
  }
}
