import { dirname } from 'node:path';
import type { Environment } from './command.js';
import { presetPath } from './preset-files.js';
import { problemAt, validate } from './problems.js';
import { presetSchema, type SessionSettings } from './schema.js';
import { YamlFile } from './yaml-file.js';

/** One's own routes come first, and one's own spelling of a refusal wins. Any other key replaces the preset's. */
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
  const base = file.explaining(() => {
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
