// The marks in the file `in-flight`, which name the sessions that have a call in doubt (sessions/call-states.ts).
// If the gateway is killed, nobody knows whether those calls ran, so the next gateway reads the file and loses those sessions.
//
// The file has slots of 64 bytes, each an ID's hash or free. Slots change in memory, and all the changes of one turn of the
// event loop are then written together, which mostly takes one system call. That is safe by two rules:
//
// - A request whose mark was only gathered is not sent until `afterWrite` has called back.
// - A mark that is cleared late only errs on the safe side.
//
// A kill can come between two pages of one batch. So a mark that takes another's place is made with `mark`, which
// has written it before the other is cleared.
import { isIdHash } from '../sessions/ids.js';

const SLOT_BYTES = 64;
const SLOTS_PER_GROWTH = 1024;
const FREE = '-'.charCodeAt(0);

export interface SlotStorage {
  /** A kill cannot tear a write that stays within one page. */
  readonly pageBytes: number;
  read(): Buffer;
  /** Gives how many bytes were written. */
  write(bytes: Buffer, position: number): number;
}

export interface WriteListener {
  /** With a failure, the gathered marks may not be on disk. */
  onMarksWritten(failure: unknown): void;
}

export class Slots {
  /** What the file is to hold. Its space is taken beforehand, so that marking works on a full disk. */
  #content: Buffer;
  /** One byte for each slot, which is 0 if the slot is free. The lowest is taken first, so that few pages change. */
  #taken: Buffer;
  readonly #changedPages: number[] = [];
  readonly #listeners: WriteListener[] = [];
  readonly #leftOver = new Map<number, string>();
  #isScheduled = false;

  /** The last gateway's marks stay on disk until `forgetLeftOver`, in case this gateway dies before it has used them. */
  constructor(
    private readonly storage: SlotStorage,
    private readonly atEndOfTurn: (task: () => void) => void,
  ) {
    const content = storage.read();
    this.#taken = Buffer.alloc(Math.floor(content.length / SLOT_BYTES));
    this.#content = content.subarray(0, this.#taken.length * SLOT_BYTES);
    for (let slot = 0; slot < this.#taken.length; slot++) {
      const text = content.toString('latin1', slot * SLOT_BYTES, (slot + 1) * SLOT_BYTES);
      if (isIdHash(text)) this.#leftOver.set(slot, text);
      this.#taken[slot] = Number(this.#leftOver.has(slot));
    }
    if (this.#taken.length === 0) this.#grow();
  }

  /** The hashes that the last gateway left marked. */
  leftOver(): string[] {
    return [...this.#leftOver.values()];
  }

  forgetLeftOver(): void {
    for (const slot of this.#leftOver.keys()) this.clear(slot);
    this.#leftOver.clear();
    this.tryToWrite();
  }

  /** The mark is on disk when this returns. It throws, and takes no slot, if the disk fails. */
  mark(idHash: string): number {
    const slot = this.gather(idHash);
    try {
      this.write();
    } catch (error) {
      this.clear(slot);
      throw error;
    }
    return slot;
  }

  /** The mark is written at the end of the turn. It throws if there is no free slot, and the disk has no room for more. */
  gather(idHash: string): number {
    let slot = this.#taken.indexOf(0);
    if (slot < 0) slot = this.#grow();
    this.#taken[slot] = 1;
    this.#content.write(idHash, slot * SLOT_BYTES, 'latin1');
    this.#changed(slot);
    return slot;
  }

  /** The slot is free on disk at the end of the turn. */
  clear(slot: number): void {
    this.#taken[slot] = 0;
    this.#content[slot * SLOT_BYTES] = FREE;
    this.#changed(slot);
  }

  /** Call it in the turn in which the listener's mark was gathered. */
  afterWrite(listener: WriteListener): void {
    this.#listeners.push(listener);
  }

  /** Writes all changes now. If it throws, the next write tries them again. */
  write(): void {
    const { storage } = this;
    for (let page = this.#changedPages.at(-1); page !== undefined; page = this.#changedPages.at(-1)) {
      const bytes = this.#content.subarray(page * storage.pageBytes, (page + 1) * storage.pageBytes);
      if (storage.write(bytes, page * storage.pageBytes) < bytes.length) throw noSpace();
      this.#changedPages.pop();
    }
  }

  /** Like `write`, but gives the failure instead of throwing it. */
  tryToWrite(): unknown {
    try {
      return this.write();
    } catch (error) {
      return error;
    }
  }

  #changed(slot: number): void {
    const page = Math.floor((slot * SLOT_BYTES) / this.storage.pageBytes);
    if (!this.#changedPages.includes(page)) this.#changedPages.push(page);
    if (!this.#isScheduled) this.atEndOfTurn(this.#endTurn);
    this.#isScheduled = true;
  }

  readonly #endTurn = (): void => {
    const failure = this.tryToWrite();
    this.#isScheduled = false;
    for (const listener of this.#listeners.splice(0)) listener.onMarksWritten(failure);
  };

  /** Gives the first new slot. */
  #grow(): number {
    const count = this.#taken.length;
    const blank = Buffer.alloc(SLOTS_PER_GROWTH * SLOT_BYTES, FREE);
    const added = Math.floor(this.storage.write(blank, this.#content.length) / SLOT_BYTES);
    if (added === 0) throw noSpace();
    this.#content = Buffer.concat([this.#content, blank], (count + added) * SLOT_BYTES);
    this.#taken = Buffer.concat([this.#taken, Buffer.alloc(added)]);
    return count;
  }
}

function noSpace(): Error {
  return new Error('ENOSPC: no space left on device');
}
