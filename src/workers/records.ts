// What the next gateway needs in order to know a worker again: workers/<worker ID>.json.
import fs from 'node:fs';
import { join } from 'node:path';
import { isWorkerId } from '../sessions/ids.js';
import type { Address, WorkerState } from '../sessions/worker.js';
import { ensureSubdirectory, readIfPresent, removeQuietly, replaceFile } from '../system/files.js';
import { workersDir } from '../system/paths.js';
import type { ProcessIdentity } from '../system/process-identity.js';

export interface WorkerRecord {
  readonly version: 1;
  readonly id: string;
  readonly name: string;
  readonly address: Address;
  readonly state: WorkerState;
  /** Of a worker that the gateway started. Missing if the gateway died just as it did so. */
  readonly process?: ProcessIdentity;
  /** Of a listed worker: what tells its listening socket from a later one. Null if nothing does. */
  readonly fingerprint?: string | null;
}

export function workerFile(runtimeDir: string, id: string, extension: 'json' | 'log' | 'offset'): string {
  return join(workersDir(runtimeDir), `${id}.${extension}`);
}

export function writeRecord(runtimeDir: string, record: WorkerRecord): void {
  ensureSubdirectory(workersDir(runtimeDir));
  replaceFile(workerFile(runtimeDir, record.id, 'json'), `${JSON.stringify(record)}\n`);
}

/** A broken record still gives its worker's ID, by which the worker's processes can be found and stopped. */
export function readRecords(runtimeDir: string): WorkerRecord[] {
  const directory = workersDir(runtimeDir);
  return (fs.existsSync(directory) ? fs.readdirSync(directory) : []).flatMap((file) => {
    const id = file.replace(/\.json$/, '');
    const text = isWorkerId(id) ? readIfPresent(join(directory, file)) : undefined;
    if (text === undefined) return [];
    try {
      const record: WorkerRecord = JSON.parse(text);
      if (record.id === id && record.address && record.name) return [record];
    } catch {
      // Handled below, like a record that lacks a field.
    }
    return [{ version: 1, id, name: id.slice(0, 8), address: { path: '' }, state: 'stopping' }];
  });
}

export function removeRecord(runtimeDir: string, { id, address, fingerprint }: WorkerRecord): void {
  const paths = (['log', 'offset', 'json'] as const).map((extension) => workerFile(runtimeDir, id, extension));
  const ownsSocket = fingerprint === undefined && 'path' in address && address.path.startsWith(workersDir(runtimeDir));
  for (const path of ownsSocket ? [address.path, ...paths] : paths) removeQuietly(path);
}
