// Finds and ends a worker's processes. No PID is signalled unless it is known to be the worker's.
import fs from 'node:fs';
import { HAS_PROC, identify, isRunning, type ProcessIdentity } from '../system/process-identity.js';
import { until } from '../system/wait.js';
import { readRecords, removeRecord, type WorkerRecord, writeRecord } from './records.js';

export const ID_VARIABLE = 'SESSION_GATEWAY_WORKER_ID';

/** Every process that inherited the worker's ID in its environment, even one that left its process group. */
function marked(id: string): number[] {
  const pids = HAS_PROC ? fs.readdirSync('/proc').filter((name) => /^\d+$/.test(name)) : [];
  return pids.map(Number).filter((pid) => {
    try {
      return pid !== process.pid && fs.readFileSync(`/proc/${pid}/environ`).includes(`${ID_VARIABLE}=${id}\0`);
    } catch {
      return false;
    }
  });
}

function signal(pid: number, name: NodeJS.Signals): void {
  try {
    process.kill(pid, name);
  } catch {
    // It has exited already.
  }
}

function signalGroup(leader: ProcessIdentity, name: NodeJS.Signals): void {
  if (isRunning(leader)) signal(-leader.pid, name);
}

/** Pass `groupId` only just after its leader's exit: later, the number could be someone else's. */
export function killLeftovers(id: string, groupId?: number): void {
  if (groupId !== undefined && !identify(groupId)) signal(-groupId, 'SIGKILL');
  try {
    for (const pid of marked(id)) signal(pid, 'SIGKILL');
  } catch {
    // Out of descriptors: the process group has to do.
  }
}

/** SIGTERM, and SIGKILL if that is not enough. */
export async function terminate(leader: ProcessIdentity, timeoutMs: number): Promise<void> {
  signalGroup(leader, 'SIGTERM');
  if (await until(() => !isRunning(leader), timeoutMs)) return;
  signalGroup(leader, 'SIGKILL');
  await until(() => !isRunning(leader), 10_000);
}

export function startedRecords(runtimeDir: string): WorkerRecord[] {
  return readRecords(runtimeDir).filter((record) => record.fingerprint === undefined);
}

/** Call it under the directory's lock: after this no gateway adopts these workers, so the lock can go. */
export function disown(runtimeDir: string, records: WorkerRecord[]): void {
  for (const record of records) writeRecord(runtimeDir, { ...record, state: 'stopping' });
}

/** Ends workers that no gateway watches, and clears away their files. */
export async function stopOrphans(runtimeDir: string, records: WorkerRecord[], timeoutMs: number): Promise<void> {
  await Promise.all(
    records.map(async (record) => {
      const leader = record.process && isRunning(record.process) ? record.process : undefined;
      if (leader) await terminate(leader, timeoutMs);
      killLeftovers(record.id, leader?.pid);
      removeRecord(runtimeDir, record);
    }),
  );
}
