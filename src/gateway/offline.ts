// What the commands do while no gateway runs. Each takes the directory's lock, as a gateway would.
import fs from 'node:fs';
import type { Config } from '../config/config.js';
import { directoryHolder, lockDirectory } from '../runtime/directory-lock.js';
import { WorkerNames } from '../runtime/worker-names.js';
import type { Log } from '../system/log.js';
import { isRunning } from '../system/process-identity.js';
import { stillAnswers } from '../workers/answerer.js';
import { fingerprint } from '../workers/listed/fingerprint.js';
import { PoolWorker } from '../workers/pool-worker.js';
import { readRecords, type WorkerRecord } from '../workers/records.js';
import { disown, startedRecords, stopOrphans } from '../workers/started/processes.js';
import { WorkerRegistry } from '../workers/worker-registry.js';
import { ManagedSessions } from './managed-sessions.js';

const ORPHAN_STOP_TIMEOUT_MS = 10_000;
export const NO_LOG: Log = { debug() {}, info() {}, warn() {}, error() {} };

/** The workers that a gateway has now, or would adopt. */
export function livingWorkers(runtimeDir: string): WorkerRecord[] {
  const records = readRecords(runtimeDir);
  if (directoryHolder(runtimeDir)) return records;
  const unchanged = records.filter(({ answerer }) => !answerer || stillAnswers(answerer));
  return unchanged.filter((record) =>
    record.process
      ? isRunning(record.process)
      : record.fingerprint && record.fingerprint === fingerprint(record.address),
  );
}

export async function releaseOffline(config: Config, hash: string, fence: boolean): Promise<void> {
  const workerRegistry = new WorkerRegistry();
  for (const { id, name, address } of livingWorkers(config.runtimeDir))
    workerRegistry.add(new PoolWorker(id, name, address));
  const lock = lockDirectory(config.runtimeDir);
  // The closer's pauses between tries do not hold a process open by themselves.
  const keepAlive = setInterval(() => {}, 1000);
  try {
    const sessions = new ManagedSessions(config, workerRegistry, NO_LOG, () => {});
    await sessions.release(hash, fence).finally(() => sessions.stop());
  } finally {
    clearInterval(keepAlive);
    lock.release();
  }
}

/** Stops the workers that a gateway left behind, and gives their number. */
export async function stopOffline(runtimeDir: string): Promise<number> {
  if (!fs.existsSync(runtimeDir)) return 0;
  const lock = lockDirectory(runtimeDir);
  const records = startedRecords(runtimeDir);
  const running = records.filter((record) => record.process && isRunning(record.process));
  try {
    disown(runtimeDir, records);
    const names = new WorkerNames(runtimeDir).load();
    for (const { id } of running) names.addExit(id, 'stop');
  } finally {
    lock.release();
  }
  await stopOrphans(runtimeDir, records, ORPHAN_STOP_TIMEOUT_MS);
  return running.length;
}
