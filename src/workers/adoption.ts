// Adoption: a new gateway takes over the workers of an earlier one, and with them their sessions.
//
// Owner files name a worker by its ID, and the worker's record (records.ts) ties that ID to an address. But the address
// proves nothing. While no gateway watched, the worker may have been replaced by a process with an empty memory, which
// would answer the old sessions wrongly. So a worker keeps its ID only if it is proved to be the recorded one:
//
//   started   The process that was launched still runs, going by its PID and its start time.
//   listed    The listening socket is still the same one, going by its fingerprint.
//   both      The process that answered is still the only one that does (answerer.ts), since a master can replace its
//             child and keep both its own PID and the socket. The pool checks this before any request is sent.
//
// Without that proof the record is dropped and the worker's sessions are lost. Started processes are stopped too.
// Attached workers need no adoption, since each announces its own ID.
//
// A legacy record, from a release that knew nothing of masters, names no answering process. That release wrote the
// record when the worker became ready. So an answering process that is older than the record has answered ever since,
// and a younger one is a replacement. As the file's age is the evidence, it is not rewritten until that is settled.
import { isRunning } from '../system/process-identity.js';
import { sleep } from '../system/wait.js';
import type { DriverContext } from './context.js';
import { fingerprint } from './listed/fingerprint.js';
import type { PoolWorker } from './pool-worker.js';
import { allPids, openFiles, startedAtMs, statOf } from './proc/process-table.js';
import { listenersAt } from './proc/socket-tables.js';
import type { WorkerRecord } from './records.js';
import { isPinLink } from './started/socket-pin.js';

/** How far a process's start time and a file's time may disagree. */
const CLOCK_SLACK_MS = 40;
/** How long the gateway's start waits for a worker that is too busy to take a connection. */
const BUSY_WAIT_MS = 5000;
const RETRY_MS = 100;

export function canAdoptStarted({ state, process, address }: WorkerRecord): boolean {
  const wasReachedThroughPin = 'path' in address && isPinLink(address.path);
  return state !== 'stopping' && process !== undefined && isRunning(process) && !wasReachedThroughPin;
}

export function canAdoptListed(record: WorkerRecord): boolean {
  return record.fingerprint !== null && record.fingerprint === fingerprint(record.address);
}

/**
 * Finds out whether a worker with a legacy record is the recorded one. Resolves once requests may be sent. For a
 * busy worker that can be before the question is settled, and then the check goes on in the background.
 */
export async function checkLegacyWorker(worker: PoolWorker, context: DriverContext): Promise<void> {
  const { answerers, registry, isStopped } = context;
  const recordedAtMs = worker.legacyRecordAtMs;
  if (recordedAtMs === undefined) return;
  const isWanted = () => !isStopped() && registry.has(worker);
  const isYounger = (process: { started: string } | undefined) =>
    process !== undefined && startedAtMs(process) > recordedAtMs + CLOCK_SLACK_MS;
  const trySettling = async (): Promise<boolean> => {
    const { kind, answerer } = await answerers.find(worker, BUSY_WAIT_MS);
    try {
      if (!isWanted()) return true;
      // Only a master can have replaced the process. Without one the ages are ignored, in case the clock was set.
      const isOriginal = answerer && !(answerer.record.master && isYounger(answerer.record.process));
      if (kind === 'hidden' || isOriginal) await worker.onLegacyConfirmed?.(answerer);
      else if (kind === 'several') worker.onAnswererChanged?.('rival');
      else if (answerer || listeningPids(worker).some((pid) => isYounger(statOf(pid))))
        worker.onAnswererChanged?.('exited');
      else return false;
      return true;
    } catch {
      // The gateway is out of descriptors, which the next search reports.
      return false;
    } finally {
      if (answerer !== worker.answerer) answerer?.close();
    }
  };
  const keepTrying = async () => {
    do await sleep(RETRY_MS, undefined, { ref: false });
    while (isWanted() && !(await trySettling()));
  };
  if (!(await trySettling())) void keepTrying();
}

function listeningPids({ address }: PoolWorker): number[] {
  const listeners = listenersAt(address);
  return allPids().filter((pid) => [...openFiles(pid)].some((file) => listeners.includes(file)));
}
