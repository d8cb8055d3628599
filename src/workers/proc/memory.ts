import fs from 'node:fs';
import os from 'node:os';
import { unlessAbsent, withDescendants } from './process-table.js';

const read = (path: string) => unlessAbsent(() => fs.readFileSync(path, 'utf8')) ?? '';
const sumOf = (field: RegExp, texts: string[]) =>
  texts.reduce((sum, text) => sum + 1024 * Number(field.exec(text)?.[1] ?? 0), 0) || undefined;

/** The resident memory of a process and its descendants. Undefined where the system does not show it, or not just now. */
export function residentBytes(pid: number): number | undefined {
  try {
    return sumOf(
      /^VmRSS:\s*(\d+)/m,
      withDescendants(pid).map((each) => read(`/proc/${each}/status`)),
    );
  } catch {
    return undefined;
  }
}

/** Their PSS, which shares each page out among the processes that have it. The kernel takes a good while to add that up. */
export async function proportionalBytes(pids: () => number[]): Promise<number | undefined> {
  try {
    const texts = pids().map((pid) => fs.promises.readFile(`/proc/${pid}/smaps_rollup`, 'utf8').catch(() => ''));
    return sumOf(/^Pss:\s*(\d+)/m, await Promise.all(texts));
  } catch {
    return undefined;
  }
}

/** What Linux could still give out, to the machine and to this process's control group. Caches count as free. */
export function freeMemoryBytes(): number {
  if (process.platform !== 'linux') return Infinity;
  const group = `/sys/fs/cgroup${/^0::(.*)$/m.exec(read('/proc/self/cgroup'))?.[1] ?? ''}`;
  const limit = Number.parseInt(read(`${group}/memory.max`), 10);
  if (Number.isNaN(limit)) return os.freemem();
  const stat = read(`${group}/memory.stat`).matchAll(/^(?:in)?active_file (\d+)/gm);
  const cached = [...stat].reduce((sum, [, bytes]) => sum + Number(bytes), 0);
  return Math.min(os.freemem(), limit - Number(read(`${group}/memory.current`)) + cached);
}
