// Finds the process that answers at an address.
//
// Holding the listening socket proves nothing: a master holds it, and so does any helper that the app forks. So the
// gateway opens a few connections, sends nothing on them, and looks in /proc for who has accepted them. Rivals that
// accepted none, as they are still starting or lost the race, are found among that process's siblings (rivals.ts).
import { setImmediate as nextTurn } from 'node:timers/promises';
import { type Address, isLoopback } from '../../sessions/worker.js';
import { type Log, messageOf } from '../../system/log.js';
import { HAS_PROC, identify } from '../../system/process-identity.js';
import type { ReportTrouble } from '../../system/troubles.js';
import { sleep } from '../../system/wait.js';
import { Answerer } from '../answerer.js';
import { isShortage, reportFailure } from '../shortage.js';
import {
  allPids,
  ancestorsOf,
  childrenOf,
  LISTS_CHILDREN,
  openFiles,
  statOf,
  withDescendants,
} from './process-table.js';
import { isMaster, judgeSibling } from './rivals.js';
import { Sample, type Sockets } from './sample.js';
import { relayedBy } from './uwsgi-router.js';

export type Finding = { readonly answerer?: Answerer } & (
  | { readonly kind: 'one' }
  | { readonly kind: 'several'; readonly problem: string }
  /** The system does not show which process answers, and never will. */
  | { readonly kind: 'hidden'; readonly why: string }
  /** `none`: nothing accepted a connection in time, or what did has exited. `shortage`: the gateway had no descriptor. */
  | { readonly kind: 'none' | 'shortage' }
);

const ONE_PROCESS_FIX =
  'Run the server with one process (--workers 1 or --processes 1; look in gunicorn.conf.py, GUNICORN_CMD_ARGS, UVICORN_WORKERS and ' +
  'WEB_CONCURRENCY too), and get more from workers.count or workers.addresses';

const NONE: Finding = { kind: 'none' };
const hidden = (why: string): Finding => ({ kind: 'hidden', why });

function several(pids: number[]): Finding {
  const which = pids.length > 1 ? ` (pids ${[...new Set(pids)].sort((a, b) => a - b).join(', ')})` : '';
  const problem = `has several processes that answer at one address${which}, and each would see only a part of a session`;
  return { kind: 'several', problem: `${problem}. ${ONE_PROCESS_FIX}` };
}

/** Finds the processes that answer for a pool's workers, and warns once if the system does not show them. */
export class AnswererFinder {
  /** By worker name, the listening sockets of the last process that answered. */
  readonly #listeners = new Map<string, readonly string[]>();
  #warned = false;

  constructor(
    private readonly log: Log,
    private readonly onTrouble: ReportTrouble,
  ) {}

  /** Never throws. The caller must close the answerer. `pid` is the process that a gateway started, if any. */
  async find({ name, address, pid }: { name: string; address: Address; pid?: number }, timeoutMs: number) {
    const known = this.#listeners.get(name) ?? [];
    const finding = await findAnswerer(address, timeoutMs, pid, known).catch((error): Finding => {
      if (!isShortage(error)) return hidden(messageOf(error));
      reportFailure(this.onTrouble, `look for the process of ${name}`, error);
      return { kind: 'shortage' };
    });
    if (finding.answerer) this.#listeners.set(name, finding.answerer.record.listeners);
    if (finding.kind === 'hidden' && !this.#warned) {
      this.#warned = true;
      this.log.warn(
        { worker: name },
        `cannot tell which process answers for it, as ${finding.why}. Make sure that each address leads to one ` +
          'process, and that no master replaces it: neither would be noticed',
      );
    }
    return finding;
  }
}

/** Throws if the gateway is out of descriptors. */
async function findAnswerer(
  address: Address,
  timeoutMs: number,
  leader: number | undefined,
  known: readonly string[],
): Promise<Finding> {
  if (!isLoopback(address)) return hidden('it is on another host');
  if (!HAS_PROC) return hidden('this system has no /proc');
  const sample = new Sample(address);
  let holders: Map<number, Set<string>>;
  let sockets: Sockets;
  try {
    if (!sample.isListed()) return (await sample.connects()) ? hidden('its socket is not in /proc/net') : NONE;
    if (!(await sample.take(timeoutMs))) return NONE;
    sockets = sample.sockets();
    holders = await holdersOf(sockets.accepted, leader === undefined ? [] : withDescendants(leader), sample);
    if (holders.size === 0) holders = await holdersOf(sockets.accepted, allPids(), sample);
    if (holders.size === 0) {
      const stillOpen = sample.sockets().accepted.some((name) => sockets.accepted.includes(name));
      return stillOpen && sample.isIntact ? hidden("its process is another user's, or in another container") : NONE;
    }
  } finally {
    sample.close();
  }
  // A helper that was forked just now has inherited its parent's connections.
  const acceptors = [...holders].flatMap(([pid, files]) => {
    const inherited = ancestorsOf(pid).flatMap((ancestor) => [...(holders.get(ancestor) ?? [])]);
    return [...files].some((file) => !inherited.includes(file)) ? [pid] : [];
  });
  const relayed = acceptors[0] && relayedBy(acceptors[0], sockets.listeners, known);
  if (relayed)
    return relayed.server ? examine(relayed.server, { accepted: [], listeners: relayed.listeners }, leader) : NONE;
  if (acceptors.length === 1) return examine(acceptors[0] ?? 0, sockets, leader);
  await sleep(200);
  const lasting = acceptors.filter((pid) => statOf(pid));
  if (lasting.length > 1) return several(lasting);
  return lasting.length === 0 && acceptors.length > 2 ? hidden('it starts a process for each connection') : NONE;
}

function examine(pid: number, sockets: Sockets, leader: number | undefined): Finding {
  const [identity, stat, files] = [identify(pid), statOf(pid), openFiles(pid)];
  if (!identity || !stat) return NONE;
  const parentFiles = openFiles(stat.parent);
  // The parent's sockets count too, for a master that accepts connections itself and hands them to its child.
  const listeners = sockets.listeners.filter((name) => files.has(name) || parentFiles.has(name));
  if (listeners.length === 0) return NONE;
  if (sockets.port?.sharers.some((name) => !listeners.includes(name))) return several([]);
  const hasMaster = isMaster({ master: stat.parent, child: pid, listeners });
  let child = pid;
  for (const master of pid === leader ? [] : ancestorsOf(pid)) {
    const family = { master, child, listeners };
    const holdsSocket = isMaster(family);
    // Whatever has lost its parent becomes a child of process 1, as the helpers of an earlier worker do.
    if (master === 1 && !holdsSocket) break;
    const rivals = childrenOf(master).filter((other) => other !== child && judgeSibling(other, family) === 'rival');
    if (rivals.length > 0) return several([pid, ...rivals]);
    if (!holdsSocket) break;
    child = master;
  }
  if (hasMaster && !LISTS_CHILDREN) return hidden('this kernel does not list the children of a process');
  const isLaunched = leader !== undefined && pid !== leader;
  const master = pid !== leader && (hasMaster || isLaunched) ? identify(stat.parent) : undefined;
  const port = sockets.port && { number: sockets.port.number, host: sockets.port.host };
  return { kind: 'one', answerer: new Answerer({ process: identity, image: stat.image, master, listeners, port }) };
}

async function holdersOf(sockets: string[], pids: number[], sample: Sample): Promise<Map<number, Set<string>>> {
  const holders = new Map<number, Set<string>>();
  for (const pid of pids) {
    const files = pid === process.pid ? undefined : openFiles(pid);
    const held = sockets.filter((name) => files?.has(name) && sample.isOurs(name, pid));
    if (held.length > 0) holders.set(pid, new Set(held));
    // A host can have many thousands of descriptors open, and calls go first.
    await nextTurn();
  }
  return holders;
}
