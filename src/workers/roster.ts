import { type Address, Load, type Worker, type WorkerState, type Workers } from '../sessions/worker.js';
import { nowMs } from '../system/clock.js';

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
    if (this.has(member) && this.#members.delete(member.id)) this.#tell('removed', member);
  }

  setState(member: Member, state: WorkerState): void {
    if (member.state === state || !this.has(member)) return;
    member.state = state;
    member.stateSinceMs = nowMs();
    this.#tell('changed', member);
  }

  confirm(id: string): boolean {
    return this.#members.has(id);
  }

  verify(id: string, done: () => void): void {
    const member = this.get(id);
    if (!member) {
      done();
      return;
    }
    const examining =
      this.#examining.get(id) ??
      this.examine(member).finally(() => {
        this.#examining.delete(id);
        // It lives but takes no connections, so new sessions go elsewhere until a probe succeeds.
        if (member.state === 'ready') this.setState(member, 'unhealthy');
      });
    this.#examining.set(id, examining);
    examining.then(done, done);
  }

  #tell(event: RosterEvent, member: Member): void {
    for (const listener of this.#listeners) listener(event, member);
  }
}
