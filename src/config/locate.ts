import fs from 'node:fs';
import { dirname, resolve } from 'node:path';
import { DEFAULT_RUNTIME_DIR } from '../system/paths.js';
import type { Environment } from './command.js';
import { YamlFile } from './yaml-file.js';

export const DEFAULT_FILE = 'gateway.yaml';

export interface Location {
  readonly runtimeDir: string;
  /** Set in attach mode, where the workers write the owner files. */
  readonly socketDir: string | undefined;
}

/**
 * Finds a gateway's files. Only two keys are read, so this works with a broken file, or without the gateway's secrets.
 */
export function locate(path: string | undefined, env: Environment = process.env): Location {
  if (path === undefined) return { runtimeDir: resolve(DEFAULT_RUNTIME_DIR), socketDir: undefined };
  const file = new YamlFile(path);
  const socketDir = file.peek(['workers', 'socket_dir'], env);
  return {
    runtimeDir: resolve(dirname(path), file.peek(['runtime_dir'], env) ?? DEFAULT_RUNTIME_DIR),
    socketDir: socketDir && resolve(dirname(path), socketDir),
  };
}

/** The file that was asked for, or the default file if it exists. */
export function chooseFile(given: string | undefined): string | undefined {
  return given ?? (fs.existsSync(DEFAULT_FILE) ? DEFAULT_FILE : undefined);
}
