// Turns one reply into the plain data that a journal keeps: a whole body, or events, or the hashes of pieces as they pass.
import { createHash } from 'node:crypto';
import type { MatchedRequest } from '../../front/matched-request.js';
import type { ReplyRecorder, ReplyToRecord } from '../../front/recorder.js';
import { canUnpack, Unpacker } from '../../front/unpacker.js';
import type { WholeEvents } from '../../front/whole-events.js';
import { endToEnd } from '../../proxy/fields.js';
import type { Gap } from '../../sessions/gaps.js';
import type { Recorded, RecordedEvent, RecordedReply } from '../../sessions/recorded.js';
import { sessionCookiesOf, valuesGivenIn } from '../given-values.js';
import { gapInMcpResult, isMcpResult, isNoise, type McpRequest, toolsInMcpResult } from '../mcp.js';
import { plainBody, recordBody } from '../replay/compare.js';

const NO_DATA = Buffer.alloc(0);

export class JournalReplyRecorder implements ReplyRecorder {
  hasNews = false;
  hasHadNews = false;
  #hasStarted = false;
  /** Once an MCP call has its result, the rest of its stream is only the end. */
  #result: 'due' | 'arrived' | 'recorded' = 'due';
  #events: RecordedEvent[] = [];
  #unpacker: Unpacker | undefined = undefined;
  #tools: RecordedReply['tools'] = undefined;
  #gap: Gap | undefined = undefined;

  constructor(
    private readonly request: MatchedRequest,
    private readonly reply: ReplyToRecord,
    private readonly events: WholeEvents | undefined,
    private readonly sessionCookie: string | undefined,
    private readonly mcp: () => McpRequest | undefined,
  ) {
    if (events) events.onEvent = (event) => this.headOnly || this.#onEvent(event);
  }

  get headOnly(): Recorded<RecordedReply> | undefined {
    if (this.reply.head.status === 101) return { ...this.#start(), events: [], goesOn: true };
    return this.reply.kind.isLeftOut ? 'skip' : undefined;
  }

  /** Whether the client's stream stands between two events, and has room for another. */
  get canAddEvent(): boolean {
    return (
      this.events?.isWhole === true &&
      this.#result !== 'recorded' &&
      this.reply.head.header('content-length') === undefined
    );
  }

  whole(body: Buffer, coding: string | undefined): Recorded<RecordedReply> {
    const { rules } = this.request.settings;
    const plain = plainBody(body, coding, rules.bodyBytes);
    this.#readResult(plain);
    return (
      this.#gap ?? Object.assign(this.#start(), recordBody(plain, rules.replay?.ignore ?? []), { tools: this.#tools })
    );
  }

  async part(pieces: Buffer[], hasEnded: boolean): Promise<Recorded<RecordedReply> | undefined> {
    if (this.#result === 'recorded') return undefined;
    const isLast = hasEnded || this.#result === 'arrived';
    if (isLast) this.#result = 'recorded';
    if (this.events?.isWhole === false) this.#gap ??= 'unreadable_reply';
    const content = this.events ? this.#takeEvents() : await this.#hash(pieces);
    const isFirst = !this.#hasStarted;
    this.#hasStarted = true;
    if (this.#gap) return this.#gap;
    if (!isFirst && !isLast && !(content.events?.length ?? content.piece?.[0])) return undefined;
    const isOpenEnded = (isFirst && this.reply.kind.isEndless) || undefined;
    return Object.assign(isFirst ? this.#start() : {}, content, { isOpenEnded, goesOn: !isLast || undefined });
  }

  #onEvent(event: RecordedEvent): void {
    const [, data, id] = event;
    if (this.#result === 'recorded') return;
    if (!isNoise(this.request.settings.rules, event)) {
      this.#events.push(event);
      this.hasNews = this.hasHadNews = true;
      this.#readResult(data);
      if (this.mcp()?.rpc.id !== undefined && this.#result === 'due' && isMcpResult(data)) this.#result = 'arrived';
    } else if (id !== undefined) {
      // A client resumes from the last ID that it has, so of several in a row only the last is kept.
      if (this.#events.at(-1)?.[0] === '') this.#events.pop();
      this.#events.push(['', NO_DATA, id]);
    }
  }

  #readResult(data: Buffer): void {
    const mcp = this.mcp();
    if (mcp?.listsTools) this.#tools ??= toolsInMcpResult(data);
    else if (mcp) this.#gap ??= gapInMcpResult(data);
  }

  #takeEvents(): RecordedReply {
    const content = { events: this.#events, tools: this.#tools };
    this.#events = [];
    this.#tools = undefined;
    this.hasNews = false;
    return content;
  }

  async #hash(pieces: Buffer[]): Promise<RecordedReply> {
    const coding = this.reply.head.header('content-encoding');
    const hash = createHash('sha256');
    let bytes = 0;
    this.#unpacker ??= new Unpacker(canUnpack(coding) ? coding : undefined);
    try {
      for (const piece of this.#gap ? [] : pieces) {
        this.#unpacker.write(piece);
        for (let plain = await this.#unpacker.read(); plain; plain = await this.#unpacker.read()) {
          bytes += plain.length;
          hash.update(plain);
        }
      }
      return { piece: [bytes, hash.digest('hex')] };
    } catch {
      this.#gap = 'unreadable_reply';
      return {};
    }
  }

  #start(): RecordedReply {
    const { head, found, addedFields } = this.reply;
    const { ids, minted, cookie } = found;
    const { status } = head;
    const fields = addedFields?.length ? endToEnd(head.fields, addedFields) : head.fields;
    const given = valuesGivenIn(
      fields,
      sessionCookiesOf(this.request.settings.rules, found.cookieName ?? this.sessionCookie),
    );
    if (ids.length === 0) return { status, given };
    return { status, given, ids, minted, cookie: cookie && `${cookie.name}=${cookie.value}` };
  }
}
