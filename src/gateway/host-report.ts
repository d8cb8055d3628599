// What one host tells an operator who asks on another. Topics: `status`, `owners XX` for a page, `owner HASH`.
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Entry } from '../owners/entry.js';
import { type OwnerRecord, toRecord } from '../owners/listing.js';
import { BrokenOwnerFile } from '../owners/owner-file.js';
import type { SessionRegistry } from '../owners/registry.js';
import type { Gateway } from './gateway.js';

/** Requests are served in between. */
const FILES_PER_TURN = 20;

export async function hostReport(gateway: Gateway, ledger: SessionRegistry, topic: string): Promise<unknown> {
  const [kind, digits = ''] = topic.split(' ');
  if (kind === 'status') return gateway.status();
  const records = kind === 'owners' ? await page(ledger, digits) : [recordOf(ledger.table.startingWith(digits))];
  return records.flatMap((record) =>
    record ? { ...record, worker: gateway.workerRegistry.get(record.owner)?.name ?? null } : [],
  );
}

/** Sessions that are long over have left memory. Their files are read without bringing them back. */
async function page(ledger: SessionRegistry, digits: string): Promise<(OwnerRecord | undefined)[]> {
  const { table } = ledger;
  const records = new Map([...table.page(digits)].map((entry) => [entry.hash, recordOf(entry)]));
  for (const [index, hash] of table.archivedPage(digits).entries()) {
    if (index % FILES_PER_TURN === FILES_PER_TURN - 1) await nextTurn();
    records.set(hash, archivedRecord(ledger, hash));
  }
  return [...records.values()];
}

function archivedRecord({ table, context }: SessionRegistry, hash: string): OwnerRecord | undefined {
  try {
    const file = context.store.read(hash);
    if (file) return toRecord(hash, file);
  } catch (error) {
    if (!(error instanceof BrokenOwnerFile)) throw error;
  }
  return recordOf(table.find(hash));
}

function recordOf(entry: Entry | undefined): OwnerRecord | undefined {
  if (!entry) return undefined;
  const { id, hash, aliases = [], session } = entry;
  return (
    session && {
      session_id: id,
      hash,
      aliases: aliases.map((alias) => alias.id ?? ''),
      owner: session.owner,
      state: session.state,
      cause: session.cause ?? null,
      acquired_at: new Date(session.acquiredAtMs).toISOString(),
      changed_at: new Date(session.changedAtMs).toISOString(),
    }
  );
}
