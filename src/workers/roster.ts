import { type Address, Load, type Worker, type WorkerState, type Workers } from '../sessions/worker.js';
import { nowMs } from '../system/clock.js';
import type { Answerer, Change } from './answerer.js';
import { isUnreachable } from './probe.js';

export class Member implements Worker {
  readonly id: string;
  readonly name: string;
  readonly address: Address;
  readonly load = new Load();
  state: WorkerState = 'starting';
  pid: number | undefined = undefined;
  stateSinceMs = nowMs();
  /** Probes that have failed in a row. */
  failures = 0;
  /** While it drains: when it stops, whatever it still holds. */
  drainDeadlineMs = Infinity;
  /** The process that answers for it, where that is known. */
  answerer: Answerer | undefined = undefined;
  /** Whether another process could take its address unnoticed, so that each request has to check. */
  needsConfirming = false;
  isSuccessor = false;

  constructor(id: string, name: string, address: Address) {
    this.id = id;
    this.name = name;
    this.address = address;
  }

  /** Whether it is there to stay, as far as anyone has said. */
  get active(): boolean {
    return this.state !== 'draining' && this.state !== 'stopping';
  }
}

export type RosterEvent = 'added' | 'changed' | 'removed';

/** The living workers. A worker that leaves never returns under its ID, unless it owns its own files. */
export class Roster implements Workers {
  /** Set by the pool, which alone can tell whether one of its workers is gone. */
  examine: (member: Member) => Promise<void> = async () => {};
  /** Set by the pool, which must remove the worker at once. */
  onAnswererChanged: (member: Member, change: Change) => void = (member) => this.remove(member);
  /** Has the pool drain a worker whose memory can no longer be trusted with new sessions. */
  retire: (member: Member) => void = () => {};
  /** Bytes that workers printed faster than the gateway would log them, over the gateway's whole life. */
  droppedOutputBytes = 0;
  readonly #members = new Map<string, Member>();
  readonly #examining = new Map<string, Promise<void>>();
  readonly #listeners: ((event: RosterEvent, member: Member) => void)[] = [];

  get(id: string): Member | undefined {
    return this.#members.get(id);
  }

  all(): Iterable<Member> {
    return this.#members.values();
  }

  list(): Member[] {
    return [...this.all()].sort((a, b) => a.name.localeCompare(b.name, 'en', { numeric: true }));
  }

  has(member: Member): boolean {
    return this.#members.get(member.id) === member;
  }

  /** Whether any worker answers. */
  get ready(): boolean {
    return [...this.all()].some(({ state }) => state === 'ready' || state === 'draining');
  }

  onChange(listener: (event: RosterEvent, member: Member) => void): void {
    this.#listeners.push(listener);
  }

  add(member: Member): void {
    this.#members.set(member.id, member);
    this.#tell('added', member);
  }

  remove(member: Member): void {
    if (!this.has(member)) return;
    this.#members.delete(member.id);
    member.answerer?.close();
    this.#tell('removed', member);
  }

  setState(member: Member, state: WorkerState): void {
    if (member.state === state || !this.has(member)) return;
    member.state = state;
    member.stateSinceMs = nowMs();
    this.#tell('changed', member);
  }

  confirm(id: string, willSend = false): boolean {
    const member = this.#members.get(id);
    if (!member?.needsConfirming) return member !== undefined;
    const change = member.answerer?.change() ?? (willSend && member.answerer?.isLeaving() ? 'exited' : undefined);
    if (change) this.onAnswererChanged(member, change);
    return change === undefined;
  }

  /** Notices the changes of workers that get no requests. */
  checkAnswerers(): void {
    for (const member of [...this.all()]) {
      const { answerer, state } = member;
      if (!answerer || state === 'stopping') continue;
      const change = answerer.change() ?? (answerer.sharesItsPort() ? 'rival' : undefined);
      if (change) this.onAnswererChanged(member, change);
    }
  }

  verify(id: string, done: () => void): void {
    const member = this.get(id);
    if (!member) {
      done();
      return;
    }
    const examining = this.#examining.get(id) ?? this.#examine(member).finally(() => this.#examining.delete(id));
    this.#examining.set(id, examining);
    examining.then(done, done);
  }

  async #examine(member: Member): Promise<void> {
    // Tried again from here, as the connection may have failed only because a front had no descriptor for it.
    const [unreachable] = await Promise.all([isUnreachable(member.address), this.examine(member)]);
    // It lives but takes no connections, so new sessions go elsewhere until a probe succeeds.
    if (unreachable && member.state === 'ready') this.setState(member, 'unhealthy');
  }

  #tell(event: RosterEvent, member: Member): void {
    for (const listener of this.#listeners) listener(event, member);
  }
}
