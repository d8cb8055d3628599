import fs from 'node:fs';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { nearest, problemAt } from './problems.js';

const PRESETS_DIR = fileURLToPath(new URL('../../config/presets', import.meta.url));
export const DEFAULT_PRESET = 'header';

export function presetNames(): string[] {
  return fs.readdirSync(PRESETS_DIR).flatMap((file) => /^(.+)\.yaml$/.exec(file)?.[1] ?? []);
}

export function presetPath(preset: string, baseDir: string): string {
  if (/\.ya?ml$/.test(preset)) return resolve(baseDir, preset);
  const names = presetNames();
  if (names.includes(preset)) return join(PRESETS_DIR, `${preset}.yaml`);
  const near = preset === 'fastapi' ? 'starlette' : nearest(preset, names);
  const known = `${near ? `Did you mean ${near}? ` : ''}The presets are ${names.join(', ')}`;
  throw problemAt('sessions.preset', `"${preset}" is unknown. ${known}`);
}
