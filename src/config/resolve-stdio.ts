// What `workers.stdio` implies for the other keys, and what cannot go with it.
import fs from 'node:fs';
import { isAbsolute, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type Address, isLoopback } from '../sessions/worker.js';
import type { Environment } from './command.js';
import type { PoolSettings } from './pool-settings.js';
import { layOver, withPreset } from './presets.js';
import { problemAt } from './problems.js';
import type { ConfigFile, SessionSettings } from './schema.js';

const RULES = fileURLToPath(new URL('../../config/presets/parts/stdio.yaml', import.meta.url));

/** The file as if it also said all that `workers.stdio` implies. */
export function withStdio(file: ConfigFile, env: Environment): ConfigFile {
  const { workers, sessions } = file;
  if (!workers?.stdio) return file;
  if (workers.per_session === false)
    throw problemAt('workers.per_session', 'cannot be off with workers.stdio, since such a server has one client');
  if (workers.preload) throw problemAt('workers.preload', 'is for uvicorn apps, and cannot go with workers.stdio');
  if (workers.health_path) throw problemAt('workers.health_path', 'cannot go with workers.stdio. Remove it');
  return {
    ...file,
    workers: { allowed_origins: [], ...workers, per_session: true },
    sessions: layOver({ ...withPreset({ preset: RULES }, '.', env), preset: 'mcp' }, sessions ?? {}),
  };
}

export function checkStdioRules({ id = [] }: SessionSettings): void {
  if (id.length === 1 && id[0]?.header === 'mcp-session-id') return;
  throw problemAt(
    'workers.stdio',
    'needs sessions that go by Mcp-Session-Id. Remove --preset, sessions.preset and sessions.id',
  );
}

export function stdioWarnings(workers: PoolSettings, listen: Address): string[] {
  if (workers.kind !== 'started' || !workers.stdio) return [];
  const isConfigsFile = (word: string) => {
    const path = resolve(workers.appDir, word);
    return !isAbsolute(word) && fs.existsSync(path) && fs.statSync(path).isFile();
  };
  const relative = workers.cwd === workers.appDir ? undefined : workers.command.slice(1).find(isConfigsFile);
  return [
    !isLoopback(listen) &&
      'listen: it is not on loopback, and workers.stdio authenticates nobody, so whoever reaches it can use the ' +
        "server's tools. Put a proxy that authenticates in front",
    relative &&
      `workers.command: the server will look for ${relative} in its own empty directory (workers.cwd). Write its full path`,
  ].filter((warning) => typeof warning === 'string');
}
