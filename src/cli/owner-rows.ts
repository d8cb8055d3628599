// Owner files as the commands show them.
import fs from 'node:fs';
import { join } from 'node:path';
import type { Location } from '../config/locate.js';
import { livingWorkers } from '../gateway/offline.js';
import { findOwner, judgeRecord, type OwnerRecord } from '../owners/listing.js';
import { OWNERS_DIR } from '../owners/store.js';
import { shortHash } from '../sessions/ids.js';
import { age } from './output.js';

export const HEADINGS = ['ID', 'WORKER', 'STATE', 'AGE', 'CAUSE'];

export interface Listed extends OwnerRecord {
  /** The owner's name, while it lives. */
  worker: string | null;
  /** With --fleet: its host's address. */
  host?: string;
}

const MAX_ID_WIDTH = 64;

/** Call it after reading the files, so that it knows every worker that they can name. */
export function withWorkers({ runtimeDir, socketDir }: Location, records: OwnerRecord[]): Listed[] {
  const names = new Map(socketDir ? [] : livingWorkers(runtimeDir).map(({ id, name }) => [id, name]));
  for (const file of socketDir && fs.existsSync(socketDir) ? fs.readdirSync(socketDir) : []) {
    if (file.endsWith('.sock')) names.set(file.slice(0, -5), `worker-${file.slice(0, 8)}`);
  }
  return records.map((record) => ({
    ...judgeRecord(record, (owner) => names.has(owner)),
    worker: names.get(record.owner) ?? null,
  }));
}

export function row(record: Omit<Listed, 'state'> & { state: string }): string[] {
  const id = record.session_id ?? `(hash ${shortHash(record.hash)})`;
  const shown = id.length > MAX_ID_WIDTH ? `${id.slice(0, MAX_ID_WIDTH - 1)}…` : id;
  return [shown, record.worker ?? record.owner.slice(0, 8), record.state, age(record.acquired_at), record.cause ?? ''];
}

export function findOrFail(location: Location, id: string): OwnerRecord {
  const directory = location.socketDir ?? location.runtimeDir;
  const record = findOwner(directory, id);
  if (!record) throw new Error(`no session in ${join(directory, OWNERS_DIR)} has this ID, or a hash that starts so`);
  return record;
}
