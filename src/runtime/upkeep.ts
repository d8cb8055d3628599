// The gateway's check on what it needs itself, once a second: its descriptors, its disk, its code, and its runtime directory.
//
// A file that vanishes from the directory is written again from memory. If the directory itself goes, someone meant to
// end this gateway, and nothing is brought back. A removal of the whole directory begins by removing its files, so in a
// round that finds names newly missing, nothing is written: a file put back just then would make the removal fail.
import fs from 'node:fs';
import { join } from 'node:path';
import { isDirectoryGone } from '../system/file-systems.js';
import { removeQuietly } from '../system/files.js';
import { hashOfInstalledCode, MIXED_RELEASES, RUNNING_CODE } from '../system/installed-code.js';
import { codeOf, messageOf } from '../system/log.js';
import { fillReserve, isDiskFull } from '../system/reserve.js';
import { ReservedDescriptors } from '../system/reserved-descriptors.js';
import type { ReportTrouble } from '../system/troubles.js';
import type { DirectoryLock } from './directory-lock.js';

const ROUND_MS = 1000;
/** Looking at the installed code takes about a millisecond, so it is done less often. */
const ROUNDS_PER_CODE_CHECK = 5;
/** With fewer free blocks or inodes than this, a trial write finds out whether this user can have any. */
const NEARLY_FULL = 64;

export interface UpkeepOwner {
  /** By the name of what each one restores. */
  readonly restorers: Record<string, () => void | Promise<void>>;
  readonly onTrouble: ReportTrouble;
  /** The directory was removed, and perhaps made again. */
  onRemoved(): void;
  /** Another gateway has taken the directory's lock. */
  onSuperseded(): void;
}

export class Upkeep {
  /** The runtime directory, held open so that it can be told from a new one at the same path. */
  readonly directoryFd: number;
  readonly #reserved = new ReservedDescriptors();
  readonly #timer: NodeJS.Timeout;
  #names: string[] = [];
  #rounds = 0;
  #isCodeReplaced = false;

  constructor(
    private readonly runtimeDir: string,
    private readonly lock: DirectoryLock,
    private readonly owner: UpkeepOwner,
  ) {
    this.directoryFd = fs.openSync(runtimeDir, 'r');
    this.#timer = setInterval(() => this.round(), ROUND_MS).unref();
  }

  get isRemoved(): boolean {
    return this.#try('look at runtime_dir', () => isDirectoryGone(this.runtimeDir, this.directoryFd)) ?? false;
  }

  round(): void {
    this.#try('open a file', () => this.#reserved.check());
    this.#checkCode();
    const { isRemoved } = this;
    const isLost = isRemoved || this.#try('read its lock', () => this.lock.isSuperseded());
    if (isLost) {
      clearInterval(this.#timer);
      if (isRemoved) this.owner.onRemoved();
      else this.owner.onSuperseded();
    }
    // Nothing is written unless the lock is known to be ours.
    if (isLost !== false || this.#try('list runtime_dir', () => this.#hasLostNames()) !== false) return;
    this.#try('write its lock', () => this.lock.restore());
    for (const [what, restore] of Object.entries(this.owner.restorers)) {
      this.#try(`restore ${what}`, restore)?.catch((error) => this.#report(`restore ${what}`, error));
    }
    this.#try('write to runtime_dir', () => this.#checkDisk());
  }

  /** For the next gateway's sake, without the round's pause after files have vanished. */
  restoreNow(): void {
    this.#names = [];
    this.round();
  }

  stop(): void {
    clearInterval(this.#timer);
    this.#reserved.release();
    fs.closeSync(this.directoryFd);
  }

  #hasLostNames(): boolean {
    const before = this.#names;
    this.#names = fs.readdirSync(this.runtimeDir).filter((name) => !name.endsWith('.tmp'));
    return before.some((name) => !this.#names.includes(name));
  }

  #checkDisk(): void {
    fillReserve(this.runtimeDir);
    const { bavail, files, ffree } = fs.statfsSync(this.runtimeDir);
    if (bavail >= NEARLY_FULL && (files === 0 || ffree >= NEARLY_FULL)) return;
    const trial = join(this.runtimeDir, 'trial.tmp');
    try {
      fs.writeFileSync(trial, '-', { mode: 0o600 });
    } finally {
      removeQuietly(trial);
    }
  }

  #checkCode(): void {
    if (++this.#rounds % ROUNDS_PER_CODE_CHECK === 0 || this.#isCodeReplaced) {
      const installed = this.#try('read its own code', hashOfInstalledCode);
      if (installed !== undefined) this.#isCodeReplaced = installed !== RUNNING_CODE;
    }
    if (this.#isCodeReplaced) this.owner.onTrouble('release', MIXED_RELEASES);
  }

  /** Undefined if it failed, which is then reported. */
  #try<Result>(what: string, action: () => Result): Result | undefined {
    try {
      return action();
    } catch (error) {
      this.#report(what, error);
      return undefined;
    }
  }

  #report(what: string, error: unknown): void {
    const cause = `the gateway cannot ${what}: ${messageOf(error)}`;
    if (codeOf(error) === 'EMFILE' || codeOf(error) === 'ENFILE')
      this.owner.onTrouble('descriptors', `${cause}. Raise the limit on open files (ulimit -n, LimitNOFILE)`);
    else this.owner.onTrouble(isDiskFull(error) ? 'disk' : 'runtime_dir', cause);
  }
}
