import { RouterServer } from '../routing/remote-router.js';
import type { Requester } from '../routing/router.js';
import type { Intent } from '../sessions/intent.js';
import { HomeReservation } from './home-reservation.js';
import type { Question, ToGuest, ToHost, Wire, WireEnd } from './messages.js';
import type { FleetParts, Guest } from './parts.js';
import { answerToWire, stepFromWire } from './wire-format.js';

/** The host's end of one peer's link. When it closes, that peer's calls in flight are interrupted. */
export class InboundLink implements WireEnd<ToHost>, Guest {
  finiteRequests = 0;
  isClosed = false;
  readonly #server: RouterServer;
  readonly #confirmations: { askedAtMs: number; done: () => void }[] = [];
  #heardAtMs: number;
  #toldOfRoom = false;

  constructor(
    private readonly fleet: FleetParts,
    private readonly wire: Wire<ToGuest>,
  ) {
    this.#heardAtMs = fleet.context.now();
    const reserve = (intent: Intent, requester: Requester) => new HomeReservation(fleet, intent, requester, this);
    this.#server = new RouterServer({ reserve }, (answer) => wire.send(answerToWire(answer)));
  }

  receive(message: ToHost): void {
    const { context, membership } = this.fleet;
    if (this.isClosed) return;
    this.#heardAtMs = context.now();
    if (message[0] === 'ping') {
      const [, record, sentAtMs, view] = message;
      const own = membership.record;
      this.#toldOfRoom = own.load.room > 0;
      const pong = ['pong', own, membership.hear(record), record.life, sentAtMs] as const;
      this.wire.send(view === undefined || view === membership.view ? [...pong] : [...pong, membership.heardLately()]);
    } else if (message[0] === 'ask')
      this.#answer(message[2], (answer) => this.wire.send(['answer', message[1], answer]));
    else if (message[0] === 'here') this.#confirmations.shift()?.done();
    else this.#server.receive(stepFromWire(message));
  }

  confirm(done: () => void): void {
    this.#confirmations.push({ askedAtMs: this.fleet.context.now(), done });
    this.wire.send(['still there?']);
  }

  tellLoad(): void {
    const load = this.fleet.placer.load();
    this.#toldOfRoom = load.room > 0;
    this.wire.send(['load', load]);
  }

  tick(hasRoom: boolean): void {
    const { now, leaseMs } = this.fleet.context;
    const waitingSinceMs = Math.min(this.#heardAtMs, this.#confirmations[0]?.askedAtMs ?? Infinity);
    if (now() - waitingSinceMs >= leaseMs) this.closed();
    else if (hasRoom !== this.#toldOfRoom) this.tellLoad();
  }

  closed(): void {
    if (this.isClosed) return;
    this.isClosed = true;
    this.wire.close();
    this.#server.finishAll('link_broke');
    for (const { done } of this.#confirmations.splice(0)) done();
  }

  #answer(question: Question, done: (answer: unknown) => void): void {
    const { context, directory, locator, membership, taker } = this.fleet;
    if ('has' in question)
      done(locator.isHere(question.has) || (locator.isChangingHosts(question.has) ? null : membership.view));
    else if ('handOver' in question) taker.receive(question.ticket, question.handOver, done);
    else if ('lose' in question) done(directory.lose(question.lose));
    else context.report(question.report).then(done, () => done(null));
  }
}
