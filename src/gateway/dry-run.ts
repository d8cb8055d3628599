// Finds out what the gateway would do with a request. It runs the gateway's own admission over the real owner files,
// with every write discarded, so the answer cannot differ from the gateway's.
import type { Config } from '../config/config.js';
import { AttachedRouter } from '../owners/attached-router.js';
import { SessionRegistry } from '../owners/registry.js';
import { SavedBodies } from '../owners/saved-bodies.js';
import { DiskStore } from '../owners/store.js';
import type { Desk } from '../routing/tickets.js';
import { hashId } from '../sessions/ids.js';
import type { Admission, Intent } from '../sessions/intent.js';
import { nowMs } from '../system/clock.js';
import type { WorkerRegistry } from '../workers/worker-registry.js';

const ignore = () => {};
const QUIET = { debug: ignore, info: ignore, warn: ignore, error: ignore };

class ReadOnlyStore extends DiskStore {
  override create = ignore;
  override replace = ignore;
  override remove = ignore;
}

function deskOf({ workers, runtimeDir, policy }: Config, workerRegistry: WorkerRegistry, ids: string[]): Desk {
  const shared = { workers: workerRegistry, log: QUIET };
  if (workers.kind === 'attached') {
    return new AttachedRouter({
      ...shared,
      policy,
      store: new DiskStore(workers.socketDir),
      discover: () => undefined,
    });
  }
  const store = new ReadOnlyStore(runtimeDir);
  const ledger = new SessionRegistry({
    ...shared,
    policy,
    store,
    savedBodies: Object.assign(new SavedBodies(runtimeDir), { remove: ignore }),
    slots: { leftOver: () => [], forgetLeftOver: ignore, mark: () => 0, clear: ignore },
    closer: { available: false, close: ignore },
    now: nowMs,
  });
  const counts = workerRegistry.list().map(({ load }) => ({ load, open: load.sessions.open }));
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
export function dryRun(config: Config, workerRegistry: WorkerRegistry, intent: Intent): Admission | undefined {
  const ids = [intent.id, intent.otherId, ...(intent.maybeIds ?? [])].filter((id) => id !== undefined);
  let result: Admission | undefined;
  const onAdmission = (admission: Admission) => {
    result = admission;
  };
  deskOf(config, workerRegistry, ids).ticket(intent, { onAdmission, onCut: ignore, onRevoked: ignore }).admit();
  return result;
}
