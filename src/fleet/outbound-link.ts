import { RemoteDesk } from '../routing/remote-router.js';
import type { Holder, Ticket } from '../routing/tickets.js';
import type { Intent } from '../sessions/intent.js';
import { refusal } from '../sessions/refusals.js';
import type { Fleet } from './fleet.js';
import type { Peer } from './membership.js';
import type { Dialed, DialFailure, Question, ToGuest } from './messages.js';
import type { HostLoad } from './store.js';

const BROKEN = refusal(
  'worker_failed',
  "The link to this session's host broke before the whole reply came. The request may have run.",
);

/** This host as the guest of one peer. It dials again for as long as the peer holds its lease. */
export class OutboundLink {
  readonly peer: Peer;
  load: HostLoad;
  /** Seeds on their way to it that `load` does not count yet. */
  placing = 0;
  failure: DialFailure | undefined = undefined;
  readonly #fleet: Fleet;
  readonly #questions = new Map<number, { askedAtMs: number; done: (answer: unknown) => void }>();
  #open: { wire: Dialed; desk: RemoteDesk } | undefined;
  #dialing = false;
  #dueAtMs = 0;
  #heardAtMs = 0;
  #questionCount = 0;

  constructor(fleet: Fleet, peer: Peer) {
    this.#fleet = fleet;
    this.peer = peer;
    this.load = peer.record.load;
  }

  get isOpen(): boolean {
    return this.#open !== undefined;
  }

  /** Whether it has answered lately. */
  get isLively(): boolean {
    return (
      this.isOpen && !this.peer.ended && this.#fleet.context.now() - this.#heardAtMs < 3 * this.#fleet.membership.beatMs
    );
  }

  /** Undefined while the link is down. */
  ticket(intent: Intent, holder: Holder): Ticket | undefined {
    const open = this.#open;
    return open?.desk.ticket(intent, {
      onAdmission: (admission) =>
        holder.onAdmission(
          'to' in admission
            ? { ...admission, to: { ...admission.to, address: open.wire.addressOf(admission.to.id) } }
            : admission,
        ),
      onCut: (problem) => holder.onCut(problem),
      onRevoked: (problem) => holder.onRevoked(problem),
    });
  }

  /** The answer is undefined if none comes in time. */
  ask(question: Question, done: (answer: unknown) => void): void {
    if (!this.#open) {
      done(undefined);
      return;
    }
    this.#questions.set(++this.#questionCount, { askedAtMs: this.#fleet.context.now(), done });
    this.#open.wire.send(['ask', this.#questionCount, question]);
  }

  tick(): void {
    const { context, membership, patienceMs } = this.#fleet;
    const nowMs = context.now();
    const isWanted = !this.peer.ended || (membership.isAlone && !membership.hasStore);
    if (!isWanted || nowMs - this.#heardAtMs >= context.leaseMs) this.close();
    for (const [number, { askedAtMs }] of this.#questions) {
      if (nowMs - askedAtMs < patienceMs) break;
      this.#answer(number, undefined);
    }
    if (!isWanted || this.#dialing || nowMs < this.#dueAtMs) return;
    this.#dueAtMs = nowMs + (this.#open ? membership.beatMs : membership.beatMs / 2);
    if (this.#open) this.#open.wire.send(['ping', membership.record, nowMs]);
    else this.#dial(nowMs);
  }

  close(): void {
    const open = this.#open;
    if (!open) return;
    this.#open = undefined;
    this.#dueAtMs = 0;
    open.wire.close();
    open.desk.revokeAll(BROKEN);
    for (const number of [...this.#questions.keys()]) this.#answer(number, undefined);
  }

  #dial(startedAtMs: number): void {
    const { context, membership } = this.#fleet;
    const { record } = this.peer;
    this.#dialing = true;
    const opened = (wire: Dialed) => {
      const open = { wire, desk: new RemoteDesk((message) => wire.send(message)) };
      if (this.failure) context.log.info({ host: record.name }, 'a host answers');
      this.#dialing = false;
      this.failure = undefined;
      this.#open = open;
      this.#heardAtMs = context.now();
      wire.send(['ping', membership.record, context.now()]);
      return {
        receive: (message: ToGuest) => this.#open === open && this.#receive(message, open),
        closed: () => this.#open === open && this.close(),
      };
    };
    context.dial(record, opened, (failure) => {
      const isNew = !this.failure || (failure.kind === 'denied' && this.failure.kind !== 'denied');
      if (isNew && !this.peer.ended) context.log.warn({ host: record.name }, failure.message);
      this.#dialing = false;
      this.failure = failure;
      if (failure.kind === 'absent') membership.onRefused(this.peer, startedAtMs);
    });
  }

  #receive(message: ToGuest, { wire, desk }: { wire: Dialed; desk: RemoteDesk }): void {
    const { context, membership, placer } = this.#fleet;
    this.#heardAtMs = context.now();
    if (message[0] === 'pong') {
      const [, record, answer, life, sentAtMs] = message;
      membership.hear(record);
      membership.onAnswer(this.peer, answer, life, sentAtMs);
      this.load = record.load;
    } else if (message[0] === 'load') {
      this.load = message[1];
      if (this.load.room > this.placing) placer.wake();
    } else if (message[0] === 'answer') this.#answer(message[1], message[2]);
    else if (message[0] === 'still there?') wire.send(['here']);
    else desk.receive(message);
  }

  #answer(number: number, answer: unknown): void {
    const question = this.#questions.get(number);
    this.#questions.delete(number);
    question?.done(answer);
  }
}
