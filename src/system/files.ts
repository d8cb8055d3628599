import fs from 'node:fs';
import { codeOf } from './log.js';

/** Never makes the parent, so that a late writer does not bring back a runtime directory that was removed. */
export function ensureSubdirectory(path: string): void {
  try {
    fs.mkdirSync(path, { mode: 0o700 });
  } catch (error) {
    if (codeOf(error) !== 'EEXIST') throw error;
  }
}

/** Replaces a file atomically: a reader, or the next run after a crash, finds either the old contents or the new. */
export function replaceFile(path: string, text: string): void {
  const scratch = `${path}.tmp`;
  try {
    fs.writeFileSync(scratch, text, { mode: 0o600 });
    fs.renameSync(scratch, path);
  } catch (error) {
    removeQuietly(scratch);
    throw error;
  }
}

/** For clearing up, where a failure must not hide the error that came before it. */
export function removeQuietly(path: string): void {
  try {
    fs.unlinkSync(path);
  } catch {
    // The file is gone already, or the next gateway clears it away.
  }
}

/** Undefined only if there is no such file. Any other failure throws, since the file may well exist. */
export function readIfPresent(path: string): string | undefined {
  try {
    return fs.readFileSync(path, 'utf8');
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return undefined;
    throw error;
  }
}
