// A rebuilt session's worker may have chosen other IDs than those that its client knows. This swaps them in requests and
// replies: only whole values, and only in the places where some rule says that an ID stands.
import { LRUCache } from 'lru-cache';
import { decodeText, decompress } from './json.js';
import { scanJson } from './json-scan.js';
import { locateId } from './paths.js';
import { compilePattern, type Pattern, type Side } from './patterns.js';
import type { Message, RequestView } from './request-view.js';
import type { IdPlace, Rules } from './rules.js';
import { idExtractor } from './sources.js';

/** The fields that replace those of their names, and the body if it has changed. */
export interface Changes {
  readonly fields: string[];
  readonly body: Buffer | undefined;
}

const locators = (side: Side) =>
  new LRUCache<string, Pattern>({ max: 256, memoMethod: (source) => compilePattern(source, side, 'd') });
/** The rules' patterns, compiled so that they tell where their group stands. */
const LOCATORS = { request: locators('request'), reply: locators('reply') };

export class Translation {
  readonly #toWorker: Map<string, string>;
  readonly #toClient: Map<string, string>;

  constructor(
    private readonly rules: Rules,
    ids: [client: string, worker: string][],
    private readonly eventIds: [client: string, worker: string][] = [],
  ) {
    this.#toWorker = new Map(ids);
    this.#toClient = new Map(ids.map(([client, worker]) => [worker, client]));
  }

  get changesBodies(): boolean {
    return this.#toClient.size > 0 && this.rules.idPlaces.some(({ json, text }) => (json ?? text) !== undefined);
  }

  /** Whether the message says that its body is of a kind in which an ID may have to be swapped, so that it must be held. */
  mustHoldBodyOf(message: Message): boolean {
    const type = message.header('content-type') ?? '';
    const isForm = /^application\/x-www-form-urlencoded/i.test(type) && this.rules.idPlaces.some(({ form }) => form);
    return this.#toWorker.size > 0 && (isForm || (/^[^;]*[/+]json\s*(;|$)/i.test(type) && this.changesBodies));
  }

  clientId(id: string): string {
    return this.#toClient.get(id) ?? id;
  }

  /** The view must have been matched against the rules. `fieldNames` are those of the request, and may have their values between them. */
  request(view: RequestView, fieldNames: string[]): Changes & { target: string } {
    const { target } = view.head;
    const queryAt = target.includes('?') ? target.indexOf('?') : target.length;
    let { path } = view;
    let query = target.slice(queryAt + 1);
    for (const place of this.rules.idPlaces) {
      const [start, end] = (place.path && locateId(place.path, path)) || [0, 0];
      const id = this.#swap(view.capture('id', { id: path.slice(start, end) }) ?? '', place, this.#toWorker);
      if (id !== undefined) path = path.slice(0, start) + encodeURIComponent(id) + path.slice(end);
      if (place.query) query = this.#inForm(query, place.query, place);
    }
    const prefix = view.wholePath.slice(0, view.wholePath.length - view.path.length);
    const newPath = path === view.path ? target.slice(0, queryAt) : prefix + path;
    const changes = this.#inMessage(view.head, view.body, this.#toWorker);
    const lastEventId = view.head.header('last-event-id');
    const eventId = this.eventIds.findLast(([client]) => client === lastEventId)?.[1];
    if (eventId !== undefined) changes.fields.push('last-event-id', eventId);
    // MCP repeats some of a call's parameters in headers, and a server refuses a call in which the two differ.
    for (const name of this.rules.protocol === 'mcp' ? fieldNames : []) {
      const id = /^mcp-(name$|param-)/i.test(name) && this.#toWorker.get(view.head.header(name.toLowerCase()) ?? '');
      if (id) changes.fields.push(name.toLowerCase(), id);
    }
    return { ...changes, target: queryAt < target.length ? `${newPath}?${query}` : newPath };
  }

  reply(head: Message, body: Buffer | undefined): Changes {
    return this.#inMessage(head, body, this.#toClient);
  }

  /** The data of a server-sent event, with the client's IDs. The very same data if it has none to swap. */
  event(data: Buffer): Buffer {
    if (!this.changesBodies) return data;
    const text = data.toString();
    const changed = this.#inText(text, this.#toClient);
    return changed === text ? data : Buffer.from(changed);
  }

  #inMessage(head: Message, body: Buffer | undefined, ids: Map<string, string>): Changes {
    const fields: string[] = [];
    for (const place of this.rules.idPlaces) {
      const value = place.header && this.#swap(head.header(place.header) ?? '', place, ids);
      if (value && !fields.includes(place.header ?? '')) fields.push(place.header ?? '', value);
    }
    // A redirect, or the address of something new, leads to the session by the places where the rules read its ID.
    const location = ids === this.#toClient && !fields.includes('location') ? head.header('location') : undefined;
    const newLocation = location?.replace(/[^/?&=#]+/g, (word) => ids.get(word) ?? word);
    if (newLocation && newLocation !== location) fields.push('location', newLocation);
    const coding = head.header('content-encoding');
    const text = body?.length ? readable(() => decodeText(decompress(body, coding, this.rules.bodyBytes))) : undefined;
    const changed = text && this.#inText(text, ids);
    if (!changed || changed === text) return { fields, body: undefined };
    const type = head.header('content-type');
    if (type && /utf-16/i.test(type)) fields.push('content-type', type.replace(/utf-16(le|be)?/i, 'utf-8'));
    if (coding !== undefined) fields.push('content-encoding', 'identity');
    if (head.header('content-length') !== undefined) fields.push('content-length', String(Buffer.byteLength(changed)));
    return { fields, body: Buffer.from(changed) };
  }

  /** The text is edited in place, since parsing and writing JSON would change long integers, 1.0 and NaN. */
  #inText(original: string, ids: Map<string, string>): string {
    let text = original;
    for (const place of this.rules.idPlaces) {
      if (place.text) text = this.#swap(text, { pattern: place.text }, ids) ?? text;
      if (place.form && ids === this.#toWorker) text = this.#inForm(text, place.form, place);
      const field = place.json === undefined ? undefined : readable(() => scanJson(text, place.json?.split('.') ?? []));
      const isString = field?.text[0] === '"';
      const id = field && this.#swap(isString ? JSON.parse(field.text) : field.text, place, ids);
      if (!field || id === undefined) continue;
      const written = isString || !/^-?\d+$/.test(id) ? JSON.stringify(id) : id;
      text = text.slice(0, field.start) + written + text.slice(field.start + field.text.length);
    }
    return text;
  }

  #inForm(form: string, name: string, place: IdPlace): string {
    return form.replace(/[^&]+/g, (pair) => {
      const id = this.#swap(new URLSearchParams(pair).get(name) ?? '', place, this.#toWorker);
      return id === undefined ? pair : `${pair.split('=', 1)[0]}=${encodeURIComponent(id)}`;
    });
  }

  /** The value with its ID swapped. Undefined if it holds none of these IDs. */
  #swap(value: string, { pattern }: IdPlace, ids: Map<string, string>): string | undefined {
    const patterns = LOCATORS[ids === this.#toWorker ? 'request' : 'reply'];
    const [start, end] =
      pattern === undefined ? [0, value.length] : (patterns.memo(pattern)(value)?.indices?.[1] ?? [0, 0]);
    const written = value.slice(start, end);
    // An inner ID is never normalized.
    const id = ids.get(written) ?? ids.get(idExtractor({}, this.rules.spec.normalize)(written) ?? '');
    return id && value.slice(0, start) + id + value.slice(end);
  }
}

function readable<Value>(read: () => Value): Value | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
