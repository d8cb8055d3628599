// Tells whether the package on disk is still what this process loaded. Fronts and the watchdog are started from
// disk, and only the same code is sure to understand the same messages. The code is compared by its hash, since two
// builds from git have the same version number.
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { codeOf } from './log.js';

const CODE_DIR = fileURLToPath(new URL('..', import.meta.url));

/** The environment variable in which the primary process gives a front the hash of the primary's code. */
export const CODE_VARIABLE = 'SESSION_GATEWAY_CODE';

export const MIXED_RELEASES =
  'the installed session-gateway is no longer the one that is running, so a front that exits cannot be replaced. ' +
  'Run "stop --keep-workers" and then "run", which loses no session';

let latest = { stamps: '', hash: '' };

/** Reads the files only when their sizes or times have changed since the last call. */
export function hashOfInstalledCode(): string {
  try {
    const names = fs
      .readdirSync(CODE_DIR, { recursive: true, encoding: 'utf8' })
      .filter((name) => name.endsWith('.js'));
    const paths = [...names.sort(), '../package.json'].map((name) => join(CODE_DIR, name));
    const stamps = paths
      .map((path) => fs.statSync(path))
      .map(({ size, ctimeMs }) => `${size} ${ctimeMs}`)
      .join();
    if (stamps !== latest.stamps) {
      const hash = paths.reduce((sum, path) => sum.update(fs.readFileSync(path)), createHash('sha256'));
      latest = { stamps, hash: hash.digest('hex') };
    }
    return latest.hash;
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return 'not installed';
    throw error;
  }
}

export const RUNNING_CODE = hashOfInstalledCode();
