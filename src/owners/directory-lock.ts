import fs from 'node:fs';
import { join } from 'node:path';
import lockfile from 'proper-lockfile';
import { randomId } from '../sessions/ids.js';
import { ensureSubdirectory } from '../system/files.js';
import { codeOf } from '../system/log.js';
import { identify, isRunning, type ProcessIdentity, sharesOurPids } from '../system/process-identity.js';

const STALE_MS = 10_000;

export class DirectoryLocked extends Error {}

export interface DirectoryLock {
  release(): void;
}

function generations(directory: string): number[] {
  const names = fs.existsSync(directory) ? fs.readdirSync(directory) : [];
  return names
    .filter((name) => /^\d+$/.test(name))
    .map(Number)
    .sort((a, b) => a - b);
}

function holderOf(path: string): ProcessIdentity | undefined {
  let holder: ProcessIdentity;
  try {
    holder = JSON.parse(fs.readFileSync(path, 'utf8'));
  } catch {
    return undefined;
  }
  // A PID means nothing in another container or on another host; there, only the heartbeat can tell.
  const alive = sharesOurPids(holder)
    ? isRunning(holder)
    : lockfile.checkSync(path, { stale: STALE_MS, realpath: false });
  return alive ? holder : undefined;
}

/** The process that holds a runtime directory now. */
export function directoryHolder(runtimeDir: string): ProcessIdentity | undefined {
  const directory = join(runtimeDir, 'lock');
  const newest = generations(directory).at(-1);
  return newest === undefined ? undefined : holderOf(join(directory, String(newest)));
}

/**
 * Makes this process the only writer of a runtime directory. Holders are numbered, and the next number is taken
 * with link(), since racing to replace a stale lock can have several winners. The newest number is never
 * removed, so a slow racer cannot win with an old one.
 */
export function lockDirectory(runtimeDir: string, onLost: () => void): DirectoryLock {
  const directory = join(runtimeDir, 'lock');
  ensureSubdirectory(directory);
  for (;;) {
    const newest = generations(directory).at(-1) ?? 0;
    const holder = holderOf(join(directory, String(newest)));
    if (holder) {
      throw new DirectoryLocked(
        `another gateway (pid ${holder.pid}) is already running on ${runtimeDir}. Stop it, or use another runtime_dir.`,
      );
    }
    const path = join(directory, String(newest + 1));
    if (!link(path)) continue;
    const all = generations(directory);
    if (all.at(-1) !== newest + 1) continue;
    for (const older of all.slice(0, -1)) {
      fs.rmSync(join(directory, String(older)), { force: true });
      fs.rmSync(join(directory, `${older}.lock`), { force: true, recursive: true });
    }
    return hold(path, () => generations(directory).at(-1) !== newest + 1, onLost);
  }
}

function link(path: string): boolean {
  const scratch = `${path}.${randomId()}.tmp`;
  try {
    fs.writeFileSync(scratch, JSON.stringify(identify(process.pid)), { mode: 0o600 });
    fs.linkSync(scratch, path);
    return true;
  } catch (error) {
    if (codeOf(error) !== 'EEXIST') throw error;
    return false;
  } finally {
    fs.rmSync(scratch, { force: true });
  }
}

function hold(path: string, isSuperseded: () => boolean, onLost: () => void): DirectoryLock {
  let stopHeartbeat = () => {};
  const beat = () => {
    try {
      stopHeartbeat = lockfile.lockSync(path, { stale: STALE_MS, update: 2000, realpath: false, onCompromised });
    } catch {
      // Without a heartbeat, the PID still guards the directory within this host.
    }
  };
  // A long stall also counts as compromised. Only a newer holder, or the directory's removal, really is.
  const onCompromised = () => {
    stopHeartbeat = () => {};
    if (isSuperseded()) onLost();
    else beat();
  };
  beat();
  return {
    release() {
      try {
        stopHeartbeat();
        fs.truncateSync(path);
      } catch {
        // The directory is gone, and the lock with it.
      }
    },
  };
}
