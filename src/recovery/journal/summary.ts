// Reads a journal through once, and keeps what a gateway needs to go on with it, or to plan its replay.
import { createHash } from 'node:crypto';
import { fieldValue } from '../../proxy/fields.js';
import { isObject, parseJson } from '../../rules/json.js';
import { afterReplyPart, type CallState } from '../../sessions/call-states.js';
import type { State } from '../../sessions/lifecycle.js';
import { INLINE_BODY_BYTES, type RecordedReply, type RecordedRequest } from '../../sessions/recorded.js';
import { BrokenJournal, type CallEntry, type JournalEntry, type StaleValue } from './entries.js';

const UUID4 = /^[\da-f]{8}-?[\da-f]{4}-?4[\da-f]{3}-?[89ab][\da-f]{3}-?[\da-f]{12}$/;

/**
 * What a call does to its session's state. A `seed`, which includes a close, may be sent again without harm. With `messages`
 * the call is a WebSocket, and each message on it makes a change.
 */
export type Effect = 'none' | 'seed' | 'change' | 'messages';

/** A call whose reply may not have reached its client. */
export interface UnsettledCall {
  readonly number: number;
  readonly worker: string;
  /** A resend has the same digest. */
  readonly digest: string;
  readonly effect: Effect;
  /** As far as the journal shows it. */
  state: CallState;
  /** False while a `passing` entry is still due. */
  mayHavePassed: boolean;
}

export class Summary {
  acquiredAtMs = 0;
  hashSeed: string | undefined = undefined;
  randomSeed: string | undefined = undefined;
  calls = 0;
  /** The state in which the session ended, if it has. */
  over: State | undefined = undefined;
  hasOverlapped = false;
  /** The workers that have held the session, and the addresses to avoid. */
  readonly held = new Set<string>();
  /** The calls that have no whole reply, and the last ones, whose delivery no later entry confirms. */
  readonly unsettled = new Map<number, UnsettledCall>();
  /** The calls that were sent again, were cancelled, or opened a stream of an `endless` route. */
  readonly leftOut = new Set<number>();
  /** The open-ended streams that neither side has ended. */
  readonly openStreams = new Set<number>();
  /** The streams on which an MCP client has listened, each with whether it has heard anything but noise. */
  readonly listened = new Map<number, boolean>();
  /** The MCP tools that have been called. */
  readonly tools = new Set<string>();
  /** The parts of each body that followed its call. Kept only for a replay. */
  readonly uploads = new Map<number, Buffer[]>();
  /** The newest Authorization for which a worker gave a 2xx. */
  authorization: string | undefined = undefined;
  /** As of the last rebuild. */
  stale: StaleValue[] = [];
  /** The first call that got a reply, and the cookie that a replay must add to it for the session to keep its ID. */
  first: { call: number; cookie: string | undefined } | undefined = undefined;
  /** Of the calls that have no reply yet. */
  readonly #authorizations = new Map<number, string>();
  readonly #accepted = new Set<string>();

  /** Throws BrokenJournal. */
  constructor(
    entries: Iterable<JournalEntry>,
    private readonly isForReplay = false,
  ) {
    for (const entry of entries) this.#add(entry);
  }

  #add(entry: JournalEntry): unknown {
    switch (entry.type) {
      case 'start':
        this.acquiredAtMs = entry.acquiredAtMs;
        this.hashSeed = entry.hashSeed;
        this.randomSeed = entry.randomSeed;
        return this.held.add(entry.worker);
      case 'call':
        return this.#addCall(entry);
      case 'upload':
        for (const tool of entry.rpc?.tools ?? []) this.tools.add(tool);
        return this.uploads.get(entry.call)?.push(entry.upload);
      case 'reply':
        return this.#addReply(entry.call, entry.reply);
      case 'passing':
        return this.#markPassing(entry.call);
      case 'accepted':
        return this.#accept(entry.call);
      case 'endless':
        return this.#leaveOut(entry.call);
      case 'left':
        this.openStreams.delete(entry.call);
        return this.unsettled.delete(entry.call);
      case 'avoid':
        return this.held.add(entry.address);
      case 'try':
        return this.held.add(entry.worker);
      case 'tried':
        if (entry.failure === undefined) this.stale = entry.stale ?? [];
        return;
      case 'over':
        this.over = entry.state;
    }
    return;
  }

  #addCall({ call: number, request, worker, replaces, unsettled, isMarked, isSeed }: CallEntry): void {
    if (replaces !== undefined) this.#leaveOut(replaces);
    for (const [earlier, { state }] of this.unsettled)
      if (state === 'answered' && !unsettled?.includes(earlier)) this.unsettled.delete(earlier);
    this.calls = number;
    const [digest, effect] = [digestOf(request), effectOf(request, isSeed === true)];
    this.hasOverlapped ||= unsettled !== undefined && effect !== 'none';
    this.unsettled.set(number, { number, worker, digest, effect, state: 'sent', mayHavePassed: !isMarked });
    const authorization = fieldValue(request.fields, 'authorization');
    if (authorization !== undefined) this.#authorizations.set(number, authorization);
    if (request.body === undefined && this.isForReplay) this.uploads.set(number, []);
    if (request.rpc?.listens) this.listened.set(number, false);
    for (const tool of request.rpc?.tools ?? []) this.tools.add(tool);
  }

  #addReply(number: number, { status, cookie, ids, events, goesOn, isOpenEnded }: RecordedReply): void {
    const call = this.unsettled.get(number);
    if (call) {
      call.state = afterReplyPart(call.state, !goesOn);
      this.first ??= { call: number, cookie: this.#drawsAgain(ids) ? undefined : cookie };
    }
    if (status !== undefined && isSuccess(status)) this.#accept(number);
    this.#authorizations.delete(number);
    if (this.listened.has(number) && events?.some(([name]) => name !== '')) this.listened.set(number, true);
    if (!goesOn) this.openStreams.delete(number);
    else if (isOpenEnded && this.unsettled.delete(number)) this.openStreams.add(number);
  }

  /**
   * Whether a worker with the session's seed makes up these IDs again by itself. That is better than handing it their cookie,
   * with which the app takes the first request for a returning visitor's, and may skip what it does for a new one.
   */
  #drawsAgain(ids: string[] | undefined): boolean {
    return this.randomSeed !== undefined && ids?.some((id) => UUID4.test(id)) === true;
  }

  /** A slow call with an old token can be answered after a quick one with the new, and does not make the old one new. */
  #accept(number: number): void {
    const token = this.#authorizations.get(number);
    if (token === undefined || this.#accepted.has(token)) return;
    this.#accepted.add(token);
    this.authorization = token;
  }

  #markPassing(number: number): void {
    const call = this.unsettled.get(number);
    if (call) call.mayHavePassed = true;
  }

  #leaveOut(number: number): void {
    this.unsettled.delete(number);
    this.leftOut.add(number);
  }
}

export function isSuccess(status: number): boolean {
  return status >= 200 && status < 300;
}

/**
 * The fields are left out, since a client's cookie and trace IDs can change between two tries. A body that is long, or of
 * unknown length, is not there yet when its call is admitted, so only its length counts.
 */
export function digestOf({ method, target, fields, body }: RecordedRequest): string {
  const length = fieldValue(fields, 'content-length');
  const digest = createHash('sha256').update(`${method} ${target}\n`);
  const isKnown = body && Number(length) <= INLINE_BODY_BYTES;
  return digest.update(isKnown ? (rpcCallIn(body) ?? body) : `of ${length} bytes`).digest('hex');
}

/** What a JSON-RPC call asks for. Its client numbers each try anew, in the `id` and in MCP's `_meta`. */
function rpcCallIn(body: Buffer): string | undefined {
  try {
    const call = body.includes('"jsonrpc"') ? parseJson(body.toString()) : undefined;
    if (!isObject(call) || typeof call.method !== 'string' || call.id === undefined) return undefined;
    return JSON.stringify([call.method, isObject(call.params) ? { ...call.params, _meta: undefined } : call.params]);
  } catch {
    // It is no JSON, or is nested too deeply to be spelled again.
    return undefined;
  }
}

export function effectOf(request: RecordedRequest, isSeed: boolean): Effect {
  if (request.hasMessages) return 'messages';
  return isSeed ? 'seed' : request.isSafe ? 'none' : 'change';
}

/**
 * The calls that a replay leaves out. `awaited` are those that their clients will send again. Throws BrokenJournal if
 * any other call may have changed the session without a recorded reply.
 */
export function callsToOmit(
  { unsettled, leftOut, openStreams, listened, first }: Summary,
  awaited: number[],
): Set<number> {
  const omitted = new Set([...leftOut, ...awaited]);
  // The client of a stream that was cut opens another, which then counts in its place.
  for (const number of openStreams) if (!listened.has(number)) omitted.add(number);
  for (const [number, hasHeard] of listened) if (!hasHeard) omitted.add(number);
  for (const { number, effect, state } of unsettled.values()) {
    if (omitted.has(number) || state === 'answered' || effect === 'messages') continue;
    // A seed is safe to send again, so a seed without a reply counts for nothing once a later call has been answered.
    const isRepeatedSeed = effect === 'seed' && number < (first?.call ?? 0);
    if (effect !== 'none' && !isRepeatedSeed) throw new BrokenJournal(`call ${number} has no recorded reply`);
    omitted.add(number);
  }
  return omitted;
}
