// Keeps the owner files equal to the sessions in memory when something else removes them, as a cleaner of /tmp does.
//
// The gateway routes from memory, so a missing file does no harm until the next gateway adopts the sessions. The check
// looks for a few files each second. Once it has missed one, it waits for its next turn, so as not to get in the way of
// someone who is removing the whole directory. Then it goes through all the files without a pause.
import { codeOf, messageOf } from '../system/log.js';
import type { ReportTrouble } from '../system/troubles.js';
import type { SlotFile } from './slot-file.js';
import type { DiskStore } from './store.js';
import type { Table } from './table.js';

const FILES_PER_SLICE = 200;

export class FileCheck {
  #hashes: Iterator<string> | undefined;
  #isRestoring = false;
  #hasMissedFile = false;

  constructor(
    private readonly table: Table,
    private readonly store: DiskStore,
    private readonly slots: SlotFile,
    private readonly onTrouble: ReportTrouble,
  ) {}

  /** Call it once a second. It also finds out whether a new session could be recorded now. */
  check(): void {
    this.#reporting(() => {
      if (this.#hasMissedFile) this.#restore();
      else this.#hasMissedFile = this.store.wasRemoved || this.slots.wasRemoved;
      this.store.tryWriting();
      if (!this.#isRestoring) this.#lookAtSlice();
    });
  }

  /** Writes some of the missing files, and says whether more may be waiting. */
  restoreSome(): boolean {
    if (this.#isRestoring) this.#reporting(() => this.#lookAtSlice());
    return this.#isRestoring;
  }

  #lookAtSlice(): void {
    this.#hashes ??= this.table.hashes();
    for (let left = FILES_PER_SLICE; left > 0; left--) {
      const { value: hash, done } = this.#hashes.next();
      if (done) {
        this.#hashes = undefined;
        this.#isRestoring = false;
        return;
      }
      if (!this.table.has(hash) || this.store.exists(hash)) continue;
      if (this.#isRestoring) this.table.restoreFile(hash);
      else this.#hasMissedFile = true;
    }
  }

  #restore(): void {
    this.onTrouble('runtime_dir', 'owner files or the file in-flight were removed, and are written again from memory');
    this.store.restoreDirectory();
    this.slots.restore();
    this.#hasMissedFile = false;
    this.#hashes = undefined;
    this.#isRestoring = true;
  }

  #reporting(work: () => void): void {
    try {
      work();
    } catch (error) {
      this.#isRestoring = false;
      const code = codeOf(error);
      const kind = code === 'EMFILE' || code === 'ENFILE' ? 'descriptors' : code === 'ENOENT' ? 'runtime_dir' : 'disk';
      this.onTrouble(kind, `cannot write owner files, so new sessions are refused: ${messageOf(error)}`);
    }
  }
}
