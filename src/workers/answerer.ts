// A worker is one run of the process that answers at its address: the answerer. Sessions live in that process's memory,
// and it need not be the process that was started. This file proves that the answerer is still there, and is alone.
//
// A master such as gunicorn's keeps the listening socket and replaces its child. No connection ever fails, so the new
// child would answer the old sessions from an empty memory, and nothing would show it. Therefore the answerer is found
// once, when the worker becomes ready (proc/find-answerer.ts), and its exit counts as the worker's exit. So does the
// arrival of a rival, which is a second process that answers at the same address (proc/rivals.ts). Whatever answers
// afterwards is a new worker with a new ID: the old one's successor.
//
// If the answerer is alive and has no rival at some moment, then it gave every reply that had begun by then. So under a
// master the check is made before each request and again when its reply begins, and it must be cheap: it reads files of
// /proc that are kept open. Those stay tied to their process even if its PID is used again, and need no new descriptor.
import fs from 'node:fs';
import { nowMs } from '../system/clock.js';
import { isRunning, type ProcessIdentity, parseStat, sharesOurPids } from '../system/process-identity.js';
import { childrenFiles, descriptorsOf, parsePids, statOf, targetOf, unlessAbsent } from './proc/process-table.js';
import { isHeartbeat, judgeSibling, type Sibling } from './proc/rivals.js';
import { type TcpSocket, tcpSockets } from './proc/socket-tables.js';

export interface AnswererRecord {
  readonly process: ProcessIdentity;
  /** Changes when the process runs another program (see `Stat.image`). */
  readonly image: string;
  /** The process's parent, if that may start another process at the same address. */
  readonly master?: ProcessIdentity;
  readonly listeners: string[];
  /** The port that the process listens on, if any, with the host as /proc/net/tcp spells it. */
  readonly port?: { readonly number: number; readonly host: string };
}

export type Change = 'exited' | 'rival';

export const CHANGE_MESSAGES: Record<Change, string> = {
  exited: 'the process that answered for it has exited',
  rival: 'a second process has begun to answer at its address',
};

const PORT_CHECK_MS = 1000;
const buffer = Buffer.allocUnsafe(64 * 1024);
let portTable: { readAtMs: number; listeners: TcpSocket[] } | undefined;

/** Empty once the process or thread is gone. */
function reread(fd: number): string {
  return unlessAbsent(() => buffer.toString('latin1', 0, fs.readSync(fd, buffer, 0, buffer.length, 0))) ?? '';
}

export class Answerer {
  readonly #stat: number | undefined;
  readonly #childLists: number[] = [];
  /** The link to the heartbeat file of a gunicorn child. */
  readonly #heartbeat: string | undefined;
  readonly #foundAtMs = nowMs();
  #siblings = new Map<number, Sibling>();
  /** The master's list of children, if all but the answerer were known to be helpers at the last check. */
  #harmlessChildren: string | undefined;
  #closed = false;

  /** Throws if the gateway is out of descriptors. */
  constructor(readonly record: AnswererRecord) {
    const open = (path: string) => unlessAbsent(() => fs.openSync(path, 'r'));
    try {
      if (sharesOurPids(record.process)) this.#stat = open(`/proc/${record.process.pid}/stat`);
      if (record.master)
        this.#heartbeat = descriptorsOf(record.process.pid).find((link) => isHeartbeat(targetOf(link) ?? ''));
      const paths = record.master && isRunning(record.master) ? childrenFiles(record.master.pid) : [];
      // A launcher can have dozens of threads. Apart from the main one, only those that have children are read.
      const isMain = (path: string) => path.includes(`/task/${record.master?.pid}/`);
      for (const path of paths.filter((each) => isMain(each) || unlessAbsent(() => fs.readFileSync(each, 'utf8')))) {
        const fd = open(path);
        if (fd !== undefined) this.#childLists.push(fd);
      }
    } catch (error) {
      this.close();
      throw error;
    }
  }

  /** Undefined if nothing has changed. */
  change(): Change | undefined {
    // Rivals are read first. A rival that takes over between the two readings then shows as the old process's exit.
    const hasRival = this.#hasRival();
    return this.#hasExited() ? 'exited' : hasRival ? 'rival' : undefined;
  }

  /**
   * A gunicorn child closes its heartbeat file as soon as it stops serving, and Python then takes a good while to exit.
   * A request that was sent in that time would wait for the next child, and its reply could not be trusted.
   */
  isLeaving(): boolean {
    return this.#heartbeat !== undefined && !isHeartbeat(targetOf(this.#heartbeat) ?? '');
  }

  /**
   * With SO_REUSEPORT any process can start to listen on the same port. Only the table of all sockets shows that,
   * which is too slow to read for each request, so all workers share one reading a second.
   */
  sharesItsPort(): boolean {
    const { port, listeners } = this.record;
    if (!port) return false;
    try {
      if (!portTable || nowMs() - portTable.readAtMs >= PORT_CHECK_MS)
        portTable = { readAtMs: nowMs(), listeners: tcpSockets('listening') };
    } catch {
      return false;
    }
    if (portTable.readAtMs <= this.#foundAtMs) return false;
    const here = portTable.listeners.filter((socket) => socket.port === port.number && socket.host === port.host);
    return here.length > 1 && here.some(({ name }) => !listeners.includes(name));
  }

  close(): void {
    if (this.#closed) return;
    this.#closed = true;
    for (const fd of [this.#stat, ...this.#childLists.splice(0)]) if (fd !== undefined) fs.closeSync(fd);
  }

  #hasExited(): boolean {
    const text = this.#stat === undefined || this.#closed ? '' : reread(this.#stat);
    const stat = text ? parseStat(text) : undefined;
    if (!stat || stat.exiting || stat.started !== this.record.process.started) return true;
    // A server that reloads by running its program anew keeps its PID, and loses its memory all the same.
    return stat.image !== this.record.image && stat.image !== '0';
  }

  #hasRival(): boolean {
    const { master, process, listeners, image } = this.record;
    if (!master) return false;
    const children = this.#childLists.map(reread).join(' ');
    if (children === this.#harmlessChildren) return false;
    const family = { master: master.pid, child: process.pid, listeners };
    const judge = (pid: number): Sibling => {
      const known = this.#siblings.get(pid);
      try {
        if (known === 'helper' || (known === 'undecided' && statOf(pid)?.image === image)) return known;
        return judgeSibling(pid, family);
      } catch {
        // Out of descriptors. A master's new child is nearly always there to serve, and a wrong answer is the worse risk.
        return known ?? 'rival';
      }
    };
    const others = parsePids(children).filter((pid) => pid !== process.pid);
    this.#siblings = new Map(others.map((pid) => [pid, judge(pid)]));
    const verdicts = [...this.#siblings.values()];
    this.#harmlessChildren = verdicts.every((verdict) => verdict === 'helper') ? children : undefined;
    return verdicts.includes('rival');
  }
}

/** The same check, for a command that runs while no gateway does. */
export function stillAnswers(record: AnswererRecord): boolean {
  const answerer = new Answerer(record);
  try {
    return answerer.change() === undefined;
  } finally {
    answerer.close();
  }
}
