// Reads owner files, and adds what the commands show with them.
import fs from 'node:fs';
import { join } from 'node:path';
import type { Location } from '../config/locate.js';
import { livingWorkers } from '../gateway/offline.js';
import {
  findOwner,
  findTyped,
  judgeRecord,
  listOwnerFiles,
  type OwnerRecord,
  type ReadOptions,
} from '../owners/listing.js';
import { findLoss } from '../owners/loss-log.js';
import { OWNERS_DIR } from '../owners/store.js';
import { WorkerNames } from '../runtime/worker-names.js';
import { shortHash } from '../sessions/ids.js';
import { age } from './output.js';
import { Spool } from './spool.js';

export const HEADINGS = ['ID', 'WORKER', 'STATE', 'AGE', 'CAUSE'];

export interface Listed extends OwnerRecord {
  /** Unlike `worker`, it stays when the worker has gone. */
  worker_name?: string | null;
  /** With the cause `owner_exited`: why the worker went, if a gateway saw it go. */
  exit_reason?: string;
  /** It has no owner file any more, and comes from the record of losses. */
  forgotten?: true;
  /** The owner's name, or null if the owner is gone. */
  worker: string | null;
  /** With --fleet, the address of the session's host. */
  host?: string;
}

const MAX_ID_WIDTH = 64;

/** Sessions, oldest first, that can be gone through more than once without being in memory. */
export interface SessionList {
  each(): Iterable<Listed>;
  close(): void;
}

export function ownersDir(location: Location): string {
  return join(location.socketDir ?? location.runtimeDir, OWNERS_DIR);
}

/** The number under which a spool files a hash. A few hashes may share a number. */
export function spoolKey(hash: string): number {
  return Number.parseInt(hash.slice(0, 13), 16) || 0;
}

/** Reads each owner file once. */
export function readSessions(location: Location, options: ReadOptions): SessionList {
  const records = new Spool<OwnerRecord>();
  const aliases = new Spool<{ of: string; alias: string }>();
  for (const listing of listOwnerFiles(location.socketDir ?? location.runtimeDir, options)) {
    if ('of' in listing) aliases.add(spoolKey(listing.of), listing);
    else records.add(Date.parse(listing.acquired_at), listing);
  }
  const withWorker = workerFinder(location);
  return {
    *each() {
      for (const record of records.sorted()) {
        for (const [, { of, alias }] of aliases.find(spoolKey(record.hash))) {
          if (of === record.hash) record.aliases.push(alias);
        }
        yield withWorker(record);
      }
    },
    close() {
      records.close();
      aliases.close();
    },
  };
}

export function withWorkers(location: Location, records: OwnerRecord[]): Listed[] {
  return records.map(workerFinder(location));
}

/** Call this after reading the owner files. Otherwise a worker that started in between would be taken for gone. */
function workerFinder({ runtimeDir, socketDir }: Location): (record: OwnerRecord) => Listed {
  const names = new Map(socketDir ? [] : livingWorkers(runtimeDir).map(({ id, name }) => [id, name]));
  for (const file of socketDir && fs.existsSync(socketDir) ? fs.readdirSync(socketDir) : []) {
    if (file.endsWith('.sock')) names.set(file.slice(0, -5), `worker-${file.slice(0, 8)}`);
  }
  const past = new WorkerNames(runtimeDir).load();
  return (record) => {
    const judged = judgeRecord(record, (owner) => names.has(owner));
    return {
      ...judged,
      worker: names.get(record.owner) ?? null,
      worker_name: names.get(record.owner) ?? past.get(record.owner) ?? null,
      exit_reason: judged.cause === 'owner_exited' ? past.exitReasonOf(record.owner) : undefined,
    };
  };
}

export function withExitReason(cause: string, reason: string | null | undefined): string {
  return cause && reason ? `${cause} (${reason})` : cause;
}

export function row(record: Omit<Listed, 'state'> & { state: string }, nowMs = Date.now()): string[] {
  const id = record.session_id ?? `(hash ${shortHash(record.hash)})`;
  const shown = id.length > MAX_ID_WIDTH ? `${id.slice(0, MAX_ID_WIDTH - 1)}…` : id;
  return [
    shown,
    record.worker ?? record.worker_name ?? record.owner.slice(0, 8),
    record.state,
    age(record.acquired_at, nowMs),
    withExitReason(record.cause ?? '', record.exit_reason),
  ];
}

export function failToFind(location: Location): never {
  throw new Error(
    `no session in ${ownersDir(location)} has this ID, or a hash that starts so. Give at least 6 digits of a hash.`,
  );
}

export function findOrFail(location: Location, id: string): OwnerRecord {
  return findOwner(location.socketDir ?? location.runtimeDir, id) ?? failToFind(location);
}

/** A session on record, or else the last loss of one whose owner file has gone. */
export function findEvenIfForgotten(location: Location, id: string): Listed | undefined {
  const record = findTyped(id, (text) => findOwner(location.socketDir ?? location.runtimeDir, text));
  const loss = record ? undefined : findTyped(id, (text) => findLoss(location.runtimeDir, text));
  if (!loss) return record && withWorkers(location, [record])[0];
  const { version: _, worker, ...past } = loss;
  return { session_id: null, aliases: [], ...past, worker: null, worker_name: worker, forgotten: true };
}
