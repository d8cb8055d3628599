import fs from 'node:fs';
import { unlessAbsent, withDescendants } from './process-table.js';

/** The resident memory of a process and its descendants. Undefined where the system does not show it, or not just now. */
export function residentBytes(pid: number): number | undefined {
  const kibibytesOf = (each: number) =>
    Number(
      /^VmRSS:\s*(\d+)/m.exec(unlessAbsent(() => fs.readFileSync(`/proc/${each}/status`, 'latin1')) ?? '')?.[1] ?? 0,
    );
  try {
    return withDescendants(pid).reduce((sum, each) => sum + 1024 * kibibytesOf(each), 0) || undefined;
  } catch {
    return undefined;
  }
}
