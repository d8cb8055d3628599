// Checks a JSON text and finds one field in it, without building any value. Parsing a long text whole could take
// thirty times its size in memory, and stop every other request meanwhile.

const MAX_DEPTH = 1000;
const LITERAL = /-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null|NaN|-?Infinity/y;
const UNESCAPED = /[ !#-[\]-\uffff]*/y;
const ESCAPE = /\\(?:["\\/bfnrt]|u[\da-fA-F]{4})/y;
const WORTH_SKIPPING = 64 * 1024;
const [QUOTE, COMMA, COLON, OPEN_ARRAY, OPEN_OBJECT] = [34, 44, 58, 91, 123];

interface Field {
  readonly text: string;
  readonly start: number;
  /** How many JSON values the field holds, itself included. */
  readonly values: number;
}

/** Maps the start of each long value to its end, so that a later scan of the same text can jump over the value. */
export type Skips = Map<number, { end: number; values: number }>;

/** Throws a SyntaxError if the text is not JSON as Python reads it, and a RangeError if it is nested too deeply. */
export function scanJson(text: string, path: string[], skips: Skips = new Map()): Field | undefined {
  let at = 0;
  let values = 0;
  let found: Field | undefined;
  const fail = () => new SyntaxError(`unexpected text at position ${at}`);
  const peek = () => {
    let code = text.charCodeAt(at);
    while (code === 32 || code === 10 || code === 13 || code === 9) code = text.charCodeAt(++at);
    return code;
  };
  const take = (code: number) => {
    if (peek() !== code) throw fail();
    at++;
  };
  const skip = (pattern: RegExp) => {
    pattern.lastIndex = at;
    if (!pattern.test(text)) throw fail();
    at = pattern.lastIndex;
  };
  const string = () => {
    take(QUOTE);
    for (skip(UNESCAPED); text.charCodeAt(at) !== QUOTE; skip(UNESCAPED)) skip(ESCAPE);
    at++;
  };
  const keyIs = (wanted: string | undefined) => {
    peek();
    const start = at;
    string();
    const key = wanted === undefined ? '' : text.slice(start, at);
    take(COLON);
    return key !== '' && (key.includes('\\') ? JSON.parse(key) : key.slice(1, -1)) === wanted;
  };
  const members = (opener: number, depth: number, wanted: string | undefined) => {
    if (depth === MAX_DEPTH) throw new RangeError('nested too deeply');
    const wantedIndex = String(Number(wanted)) === wanted ? Number(wanted) : -1;
    at++;
    // In ASCII, a closing bracket or brace comes two places after its opener.
    for (let index = 0; index > 0 ? peek() === COMMA : peek() !== opener + 2; index++) {
      if (index > 0) at++;
      value(depth + 1, opener === OPEN_OBJECT ? keyIs(wanted) : index === wantedIndex);
    }
    take(opener + 2);
  };
  const value = (depth: number, isOnPath: boolean) => {
    const code = peek();
    const start = at;
    const before = values++;
    // Where a key is repeated, its last value counts.
    if (isOnPath) found = undefined;
    const known = depth < 4 && !(isOnPath && depth < path.length) ? skips.get(start) : undefined;
    if (known) [at, values] = [known.end, before + known.values];
    else if (code === QUOTE) string();
    else if (code === OPEN_OBJECT || code === OPEN_ARRAY) members(code, depth, isOnPath ? path[depth] : undefined);
    else skip(LITERAL);
    if (depth < 4 && at - start > WORTH_SKIPPING) skips.set(start, { end: at, values: values - before });
    if (isOnPath && depth === path.length) found = { text: text.slice(start, at), start, values: values - before };
  };
  value(0, true);
  if (!Number.isNaN(peek())) throw fail();
  return found;
}
