// Matches the regular expressions that users write, in bounded time.
//
// JavaScript's engine backtracks, so a pattern such as `^(a+)+$` can take years over a short text, and no other request
// is served meanwhile. An engine that does not backtrack would lack lookarounds and backreferences. So the engine stays,
// and runs under the time limit of `node:vm`, which needs no flag and changes nothing else in the process.
//
// That limit starts a thread, which costs more than the rest of a small request. So a text is matched directly if it is
// too short for the pattern to take long, as the usual IDs are for the usual patterns.
import { type Context, createContext, Script } from 'node:vm';
import { type FailureKind, RefusalError } from '../sessions/refusals.js';
import { remembering } from '../sessions/remember.js';

const MAX_DIRECT_STEPS = 5_000_000;
const LIMIT_MS = 50;
/** A long text gets more time, since even one pass over it takes a while. */
const CHARACTERS_PER_MS = 50_000;
const MAX_TRIES = 3;

/** An escape, a class, a group's start, a quantifier with its bounds, or any other character. */
const TOKEN = /\\.|\[(?:\\.|[^\]\\])*\]|\(\??|([*+?]|\{(\d+)(,?)(\d*)\})\??|./gs;

/** Whose texts a pattern reads, and so who is blamed for a match that is given up. */
export type Side = 'request' | 'reply';

/** As `RegExp.exec`, but throws a RefusalError if the result cannot be had in time. */
export type Pattern = (text: string) => RegExpExecArray | null;

/** An upper bound on the engine's steps over a text of this length: the ways to match, times the steps of one way. */
function worstSteps(source: string, length: number): number {
  const looksAround = /\(\?<?[=!]/.test(source);
  let isAnchored = source[0] === '^';
  let [ways, steps] = [1, source.length];
  const waysAtOpenGroups: number[] = [];
  let waysBeforeAtom = 1;
  let isGroup = false;
  for (const { 0: token, 1: quantifier, 2: low, 3: comma, 4: high, index } of source.matchAll(TOKEN)) {
    if (/^\\[1-9k]/.test(token)) return Infinity;
    if (quantifier === undefined) {
      isGroup = token === ')';
      waysBeforeAtom = isGroup ? (waysAtOpenGroups.pop() ?? 1) : ways;
      if (token[0] === '(') waysAtOpenGroups.push(ways);
      if (token === '|') ways *= 2;
      if (token === '|' && waysAtOpenGroups.length === 0) isAnchored = false;
      continue;
    }
    const least = Number(low ?? (quantifier === '+' ? 1 : 0));
    const most = quantifier === '?' ? 1 : Number(comma === '' ? low : high || Infinity);
    // A repeated group that can itself match in several ways is what takes exponential time.
    if (most > 1 && ways > waysBeforeAtom) return Infinity;
    steps = isGroup ? steps * (least + 1) : steps + least;
    // Nothing can fail after the pattern's last part, so the engine never comes back to that part.
    const isLast = !looksAround && /^\)*$/.test(source.slice(index + token.length));
    if (!isLast) ways *= Math.min(most - least, length) + 1;
  }
  return (isAnchored ? 1 : length + 1) * ways * steps;
}

function longestDirectText(source: string): number {
  let longest = 0;
  for (let length = 1; length <= 2 ** 20 && worstSteps(source, length) <= MAX_DIRECT_STEPS; length *= 2)
    longest = length;
  return worstSteps(source, longest) <= MAX_DIRECT_STEPS ? longest : -1;
}

let limited: { script: Script; context: Context } | undefined;

/** Gives undefined if the time ran out. */
function withinLimit<Result>(limitMs: number, work: () => Result): Result | undefined {
  limited ??= { script: new Script('work()'), context: createContext() };
  const { script, context } = limited;
  for (let tries = 0; tries < MAX_TRIES; tries++) {
    const before = process.cpuUsage();
    context.work = work;
    try {
      return script.runInContext(context, { timeout: limitMs });
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'ERR_SCRIPT_EXECUTION_TIMEOUT') throw error;
    } finally {
      context.work = undefined;
    }
    // On a busy machine the time can pass while the process does not run, which is no fault of the text's.
    if (process.cpuUsage(before).user / 1000 > limitMs / 4) break;
  }
  return undefined;
}

export function compilePattern(source: string, side: Side, flags?: 'd'): Pattern {
  const regex = new RegExp(source, flags);
  const directLength = longestDirectText(source);
  /** One request may be read several times in a row, and must use up the limit only once. */
  let givenUp: string | undefined;
  const matchWithinLimit = remembering((text) => {
    const limitMs = LIMIT_MS + Math.floor(text.length / CHARACTERS_PER_MS);
    // The match is of a copy, since a remembered slice of a request's text would keep all of that text in memory.
    const found = text === givenUp ? undefined : withinLimit(limitMs, () => regex.exec(` ${text}`.slice(1)));
    if (found !== undefined) return { found };
    givenUp = text;
    queueMicrotask(() => {
      givenUp = undefined;
    });
    const kind: FailureKind = side === 'request' ? 'bad_request' : 'worker_failed';
    const subject = side === 'request' ? 'The request was not sent' : "The worker's reply was withheld";
    throw new RefusalError(
      kind,
      `${subject}: the rules' pattern ${source} took over ${limitMs} ms on a value of ${text.length} characters in it. ` +
        'Correct the value, or simplify the pattern.',
    );
  });
  return (text) => (text.length <= directLength ? regex.exec(text) : matchWithinLimit(text).found);
}
