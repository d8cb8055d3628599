// Finds out what the gateway would do with a request. It runs the gateway's own admission over the real owner files,
// with every write discarded, so the answer cannot differ from the gateway's.
import type { Config } from '../config/config.js';
import { AttachedDesk } from '../owners/attached-desk.js';
import { Ledger } from '../owners/ledger.js';
import { SavedBodies } from '../owners/saved-bodies.js';
import { DiskStore } from '../owners/store.js';
import type { Admission, Desk, Intent } from '../sessions/desk.js';
import { hashId } from '../sessions/ids.js';
import { nowMs } from '../system/clock.js';
import type { Roster } from '../workers/roster.js';

const ignore = () => {};
const QUIET = { debug: ignore, info: ignore, warn: ignore, error: ignore };

class ReadOnlyStore extends DiskStore {
  override create = ignore;
  override replace = ignore;
  override remove = ignore;
}

function deskOf({ workers, runtimeDir, policy }: Config, roster: Roster, ids: string[]): Desk {
  const shared = { workers: roster, log: QUIET };
  if (workers.kind === 'attached') {
    return new AttachedDesk({ ...shared, policy, store: new DiskStore(workers.socketDir), discover: () => undefined });
  }
  const store = new ReadOnlyStore(runtimeDir);
  const ledger = new Ledger({
    ...shared,
    policy,
    store,
    savedBodies: Object.assign(new SavedBodies(runtimeDir), { remove: ignore }),
    slots: { leftOver: () => [], forgetLeftOver: ignore, mark: () => 0, clear: ignore },
    closer: { available: false, close: ignore },
    now: nowMs,
  });
  const counts = roster.list().map(({ load }) => ({ load, open: load.sessions.open }));
  for (const hash of ids.map(hashId)) {
    // A further name counts only once its session's first name is known.
    ledger.table.find(store.read(hash)?.alias_of ?? hash);
    ledger.table.find(hash);
  }
  // The workers' counts included these sessions already.
  for (const { load, open } of counts) load.sessions.open = open;
  return ledger;
}

/** Undefined means that the request would wait for room. */
export function dryRun(config: Config, roster: Roster, intent: Intent): Admission | undefined {
  const ids = [intent.id, intent.otherId, ...(intent.maybeIds ?? [])].filter((id) => id !== undefined);
  let result: Admission | undefined;
  const onAdmission = (admission: Admission) => {
    result = admission;
  };
  deskOf(config, roster, ids).ticket(intent, { onAdmission, onCut: ignore, onRevoked: ignore }).admit();
  return result;
}
