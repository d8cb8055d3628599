// Finds and ends a worker's processes. No PID is signalled unless it is known to be the worker's.
import fs from 'node:fs';
import { codeOf } from '../../system/log.js';
import { HAS_PROC, identify, isRunning, type ProcessIdentity } from '../../system/process-identity.js';
import { settlesWithin, sleep, until } from '../../system/wait.js';
import { ownDirsRemoved } from '../own-dirs.js';
import { allPids, statOf, targetOf, unlessAbsent, withDescendants } from '../proc/process-table.js';
import { readRecords, removeRecord, removeUnrecordedFiles, type WorkerRecord, writeRecord } from '../records.js';
import { isShortage } from '../shortage.js';

export const ID_VARIABLE = 'SESSION_GATEWAY_WORKER_ID';
const MARK_IN_ENVIRONMENT = new RegExp(`${ID_VARIABLE}=(\\w+)\0`);
const MARK_IN_OUTPUT = /\/workers\/([0-9a-f]{32})\.log( \(deleted\))?$/;
const SEARCH_EVERY_MS = 250;
const LONGEST_SEARCH_PAUSE_MS = 2000;
/** Among many processes a search holds up the gateway, so the pause after it is this many times as long. */
const PAUSE_PER_SEARCH = 20;
const KILL_WAIT_MS = 10_000;
const LEFTOVER_TRIES = 600;

/** The processes of one launch. Its leader's PID is the group's number. */
export interface Group {
  readonly id: string;
  readonly pid: number;
  leaderRuns(): boolean;
  /** Only its descendants get time to stop, which saves a look at every process of the machine. Any other is killed. */
  readonly isOneOfMany?: boolean;
}

/** The leaders of the launches that this process watches. None of them is another launch's leftover. */
export const watchedLeaders = new Set<number>();
/** The launches whose leftovers the next search will end. */
const ended = new Set<string>();
let search: Promise<void> | undefined;
let nextSearchAtMs = 0;

/**
 * The IDs of the launches to which a process may belong, even if it has left their groups. One is in its environment. The
 * other names the file that its output goes to, since the system shows a fork with the environment of its parent.
 */
function marksOf(pid: number): string[] {
  if (pid === process.pid) return [];
  const environment = unlessAbsent(() => fs.readFileSync(`/proc/${pid}/environ`, 'utf8')) ?? '';
  const outputs = [1, 2].map((fd) => MARK_IN_OUTPUT.exec(targetOf(`/proc/${pid}/fd/${fd}`) ?? ''));
  const marks = [MARK_IN_ENVIRONMENT.exec(environment), ...outputs];
  return marks.flatMap((mark) => mark?.[1] ?? []);
}

/** Only its parent gives away a child that has a session of its own and a clean environment, so ask before that exits. */
function descendantsOf(leader: number): ProcessIdentity[] {
  try {
    return withDescendants(leader).flatMap((pid) => (pid !== leader && identify(pid)) || []);
  } catch {
    // Out of descriptors.
    return [];
  }
}

/** Whether there was anything to signal. */
export function sendSignal(pid: number, name: NodeJS.Signals | 0): boolean {
  try {
    return process.kill(pid, name);
  } catch (error) {
    return codeOf(error) !== 'ESRCH';
  }
}

/** Pass `groupId` only just after its last process was seen: later, the number could be someone else's. */
export function killLeftovers(id: string, groupId?: number): void {
  if (groupId !== undefined && !sendSignal(groupId, 0)) sendSignal(-groupId, 'SIGKILL');
  if (!HAS_PROC) return;
  ended.add(id);
  search ??= searchForLeftovers();
}

/** A launch's record must outlast its processes: if this process is killed, only the record tells the next to look for them. */
export function afterLeftoversKilled(action: () => void): void {
  if (search) void search.then(action);
  else action();
}

export async function leftoversKilled(): Promise<void> {
  nextSearchAtMs = 0;
  await settlesWithin(search ?? Promise.resolve(), 2 * SEARCH_EVERY_MS);
}

/** A search reads every process of the machine, so the launches that end close together share one. */
async function searchForLeftovers(): Promise<void> {
  await sleep(0);
  await until(() => performance.now() >= nextSearchAtMs, LONGEST_SEARCH_PAUSE_MS);
  const startedAtMs = performance.now();
  for (let tries = 0; tries < LEFTOVER_TRIES; tries++) {
    try {
      for (const pid of allPids())
        if (!watchedLeaders.has(pid) && marksOf(pid).some((id) => ended.has(id))) sendSignal(pid, 'SIGKILL');
      break;
    } catch {
      // Out of descriptors. The wait does not keep a stopping gateway alive.
      await sleep(1000, undefined, { ref: false });
    }
  }
  ended.clear();
  const endedAtMs = performance.now();
  nextSearchAtMs = endedAtMs + Math.max(SEARCH_EVERY_MS, PAUSE_PER_SEARCH * (endedAtMs - startedAtMs));
  search = undefined;
}

/**
 * SIGTERM, and SIGKILL for what is left after `timeoutMs`. All of the launch's processes get that time, and not only
 * its leader, which may be a script that ends at once.
 */
export async function terminate(group: Group, timeoutMs: number): Promise<void> {
  if (!group.leaderRuns()) return;
  const descendants = descendantsOf(group.pid);
  const living = () => descendants.filter(isRunning).map(({ pid }) => pid);
  let followers: number[] = [];
  const asked = new Set<number>();
  const isOver = () => {
    if (group.leaderRuns()) return false;
    if (!HAS_PROC) return !sendSignal(-group.pid, 0);
    try {
      // This reads /proc because a signal would count zombies too, and a container may have no process that reaps them.
      if (followers.some((pid) => statOf(pid))) return false;
      const isInGroup = (pid: number) => statOf(pid)?.group === group.pid;
      const others = group.isOneOfMany ? [] : allPids();
      followers = [...others.filter((pid) => isInGroup(pid) || marksOf(pid).includes(group.id)), ...living()];
      for (const pid of followers.filter((each) => !isInGroup(each) && !asked.has(each))) {
        asked.add(pid);
        sendSignal(pid, 'SIGTERM');
      }
      return followers.length === 0;
    } catch {
      return !sendSignal(-group.pid, 0);
    }
  };
  if (timeoutMs > 0) sendSignal(-group.pid, 'SIGTERM');
  if (timeoutMs > 0 && (await until(isOver, timeoutMs))) return;
  // The group's number cannot be used again while any process is in it.
  if (group.leaderRuns() || !sendSignal(group.pid, 0) || followers.length > 0) sendSignal(-group.pid, 'SIGKILL');
  for (const pid of living()) sendSignal(pid, 'SIGKILL');
  killLeftovers(group.id);
  await until(isOver, KILL_WAIT_MS);
}

/** Whether the process has exited, or has begun to. */
export function isEnding(leader: ProcessIdentity): boolean {
  try {
    return statOf(leader.pid)?.exiting ?? true;
  } catch {
    // Out of descriptors. The caller asks again.
    return true;
  }
}

export function startedRecords(runtimeDir: string): WorkerRecord[] {
  return readRecords(runtimeDir).filter((record) => record.fingerprint === undefined);
}

/**
 * Marks all the workers so that no gateway adopts them, and removes the files that belong to none. Call it under
 * the directory's lock, which can be released afterwards.
 */
export function disown(runtimeDir: string, records: WorkerRecord[]): void {
  removeUnrecordedFiles(runtimeDir, records);
  for (const record of records) {
    try {
      writeRecord(runtimeDir, { ...record, state: 'stopping' });
    } catch (error) {
      if (!isShortage(error)) throw error;
      // On a full disk, removing the record has the same effect.
      removeRecord(runtimeDir, record);
    }
  }
}

/** Ends workers that no gateway watches, and clears away their files. */
export async function stopOrphans(runtimeDir: string, records: WorkerRecord[], timeoutMs: number): Promise<void> {
  await Promise.all(
    records.map(async (record) => {
      const { process: leader, launch: id = record.id } = record;
      const runs = leader !== undefined && isRunning(leader);
      if (runs)
        await terminate(
          { id, pid: leader.pid, leaderRuns: () => isRunning(leader), isOneOfMany: record.use !== undefined },
          timeoutMs,
        );
      killLeftovers(id, runs ? leader.pid : undefined);
      afterLeftoversKilled(() => removeRecord(runtimeDir, record));
    }),
  );
  await leftoversKilled();
  await ownDirsRemoved();
}
