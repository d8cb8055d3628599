import { DeskServer } from '../routing/remote-router.js';
import type { Holder } from '../routing/tickets.js';
import type { Intent } from '../sessions/intent.js';
import type { Fleet } from './fleet.js';
import { HomeReservation } from './home-reservation.js';
import type { Question, ToGuest, ToHost, Wire, WireEnd } from './messages.js';

/** The host's end of one peer's link. When it closes, that peer's calls in flight are interrupted. */
export class InboundLink implements WireEnd<ToHost> {
  readonly guest: string;
  /** Its admitted requests that are not endless streams. */
  finiteRequests = 0;
  readonly #fleet: Fleet;
  readonly #wire: Wire<ToGuest>;
  readonly #desk: DeskServer;
  readonly #confirmations: { askedAtMs: number; done: () => void }[] = [];
  #heardAtMs: number;
  #toldOfRoom = false;
  #closed = false;

  constructor(fleet: Fleet, guest: string, wire: Wire<ToGuest>) {
    this.guest = guest;
    this.#fleet = fleet;
    this.#wire = wire;
    this.#heardAtMs = fleet.context.now();
    const ticket = (intent: Intent, holder: Holder) => new HomeReservation(fleet, intent, holder, this);
    this.#desk = new DeskServer({ ticket }, (answer) => wire.send(answer));
  }

  receive(message: ToHost): void {
    const { context, membership } = this.#fleet;
    if (this.#closed) return;
    this.#heardAtMs = context.now();
    if (message[0] === 'ping') {
      const [, record, sentAtMs] = message;
      const own = membership.record;
      this.#toldOfRoom = own.load.room > 0;
      this.#wire.send(['pong', own, membership.hear(record), record.life, sentAtMs]);
    } else if (message[0] === 'ask')
      this.#answer(message[2], (answer) => this.#wire.send(['answer', message[1], answer]));
    else if (message[0] === 'here') this.#confirmations.shift()?.done();
    else this.#desk.receive(message);
  }

  /** Calls back once all that the guest has said so far has been heard, or once it is gone: within one lease. */
  confirm(done: () => void): void {
    this.#confirmations.push({ askedAtMs: this.#fleet.context.now(), done });
    this.#wire.send(['still there?']);
  }

  tellLoad(): void {
    const load = this.#fleet.placer.load();
    this.#toldOfRoom = load.room > 0;
    this.#wire.send(['load', load]);
  }

  tick(hasRoom: boolean): void {
    const { now, leaseMs } = this.#fleet.context;
    const waitingSinceMs = Math.min(this.#heardAtMs, this.#confirmations[0]?.askedAtMs ?? Infinity);
    if (now() - waitingSinceMs >= leaseMs) this.closed();
    else if (hasRoom !== this.#toldOfRoom) this.tellLoad();
  }

  closed(): void {
    if (this.#closed) return;
    this.#closed = true;
    this.#fleet.visits.delete(this);
    this.#wire.close();
    this.#desk.finishAll('link_broke');
    for (const { done } of this.#confirmations.splice(0)) done();
  }

  #answer(question: Question, done: (answer: unknown) => void): void {
    const { context, directory, locator, membership } = this.#fleet;
    if ('has' in question) done(locator.has(question.has) || membership.view);
    else if ('lose' in question) done(directory.lose(question.lose));
    else context.report(question.report).then(done, () => done(null));
  }
}
