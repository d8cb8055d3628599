// Tells a process from a later process with the same PID, by recording its start time with the PID.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { hostname } from 'node:os';
import { codeOf } from './log.js';

export interface ProcessIdentity {
  readonly pid: number;
  readonly started: string;
  /** The boot and the PID namespace in which the PID has its meaning. */
  readonly scope: string;
}

export const HAS_PROC = fs.existsSync('/proc/self/stat');

/** Differs after every boot of the machine. Empty where the system has no such ID. */
export const BOOT_ID = HAS_PROC ? fs.readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim() : '';

const SCOPE = HAS_PROC ? `${BOOT_ID} ${fs.readlinkSync('/proc/self/ns/pid')}` : hostname();
const PS_TIMEOUT_MS = 5000;
/** The kernel sets this flag before it closes a dying process's sockets. */
const EXITING = 0x4;

export interface Stat {
  readonly parent: number;
  readonly group: number;
  readonly started: string;
  /** The address at which the stack begins, which a fork keeps and an exec changes. "0" if this user may not see it. */
  readonly image: string;
  readonly exiting: boolean;
}

/** Reads /proc/PID/stat. A zombie gives undefined. */
export function parseStat(text: string): Stat | undefined {
  // The program's name comes before the last bracket, and may hold anything.
  const fields = text.slice(text.lastIndexOf(')') + 2).split(' ', 26);
  if (fields[0] === 'Z' || fields[0] === 'X') return undefined;
  return {
    parent: Number(fields[1]),
    group: Number(fields[2]),
    started: fields[19] ?? '',
    image: fields[25] ?? '0',
    exiting: (Number(fields[6]) & EXITING) !== 0,
  };
}

/** Undefined if there is no such process. Throws if that cannot be found out. */
function startOf(pid: number): string | undefined {
  try {
    // This needs no descriptor, so a death is seen even when the gateway has none left.
    process.kill(pid, 0);
  } catch (error) {
    if (codeOf(error) !== 'EPERM') return undefined;
  }
  try {
    if (HAS_PROC) return parseStat(fs.readFileSync(`/proc/${pid}/stat`, 'utf8'))?.started;
    const env = { ...process.env, LC_ALL: 'C', TZ: 'UTC' };
    const options = { encoding: 'utf8', env, timeout: PS_TIMEOUT_MS } as const;
    const line = execFileSync('ps', ['-o', 'stat=,lstart=', '-p', String(pid)], options).trim();
    return line.startsWith('Z') ? undefined : line.replace(/^\S+\s+/, '');
  } catch (error) {
    const isGone = HAS_PROC
      ? ['ENOENT', 'ESRCH'].includes(codeOf(error) ?? '')
      : (error as { status?: number }).status === 1;
    if (isGone) return undefined;
    throw error;
  }
}

export function identify(pid: number): ProcessIdentity | undefined {
  const started = startOf(pid);
  return started === undefined ? undefined : { pid, started, scope: SCOPE };
}

/** Whether the identity's PID means the same process here as where the identity was recorded. */
export function sharesOurPids(identity: ProcessIdentity): boolean {
  return identity.scope === SCOPE || (!HAS_PROC && isRunning(identity));
}

export function isRunning(identity: ProcessIdentity): boolean {
  try {
    // Without /proc the scope is the host's name, which changes as a laptop moves between networks. The scope is
    // ignored there: the start is a full date and time, which together with the PID is proof enough.
    return (!HAS_PROC || identity.scope === SCOPE) && startOf(identity.pid) === identity.started;
  } catch {
    // Being out of descriptors is no proof of a death.
    return true;
  }
}
