// What one host tells an operator who asks on another. Topics: `status`, `owners XX` for a page, `owner HASH`.
import type { Entry } from '../owners/entry.js';
import type { Ledger } from '../owners/ledger.js';
import type { OwnerRecord } from '../owners/listing.js';
import type { Gateway } from './gateway.js';

export async function hostReport(gateway: Gateway, ledger: Ledger, topic: string): Promise<unknown> {
  const [kind, digits = ''] = topic.split(' ');
  if (kind === 'status') return gateway.status();
  const entries = kind === 'owners' ? [...ledger.table.page(digits)] : [ledger.table.startingWith(digits)];
  return entries.flatMap((entry) => {
    const record = entry && recordOf(entry);
    return record ? { ...record, worker: gateway.roster.get(record.owner)?.name ?? null } : [];
  });
}

function recordOf({ id, hash, aliases = [], session }: Entry): OwnerRecord | undefined {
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
