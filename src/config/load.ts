// Reads a configuration. The input passes through these steps, each of which can reject it:
//   yaml-file.ts  parses the file, and fills in `${VARIABLES}`
//   this file     lays the command line's flags over the file's values
//   schema.ts     checks each key alone, and parses its value (values.ts)
//   resolve.ts    merges the preset, applies defaults, checks the keys against each other, and gives a `Config`
//
// A step reports a mistake by throwing a `ProblemError` with the key at fault. Only at the end is the key turned into a
// file and line, so that the steps need not know where their input came from.
import { dirname, resolve } from 'node:path';
import { z } from 'zod';
import type { Environment } from './command.js';
import type { Config } from './config.js';
import { type KeyPath, keyName, locatingProblems, validate } from './problems.js';
import { resolveConfig } from './resolve.js';
import { type ConfigInput, fileSchema } from './schema.js';
import { YamlFile } from './yaml-file.js';

/** Values by dotted key, such as `workers.count`, that take the place of the file's. */
type Overrides = Readonly<Record<string, unknown>>;

/** The section in which each key belongs, for the message about a key that is indented wrongly. */
const SECTION_OF = new Map<string, string>();
for (const [name, schema] of Object.entries(fileSchema.shape)) {
  const inner = schema.unwrap();
  for (const key of inner instanceof z.ZodObject ? Object.keys(inner.shape) : [])
    if (!SECTION_OF.has(key)) SECTION_OF.set(key, name);
  SECTION_OF.set(name, '');
}

function build(input: unknown, baseDir: string, env: Environment): Config {
  return resolveConfig(validate(fileSchema, input, SECTION_OF), baseDir, env);
}

/** Checks a configuration given as an object. Its paths are relative to `baseDir`. Throws ConfigError. */
export function parseConfig(input: ConfigInput, baseDir = process.cwd()): Config {
  return locatingProblems(
    () => build(structuredClone(input), baseDir, process.env),
    () => 'config',
  );
}

/** Reads and checks a file, or with no file the overrides alone. Throws ConfigError. */
export function loadConfig(
  path: string | undefined,
  overrides: Overrides = {},
  env: Environment = process.env,
): Config {
  const buildFrom = (input: unknown, baseDir: string) => build(applyOverrides(input, overrides), baseDir, env);
  if (path === undefined)
    return locatingProblems(
      () => buildFrom({}, process.cwd()),
      () => 'the command line',
    );
  const file = new YamlFile(path);
  const isOverridden = (key: KeyPath) => overrides[keyName(key)] !== undefined;
  return file.locatingProblems(() => buildFrom(file.value(env), dirname(resolve(path))), isOverridden);
}

function applyOverrides(input: unknown, overrides: Overrides): unknown {
  const isSection = (value: unknown): value is Record<string, unknown> => typeof value === 'object' && value !== null;
  for (const [key, value] of Object.entries(overrides)) {
    const [first = '', second] = key.split('.');
    if (value === undefined || !isSection(input)) continue;
    if (second !== undefined) input[first] ??= {};
    const section = second === undefined ? input : input[first];
    if (isSection(section)) section[second ?? first] = value;
  }
  return input;
}
