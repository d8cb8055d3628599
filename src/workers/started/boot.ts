// A started worker is ready once it has passed a probe, and one process alone is found to answer at its address.
import type { StartedSettings } from '../../config/pool-settings.js';
import { type Address, formatAddress } from '../../sessions/worker.js';
import { nowMs } from '../../system/clock.js';
import { sleep } from '../../system/wait.js';
import { Answerer } from '../answerer.js';
import type { DriverContext } from '../context.js';
import { findConflict, probe } from '../probe.js';
import { childrenOf, statOf } from '../proc/process-table.js';
import { tcpListeners } from '../proc/socket-tables.js';
import { reportFailure } from '../shortage.js';
import { BootCancelled, BootFailure, FinalBootFailure } from './boot-errors.js';
import { WORKER_HOST } from './free-port.js';
import type { Launch } from './launch.js';
import type { StartedWorker } from './worker.js';

/** gunicorn pauses for up to 100 ms between two children, so the first can answer before the second exists. */
const STAGGER_MS = 250;
const FIND_MS = 1000;
const SHORTAGE_RETRY_MS = 100;
/** How often the table of all sockets is read for a worker that refuses connections. */
const LOOK_ELSEWHERE_MS = 1000;
const ELSEWHERE = `its port is open only on another address, such as ::1. Have the server listen on ${WORKER_HOST}`;

/** Call it before a probe. If that probe is then refused, what listens on the worker's port has another address. */
function isPortInUse(address: Address): boolean {
  try {
    return 'port' in address && tcpListeners(address.port).length > 0;
  } catch {
    // The probe reports a shortage of descriptors.
    return false;
  }
}

/** A fork answers for itself, and so does a process without children. That saves a look at all sockets of the machine. */
function loneAnswerer({ process, isForked }: Launch): Answerer | undefined {
  try {
    const stat = process && (isForked || childrenOf(process.pid).length === 0) && statOf(process.pid);
    return process && stat ? new Answerer({ process, image: stat.image, listeners: [] }) : undefined;
  } catch {
    // The full search reports a shortage of descriptors.
    return undefined;
  }
}

/** Returns the answering process, or undefined where the system does not show it. */
export async function awaitBoot(
  worker: StartedWorker,
  context: DriverContext<StartedSettings>,
): Promise<Answerer | undefined> {
  const { settings, isStopped, answerers, onTrouble, log } = context;
  const { launch, name, address, isSuccessor } = worker;
  const { startTimeoutMs, stopTimeoutMs } = settings();
  let deadlineMs = nowMs() + startTimeoutMs;
  // The last probe needs time enough to show what is wrong.
  const shortestProbeMs = Math.min(startTimeoutMs, 1000);
  let pauseMs = 0;
  let lookedAtMs = nowMs();
  let listensElsewhere = false;

  const isWanted = () => worker.state !== 'stopping' && !isStopped();
  const isBooting = () => isWanted() && launch.exit === undefined;
  const whyNotBooting = () => {
    if (launch.shortage) return launch.shortage;
    // A launcher ends a moment after its server does. That is the end of the predecessor, and not a failed boot.
    if (!isWanted() || isSuccessor) return new BootCancelled(`${name} was stopped before it was ready`);
    return new BootFailure(`${launch.exit}${worker.pid ? ' before it was ready' : ''}`);
  };
  const pauseOrTimeOut = async (problem: string) => {
    const failure = `was not ready within workers.start_timeout (${problem}) at ${formatAddress(address)}`;
    if (nowMs() >= deadlineMs) throw new FinalBootFailure(listensElsewhere ? `${failure}: ${ELSEWHERE}` : failure);
    pauseMs = Math.min(100, pauseMs + 10);
    await sleep(pauseMs);
  };
  // Time in which the gateway had no descriptor to ask with does not count against the worker.
  const pauseForShortage = async (triedAtMs: number) => {
    await sleep(SHORTAGE_RETRY_MS);
    deadlineMs += nowMs() - triedAtMs;
  };

  await launch.started;
  worker.pid = launch.pid;
  worker.saveRecord();
  if (!isBooting()) throw whyNotBooting();

  // Probing stops at the first good reply, since gunicorn's --max-requests counts probes too.
  for (;;) {
    const triedAtMs = nowMs();
    const looks = !listensElsewhere && triedAtMs - lookedAtMs >= LOOK_ELSEWHERE_MS;
    if (looks) lookedAtMs = triedAtMs;
    const isInUse = looks && isPortInUse(address);
    const reply = await probe(address, settings(), Math.max(shortestProbeMs, deadlineMs - nowMs()));
    if (!isBooting()) throw whyNotBooting();
    if (reply.problem === undefined) {
      const conflict = findConflict(reply, context);
      if (conflict === undefined) break;
      throw new FinalBootFailure(conflict);
    }
    if (isInUse && reply.refused) {
      // The boot goes on, since a server may open its addresses one after the other.
      listensElsewhere = true;
      log.warn({ worker: name }, `refuses connections at ${formatAddress(address)}: ${ELSEWHERE}`);
    }
    if (reply.shortage) reportFailure(onTrouble, `probe ${name}`, reply.shortage);
    await (reply.shortage ? pauseForShortage(triedAtMs) : pauseOrTimeOut(reply.problem));
  }

  const alone = (worker.use !== undefined || launch.isForked) && loneAnswerer(launch);
  if (alone) return alone;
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
