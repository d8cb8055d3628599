// Finds the answering process of a worker that an earlier release recorded without one.
//
// That release wrote the record once the worker was ready. So an answering process that is older than the record has
// answered ever since, and holds the sessions. A younger one has replaced it.
import { sleep } from '../system/wait.js';
import type { Answerer, Change } from './answerer.js';
import type { Identification } from './identification.js';
import { allPids, openFiles, startedAtMs, statOf } from './proc.js';
import { listenersAt } from './socket-tables.js';
import type { PoolWorker } from './worker-registry.js';

/** How far a process's start and a file's time can be trusted against each other. */
const CLOCK_SLACK_MS = 40;
/** How long the gateway's start waits for a worker that is too busy to take a connection. */
const WAIT_MS = 5000;

interface Verdicts {
  /** Without an answerer, the system does not show one. */
  keep(answerer: Answerer | undefined): void | Promise<void>;
  lose(change: Change): void;
}

/** Resolves once requests may be sent, which for a busy worker can be before the verdict. */
export async function inherit(
  worker: PoolWorker,
  recordedAtMs: number,
  identification: Identification,
  isWanted: () => boolean,
  { keep, lose }: Verdicts,
): Promise<void> {
  const isYounger = (process: { started: string } | undefined) =>
    process !== undefined && startedAtMs(process) > recordedAtMs + CLOCK_SLACK_MS;
  // Without a master nothing can have replaced it, and then a clock that was set meanwhile does no harm.
  const isOriginal = ({ record }: Answerer) => !record.master || !isYounger(record.process);
  const decide = async (): Promise<boolean> => {
    const found = await identification.find(worker, WAIT_MS, worker.pid);
    const answerer = found.kind === 'one' ? found.answerer : undefined;
    try {
      if (!isWanted()) answerer?.close();
      else if (found.kind === 'several') lose('rival');
      else if (found.kind === 'hidden' || (answerer && isOriginal(answerer))) await keep(answerer);
      else if (answerer || holdersOfSocket(worker).some((pid) => isYounger(statOf(pid)))) {
        answerer?.close();
        lose('exited');
      } else return false;
      return true;
    } catch {
      // Out of descriptors, which the next search reports.
      answerer?.close();
      return false;
    }
  };
  if (await decide()) return;
  void (async () => {
    do await sleep(100, undefined, { ref: false });
    while (isWanted() && !(await decide()));
  })();
}

function holdersOfSocket({ address }: PoolWorker): number[] {
  const listeners = listenersAt(address);
  return allPids().filter((pid) => {
    const files = openFiles(pid);
    return listeners.some((listener) => files.has(listener));
  });
}
