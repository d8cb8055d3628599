// Carries the `Router` interface between processes: from a front to its primary, and from one host to another.
//
// Each reservation gets a number, and each step and answer travels with that number after its name. A reservation
// begins with `admit`, and ends with `finish`, or with `finished` if the front asked for that answer.
import type { Admission, Ending, Intent } from '../sessions/intent.js';
import type { Refusal } from '../sessions/refusals.js';
import { deliverAnswers, postAnswer } from './answers.js';
import type { Answer, Requester, Reservation, Router, Step } from './router.js';

type Numbered<Message> = Message extends [infer Name, ...infer Values] ? [Name, number, ...Values] : never;
export type StepMessage = Numbered<Step | ['admit', Intent]>;
export type AnswerMessage = Numbered<Answer>;

/**
 * The open reservations, by number. The hash tables that a busy Map outgrows keep its deleted values alive through several
 * collections, which took a sixth of a front's time. So each value is in a box, which is emptied when the value is deleted.
 */
class ByNumber<Value> {
  readonly #boxes = new Map<number, { value: Value | undefined }>();

  get(number: number): Value | undefined {
    return this.#boxes.get(number)?.value;
  }

  set(number: number, value: Value): void {
    this.#boxes.set(number, { value });
  }

  delete(number: number): void {
    const box = this.#boxes.get(number);
    if (box) box.value = undefined;
    this.#boxes.delete(number);
  }

  /** Oldest first. */
  values(): Value[] {
    return [...this.#boxes.values()].map(({ value }) => value as Value);
  }

  clear(): void {
    this.#boxes.clear();
  }
}

/** The end where the requests are. */
export class RemoteRouter implements Router {
  readonly #open = new ByNumber<{ requester: Requester; isFinishing: boolean }>();
  #count = 0;

  constructor(private readonly post: (message: StepMessage) => void) {}

  reserve(intent: Intent, requester: Requester): Reservation {
    const number = ++this.#count;
    const open = { requester, isFinishing: false };
    this.#open.set(number, open);
    this.post(['admit', number, intent]);
    const send = (step: Step) => {
      const awaitsAnswer = step[0] === 'finish' && step[2];
      if (this.#open.get(number)) this.post(step.toSpliced(1, 0, number as never) as StepMessage);
      else if (awaitsAnswer) postAnswer(requester, ['finished']);
      if (awaitsAnswer) open.isFinishing = true;
      else if (step[0] === 'finish') this.#open.delete(number);
    };
    return { send };
  }

  receive([name, number, value]: AnswerMessage): void {
    const open = this.#open.get(number);
    if (name === 'finished') this.#open.delete(number);
    if (open) postAnswer(open.requester, [name, value] as Answer);
  }

  /** The other end is out of reach for good. */
  revokeAll(problem: Refusal): void {
    for (const { requester, isFinishing } of this.#open.values()) {
      postAnswer(requester, isFinishing ? ['finished'] : ['revoked', problem]);
    }
    this.#open.clear();
  }
}

/** The end where the router is. It serves one front, or one other host. */
export class RouterServer {
  readonly #reservations = new ByNumber<Reservation>();

  constructor(
    private readonly router: Router,
    private readonly post: (message: AnswerMessage) => void,
  ) {}

  receive(message: StepMessage): void {
    const number = message[1];
    if (message[0] === 'admit') {
      const receive = (answer: Answer) => {
        const sendable: unknown[] = answer[0] === 'admission' ? [answer[0], plain(answer[1])] : answer;
        this.post(sendable.toSpliced(1, 0, number) as AnswerMessage);
      };
      this.#reservations.set(number, this.router.reserve(message[2], { receive }));
    } else this.#reservations.get(number)?.send((message as unknown[]).toSpliced(1, 1) as Step);
    if (message[0] === 'finish') this.#reservations.delete(number);
    // Messages come in batches, and each should find the consequences of the one before it complete.
    deliverAnswers();
  }

  /** The other end is gone. The newest go first, so that no waiting request is let on by the end of an older one. */
  finishAll(ending: Ending): void {
    for (const reservation of this.#reservations.values().reverse()) reservation.send(['finish', ending, false]);
    this.#reservations.clear();
  }
}

/** A worker in an admission is a live object. The other end needs only what it takes to reach that worker. */
function plain(admission: Admission): Admission {
  if (!('to' in admission)) return admission;
  const { id, name, address } = admission.to;
  return { ...admission, to: { id, name, address } };
}
