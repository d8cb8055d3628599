// Mistakes in a configuration, as sentences that name the place, the cause and the likely fix.
import { distance } from 'fastest-levenshtein';
import type { z } from 'zod';
import { messageOf } from '../system/log.js';

export type KeyPath = readonly PropertyKey[];

interface Problem {
  readonly path: KeyPath;
  readonly message: string;
}

export class ConfigError extends Error {
  override readonly name = 'ConfigError';
}

/** Problems that know their key, but not yet their file and line. `locatingProblems` makes a ConfigError of them. */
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

/** Runs `work`, and reports any error that it throws as a problem at this key. */
export function blamingKey<Result>(path: KeyPath, work: () => Result): Result {
  try {
    return work();
  } catch (error) {
    throw new ProblemError({ path, message: messageOf(error) });
  }
}

/** Runs `work`, and turns the problems that it throws into a ConfigError that gives the `place` of each. */
export function locatingProblems<Result>(work: () => Result, place: (path: KeyPath) => string): Result {
  try {
    return work();
  } catch (error) {
    if (!(error instanceof ProblemError)) throw error;
    const line = ({ path, message }: Problem) => `${place(path)}: ${keyName(path) || 'the configuration'} ${message}`;
    throw new ConfigError(error.problems.map(line).join('\n'));
  }
}

export function keyName(path: KeyPath): string {
  return path
    .map((key, index) => (typeof key === 'number' ? `[${key}]` : `${index ? '.' : ''}${String(key)}`))
    .join('');
}

/** The known name that was most likely meant, unless all are far off. A name that holds the typed text, or is held by it, is favoured. */
export function nearest(wrong: string, known: string[]): string | undefined {
  const typed = wrong.slice(0, 64).toLowerCase();
  const cost = (name: string) =>
    distance(typed, name) - (name.includes(typed) || typed.includes(name) ? name.length / 2 : 0);
  return known.filter((name) => cost(name) <= typed.length / 2).toSorted((a, b) => cost(a) - cost(b))[0];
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

/** Throws a ProblemError. `sections` maps each key to its section, to help with a key that is only indented wrongly. */
export function validate<Schema extends z.ZodType>(
  schema: Schema,
  input: unknown,
  sections: Map<string, string>,
): z.output<Schema> {
  const result = schema.safeParse(input, {
    // A schema is used a few times at most, so compiling it would cost more than it saves.
    jitless: true,
    error(issue) {
      // Only here are the allowed keys at hand, so they travel to `problemsOf` as the issue's message.
      if (issue.code === 'unrecognized_keys')
        return Object.keys((issue.inst as z.ZodObject | undefined)?.shape ?? {}).join(' ');
      if (issue.code === 'invalid_value') return `must be ${issue.values.map(String).join(' or ')}`;
      if (issue.code !== 'invalid_type') return undefined;
      return issue.input === undefined ? 'is missing' : `must be ${TYPE_WORDS[issue.expected] ?? issue.expected}`;
    },
  });
  if (result.success) return result.data;
  throw new ProblemError(...result.error.issues.slice(0, 20).flatMap((issue) => problemsOf(issue, [], sections)));
}

function isWrongType(issues: Issue[]): boolean {
  return issues.some(
    (issue) =>
      issue.path.length === 0 &&
      (issue.code === 'invalid_union' ? issue.errors.every(isWrongType) : /^invalid_(type|value)$/.test(issue.code)),
  );
}

function problemsOf(issue: Issue, base: KeyPath, sections: Map<string, string>): Problem[] {
  const path = [...base, ...issue.path];
  if (issue.code === 'unrecognized_keys') {
    const allowed = issue.message.split(' ').filter((name) => name !== '$schema');
    return issue.keys.slice(0, 20).map((key) => {
      const home = path.length <= 1 ? sections.get(key) : undefined;
      const near = nearest(key, allowed);
      const place = home ? `under ${home}` : 'at the top level';
      const moved = home === undefined ? '' : ` ${key} belongs ${place}; check the indentation.`;
      return { path: [...path, key], message: `is an unknown key.${near ? ` Did you mean ${near}?` : ''}${moved}` };
    });
  }
  if (issue.code === 'invalid_key') return [{ path, message: issue.issues[0]?.message ?? 'is not a valid name' }];
  if (issue.code !== 'invalid_union') return [{ path, message: issue.message }];
  // Of a union's branches, the user meant the first that accepts the value's type.
  const meant = issue.errors.find((issues) => !isWrongType(issues));
  if (meant) return meant.slice(0, 20).flatMap((inner) => problemsOf(inner, path, sections));
  const wanted = [...new Set(issue.errors.map((issues) => issues[0]?.message.replace('must be ', '')))];
  return [{ path, message: wanted[0] === 'is missing' ? 'is missing' : `must be ${wanted.slice(0, 2).join(' or ')}` }];
}
