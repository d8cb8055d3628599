// Takes the server's messages to the client's event streams.
//
// Over stdio, only a result and a progress notification say which call they belong to. Any other message goes with the
// newest call, which most likely caused it, so that it arrives before that call's result. With no call it takes the GET
// stream, and with neither it waits for the next stream. No message is dropped to save memory: while too much waits,
// here or for a slow client, the server's output is not read.

import type { ServerResponse } from 'node:http';
import { INTERNAL_ERROR } from '../rules/json-rpc.js';
import { errorText, type Message } from './messages.js';

const MAX_WAITING_CHARACTERS = 1024 * 1024;

interface Call {
  readonly stream: ServerResponse;
  readonly progressToken: string | undefined;
}

const eventOf = (text: string) => `event: message\ndata: ${text}\n\n`;

export class Streams {
  /** The requests whose clients wait for a result, by ID, oldest first. Those of a batch share a stream. */
  readonly calls = new Map<string, Call>();
  #standalone: ServerResponse | undefined;
  #waiting = '';
  /** The streams whose clients have fallen behind. */
  readonly #full = new Set<ServerResponse>();

  constructor(private readonly setPaused: (isPaused: boolean) => void) {}

  /** The head waits for the first event, so that `limits.reply_timeout` can tell a server that never answers. */
  openForCalls(stream: ServerResponse, requests: Message[]): void {
    for (const { id = '', progressToken } of requests) this.calls.set(id, { stream, progressToken });
    stream.on('close', () => {
      for (const { id = '' } of requests) if (this.calls.get(id)?.stream === stream) this.calls.delete(id);
    });
    this.#open(stream);
  }

  /** A client opens a second GET stream when its first has broken, which may not have been noticed here. */
  openStandalone(stream: ServerResponse): void {
    this.#standalone?.end();
    this.#standalone = stream;
    stream.on('close', () => {
      if (this.#standalone === stream) this.#standalone = undefined;
    });
    this.#open(stream);
    stream.flushHeaders();
  }

  deliver({ text, method, id, progressToken }: Message): void {
    if (method === undefined) {
      if (id === undefined) console.error(`the server sent a reply with no ID: ${text.slice(0, 500)}`);
      else this.endCall(id, text);
      return;
    }
    const calls = [...this.calls.values()];
    const own = progressToken && calls.find((call) => call.progressToken === progressToken);
    const stream = (own || calls.at(-1))?.stream ?? this.#standalone;
    if (stream) this.#write(stream, eventOf(text));
    else {
      this.#waiting += eventOf(text);
      this.#pace();
    }
  }

  /** A cancelled call has no `reply`. */
  endCall(id: string, reply?: string): void {
    const stream = this.calls.get(id)?.stream;
    if (!stream) return;
    this.calls.delete(id);
    const event = reply === undefined ? '' : eventOf(reply);
    this.#write(stream, event, ![...this.calls.values()].some((call) => call.stream === stream));
  }

  /** Proxies and clients give up on a silent stream, and only a write shows that a client has vanished. */
  keepAlive(beginsStreams: boolean): void {
    for (const stream of new Set([this.#standalone, ...[...this.calls.values()].map((call) => call.stream)]))
      if (stream && (beginsStreams || stream.headersSent) && !this.#full.has(stream))
        this.#write(stream, ': keep-alive\n\n');
  }

  endAll(why: string): void {
    for (const id of this.calls.keys()) this.endCall(id, errorText(id, INTERNAL_ERROR, why));
    this.#standalone?.end();
    this.#standalone = undefined;
  }

  #open(stream: ServerResponse): void {
    stream.setHeader('content-type', 'text/event-stream');
    stream.setHeader('cache-control', 'no-cache, no-transform');
    stream.setHeader('x-accel-buffering', 'no');
    const caughtUp = () => this.#full.delete(stream) && this.#pace();
    stream.on('drain', caughtUp).on('close', caughtUp);
    const waiting = this.#waiting;
    this.#waiting = '';
    if (waiting) this.#write(stream, waiting);
  }

  #write(stream: ServerResponse, events: string, isLast = false): void {
    if (isLast) stream.end(events);
    else stream.write(events);
    if (stream.writableLength >= stream.writableHighWaterMark && !stream.destroyed) this.#full.add(stream);
    this.#pace();
  }

  #pace(): void {
    this.setPaused(this.#full.size > 0 || this.#waiting.length > MAX_WAITING_CHARACTERS);
  }
}
