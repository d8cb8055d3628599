// Reads as much of a reply's body as its rules and its journal need, before the client may see that much.

import type { ReplyHead, WorkerSide } from '../proxy/exchange.js';
import type { ReplyKind } from '../rules/classify.js';
import { EventReader } from '../rules/events.js';
import { decodeText, decompress } from '../rules/json.js';
import type { ReplyMatch } from '../rules/read-reply.js';
import { RefusalError } from '../sessions/refusals.js';
import { messageOf } from '../system/log.js';
import { settlesWithin } from '../system/wait.js';
import type { BudgetShare } from './body-budget.js';
import { isPacked, Unpacker } from './unpacker.js';
import type { WholeEvents } from './whole-events.js';

const TOO_LARGE =
  "The worker's reply was withheld: the rules read it, and it passes limits.body or limits.body_budget.";

const LONG_WAIT_MS = 500;
/** A server that stops this long in the middle of an event does not mean its client to wait for the rest. */
const UNFINISHED_EVENT_MS = 2000;
/** Hashing a longer body at once would hold other requests up. */
const MAX_HELD_FOR_RECOVERY = 8 * 1024 * 1024;

/** Where the body comes from, and where an event stream's early events go. */
export interface ReplyStream {
  readonly worker: WorkerSide;
  relayPart(pieces: Buffer[], flushed: () => void): void;
  /** False once the request has moved on, and may take no more of the budget. */
  isWanted(): boolean;
  /** The event that the rules look for has not come in time, and no other event is incomplete. */
  onLongWait(): void;
}

function readPlain(unpacker: Unpacker): Promise<Buffer | undefined> {
  return unpacker.read().catch((error) => Promise.reject(unreadable(error)));
}

function unreadable(error: unknown): RefusalError {
  return new RefusalError(
    'worker_failed',
    `The worker's reply was withheld, as it cannot be unpacked: ${messageOf(error)}.`,
  );
}

/** One read that can be waited for several times, each time for a limited while. */
class PatientRead {
  #pending: Promise<Buffer | undefined> | undefined = undefined;

  constructor(private readonly read: () => Promise<Buffer | undefined>) {}

  /** Gives null if no piece has come by the deadline. */
  async next(deadlineMs = Infinity): Promise<Buffer | undefined | null> {
    const pending = this.#pending ?? this.read();
    this.#pending = undefined;
    if (deadlineMs === Infinity || (await settlesWithin(pending, Math.max(0, deadlineMs - performance.now()))))
      return pending;
    this.#pending = pending;
    return null;
  }
}

export class ReplyBody {
  /** What has been read, and is still to be relayed. */
  pieces: Buffer[] = [];
  /** Whether the reply's last piece has been read. */
  hasEnded = false;
  readonly #fromWorker = new PatientRead(() => new Promise((resolve) => this.stream.worker.readReply(resolve)));
  readonly #source: PatientRead;
  /** NaN unless the pieces are those of a body of known length. */
  #bytesLeft: number;
  #onRelayed: (() => void) | undefined = undefined;

  /** With `events`, each piece is one or more whole events, unpacked. */
  constructor(
    private readonly reply: { readonly head: ReplyHead; readonly kind: ReplyKind; readonly found: ReplyMatch },
    private readonly stream: ReplyStream,
    private readonly share: BudgetShare,
    private readonly limitBytes: number,
    readonly events: WholeEvents | undefined,
  ) {
    this.#bytesLeft = events ? Number.NaN : Number(reply.head.header('content-length'));
    const unpacker = events && new Unpacker(reply.head.header('content-encoding'));
    this.#source = events && unpacker ? new PatientRead(() => this.#nextEvents(events, unpacker)) : this.#fromWorker;
  }

  /** The coding of `pieces`. */
  get coding(): string | undefined {
    return this.events ? undefined : this.reply.head.header('content-encoding');
  }

  /**
   * Most bodies arrive together with their heads. Such a body is taken in one step, which spares a timer and several waits
   * for each piece. Says whether it was. Call it before any other read.
   */
  takeIfArrived(): boolean {
    const { events, pieces, stream } = this;
    const bytes = stream.worker.arrivedBytes;
    if (bytes === undefined || (events && isPacked(this.reply.head.header('content-encoding')))) return false;
    if (!stream.isWanted() || !this.share.holdIfEasy(bytes, this.limitBytes)) return false;
    const take = (piece: Buffer | undefined) => {
      const passing = piece ? (events?.push(piece) ?? piece) : events?.isHolding && events.end();
      if (passing && passing.length > 0) pieces.push(passing);
      this.hasEnded = !piece;
    };
    while (!this.hasEnded) stream.worker.readReply(take);
    return true;
  }

  /** Says whether all of the body fitted. With `mustFit`, a body that is too large throws instead. */
  async holdWhole(mustFit: boolean): Promise<boolean> {
    for (let piece = await this.#next(); piece; piece = await this.#next()) {
      this.pieces.push(piece);
      if (this.#pay(piece.length)) continue;
      if (mustFit) throw new RefusalError('worker_failed', TOO_LARGE);
      return false;
    }
    return true;
  }

  /**
   * Holds the body back for a while, since a call can be sent again for as long as its client has seen nothing. Stops at
   * the body's end, once `isEnough`, or when the budget has little room. Says whether all of the body is held.
   */
  async holdAWhile(patienceMs: number, isEnough: () => boolean): Promise<boolean> {
    const deadlineMs = performance.now() + patienceMs;
    const maxBytes = Math.min(this.limitBytes, MAX_HELD_FOR_RECOVERY);
    while (!isEnough()) {
      const piece = await this.#next(deadlineMs);
      if (!piece) return piece === undefined;
      this.pieces.push(piece);
      if (!this.stream.isWanted() || !this.share.holdIfEasy(piece.length, maxBytes)) return false;
    }
    return false;
  }

  /** Passes each piece on at once, until `isEnough`. The piece that makes it so stays held. */
  async passUntil(isEnough: () => boolean): Promise<void> {
    while (!isEnough() && !this.hasEnded) {
      await this.#relayPieces();
      const piece = await this.#next();
      if (piece) this.pieces.push(piece);
    }
  }

  /** Passes the rest on, each piece once `mayPass` allows it. That also hears of the end. Says whether all has passed. */
  async pump(mayPass: (piece: Buffer | undefined, isLast: boolean) => Promise<boolean>): Promise<boolean> {
    while (!this.hasEnded) {
      await this.#relayPieces();
      const piece = (await this.#next()) ?? undefined;
      if (!this.stream.isWanted() || !(await mayPass(piece, this.hasEnded))) return false;
      if (piece) this.pieces.push(piece);
    }
    return this.stream.isWanted();
  }

  /** Gives the body that `holdWhole` has held to the rules. */
  readHeld(): void {
    const { kind, found } = this.reply;
    let text: string;
    try {
      text = decodeText(decompress(Buffer.concat(this.pieces), this.coding, this.limitBytes));
    } catch (error) {
      throw unreadable(error);
    }
    if (kind.isEventStream) new EventReader((data, event) => found.readText(data, event)).push(text);
    else found.readText(text);
  }

  /** Reads events until `isKnown`. Earlier events pass at once, as the worker may await the client's answer to them. */
  async readEvents(isKnown: () => boolean): Promise<void> {
    const check = () => {
      if (this.pieces.length > 0 && this.stream.isWanted()) timer.refresh();
      else this.stream.onLongWait();
    };
    const timer = setTimeout(check, LONG_WAIT_MS);
    await this.#readEventsUntil(isKnown).finally(() => clearTimeout(timer));
  }

  /** A client that has left will never take the events that wait for it, and reading must go on without it. */
  onClientLeft(): void {
    this.#onRelayed?.();
  }

  async #readEventsUntil(isKnown: () => boolean): Promise<void> {
    const events = new EventReader((data, event) => isKnown() || this.reply.found.readText(data, event));
    const text = new TextDecoder();
    const unpacker = new Unpacker(this.coding);
    let readAny = false;
    for (let piece = await this.#next(); piece; piece = await this.#next()) {
      this.pieces.push(piece);
      if (!this.#pay(piece.length)) throw new RefusalError('worker_failed', TOO_LARGE);
      unpacker.write(piece);
      for (let plain = await readPlain(unpacker); plain; plain = await readPlain(unpacker)) {
        if (isPacked(this.coding) && !this.#pay(plain.length)) throw unreadable('it passes limits.body');
        readAny = true;
        events.push(text.decode(plain, { stream: true }));
      }
      if (isKnown()) break;
      if (events.atBoundary && readAny) await this.#relayPieces();
    }
  }

  async #next(deadlineMs?: number): Promise<Buffer | undefined | null> {
    const piece = this.hasEnded ? undefined : await this.#source.next(deadlineMs);
    this.#bytesLeft -= piece?.length ?? 0;
    // A client takes a body of known length for whole at its last byte, so that piece must be recorded as the last.
    this.hasEnded = piece === undefined || this.#bytesLeft === 0;
    return piece;
  }

  async #nextEvents(events: WholeEvents, unpacker: Unpacker): Promise<Buffer | undefined> {
    for (;;) {
      for (let plain = await readPlain(unpacker); plain; plain = await readPlain(unpacker)) {
        const whole = events.push(plain);
        if (whole.length > 0) return whole;
      }
      const piece = await this.#fromWorker.next(events.isHolding ? performance.now() + UNFINISHED_EVENT_MS : Infinity);
      if (piece === null) return events.giveUp();
      if (piece === undefined) return events.isHolding ? events.end() : undefined;
      unpacker.write(piece);
    }
  }

  #pay(bytes: number): boolean {
    return this.stream.isWanted() && this.share.hold(bytes, this.limitBytes) === undefined;
  }

  async #relayPieces(): Promise<void> {
    await new Promise<void>((resolve) => {
      this.#onRelayed = resolve;
      if (this.stream.isWanted()) this.stream.relayPart(this.pieces, resolve);
    });
    this.share.releaseHeld();
    this.pieces = [];
  }
}
