// A move leaves a copy of its session on the old worker, and a failed rebuild leaves one on the new. The app counts such a
// copy like any session, so the copy keeps its seat until the app's close has freed it. An app that has no close never
// frees it, and its worker is replaced before its copies crowd out its sessions (workers/seat-watch.ts).
import type { Entry } from '../owners/entry.js';
import { shortHash } from '../sessions/ids.js';
import type { Recovered } from '../sessions/recorded.js';
import type { Worker } from '../sessions/worker.js';
import { messageOf } from '../system/log.js';
import type { RecoveryContext } from './context.js';
import { isSuccess } from './journal/summary.js';

/** `ids` are those by which this worker knows the session. */
export function freeCopy(parts: RecoveryContext, entry: Entry, worker: Worker, ids: Recovered['ids']): void {
  const { context, table, waiting, leftovers } = parts;
  const { closer, workers, log } = context;
  // The copies make up the same names, so this one's cleaning up would free what the other uses outside.
  if (worker.isSeeded && workers.perSession) return void workers.perSession.kill(worker);
  // Such a copy has gone with its connection.
  if (entry.lasts === 'stream' || !workers.get(worker.id)) return;
  worker.load.copies++;
  if (!closer.available || entry.id === null) return void worker.load.stranded++;
  try {
    closer.close(worker, entry.idOnWorker(ids), table.closeValues(entry), (_, status) => {
      entry.closingCopies--;
      // A 404 or a 405 is what an app says that lacks the close.
      if (status !== undefined && isSuccess(status)) {
        worker.load.copies--;
        leftovers.onFreed(entry.hash, worker.id);
      } else worker.load.stranded++;
      waiting.wake();
    });
    entry.closingCopies++;
  } catch (error) {
    log.error({ session: shortHash(entry.hash) }, `cannot close a copy of a session: ${messageOf(error)}`);
    worker.load.stranded++;
  }
}
