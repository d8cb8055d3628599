import fs from 'node:fs';
import { dirname } from 'node:path';
import { parse } from 'yaml';
import type { Environment } from './command.js';
import { presetPath } from './preset-files.js';
import { problemAt, validate } from './problems.js';
import { type PresetFile, presetSchema, type SessionSettings } from './schema.js';
import { YamlFile } from './yaml-file.js';

/** A preset's file, and then the file of each preset that it builds on. */
export function presetFiles(
  preset: string | undefined,
  baseDir: string,
  env: Environment,
  seen: string[] = [],
): PresetFile[] {
  if (preset === undefined || preset === 'none') return [];
  const path = presetPath(preset, baseDir);
  if (seen.includes(path)) throw problemAt('sessions.preset', `leads back to ${path}`);
  const file = new YamlFile(path);
  return file.locatingProblems(() => {
    const own = validate(presetSchema, file.value(env), new Map());
    return [own, ...presetFiles(own.sessions.preset, dirname(path), env, [...seen, path])];
  });
}

/** A built-in preset's `recognize`. Nearly every gateway asks for that of each preset, so only this key is parsed. */
export function recognizedRoutes(preset: string): string[] {
  const [key] = /^recognize:.*(\n[ #].*)*/m.exec(fs.readFileSync(presetPath(preset, '.'), 'utf8')) ?? [];
  return key === undefined ? [] : [parse(key).recognize].flat();
}

/**
 * Merges a file's `sessions` section into its preset. The file's routes come before the preset's, and its `refusals`,
 * `spellings` and `replay` are merged into the preset's. Any other key replaces the preset's value.
 */
export function withPreset(own: SessionSettings, baseDir: string, env: Environment): SessionSettings {
  const [first, ...layers] = [own, ...presetFiles(own.preset, baseDir, env).map(({ sessions }) => sessions)].reverse();
  return layers.reduce(layOver, first ?? own);
}

export function layOver(base: SessionSettings, over: SessionSettings): SessionSettings {
  return {
    ...base,
    ...Object.fromEntries(Object.entries(over).filter(([, value]) => value !== undefined)),
    routes: [...(over.routes ?? []), ...(base.routes ?? [])],
    refusals: { ...base.refusals, ...over.refusals },
    spellings: { ...base.spellings, ...over.spellings },
    replay: {
      ...base.replay,
      ...over.replay,
      ignore: [...(base.replay?.ignore ?? []), ...(over.replay?.ignore ?? [])],
      ids: [...(base.replay?.ids ?? []), ...(over.replay?.ids ?? [])],
    },
  };
}
