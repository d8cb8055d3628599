// Reads a journal through once, and keeps only what does not grow with the number of its finished calls.
import { afterReplyPart, type CallState } from '../../sessions/call-states.js';
import { hashId } from '../../sessions/ids.js';
import type { State } from '../../sessions/lifecycle.js';
import type { RecordedRequest } from '../../sessions/recorded.js';
import { JOURNAL_VERSION, type JournalEntry } from './entries.js';

export class BrokenJournal extends Error {}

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

export interface Summary {
  acquiredAtMs: number;
  calls: number;
  /** The state in which the session ended, if it has. */
  over: State | undefined;
  hasOverlapped: boolean;
  /** The workers that have held the session, and the addresses to avoid. */
  readonly held: Set<string>;
  /** The calls that have no whole reply, and the last ones, whose delivery no later entry confirms. */
  readonly unsettled: Map<number, UnsettledCall>;
  /** The calls that were sent again, or that opened an endless stream. */
  readonly replaced: Set<number>;
  /** The first call that got a reply, and the cookie that it was given. */
  first: { call: number; cookie: string | undefined } | undefined;
}

/** The fields are left out, since a client's cookie and trace IDs can change between two tries. */
export function digestOf({ method, target, body }: RecordedRequest): string {
  return hashId(`${method} ${target}\n${body}`);
}

export function effectOf(request: RecordedRequest, isSeed: boolean): Effect {
  if (request.hasMessages) return 'messages';
  return isSeed ? 'seed' : request.isSafe ? 'none' : 'change';
}

/** Throws BrokenJournal. */
export function* entriesOf(lines: Iterable<string>): Generator<JournalEntry> {
  let calls = -1;
  for (const line of lines) {
    let entry: JournalEntry | undefined;
    try {
      entry = JSON.parse(line);
    } catch {
      // Reported below.
    }
    if (!entry?.type) throw new BrokenJournal('it has a damaged line');
    if (calls < 0 && (entry.type !== 'start' || entry.version !== JOURNAL_VERSION))
      throw new BrokenJournal('it is from another release, or has lost its start');
    calls = Math.max(calls, 0);
    if (entry.type === 'call' && entry.call !== ++calls) throw new BrokenJournal(`it lacks call ${calls}`);
    yield entry;
  }
}

export function summarize(lines: Iterable<string>): Summary {
  const unsettled = new Map<number, UnsettledCall>();
  const summary: Summary = {
    ...{ acquiredAtMs: 0, calls: 0, over: undefined, hasOverlapped: false, first: undefined },
    ...{ held: new Set(), unsettled, replaced: new Set() },
  };
  for (const entry of entriesOf(lines)) {
    const call = 'call' in entry ? unsettled.get(entry.call) : undefined;
    if (entry.type === 'start') summary.acquiredAtMs = entry.acquiredAtMs;
    if (entry.type === 'start' || entry.type === 'try') summary.held.add(entry.worker);
    else if (entry.type === 'avoid') summary.held.add(entry.address);
    else if (entry.type === 'over') summary.over = entry.state;
    else if (entry.type === 'endless' && unsettled.delete(entry.call)) summary.replaced.add(entry.call);
    else if (entry.type === 'passing' && call) call.mayHavePassed = true;
    else if (entry.type === 'reply' && call) {
      call.state = afterReplyPart(call.state, !entry.reply.goesOn);
      summary.first ??= { call: entry.call, cookie: entry.reply.cookie };
    } else if (entry.type === 'call') {
      const { request, worker, replaces, isMarked, isSeed = false } = entry;
      if (replaces !== undefined && unsettled.delete(replaces)) summary.replaced.add(replaces);
      for (const [number, { state }] of unsettled)
        if (state === 'answered' && !entry.unsettled?.includes(number)) unsettled.delete(number);
      summary.calls = entry.call;
      summary.hasOverlapped ||= entry.unsettled !== undefined;
      const [digest, effect] = [digestOf(request), effectOf(request, isSeed)];
      unsettled.set(entry.call, {
        number: entry.call,
        worker,
        digest,
        effect,
        state: 'sent',
        mayHavePassed: !isMarked,
      });
    }
  }
  return summary;
}

/**
 * The calls that a replay leaves out. `awaited` are those that their clients will send again. Throws BrokenJournal if
 * any other call may have changed the session without a recorded reply.
 */
export function callsToOmit({ unsettled, replaced, first }: Summary, awaited: number[]): Set<number> {
  const omitted = new Set([...replaced, ...awaited]);
  for (const { number, effect, state } of unsettled.values()) {
    if (omitted.has(number) || state === 'answered' || effect === 'messages') continue;
    // A seed is safe to send again, so a seed without a reply counts for nothing once a later call has been answered.
    const isRepeatedSeed = effect === 'seed' && number < (first?.call ?? 0);
    if (effect !== 'none' && !isRepeatedSeed) throw new BrokenJournal(`call ${number} has no recorded reply`);
    omitted.add(number);
  }
  return omitted;
}
