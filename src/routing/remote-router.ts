// Both ends of a router that is in another process than its front, or on another host.
import type { Admission, Ending, Intent, Outcome, ReplyPart } from '../sessions/intent.js';
import type { Refusal } from '../sessions/refusals.js';
import type { Desk, Holder, Ticket } from './tickets.js';

/** The number after the name is the reservation's. */
export type TicketMessage =
  | ['admit', number, Intent]
  | ['retry', number, string, boolean]
  | ['withdraw', number, Refusal | null]
  | ['settle', number, Outcome]
  | ['transfer', number, ReplyPart]
  | ['touch', number]
  | ['endless', number]
  | ['finish', number, Ending, boolean];

export type TicketAnswer =
  | ['admission', number, Admission]
  | ['settled', number, Refusal | null]
  | ['transferred', number, string | null]
  | ['finished', number]
  | ['cut' | 'revoked', number, Refusal];

interface Pending {
  readonly holder: Holder;
  settled?: (refusal: Refusal | undefined) => void;
  transferred?: (base64: string | null) => void;
  /** Set once it is finished, until the primary has confirmed that. */
  finished?: (() => void)[];
}

export class RemoteDesk implements Desk {
  readonly #post: (message: TicketMessage) => void;
  readonly #pending = new Map<number, Pending>();
  #count = 0;

  constructor(post: (message: TicketMessage) => void) {
    this.#post = post;
  }

  ticket(intent: Intent, holder: Holder): Ticket {
    const number = ++this.#count;
    const pending: Pending = { holder };
    const post = this.#post;
    this.#pending.set(number, pending);
    return {
      admit: () => post(['admit', number, intent]),
      retry: (reason, wasSent = false) => post(['retry', number, reason, wasSent]),
      withdraw: (refusal) => post(['withdraw', number, refusal ?? null]),
      settle: (outcome, done) => {
        pending.settled = done;
        post(['settle', number, outcome]);
      },
      transfer: (part, done) => {
        pending.transferred = done;
        post(['transfer', number, part]);
      },
      touch: () => post(['touch', number]),
      markEndless: () => post(['endless', number]),
      finish: (ending, done) => {
        if (!this.#pending.has(number)) done?.();
        else if (pending.finished) pending.finished.push(done ?? (() => {}));
        else {
          post(['finish', number, ending, done !== undefined]);
          if (done) pending.finished = [done];
          else this.#pending.delete(number);
        }
      },
    };
  }

  receive(answer: TicketAnswer): void {
    const pending = this.#pending.get(answer[1]);
    if (answer[0] === 'admission') pending?.holder.onAdmission(answer[2]);
    else if (answer[0] === 'settled') pending?.settled?.(answer[2] ?? undefined);
    else if (answer[0] === 'transferred') pending?.transferred?.(answer[2]);
    else if (answer[0] === 'cut') pending?.holder.onCut(answer[2]);
    else if (answer[0] === 'revoked') pending?.holder.onRevoked(answer[2]);
    else {
      this.#pending.delete(answer[1]);
      for (const done of pending?.finished ?? []) done();
    }
  }

  /** The other end is out of reach for good. */
  revokeAll(problem: Refusal): void {
    const all = [...this.#pending.values()];
    this.#pending.clear();
    for (const { holder, finished } of all) {
      if (!finished) holder.onRevoked(problem);
      for (const done of finished ?? []) done();
    }
  }
}

/** The reservations of one front, or of one other host. */
export class DeskServer {
  readonly #desk: Desk;
  readonly #post: (answer: TicketAnswer) => void;
  readonly #tickets = new Map<number, Ticket>();

  constructor(desk: Desk, post: (answer: TicketAnswer) => void) {
    this.#desk = desk;
    this.#post = post;
  }

  receive(message: TicketMessage): void {
    const number = message[1];
    const post = this.#post;
    if (message[0] === 'admit') {
      const holder: Holder = {
        onAdmission: (admission) =>
          post([
            'admission',
            number,
            'to' in admission
              ? { ...admission, to: { id: admission.to.id, name: admission.to.name, address: admission.to.address } }
              : admission,
          ]),
        onCut: (refusal) => post(['cut', number, refusal]),
        onRevoked: (refusal) => post(['revoked', number, refusal]),
      };
      this.#tickets.set(number, this.#desk.ticket(message[2], holder));
    }
    const ticket = this.#tickets.get(number);
    switch (message[0]) {
      case 'admit':
        ticket?.admit();
        break;
      case 'retry':
        ticket?.retry(message[2], message[3]);
        break;
      case 'withdraw':
        ticket?.withdraw(message[2] ?? undefined);
        break;
      case 'settle':
        ticket?.settle(message[2], (refusal) => post(['settled', number, refusal ?? null]));
        break;
      case 'transfer':
        ticket?.transfer?.(message[2], (base64) => post(['transferred', number, base64]));
        break;
      case 'touch':
        ticket?.touch();
        break;
      case 'endless':
        ticket?.markEndless?.();
        break;
      case 'finish':
        this.#tickets.delete(number);
        ticket?.finish(message[2], message[3] ? () => post(['finished', number]) : undefined);
    }
  }

  /** The front is gone. Newest first, so that its waiters leave before its lock holders could let them on. */
  finishAll(ending: Ending): void {
    for (const ticket of [...this.#tickets.values()].reverse()) ticket.finish(ending);
    this.#tickets.clear();
  }
}
