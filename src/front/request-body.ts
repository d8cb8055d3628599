// Waits for a request's body, or for its start, for as long as the client goes on sending.
import type { Exchange } from '../proxy/exchange.js';
import { type Refusal, refusal } from '../sessions/refusals.js';

const STALLED = refusal(
  'request_timeout',
  'The body stopped arriving for limits.body_timeout. Nothing was sent; try again.',
);

export type Arrived = (bytes: Buffer | undefined, problem?: Refusal) => void;

/** Runs `wait`, and gives a timer unless it was over at once. Clear that timer if the request ends some other way. */
function timed(timeoutMs: number, done: Arrived, wait: (over: Arrived) => void): NodeJS.Timeout | undefined {
  let timer: NodeJS.Timeout | undefined;
  let isOver = false;
  const over: Arrived = (bytes, problem) => {
    if (isOver) return;
    isOver = true;
    clearTimeout(timer);
    done(bytes, problem);
  };
  wait(over);
  if (!isOver) timer = setTimeout(over, timeoutMs, undefined, STALLED);
  return timer;
}

export function readBodyStart(exchange: Exchange, timeoutMs: number, done: Arrived): NodeJS.Timeout | undefined {
  return timed(timeoutMs, done, (over) => exchange.peekBody(over));
}

/** `pay` is asked about each piece before it is held. */
export function readBody(
  exchange: Exchange,
  timeoutMs: number,
  pay: (bytes: number) => Refusal | undefined,
  done: Arrived,
): NodeJS.Timeout | undefined {
  let timer: NodeJS.Timeout | undefined;
  let problem: Refusal | undefined;
  const accept = (bytes: number) => {
    timer?.refresh();
    problem = pay(bytes);
    return problem === undefined;
  };
  timer = timed(timeoutMs, done, (over) => exchange.holdBody(accept, (body) => over(body, problem)));
  return timer;
}
