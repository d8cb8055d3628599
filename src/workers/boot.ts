// Waits until a started worker gives a good probe, and one process alone answers for it.
import type { StartedSettings } from '../config/pool-settings.js';
import { nowMs } from '../system/clock.js';
import { messageOf } from '../system/log.js';
import { sleep } from '../system/wait.js';
import type { Answerer } from './answerer.js';
import type { Child } from './child.js';
import type { Identification } from './identification.js';
import type { PoolContext } from './pool.js';
import { probe } from './probe.js';
import { reportFailure } from './shortage.js';

/** gunicorn pauses for up to 100 ms between two children, so the first can answer before the second exists. */
const STAGGER_MS = 250;
const FIND_MS = 1000;

/** A worker was no longer wanted before it was ready, which is no failure. */
export class Dismissed extends Error {}

export class BootFailure extends Error {
  /** Whether another try would end in the same way. */
  readonly isFinal: boolean;

  constructor(message: string, isFinal = false) {
    super(message);
    this.isFinal = isFinal;
  }
}

/** Gives the answering process, or undefined where the system does not show it. */
export async function awaitBoot(
  child: Child,
  { healthPath, startTimeoutMs, stopTimeoutMs }: StartedSettings,
  { onFirstReply, onTrouble }: PoolContext,
  identification: Identification,
  isWanted: () => boolean,
): Promise<Answerer | undefined> {
  const { launch, name, isSuccessor } = child;
  const checkAlive = () => {
    if (launch.shortage) throw launch.shortage;
    // A launcher ends a moment after its server does. That is the end of the worker before, and no failure to boot.
    if (!isWanted() || (isSuccessor && launch.exit !== undefined))
      throw new Dismissed(`${name} was stopped before it was ready`);
    if (launch.exit !== undefined) throw new BootFailure(`${launch.exit}${child.pid ? ' before it was ready' : ''}`);
  };
  let deadlineMs = nowMs() + startTimeoutMs;
  let crowdedSinceMs: number | undefined;
  let answered = false;
  for (let waitMs = 10; ; waitMs = Math.min(100, waitMs + 10)) {
    const triedAtMs = nowMs();
    let problem: string | undefined;
    // Only until one is good, since gunicorn's --max-requests counts probes too.
    if (!answered) {
      const result = await probe(child.address, healthPath, Math.max(1, deadlineMs - nowMs()));
      checkAlive();
      if (result.shortage) {
        reportFailure(onTrouble, `probe ${name}`, result.shortage);
        await sleep(100);
        // The time in which the gateway could not ask is not the worker's.
        deadlineMs += nowMs() - triedAtMs;
        continue;
      }
      problem = result.problem;
      answered = problem === undefined;
      try {
        if (answered) onFirstReply(result.setCookie);
      } catch (error) {
        throw new BootFailure(messageOf(error), true);
      }
    }
    if (answered) {
      const found = await identification.find(child, FIND_MS, launch.pid);
      const answerer = found.kind === 'one' ? found.answerer : undefined;
      try {
        if (answerer?.record.master && !isSuccessor) await sleep(STAGGER_MS);
        checkAlive();
        if (found.kind === 'hidden' || (answerer && !answerer.change())) return answerer;
      } catch (error) {
        answerer?.close();
        throw error;
      }
      answerer?.close();
      if (found.kind === 'several') {
        crowdedSinceMs ??= nowMs();
        // On gunicorn's HUP, the old child finishes its requests beside the new one.
        if (nowMs() - crowdedSinceMs >= (isSuccessor ? stopTimeoutMs : 0)) throw new BootFailure(found.problem, true);
      } else if (found.kind === 'none' && found.lacking) {
        await sleep(100);
        deadlineMs += nowMs() - triedAtMs;
        continue;
      }
      problem = 'no one process took its connections';
    }
    if (nowMs() >= deadlineMs) throw new BootFailure(`was not ready within workers.start_timeout (${problem})`, true);
    await sleep(waitMs);
  }
}
