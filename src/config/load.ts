import { dirname, resolve } from 'node:path';
import { z } from 'zod';
import type { Environment } from './command.js';
import type { Config } from './config.js';
import { type KeyPath, keyName, validate } from './problems.js';
import { resolveConfig } from './resolve.js';
import { type ConfigInput, fileSchema } from './schema.js';
import { explaining, YamlFile } from './yaml-file.js';

/** Values by dotted key, such as `workers.count`, that take the place of the file's. */
export type Overrides = Readonly<Record<string, unknown>>;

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
  return explaining(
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
  if (path === undefined)
    return explaining(
      () => build(override({}, overrides), process.cwd(), env),
      () => 'the command line',
    );
  const file = new YamlFile(path);
  const isOverridden = (key: KeyPath) => overrides[keyName(key)] !== undefined;
  return file.explaining(() => build(override(file.value(env), overrides), dirname(resolve(path)), env), isOverridden);
}

function override(input: unknown, overrides: Overrides): unknown {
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
