import type { Launch } from './launch.js';
import type { WorkerRecord } from './records.js';
import { SocketPin } from './socket-pin.js';
import { PoolWorker } from './worker-registry.js';

/** A worker that a gateway started, this one or an earlier one. */
export class Child extends PoolWorker {
  readonly launch: Launch;
  readonly pin: SocketPin | undefined;
  /** The worker that took its place under the same master. */
  successor: Child | undefined = undefined;
  /** Whether the system does not show which process answers for it. */
  hidden: boolean;
  /** When its record was written, if that names no answering process and none has been found yet. */
  inheritedAtMs: number | undefined = undefined;

  constructor(record: WorkerRecord, launch: Launch) {
    super(record.id, record.name, record.address);
    this.launch = launch;
    this.state = record.state === 'unhealthy' ? 'ready' : record.state;
    this.pid = launch.pid;
    this.isSuccessor = record.id !== launch.id;
    this.hidden = record.answerer === null;
    this.pin = 'path' in record.address ? new SocketPin(record.address.path) : undefined;
  }

  /** Itself, or the last of its successors. */
  get latest(): Child {
    let child: Child = this;
    while (child.successor) child = child.successor;
    return child;
  }

  record(): WorkerRecord {
    const { id, name, address, state, launch } = this;
    const answerer = this.hidden ? null : this.answerer?.record;
    return { version: 1, id, name, address, state, process: launch.process, launch: launch.id, answerer };
  }
}
