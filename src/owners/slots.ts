// The file `in-flight`, which lists the sessions that have a call in doubt (sessions/call-states.ts).
// If the gateway is killed, nobody knows whether
// those calls ran, so the next gateway reads the file and loses those sessions.
import fs from 'node:fs';
import { isIdHash } from '../sessions/ids.js';
import { replaceFile } from '../system/files.js';

/** Marks the sessions that cannot be trusted if the gateway dies right now. */
export interface Slots {
  /** The hashes that the last gateway left marked. */
  leftOver(): string[];
  forgetLeftOver(): void;
  /** Throws if there is no slot and the disk has no room for more. */
  mark(idHash: string): number;
  clear(slot: number): void;
}

const SLOT_BYTES = 64;
const SLOTS_PER_GROWTH = 1024;

/**
 * One file of 64-byte slots, each an ID's hash or free. A write to the page cache survives SIGKILL, and the
 * space is taken beforehand, so that marking works on a full disk.
 */
export class SlotFile implements Slots {
  #fd: number;
  readonly #free: number[] = [];
  readonly #leftOver: string[] = [];
  readonly #stale: number[] = [];
  #count = 0;

  /** The last gateway's marks stay on disk until `forgetLeftOver`, in case this gateway dies before it has used them. */
  constructor(private readonly path: string) {
    this.#fd = fs.openSync(path, fs.constants.O_RDWR | fs.constants.O_CREAT, 0o600);
    const text = fs.readFileSync(this.#fd, 'latin1');
    this.#count = Math.floor(text.length / SLOT_BYTES);
    for (let slot = this.#count - 1; slot >= 0; slot--) {
      const content = text.slice(slot * SLOT_BYTES, (slot + 1) * SLOT_BYTES);
      if (isIdHash(content)) {
        this.#leftOver.push(content);
        this.#stale.push(slot);
      } else this.#free.push(slot);
    }
    if (this.#count === 0) this.#grow();
  }

  leftOver(): string[] {
    return this.#leftOver;
  }

  forgetLeftOver(): void {
    for (const slot of this.#stale.splice(0)) this.clear(slot);
    this.#leftOver.length = 0;
  }

  mark(idHash: string): number {
    if (this.#free.length === 0) this.#grow();
    const slot = this.#free.at(-1) as number;
    fs.writeSync(this.#fd, idHash, slot * SLOT_BYTES, 'latin1');
    this.#free.pop();
    return slot;
  }

  clear(slot: number): void {
    this.#free.push(slot);
    try {
      fs.writeSync(this.#fd, '-', slot * SLOT_BYTES, 'latin1');
    } catch {
      // A mark that stays only errs on the safe side.
    }
  }

  get wasRemoved(): boolean {
    return fs.fstatSync(this.#fd).nlink === 0;
  }

  /** Writes the file again if it has been removed. */
  restore(): void {
    if (!this.wasRemoved) return;
    const content = Buffer.alloc(this.#count * SLOT_BYTES);
    fs.readSync(this.#fd, content, 0, content.length, 0);
    replaceFile(this.path, content.toString('latin1'));
    const fd = fs.openSync(this.path, 'r+');
    fs.closeSync(this.#fd);
    this.#fd = fd;
  }

  close(): void {
    fs.closeSync(this.#fd);
    // The number may soon be another file's.
    this.#fd = -1;
  }

  #grow(): void {
    const blank = Buffer.alloc(SLOTS_PER_GROWTH * SLOT_BYTES, '-');
    const added = Math.floor(fs.writeSync(this.#fd, blank, 0, blank.length, this.#count * SLOT_BYTES) / SLOT_BYTES);
    if (added === 0) throw new Error('ENOSPC: no space left on device');
    for (let slot = this.#count + added - 1; slot >= this.#count; slot--) this.#free.push(slot);
    this.#count += added;
  }
}
