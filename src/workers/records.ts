// What the next gateway needs in order to know a worker again: workers/<worker ID>.json. The workers that follow
// one another under a master share the file of the first, so that one write replaces the old worker with the new.
import fs from 'node:fs';
import { join } from 'node:path';
import { isWorkerId } from '../sessions/ids.js';
import type { Address, WorkerState } from '../sessions/worker.js';
import { ensureSubdirectory, readIfPresent, removeQuietly, replaceFile } from '../system/files.js';
import { workerDir, workersDir } from '../system/paths.js';
import type { ProcessIdentity } from '../system/process-identity.js';
import type { ReportTrouble } from '../system/troubles.js';
import type { AnswererRecord } from './answerer.js';
import { removeOwnDir } from './own-dirs.js';
import { reportFailure } from './shortage.js';

export interface WorkerRecord {
  readonly version: 1;
  readonly id: string;
  readonly name: string;
  readonly address: Address;
  readonly state: WorkerState;
  /** Of a worker that the gateway started. Missing if the gateway died while it started the process. */
  readonly process?: ProcessIdentity;
  /** Of a worker that the gateway started: the ID of the first worker of that run of the command. */
  readonly launch?: string;
  /** Of a worker that the gateway started: its place in the pool, from 0. Missing in records of the first release. */
  readonly slot?: number;
  readonly startedAtMs?: number;
  /** Of a worker that the gateway started: its PYTHONHASHSEED, unless that leaves the seed to chance. */
  readonly hashSeed?: string;
  /** Set if it was started to hold one session, or beside such workers for the requests that can start none. */
  readonly use?: 'taken' | 'shared';
  /** Whether it was forked with a secret seed. The seed itself is only in its session's journal. */
  readonly isSeeded?: true;
  /** Null where the system does not show the answerer. Missing until the worker is ready, and in legacy records. */
  readonly answerer?: AnswererRecord | null;
  /** Of a listed worker: what tells its listening socket from a later one. Null if nothing does. */
  readonly fingerprint?: string | null;
  /** Of a listed worker that an idle connection would block, or that is watched better without one. */
  readonly noIdleConnection?: boolean;
}

export function workerFile(runtimeDir: string, id: string, extension: 'json' | 'log' | 'offset'): string {
  return join(workersDir(runtimeDir), `${id}.${extension}`);
}

function recordFile(runtimeDir: string, record: WorkerRecord): string {
  return workerFile(runtimeDir, record.launch ?? record.id, 'json');
}

/** When a legacy record (adoption.ts) was written, on the wall clock. Undefined for any other record. */
export function legacyRecordAtMs(runtimeDir: string, record: WorkerRecord): number | undefined {
  if (record.answerer !== undefined) return undefined;
  return fs.statSync(recordFile(runtimeDir, record), { throwIfNoEntry: false })?.mtimeMs ?? 0;
}

export function writeRecord(runtimeDir: string, record: WorkerRecord): void {
  ensureSubdirectory(workersDir(runtimeDir));
  replaceFile(recordFile(runtimeDir, record), `${JSON.stringify(record)}\n`);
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
      if ((record.launch ?? record.id) === id && isWorkerId(record.id) && record.address && record.name)
        return [record];
    } catch {
      // Handled below, like a record that lacks a field.
    }
    return [{ version: 1, id, name: id.slice(0, 8), address: { path: '' }, state: 'stopping' }];
  });
}

export function removeRecord(runtimeDir: string, record: WorkerRecord): void {
  const { address, fingerprint, launch: id = record.id } = record;
  const paths = (['log', 'offset', 'json'] as const).map((extension) => workerFile(runtimeDir, id, extension));
  const ownsSocket = fingerprint === undefined && 'path' in address && address.path.startsWith(workersDir(runtimeDir));
  for (const path of ownsSocket ? [address.path, ...paths] : paths) removeQuietly(path);
  if (fingerprint === undefined) removeOwnDir(workerDir(runtimeDir, id));
}

/** Removes what kills leave behind: the directory of an importing process, one that was half removed, and a half-written record. */
export function removeUnrecordedFiles(runtimeDir: string, records: WorkerRecord[]): void {
  const directory = workersDir(runtimeDir);
  const recorded = new Set(records.map(({ id, launch = id }) => launch.slice(0, 10)));
  for (const file of fs.existsSync(directory) ? fs.readdirSync(directory) : []) {
    if (file.endsWith('.d') && !recorded.has(file.slice(0, 10))) removeOwnDir(join(directory, file));
    else if (file.endsWith('.json.tmp')) removeQuietly(join(directory, file));
  }
}

/** Keeps running workers' records on disk. A write that fails is reported, and is tried again at the next save. */
export class RecordWriter {
  /** What each file is known to hold. */
  readonly #written = new Map<string, string>();

  constructor(
    private readonly runtimeDir: string,
    private readonly onTrouble: ReportTrouble,
  ) {}

  /** Takes the record to be on disk, so that adopting its worker writes nothing. */
  assumeWritten(record: WorkerRecord): void {
    this.#written.set(recordFile(this.runtimeDir, record), JSON.stringify(record));
  }

  /** Writes the record unless its file holds it already. */
  save(record: WorkerRecord): void {
    const path = recordFile(this.runtimeDir, record);
    if (this.#written.get(path) === JSON.stringify(record) && fs.existsSync(path)) return;
    try {
      writeRecord(this.runtimeDir, record);
      this.assumeWritten(record);
    } catch (error) {
      reportFailure(this.onTrouble, `write the record of ${record.name}`, error);
    }
  }

  remove(record: WorkerRecord): void {
    this.#written.delete(recordFile(this.runtimeDir, record));
    removeRecord(this.runtimeDir, record);
  }
}
