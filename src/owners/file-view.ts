import type { SessionView } from '../sessions/decide.js';
import { hashId } from '../sessions/ids.js';
import { deadlineMs, lapse, step } from '../sessions/lifecycle.js';
import type { PlacementView } from '../sessions/placement.js';
import type { RegistryPolicy } from '../sessions/policy.js';
import { queueRefusal } from '../sessions/refusals.js';
import type { WorkerList } from '../sessions/worker.js';
import { Entry, sessionOf } from './entry.js';
import { BrokenOwnerFile, standInFile } from './owner-file.js';
import type { OwnerReader } from './store.js';

/** A gateway's sessions as their owner files show them, for `explain`. The files show no request in progress. */
export function fileView(
  store: OwnerReader,
  workers: WorkerList,
  policy: RegistryPolicy,
  nowMs: number,
  canBeRebuilt: (hash: string) => boolean,
): SessionView<Entry> & PlacementView<Entry> {
  const read = (hash: string) => {
    try {
      return store.read(hash);
    } catch (error) {
      if (error instanceof BrokenOwnerFile) return standInFile('lost', nowMs);
      throw error;
    }
  };
  return {
    policy,
    workers,
    lastPinned: '',
    canCoordinate: () => [...workers.all()].length <= 1,
    find(id) {
      const hash = read(hashId(id))?.alias_of ?? hashId(id);
      const file = read(hash);
      if (!file) return undefined;
      const session = sessionOf(file);
      const isDue = nowMs >= deadlineMs(session, nowMs, policy);
      const entry = Entry.fromFile(hash, file);
      entry.session = isDue ? step(session, lapse(session, nowMs, policy), nowMs) : session;
      return entry;
    },
    isSameSession: (one, other) => one.hash === other.hash,
    savedReply: ({ hash }) => read(hash)?.saved_reply ?? read(hash)?.saved_file,
    needsRebuild: ({ hash, session }) => !workers.get(session?.owner ?? '') && canBeRebuilt(hash),
    keyOwner: () => undefined,
    queueRefusal: () => queueRefusal(policy, 0),
  };
}
