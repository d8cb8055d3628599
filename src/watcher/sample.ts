// A front's part in finding missing rules: it copies some of the exchanges that name no session, and hands them to the
// primary (see links.ts). Copying never holds a byte back, and a request that names a session is looked at only
// if that session is not found.
import type { ReplyHead, RequestHead, Tap } from '../proxy/exchange.js';

/** A longer body is left out of its sample. */
const MAX_BODY_BYTES = 64 * 1024;
const MAX_OPEN_SAMPLES = 64;
/** Of an event stream, only this many pieces are looked at. */
const FIRST_PIECES = 4;

// What one front may sample in each period. One busy route leaves room for the others.
const PERIOD_MS = 100;
const SAMPLES_PER_PERIOD = 60;
const SAMPLES_PER_ROUTE = 20;
const BYTES_PER_PERIOD = 128 * 1024;

/** One exchange, as plain data. A body has one character for each byte, and is null if it was too long. */
export interface Sample {
  /** Whether the request was in an earlier sample too, as that of an event stream is. */
  readonly isRepeat: boolean;
  /** Whether the request matched none of the rules' routes. */
  readonly isUnmatched: boolean;
  /** The request named a session and was refused as lost, so it has no reply. */
  readonly isLost?: true;
  readonly request: { method: string; target: string; fields: string[]; body: string | null };
  readonly reply: { status?: number; fields: string[]; body: string | null };
}

export function bytesOf({ request, reply }: Sample): number {
  const texts = [request.target, request.body, reply.body, ...request.fields, ...reply.fields];
  return texts.reduce((sum, text) => sum + (text?.length ?? 0), 0);
}

function append(body: string | null, piece: Buffer): string | null {
  return body === null || body.length + piece.length > MAX_BODY_BYTES ? null : body + piece.toString('latin1');
}

/** Collects one sample while its exchange runs. */
export class OpenSample implements Tap {
  #onClose: (() => void) | undefined;
  /** Set for an event stream, whose first events cannot wait for its end. */
  #piecesLeft: number | undefined = undefined;

  constructor(
    private readonly sample: Sample,
    private readonly report: (sample: Sample) => void,
    onClose: () => void,
  ) {
    this.#onClose = onClose;
  }

  onRequestPiece(piece: Buffer): void {
    if (this.#onClose) this.sample.request.body = append(this.sample.request.body, piece);
  }

  onReplyHead({ fields, status }: ReplyHead, isEventStream: boolean): void {
    Object.assign(this.sample.reply, { status, fields });
    if (status === 101) this.close();
    if (!isEventStream) return;
    // A stream can stay silent for hours, and must not keep the place of another sample.
    this.close();
    this.#piecesLeft = FIRST_PIECES;
  }

  onReplyPiece(piece: Buffer): void {
    const { reply } = this.sample;
    if (this.#onClose) reply.body = append(reply.body, piece);
    else if (this.#piecesLeft) {
      this.#piecesLeft--;
      reply.body = append(reply.body, piece);
      this.report({ ...this.sample, isRepeat: true, reply: { ...reply } });
    }
  }

  close(): void {
    if (!this.#onClose) return;
    this.#onClose();
    this.#onClose = undefined;
    this.report({ ...this.sample, reply: { ...this.sample.reply } });
  }
}

/** Decides which exchanges are sampled, within fixed bounds of memory and CPU. */
export class Sampler {
  readonly #report: (sample: Sample) => void;
  readonly #open = new Set<OpenSample>();
  readonly #countByRoute = new Map<string, number>();
  #period = { endsAtMs: 0, samples: 0, bytes: 0 };

  constructor(report: (sample: Sample) => void) {
    this.#report = (sample) => {
      this.#period.bytes += bytesOf(sample);
      report(sample);
    };
  }

  /** Undefined if this exchange is not to be sampled. */
  begin(head: RequestHead, isUnmatched: boolean, heldBody: Buffer | undefined): OpenSample | undefined {
    if (!this.#hasRoom(head)) return undefined;
    // Slow exchanges must not blind the sampler, so the oldest gives way, with what it has.
    if (this.#open.size >= MAX_OPEN_SAMPLES) this.#open.values().next().value?.close();
    const { method, target, fields } = head;
    const request = { method, target, fields, body: heldBody ? append('', heldBody) : '' };
    const sample = { isRepeat: false, isUnmatched, request, reply: { fields: [], body: '' } };
    const open: OpenSample = new OpenSample(sample, this.#report, () => this.#open.delete(open));
    this.#open.add(open);
    return open;
  }

  /** Its ID may come from a reply in which no rule learns it. */
  onLost(head: RequestHead, body: Buffer | undefined): void {
    if (!this.#hasRoom(head)) return;
    const { method, target, fields } = head;
    const request = { method, target, fields, body: body ? append('', body) : '' };
    this.#report({
      isRepeat: false,
      isUnmatched: false,
      isLost: true,
      request,
      reply: { status: 404, fields: [], body: '' },
    });
  }

  #hasRoom({ method, target }: RequestHead): boolean {
    const nowMs = performance.now();
    if (nowMs >= this.#period.endsAtMs) {
      this.#period = { endsAtMs: nowMs + PERIOD_MS, samples: 0, bytes: 0 };
      this.#countByRoute.clear();
    }
    if (this.#period.samples >= SAMPLES_PER_PERIOD || this.#period.bytes >= BYTES_PER_PERIOD) return false;
    const route = method + /^\/?[^/?]{0,32}/.exec(target)?.[0];
    const count = this.#countByRoute.get(route) ?? 0;
    if (count >= SAMPLES_PER_ROUTE) return false;
    this.#countByRoute.set(route, count + 1);
    this.#period.samples++;
    return true;
  }
}
