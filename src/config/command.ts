// Expands environment variables in settings, and splits a command line into words.

import { type KeyPath, keyName } from './problems.js';

export type Environment = Readonly<Record<string, string | undefined>>;

const VARIABLE = /\$\$\{|\$\{([^}]*)(\}?)/g;

/** `${NAME}` and `${NAME:-default}`. `$${` is a plain `${`. A value is never expanded again. */
export function expand(text: string, env: Environment): string {
  return text.replace(VARIABLE, (whole, inside: string | undefined, closed: string) => {
    if (inside === undefined) return '${';
    const [, name, fallback] = (closed && /^([A-Za-z_]\w*)(?::-(.*))?$/s.exec(inside)) || [];
    if (name === undefined)
      throw new Error(`${whole} is not a variable. Write \${NAME} or \${NAME:-default}, or $\${ for plain text`);
    const value = fallback === undefined ? env[name] : env[name] || fallback;
    if (value === undefined)
      throw new Error(`needs the environment variable ${name}. Set it, or write \${${name}:-default}`);
    return value;
  });
}

/** Warns of each value that is nothing but `$NAME`, which a shell would expand and `expand` does not. */
export function bareVariableWarnings(value: unknown, path: KeyPath = []): string[] {
  if (typeof value === 'string' && /^\$[A-Za-z_]\w*$/.test(value))
    return [`${keyName(path)}: it is taken as plain text. For the variable, write \${${value.slice(1)}}`];
  const inner = typeof value === 'object' && value !== null ? Object.entries(value) : [];
  return inner.flatMap(([key, item]) =>
    bareVariableWarnings(item, [...path, Array.isArray(value) ? Number(key) : key]),
  );
}

const PIECE = /\s+|\\\n|\\(.)|'([^']*)'|"((?:\\.|[^"\\])*)"|(\$\$\{|\$\{[^}]*\}?)|(.)/gsy;

/**
 * Splits a command as a shell would, without running a shell. Quotes and operators in a variable's value are plain
 * text. The value's spaces separate words, unless the variable stands in quotes.
 */
export function splitCommand(command: string, substitute: (text: string) => string = (text) => text): string[] {
  const words: string[] = [];
  let word: string | undefined;
  const endWord = () => {
    if (word !== undefined) words.push(word);
    word = undefined;
  };
  const add = (text: string) => {
    word = (word ?? '') + text;
  };
  for (const [piece, escaped, single, double, variable, plain] of command.matchAll(PIECE)) {
    if (plain !== undefined && /['"]/.test(plain)) throw new Error(`has a ${plain} that is never closed`);
    if (plain !== undefined && /[|&;<>`]/.test(plain)) {
      throw new Error(
        `has ${plain}, but no shell is run. Quote it, use workers.cwd and workers.env, or write sh -c '…'`,
      );
    }
    if (plain !== undefined && /[“”‘’]/.test(plain)) throw new Error(`has the typographic quote ${plain}. Use " or '`);
    if (variable !== undefined) {
      for (const [index, part] of substitute(variable).split(/\s+/).entries()) {
        if (index > 0) endWord();
        if (part) add(part);
      }
    } else if (double !== undefined) add(substitute(double).replace(/\\(["\\$`])/g, '$1'));
    else if (single !== undefined) add(substitute(single));
    else if ((escaped ?? plain) !== undefined) add(escaped ?? plain ?? '');
    else if (piece !== '\\\n') endWord();
  }
  endWord();
  return words;
}
