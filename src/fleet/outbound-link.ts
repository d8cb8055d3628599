import { RemoteRouter } from '../routing/remote-router.js';
import type { Requester, Reservation } from '../routing/router.js';
import type { Intent } from '../sessions/intent.js';
import { refusal } from '../sessions/refusals.js';
import type { FleetContext } from './context.js';
import type { Membership, Peer } from './membership.js';
import type { Dialed, DialFailure, Question, ToGuest } from './messages.js';
import type { HostLoad } from './store.js';
import { forwardingFromWire, stepToWire } from './wire-format.js';

const BROKEN = refusal(
  'worker_failed',
  "The link to this session's host broke before the whole reply came. The request may have run.",
);

/** This host as the guest of one peer. It dials again for as long as the peer holds its lease. */
export class OutboundLink {
  load: HostLoad;
  /** Seeds on their way to the peer that `load` does not count yet. */
  placing = 0;
  failure: DialFailure | undefined = undefined;
  readonly #questions = new Map<number, { askedAtMs: number; done: (answer: unknown) => void }>();
  #open: { wire: Dialed; router: RemoteRouter } | undefined;
  #dialing = false;
  #isStopped = false;
  #dueAtMs = 0;
  #heardAtMs = 0;
  #questionCount = 0;

  constructor(
    private readonly context: FleetContext,
    private readonly membership: Membership,
    readonly peer: Peer,
    private readonly onRoom: () => void,
  ) {
    this.load = peer.record.load;
  }

  get isOpen(): boolean {
    return this.#open !== undefined;
  }

  /** Whether the peer has answered lately. */
  get isLively(): boolean {
    return this.isOpen && !this.peer.ended && this.context.now() - this.#heardAtMs < 3 * this.membership.beatMs;
  }

  /** Undefined while the link is down. */
  reserve(intent: Intent, requester: Requester): Reservation | undefined {
    return this.#open?.router.reserve(intent, requester);
  }

  /** The answer is undefined if none comes in time. */
  ask(question: Question, done: (answer: unknown) => void): void {
    if (!this.#open) {
      done(undefined);
      return;
    }
    this.#questions.set(++this.#questionCount, { askedAtMs: this.context.now(), done });
    this.#open.wire.send(['ask', this.#questionCount, question]);
  }

  tick(): void {
    const nowMs = this.context.now();
    const isWanted = !this.peer.ended || (this.membership.isAlone && !this.membership.hasStore);
    if (!isWanted || nowMs - this.#heardAtMs >= this.context.leaseMs) this.close();
    for (const [number, { askedAtMs }] of this.#questions) {
      if (nowMs - askedAtMs < this.membership.patienceMs) break;
      this.#answer(number, undefined);
    }
    if (!isWanted || this.#dialing || nowMs < this.#dueAtMs) return;
    this.#dueAtMs = nowMs + (this.#open ? this.membership.beatMs : this.membership.beatMs / 2);
    if (this.#open) this.#ping(this.#open.wire);
    else this.#dial(nowMs);
  }

  close(): void {
    const open = this.#open;
    if (!open) return;
    this.#open = undefined;
    this.#dueAtMs = 0;
    open.wire.close();
    open.router.revokeAll(BROKEN);
    for (const number of [...this.#questions.keys()]) this.#answer(number, undefined);
  }

  /** Also closes a link that is still being dialed, which would keep the process running for a lease. */
  stop(): void {
    this.#isStopped = true;
    this.close();
  }

  #ping(wire: Dialed): void {
    const { record, hasStore, view } = this.membership;
    const nowMs = this.context.now();
    wire.send(hasStore ? ['ping', record, nowMs] : ['ping', record, nowMs, view]);
  }

  #dial(startedAtMs: number): void {
    const { record } = this.peer;
    this.#dialing = true;
    const opened = (wire: Dialed) => {
      const open = { wire, router: new RemoteRouter((message) => wire.send(stepToWire(message))) };
      if (this.failure) this.context.log.info({ host: record.name }, 'a host answers');
      this.#dialing = false;
      this.failure = undefined;
      this.#open = open;
      this.#heardAtMs = this.context.now();
      if (this.#isStopped) this.close();
      else this.#ping(wire);
      return {
        receive: (message: ToGuest) => this.#open === open && this.#receive(message, open),
        closed: () => this.#open === open && this.close(),
      };
    };
    this.context.dial(record, opened, (failure) => {
      const isNew = !this.failure || (failure.kind === 'denied' && this.failure.kind !== 'denied');
      const level = this.load.draining && failure.kind !== 'denied' ? 'info' : 'warn';
      if (isNew && !this.peer.ended) this.context.log[level]({ host: record.name }, failure.message);
      this.#dialing = false;
      this.failure = failure;
      if (failure.kind === 'absent') this.membership.onRefused(this.peer, startedAtMs);
    });
  }

  #receive(message: ToGuest, { wire, router }: { wire: Dialed; router: RemoteRouter }): void {
    this.#heardAtMs = this.context.now();
    if (message[0] === 'pong') {
      const [, record, answer, life, sentAtMs, peers = []] = message;
      this.membership.hear(record);
      this.membership.hearOf(peers);
      this.membership.onAnswer(this.peer, answer, life, sentAtMs);
      this.load = record.load;
    } else if (message[0] === 'load') {
      this.load = message[1];
      if (this.load.room > this.placing) this.onRoom();
    } else if (message[0] === 'answer') this.#answer(message[1], message[2]);
    else if (message[0] === 'still there?') this.context.afterFronts(() => wire.send(['here']));
    else if (message[0] === 'admission' && 'to' in message[2]) {
      // The worker's own address means nothing on this host. Its requests go through a tunnel.
      const to = { ...message[2].to, address: wire.addressOf(message[2].to.id) };
      router.receive(['admission', message[1], forwardingFromWire({ ...message[2], to })]);
    } else router.receive(message);
  }

  #answer(number: number, answer: unknown): void {
    const question = this.#questions.get(number);
    this.#questions.delete(number);
    question?.done(answer);
  }
}
