// `losses.jsonl`: a line for each name of each session that was lost or expired, so that the cause can be looked up long
// after the owner file has gone. It holds hashes, and no ID. A full file becomes `losses.old.jsonl`, in place of the last.
import fs from 'node:fs';
import { join } from 'node:path';
import { hashId, isHashStart } from '../sessions/ids.js';
import type { Cause, Session, State } from '../sessions/lifecycle.js';
import { readIfPresent } from '../system/files.js';

/** Some 65,000 lines. */
const MAX_FILE_BYTES = 16 * 1024 * 1024;
const [NEWER, OLDER] = ['losses.jsonl', 'losses.old.jsonl'];

export interface PastLoss {
  hash: string;
  version: 1;
  state: State;
  cause: Cause | null;
  owner: string;
  worker: string | null;
  acquired_at: string;
  changed_at: string;
}

export function recordOf(hash: string, session: Session, worker: string | null): PastLoss {
  const { state, cause = null, owner, acquiredAtMs, changedAtMs } = session;
  const [acquired_at = '', changed_at = ''] = [acquiredAtMs, changedAtMs].map((ms) => new Date(ms).toISOString());
  return { hash, version: 1, state, cause, owner, worker, acquired_at, changed_at };
}

export class LossLog {
  #unwritten = '';

  constructor(
    private readonly runtimeDir: string,
    private readonly maxFileBytes = MAX_FILE_BYTES,
  ) {}

  /** A worker's sessions are lost together, and so are written together. */
  add(hash: string, session: Session, worker: string | null): void {
    if (this.#unwritten === '') queueMicrotask(() => this.#write());
    this.#unwritten += `\n${JSON.stringify(recordOf(hash, session, worker))}`;
  }

  /** Each line starts with its line break, so that one which a full disk has cut short spoils no other. */
  #write(): void {
    const path = join(this.runtimeDir, NEWER);
    try {
      const size = fs.statSync(path, { throwIfNoEntry: false })?.size ?? 0;
      if (size >= this.maxFileBytes) fs.renameSync(path, join(this.runtimeDir, OLDER));
      fs.appendFileSync(path, this.#unwritten, { mode: 0o600 });
    } catch {
      // The log and the owner file have the loss too, and a full disk is reported as the gateway's trouble.
    }
    this.#unwritten = '';
  }
}

/** The latest loss of a session with this ID, or with a hash that starts so. */
export function findLoss(runtimeDir: string, idOrHash: string): PastLoss | undefined {
  const starts = [hashId(idOrHash), ...(isHashStart(idOrHash) ? [idOrHash] : [])];
  for (const name of [NEWER, OLDER]) {
    const text = readIfPresent(join(runtimeDir, name)) ?? '';
    const at = Math.max(...starts.map((start) => text.lastIndexOf(`{"hash":"${start}`)));
    const line = at < 0 ? undefined : /^[^\n]*\}/.exec(text.slice(at, at + 1024))?.[0];
    if (line) return JSON.parse(line);
  }
  return undefined;
}
