import type { Answer, Requester, Reservation, Router, Step } from '../routing/router.js';
import type { Intent, ReplyPart } from '../sessions/intent.js';
import type { RecordedPart } from '../sessions/recorded.js';

/**
 * A front's end of one reservation. It sends `finish` once and nothing after it, and from then on passes only
 * `finished`. So a request that reserves again for a rerun never takes a late answer for a new one.
 */
export class RouterChannel implements Requester {
  /** The answer to the last `check exit`, even if it came after `finish` was sent. */
  hasWorkerExited = false;
  #isFinished = false;
  readonly #reservation: Reservation;
  #onRecorded: ((isRecorded: boolean) => void)[] | undefined = undefined;
  #onTransferred: ((base64: string | null) => void) | undefined = undefined;
  #onExitChecked: ((hasExited: boolean) => void)[] | undefined = undefined;

  constructor(
    router: Router,
    intent: Intent,
    private readonly requester: Requester,
  ) {
    this.#reservation = router.reserve(intent, this);
  }

  send(step: Step): void {
    if (this.#isFinished) return;
    this.#isFinished = step[0] === 'finish';
    this.#reservation.send(step);
  }

  /** Gives null after a failure. Never resolves once the reservation is finished. */
  transfer(part: ReplyPart): Promise<string | null> {
    return new Promise((resolve) => {
      this.#onTransferred = resolve;
      this.send(['transfer', part]);
    });
  }

  /** Says whether the part may be passed on. Never resolves once the reservation is finished. */
  record(part: RecordedPart): Promise<boolean> {
    this.send(['record', part]);
    return new Promise((resolve) => {
      this.#onRecorded ??= [];
      this.#onRecorded.push(resolve);
    });
  }

  /** Never calls back once the reservation is finished. */
  checkExit(done: (hasExited: boolean) => void): void {
    this.#onExitChecked ??= [];
    this.#onExitChecked.push(done);
    this.send(['check exit']);
  }

  receive(answer: Answer): void {
    if (answer[0] === 'exit checked') this.hasWorkerExited = answer[1];
    if (this.#isFinished && answer[0] !== 'finished') return;
    if (answer[0] === 'transferred') this.#onTransferred?.(answer[1]);
    else if (answer[0] === 'recorded') this.#onRecorded?.shift()?.(answer[1]);
    else if (answer[0] === 'exit checked') this.#onExitChecked?.shift()?.(answer[1]);
    else this.requester.receive(answer);
  }
}
