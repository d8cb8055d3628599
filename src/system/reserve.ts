// Room set aside in a runtime directory, so that a gateway can take the directory over when the disk is full.
// The reserve is a set of one-byte files. A disk can run out of inodes as well as blocks, and each file holds one of
// each.
import fs from 'node:fs';
import { join } from 'node:path';
import { ensureSubdirectory, removeQuietly } from './files.js';
import { codeOf } from './log.js';

/** A gateway's start needs the room of about four files, and frees most of that room again. */
const FILES = 12;

function reserveFiles(runtimeDir: string): string[] {
  return Array.from({ length: FILES }, (_, index) => join(runtimeDir, 'reserve', String(index)));
}

export function isDiskFull(error: unknown): boolean {
  // Node has no name for Linux's EDQUOT, a quota that is used up.
  return ['ENOSPC', 'EDQUOT'].includes(codeOf(error) ?? '') || (error as { errno?: number })?.errno === -122;
}

export function fillReserve(runtimeDir: string): void {
  for (const path of reserveFiles(runtimeDir).filter((file) => !fs.existsSync(file))) {
    try {
      ensureSubdirectory(join(runtimeDir, 'reserve'));
      fs.writeFileSync(path, '-', { mode: 0o600 });
    } catch (error) {
      removeQuietly(path);
      throw error;
    }
  }
}

/** Frees some room if `error` says that the disk is full. Returns whether the caller should try again. */
export function spendReserve(runtimeDir: string, error: unknown): boolean {
  const path = isDiskFull(error) ? reserveFiles(runtimeDir).findLast((file) => fs.existsSync(file)) : undefined;
  if (path !== undefined) fs.rmSync(path, { force: true });
  return path !== undefined;
}

/** Runs `write`. For as long as it fails on a full disk, frees a part of the reserve and runs it again. */
export function withReserve<Result>(runtimeDir: string, write: () => Result): Result {
  for (;;) {
    try {
      return write();
    } catch (error) {
      if (!spendReserve(runtimeDir, error)) throw error;
    }
  }
}
