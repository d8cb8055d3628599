// What kind of call a request is. This is the only place that works it out, and everyone else reads the result.
//
// `classify` judges by the request's head and its route. Some things only the reply can show, and `ReplyKind` adds
// those. Neither does I/O or keeps any state between requests.
import type { Intent } from '../sessions/intent.js';
import { INLINE_BODY_BYTES, type Recorded } from '../sessions/recorded.js';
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
   * What its session's journal keeps of it: the `call`, or a WebSocket's `messages`. Undefined if no journals are kept, or
   * it has nothing to do with any session.
   */
  readonly recording: Recorded<'call' | 'messages'> | undefined;
  /** The rules say that an event stream in reply to it is no part of the session's state. */
  readonly leavesOutStream: boolean;
  /**
   * How its body is kept for the journal, and to send it again after a rebuild. A body is `held` before the request is
   * admitted only if it is short, or must be read. Any other streams to the worker as ever, and is `copied` as it passes.
   */
  readonly keptBody: 'held' | 'copied' | undefined;
}

/** What a reply adds to its call's kind. Most replies are never asked, so their headers are read only on demand. */
export class ReplyKind {
  #isEventStream: boolean | undefined = undefined;

  constructor(
    private readonly call: CallKind,
    private readonly reply: Message & { readonly status: number },
  ) {}

  get isEventStream(): boolean {
    this.#isEventStream ??= /^text\/event-stream/i.test(this.reply.header('content-type') ?? '');
    return this.#isEventStream;
  }

  /** It is a WebSocket, or an event stream that may never end by itself. Nothing waits for such a reply. */
  get isEndless(): boolean {
    return this.reply.status === 101 || (this.call.expectsEndlessStream && this.isEventStream);
  }

  /** It is a stream that the journal leaves out, together with its request. */
  get isLeftOut(): boolean {
    return this.call.leavesOutStream && this.isEventStream;
  }
}

const READING_METHODS = ['GET', 'HEAD', 'OPTIONS'];

export function namesSession({ id, maybeIds }: Intent): boolean {
  return id !== undefined || maybeIds !== undefined;
}

export function mayStartInReply({ headLearners, bodyLearners, setsGatewayCookie }: Route): boolean {
  return headLearners.length + bodyLearners.length > 0 || setsGatewayCookie;
}

export function classify(rules: Rules, route: Route, intent: Intent, head: RequestHead): CallKind {
  const { safe, replay, lasts, endless } = route.spec;
  const { role } = intent;
  const isSeedOrClose = role === 'seed' || role === 'close';
  // Losing a session for every interrupted GET would cost more than it saves, so tracking gives a GET the benefit of the doubt.
  const isLikelySafe = safe ?? (replay === 'skip' || READING_METHODS.includes(head.method));
  const recording = rules.replay && recordingOf(rules, route, intent, head);
  return {
    isSafe: safe ?? head.method === 'OPTIONS',
    isTracked: intent.group !== undefined || (rules.loseInterrupted && !isSeedOrClose && !isLikelySafe),
    outlivesClient: (role === 'seed' && !lasts) || role === 'close' || intent.learnsAs === 'name',
    expectsEndlessStream: endless || head.method === 'GET',
    recording,
    leavesOutStream: endless === true || (safe === true && head.method === 'GET'),
    keptBody: recording && keptBodyOf(rules, recording, head),
  };
}

/** No header decides this, since a header is only the client's guess at what the app will do. */
function recordingOf(rules: Rules, route: Route, intent: Intent, head: RequestHead): CallKind['recording'] {
  const { replay, lasts } = route.spec;
  const isNamed = namesSession(intent);
  const mayLearnId = route.headLearners.length + route.bodyLearners.length > 0;
  // Any request of MCP may list the tools, which counts for all sessions.
  const mayConcernSession =
    isNamed || mayLearnId || intent.role === 'seed' || route.setsGatewayCookie || rules.protocol;
  if (!mayConcernSession) return undefined;
  // A call in which the worker makes up a session's ID has changed something, whatever its route says.
  if (replay === 'skip' && (isNamed || !mayLearnId)) return 'skip';
  if (replay === 'never') return 'never_route';
  if (head.websocket && replay === 'messages') return 'messages';
  if (head.websocket || lasts) return 'stream';
  return head.bodyBytes > (rules.replay?.maxBytes ?? 0) ? 'too_large' : 'call';
}

function keptBodyOf(rules: Rules, recording: CallKind['recording'], { bodyBytes }: RequestHead): CallKind['keptBody'] {
  if (bodyBytes === 0 || bodyBytes > (rules.replay?.maxBytes ?? 0)) return undefined;
  const isRead = rules.protocol !== undefined || (rules.idFields?.length ?? 0) > 0;
  const isWanted = recording === 'call' || recording === 'skip';
  if (bodyBytes > 0 && (isRead || (isWanted && bodyBytes <= INLINE_BODY_BYTES))) return 'held';
  return isWanted ? 'copied' : undefined;
}
