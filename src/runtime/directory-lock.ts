// Makes one process the only writer of a runtime directory. Two gateways on one directory would each give the same ID
// to a worker of their own.
//
// A lock must be free at once after its holder is killed, so that a new gateway can adopt the workers. The usual way,
// removing a stale lock file and making a new one, lets two racers both win: one can remove the file that the other has
// just made. So each holder instead takes the next number in lock/, with link(), which only one process can do. The
// newest number is never removed, so a slow racer cannot win with an old one.
//
// A holder in this PID namespace is alive if its process is. One in another container, or from before a reboot, is alive
// while it keeps touching its heartbeat. On a network file system the heartbeat's time is cached and proves nothing, so a
// holder on another machine counts as alive until it has released the lock.
import fs from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import lockfile from 'proper-lockfile';
import { randomId } from '../sessions/ids.js';
import { networkFileSystem } from '../system/file-systems.js';
import { ensureSubdirectory, readIfPresent } from '../system/files.js';
import { codeOf } from '../system/log.js';
import { BOOT_ID, identify, isRunning, type ProcessIdentity, sharesOurPids } from '../system/process-identity.js';
import { withReserve } from '../system/reserve.js';

export const STALE_MS = 10_000;

export class DirectoryLocked extends Error {
  constructor(
    message: string,
    /** The time of the holder's last heartbeat, if that is the only sign that it lives. */
    readonly heartbeatMs?: number,
  ) {
    super(message);
  }
}

/** Earlier releases wrote no `host`. */
interface Holder extends ProcessIdentity {
  readonly host?: string;
}

function lockFiles(runtimeDir: string): string {
  return join(runtimeDir, 'lock');
}

function generations(runtimeDir: string): number[] {
  try {
    const names = fs.readdirSync(lockFiles(runtimeDir)).filter((name) => /^\d+$/.test(name));
    return names.map(Number).sort((a, b) => a - b);
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return [];
    throw error;
  }
}

function pathOf(runtimeDir: string, generation: number): string {
  return join(lockFiles(runtimeDir), String(generation));
}

function isOnThisMachine({ host, scope }: Holder): boolean {
  return host === hostname() || scope.startsWith(`${BOOT_ID} `);
}

/** The holder of one generation if it lives, and the error that says so. A read that fails throws. */
function livingHolder(
  runtimeDir: string,
  generation: number,
  stoppedHeartbeatMs?: number,
): { holder: Holder; refusal: DirectoryLocked } | undefined {
  const path = pathOf(runtimeDir, generation);
  const text = readIfPresent(path);
  let holder: Holder;
  try {
    holder = JSON.parse(text ?? '');
    if (typeof holder.scope !== 'string') return undefined;
  } catch {
    // A released lock is empty.
    return undefined;
  }
  const alive = (where: string, advice: string, heartbeatMs?: number) => {
    const message = `another gateway (pid ${holder.pid}${where}) is already running on ${runtimeDir}. ${advice}`;
    return { holder, refusal: new DirectoryLocked(message, heartbeatMs) };
  };
  const advice = 'Stop it, or use another runtime_dir.';
  if (sharesOurPids(holder)) return isRunning(holder) ? alive('', advice) : undefined;
  const network = networkFileSystem(runtimeDir);
  if (network && !isOnThisMachine(holder)) {
    return alive(
      ` on ${holder.host ?? 'another machine'}`,
      `That directory is on ${network}: give each machine a runtime_dir on a local disk. ` +
        `If the other machine is gone for good, remove ${lockFiles(runtimeDir)}.`,
    );
  }
  const heartbeatMs = fs.statSync(`${path}.lock`, { throwIfNoEntry: false })?.mtimeMs;
  if (heartbeatMs === undefined || heartbeatMs === stoppedHeartbeatMs || heartbeatMs < Date.now() - STALE_MS)
    return undefined;
  return alive(' in another container or on another machine', advice, heartbeatMs);
}

/** The process that holds a runtime directory now. */
export function directoryHolder(runtimeDir: string): ProcessIdentity | undefined {
  return livingHolder(runtimeDir, generations(runtimeDir).at(-1) ?? 0)?.holder;
}

/** False in a new directory, and in one whose lock has been removed. */
export function hasLockFile(runtimeDir: string): boolean {
  return generations(runtimeDir).length > 0;
}

/** Throws DirectoryLocked if there is a holder. `stoppedHeartbeatMs` is a heartbeat that the caller has seen stand still. */
export function lockDirectory(runtimeDir: string, stoppedHeartbeatMs?: number): DirectoryLock {
  const holder = JSON.stringify({ ...identify(process.pid), host: hostname() });
  return new DirectoryLock(runtimeDir, holder, acquire(runtimeDir, holder, stoppedHeartbeatMs));
}

function acquire(runtimeDir: string, holder: string, stoppedHeartbeatMs?: number): number {
  withReserve(runtimeDir, () => ensureSubdirectory(lockFiles(runtimeDir)));
  for (;;) {
    const newest = generations(runtimeDir).at(-1) ?? 0;
    const living = livingHolder(runtimeDir, newest, stoppedHeartbeatMs);
    if (living) throw living.refusal;
    if (!withReserve(runtimeDir, () => link(pathOf(runtimeDir, newest + 1), holder))) continue;
    const all = generations(runtimeDir);
    if (all.at(-1) !== newest + 1) continue;
    for (const older of all.slice(0, -1).map((generation) => pathOf(runtimeDir, generation))) {
      fs.rmSync(older, { force: true });
      fs.rmSync(`${older}.lock`, { force: true, recursive: true });
    }
    return newest + 1;
  }
}

function link(path: string, holder: string): boolean {
  const scratch = `${path}.${randomId()}.tmp`;
  try {
    fs.writeFileSync(scratch, holder, { mode: 0o600 });
    fs.linkSync(scratch, path);
    return true;
  } catch (error) {
    if (codeOf(error) !== 'EEXIST') throw error;
    return false;
  } finally {
    fs.rmSync(scratch, { force: true });
  }
}

export class DirectoryLock {
  #generation: number;
  #stopHeartbeat: (() => void) | undefined;

  constructor(
    private readonly runtimeDir: string,
    private readonly holder: string,
    generation: number,
  ) {
    this.#generation = generation;
    try {
      this.#beat();
    } catch {
      // Without a heartbeat, the PID still guards the directory within this host. `restore` tries again.
    }
  }

  get #path(): string {
    return pathOf(this.runtimeDir, this.#generation);
  }

  /** Whether another process has taken the directory. Throws if that cannot be found out just now. */
  isSuperseded(): boolean {
    const newest = generations(this.runtimeDir).at(-1);
    if (newest === undefined) return false;
    // After lock/ is removed the numbers start again, so the same number can be another holder's.
    return newest !== this.#generation || (readIfPresent(this.#path) ?? this.holder) !== this.holder;
  }

  /** Takes the lock again if its file has vanished, and keeps its heartbeat going. */
  restore(): void {
    if (!fs.existsSync(this.#path)) {
      this.#endHeartbeat();
      this.#generation = acquire(this.runtimeDir, this.holder);
    }
    if (!this.#stopHeartbeat) this.#beat();
  }

  release(): void {
    try {
      if (readIfPresent(this.#path) === this.holder) fs.truncateSync(this.#path);
    } catch {
      // The lock is then free once this process has exited.
    }
    this.#endHeartbeat();
  }

  #beat(): void {
    fs.rmSync(`${this.#path}.lock`, { force: true, recursive: true });
    // The library also calls a lock compromised after a long stall. Only `isSuperseded` tells whether it is lost.
    const onCompromised = () => {
      this.#stopHeartbeat = undefined;
    };
    const options = { stale: STALE_MS, update: 2000, realpath: false, onCompromised };
    this.#stopHeartbeat = withReserve(this.runtimeDir, () => lockfile.lockSync(this.#path, options));
  }

  #endHeartbeat(): void {
    try {
      this.#stopHeartbeat?.();
    } catch {
      // A heartbeat that cannot be removed goes stale.
    }
    this.#stopHeartbeat = undefined;
  }
}
