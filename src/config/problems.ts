// Turns what zod finds into sentences that name the cause and the likely fix.
import { distance } from 'fastest-levenshtein';
import type { z } from 'zod';

export type KeyPath = readonly PropertyKey[];

export interface Problem {
  readonly path: KeyPath;
  readonly message: string;
}

export class ConfigError extends Error {
  override readonly name = 'ConfigError';
}

/** A problem found before the file's lines are at hand. */
export class ProblemError extends Error {
  readonly problems: Problem[];

  constructor(...problems: Problem[]) {
    super(problems[0]?.message);
    this.problems = problems;
  }
}

export function problemAt(key: string, message: string): ProblemError {
  return new ProblemError({ path: key === '' ? [] : key.split('.'), message });
}

export function keyName(path: KeyPath): string {
  return path
    .map((key, index) => (typeof key === 'number' ? `[${key}]` : `${index ? '.' : ''}${String(key)}`))
    .join('');
}

export function nearest(wrong: string, known: string[]): string | undefined {
  const typed = wrong.slice(0, 64).toLowerCase();
  const cost = (name: string) =>
    distance(typed, name) - (name.includes(typed) || typed.includes(name) ? name.length / 2 : 0);
  return known.toSorted((a, b) => cost(a) - cost(b))[0];
}

type Issue = z.core.$ZodIssue;

const TYPE_WORDS: Record<string, string> = {
  object: 'a section of keys',
  record: 'a section of keys',
  array: 'a list',
  string: 'text',
  number: 'a number',
  int: 'a whole number',
  boolean: 'true or false',
};

/** `sections` maps a key to the section that it belongs in, for one that is merely indented wrongly. */
export function validate<Schema extends z.ZodType>(
  schema: Schema,
  input: unknown,
  sections: Map<string, string>,
): z.output<Schema> {
  const result = schema.safeParse(input, {
    error(issue) {
      if (issue.code === 'unrecognized_keys')
        return Object.keys((issue.inst as z.ZodObject | undefined)?.shape ?? {}).join(' ');
      if (issue.code === 'invalid_value') return `must be ${issue.values.map(String).join(' or ')}`;
      if (issue.code !== 'invalid_type') return undefined;
      return issue.input === undefined ? 'is missing' : `must be ${TYPE_WORDS[issue.expected] ?? issue.expected}`;
    },
  });
  if (result.success) return result.data;
  throw new ProblemError(...result.error.issues.slice(0, 20).flatMap((issue) => explain(issue, [], sections)));
}

function isWrongType(issues: Issue[]): boolean {
  return issues.some(
    (issue) =>
      issue.path.length === 0 &&
      (issue.code === 'invalid_union' ? issue.errors.every(isWrongType) : /^invalid_(type|value)$/.test(issue.code)),
  );
}

function explain(issue: Issue, base: KeyPath, sections: Map<string, string>): Problem[] {
  const path = [...base, ...issue.path];
  if (issue.code === 'unrecognized_keys') {
    return issue.keys.slice(0, 20).map((key) => {
      const home = path.length <= 1 ? sections.get(key) : undefined;
      const near = nearest(
        key,
        issue.message.split(' ').filter((name) => name !== '$schema'),
      );
      const moved =
        home === undefined
          ? ''
          : ` ${key} belongs ${home ? `under ${home}` : 'at the top level'}; check the indentation.`;
      return { path: [...path, key], message: `is an unknown key.${near ? ` Did you mean ${near}?` : ''}${moved}` };
    });
  }
  if (issue.code === 'invalid_key') return [{ path, message: issue.issues[0]?.message ?? 'is not a valid name' }];
  if (issue.code !== 'invalid_union') return [{ path, message: issue.message }];
  // The branch that took the value's type is the one that was meant.
  const meant = issue.errors.find((issues) => !isWrongType(issues));
  if (meant) return meant.slice(0, 20).flatMap((inner) => explain(inner, path, sections));
  const wanted = [...new Set(issue.errors.map((issues) => issues[0]?.message.replace('must be ', '')))];
  return [{ path, message: wanted[0] === 'is missing' ? 'is missing' : `must be ${wanted.slice(0, 2).join(' or ')}` }];
}
