// The watchdog's program, which runs once its gateway is gone. That gateway may have been of an earlier release, which
// passed neither a list of workers nor the open directory.
import fs from 'node:fs';
import { isDirectoryGone } from '../system/file-systems.js';
import { readIfPresent } from '../system/files.js';
import { identify, isRunning } from '../system/process-identity.js';
import { sleep } from '../system/wait.js';
import { type WorkerRecord, workerFile } from '../workers/records.js';
import { disown, startedRecords, stopOrphans } from '../workers/started/processes.js';
import { DirectoryLocked, directoryHolder, lockDirectory } from './directory-lock.js';
import { type KnownWorker, watchdogFile } from './orphan-watchdog.js';

const [runtimeDir = '', token, orphanTimeoutMs, stopTimeoutMs, known] = process.argv.slice(2);
const deadlineMs = performance.now() + Number(orphanTimeoutMs);
const directoryFd = known === undefined ? undefined : 3;

const isRemoved = () =>
  directoryFd === undefined ? !fs.existsSync(runtimeDir) : isDirectoryGone(runtimeDir, directoryFd);
const isReplaced = () => ![token, undefined].includes(readIfPresent(watchdogFile(runtimeDir)));

function findWorkers(): WorkerRecord[] {
  const read = startedRecords(runtimeDir);
  // The records in a new directory at the same path are another gateway's.
  const recorded = isRemoved() ? [] : read;
  const unrecorded = (JSON.parse(known ?? '[]') as KnownWorker[])
    .filter(([id]) => !recorded.some((record) => (record.launch ?? record.id) === id))
    .map(([id, pid, started]): WorkerRecord => {
      const found = pid === undefined ? undefined : identify(pid);
      const leader = found?.started === started ? found : undefined;
      return { version: 1, id, name: id.slice(0, 8), address: { path: '' }, state: 'stopping', process: leader };
    });
  return [...recorded, ...unrecorded];
}

/** The workers to stop, or undefined while a new gateway may still adopt them. */
function orphansAmong(workers: WorkerRecord[]): WorkerRecord[] | undefined {
  if (isRemoved()) return workers;
  // The new gateway cannot have adopted a worker whose record was removed.
  if (isReplaced())
    return workers.filter(({ id, launch = id }) => !fs.existsSync(workerFile(runtimeDir, launch, 'json')));
  const anyAlive = workers.some((record) => !record.process || isRunning(record.process));
  if (anyAlive && performance.now() < deadlineMs) return undefined;
  try {
    const lock = lockDirectory(runtimeDir);
    try {
      if (isReplaced()) return undefined;
      disown(runtimeDir, workers);
    } finally {
      lock.release();
    }
  } catch (error) {
    // A full disk is no reason to leave them running.
    if (error instanceof DirectoryLocked || directoryHolder(runtimeDir)) return undefined;
  }
  return workers;
}

async function watch(): Promise<void> {
  let workers: WorkerRecord[] | undefined;
  let orphans: WorkerRecord[] | undefined;
  while (!orphans) {
    try {
      workers ??= findWorkers();
      orphans = orphansAmong(workers);
    } catch {
      // A read that fails says nothing about the workers, so the watchdog looks again.
    }
    if (!orphans) await sleep(100);
  }
  await stopOrphans(runtimeDir, orphans, Number(stopTimeoutMs));
}

void watch();
