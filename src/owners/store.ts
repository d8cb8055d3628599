import fs from 'node:fs';
import { join } from 'node:path';
import { ensureSubdirectory, removeQuietly } from '../system/files.js';
import { codeOf, messageOf } from '../system/log.js';
import { BrokenOwnerFile, formatOwnerFile, type OwnerFile, parseOwnerFile } from './owner-file.js';
import type { SpareFiles } from './spare-files.js';

export const OWNERS_DIR = 'session-owners';

const READ = { encoding: 'utf8' } as const;
/** Updating each file's access time took up to a second of the adoption of 100,000 sessions. Only a file's owner may skip that. */
const READ_OWN = { ...READ, flag: (fs.constants.O_RDONLY | (fs.constants.O_NOATIME ?? 0)) as unknown as string };

export interface OwnerReader {
  names(): Iterable<string>;
  /** Throws BrokenOwnerFile. `listed` says that the file has just been seen in the gateway's own directory. */
  read(name: string, listed?: boolean): OwnerFile | undefined;
  pathOf(name: string): string;
}

/** The owner files. Each write happens whole or not at all. */
export interface OwnerStore extends OwnerReader {
  /** Fails if the name is taken. */
  create(name: string, file: OwnerFile): void;
  replace(name: string, file: OwnerFile): void;
  remove(name: string): void;
  /** Throws if the last write failed, and one would still fail now. */
  checkWritable(): void;
}

/**
 * Calls are synchronous: that is several times cheaper than the thread pool, and no request can slip in
 * between a decision and its record. Nothing is fsynced, since a power cut takes the workers' memory too.
 */
export class DiskStore implements OwnerStore {
  readonly directory: string;
  readonly #scratch: string;
  #isFailing = false;
  #wasMadeAgain = false;

  constructor(
    parent: string,
    private readonly spares?: SpareFiles,
  ) {
    this.directory = join(parent, OWNERS_DIR);
    this.#scratch = join(parent, 'owner.tmp');
  }

  /** The gateway calls this before its first write. */
  prepare(): void {
    fs.mkdirSync(this.directory, { recursive: true, mode: 0o700 });
    // A crash may have left the scratch file linked to an owner file, which writing through it would overwrite.
    fs.rmSync(this.#scratch, { force: true });
  }

  /** Whether the directory has been removed since `restoreDirectory`, even if a write has made it again. */
  get wasRemoved(): boolean {
    return this.#wasMadeAgain || !isPresent(this.directory);
  }

  restoreDirectory(): void {
    ensureSubdirectory(this.directory);
    this.#wasMadeAgain = false;
  }

  checkWritable(): void {
    if (this.#isFailing) this.tryWriting();
  }

  tryWriting(): void {
    this.#write('\n', () => fs.unlinkSync(this.#scratch));
  }

  exists(name: string): boolean {
    return isPresent(this.pathOf(name));
  }

  pathOf(name: string): string {
    return `${this.directory}/${name}`;
  }

  *names(): Iterable<string> {
    if (!isPresent(this.directory)) return;
    const directory = fs.opendirSync(this.directory, { bufferSize: 1024 });
    try {
      for (let entry = directory.readSync(); entry; entry = directory.readSync()) yield entry.name;
    } finally {
      directory.closeSync();
    }
  }

  read(name: string, listed = false): OwnerFile | undefined {
    const path = this.pathOf(name);
    // Asking first is cheaper than the exception, and most reads are of new IDs.
    if (!listed && !isPresent(path)) return undefined;
    try {
      return parseOwnerFile(fs.readFileSync(path, listed ? READ_OWN : READ), () => fs.statSync(path).mtimeMs);
    } catch (error) {
      const code = codeOf(error);
      if (code === 'ENOENT') return undefined;
      if (code === 'EPERM' && listed) return this.read(name);
      // Running out of descriptors or memory, or a failing disk, says nothing about the file.
      if (code === 'EISDIR' || code === 'EACCES') throw new BrokenOwnerFile(messageOf(error));
      throw error;
    }
  }

  create(name: string, file: OwnerFile): void {
    const text = formatOwnerFile(file);
    if (moveSpare(this.spares?.fill(text), this.pathOf(name), fs.linkSync)) return;
    this.#publish(name, text, fs.linkSync);
    fs.unlinkSync(this.#scratch);
  }

  replace(name: string, file: OwnerFile): void {
    const text = formatOwnerFile(file);
    const spare = this.spares?.fill(text);
    this.spares?.keep(this.pathOf(name), 'link');
    if (!moveSpare(spare, this.pathOf(name), fs.renameSync)) this.#publish(name, text, fs.renameSync);
  }

  remove(name: string): void {
    if (!this.#isFailing && this.spares?.keep(this.pathOf(name), 'rename')) return;
    try {
      fs.unlinkSync(this.pathOf(name));
    } catch (error) {
      if (codeOf(error) !== 'ENOENT') throw error;
    }
  }

  #publish(name: string, text: string, move: (from: string, to: string) => void): void {
    this.#write(text, () => {
      try {
        move(this.#scratch, this.pathOf(name));
      } catch (error) {
        if (codeOf(error) !== 'ENOENT') throw error;
        ensureSubdirectory(this.directory);
        this.#wasMadeAgain = true;
        move(this.#scratch, this.pathOf(name));
      }
    });
  }

  #write(text: string, then: () => void): void {
    try {
      fs.writeFileSync(this.#scratch, text, { encoding: 'utf8', mode: 0o600, flag: 'wx' });
      then();
      this.#isFailing = false;
    } catch (error) {
      this.#isFailing = true;
      removeQuietly(this.#scratch);
      // The disk may be full, and then needs their room.
      this.spares?.clear();
      throw error;
    }
  }
}

/** After a failure, the same write is tried with a new file, which reports the cause. */
function moveSpare(spare: string | undefined, path: string, move: (from: string, to: string) => void): boolean {
  if (spare === undefined) return false;
  try {
    move(spare, path);
    if (move === fs.linkSync) removeQuietly(spare);
    return true;
  } catch {
    removeQuietly(spare);
    return false;
  }
}

/** `fs.existsSync` would take any failure for an absence. */
function isPresent(path: string): boolean {
  return fs.statSync(path, { throwIfNoEntry: false }) !== undefined;
}
