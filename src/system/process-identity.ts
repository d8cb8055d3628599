// Tells one process from a later one with the same PID.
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

const SCOPE = HAS_PROC
  ? `${fs.readFileSync('/proc/sys/kernel/random/boot_id', 'latin1').trim()} ${fs.readlinkSync('/proc/self/ns/pid')}`
  : hostname();

function startOf(pid: number): string | undefined {
  if (!HAS_PROC) {
    try {
      const env = { ...process.env, LC_ALL: 'C', TZ: 'UTC' };
      const line = execFileSync('ps', ['-o', 'stat=,lstart=', '-p', String(pid)], { encoding: 'utf8', env }).trim();
      return line.startsWith('Z') ? undefined : line.replace(/^\S+\s+/, '');
    } catch {
      return undefined;
    }
  }
  try {
    const stat = fs.readFileSync(`/proc/${pid}/stat`, 'latin1');
    // The program's name comes before the last bracket, and may hold anything.
    const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
    return fields[0] === 'Z' || fields[0] === 'X' ? undefined : fields[19];
  } catch (error) {
    if (codeOf(error) === 'ENOENT' || codeOf(error) === 'ESRCH') return undefined;
    throw error;
  }
}

export function identify(pid: number): ProcessIdentity | undefined {
  const started = startOf(pid);
  return started === undefined ? undefined : { pid, started, scope: SCOPE };
}

export function sharesOurPids(identity: ProcessIdentity): boolean {
  return identity.scope === SCOPE;
}

export function isRunning(identity: ProcessIdentity): boolean {
  try {
    return sharesOurPids(identity) && startOf(identity.pid) === identity.started;
  } catch {
    // Being out of descriptors is no proof of a death.
    return true;
  }
}
