// What kind of call a request is. This is the only place that works it out, and everyone else reads the result.
//
// `classify` judges by the request's head and its route. Some things only the reply can show, and `classifyReply` adds
// those. Both are pure functions.
import type { Intent } from '../sessions/intent.js';
import type { Message, RequestHead } from './request-view.js';
import type { Route, Rules } from './rules.js';

export interface CallKind {
  /** It is known to change no state. Many apps change state on a GET, so only OPTIONS counts unless a rule says so. */
  readonly isSafe: boolean;
  /** Its session is lost if it is interrupted or refused. */
  readonly isTracked: boolean;
  /** It runs on without its client, so that the record and the worker agree on its outcome. */
  readonly outlivesClient: boolean;
  /** An event stream in reply to it would end only when its client leaves. */
  readonly expectsEndlessStream: boolean;
  /**
   * What its session's journal keeps of it: the `call`, or a WebSocket's `messages`. `skip` leaves it out, and after
   * `never` the session cannot be rebuilt. Undefined if no journals are kept, or it has nothing to do with any session.
   */
  readonly recording: 'call' | 'messages' | 'skip' | 'never' | undefined;
  /** Its body is wanted for the journal, or to send it again after a rebuild. */
  readonly recoveryWantsBody: boolean;
}

export interface ReplyKind {
  readonly isEventStream: boolean;
  /** It is a WebSocket, or an event stream that may never end by itself. Nothing waits for such a reply. */
  readonly isEndless: boolean;
}

const READING_METHODS = ['GET', 'HEAD', 'OPTIONS'];

export function namesSession({ id, maybeIds }: Intent): boolean {
  return id !== undefined || maybeIds !== undefined;
}

export function classify(rules: Rules, route: Route, intent: Intent, head: RequestHead): CallKind {
  const { safe, replay, lasts, endless } = route.spec;
  const { role } = intent;
  const isSeedOrClose = role === 'seed' || role === 'close';
  // Losing a session for every interrupted GET would cost more than it saves, so tracking gives a GET the benefit of the doubt.
  const isLikelySafe = safe ?? (replay === 'skip' || READING_METHODS.includes(head.method));
  const recording = rules.replay && concernsSession(route, intent) ? recordingOf(route, head) : undefined;
  return {
    isSafe: safe ?? head.method === 'OPTIONS',
    isTracked: intent.group !== undefined || (rules.loseInterrupted && !isSeedOrClose && !isLikelySafe),
    outlivesClient: (role === 'seed' && !lasts) || role === 'close',
    expectsEndlessStream: endless || head.method === 'GET',
    recording,
    recoveryWantsBody: recording !== undefined && replay !== 'never' && head.bodyBytes <= (rules.replay?.maxBytes ?? 0),
  };
}

export function classifyReply(call: CallKind, reply: Message & { readonly status: number }): ReplyKind {
  const isEventStream = /^text\/event-stream/i.test(reply.header('content-type') ?? '');
  return { isEventStream, isEndless: reply.status === 101 || (isEventStream && call.expectsEndlessStream) };
}

/** Whether the request names a session, or may start one. */
function concernsSession({ headLearners, bodyLearners, setsGatewayCookie }: Route, intent: Intent): boolean {
  const mayLearnId = headLearners.length + bodyLearners.length > 0 || setsGatewayCookie;
  return namesSession(intent) || intent.role === 'seed' || mayLearnId;
}

function recordingOf({ spec: { replay, lasts } }: Route, head: RequestHead): CallKind['recording'] {
  if (replay === 'skip' || replay === 'never') return replay;
  // Such a stream never ends. It is cut at a rebuild, and its client opens another.
  if (head.method === 'GET' && !lasts && head.header('accept') === 'text/event-stream') return 'skip';
  if (head.websocket && replay === 'messages') return 'messages';
  return head.websocket || lasts ? 'never' : 'call';
}
