// One recorded call in a replay: it sends the request as the new worker must see it, and compares each part of the reply.
import { createHash } from 'node:crypto';
import type { ReplyHead } from '../../proxy/exchange.js';
import { endToEnd, fieldValue } from '../../proxy/fields.js';
import { NO_EXTENSIONS } from '../../proxy/message-socket.js';
import { decodeText } from '../../rules/json.js';
import { ReplyMatch } from '../../rules/read-reply.js';
import { type RuleMatch, readRequest } from '../../rules/read-request.js';
import { RequestView } from '../../rules/request-view.js';
import type { Rules } from '../../rules/rules.js';
import { Translation } from '../../rules/translate.js';
import { OWNER_HEADER } from '../../sessions/ids.js';
import type { RecordedEvent, RecordedReply } from '../../sessions/recorded.js';
import type { Destination } from '../../sessions/worker.js';
import { settlesWithin } from '../../system/wait.js';
import { isNeverForgotten, MAX_STALE_VALUES, sessionCookiesOf, valuesGivenIn } from '../given-values.js';
import type { CallEntry, StaleValue } from '../journal/entries.js';
import type { Summary } from '../journal/summary.js';
import { isMcpResult, isNoise } from '../mcp.js';
import { BODY_DIFFERS, bodyDifferences, bytesDifferences, type Difference, plainBody } from './compare.js';
import type { EventIds } from './event-ids.js';
import { STREAM_END_MS } from './patience.js';
import type { Connections, Outgoing, ReplayedCall } from './replayed-call.js';

const WEBSOCKET = ['connection', 'Upgrade', 'upgrade', 'websocket', ...NO_EXTENSIONS];
const SESSION_DIFFERS: Difference[] = [{ field: '(session)' }];
const EVENTS_DIFFER: Difference[] = [{ field: '(events)' }];

/** What the calls of one replay share. */
export interface ReplayState {
  readonly rules: Rules;
  readonly cookieName: string | undefined;
  readonly to: Destination;
  readonly connections: Connections;
  /** The IDs that the client knows, each with the one that this worker has chosen in its place. */
  readonly ids: [string, string][];
  readonly eventIds: EventIds;
  /** What the client was given in a header, and this worker has given out differently. */
  readonly stale: StaleValue[];
}

export class CallInReplay {
  sent: ReplayedCall;
  readonly sentAtMs = performance.now();
  /** The recorded time of its latest entry. */
  lastAtMs: number;
  isOpenEnded = false;
  /** Whether its next part comes without a request or a message that has just asked for it. */
  isUnasked = false;
  readonly #view: RequestView;
  readonly #match: RuleMatch;
  readonly #outgoing: Outgoing;
  /** The ID of the last event that this worker has given in the call's stream, or else the one that it resumes from. */
  #lastEventId: string | undefined;
  /** An event that has been read in the hope of noise. */
  #unread: RecordedEvent | undefined = undefined;

  constructor(
    private readonly replay: ReplayState,
    readonly entry: CallEntry,
    recordedBody: Buffer,
    private readonly summary: Summary,
  ) {
    const { rules, cookieName, to, connections, eventIds, ids } = replay;
    const { method, target, fields, hasMessages = false } = entry.request;
    const header = (name: string) => fieldValue(fields, name);
    const head = { method, target, websocket: hasMessages, bodyBytes: recordedBody.length, header };
    this.#view = new RequestView(head, rules.bodyBytes, recordedBody);
    this.#match = readRequest(rules, this.#view, cookieName);
    const resumed = eventIds.pairsFor(header('last-event-id'));
    const changes =
      ids.length + resumed.length > 0 ? new Translation(rules, ids, resumed).request(this.#view, fields) : undefined;
    const body = changes?.body ?? recordedBody;
    const added = [OWNER_HEADER, to.id, ...(changes?.fields ?? [])];
    if (!added.includes('content-length') && (body.length > 0 || header('content-length') !== undefined))
      added.push('content-length', String(body.length));
    // With this cookie, an app that takes its session's ID from a cookie uses the recorded ID instead of a new one.
    const cookie = entry.call === summary.first?.call ? summary.first.cookie : undefined;
    if (cookie) added.push('cookie', [header('cookie')?.replaceAll('\n', '; ') ?? [], cookie].flat().join('; '));
    if (hasMessages) added.push(...WEBSOCKET);
    this.#outgoing = {
      method,
      target: changes?.target ?? target,
      body,
      fields: endToEnd(fields, added, (name) => name === 'expect'),
    };
    this.#lastEventId = resumed[0]?.[1];
    this.lastAtMs = entry.atMs;
    this.sent = connections.send(this.#outgoing);
  }

  get route(): string {
    return `${this.entry.request.method} ${this.#match.source?.spec.path ?? this.#view.path}`;
  }

  /** It does not wait, since the worker may not read on until the replay has read its replies. */
  sendMessage({ message: [kind, data], atMs }: { message: RecordedEvent; atMs: number }): void {
    void this.sent.messages?.send([kind, data]);
    this.isUnasked = false;
    this.lastAtMs = atMs;
  }

  async compare(recorded: RecordedReply, atMs: number): Promise<Difference[]> {
    const isFirst = recorded.status !== undefined;
    const head = isFirst ? await this.#headFor(recorded) : await this.sent.head;
    if (isFirst && recorded.status !== head.status)
      return [{ field: '(status)', recorded: String(recorded.status), replayed: String(head.status) }];
    const found = isFirst ? new ReplyMatch(this.replay.rules, this.#match, head.status, this.#translation) : undefined;
    found?.readHead(head, this.#view, this.replay.cookieName);
    const { listens } = this.entry.request.rpc ?? {};
    this.isOpenEnded ||= recorded.isOpenEnded === true;
    this.isUnasked = this.sent.messages ? !isFirst : this.isOpenEnded && !listens;
    this.lastAtMs = atMs;
    const differences = await (recorded.events
      ? this.#compareEvents(recorded, found)
      : this.#compareBytes(recorded, head, found));
    if (differences.length > 0) return differences;
    return found ? this.#noteStaleValues(recorded, head, found) : [];
  }

  get #translation(): Translation {
    return new Translation(this.replay.rules, this.replay.ids);
  }

  /** A token that has expired since is replaced by the newest that the session's worker has accepted. */
  async #headFor({ status }: RecordedReply): Promise<ReplyHead> {
    const { authorization } = this.summary;
    const { fields } = this.#outgoing;
    const head = await this.sent.head;
    const hasExpired = head.status === 401 && status !== 401 && authorization !== fieldValue(fields, 'authorization');
    if (!hasExpired || authorization === undefined) return head;
    this.sent.destroy();
    this.sent = this.replay.connections.send({
      ...this.#outgoing,
      fields: endToEnd(fields, ['authorization', authorization]),
    });
    return this.sent.head;
  }

  async #compareBytes(recorded: RecordedReply, head: ReplyHead, found: ReplyMatch | undefined): Promise<Difference[]> {
    const { rules, ids } = this.replay;
    if (recorded.piece) {
      const [length, hash] = recorded.piece;
      if (found && !this.#namesSameSessions(recorded, found)) return SESSION_DIFFERS;
      const isSame = (await this.#hashOfNext(length)) === hash;
      return isSame && (recorded.goesOn || (await this.sent.nextBytes(1)).length === 0) ? [] : BODY_DIFFERS;
    }
    const packed = await this.sent.wholeBody();
    if (!packed) return BODY_DIFFERS;
    const body = plainBody(packed, head.header('content-encoding'), rules.bodyBytes);
    if (this.#match.route.bodyLearners.length > 0) found?.readText(decodeText(body));
    if (found && !this.#namesSameSessions(recorded, found)) return SESSION_DIFFERS;
    const translated = ids.length > 0 ? this.#translation.reply({ header: () => undefined }, body).body : undefined;
    return bodyDifferences(recorded, translated ?? body, rules.replay?.ignore ?? []);
  }

  async #hashOfNext(length: number): Promise<string> {
    const hash = createHash('sha256');
    for (let left = length, bytes: Buffer | undefined; left > 0 && bytes?.length !== 0; left -= bytes.length) {
      bytes = await this.sent.nextBytes(left);
      hash.update(bytes);
    }
    return hash.digest('hex');
  }

  async #compareEvents(recorded: RecordedReply, found: ReplyMatch | undefined): Promise<Difference[]> {
    const { rules, eventIds } = this.replay;
    const pairs: [recorded: RecordedEvent, replayed: RecordedEvent | undefined][] = [];
    for (const event of recorded.events ?? []) {
      const [name, , id] = event;
      // Journals of the first version have the noise too.
      const isNews = this.sent.messages !== undefined || (name !== '' && !isNoise(rules, event));
      if (isNews) pairs.push([event, await this.#nextNews()]);
      else if (id !== undefined && this.#lastEventId === undefined && !this.isOpenEnded) await this.#readFirstEvent();
      if (id !== undefined) eventIds.add(this.entry.call, id, this.#lastEventId ?? '');
    }
    for (const [, replayed] of this.sent.messages ? [] : pairs)
      if (replayed) found?.readText(replayed[1].toString(), replayed[0]);
    if (found && !this.#namesSameSessions(recorded, found)) return SESSION_DIFFERS;
    const hasMore = !recorded.goesOn && (await this.#hasNewsAfter(pairs.at(-1)?.[0]));
    const translation = this.#translation;
    const differences = pairs.flatMap(([[name, data], replayed]) => {
      if (name !== replayed?.[0]) return EVENTS_DIFFER;
      return bytesDifferences(
        data,
        this.sent.messages ? replayed[1] : translation.event(replayed[1]),
        rules.replay?.ignore ?? [],
      );
    });
    return hasMore ? EVENTS_DIFFER : differences;
  }

  /** An MCP call is over with its result, even if its server leaves the stream open. */
  async #hasNewsAfter(last: RecordedEvent | undefined): Promise<boolean> {
    const next = this.#nextNews();
    const isResult = last && this.entry.request.rpc?.id !== undefined && isMcpResult(last[1]);
    if (!isResult || (await settlesWithin(next, STREAM_END_MS))) return (await next) !== undefined;
    this.sent.destroy();
    return false;
  }

  /** A server that lets clients resume begins each stream with an empty event, for the sake of its ID. */
  async #readFirstEvent(): Promise<void> {
    const event = this.#unread ?? (await this.sent.nextEvent());
    if (event && isNoise(this.replay.rules, event)) this.#lastEventId = event[2];
    else this.#unread = event;
  }

  async #nextNews(): Promise<RecordedEvent | undefined> {
    for (;;) {
      const event = this.#unread ?? (await this.sent.nextEvent());
      this.#unread = undefined;
      this.#lastEventId = event?.[2] ?? this.#lastEventId;
      if (!event || this.sent.messages || !isNoise(this.replay.rules, event)) return event;
    }
  }

  /** An ID in a cookie must be the recorded one: an app that rejects a cookie starts a new session without a word. */
  #namesSameSessions({ ids = [], minted = [] }: RecordedReply, found: ReplyMatch): boolean {
    const isKnown = (id: string) => found.minted.includes(id) || ids.includes(id);
    if (found.minted.length !== minted.length || !found.ids.every(isKnown) || (found.replacesCookie && ids.length > 0))
      return false;
    for (const [index, id] of minted.entries())
      if (found.minted[index] !== id) this.replay.ids.push([id, found.minted[index] ?? id]);
    return true;
  }

  /** Gives a difference only if there are too many values that must not be forgotten. */
  #noteStaleValues({ given = [] }: RecordedReply, head: ReplyHead, found: ReplyMatch): Difference[] {
    const { rules, cookieName, stale, ids } = this.replay;
    if (given.length === 0) return [];
    const fields =
      ids.length > 0 ? endToEnd(head.fields, this.#translation.reply(head, undefined).fields) : head.fields;
    const replayed = valuesGivenIn(fields, sessionCookiesOf(rules, found.cookieName ?? cookieName)) ?? [];
    for (const [field, value] of given) {
      const isSame = (other: [string, string]) => other[0] === field && other[1] === value;
      if (replayed.some(isSame) || stale.some((each) => isSame([each.field, each.value]))) continue;
      stale.push({ call: this.entry.call, route: this.route, field, value });
      const forgotten =
        stale.length > MAX_STALE_VALUES ? stale.findIndex((each) => !isNeverForgotten(each)) : undefined;
      if (forgotten === -1) return [{ field: `(${field})` }];
      if (forgotten !== undefined) stale.splice(forgotten, 1);
    }
    return [];
  }
}
