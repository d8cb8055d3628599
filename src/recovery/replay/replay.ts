// Sends a journal's calls to a worker, and has their replies compared with those that the client saw.
//
// The entries are followed in their order: a call is sent at its `call` entry, and its reply is waited for at its
// `reply` entries. So calls that overlapped may overlap again, and a call is never sent before the new worker has given
// all that the client had seen by then, such as the question of a tool that the call answers.
//
// Calls that overlap change the state in an order which their replies need not show. So a call that is sent while others
// are unanswered keeps its recorded distance from them, which makes the same order likely.
//
// A stream that was still open when its worker went is left out, unless an MCP server has asked a question on it. Such a
// stream stays open for as long as it did, so that the server can ask again.
import { fieldValue } from '../../proxy/fields.js';
import type { MessageSocket } from '../../proxy/message-socket.js';
import type { Rules } from '../../rules/rules.js';
import type { RecordedReply } from '../../sessions/recorded.js';
import type { Destination } from '../../sessions/worker.js';
import { settlesWithin, sleep } from '../../system/wait.js';
import { staleValueIn } from '../given-values.js';
import type { CallEntry, JournalEntry, StaleValue } from '../journal/entries.js';
import { callsToOmit, type Summary } from '../journal/summary.js';
import { CallInReplay, type ReplayState } from './call-in-replay.js';
import type { Difference } from './compare.js';
import { EventIds } from './event-ids.js';
import { Patience, STREAM_END_MS } from './patience.js';
import { type Connections, connectByHttp } from './replayed-call.js';

const MAX_GAP_MS = 10_000;

export interface Divergence {
  readonly call: number;
  /** The method, and the path or the rule that matches it. It holds no session's ID. */
  readonly route: string;
  readonly differences: Difference[];
}

export class Replay implements ReplayState {
  readonly ids: [string, string][] = [];
  readonly eventIds = new EventIds();
  readonly stale: StaleValue[] = [];
  readonly connections: Connections;
  /** Whether the worker may hold a copy of the session by now. */
  hasSent = false;
  readonly #running = new Map<number, CallInReplay>();
  /** For each stream that is left out, where a client that resumes it must go on. */
  readonly #omittedStreams = new Map<number, string>();
  readonly #patience = new Patience();
  #isClosed = false;

  constructor(
    readonly rules: Rules,
    readonly cookieName: string | undefined,
    readonly to: Destination,
    connect = connectByHttp,
  ) {
    this.connections = connect(to.address, rules.bodyBytes);
  }

  /** Yields each reply that differs. Throws if the journal is broken, or the worker gives no whole reply. */
  async *run(entries: Iterable<JournalEntry>, summary: Summary, awaited: number[]): AsyncGenerator<Divergence> {
    const omitted = callsToOmit(summary, awaited);
    for (const entry of entries) {
      const running = 'call' in entry ? this.#running.get(entry.call) : undefined;
      if (entry.type === 'call' && (omitted.has(entry.call) || entry.call > summary.calls)) this.#omit(entry);
      else if (entry.type === 'call') {
        const body = entry.request.body ?? Buffer.concat(summary.uploads.get(entry.call) ?? []);
        const stale = staleValueIn({ ...entry.request, body }, this.stale);
        if (stale) yield { call: stale.call, route: stale.route, differences: [{ field: `(${stale.field})` }] };
        if (this.#running.size > 0) await this.#makeWayFor(entry, summary);
        if (this.#isClosed) throw new Error('the replay was stopped');
        this.hasSent = true;
        this.#running.set(entry.call, new CallInReplay(this, entry, body, summary));
      } else if (entry.type === 'message') running?.sendMessage(entry);
      else if (entry.type === 'left' && running) await this.#leave(running, entry.atMs);
      else if (entry.type === 'tried' && entry.failure === undefined) await this.#closeOpenStreams(summary);
      else if (entry.type === 'reply' && !running) this.#noteOmittedEvents(entry.call, entry.reply);
      else if (entry.type === 'reply' && running) {
        const differences = await this.#compare(running, entry.reply, entry.atMs);
        if (!entry.reply.goesOn) this.#running.delete(entry.call);
        if (differences.length > 0) yield { call: entry.call, route: running.route, differences };
      }
    }
    await this.#closeOpenStreams(summary);
  }

  /** Hands over the WebSocket that is the session, if it is one, which `close` then leaves open. */
  takeMessages(): MessageSocket | undefined {
    const [number, running] = [...this.#running].find(([, { sent }]) => sent.messages) ?? [];
    this.#running.delete(number ?? 0);
    return running?.sent.messages;
  }

  close(): void {
    this.#isClosed = true;
    for (const { sent } of this.#running.values()) sent.destroy();
    this.connections.close();
  }

  async #compare(running: CallInReplay, recorded: RecordedReply, atMs: number): Promise<Difference[]> {
    const { isUnasked, lastAtMs, entry, route } = running;
    // Of an open-ended stream, the request asks only for the head.
    const opensStream = recorded.isOpenEnded && !entry.request.rpc?.listens;
    if (opensStream) await running.sent.head;
    const differences = running.compare(recorded, atMs);
    const what = `call ${entry.call}, ${route},`;
    if (isUnasked || opensStream) return this.#patience.unasked(differences, what);
    // An MCP call may be waiting for an answer to a ping, which no journal has.
    const isAlone = this.#running.size === 1 && !entry.request.rpc;
    return isAlone ? differences : this.#patience.overlapping(differences, what, atMs - lastAtMs);
  }

  async #makeWayFor({ atMs, request }: CallEntry, summary: Summary): Promise<void> {
    // A client that opens a stream again has lost the last one, and a server may allow only one at a time.
    const lastEventId = fieldValue(request.fields, 'last-event-id');
    const isReplaced = ({ entry }: CallInReplay) =>
      lastEventId ? entry.call === this.eventIds.callEndingIn(lastEventId) : entry.request.target === request.target;
    if (request.rpc?.listens) await this.#closeOpenStreams(summary, isReplaced);
    // The call that has asked the question does nothing until it has the answer.
    if (request.rpc?.isAnswer) return;
    const others = [...this.#running.values()].filter(({ isOpenEnded, sent }) => !isOpenEnded && !sent.messages);
    const gaps = others.map(({ entry, sentAtMs }) => atMs - entry.atMs - (performance.now() - sentAtMs));
    const waitMs = Math.min(MAX_GAP_MS, Math.max(0, ...gaps));
    if (waitMs >= 1) await settlesWithin(Promise.all(others.map(({ sent }) => sent.answered)), waitMs);
  }

  /** A call that is still at work gets as long as it had before its client left. */
  async #leave(running: CallInReplay, atMs: number): Promise<void> {
    const waitMs = running.isOpenEnded ? 0 : Math.min(MAX_GAP_MS, atMs - running.lastAtMs);
    this.#running.delete(running.entry.call);
    const hasEnded = await settlesWithin(running.sent.drain(), waitMs + STREAM_END_MS);
    running.sent.destroy();
    if (!hasEnded) await sleep(STREAM_END_MS);
  }

  async #closeOpenStreams(
    { openStreams }: Summary,
    only: (running: CallInReplay) => boolean = () => true,
  ): Promise<void> {
    const open = [...this.#running].filter(([number, running]) => openStreams.has(number) && only(running));
    for (const [number, { sent }] of open) {
      sent.destroy();
      this.#running.delete(number);
    }
    if (open.length > 0) await sleep(STREAM_END_MS);
  }

  #omit({ call, request }: CallEntry): void {
    const [pair] = this.eventIds.pairsFor(fieldValue(request.fields, 'last-event-id'));
    if (pair) this.#omittedStreams.set(call, pair[1]);
  }

  #noteOmittedEvents(call: number, { events = [] }: RecordedReply): void {
    for (const [, , id] of events)
      if (id !== undefined) this.eventIds.add(call, id, this.#omittedStreams.get(call) ?? '');
  }
}
