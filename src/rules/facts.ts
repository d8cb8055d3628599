import { isUtf8 } from 'node:buffer';
import { unescape as decodePercents } from 'node:querystring';
import { RefusalError } from '../sessions/refusals.js';
import type { Cookie } from './cookies.js';
import { decodeText, decompress, JsonText } from './json.js';
import { type Captures, NO_CAPTURES, normalizePath } from './paths.js';

export interface Message {
  /** Takes a lowercase name. The values of a repeated header are joined by a line feed. */
  header(name: string): string | undefined;
}

export interface RequestHead extends Message {
  readonly method: string;
  readonly target: string;
  readonly websocket: boolean;
  /** -1 if it is chunked. */
  readonly bodyBytes: number;
}

const NEVER_JSON = /^(multipart|image|audio|video)\/|^application\/(octet-stream|x-ndjson|jsonl|zip|pdf)/i;

export function mayBeJson(message: Message): boolean {
  return !NEVER_JSON.test(message.header('content-type') ?? '');
}

/** Headers arrive as one character a byte. An ID must be the same text here as in a path or a body. */
export function fromBytes(value: string): string {
  if (!/[\x80-\xff]/.test(value)) return value;
  const bytes = Buffer.from(value, 'latin1');
  return isUtf8(bytes) ? bytes.toString() : value;
}

/** What rules can ask about one request, each part worked out when it is first needed. */
export class Facts {
  readonly head: RequestHead;
  /** Without the query. */
  readonly rawPath: string;
  /** Normalised, and without the rules' prefixes. */
  path: string;
  captures: Captures = NO_CAPTURES;
  /** The cookies that name the session: one, or several while the name is unknown. */
  cookies: Cookie[] | undefined = undefined;
  /** A rule asked for the body before it was held: hold it, and read the request again. */
  wantsBody = false;
  #body: Buffer | undefined;
  #json: JsonText | undefined | null = null;
  #query: URLSearchParams | undefined;
  readonly #queryAt: number;
  readonly #bodyLimit: number;

  constructor(head: RequestHead, bodyLimit: number, body?: Buffer) {
    this.head = head;
    this.#body = body;
    this.#bodyLimit = bodyLimit;
    const { target } = head;
    this.#queryAt = target.indexOf('?');
    const path = this.#queryAt < 0 ? target : target.slice(0, this.#queryAt);
    this.rawPath = path[0] === '/' ? path : path.replace(/^https?:\/\/[^/]*\/?/i, '/');
    this.path = normalizePath(this.rawPath);
  }

  query(name: string): string[] {
    if (this.#queryAt < 0) return [];
    this.#query ??= new URLSearchParams(this.head.target.slice(this.#queryAt));
    return this.#query.getAll(name);
  }

  capture(name: string, captures = this.captures): string | undefined {
    const value = Object.hasOwn(captures, name) ? captures[name] : undefined;
    return value?.includes('%') ? decodePercents(value) : value;
  }

  /** Throws if the body claims to be JSON and is not. */
  json(): JsonText | undefined {
    if (this.#json !== null) return this.#json;
    if (this.head.bodyBytes === 0 || !mayBeJson(this.head)) return undefined;
    if (!this.#body) {
      this.wantsBody = true;
      return undefined;
    }
    this.#json = undefined;
    const text = decodeText(this.#decompress(this.#body));
    try {
      if (text.trim() !== '') this.#json = new JsonText(text);
    } catch (error) {
      if (error instanceof RangeError) throw error;
      if (/json/i.test(this.head.header('content-type') ?? 'json')) {
        const place = /position \d+/.exec((error as Error).message)?.[0];
        const problem = `The body is not valid JSON${place ? ` (at ${place})` : ''}, and this route's rules read it.`;
        throw new RefusalError('bad_request', problem);
      }
    }
    return this.#json;
  }

  giveBody(body: Buffer): void {
    this.#body = body;
    this.wantsBody = false;
  }

  /** From now on the request reads as if it had no JSON. */
  forgetBody(): void {
    this.#body = this.#json = undefined;
    this.wantsBody = false;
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
      case 'header': {
        const value = this.head.header(rest.toLowerCase());
        return value && fromBytes(value).replaceAll('\n', ', ');
      }
      default:
        return undefined;
    }
  }

  #decompress(body: Buffer): Buffer {
    try {
      return decompress(body, this.head.header('content-encoding'), this.#bodyLimit);
    } catch (error) {
      if (error instanceof RangeError)
        throw new RefusalError('too_large', 'The body unpacks to more than limits.body.');
      throw new RefusalError('bad_request', `The body cannot be unpacked: ${(error as Error).message}.`);
    }
  }
}
