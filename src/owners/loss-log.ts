// `losses.jsonl` and `expiries.jsonl`: a line for each name of each session that was lost or expired, so that the cause can
// be looked up long after the owner file has gone. They hold hashes, and no ID. A full file becomes `NAME.old.jsonl`, in
// place of the last. Expiries are routine and many, so they have a file of their own, where they cannot push a loss out.
import fs from 'node:fs';
import { join } from 'node:path';
import { hashId, isHashStart } from '../sessions/ids.js';
import { readIfPresent } from '../system/files.js';
import type { OwnerRecord } from './listing.js';

/** Some 60,000 lines. */
const MAX_FILE_BYTES = 16 * 1024 * 1024;
const LOGS = ['losses', 'expiries'] as const;

export interface PastLoss extends Omit<OwnerRecord, 'session_id' | 'aliases'> {
  version: 1;
  worker: string | null;
  /** Why its worker went, if that is what lost it. */
  exit_reason?: string;
}

export class LossLog {
  readonly #unwritten = { losses: '', expiries: '' };

  constructor(
    private readonly runtimeDir: string,
    private readonly maxFileBytes = MAX_FILE_BYTES,
  ) {}

  /** A worker's sessions are lost together, and so are written together. */
  add(
    { hash, session_id: _id, aliases: _ids, ...rest }: OwnerRecord,
    worker: string | null,
    exitReason?: string,
  ): void {
    const log = rest.state === 'expired' ? 'expiries' : 'losses';
    const loss: PastLoss = { hash, version: 1, ...rest, worker, exit_reason: exitReason };
    if (this.#unwritten[log] === '') queueMicrotask(() => this.#write(log));
    this.#unwritten[log] += `\n${JSON.stringify(loss)}`;
  }

  /** Each line starts with its line break, so that one which a full disk has cut short spoils no other. */
  #write(log: (typeof LOGS)[number]): void {
    const path = join(this.runtimeDir, `${log}.jsonl`);
    try {
      const size = fs.statSync(path, { throwIfNoEntry: false })?.size ?? 0;
      if (size >= this.maxFileBytes) fs.renameSync(path, join(this.runtimeDir, `${log}.old.jsonl`));
      fs.appendFileSync(path, this.#unwritten[log], { mode: 0o600 });
    } catch {
      // The log and the owner file have the loss too, and a full disk is reported as the gateway's trouble.
    }
    this.#unwritten[log] = '';
  }
}

/** The latest loss or expiry of a session with this ID, or with a hash that starts so. */
export function findLoss(runtimeDir: string, idOrHash: string): PastLoss | undefined {
  const starts = [hashId(idOrHash), ...(isHashStart(idOrHash) ? [idOrHash] : [])];
  const lastIn = (name: string): PastLoss | undefined => {
    const text = `${readIfPresent(join(runtimeDir, name)) ?? ''}\n`;
    const at = Math.max(...starts.map((start) => text.lastIndexOf(`{"hash":"${start}`)));
    try {
      return at < 0 ? undefined : JSON.parse(text.slice(at, text.indexOf('\n', at)));
    } catch {
      return undefined;
    }
  };
  const found = LOGS.flatMap((log) => lastIn(`${log}.jsonl`) ?? lastIn(`${log}.old.jsonl`) ?? []);
  return found.sort((a, b) => b.changed_at.localeCompare(a.changed_at))[0];
}
