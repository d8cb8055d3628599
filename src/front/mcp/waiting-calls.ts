// Leaves no MCP client waiting, under `sessions.replay.protocol: mcp`, with recovery on or off.
//
// The official clients take a broken reply for no answer yet, and the Python one also leaves a call waiting after a 502.
// So each call that will get no result gets a JSON-RPC error with its ID: in place of the reply, or as the last event of
// a stream that has begun. Nearly all calls succeed, so bodies are only watched as they pass, and never held for this.

import { decompress, isObject, JsonText, parseJson } from '../../rules/json.js';
import { errorReply, INTERNAL_ERROR } from '../../rules/json-rpc.js';
import type { RequestHead } from '../../rules/request-view.js';
import type { OwnReply } from '../../rules/spell-refusal.js';
import type { Refusal } from '../../sessions/refusals.js';
import { isPacked } from '../unpacker.js';
import { Envelopes, MAX_CALLS } from './envelopes.js';
import { PassedEvents } from './passed-events.js';

const MAX_UNREAD_BYTES = 16 * 1024;
const MAX_UNPACKED_BYTES = 1024 * 1024;

/** A front's open streams of HTTP+SSE, by session ID. Such a stream carries the results of all its session's calls. */
export type SessionStreams = Map<string, WaitingCalls>;

/** The calls that wait for one request's reply. */
export class WaitingCalls {
  #unread = '';
  #request: Envelopes | undefined = undefined;
  /** Each ID as its client wrote it, by its value. */
  #waiting: Map<unknown, string> | undefined = undefined;
  #stream: PassedEvents | undefined = undefined;
  #sessionId: string | undefined = undefined;

  constructor(
    private readonly head: RequestHead,
    private readonly streams: SessionStreams,
  ) {}

  /** Whether the request is a JSON-RPC call, or a batch with one. */
  get hasCalls(): boolean {
    return this.#readRequest().calls.length > 0;
  }

  /** A lone call's result ends its stream, so reading a long result would gain next to nothing. */
  get isSkimmed(): boolean {
    return this.#sessionId === undefined && !this.#readRequest().isBatch;
  }

  onRequestPiece(piece: Buffer): void {
    if (this.#request || this.#unread.length + piece.length > MAX_UNREAD_BYTES) {
      const request = this.#readRequest();
      for (let at = 0; at < piece.length; at += MAX_UNREAD_BYTES)
        request.push(piece.toString('latin1', at, at + MAX_UNREAD_BYTES));
    } else this.#unread += piece.toString('latin1');
  }

  /** Takes all of a body that was held, in place of any pieces. */
  onBody(body: Buffer): void {
    this.#unread = '';
    this.#request = undefined;
    this.onRequestPiece(body);
  }

  /** In HTTP+SSE the calls now wait on their session's stream. */
  onSent(sessionId: string | undefined): void {
    const stream = sessionId !== undefined && this.streams.size > 0 ? this.streams.get(sessionId) : undefined;
    if (stream && this.head.header('mcp-session-id') === undefined) stream.#add(this.#readRequest().calls);
  }

  /** The client gets an event stream to which events can be added. `sessionId` is that of a session which lasts as it does. */
  onStream(sessionId: string | undefined): void {
    this.#stream ??= new PassedEvents(this);
    if (sessionId === undefined) return;
    this.#sessionId = sessionId;
    this.streams.set(sessionId, this);
  }

  onPassed(piece: Buffer): void {
    this.#stream?.push(piece);
  }

  onResult(id: string): void {
    this.#waitingIds.delete(valueOfId(id));
  }

  /** What ends the stream that has begun. Undefined if there is none, or it carries no call and is better broken off. */
  lastEvents(problem: Refusal): Buffer | undefined {
    this.#stream?.read();
    if (!this.#stream || (this.#waitingIds.size === 0 && !this.hasCalls)) return undefined;
    const events = [...this.#waitingIds.values()].map(
      (id) => `event: message\ndata: ${errorMessage(id, errorOf(problem))}\n\n`,
    );
    return Buffer.from(this.#stream.separator + events.join(''), 'latin1');
  }

  /**
   * Gives a refusal that the rules spell in JSON-RPC the ID of each call. A refusal in the gateway's own form becomes such
   * an error if the call was sent, with status 200 unless it is 404, since the Python client reads no other. A call that was
   * never sent keeps the status that tells its client to try again.
   */
  respell(answer: OwnReply, problem: Refusal, wasSent: boolean): OwnReply {
    const { calls, isBatch } = this.#readRequest();
    const json = JsonText.tryParse(answer.body, true)?.value;
    if (calls.length === 0 || !isObject(json)) return answer;
    const isSpelled = json.jsonrpc !== undefined && json.error !== undefined;
    if (!isSpelled && !(wasSent && isObject(json.detail) && json.detail.failure_kind === problem.kind)) return answer;
    const errors = calls.map((id) => errorMessage(id, isSpelled ? json.error : errorOf(problem))).join();
    return {
      status: isSpelled || answer.status === 404 ? answer.status : 200,
      fields: answer.fields,
      body: Buffer.from(isBatch ? `[${errors}]` : errors, 'latin1').toString(),
    };
  }

  close(): void {
    if (this.#sessionId !== undefined && this.streams.get(this.#sessionId) === this)
      this.streams.delete(this.#sessionId);
  }

  get #waitingIds(): Map<unknown, string> {
    this.#waiting ??= new Map(this.#readRequest().calls.map((id) => [valueOfId(id), id]));
    return this.#waiting;
  }

  /** A cancelled call never gets a result, so the oldest calls give way. */
  #add(ids: string[]): void {
    const waiting = this.#waitingIds;
    this.#stream?.read();
    for (const id of ids) waiting.set(valueOfId(id), id);
    for (const oldest of waiting.keys()) if (waiting.size > MAX_CALLS) waiting.delete(oldest);
  }

  #readRequest(): Envelopes {
    if (this.#request) return this.#request;
    this.#request = new Envelopes();
    this.#request.push(unpacked(this.#unread, this.head.header('content-encoding')));
    this.#unread = '';
    return this.#request;
  }
}

function unpacked(text: string, coding: string | undefined): string {
  try {
    return isPacked(coding)
      ? decompress(Buffer.from(text, 'latin1'), coding, MAX_UNPACKED_BYTES).toString('latin1')
      : text;
  } catch {
    return '';
  }
}

/** A server may escape a string in another way than its client did. */
function valueOfId(id: string): unknown {
  return id[0] === '"' ? parseJson(Buffer.from(id, 'latin1').toString()) : Number(id);
}

function errorOf({ kind, message }: Refusal): object {
  return { code: INTERNAL_ERROR, message, data: { failure_kind: kind } };
}

function errorMessage(id: string, error: unknown): string {
  return errorReply(id, Buffer.from(JSON.stringify(error)).toString('latin1'));
}
