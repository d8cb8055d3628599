import fs from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Environment } from './command.js';
import { nearest, problemAt, validate } from './problems.js';
import { presetSchema, type SessionSettings } from './schema.js';
import { YamlFile } from './yaml-file.js';

const PRESETS_DIR = fileURLToPath(new URL('../../config/presets', import.meta.url));
export const DEFAULT_PRESET = 'header';

export function presetNames(): string[] {
  return fs.readdirSync(PRESETS_DIR).flatMap((file) => /^(.+)\.yaml$/.exec(file)?.[1] ?? []);
}

export function presetPath(preset: string, baseDir: string): string {
  if (/\.ya?ml$/.test(preset)) return resolve(baseDir, preset);
  const names = presetNames();
  if (names.includes(preset)) return join(PRESETS_DIR, `${preset}.yaml`);
  const known = `Did you mean ${nearest(preset, names)}? The presets are ${names.join(', ')}`;
  throw problemAt('sessions.preset', `"${preset}" is unknown. ${known}`);
}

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
  };
}
