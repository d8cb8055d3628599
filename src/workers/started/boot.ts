// A started worker is ready once it has passed a probe, and one process alone is found to answer at its address.
import type { StartedSettings } from '../../config/pool-settings.js';
import { nowMs } from '../../system/clock.js';
import { sleep } from '../../system/wait.js';
import type { Answerer } from '../answerer.js';
import type { DriverContext } from '../context.js';
import { findConflict, probe } from '../probe.js';
import { reportFailure } from '../shortage.js';
import type { StartedWorker } from './worker.js';

/** gunicorn pauses for up to 100 ms between two children, so the first can answer before the second exists. */
const STAGGER_MS = 250;
const FIND_MS = 1000;
const SHORTAGE_RETRY_MS = 100;

/** A worker was no longer wanted before it was ready, which is no failure. */
export class BootCancelled extends Error {}

export class BootFailure extends Error {}

/** Another try would end in the same way. */
export class FinalBootFailure extends BootFailure {}

/** Returns the answering process, or undefined where the system does not show it. */
export async function awaitBoot(
  worker: StartedWorker,
  context: DriverContext<StartedSettings>,
): Promise<Answerer | undefined> {
  const { settings, isStopped, answerers, onTrouble } = context;
  const { launch, name, address, isSuccessor } = worker;
  const { startTimeoutMs, stopTimeoutMs } = settings();
  let deadlineMs = nowMs() + startTimeoutMs;
  let pauseMs = 0;

  const isWanted = () => worker.state !== 'stopping' && !isStopped();
  const isBooting = () => isWanted() && launch.exit === undefined;
  const whyNotBooting = () => {
    if (launch.shortage) return launch.shortage;
    // A launcher ends a moment after its server does. That is the end of the predecessor, and not a failed boot.
    if (!isWanted() || isSuccessor) return new BootCancelled(`${name} was stopped before it was ready`);
    return new BootFailure(`${launch.exit}${worker.pid ? ' before it was ready' : ''}`);
  };
  const pauseOrTimeOut = async (problem: string) => {
    if (nowMs() >= deadlineMs) throw new FinalBootFailure(`was not ready within workers.start_timeout (${problem})`);
    pauseMs = Math.min(100, pauseMs + 10);
    await sleep(pauseMs);
  };
  // Time in which the gateway had no descriptor to ask with does not count against the worker.
  const pauseForShortage = async (triedAtMs: number) => {
    await sleep(SHORTAGE_RETRY_MS);
    deadlineMs += nowMs() - triedAtMs;
  };

  // Probing stops at the first good reply, since gunicorn's --max-requests counts probes too.
  for (;;) {
    const triedAtMs = nowMs();
    const reply = await probe(address, settings(), Math.max(1, deadlineMs - nowMs()));
    if (!isBooting()) throw whyNotBooting();
    if (reply.problem === undefined) {
      const conflict = findConflict(reply, context);
      if (conflict === undefined) break;
      throw new FinalBootFailure(conflict);
    }
    if (reply.shortage) reportFailure(onTrouble, `probe ${name}`, reply.shortage);
    await (reply.shortage ? pauseForShortage(triedAtMs) : pauseOrTimeOut(reply.problem));
  }

  for (let severalSinceMs: number | undefined; ; ) {
    const triedAtMs = nowMs();
    const found = await answerers.find(worker, FIND_MS);
    const { answerer } = found;
    if (answerer?.record.master && !isSuccessor) await sleep(STAGGER_MS);
    if (isBooting() && (found.kind === 'hidden' || (answerer && !answerer.change()))) return answerer;
    answerer?.close();
    if (!isBooting()) throw whyNotBooting();
    if (found.kind === 'several') {
      severalSinceMs ??= nowMs();
      // A successor gets time to be alone: on gunicorn's HUP, the old child finishes its requests beside the new one.
      if (nowMs() - severalSinceMs >= (isSuccessor ? stopTimeoutMs : 0)) throw new FinalBootFailure(found.problem);
    }
    if (found.kind === 'shortage') await pauseForShortage(triedAtMs);
    else await pauseOrTimeOut('no one process took its connections');
  }
}
