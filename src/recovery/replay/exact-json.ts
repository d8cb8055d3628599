// Reads JSON without losing anything but its spacing and the order of its keys. JSON.parse would take NaN for null, round a
// long number, drop a repeated key and mend invalid UTF-8, and each of those could hide a difference between two replies.
import { scanJson } from '../../rules/json-scan.js';

/** A string, a number or a literal is its own text, with a character for each byte. A repeated key has several values. */
export type ExactJson = string | { readonly opener: string; readonly members: Map<string, ExactJson[]> };

const TOKEN = /[[\]{}"]|[^\s,:[\]{}"]+/g;

/** Leaves out the fields of `ignore`. Undefined unless the bytes are a JSON object or array. */
export function readExactJson(bytes: Buffer, ignore: string[]): ExactJson | undefined {
  const text = bytes.toString('latin1');
  try {
    if (!/^\s*[{[]/.test(text)) return undefined;
    scanJson(text, []);
  } catch {
    return undefined;
  }
  const tokens = new RegExp(TOKEN);
  const next = () => {
    const { 0: token, index: start } = tokens.exec(text) as RegExpExecArray;
    if (token !== '"') return token;
    let end = start + 1;
    while (text[end] !== '"') end += text[end] === '\\' ? 2 : 1;
    tokens.lastIndex = end + 1;
    return text.slice(start, end + 1);
  };
  const read = (opener: string, paths: string[][]): ExactJson => {
    if (opener !== '{' && opener !== '[') return opener;
    const members = new Map<string, ExactJson[]>();
    for (let token = next(), index = 0; token !== '}' && token !== ']'; token = next()) {
      const key = opener === '[' ? String(index++) : token.slice(1, -1);
      const below =
        paths.length === 0 ? paths : paths.filter(([name]) => matches(name, key)).map((path) => path.slice(1));
      const value = read(opener === '[' ? token : next(), below);
      if (below.some(({ length }) => length === 0)) continue;
      if (!members.get(key)?.push(value)) members.set(key, [value]);
    }
    return { opener, members };
  };
  return read(
    next(),
    ignore.map((path) => path.split('.')),
  );
}

function matches(name: string | undefined, key: string): boolean {
  if (name === '*' || name === key) return true;
  return /[\\\x80-\xff]/.test(key) && name === JSON.parse(`"${Buffer.from(key, 'latin1').toString()}"`);
}

/** Equal values give equal text. */
export function exactText(value: ExactJson): string {
  if (typeof value === 'string') return value;
  if (value.opener === '[') return `[${[...value.members.values()].flat().map(exactText)}]`;
  const members = [...value.members].sort(([a], [b]) => (a < b ? -1 : 1));
  return `{${members.flatMap(([key, values]) => values.map((each) => `"${key}":${exactText(each)}`))}}`;
}
