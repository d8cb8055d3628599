// Tells the gateway's own shortages from a worker's faults. A step that fails for one says nothing about the worker,
// so it is reported as the gateway's trouble and tried again.
import { codeOf, messageOf } from '../system/log.js';
import type { ReportTrouble, TroubleKind } from '../system/troubles.js';

const KINDS: Record<string, TroubleKind> = {
  EMFILE: 'descriptors',
  ENFILE: 'descriptors',
  ENOSPC: 'disk',
  EDQUOT: 'disk',
};

/** What the start of a process can run into besides. */
const START_KINDS: Record<string, TroubleKind> = { ...KINDS, ENOMEM: 'memory', EAGAIN: 'processes' };

export function isStartShortage(error: unknown): boolean {
  return (codeOf(error) ?? '') in START_KINDS;
}

/** For a client, who is told no path. */
export function describeShortage(error: unknown): string {
  const code = codeOf(error) ?? '';
  return code in START_KINDS ? `the gateway is out of ${START_KINDS[code]} (${code})` : 'its files cannot be written';
}

export function isShortage(error: unknown): boolean {
  return (codeOf(error) ?? '') in KINDS;
}

/** `step` completes "cannot …". Any error that is no shortage is taken to come from a file in the runtime directory. */
export function reportFailure(onTrouble: ReportTrouble, step: string, error: unknown): void {
  onTrouble(START_KINDS[codeOf(error) ?? ''] ?? 'runtime_dir', `cannot ${step}: ${messageOf(error)}`);
}
