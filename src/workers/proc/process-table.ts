// What Linux's /proc says about processes. A process that is gone, or hidden from this user, gives nothing. Any other
// failure throws, so that a lack of descriptors is never read as a death.
// Files are read as UTF-8, for which Node has a way that takes half the time.
import fs from 'node:fs';
import { codeOf } from '../../system/log.js';
import { parseStat, type Stat } from '../../system/process-identity.js';

export function unlessAbsent<Result>(read: () => Result): Result | undefined {
  try {
    return read();
  } catch (error) {
    if (['ENOENT', 'ESRCH', 'EACCES', 'EPERM'].includes(codeOf(error) ?? '')) return undefined;
    throw error;
  }
}

/** Leaves out the kernel's own threads, which are most of the list on many machines, and slow to ask about. */
export function allPids(): number[] {
  const pids = fs.readdirSync('/proc').map(Number).filter(Number.isInteger);
  // PID 2 starts them all. In a container it is an ordinary process.
  const read = (file: string) => unlessAbsent(() => fs.readFileSync(`/proc/2/${file}`, 'utf8')) ?? '';
  const ofKernel = new Set(read('stat').startsWith('2 (kthreadd) ') ? parsePids(read('task/2/children')) : []);
  return pids.filter((pid) => !ofKernel.has(pid));
}

/** Undefined unless the process is running. */
export function statOf(pid: number): Stat | undefined {
  return unlessAbsent(() => parseStat(fs.readFileSync(`/proc/${pid}/stat`, 'utf8')));
}

/** Where its descriptors lead: a path, or a name such as `socket:[inode]`. */
export function openFiles(pid: number): Set<string> {
  return new Set(descriptorsOf(pid).flatMap((link) => targetOf(link) ?? []));
}

export function descriptorsOf(pid: number): string[] {
  return (unlessAbsent(() => fs.readdirSync(`/proc/${pid}/fd`)) ?? []).map((fd) => `/proc/${pid}/fd/${fd}`);
}

export function targetOf(link: string): string | undefined {
  return unlessAbsent(() => fs.readlinkSync(link));
}

/** Some kernels are built without the files that list a thread's children. */
export const LISTS_CHILDREN = fs.existsSync(`/proc/self/task/${process.pid}/children`);

export function childrenFiles(pid: number): string[] {
  const threads = unlessAbsent(() => fs.readdirSync(`/proc/${pid}/task`)) ?? [];
  return threads.map((thread) => `/proc/${pid}/task/${thread}/children`);
}

/** The names of the threads of a process's parent, apart from its main one. Empty where they cannot be read. */
export function otherThreadsOfParent(pid: number): string[] {
  try {
    const tasks = `/proc/${statOf(pid)?.parent}/task`;
    return fs
      .readdirSync(tasks)
      .map((thread) => fs.readFileSync(`${tasks}/${thread}/comm`, 'latin1'))
      .slice(1);
  } catch {
    return [];
  }
}

export function parsePids(text: string): number[] {
  return (text.match(/\d+/g) ?? []).map(Number);
}

export function childrenOf(pid: number): number[] {
  if (!LISTS_CHILDREN) return allPids().filter((other) => statOf(other)?.parent === pid);
  return childrenFiles(pid).flatMap((path) => parsePids(unlessAbsent(() => fs.readFileSync(path, 'utf8')) ?? ''));
}

export function withDescendants(pid: number): number[] {
  return [pid, ...childrenOf(pid).flatMap(withDescendants)];
}

export function ancestorsOf(pid: number): number[] {
  const parent = statOf(pid)?.parent;
  return parent ? [parent, ...ancestorsOf(parent)] : [];
}

/** On the wall clock, to within some 20 ms. */
export function startedAtMs({ started }: Pick<Stat, 'started'>): number {
  const upMs = Number.parseFloat(fs.readFileSync('/proc/uptime', 'utf8')) * 1000;
  // The kernel gives a start in hundredths of a second since the boot.
  return Date.now() - upMs + Number(started) * 10;
}
