// Recovery as a front sees it (front/recorder.ts). It turns requests into the plain data that a journal keeps.
import type { MatchedRequest } from '../../front/matched-request.js';
import type { Recorder, Relay, RelayOwner, ReplyRecorder, ReplyToRecord, TryRecorder } from '../../front/recorder.js';
import type { RouterChannel } from '../../front/router-channel.js';
import type { WholeEvents } from '../../front/whole-events.js';
import type { AcceptedClientSide, AnswerWatch } from '../../proxy/exchange.js';
import { requestFields } from '../../proxy/fields.js';
import { NO_EXTENSIONS } from '../../proxy/message-socket.js';
import { decodeText, JsonText } from '../../rules/json.js';
import type { Gap } from '../../sessions/gaps.js';
import { INLINE_BODY_BYTES, type Recording, type RecoveryOrders } from '../../sessions/recorded.js';
import { removeQuietly } from '../../system/files.js';
import { appendLine } from '../journal/files.js';
import { type McpRequest, readMcpRequest } from '../mcp.js';
import { plainBody } from '../replay/compare.js';
import { MessageRelay } from './message-relay.js';
import { JournalReplyRecorder } from './reply-recorder.js';

/** Each part is a message to the primary and a write there, and other requests get their turn between two. */
const UPLOAD_PART_BYTES = 256 * 1024;
const NO_BODY = Buffer.alloc(0);

interface MarkFiles {
  append(path: string, line: string): void;
  remove(path: string): void;
}

/** Undefined unless the rules say that the app speaks MCP, and the request is one of its kind. */
function mcpRequestOf({ settings: { rules }, match, view }: MatchedRequest, body = view.body): McpRequest | undefined {
  if (rules.protocol !== 'mcp') return undefined;
  const { method } = view.head;
  if (method === 'GET' && view.head.header('mcp-session-id') !== undefined) return { rpc: { listens: true } };
  const plain = body && plainBody(body, view.head.header('content-encoding'), rules.bodyBytes);
  const json = plain && JsonText.tryParse(decodeText(plain));
  const { replay, safe } = match.route.spec;
  try {
    return json && readMcpRequest(json, replay !== undefined || safe === true);
  } catch {
    // Only a field that is far too large to be what it should be cannot be read.
    return { rpc: {}, instead: 'too_large' };
  }
}

export class JournalRecorder implements Recorder {
  /** What each request has been read as, since it is asked for at its admission and again for each try. */
  readonly #mcpRequests = new WeakMap<MatchedRequest, McpRequest>();

  /** `isApart` says that the front has a process of its own, and so passes a reply on a while after it was recorded. */
  constructor(
    private readonly isApart: boolean,
    private readonly files: MarkFiles = { append: appendLine, remove: removeQuietly },
  ) {}

  recordRequest(matched: MatchedRequest, { request, client }: AcceptedClientSide): Recording | undefined {
    const { call } = matched.match;
    const mcp = call.recording && mcpRequestOf(matched);
    if (mcp) this.#mcpRequests.set(matched, mcp);
    if (call.recording !== 'call' && call.recording !== 'messages') return call.recording;
    if (mcp?.instead) return mcp.instead;
    const { method, target, bodyBytes } = request;
    const isInline = bodyBytes >= 0 && bodyBytes <= INLINE_BODY_BYTES;
    const body = bodyBytes === 0 ? NO_BODY : isInline ? matched.view.body : undefined;
    if (isInline && !body) return bodyBytes > matched.settings.rules.bodyBytes ? 'too_large' : 'no_room';
    return {
      request: {
        method,
        target,
        fields: requestFields(request.fields, [], client),
        body,
        isSafe: call.isSafe || mcp?.rpc.listens || mcp?.rpc.cancels !== undefined || undefined,
        hasMessages: call.recording === 'messages' || undefined,
        rpc: mcp?.rpc,
      },
      marksDelivery: this.isApart,
    };
  }

  follow(request: MatchedRequest, orders: RecoveryOrders | undefined, router: RouterChannel): TryRecorder | undefined {
    const mcp = this.#mcpRequests.get(request);
    // Even an MCP call that no journal has may list tools.
    const isWanted = orders && (orders.isRecorded || mcp?.rpc.id !== undefined);
    return isWanted ? new JournalTryRecorder(request, orders, router, this.files, mcp) : undefined;
  }
}

class JournalTryRecorder implements TryRecorder {
  #reply: JournalReplyRecorder | undefined = undefined;

  constructor(
    private readonly request: MatchedRequest,
    private readonly orders: RecoveryOrders,
    private readonly router: RouterChannel,
    private readonly files: MarkFiles,
    private mcp: McpRequest | undefined,
  ) {}

  get requestFields(): string[] | undefined {
    return this.request.view.head.websocket ? NO_EXTENSIONS : undefined;
  }

  get needsSettling(): boolean {
    return this.mcp?.listsTools === true;
  }

  /** A call's question would be lost if it came before the client had opened another stream by itself. */
  get isRenewable(): boolean {
    const isResumed = this.request.view.head.header('last-event-id') !== undefined;
    // The new worker would give a resumed stream's events again.
    return (
      this.mcp?.rpc.listens === true && this.#reply?.canAddEvent === true && !(isResumed && this.#reply.hasHadNews)
    );
  }

  recordUpload(body: () => Buffer[] | Gap): Promise<void> | undefined {
    const { recording } = this.request.match.intent;
    const isDue = this.orders.isRecorded && typeof recording === 'object' && !recording.request.body;
    return isDue ? this.#recordUpload(body()) : undefined;
  }

  recordReply(reply: ReplyToRecord, events: WholeEvents | undefined, sessionCookie: string | undefined): ReplyRecorder {
    this.#reply = new JournalReplyRecorder(this.request, reply, events, sessionCookie, () => this.mcp);
    return this.#reply;
  }

  onPassing(): void {
    const mark = this.orders.deliveryMark;
    try {
      if (mark) this.files.append(mark.path, mark.line);
    } catch {
      // Without the mark, the journal would say that the client never got this reply.
      this.files.remove(mark?.path ?? '');
    }
  }

  relayMessages(
    client: AcceptedClientSide,
    fields: string[],
    owner: RelayOwner,
    answers: AnswerWatch | undefined,
  ): Relay | undefined {
    const { bodyBytes, replay } = this.request.settings.rules;
    const sockets = client.takeSockets?.(fields);
    return (
      sockets && new MessageRelay(sockets, this.router, Math.min(bodyBytes, replay?.maxBytes ?? 0), owner, answers)
    );
  }

  async #recordUpload(body: Buffer[] | Gap): Promise<void> {
    if (typeof body === 'string') return void (await this.router.record(body));
    // A body of unknown length has streamed past before it could be read.
    const late =
      this.mcp || this.request.settings.rules.protocol === undefined
        ? undefined
        : mcpRequestOf(this.request, Buffer.concat(body));
    this.mcp ??= late;
    if (late?.instead && late.instead !== 'skip') return void (await this.router.record(late.instead));
    let rpc = late?.rpc;
    for (const upload of partsOf(body)) {
      if (!(await this.router.record({ upload, rpc }))) return;
      rpc = undefined;
      await new Promise(setImmediate);
    }
  }
}

function* partsOf(pieces: Buffer[]): Generator<Buffer> {
  let part: Buffer[] = [];
  let bytes = 0;
  for (const piece of pieces) {
    for (let at = 0; at < piece.length; at += UPLOAD_PART_BYTES) {
      part.push(piece.subarray(at, at + UPLOAD_PART_BYTES));
      bytes += part.at(-1)?.length ?? 0;
      if (bytes < UPLOAD_PART_BYTES) continue;
      yield Buffer.concat(part);
      [part, bytes] = [[], 0];
    }
  }
  if (bytes > 0) yield Buffer.concat(part);
}
