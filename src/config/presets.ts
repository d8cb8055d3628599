import { dirname } from 'node:path';
import type { Environment } from './command.js';
import { presetPath } from './preset-files.js';
import { problemAt, validate } from './problems.js';
import { presetSchema, type SessionSettings } from './schema.js';
import { YamlFile } from './yaml-file.js';

/**
 * Merges a file's `sessions` section into its preset, which may have a preset in turn. The file's routes come before
 * the preset's, and its `refusals` and `spellings` are merged into the preset's. Any other key replaces the preset's
 * value.
 */
export function withPreset(
  own: SessionSettings,
  baseDir: string,
  env: Environment,
  seen: string[] = [],
): SessionSettings {
  if (own.preset === undefined || own.preset === 'none') return own;
  const path = presetPath(own.preset, baseDir);
  if (seen.includes(path)) throw problemAt('sessions.preset', `leads back to ${path}`);
  const file = new YamlFile(path);
  const base = file.locatingProblems(() => {
    const { sessions } = validate(presetSchema, file.value(env), new Map());
    return withPreset(sessions, dirname(path), env, [...seen, path]);
  });
  const given = Object.fromEntries(Object.entries(own).filter(([, value]) => value !== undefined));
  return {
    ...base,
    ...given,
    routes: [...(own.routes ?? []), ...(base.routes ?? [])],
    refusals: { ...base.refusals, ...own.refusals },
    spellings: { ...base.spellings, ...own.spellings },
  };
}
