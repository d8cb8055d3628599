// The warden's program, which runs once its gateway is gone.
import fs from 'node:fs';
import { DirectoryLocked, directoryHolder, lockDirectory } from '../owners/directory-lock.js';
import { readIfPresent } from '../system/files.js';
import { isRunning } from '../system/process-identity.js';
import { sleep } from '../system/wait.js';
import { disown, startedRecords, stopOrphans } from '../workers/processes.js';
import { wardenFile } from './warden.js';

const [runtimeDir = '', token, orphanTimeoutMs, stopTimeoutMs] = process.argv.slice(2);
const deadlineMs = performance.now() + Number(orphanTimeoutMs);
const records = startedRecords(runtimeDir);

const isRelieved = () => ![token, undefined].includes(readIfPresent(wardenFile(runtimeDir)));

/** False while a new gateway may be adopting the workers. */
function takeThem(): boolean {
  if (!fs.existsSync(runtimeDir)) return true;
  const anyAlive = records.some((record) => !record.process || isRunning(record.process));
  if (anyAlive && performance.now() < deadlineMs) return false;
  try {
    const lock = lockDirectory(runtimeDir, () => {});
    try {
      if (isRelieved()) return false;
      disown(runtimeDir, records);
    } finally {
      lock.release();
    }
  } catch (error) {
    // A full disk is no reason to leave them running.
    return !(error instanceof DirectoryLocked) && directoryHolder(runtimeDir) === undefined;
  }
  return true;
}

while (!isRelieved()) {
  if (takeThem()) {
    await stopOrphans(runtimeDir, records, Number(stopTimeoutMs));
    break;
  }
  await sleep(100);
}
