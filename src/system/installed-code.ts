// Tells whether the package on disk is still what this process loaded. Fronts and the watchdog are started from
// disk, and only the same code is sure to understand the same messages. The code is compared by its hash, since two
// builds from git have the same version number.
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import { fileURLToPath } from 'node:url';
import { codeOf } from './log.js';

/** These stand for all of the code, since a program imports its parts by names that have the hash of their content. */
const ENTRIES = ['../cli/main.js', '../gateway/front-main.js', '../gateway/warden-main.js', '../../package.json'];

/** The environment variable in which the primary process gives a front the hash of the primary's code. */
export const CODE_VARIABLE = 'SESSION_GATEWAY_CODE';

/** The Python program that `workers.preload` adds to the app's process. */
export const PRELOAD_DIR = fileURLToPath(new URL('../../python/preload', import.meta.url));

export const MIXED_RELEASES =
  'the installed session-gateway is no longer the one that is running, so a front that exits cannot be replaced. ' +
  'Run "stop --keep-workers" and then "run", which loses no session';

export function hashOfInstalledCode(): string {
  try {
    const files = ENTRIES.map((path) => fs.readFileSync(new URL(path, import.meta.url)));
    return files.reduce((sum, file) => sum.update(file), createHash('sha256')).digest('hex');
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return 'not installed';
    throw error;
  }
}

export const RUNNING_CODE = hashOfInstalledCode();
