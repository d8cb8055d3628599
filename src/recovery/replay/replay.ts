// Sends a journal's calls to a worker, and compares the replies with those that the client saw.
//
// The entries are followed in their order: a call is sent at its `call` entry, and its reply is waited for at its
// `reply` entries. So calls that overlapped may overlap again, and a call is never sent before the new worker has given
// all that the client had seen by then, such as the question of a tool that the call answers.
//
// Calls that overlap change the state in an order which their replies need not show. So a call that is sent while others
// are unanswered keeps its recorded distance from them, which makes the same order likely.
import type { ReplyHead } from '../../proxy/exchange.js';
import { endToEnd, fieldValue } from '../../proxy/fields.js';
import { type MessageSocket, messageFromText, NO_EXTENSIONS } from '../../proxy/message-socket.js';
import { decodeText, decompress } from '../../rules/json.js';
import { ReplyMatch } from '../../rules/read-reply.js';
import { type RuleMatch, readRequest } from '../../rules/read-request.js';
import { RequestView } from '../../rules/request-view.js';
import type { Rules } from '../../rules/rules.js';
import { Translation } from '../../rules/translate.js';
import { OWNER_HEADER } from '../../sessions/ids.js';
import type { RecordedReply } from '../../sessions/recorded.js';
import type { Destination } from '../../sessions/worker.js';
import { sleep } from '../../system/wait.js';
import type { CallEntry } from '../journal/entries.js';
import { callsToOmit, entriesOf, type Summary } from '../journal/summary.js';
import { bodyDifferences, type Difference, textDifferences } from './compare.js';
import { type Connections, connectByHttp, type ReplayedCall } from './replayed-call.js';

const MAX_GAP_MS = 10_000;
const WEBSOCKET = ['connection', 'Upgrade', 'upgrade', 'websocket', ...NO_EXTENSIONS];

export interface Divergence {
  readonly call: number;
  /** The method, and the path or the rule that matches it. It holds no session's ID. */
  readonly route: string;
  readonly differences: Difference[];
}

interface Running {
  readonly entry: CallEntry;
  readonly view: RequestView;
  readonly match: RuleMatch;
  readonly call: ReplayedCall;
  readonly sentAtMs: number;
}

export class Replay {
  /** The IDs that the client knows, each with the one that this worker has chosen in its place. */
  readonly ids: [string, string][] = [];
  readonly #connections: Connections;
  readonly #running = new Map<number, Running>();
  #translation: Translation;
  #isClosed = false;

  constructor(
    private readonly rules: Rules,
    private readonly cookieName: string | undefined,
    private readonly to: Destination,
    connect = connectByHttp,
  ) {
    this.#connections = connect(to.address, rules.bodyBytes);
    this.#translation = new Translation(rules, []);
  }

  /** Yields each reply that differs. Throws if the journal is broken, or the worker gives no whole reply. */
  async *run(lines: Iterable<string>, summary: Summary, awaited: number[]): AsyncGenerator<Divergence> {
    const omitted = callsToOmit(summary, awaited);
    for (const entry of entriesOf(lines)) {
      const running = 'call' in entry ? this.#running.get(entry.call) : undefined;
      if (entry.type === 'call' && !omitted.has(entry.call) && entry.call <= summary.calls) {
        if (this.#running.size > 0) await this.#keepDistance(entry);
        if (this.#isClosed) throw new Error('the replay was stopped');
        this.#send(entry, entry.call === summary.first?.call ? summary.first.cookie : undefined);
      } else if (entry.type === 'message') await running?.call.messages?.send(messageFromText(entry.message));
      else if (entry.type === 'reply' && running) {
        const differences = await this.#compare(running, entry.reply);
        if (!entry.reply.goesOn) this.#running.delete(entry.call);
        if (differences.length > 0) yield { call: entry.call, route: routeOf(running), differences };
      }
    }
  }

  /** Hands over the WebSocket that is the session, if it is one, which `close` then leaves open. */
  takeMessages(): MessageSocket | undefined {
    const [number, running] = [...this.#running].find(([, { call }]) => call.messages) ?? [];
    this.#running.delete(number ?? 0);
    return running?.call.messages;
  }

  close(): void {
    this.#isClosed = true;
    for (const { call } of this.#running.values()) call.destroy();
    this.#connections.close();
  }

  async #keepDistance({ atMs }: CallEntry): Promise<void> {
    const others = [...this.#running.values()].filter(({ call }) => !call.messages);
    const gaps = others.map(({ entry, sentAtMs }) => atMs - entry.atMs - (performance.now() - sentAtMs));
    const waitMs = Math.min(MAX_GAP_MS, Math.max(0, ...gaps));
    if (waitMs < 1) return;
    await Promise.race([sleep(waitMs, null, { ref: false }), Promise.all(others.map(({ call }) => call.answered))]);
  }

  /** With `cookie`, an app that takes its session's ID from a cookie uses the recorded ID instead of a new one. */
  #send(entry: CallEntry, cookie: string | undefined): void {
    const { method, target, fields, hasMessages = false } = entry.request;
    const recordedBody = Buffer.from(entry.request.body, 'latin1');
    const header = (name: string) => fieldValue(fields, name);
    const head = { method, target, websocket: hasMessages, bodyBytes: recordedBody.length, header };
    const view = new RequestView(head, this.rules.bodyBytes, recordedBody);
    const match = readRequest(this.rules, view, this.cookieName);
    const changes = this.ids.length > 0 ? this.#translation.request(view) : undefined;
    const body = changes?.body ?? recordedBody;
    const added = [OWNER_HEADER, this.to.id, ...(changes?.fields ?? [])];
    if (!added.includes('content-length') && (body.length > 0 || header('content-length') !== undefined))
      added.push('content-length', String(body.length));
    if (cookie) added.push('cookie', [header('cookie')?.replaceAll('\n', '; ') ?? [], cookie].flat().join('; '));
    if (hasMessages) added.push(...WEBSOCKET);
    const outgoing = {
      method,
      target: changes?.target ?? target,
      body,
      fields: endToEnd(fields, added, (name) => name === 'expect'),
    };
    const call = this.#connections.send(outgoing);
    this.#running.set(entry.call, { entry, view, match, call, sentAtMs: performance.now() });
  }

  async #compare(running: Running, recorded: RecordedReply): Promise<Difference[]> {
    const { call, view, match } = running;
    const ignore = this.rules.replay?.ignore ?? [];
    const head = await call.head;
    if ((recorded.status ?? head.status) !== head.status)
      return [{ field: '(status)', recorded: recorded.status, replayed: head.status }];
    const found = new ReplyMatch(this.rules, match, head.status, this.#translation);
    if (recorded.status !== undefined) found.readHead(head, view, this.cookieName);
    if (!recorded.events) {
      const body = unpack(head, await call.wholeBody(), this.rules.bodyBytes);
      if (!body) return [{ field: '(body)' }];
      if (match.route.bodyLearners.length > 0) found.readText(decodeText(body));
      if (!this.#namesSameSessions(recorded, found)) return [{ field: '(session)' }];
      const translated =
        this.ids.length > 0 ? this.#translation.reply({ header: () => undefined }, body).body : undefined;
      return bodyDifferences(recorded, translated ?? body, ignore);
    }
    const events: [string, string][] = [];
    for (const _ of recorded.events) events.push((await call.nextEvent()) ?? ['', '']);
    if (recorded.status !== undefined) {
      for (const [name, data] of call.messages ? [] : events) found.readText(data, name);
      if (!this.#namesSameSessions(recorded, found)) return [{ field: '(session)' }];
    }
    const hasMore = !recorded.goesOn && (await call.nextEvent()) !== undefined;
    if (hasMore || recorded.events.some(([name], index) => name !== events[index]?.[0])) return [{ field: '(events)' }];
    return recorded.events.flatMap(([, data], index) =>
      textDifferences(data, this.#translation.event(events[index]?.[1] ?? ''), ignore),
    );
  }

  /** An ID in a cookie must be the recorded one: an app that rejects a cookie starts a new session without a word. */
  #namesSameSessions({ ids = [], minted = [] }: RecordedReply, found: ReplyMatch): boolean {
    const isKnown = (id: string) => found.minted.includes(id) || ids.includes(id);
    if (found.minted.length !== minted.length || !found.ids.every(isKnown) || (found.replacesCookie && ids.length > 0))
      return false;
    const changed = minted
      .map((id, index): [string, string] => [id, found.minted[index] ?? id])
      .filter(([a, b]) => a !== b);
    if (changed.length === 0) return true;
    this.ids.push(...changed);
    this.#translation = new Translation(this.rules, this.ids);
    return true;
  }
}

function unpack(head: ReplyHead, body: Buffer | undefined, maxBytes: number): Buffer | undefined {
  try {
    return body && decompress(body, head.header('content-encoding'), maxBytes);
  } catch {
    return undefined;
  }
}

function routeOf({ entry, view, match }: Running): string {
  return `${entry.request.method} ${match.source?.spec.path ?? view.path}`;
}
